//! How the inputs of a matrix vary together.

use faer::{Mat, MatRef};

use super::algebra::correlate;

/// What is added to a column's variance: these shares of itself, and of a typical column's. Each is a constant, and a
/// term for when there are as many columns as tokens. Less damping fits the calibration text and harms all other.
const OWN_DAMPING: (f32, f32) = (0.2, 0.1);
const TYPICAL_DAMPING: (f32, f32) = (1.0, 0.7);

/// The lower triangle of the inputs' covariance, made more like its diagonal so that it suits other text.
pub struct Covariance(Mat<f32>);

impl Covariance {
    /// `input` has a row for each token.
    pub fn of(input: MatRef<f32>) -> Self {
        let ((tokens, columns), mut values) = (input.shape(), correlate(input, input, true));
        // The fewer tokens there are for each column, as with a rare expert, the more of the rest is chance.
        let scarcity = columns as f32 / (tokens as f32 + 1.0);
        let share = |(always, when_scarce): (f32, f32)| always + when_scarce * scarcity;
        let mut diagonal = Vec::from_iter(values.diagonal().column_vector().iter().copied());
        diagonal.sort_by(f32::total_cmp);
        let (mean, median) = (diagonal.iter().sum::<f32>() / columns as f32, diagonal[columns / 2]);
        let typical = if mean > 0.0 { median.max(1e-4 * mean) } else { 1.0 };
        for variance in values.diagonal_mut().column_vector_mut().iter_mut() {
            *variance += *variance * share(OWN_DAMPING) + typical * share(TYPICAL_DAMPING);
        }
        Self(values)
    }

    pub fn at(&self, a: usize, b: usize) -> f32 {
        self.0[(a.max(b), a.min(b))]
    }

    /// The most important columns first, as far as those of a group, and the groups of a block, stay together.
    pub fn order(&self, block_len: usize, group_len: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.0.ncols());
        let totals = [block_len, group_len, 1].map(|len| {
            (
                len,
                Vec::from_iter(
                    order
                        .chunks(len)
                        .map(|run| run.iter().map(|&column| self.at(column, column)).sum::<f32>()),
                ),
            )
        });
        order.sort_by_cached_key(|&column| {
            totals.each_ref().map(|(len, totals)| (!totals[column / len].to_bits(), column / len))
        });
        order
    }
}
