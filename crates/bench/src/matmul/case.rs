//! The operands of one measurement.

use std::fmt;
use std::str::FromStr;

use anyhow::Context;
use blockquant::{Encoder, Format, Search};

#[path = "../../../kernels/tests/common/inputs.rs"]
mod inputs;
pub use inputs::Random;

/// Enough weights that none is still cached when its turn comes again.
pub const BEYOND_CACHES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub struct Shape {
    pub columns: usize,
    pub rows: usize,
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (columns, rows) = text.split_once('x').context("a shape is KxN, such as 576x1536")?;
        let size = |text: &str| text.parse().map(std::num::NonZero::get);
        Ok(Self { columns: size(columns)?, rows: size(rows)? })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{}", self.columns, self.rows)
    }
}

/// Copies of one matrix of random weights, end to end.
pub struct Case {
    pub format: Format,
    pub shape: Shape,
    pub copies: usize,
    bytes: Vec<u8>,
    /// Where the first copy starts: on a cache line, as the peers' buffers do.
    start: usize,
    pub matrix_bytes: usize,
}

impl Case {
    pub fn new(format: Format, shape: Shape, total_bytes: usize) -> anyhow::Result<Self> {
        let matrix_bytes = format.bytes_for(shape.columns)? * shape.rows;
        let some_rows = Random(1).weights(shape.columns * shape.rows.min(251));
        let mut encoded = vec![0; format.bytes_for(some_rows.len())?];
        Encoder::new(format).search(Search::Quick).encode(&some_rows, &mut encoded)?;
        let copies = total_bytes.div_ceil(matrix_bytes).max(1);
        let mut bytes = vec![0; copies * matrix_bytes + 64];
        let start = bytes.as_ptr().align_offset(64);
        for part in bytes[start..].chunks_mut(matrix_bytes).flat_map(|copy| copy.chunks_mut(encoded.len())) {
            part.copy_from_slice(&encoded[..part.len()]);
        }
        Ok(Self { format, shape, copies, bytes, start, matrix_bytes })
    }

    pub fn weights(&self, copy: usize) -> &[u8] {
        &self.bytes[self.start + copy * self.matrix_bytes..][..self.matrix_bytes]
    }

    pub fn operations(&self, batch: usize) -> usize {
        2 * batch * self.shape.rows * self.shape.columns
    }

    /// How many of the copies one timing multiplies by: all of them, unless arithmetic is the limit.
    pub fn layers(&self, batch: usize) -> usize {
        if batch <= 16 { self.copies } else { (8_000_000_000 / self.operations(batch)).clamp(1, self.copies) }
    }

    pub fn activations(&self, batch: usize) -> Vec<f32> {
        Random(2).activations(batch * self.shape.columns)
    }
}
