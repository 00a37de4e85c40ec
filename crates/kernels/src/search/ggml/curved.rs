//! IQ4_NL and IQ4_XS.

use super::{NEGLIGIBLE, nearest};
use crate::encode::Tile;
use crate::search::curve::{nearest_value, round_all};
use crate::search::statistics::{mean_square, peak, weight_by_magnitude, weight_by_square};
use crate::simd::{F32s, Simd};

#[inline(always)]
pub(crate) fn curved<S: Simd, const G: usize>(tile: &mut Tile<S, 32, G>) {
    if tile.has_importance {
        weight_by_magnitude(tile, mean_square(tile.x.as_flattened()) * 2.0);
    } else {
        weight_by_square(tile);
    }
    for group in 0..G {
        tile.scales[group] = best_scale(&tile.x[group], &tile.weights[group]);
    }
    tile.d = if G == 1 { tile.scales[0] } else { -peak(&tile.scales) / 32.0 };
    for group in 0..G {
        let mut scale = tile.d;
        if G > 1 {
            tile.scales[group] = nearest(inverse(tile.d) * tile.scales[group]).clamp(-32.0, 31.0);
            scale *= tile.scales[group];
        }
        round_all(&tile.x[group], inverse(scale), &mut tile.codes[group]);
    }
}

#[inline(always)]
fn inverse<S: Simd>(value: F32s<S>) -> F32s<S> {
    value.eq(0.0).select(0.0, 1.0 / value)
}

/// Tries the peak at 127, and then at −134 to −120.
#[inline(always)]
fn best_scale<S: Simd>(x: &[F32s<S>; 32], weights: &[F32s<S>; 32]) -> F32s<S> {
    let (peak, zero) = (peak(x), F32s::splat(x[0].0, 0.0));
    let (mut scale, mut best) = (zero, zero);
    for trial in 0..16u8 {
        let inverse = if trial == 0 { 1.0 / (peak / 127.0) } else { (f32::from(trial) - 135.0) / peak };
        let (mut cross, mut square) = (zero, zero);
        for (&x, &weight) in x.iter().zip(weights) {
            let value = nearest_value(inverse * x);
            (cross, square) = (cross + weight * value * x, square + weight * value * value);
        }
        let wins =
            if trial == 0 { square.gt(0.0) } else { square.gt(0.0) & (cross * cross).gt(best * square) };
        wins.assign(&mut scale, cross / square);
        wins.assign(&mut best, scale * cross);
    }
    peak.abs().lt(NEGLIGIBLE).select(0.0, scale)
}
