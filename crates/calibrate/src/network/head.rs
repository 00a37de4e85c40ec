use rayon::prelude::*;

use super::{Multiplier, Network, Weights};
use crate::Error;
use crate::math::{exp, log_softmax};

/// Turns the last layer's output into logits.
pub(crate) struct Head {
    pub weights: Weights,
    cap: Option<f32>,
}

impl Head {
    pub fn new(network: &Network) -> Result<Self, Error> {
        let mut weights = Weights::EMPTY;
        network
            .load(network.head()?, 0, &mut weights)
            .map(|()| Self { weights, cap: network.shape.logit_cap })
    }

    /// The logarithm of each token's probability, for each row.
    pub fn predict(
        &self,
        multiplier: &mut Multiplier,
        hidden: &[f32],
        out: &mut Vec<f32>,
    ) -> Result<(), Error> {
        multiplier.multiply(hidden, &self.weights, out)?;
        out.par_chunks_mut(self.weights.rows).for_each(|row| {
            if let Some(cap) = self.cap {
                row.iter_mut().for_each(|logit| *logit = cap - 2.0 * cap / (1.0 + exp(2.0 * *logit / cap)));
            }
            log_softmax(row);
        });
        Ok(())
    }
}
