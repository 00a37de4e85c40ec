//! Products with quantized weights.

use crate::matmul::sum_over_k;
use crate::tensor::BATCHED_RANKS;
use crate::{Error, Format, Mismatch, Tensor, dequantize_blocks, transpose_2d};

/// Activations `[.., m, k]`, of rank 2 to 8, by quantized weights `[n, k]` give `[.., m, n]`.
///
/// The weights are dequantized and transposed, and multiply each batch as in an `f32` [`matmul`]. Unlike in
/// ggml, the activations are not quantized.
///
/// [`matmul`]: crate::matmul()
pub fn eval_qmatmul(
    a: &Tensor<f32>,
    format: Format,
    bytes: &[u8],
    n: usize,
    k: usize,
) -> Result<Tensor<f32>, Error> {
    sum_over_k(a, &right_operand(a, format, bytes, n, k)?, |a, b| a * b)
}

/// The weights as a dense `[k, n]` matrix, if `a` can be multiplied by them.
pub(crate) fn right_operand(
    a: &Tensor<f32>,
    format: Format,
    bytes: &[u8],
    n: usize,
    k: usize,
) -> Result<Tensor<f32>, Error> {
    if !BATCHED_RANKS.contains(&a.rank()) {
        return Err(Mismatch::UnsupportedRank(BATCHED_RANKS).between(a.shape(), &[n, k]));
    }
    if a.shape().last() != Some(&k) {
        return Err(Mismatch::Inner.between(a.shape(), &[n, k]));
    }
    transpose_2d(&dequantize_blocks(format, bytes, n, k)?)
}
