//! Encoding and decoding, on one thread.

use std::path::Path;

use blockquant::{Context, Format};
use blockquant_gguf::{Imatrix, shards};
use bytemuck::cast_slice_mut;
use fastrand::Rng;
use twox_hash::XxHash3_64;

use super::table::spread;
use super::{Entry, Race, Role, Table, key};
use crate::dispatch::registry::Origin;
use crate::fkc::Operation;
use crate::judge::Bench;
use crate::judge::tensor::{Style, Tensor};
use crate::judge::truth::Truth;
use crate::signature::{Form, Signature};
use crate::{Error, Type};

/// About this many weights are taken from each of so many tensors.
const WEIGHTS: usize = 1 << 16;
const TENSORS: usize = 28;

/// Some rows of weights, and their importance.
type Sample = Vec<Tensor>;

/// The middle rows of matrices that have importance and rows that divide by 256.
fn real_samples(model: &Path, imatrix: &Path) -> Result<Vec<Sample>, Error> {
    let (shards, imatrix) = (shards::open(model)?, Imatrix::open(imatrix)?);
    let tensors = shards.iter().flat_map(|shard| {
        shard.tensors().iter().enumerate().map(move |(index, tensor)| (shard, index, tensor))
    });
    let tensors = tensors.filter(|(.., tensor)| tensor.elements() > 0 && tensor.dim(0).is_multiple_of(256));
    let usable = Vec::from_iter(
        tensors
            .filter_map(|found| Some((found, imatrix.entries.get(&found.2.name)?, found.2.kind.format()?))),
    );
    let count = usable.len().min(TENSORS);
    let sample = |number: usize| {
        let ((shard, index, tensor), entry, format) = usable[number * usable.len() / count];
        let (columns, all) = (tensor.dim(0) as usize, tensor.dim(1) as usize);
        let rows = WEIGHTS.div_ceil(columns).min(all);
        let zeros = |kind, shape: &[usize]| Tensor::zeros(&Form { kind, shape: shape.into() });
        let mut stored = zeros(format.into(), &[rows, columns])?;
        shard.read_at(index, format.bytes_for((all - rows) / 2 * columns)? as u64, stored.bytes_mut())?;
        let (mut values, mut importance) =
            (zeros(Type::F32, &[rows, columns])?, zeros(Type::F32, &[columns])?);
        format.decode(stored.bytes(), cast_slice_mut(values.bytes_mut()))?;
        imatrix.read(entry, 0, cast_slice_mut(importance.bytes_mut()))?;
        // ggml would abort on either.
        for tensor in [&values, &importance] {
            Format::F32.check_finite(tensor.bytes()).map_err(|cause| Error::file(model, cause))?;
        }
        Ok(vec![values, importance])
    };
    match count {
        0 => Err(Error::file(model, "no tensor has both an imatrix entry and rows that divide by 256")),
        _ => (0..count).map(sample).collect(),
    }
}

impl Bench<'_> {
    fn block_formats(&self) -> Vec<Format> {
        self.formats().into_iter().filter(|format| format.is_quantized()).collect()
    }

    pub(super) fn encoding(&self) -> Result<Table, Error> {
        let (samples, source) = match (&self.options.files.model, &self.options.files.imatrix) {
            (Some(model), Some(imatrix)) => (real_samples(model, imatrix)?, "real"),
            _ => {
                let key = key(Operation::Quantize, &[Type::F32; 2], Type::F32);
                let call = Signature::sample(&key, vec![vec![31, 2048], vec![2048]]);
                let sample = |seed| Tensor::inputs(&call, Style::Ordinary, &mut Rng::with_seed(seed));
                ((0..2).map(sample).collect::<Result<_, _>>()?, "synthetic")
            }
        };
        let (weights, mut races) =
            (samples.iter().map(|sample| sample[0].form.len()).sum::<usize>(), Vec::new());
        for (operands, group) in [(1, "no imatrix"), (2, "imatrix")] {
            for format in self.block_formats() {
                (self.on_step)(&format!("Encoding {format}, {group}"));
                let entries = self.encode_samples(format, &samples, operands)?;
                races.extend(
                    (!entries.is_empty())
                        .then(|| Race::new(format, group, Some(weights as f64 / 1e6), entries)),
                );
            }
        }
        Ok(Table::new(format!("Encoding {weights} {source} weights on one thread"), "M weights/s", races))
    }

    /// The encoders take turns on each sample. An entry's error is the geometric mean over them.
    fn encode_samples(
        &self,
        format: Format,
        samples: &[Sample],
        operands: usize,
    ) -> Result<Vec<Entry>, Error> {
        let key = key(Operation::Quantize, &[Type::F32; 2][..operands], format.into());
        let mut entries = Vec::from_iter(
            self.contenders(&key).into_iter().map(|binding| (binding, Entry::of(binding, 0.0), Vec::new())),
        );
        for sample in samples {
            let call =
                Signature::sample(&key, sample.iter().map(|tensor| tensor.form.shape.clone()).collect());
            let (inputs, truth) =
                (Tensor::operands(&sample[..operands])?, Truth::of(&call, &sample[..operands])?);
            let mut theirs = None::<Tensor>;
            for (binding, entry, errors) in &mut entries {
                let mut result = Tensor::zeros(&call.output)?;
                entry.seconds += self
                    .time(binding, &mut Context::new(), (&call, &inputs), &mut result, 0.005)?
                    .unwrap_or(f64::NAN);
                errors.extend(truth.measure(&result)?.typical());
                match &theirs {
                    Some(theirs) => *entry.same_bytes.get_or_insert(true) &= theirs.bytes() == result.bytes(),
                    None => theirs = (binding.origin == Origin::Peer).then_some(result),
                }
            }
        }
        let finish = |(_, entry, errors): (_, Entry, Vec<f64>)| Entry {
            error: spread(errors.into_iter(), f64::max).map(|(mean, _)| mean),
            ..entry
        };
        Ok(entries.into_iter().map(finish).filter(|entry| entry.seconds.is_finite()).collect())
    }

    pub(super) fn decoding(&mut self) -> Result<Table, Error> {
        let (limits, mut races) = (self.limits(1), Vec::new());
        for (group, len) in [("16 KiB", 1 << 12), ("256 KiB", 1 << 16), ("512 MiB", 1 << 27)] {
            let mut result = Tensor::zeros(&Form { kind: Type::F32, shape: vec![len] })?;
            for format in self.block_formats() {
                (self.on_step)(&format!("Decoding {format} into {group}"));
                let key = key(Operation::Dequantize, &[format.into()], Type::F32);
                let call = Signature::sample(&key, vec![vec![len]]);
                let blocks = super::inputs(&call)?;
                let (operands, mut entries, mut theirs) = (Tensor::operands(&blocks)?, Vec::new(), None);
                for binding in self.contenders(&key) {
                    result.bytes_mut().fill(0xff);
                    let budget = if len > 1 << 20 { 0.1 } else { 0.02 };
                    let Some(seconds) =
                        self.time(binding, &mut Context::new(), (&call, &operands), &mut result, budget)?
                    else {
                        continue;
                    };
                    let hash = XxHash3_64::oneshot(result.bytes());
                    entries.push(Entry {
                        same_bytes: theirs.map(|theirs| theirs == hash),
                        ..Entry::of(binding, seconds)
                    });
                    theirs = theirs.or((binding.origin == Origin::Peer).then_some(hash));
                }
                entries.extend(
                    (len > 1 << 20)
                        .then(|| Entry::new("memory", Role::Limit, call.bytes() / limits.memory_write)),
                );
                races.push(Race::new(format, group, Some(len as f64 / 1e9), entries));
            }
        }
        Ok(Table::new("Decoding on one thread, by the size of the output", "G weights/s", races))
    }
}
