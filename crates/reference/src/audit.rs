//! What a kernel's error is measured from, and in what unit.

use crate::matmul::{check_shapes, sum_over_k};
use crate::qmatmul::right_operand;
use crate::tensor::BATCHED_RANKS;
use crate::{Error, Float, Format, Tensor};

/// A product in `f64`, with the scale of each output's rounding error. Both have the shape of the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Audit {
    /// `Σ a·b`, accumulated in `f64`. Unless the operands are `f64`, each term is exact.
    pub product: Tensor<f64>,
    /// `Σ |a|·|b|`. Error bounds are multiples of this, since terms that cancel make the product small but
    /// not its error.
    pub magnitude: Tensor<f64>,
}

impl Audit {
    fn of<T: Float>(a: &Tensor<T>, b: &Tensor<T>) -> Result<Self, Error> {
        let term = |a: T, b: T| -> f64 { a.into() * b.into() };
        Ok(Self { product: sum_over_k(a, b, term)?, magnitude: sum_over_k(a, b, |a, b| term(a, b).abs())? })
    }
}

/// The audit of [`matmul`](crate::matmul()) for the same operands.
pub fn audit_matmul<T: Float>(a: &Tensor<T>, b: &Tensor<T>) -> Result<Audit, Error> {
    check_shapes(a.shape(), b.shape(), BATCHED_RANKS)?;
    Audit::of(a, b)
}

/// The audit of [`eval_qmatmul`](crate::eval_qmatmul) for the same operands. The weights are the `f32` values
/// that [`dequantize_blocks`](crate::dequantize_blocks) gives.
pub fn audit_qmatmul(
    a: &Tensor<f32>,
    format: Format,
    bytes: &[u8],
    n: usize,
    k: usize,
) -> Result<Audit, Error> {
    Audit::of(a, &right_operand(a, format, bytes, n, k)?)
}
