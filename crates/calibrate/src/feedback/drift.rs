//! How far the quantized model has strayed from the original, which each matrix can partly make up for.
//!
//! With the inputs `X` that it really gets, and the outputs `Y` that are wanted, weights `W` fit best if they are
//! changed by `H⁻¹ · Xᵀ · (Y − X·Wᵀ)`. As `H` is the damped covariance, they change less where the text shows less.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::algebra::correlate;
use crate::Error;
use crate::network::{Family, Multiplier, Network, Observer, Weights, copy};

/// `Xᵀ · (Y − X·Wᵀ)`, or what gives that when it is multiplied by `Wᵀ`.
pub struct Pull {
    pub matrix: Mat<f32>,
    pub times_weights: bool,
}

impl Pull {
    /// Adds it to some rows of weights.
    pub fn add_to(&self, first_row: usize, values: &mut [f32]) {
        let (columns, rows) = (self.matrix.nrows(), values.len() / self.matrix.nrows());
        let mut weights = MatMut::from_column_major_slice_mut(values, columns, rows);
        if self.times_weights {
            let before = weights.to_owned();
            matmul(weights, Accum::Add, &self.matrix, before, 1.0, Par::Seq);
        } else {
            weights += self.matrix.subcols(first_row, rows);
        }
    }
}

/// What the original model has at the half of a layer that is being quantized. Each has a row for each token.
pub struct Drift {
    /// The input of its first matrices, and whether that is yet to be seen.
    input: (Vec<f32>, bool),
    /// What the quantized model would have to add to its state, to get the original's.
    output: Vec<f32>,
    made: Vec<f32>,
    multiplier: Multiplier,
}

impl Observer for Drift {
    fn see(&mut self, input: &[f32], _: &mut [Weights]) -> Result<(), Error> {
        if std::mem::take(&mut self.input.1) {
            copy(input, &mut self.input.0);
        }
        Ok(())
    }
}

impl Drift {
    pub fn new(multiplier: Multiplier) -> Self {
        Self { input: Default::default(), output: Vec::new(), made: Vec::new(), multiplier }
    }

    /// `advance` takes the `original` model's state through half a layer, before which the other has `quantized`.
    pub fn follow(
        &mut self,
        original: &mut [f32],
        quantized: &[f32],
        advance: impl FnOnce(&mut [f32], &mut dyn Observer) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.input.1 = true;
        advance(original, self)?;
        copy(original, &mut self.output);
        subtract(&mut self.output, quantized);
        Ok(())
    }

    /// For the matrices that share an input with this one; once for each input.
    pub fn pull(
        &mut self,
        network: &Network,
        input: &[f32],
        weights: &Weights,
    ) -> Result<Option<Pull>, Error> {
        let (name, width) = (network.source.tensors[weights.tensor].name.to_string(), network.shape.width);
        let name = name.trim_end_matches(".weight");
        let (misses, times_weights) = match name.rsplit('.').next() {
            Some("attn_q" | "attn_qkv" | "ffn_gate" | "ffn_up") => {
                subtract(&mut self.input.0, input);
                (&self.input.0, true)
            }
            // Gemma normalizes their output before it is added.
            Some("attn_output" | "ffn_down") if network.shape.family != Family::Gemma => {
                self.multiplier.multiply(input, weights, &mut self.made)?;
                subtract(&mut self.output, &self.made);
                if let Some(biases) = network.optional(&format!("{name}.bias"), width)? {
                    self.output.par_chunks_mut(width).for_each(|row| subtract(row, &biases));
                }
                (&self.output, false)
            }
            // An expert meets other tokens in the original, and the head may also be the embedding.
            _ => return Ok(None),
        };
        let tokens = input.len() / weights.columns;
        let input = MatRef::from_row_major_slice(input, tokens, weights.columns);
        let matrix = correlate(input, MatRef::from_row_major_slice(misses, tokens, width), false);
        Ok(Some(Pull { matrix, times_weights }))
    }
}

fn subtract(values: &mut [f32], terms: &[f32]) {
    values.par_chunks_mut(1 << 16).zip(terms.par_chunks(1 << 16)).for_each(|(values, terms)| {
        values.iter_mut().zip(terms).for_each(|(value, term)| *value -= term);
    });
}
