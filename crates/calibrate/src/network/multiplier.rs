//! Products, with the activations rounded as llama.cpp rounds them, or not at all.

use blockquant::{Context, Encoder, Format, Route, View};
use rayon::prelude::*;

use super::Weights;
use crate::Error;

pub(crate) struct Multiplier {
    context: Context,
    exact: bool,
    rounded: Vec<f32>,
}

impl Multiplier {
    pub fn new(exact: bool) -> Result<Self, Error> {
        Ok(Self { context: Context::with_threads(rayon::current_num_threads())?, exact, rounded: Vec::new() })
    }

    pub fn multiply(&mut self, input: &[f32], weights: &Weights, out: &mut Vec<f32>) -> Result<(), Error> {
        let (tokens, mut input) = (input.len() / weights.columns, input);
        if !self.exact && weights.format.block_len() == Format::Q8_K.block_len() {
            // For these, llama.cpp gives 256 activations one scale, which loses more than our own rounding.
            self.rounded.resize(input.len(), 0.0);
            input
                .par_chunks(64 * 256)
                .zip(self.rounded.par_chunks_mut(64 * 256))
                .try_for_each(|(values, rounded)| {
                    let blocks =
                        &mut [0; 64 * Format::Q8_K.block_bytes()][..Format::Q8_K.bytes_for(values.len())?];
                    Encoder::new(Format::Q8_K)
                        .encode(values, blocks)
                        .and_then(|()| Format::Q8_K.decode(blocks, rounded))
                })
                .map_err(|_| Error::NotFinite("the input of a layer".into()))?;
            input = &self.rounded;
        }
        let len = tokens * weights.rows;
        out.try_reserve_exact(len.saturating_sub(out.len())).map_err(|_| blockquant::Error::TooLarge)?;
        out.resize(len, 0.0);
        let route = if self.exact { Route::F32 } else { Route::Int8 };
        Ok(self.context.matmul(
            View::new(input, &[tokens, weights.columns])?,
            &weights.matrix()?,
            route,
            out,
        )?)
    }
}
