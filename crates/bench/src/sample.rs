//! Rows of real weights to measure on.

use std::path::Path;

use anyhow::ensure;
use blockquant_gguf::{Imatrix, shards};

/// Rows from the middle of one tensor, and their importance.
pub struct Sample {
    pub values: Vec<f32>,
    pub importance: Vec<f32>,
}

/// About this many weights are taken from each tensor.
const WEIGHTS: u64 = 1 << 17;

/// Samples every matrix that has importance and rows that divide by 256.
pub fn take(model: &Path, imatrix: &Path) -> anyhow::Result<Vec<Sample>> {
    let imatrix = Imatrix::open(imatrix)?;
    let mut samples = Vec::new();
    for shard in shards::open(model)? {
        for (index, tensor) in shard.tensors().iter().enumerate() {
            let row_len = tensor.dim(0);
            let (Some(entry), Some(format)) = (imatrix.entries.get(&tensor.name), tensor.kind.format())
            else {
                continue;
            };
            if tensor.elements() == 0 || !row_len.is_multiple_of(256) {
                continue;
            }
            let rows = WEIGHTS.div_ceil(row_len).min(tensor.dim(1));
            let row_bytes = format.bytes_for(row_len as usize)? as u64;
            let mut bytes = vec![0; (rows * row_bytes) as usize];
            shard.read_at(index, (tensor.dim(1) - rows) / 2 * row_bytes, &mut bytes)?;
            let mut sample = Sample {
                values: vec![0.0; (rows * row_len) as usize],
                importance: vec![0.0; row_len as usize],
            };
            format.decode(&bytes, &mut sample.values)?;
            imatrix.read(entry, 0, &mut sample.importance)?;
            samples.push(sample);
        }
    }
    ensure!(!samples.is_empty(), "no tensor has both an imatrix entry and rows that divide by 256");
    Ok(samples)
}
