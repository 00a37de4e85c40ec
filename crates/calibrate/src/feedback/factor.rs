//! Each column is rounded so as to make up for the errors of those before it.
//!
//! With the covariance `H = Cᵀ·D·C` of a matrix's inputs, where `C` is lower triangular with ones on its diagonal, the
//! errors `e` of a row cost `Σ Dⱼ·(C·e)ⱼ²`. Each term has only one error that the earlier ones lack, so columns can be
//! settled in turn. This is the method of GPTQ (Frantar et al.), in the form that QuIP (Chee et al.) gave it. Here the
//! errors move between blocks; within one, the kernels move them and choose the scales with them.

use blockquant::{Feedback, Format};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::{Accum, Mat, Par};

use super::algebra::{by_rows, cholesky, from_fn, solve};
use super::covariance::Covariance;
use super::drift::Pull;
use crate::Error;
use crate::network::Weights;

/// How errors move between the columns of some matrices.
pub struct Factor {
    order: Vec<usize>,
    /// `C` in that order, but that the part left of each diagonal block is divided by that block. It then gives what
    /// the earlier errors add to the block's weights.
    carry: Mat<f32>,
    costs: Vec<f32>,
    /// The pull divided by the covariance, which gives the change to the weights that fits best.
    correction: Option<Pull>,
}

impl Factor {
    pub fn new(
        covariance: &Covariance,
        pull: Option<&Pull>,
        block_len: usize,
        group_len: usize,
    ) -> Option<Self> {
        let order = covariance.order(block_len, group_len);
        // Cholesky's factor has the triangles the other way round, so it gets the columns backwards.
        let (len, mut places) = (order.len(), vec![0; order.len()]);
        let back = |index: usize| len - 1 - index;
        let mut lower =
            from_fn(len, len, |i, j| if i < j { 0.0 } else { covariance.at(order[back(i)], order[back(j)]) });
        cholesky(&mut lower)?;
        order.iter().enumerate().for_each(|(place, &column)| places[column] = back(place));
        let correction = pull.map(|Pull { matrix, times_weights }| {
            let mut solved = from_fn(len, matrix.ncols(), |i, j| matrix[(order[back(i)], j)]);
            solve(lower.as_ref(), solved.as_mut());
            Pull {
                matrix: from_fn(len, matrix.ncols(), |i, j| solved[(places[i], j)]),
                times_weights: *times_weights,
            }
        });

        let costs = Vec::from_iter((0..len).map(|j| lower[(back(j), back(j))].powi(2)));
        let mut carry = from_fn(len, len, |i, j| {
            if i <= j { lower[(back(i), back(j))] / lower[(back(j), back(j))] } else { 0.0 }
        });
        by_rows(carry.as_mut().transpose_mut(), block_len, |first, rows| {
            let (earlier, own) = rows.split_at_col_mut(first);
            solve_unit_lower_triangular_in_place(own.as_ref().subcols(0, block_len), earlier, Par::Seq);
        });
        costs.iter().all(|cost| cost.is_finite()).then_some(Self { order, carry, costs, correction })
    }

    pub fn encode(&self, weights: &mut Weights, format: Format) -> Result<(), Error> {
        let (columns, len, carry) = (weights.columns, format.block_len(), self.carry.transpose());
        let within = |first: usize| {
            let order = Vec::from_iter(self.order[first..][..len].iter().map(|column| column % len));
            Feedback::new(
                format,
                &order,
                |later, earlier| carry[(first + later, first + earlier)],
                &self.costs[first..][..len],
            )
        };
        let blocks = (0..columns).step_by(len).map(within).collect::<Result<Vec<_>, _>>()?;
        weights.recode(format, |first_row, values, out| {
            self.correction.iter().for_each(|correction| correction.add_to(first_row, values));
            let (rows, size) = (values.len() / columns, format.block_bytes());
            // A column for each row of weights, in the order in which they are settled.
            let (mut errors, mut pushed) = (Mat::<f32>::zeros(columns, rows), Mat::<f32>::zeros(len, rows));
            let (mut block, mut bytes) = (vec![0.0; rows * len], vec![0; rows * size]);
            for (first, feedback) in (0..).step_by(len).zip(&blocks) {
                let (order, place) = (&self.order[first..][..len], self.order[first] / len);
                matmul(
                    &mut pushed,
                    Accum::Replace,
                    carry.submatrix(first, 0, len, first),
                    errors.subrows(0, first),
                    1.0,
                    Par::Seq,
                );
                for (row, (block, values)) in block.chunks_mut(len).zip(values.chunks(columns)).enumerate() {
                    order
                        .iter()
                        .zip(pushed.col_as_slice(row))
                        .for_each(|(&column, pushed)| block[column - place * len] = values[column] + pushed);
                }
                feedback.encode(&block, &mut bytes)?;
                format.decode(&bytes, &mut block)?;
                for (row, (block, values)) in block.chunks(len).zip(values.chunks(columns)).enumerate() {
                    let errors = &mut errors.col_as_slice_mut(row)[first..];
                    order
                        .iter()
                        .zip(errors)
                        .for_each(|(&column, error)| *error = values[column] - block[column - place * len]);
                    out[(row * columns / len + place) * size..][..size]
                        .copy_from_slice(&bytes[row * size..][..size]);
                }
            }
            Ok(())
        })
    }
}
