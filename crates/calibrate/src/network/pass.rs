//! The layers. Every matrix is shown to an [`Observer`], with its input, before it is used.

use rayon::prelude::*;

use super::attention::{angles, attend, rotate};
use super::shape::Family;
use super::{EMBEDDING, Multiplier, Network, Weights};
use crate::math::{gelu, silu, softmax, sum_by, widely};
use crate::{Error, Progress, Text};

pub(crate) trait Observer {
    /// `input` has a row for each token that meets these weights, which the observer may replace.
    fn see(&mut self, input: &[f32], weights: &mut [Weights]) -> Result<(), Error>;
}

impl Observer for () {
    fn see(&mut self, _: &[f32], _: &mut [Weights]) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Half {
    Attention,
    FeedForward,
}

impl Half {
    pub const BOTH: [Self; 2] = [Self::Attention, Self::FeedForward];
}

/// Runs chunks through a network, in memory that is kept from one batch to the next.
pub(crate) struct Pass<'a> {
    pub network: &'a Network<'a>,
    /// The tokens in a chunk.
    context: usize,
    progress: &'a Progress,
    multiplier: Multiplier,
    weights: [Weights; 3],
    /// What [`Pass::project`] has given.
    results: [Vec<f32>; 3],
    spare: [Vec<f32>; 2],
}

impl<'a> Pass<'a> {
    pub fn new(network: &'a Network<'a>, text: &Text, progress: &'a Progress) -> Result<Self, Error> {
        let (multiplier, weights) = (Multiplier::new(text.exact)?, [Weights::EMPTY; 3]);
        Ok(Self {
            network,
            context: text.context,
            progress,
            multiplier,
            weights,
            results: Default::default(),
            spare: Default::default(),
        })
    }

    /// The input of the head. Each layer counts as a step for each token.
    pub fn run(&mut self, tokens: &[u32], observer: &mut dyn Observer) -> Result<Vec<f32>, Error> {
        let hidden = self.embed(tokens)?;
        self.resume(0, hidden, observer)
    }

    pub fn embed(&self, tokens: &[u32]) -> Result<Vec<f32>, Error> {
        let (network, width) = (self.network, self.network.shape.width);
        let (table, mut hidden) = (network.sized(EMBEDDING, width)?, vec![0.0; tokens.len() * width]);
        let places = (network.shape.family == Family::Gpt2)
            .then(|| network.sized("position_embd.weight", width))
            .transpose()?;
        let (scale, context) =
            (if network.shape.family == Family::Gemma { (width as f32).sqrt() } else { 1.0 }, self.context);
        hidden.par_chunks_mut(width).zip(tokens).enumerate().try_for_each(|(index, (row, &token))| {
            let mut place = vec![0.0; width];
            places.map_or(Ok(()), |places| network.row(places, index % context, &mut place))?;
            network.row(table, token as usize, row)?;
            row.iter_mut().zip(place).for_each(|(value, place)| *value = *value * scale + place);
            Ok::<_, Error>(())
        })?;
        Ok(hidden)
    }

    /// [`Pass::run`] from the input of a layer on.
    pub fn resume(
        &mut self,
        first: usize,
        mut hidden: Vec<f32>,
        observer: &mut dyn Observer,
    ) -> Result<Vec<f32>, Error> {
        for layer in first..self.network.shape.layers {
            self.layer(layer, &mut hidden, observer)?;
        }
        self.finish(hidden)
    }

    /// The input of the head, from the output of the last layer.
    pub fn finish(&self, mut hidden: Vec<f32>) -> Result<Vec<f32>, Error> {
        self.normalize("output_norm", self.network.shape.width, &mut hidden).map(|()| hidden)
    }

    pub fn layer(
        &mut self,
        layer: usize,
        hidden: &mut [f32],
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        Half::BOTH.into_iter().try_for_each(|half| self.half(layer, half, hidden, observer))?;
        self.progress.advance(hidden.len() / self.network.shape.width)
    }

    /// Adds what half a layer makes of `hidden` to it.
    pub fn half(
        &mut self,
        layer: usize,
        half: Half,
        hidden: &mut [f32],
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let (prefix, width) = (format!("blk.{layer}."), self.network.shape.width);
        let (before, after) = match half {
            Half::Attention => ("attn_norm", "post_attention_norm"),
            Half::FeedForward => ("ffn_norm", "post_ffw_norm"),
        };
        let mut values = std::mem::take(&mut self.spare[0]);
        copy(hidden, &mut values);
        self.normalize(&format!("{prefix}{before}"), width, &mut values)?;
        match half {
            Half::Attention => self.attention(layer, &prefix, &mut values, observer)?,
            _ if self.network.find(&format!("{prefix}ffn_gate_inp.weight")).is_some() => {
                self.experts(&prefix, &mut values, observer)?
            }
            _ => self.feed_forward(&prefix, None, &mut values, observer)?,
        }
        if self.network.shape.family == Family::Gemma {
            self.normalize(&format!("{prefix}{after}"), width, &mut values)?;
        }
        hidden
            .par_chunks_mut(width)
            .zip(values.par_chunks(width))
            .for_each(|(sums, terms)| add(sums, terms, 1.0));
        self.spare[0] = values;
        Ok(())
    }

    fn normalize(&self, name: &str, len: usize, values: &mut [f32]) -> Result<(), Error> {
        let (network, epsilon) = (self.network, self.network.shape.epsilon);
        let (gains, biases) = (
            network.vector(&format!("{name}.weight"), len)?,
            network.optional(&format!("{name}.bias"), len)?,
        );
        let centres = network.shape.family == Family::Gpt2;
        values.par_chunks_mut(len).with_min_len(16).for_each(|row| {
            let mean = if centres { sum_by(row, row, |value, _| value) / len as f32 } else { 0.0 };
            let inverse =
                (sum_by(row, row, |value, _| (value - mean).powi(2)) / len as f32 + epsilon).sqrt().recip();
            row.iter_mut().zip(&gains).for_each(|(value, gain)| *value = (*value - mean) * inverse * gain);
            biases.iter().for_each(|biases| add(row, biases, 1.0));
        });
        Ok(())
    }

    /// Multiplies rows of `columns` by some matrices, each with its number of rows if that is fixed.
    fn project(
        &mut self,
        matrices: &[(String, Option<usize>)],
        expert: Option<usize>,
        (input, columns): (&[f32], usize),
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let (network, all) = (self.network, &mut self.weights[..matrices.len()]);
        for ((name, rows), weights) in matrices.iter().zip(&mut *all) {
            network.load(network.sized(&format!("{name}.weight"), columns)?, expert.unwrap_or(0), weights)?;
            if let Some(rows) = rows.filter(|&rows| rows != weights.rows) {
                return Err(Error::Unfit(format!(
                    "{name}.weight has {} rows, and needs {rows}",
                    weights.rows
                )));
            }
        }
        observer.see(input, all)?;
        for (((name, _), weights), result) in matrices.iter().zip(all).zip(&mut self.results) {
            self.progress.advance(0)?;
            self.multiplier.multiply(input, weights, result)?;
            if let Some(biases) = network.optional(&format!("{name}.bias"), weights.rows)? {
                result.par_chunks_mut(weights.rows).for_each(|row| add(row, &biases, 1.0));
            }
        }
        Ok(())
    }

    fn attention(
        &mut self,
        layer: usize,
        prefix: &str,
        values: &mut Vec<f32>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let (network, shape) = (self.network, &self.network.shape);
        let (widths, named) = ([shape.query_width(), shape.key_width(), shape.key_width()], |name: &str| {
            format!("{prefix}attn_{name}")
        });
        if network.find(&named("qkv.weight")).is_some() {
            let total = widths.iter().sum();
            self.project(&[(named("qkv"), Some(total))], None, (values, shape.width), observer)?;
            std::mem::swap(&mut self.results[0], &mut self.spare[1]);
            for (part, result) in self.results.iter_mut().enumerate() {
                let (first, width) = (widths[..part].iter().sum::<usize>(), widths[part]);
                result.resize(self.spare[1].len() / total * width, 0.0);
                result
                    .par_chunks_mut(width)
                    .zip(self.spare[1].par_chunks(total))
                    .for_each(|(to, all)| to.copy_from_slice(&all[first..][..width]));
            }
        } else {
            let matrices = Vec::from_iter(["q", "k", "v"].map(named).into_iter().zip(widths.map(Some)));
            self.project(&matrices, None, (values, shape.width), observer)?;
        }
        let (window, rotation) = shape.view_of(layer);
        let angles = angles(
            rotation,
            network.optional("rope_freqs.weight", rotation.frequencies.len())?,
            self.context,
        );
        for (part, norm) in ["q_norm", "k_norm"].map(named).into_iter().enumerate() {
            let mut heads = std::mem::take(&mut self.results[part]);
            if network.find(&format!("{norm}.weight")).is_some() {
                self.normalize(&norm, shape.head_size, &mut heads)?;
            }
            rotate(shape, &mut heads, widths[part], &angles);
            self.results[part] = heads;
        }
        values.resize(self.results[0].len(), 0.0);
        attend(shape, self.results.each_ref().map(Vec::as_slice), self.context, window, values);
        self.project(&[(named("output"), Some(shape.width))], None, (values, widths[0]), observer)?;
        copy(&self.results[0], values);
        Ok(())
    }

    fn feed_forward(
        &mut self,
        prefix: &str,
        expert: Option<usize>,
        values: &mut Vec<f32>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let (family, width) = (self.network.shape.family, self.network.shape.width);
        let named = |name: &str| format!("{prefix}ffn_{name}{}", if expert.is_some() { "_exps" } else { "" });
        let inner = self.network.source.tensors[self.network.sized(&(named("up") + ".weight"), width)?].dim(1)
            as usize;
        let matrices = ["gate", "up"].map(|name| (named(name), Some(inner)));
        self.project(&matrices[usize::from(family == Family::Gpt2)..], expert, (values, width), observer)?;
        let [first, second, _] = &mut self.results;
        match family {
            Family::Gpt2 => first.par_chunks_mut(inner).for_each(|row| {
                widely(
                    #[inline(always)]
                    || {
                        for value in row {
                            *value = gelu(*value)
                        }
                    },
                )
            }),
            Family::Gemma => gate(first, second, gelu),
            Family::Llama | Family::Qwen => gate(first, second, silu),
        }
        self.results.swap(0, 1);
        let activated = std::mem::take(&mut self.results[1]);
        self.project(&[(named("down"), Some(width))], expert, (&activated, inner), observer)?;
        self.results[1] = activated;
        copy(&self.results[0], values);
        Ok(())
    }

    fn experts(
        &mut self,
        prefix: &str,
        values: &mut Vec<f32>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let (width, used) = (self.network.shape.width, self.network.shape.experts_used);
        self.project(&[(format!("{prefix}ffn_gate_inp"), None)], None, (values, width), observer)?;
        let count = self.weights[0].rows;
        let mut choosers = vec![Vec::new(); count];
        let choose = |scores: &[f32]| {
            let mut best = Vec::from_iter(0..count);
            best.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let mut shares = Vec::from_iter(best.iter().take(used).map(|&expert| scores[expert]));
            softmax(&mut shares, 1.0);
            Vec::from_iter(best.iter().copied().zip(shares))
        };
        let choices: Vec<_> = self.results[0].par_chunks(count).map(choose).collect();
        for (token, chosen) in choices.into_iter().enumerate() {
            chosen.into_iter().for_each(|(expert, share)| choosers[expert].push((token, share)));
        }
        let (mut sums, mut rows) = (std::mem::take(&mut self.spare[1]), Vec::new());
        sums.clear();
        sums.resize(values.len(), 0.0);
        for (expert, choosers) in choosers.iter().enumerate() {
            rows.resize(choosers.len() * width, 0.0);
            rows.par_chunks_mut(width)
                .zip(choosers)
                .for_each(|(row, &(token, _))| row.copy_from_slice(&values[token * width..][..width]));
            self.feed_forward(prefix, Some(expert), &mut rows, observer)?;
            sums.par_chunks_mut(width).enumerate().with_min_len(64).for_each(|(token, sums)| {
                if let Ok(place) = choosers.binary_search_by_key(&token, |chooser| chooser.0) {
                    add(sums, &rows[place * width..], choosers[place].1);
                }
            });
        }
        self.spare[1] = std::mem::replace(values, sums);
        Ok(())
    }
}

/// Buffers are not swapped, so that each keeps to its own size.
pub(crate) fn copy(from: &[f32], to: &mut Vec<f32>) {
    to.resize(from.len(), 0.0);
    to.par_chunks_mut(1 << 16).zip(from.par_chunks(1 << 16)).for_each(|(to, from)| to.copy_from_slice(from));
}

fn add(sums: &mut [f32], terms: &[f32], share: f32) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += share * term);
}

fn gate(gates: &mut [f32], values: &[f32], activate: impl Fn(f32) -> f32 + Sync) {
    gates.par_chunks_mut(1 << 14).zip(values.par_chunks(1 << 14)).for_each(|(gates, values)| {
        widely(
            #[inline(always)]
            || {
                for (gate, value) in gates.iter_mut().zip(values) {
                    *gate = activate(*gate) * value;
                }
            },
        )
    });
}
