//! How much a model minds errors in each tensor, from trying some.

use std::collections::{BTreeMap, HashMap};

use blockquant::{Encoder, Format};
use blockquant_gguf::Imatrix;
use blockquant_model::split_layer;
use rayon::prelude::*;

use super::menu::{encoder, round_trip};
use crate::math::{divergence, sum_by};
use crate::network::{EMBEDDING, Head, Multiplier, Network, Observer, Pass, Weights};
use crate::{Error, Progress, Text};

/// The errors that are tried are those of this format, made larger so that they stand out from rounding noise.
pub(crate) const PROBE: Format = Format::Q4_0;
const AMPLIFIED: f32 = 3.0;
/// About how many tokens each trial runs.
pub(crate) const TOKENS: usize = 1024;

/// What a model makes of the errors in one tensor.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sensitivity {
    /// The KL divergence for each unit of relative squared error.
    pub per_error: f64,
    /// The mean squared error that its inputs gain when llama.cpp rounds 256 of them with one scale, and not 32.
    pub coarse_rounding: f64,
}

/// The sum of that error by tensor, and how many inputs it is of.
#[derive(Default)]
struct Rounding(HashMap<usize, (f64, usize)>);

impl Observer for Rounding {
    fn see(&mut self, input: &[f32], all: &mut [Weights]) -> Result<(), Error> {
        if !all[0].columns.is_multiple_of(Format::Q8_K.block_len()) {
            return Ok(());
        }
        let error = |format| {
            let rounded = round_trip(&Encoder::new(format), format, input).ok()?;
            Some(f64::from(sum_by(input, &rounded, |value, rounded| (value - rounded).powi(2))))
        };
        let gained = error(Format::Q8_K).zip(error(Format::Q8_0)).map_or(0.0, |(coarse, fine)| coarse - fine);
        for weights in all {
            let (sum, count) = self.0.entry(weights.tensor).or_default();
            (*sum, *count) = (*sum + gained.max(0.0), *count + input.len());
        }
        Ok(())
    }
}

/// Spoils some tensors as they go by.
struct Spoiler<'a> {
    network: &'a Network<'a>,
    imatrix: Option<&'a Imatrix>,
    tensors: &'a [usize],
}

fn spoil(encoder: &Encoder, values: &mut [f32]) -> Result<(), Error> {
    let rounded = round_trip(encoder, PROBE, values)?;
    values.iter_mut().zip(rounded).for_each(|(value, rounded)| *value += AMPLIFIED * (rounded - *value));
    Ok(())
}

impl Observer for Spoiler<'_> {
    fn see(&mut self, _: &[f32], all: &mut [Weights]) -> Result<(), Error> {
        for weights in all.iter_mut().filter(|weights| self.tensors.contains(&weights.tensor)) {
            let (encoder, _) =
                encoder(PROBE, self.imatrix, &self.network.source.tensors[weights.tensor], weights.expert)?;
            let format = if weights.format.is_quantized() { Format::F16 } else { weights.format };
            weights.recode(format, |_, values, out| {
                spoil(&encoder, values).and_then(|()| Ok(Encoder::new(format).encode(values, out)?))
            })?;
        }
        Ok(())
    }
}

/// By tensor. `errors` has the probe's relative squared error in those that count.
pub(crate) fn measure(
    network: &Network,
    imatrix: Option<&Imatrix>,
    errors: &HashMap<usize, f64>,
    (tokens, text): (&[u32], &Text),
    progress: &Progress,
) -> Result<HashMap<usize, Sensitivity>, Error> {
    let (layers, width) = (network.shape.layers, network.shape.width);
    // The outermost layers are unlike the others. Tensors of one kind in one band are tried together.
    let mut starts = [0, 1, 2, layers / 4, layers / 2, 3 * layers / 4, layers.saturating_sub(2), layers - 1];
    starts.sort();
    let mut trials = BTreeMap::<_, Vec<_>>::new();
    for &tensor in errors.keys() {
        if let Some((layer, kind)) =
            split_layer(&network.source.tensors[tensor].name.to_string()).filter(|place| place.0 < layers)
        {
            trials
                .entry((*starts.iter().rfind(|&&start| start <= layer).unwrap_or(&0), kind.to_owned()))
                .or_default()
                .push(tensor);
        }
    }
    trials.values_mut().for_each(|tensors| tensors.sort());
    progress.start(
        "Probing",
        tokens.len() * (3 * layers + trials.keys().map(|trial| layers - trial.0).sum::<usize>()),
    );

    let (mut pass, mut multiplier, mut head) =
        (Pass::new(network, text, progress)?, Multiplier::new(text.exact)?, Head::new(network)?);
    let (mut base, mut other, vocabulary) = (Vec::new(), Vec::new(), head.weights.rows);
    let some = |hidden: Vec<f32>| {
        Vec::from_iter(hidden.chunks(width).skip(1).step_by(tokens.len().div_ceil(TOKENS / 2))).concat()
    };
    let mut rounding = Rounding::default();
    let last = some(pass.run(tokens, &mut rounding)?);
    rounding.see(&last, std::slice::from_mut(&mut head.weights))?;
    head.predict(&mut multiplier, &last, &mut base)?;
    let mut found = HashMap::<_, Sensitivity>::new();
    let mut record = |tensors: &[usize], head: &Head, hidden: &[f32]| {
        head.predict(&mut multiplier, hidden, &mut other)?;
        let each: Vec<f32> = base
            .par_chunks(vocabulary)
            .zip(other.par_chunks(vocabulary))
            .map(|(base, other)| divergence(base, other))
            .collect();
        let mean = each.iter().sum::<f32>() / each.len() as f32 / AMPLIFIED.powi(2);
        let per_error =
            f64::from(mean.max(1e-9)) / tensors.iter().map(|tensor| errors[tensor]).sum::<f64>().max(1e-12);
        tensors.iter().for_each(|&tensor| found.entry(tensor).or_default().per_error += per_error);
        Ok::<_, Error>(())
    };

    let (mut hidden, mut reached) = (pass.embed(tokens)?, 0);
    if let Some(embedding) = network.find(EMBEDDING).filter(|embedding| errors.contains_key(embedding)) {
        let mut spoiled = hidden.clone();
        spoil(&Encoder::new(PROBE), &mut spoiled)?;
        record(&[embedding], &head, &some(pass.resume(0, spoiled, &mut ())?))?;
    }
    for ((start, _), tensors) in &trials {
        (std::mem::replace(&mut reached, *start)..*start)
            .try_for_each(|layer| pass.layer(layer, &mut hidden, &mut ()))?;
        record(
            tensors,
            &head,
            &some(pass.resume(*start, hidden.clone(), &mut Spoiler { network, imatrix, tensors })?),
        )?;
    }
    if let tensors @ [tensor] = &[head.weights.tensor]
        && errors.contains_key(tensor)
    {
        Spoiler { network, imatrix, tensors }.see(&[], std::slice::from_mut(&mut head.weights))?;
        record(tensors, &head, &last)?;
    }
    for (tensor, (sum, count)) in rounding.0 {
        found.entry(tensor).and_modify(|found| found.coarse_rounding = sum / count.max(1) as f64);
    }
    Ok(found)
}

/// What stands in for [`measure`] without text: about what it finds for SmolLM2.
pub(crate) fn guess(name: &str, tied: bool, last_layer: usize) -> Sensitivity {
    let per_error = match split_layer(name) {
        Some((_, "attn_q.weight")) => 0.03,
        Some((_, "attn_k.weight" | "attn_output.weight")) => 0.045,
        Some((_, "attn_v.weight")) => 0.07,
        Some((_, "attn_qkv.weight")) => 0.15,
        Some((0, _)) => 0.2,
        Some((layer, _)) if layer == last_layer => 0.5,
        Some(_) => 0.085,
        None if name == EMBEDDING && !tied => 2.0,
        None => 15.0,
    };
    Sensitivity { per_error, coarse_rounding: 0.0 }
}
