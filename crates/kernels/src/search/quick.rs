//! The early k-quant methods, as candle and its descendants have them, where they differ from ggml's.

use super::Levels;
use super::ggml::{GroupFit, Spill, fit_and_polish, store_by_highest};
use super::statistics::{range, sum};
use crate::encode::Tile;
use crate::simd::{F32s, Simd};

/// Q2_K, Q4_K and Q5_K without importance (`make_qkx1_quants`): five unweighted rounds, each of which
/// rounds the values, fits the scale, and then fits the minimum.
#[inline(always)]
pub(crate) fn affine<S: Simd, const N: usize, const G: usize>(tile: &mut Tile<S, N, G>, levels: Levels) {
    let zero = F32s::splat(tile.s, 0.0);
    let [mut scales, mut depths, mut sums] = [[zero; G]; 3];
    for (group, x) in tile.x.iter().enumerate() {
        let (low, high) = range(x);
        depths[group] = (-low).max(0.0);
        scales[group] = (high + depths[group]) / levels.code;
        sums[group] = sum(x);
    }
    for _ in 0..5 {
        for (group, x) in tile.x.iter().enumerate() {
            let (inverse, depth) = (1.0 / scales[group], depths[group]);
            let [mut linear, mut square, mut cross] = [zero; 3];
            for &x in x {
                let code = ((x + depth) * inverse).clamp(0.0, levels.code).round();
                linear += code;
                square += code * code;
                cross += (x + depth) * code;
            }
            scales[group] = square.gt(0.0).select(cross / square, 0.0);
            depths[group] = ((scales[group] * linear - sums[group]) / N as f32).max(0.0);
        }
    }
    tile.codes = [[zero; N]; G];
    store_by_highest(tile, &[scales, depths], levels, Spill::None);
}

/// The early `make_qx_quants`: three refits, then polishing.
#[derive(Clone, Copy)]
pub(crate) struct Refit;

impl GroupFit for Refit {
    #[inline(always)]
    fn fit<S: Simd, const N: usize, const G: usize>(
        self,
        x: &[[F32s<S>; N]; G],
        weights: &[[F32s<S>; N]; G],
        bound: f32,
        codes: &mut [[F32s<S>; N]; G],
    ) -> [F32s<S>; G] {
        fit_and_polish(x, weights, bound, 3, codes)
    }
}
