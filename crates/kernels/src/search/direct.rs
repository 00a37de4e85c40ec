//! Direct formulas: the scale follows from the extreme values, with no search.
//!
//! A scale so small that its reciprocal overflows is stored as zero. ggml's codes are then all zero,
//! and so are these.

use super::statistics::{largest, peak, range};
use crate::encode::Tile;
use crate::simd::{F32s, Simd, U32s};

/// Adding this and dropping the fraction rounds ties away from zero. A full half would also round
/// the float just below one half up.
const ALMOST_HALF: f32 = 0.5f32.next_down();

/// `1 / d` and `bias`, for a code of `x / d + bias`.
#[inline(always)]
fn reciprocal<S: Simd>(d: F32s<S>, bias: f32) -> (F32s<S>, F32s<S>) {
    let inverse = d.eq(0.0).select(0.0, 1.0 / d);
    let usable = inverse.is_finite();
    (usable.select(inverse, 0.0), usable.select(bias, 0.0))
}

/// Maps the peak to `-bound`; ties round up.
#[inline(always)]
pub(crate) fn symmetric<S: Simd>(tile: &mut Tile<S, 32, 1>, bound: f32) {
    tile.d = peak(&tile.x[0]) / -bound;
    let (inverse, bias) = reciprocal(tile.d, bound + 0.5);
    for (code, &x) in tile.codes[0].iter_mut().zip(&tile.x[0]) {
        *code = (x * inverse + bias).min(2.0 * bound - 1.0);
    }
}

/// Maps the lowest value to 0 and the highest to `top`; ties round up.
#[inline(always)]
pub(crate) fn affine<S: Simd>(tile: &mut Tile<S, 32, 1>, top: f32) {
    let (low, high) = range(&tile.x[0]);
    (tile.d, tile.min) = ((high - low) / top, low);
    let (inverse, bias) = reciprocal(tile.d, 0.5);
    for (code, &x) in tile.codes[0].iter_mut().zip(&tile.x[0]) {
        *code = (x - low) * inverse + bias;
    }
}

/// Maps the greatest magnitude to 127; ties round away from zero.
#[inline(always)]
pub(crate) fn signed_bytes<S: Simd>(tile: &mut Tile<S, 32, 1>) {
    tile.d = largest(&tile.x[0]) / 127.0;
    let (inverse, _) = reciprocal(tile.d, 0.0);
    for (code, &x) in tile.codes[0].iter_mut().zip(&tile.x[0]) {
        *code = x * inverse + x.sign_onto(ALMOST_HALF);
    }
}

/// Keeps the signs and the mean magnitude. Zero counts as positive.
#[inline(always)]
pub(crate) fn signs<S: Simd, const N: usize>(tile: &mut Tile<S, N, 1>) {
    let mut sum = F32s::splat(tile.s, 0.0);
    for (code, &x) in tile.codes[0].iter_mut().zip(&tile.x[0]) {
        (*code, sum) = (x.lt(0.0).select(0.0, 1.0), sum + x.abs());
    }
    tile.d = sum / N as f32;
}

/// Maps the greatest magnitude to the codes 0 and 2; ties round away from zero. If the reciprocal overflows, ggml
/// writes `unusable`.
#[inline(always)]
pub(crate) fn ternary<S: Simd, const N: usize>(tile: &mut Tile<S, N, 1>, unusable: f32) {
    tile.d = largest(&tile.x[0]);
    let (inverse, bias) = reciprocal(tile.d, 1.0);
    let middle = bias.max(unusable);
    for (code, &x) in tile.codes[0].iter_mut().zip(&tile.x[0]) {
        *code = (x * inverse).abs().lt(0.5).select(middle, x.sign_onto(1.0) + 1.0);
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Ties {
    Away,
    Even,
}

/// Maps the peak to `target`, with an `f32` scale.
#[inline(always)]
pub(crate) fn peak_bytes<S: Simd>(tile: &mut Tile<S, 256, 1>, target: f32, ties: Ties) {
    let peak = peak(&tile.x[0]);
    let inverse = target / peak;
    let d = peak.eq(0.0).select(0.0, 1.0 / inverse);
    // Next to `f32::MAX`, a scale that was rounded up would decode the peak to infinity.
    tile.d = (d * target).is_finite().select(d, f32::INFINITY);
    let inverse = inverse.is_finite().select(inverse, 0.0);
    for (code, &x) in tile.codes[0].iter_mut().zip(&tile.x[0]) {
        let scaled = inverse * x;
        let rounded = match ties {
            Ties::Away => scaled + scaled.sign_onto(ALMOST_HALF),
            Ties::Even => scaled.round(),
        };
        *code = rounded.min(127.0);
    }
}

/// The sum of the codes as they will be stored, as `i32`s.
#[inline(always)]
pub(crate) fn code_sum<S: Simd>(codes: &[F32s<S>]) -> U32s<S> {
    let mut sum = codes[0].truncate();
    for code in &codes[1..] {
        sum += code.truncate();
    }
    sum
}
