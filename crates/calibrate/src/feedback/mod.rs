//! Error feedback: the matrices are quantized as the activations reach them, each so as to make up for the errors
//! of those before it ([`drift`]), and each of its columns for those of the earlier ones ([`factor`]).

mod algebra;
mod covariance;
mod drift;
mod factor;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use blockquant::{Feedback, Format};
use blockquant_gguf::{Imatrix, Tensor, Writer};
use covariance::Covariance;
use drift::Drift;
use factor::Factor;
use faer::MatRef;

use crate::network::{Half, Head, Multiplier, Network, Observer, Pass, Weights};
use crate::run::Run;
use crate::{Error, Progress};

/// Longer rows would need gigabytes for their covariance.
const MAX_COLUMNS: u64 = 32_768;

/// Whether a tensor's input has been seen, and its covariance would fit in memory.
pub(crate) fn can_treat(imatrix: Option<&Imatrix>, tensor: &Tensor) -> bool {
    tensor.dim(0) <= MAX_COLUMNS && imatrix.is_some_and(|imatrix| imatrix.entries.contains_key(&tensor.name))
}

/// By a tensor's index in the source: its format, and its index in the file that takes it.
pub(crate) type Treated = HashMap<usize, (Format, usize)>;

pub(crate) fn quantize(
    Run { network, tokens, text }: &Run,
    treated: &Treated,
    file: &Writer,
    progress: &Progress,
) -> Result<(), Error> {
    progress.start("Quantizing", Half::BOTH.len() * network.shape.layers + 1);
    let mut quantizer =
        Quantizer { network, treated, file, progress, drift: Drift::new(Multiplier::new(text.exact)?) };
    let mut pass = Pass::new(network, text, progress)?;
    let mut hidden = pass.embed(tokens)?;
    let mut original = hidden.clone();
    for (layer, half) in (0..network.shape.layers).flat_map(|layer| Half::BOTH.map(|half| (layer, half))) {
        quantizer
            .drift
            .follow(&mut original, &hidden, |state, observer| pass.half(layer, half, state, observer))?;
        pass.half(layer, half, &mut hidden, &mut quantizer)?;
        progress.advance(1)?;
    }
    let hidden = pass.finish(hidden)?;
    drop((pass, original));
    quantizer.see(&hidden, &mut [Head::new(network)?.weights])?;
    progress.advance(1)
}

struct Quantizer<'a> {
    network: &'a Network<'a>,
    treated: &'a Treated,
    file: &'a Writer,
    progress: &'a Progress,
    drift: Drift,
}

impl Observer for Quantizer<'_> {
    fn see(&mut self, input: &[f32], all: &mut [Weights]) -> Result<(), Error> {
        if !all.iter().any(|weights| self.treated.contains_key(&weights.tensor)) {
            return Ok(());
        }
        let (columns, mut factors) = (all[0].columns, HashMap::new());
        let covariance = Covariance::of(MatRef::from_row_major_slice(input, input.len() / columns, columns));
        self.progress.advance(0)?;
        let pull = self.drift.pull(self.network, input, &all[0])?;
        for weights in all {
            let Some(&(format, index)) = self.treated.get(&weights.tensor) else { continue };
            let name = &self.network.source.tensors[weights.tensor].name;
            self.progress.advance(0)?;
            let lens =
                (format.block_len(), Feedback::group_len(format).expect("only such formats are treated"));
            let factor = match factors.entry(lens) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(
                    Factor::new(&covariance, pull.as_ref(), lens.0, lens.1)
                        .ok_or_else(|| Error::NotFinite(format!("the input of {name}")))?,
                ),
            };
            factor.encode(weights, format).map_err(|cause| match cause {
                Error::Kernel(blockquant::Error::NotFinite { .. }) => {
                    Error::NotFinite(format!("tensor {name}"))
                }
                cause => Error::Unfit(format!("in tensor {name}, {cause}")),
            })?;
            self.file.write_at(index, (weights.expert * weights.bytes.len()) as u64, &weights.bytes)?;
        }
        Ok(())
    }
}
