//! Summaries of a group's values, and the error weights that are built from them.
//!
//! Sums run from first to last without fusing, and the first of equals wins, as in ggml.

use crate::encode::Tile;
use crate::simd::{F32s, Simd};

#[inline(always)]
pub(super) fn sum<S: Simd>(values: &[F32s<S>]) -> F32s<S> {
    let mut sum = values[0];
    for &value in &values[1..] {
        sum += value;
    }
    sum
}

#[inline(always)]
pub(super) fn dot<S: Simd>(a: &[F32s<S>], b: &[F32s<S>]) -> F32s<S> {
    let mut sum = a[0] * b[0];
    for (&a, &b) in a.iter().zip(b).skip(1) {
        sum += a * b;
    }
    sum
}

#[inline(always)]
pub(super) fn mean_square<S: Simd>(values: &[F32s<S>]) -> F32s<S> {
    dot(values, values) / values.len() as f32
}

/// The lowest and the highest value. The length is a multiple of 4.
#[inline(always)]
pub(super) fn range<S: Simd>(values: &[F32s<S>]) -> (F32s<S>, F32s<S>) {
    let (mut low, mut high) = (values[0], values[0]);
    // Fours are reduced apart to shorten the chain of dependent steps.
    for &[a, b, c, d] in values.as_chunks().0 {
        low = d.min(c).min(b.min(a)).min(low);
        high = d.max(c).max(b.max(a)).max(high);
    }
    (low, high)
}

/// The highest value, or zero if none is positive.
#[inline(always)]
pub(super) fn highest<S: Simd>(values: &[F32s<S>]) -> F32s<S> {
    range(values).1.max(0.0)
}

/// The greatest magnitude.
#[inline(always)]
pub(super) fn largest<S: Simd>(values: &[F32s<S>]) -> F32s<S> {
    let (low, high) = range(values);
    low.abs().max(high.abs())
}

/// The first value of the greatest magnitude, with its sign; +0 if all are zeros.
#[inline(always)]
pub(super) fn peak<S: Simd>(values: &[F32s<S>]) -> F32s<S> {
    let (low, high) = range(values);
    let mut peak = (-low).gt(high).select(low, high);
    if ((-low).eq(high) & high.gt(0.0)).any() {
        let magnitude = peak.abs();
        for &value in values.iter().rev() {
            value.abs().eq(magnitude).assign(&mut peak, value);
        }
    }
    peak + 0.0
}

/// Turns importance into the weight `importance · √(floor + x²)`, which favours large values.
#[inline(always)]
pub(super) fn weight_by_magnitude<S: Simd, const N: usize, const G: usize>(
    tile: &mut Tile<S, N, G>,
    floor: F32s<S>,
) {
    for (weight, &x) in tile.weights.as_flattened_mut().iter_mut().zip(tile.x.as_flattened()) {
        *weight *= (floor + x * x).sqrt();
    }
}

/// Sets the weights to `x²`.
#[inline(always)]
pub(super) fn weight_by_square<S: Simd, const N: usize, const G: usize>(tile: &mut Tile<S, N, G>) {
    for (weight, &x) in tile.weights.as_flattened_mut().iter_mut().zip(tile.x.as_flattened()) {
        *weight = x * x;
    }
}

/// Sets the weights to `|x|` plus `share` times the root mean square of its group.
#[inline(always)]
pub(super) fn weight_by_size<S: Simd, const N: usize, const G: usize>(tile: &mut Tile<S, N, G>, share: f32) {
    for (weights, x) in tile.weights.iter_mut().zip(&tile.x) {
        let floor = mean_square(x).sqrt() * share;
        for (weight, x) in weights.iter_mut().zip(x) {
            *weight = floor + x.abs();
        }
    }
}
