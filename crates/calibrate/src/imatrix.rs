//! Importance matrices: the mean square of each column's input.

use std::collections::BTreeMap;
use std::path::Path;

use blockquant::Format;
use blockquant_gguf::{Array, Destination, Kind, Metadata, Tensor, Value, Writer};
use blockquant_model::{Source, check_distinct};
use rayon::prelude::*;
use serde::Serialize;

use crate::network::{Network, Observer, Pass, Weights, batches};
use crate::threads::on_threads;
use crate::{Error, Progress, Text};

/// What went into an importance matrix.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Calibration {
    /// How many chunks of text.
    pub chunks: usize,
    /// How many tokens, in all.
    pub tokens: usize,
    /// Each entry, by name.
    pub entries: Vec<Coverage>,
}

/// How much text reached one tensor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// Its name.
    pub tensor: String,
    /// The tokens that each of its matrices met. An expert with none is encoded without importance.
    pub counts: Vec<u64>,
}

/// The sums and the count of each matrix, by tensor and expert.
#[derive(Default)]
struct Sums(BTreeMap<usize, BTreeMap<usize, (Vec<f64>, u64)>>);

impl Observer for Sums {
    fn see(&mut self, input: &[f32], all: &mut [Weights]) -> Result<(), Error> {
        // Pieces of a fixed size, added in order, give the same sums on any number of threads.
        let columns = all[0].columns;
        let pieces = input.par_chunks(256 * columns).map(|rows| {
            let mut sums = vec![0.0; columns];
            rows.chunks(columns)
                .for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value * value));
            sums
        });
        let pieces: Vec<Vec<f32>> = pieces.collect();
        for weights in all {
            let (sums, count) = self
                .0
                .entry(weights.tensor)
                .or_default()
                .entry(weights.expert)
                .or_insert((vec![0.0; columns], 0));
            pieces.iter().for_each(|piece| {
                sums.iter_mut().zip(piece).for_each(|(sum, &term)| *sum += f64::from(term))
            });
            *count += (input.len() / columns) as u64;
        }
        Ok(())
    }
}

/// Writes an importance matrix as llama-imatrix does, for a GGUF file or a Hugging Face model. With `with_head`, it
/// has an entry for the output head, or for the embedding if that serves as the head.
pub fn calibrate(
    model: &Path,
    text: &Text,
    output: &Path,
    with_head: bool,
    progress: &Progress,
) -> Result<Calibration, Error> {
    let source = Source::open(model, text.on_download.as_ref())?;
    Destination::new(output)?;
    let network = Network::new(&source)?;
    let tokens = text.tokens(&network)?;
    check_distinct([output.into()].into_iter(), source.files.iter().chain([&text.path]).map(AsRef::as_ref))?;
    on_threads(text.threads, || write(&network, &tokens, text, output, with_head, progress))
}

pub(crate) fn write(
    network: &Network,
    tokens: &[u32],
    text: &Text,
    output: &Path,
    with_head: bool,
    progress: &Progress,
) -> Result<Calibration, Error> {
    let (mut pass, mut sums) = (Pass::new(network, text, progress)?, Sums::default());
    progress.start("Calibrating", tokens.len() * network.shape.layers);
    for batch in batches(tokens, text.context) {
        let hidden = pass.run(batch, &mut sums)?;
        if with_head {
            sums.see(
                &hidden,
                &mut [Weights { tensor: network.head()?, columns: network.shape.width, ..Weights::EMPTY }],
            )?;
        }
    }
    drop(pass);

    let named = BTreeMap::from_iter(
        sums.0
            .into_iter()
            .map(|(tensor, experts)| (network.source.tensors[tensor].name.to_string(), experts)),
    );
    let (mut tensors, mut data, mut entries) = (Vec::new(), Vec::<Vec<f32>>::new(), Vec::new());
    for (name, experts) in named {
        let (columns, counts) =
            (experts[&0].0.len() as u64, Vec::from_iter(experts.values().map(|expert| expert.1)));
        data.push(experts.into_values().flat_map(|expert| expert.0).map(|sum| sum as f32).collect());
        if !data[data.len() - 1].iter().all(|sum| sum.is_finite()) {
            return Err(Error::NotFinite(format!("the input of {name}")));
        }
        data.push(counts.iter().map(|&count| count as f32).collect());
        for (suffix, len) in [("in_sum2", columns), ("counts", 1)] {
            let shape = [len, counts.len() as u64];
            tensors.push(Tensor::new(format!("{name}.{suffix}"), &shape[..counts.len().min(2)], Format::F32));
        }
        entries.push(Coverage { tensor: name, counts });
    }
    let (mut metadata, chunks) = (Metadata::default(), tokens.len() / text.context);
    let dataset = text.path.file_name().unwrap_or_default().to_string_lossy();
    metadata.set("general.type", "imatrix".into());
    metadata.set(
        "imatrix.datasets",
        Value::Array(Array::new(Kind::String, [(*dataset).into()]).expect("it is a string")),
    );
    metadata.set("imatrix.chunk_count", Value::U32(chunks as u32));
    metadata.set("imatrix.chunk_size", Value::U32(text.context as u32));
    let writer = Writer::create(output, &metadata, &tensors)?;
    data.iter()
        .enumerate()
        .try_for_each(|(index, values)| writer.write_at(index, 0, bytemuck::cast_slice(values)))?;
    writer.finish()?.publish()?;
    Ok(Calibration { chunks, tokens: tokens.len(), entries })
}
