//! Searches that arrive at the bytes of llama.cpp f5e6915, built for x86-64 without FMA.
//!
//! The methods and their constants are ggml's. Equal bytes need equal rounding, so here the order of
//! every sum and product matters, and nothing may be fused.

mod affine;
mod curved;
mod polish;
mod symmetric;

pub(super) use affine::store_by_highest;
pub(crate) use affine::{
    PLAIN_2_BIT, PLAIN_4_BIT, PLAIN_5_BIT, Spill, flat_affine, plain_affine, weighted_affine,
};
pub(crate) use curved::curved;
pub(super) use symmetric::fit_and_polish;
pub(crate) use symmetric::{
    GroupFit, Sweep, fine_symmetric, flat_symmetric, plain_symmetric, weighted_symmetric,
};

use crate::simd::{F32s, ROUNDER, Simd};

/// A group whose greatest magnitude is below this counts as all zeros.
const NEGLIGIBLE: f32 = 1e-15;

/// Rounds ties to even by reading the mantissa of a large sum, as ggml does. That also fixes the
/// result for NaN (0), infinity and huge values, which nearly constant groups do produce.
#[inline(always)]
fn nearest<S: Simd>(value: F32s<S>) -> F32s<S> {
    const MANTISSA: u32 = (1 << 23) - 1;
    ((value + ROUNDER).bits() & MANTISSA | ROUNDER.to_bits() & !MANTISSA).as_float() - ROUNDER
}

/// The low bits of an integer, as C keeps them when it narrows one.
#[inline(always)]
fn low_bits<S: Simd>(value: F32s<S>, mask: u32) -> F32s<S> {
    (value.truncate() & mask).signed_to_float()
}
