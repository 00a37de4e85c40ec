//! What a shard records about how it was made, so that a later run can tell whether to keep it.
//!
//! No record depends on the machine, on a path, or on a file's time.

use std::hash::Hasher;

use blockquant_gguf::{Metadata, Tensor, Value};
use twox_hash::XxHash3_64;

use crate::pieces::{BLOCK, Piece};
use crate::plan::Target;
use crate::{Error, Plan, Source};

/// The same in all shards of a set: a hash of the version, the revision, the plan and the importance.
pub(crate) const FINGERPRINT: &str = "quantize.fingerprint";
/// A hash of the weights that went into this shard.
const DIGEST: &str = "quantize.source_digest";
/// A hash of the start of each of its tensors, which the job for another shard can check without reading them.
const SAMPLE: &str = "quantize.source_sample";

fn hex(number: u64) -> Value {
    format!("{number:016x}").as_str().into()
}

/// Marks a shard. Its digest is filled in once its weights have been read.
pub(crate) fn mark(metadata: &mut Metadata, fingerprint: u64) {
    metadata.set(FINGERPRINT, hex(fingerprint));
    metadata.set(DIGEST, hex(0));
}

pub(crate) fn unmark(metadata: &mut Metadata) {
    metadata.remove(FINGERPRINT);
    metadata.remove(DIGEST);
    metadata.remove(SAMPLE);
}

/// Tells apart models that share their header, as the fine-tunings of one model do.
pub(crate) fn sample(source: &Source, tensors: impl Iterator<Item = usize>) -> Result<u64, Error> {
    let mut hasher = XxHash3_64::new();
    for index in tensors {
        let tensor = &source.tensors[index];
        let start = Piece { index, values: 0..tensor.elements().min(BLOCK) };
        let mut bytes = vec![0; start.bytes(tensor).1 as usize];
        source.read_at(index, 0, &mut bytes)?;
        hasher.write(&bytes);
    }
    Ok(hasher.finish())
}

pub(crate) fn add_sample(metadata: &mut Metadata, sample: u64) {
    metadata.set(SAMPLE, hex(sample));
}

pub(crate) fn records(found: &Metadata, fingerprint: u64, sample: u64) -> bool {
    found.get(FINGERPRINT) == Some(&hex(fingerprint)) && found.get(SAMPLE) == Some(&hex(sample))
}

pub(crate) fn with_digest(metadata: &Metadata, digest: u64) -> Metadata {
    let mut metadata = metadata.clone();
    metadata.set(DIGEST, hex(digest));
    metadata
}

/// The digest that a shard records, if all its other metadata is as `planned`.
pub(crate) fn recorded_digest(found: &Metadata, planned: &Metadata) -> Option<u64> {
    let Value::String(text) = found.get(DIGEST)? else { return None };
    let digest = u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok()?;
    (*found == with_digest(planned, digest)).then_some(digest)
}

/// A piece's share of a digest. The sum of the shares is the same however a tensor is cut into pieces.
pub(crate) fn digest(tensor: &Tensor, piece: &Piece, bytes: &[u8]) -> u64 {
    // Pieces are whole rows or whole blocks, and so whole grains.
    let grain = 1 << (tensor.dim(0) | BLOCK).trailing_zeros();
    let grains = bytes.chunks(bytes.len() / (piece.len() / grain) as usize).zip(piece.values.start / grain..);
    grains.fold(0, |sum: u64, (bytes, position)| {
        let placed = [XxHash3_64::oneshot(bytes), position, piece.index as u64];
        sum.wrapping_add(XxHash3_64::oneshot(bytemuck::bytes_of(&placed)))
    })
}

impl Plan {
    /// Hashes all that decides a target's bytes, except the weights.
    pub(crate) fn fingerprint(&self, target: &Target) -> Result<u64, Error> {
        let mut hasher = XxHash3_64::new();
        let run = (
            env!("CARGO_PKG_VERSION"),
            &self.source.revision,
            self.options.search.name(),
            self.options.split_max_size,
        );
        hasher.write(format!("{run:?}").as_bytes());
        for output in &target.outputs {
            hasher.write(&blockquant_gguf::header_bytes(&output.metadata, &output.tensors)?);
        }
        let mut columns = Vec::new();
        for step in &target.steps {
            let source = self.source_of(step);
            hasher
                .write(format!("{:?} {} {}", source.name, source.kind, step.importance.is_some()).as_bytes());
            if let Some((imatrix, entry)) = self.imatrix.as_ref().zip(step.importance.as_ref()) {
                columns.resize(source.dim(0) as usize, 0.0);
                for start in (0..entry.elements()).step_by(columns.len().max(1)) {
                    imatrix.read(entry, start, &mut columns)?;
                    hasher.write(bytemuck::cast_slice(&columns));
                }
            }
        }
        Ok(hasher.finish())
    }
}
