//! Error feedback: each column is rounded so as to make up for the errors of those before it.
//!
//! With the covariance `H = Cᵀ·D·C` of a matrix's inputs, where `C` is lower triangular with ones on its diagonal, the
//! errors `e` of a row cost `Σ Dⱼ·(C·e)ⱼ²`. Each term has only one error that the earlier ones lack, so columns can be
//! settled in turn. This is the method of GPTQ (Frantar et al.), in the form that QuIP (Chee et al.) gave it. Here the
//! errors move between blocks; within one, the kernels move them and choose the scales with them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use blockquant::{Feedback, Format};
use blockquant_gguf::Writer;
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::{Accum, Mat, MatMut, MatRef, Par, Side};
use rayon::prelude::*;

use crate::Error;
use crate::network::{Network, Observer, Weights};

/// Longer rows would need gigabytes for their covariance.
pub(crate) const MAX_COLUMNS: u64 = 32_768;

/// What is added to a column's variance: these shares of itself, and of a typical column's. Each is a constant, and a
/// term for when there are as many columns as tokens. Less damping fits the calibration text and harms all other.
const OWN_DAMPING: (f32, f32) = (0.3, 0.1);
const TYPICAL_DAMPING: (f32, f32) = (0.6, 0.5);

/// The lower triangle of the inputs' covariance, row by row, made more like its diagonal so that it suits other text.
struct Covariance {
    columns: usize,
    values: Vec<f32>,
}

impl Covariance {
    fn of(input: &[f32], columns: usize) -> Self {
        const STRIP: usize = 256;
        let (tokens, mut values) = (input.len() / columns, vec![0.0; columns * columns]);
        let input = MatRef::from_row_major_slice(input, tokens, columns);
        values.par_chunks_mut(STRIP * columns).enumerate().with_max_len(1).for_each(|(strip, rows)| {
            let (first, count) = (strip * STRIP, rows.len() / columns);
            let out = MatMut::from_row_major_slice_mut(rows, count, columns).subcols_mut(0, first + count);
            matmul(
                out,
                Accum::Replace,
                input.subcols(first, count).transpose(),
                input.subcols(0, first + count),
                1.0,
                Par::Seq,
            );
        });
        // The fewer tokens there are for each column, as with a rare expert, the more of the rest is chance.
        let scarcity = columns as f32 / (tokens as f32 + 1.0);
        let share = |(always, when_scarce): (f32, f32)| always + when_scarce * scarcity;
        let mut diagonal = Vec::from_iter(values.iter().step_by(columns + 1).copied());
        diagonal.sort_by(f32::total_cmp);
        let (mean, median) = (diagonal.iter().sum::<f32>() / columns as f32, diagonal[columns / 2]);
        let typical = if mean > 0.0 { median.max(1e-4 * mean) } else { 1.0 };
        for variance in values.iter_mut().step_by(columns + 1) {
            *variance += *variance * share(OWN_DAMPING) + typical * share(TYPICAL_DAMPING);
        }
        Self { columns, values }
    }

    fn at(&self, a: usize, b: usize) -> f32 {
        self.values[a.max(b) * self.columns + a.min(b)]
    }

    /// The most important columns first, as far as those of a group, and the groups of a block, stay together.
    fn order(&self, block_len: usize, group_len: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.columns);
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

/// How errors move between the columns of some matrices.
struct Factor {
    order: Vec<usize>,
    /// `C` in that order, but that the part left of each diagonal block is divided by that block. It then gives what
    /// the earlier errors add to the block's weights.
    carry: Mat<f32>,
    costs: Vec<f32>,
}

impl Factor {
    fn new(covariance: &Covariance, block_len: usize, group_len: usize) -> Option<Self> {
        let (len, order) = (covariance.columns, covariance.order(block_len, group_len));
        // Cholesky's factor has the triangles the other way round, so it gets the columns backwards.
        let back = |index: usize| len - 1 - index;
        let mut reversed = Mat::<f32>::zeros(len, len);
        let mut columns = Vec::from_iter(reversed.col_iter_mut());
        columns.par_iter_mut().enumerate().for_each(|(j, column)| {
            (j..len).for_each(|i| column[i] = covariance.at(order[back(i)], order[back(j)]));
        });
        let cholesky = reversed.llt(Side::Lower).ok()?;
        let (lower, mut transposed) = (cholesky.L(), reversed);
        let mut rows = Vec::from_iter(transposed.col_iter_mut());
        rows.par_iter_mut().enumerate().for_each(|(j, row)| {
            (0..len).for_each(|i| {
                row[i] = if i <= j { lower[(back(i), back(j))] / lower[(back(j), back(j))] } else { 0.0 }
            });
        });
        let costs = Vec::from_iter((0..len).map(|j| lower[(back(j), back(j))].powi(2)));
        for first in (block_len..len).step_by(block_len) {
            let (earlier, own) =
                transposed.as_mut().transpose_mut().subrows_mut(first, block_len).split_at_col_mut(first);
            solve_unit_lower_triangular_in_place(own.as_ref().subcols(0, block_len), earlier, Par::Seq);
        }
        costs.iter().all(|cost| cost.is_finite()).then_some(Self { order, carry: transposed, costs })
    }

    fn encode(&self, weights: &mut Weights, format: Format) -> Result<(), Error> {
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
        weights.recode(format, |values, out| {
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

/// Quantizes the matrices as they go by, so that later ones are fitted to the quantized model's activations.
pub(crate) struct Quantizer<'a> {
    pub network: &'a Network<'a>,
    /// By a tensor's index in the source: its format, and its index in the file.
    pub treated: HashMap<usize, (Format, usize)>,
    pub file: &'a Writer,
}

impl Observer for Quantizer<'_> {
    fn see(&mut self, input: &[f32], all: &mut [Weights]) -> Result<(), Error> {
        let (mut covariance, mut factors) = (None, HashMap::new());
        for weights in all {
            let Some(&(format, index)) = self.treated.get(&weights.tensor) else { continue };
            let name = &self.network.source.tensors[weights.tensor].name;
            let covariance = covariance.get_or_insert_with(|| Covariance::of(input, weights.columns));
            let lens =
                (format.block_len(), Feedback::group_len(format).expect("only such formats are treated"));
            let factor = match factors.entry(lens) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(
                    Factor::new(covariance, lens.0, lens.1)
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
