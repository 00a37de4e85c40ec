//! Dense matrix products.

use std::ops::RangeInclusive;

use half::bf16;

use crate::tensor::{BATCHED_RANKS, MATRIX_RANK};
use crate::{Error, Float, Mismatch, Tensor};

/// `[.., m, k]` by `[.., k, n]` gives `[.., m, n]`. The ranks must be equal, from 2 to 8, and the batch
/// dimensions must be the same: nothing is broadcast.
///
/// Each output starts at zero and adds its products in order of `k`. Every product and every sum rounds to
/// `T`, so the half types accumulate in half precision.
pub fn matmul<T: Float>(a: &Tensor<T>, b: &Tensor<T>) -> Result<Tensor<T>, Error> {
    check_shapes(a.shape(), b.shape(), BATCHED_RANKS)?;
    sum_over_k(a, b, T::mul)
}

/// [`matmul`] for rank 2 only: `[m, k]` by `[k, n]` gives `[m, n]`.
pub fn matmul_2d<T: Float>(a: &Tensor<T>, b: &Tensor<T>) -> Result<Tensor<T>, Error> {
    check_shapes(a.shape(), b.shape(), MATRIX_RANK)?;
    sum_over_k(a, b, T::mul)
}

/// [`matmul`] in `f32`, with `b` widened exactly.
pub fn matmul_f32_bf16(a: &Tensor<f32>, b: &Tensor<bf16>) -> Result<Tensor<f32>, Error> {
    check_shapes(a.shape(), b.shape(), BATCHED_RANKS)?;
    sum_over_k(a, b, |a, b| a * b.to_f32())
}

pub(crate) fn check_shapes(a: &[usize], b: &[usize], ranks: RangeInclusive<usize>) -> Result<(), Error> {
    let rank = a.len();
    let mismatch = if !ranks.contains(&rank) || !ranks.contains(&b.len()) {
        Mismatch::UnsupportedRank(ranks)
    } else if rank != b.len() {
        Mismatch::Rank
    } else if a[..rank - 2] != b[..rank - 2] {
        Mismatch::Batch
    } else if a[rank - 1] != b[rank - 2] {
        Mismatch::Inner
    } else {
        return Ok(());
    };
    Err(mismatch.between(a, b))
}

/// `c[.., i, j] = Σ term(a[.., i, p], b[.., p, j])` over `p` in `0..k`, for shapes that have been checked.
/// A `b` of rank 2 serves every batch of `a`, as weights do.
pub(crate) fn sum_over_k<A: Copy, B: Copy, Sum: Float>(
    a: &Tensor<A>,
    b: &Tensor<B>,
    term: impl Fn(A, B) -> Sum,
) -> Result<Tensor<Sum>, Error> {
    let (batch_shape, matrix_shape) = a.shape().split_at(a.rank() - 2);
    let (m, k, n) = (matrix_shape[0], matrix_shape[1], b.shape()[b.rank() - 1]);
    let b_is_shared = b.rank() == 2;
    let (a, b) = (a.data(), b.data());
    Tensor::from_fn(&[batch_shape, &[m, n]].concat(), |position| {
        let (batch, i, j) = (position / n / m, position / n % m, position % n);
        let b_batch = if b_is_shared { 0 } else { batch };
        let mut sum = Sum::ZERO;
        for p in 0..k {
            sum = sum + term(a[(batch * m + i) * k + p], b[(b_batch * k + p) * n + j]);
        }
        sum
    })
}
