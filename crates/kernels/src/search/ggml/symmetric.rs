//! ggml's searches for formats without a minimum.

use super::polish::{Codes, Moments, polish};
use super::{NEGLIGIBLE, nearest};
use crate::encode::Tile;
use crate::search::Levels;
use crate::search::statistics::{mean_square, peak, sum, weight_by_magnitude, weight_by_square};
use crate::simd::{F32s, Simd};

type Groups<S, const N: usize, const G: usize> = [[F32s<S>; N]; G];

/// A way of fitting `x ≈ scale · code` in each group, with codes in `-bound..bound`.
pub(crate) trait GroupFit: Copy {
    /// Returns the scales. A negligible group gets scale 0 and the lowest code.
    fn fit<S: Simd, const N: usize, const G: usize>(
        self,
        x: &Groups<S, N, G>,
        weights: &Groups<S, N, G>,
        bound: f32,
        codes: &mut Groups<S, N, G>,
    ) -> [F32s<S>; G];
}

/// Tries 19 scales around the one that maps the peak to `-bound` (ggml's `make_qx_quants`).
#[derive(Clone, Copy)]
pub(crate) struct Sweep;

impl GroupFit for Sweep {
    #[inline(always)]
    fn fit<S: Simd, const N: usize, const G: usize>(
        self,
        x: &Groups<S, N, G>,
        weights: &Groups<S, N, G>,
        bound: f32,
        codes: &mut Groups<S, N, G>,
    ) -> [F32s<S>; G] {
        let mut scales = [x[0][0]; G];
        for group in 0..G {
            scales[group] = sweep(&x[group], &weights[group], bound, &mut codes[group]);
        }
        scales
    }
}

#[inline(always)]
fn sweep<S: Simd, const N: usize>(
    x: &[F32s<S>; N],
    weights: &[F32s<S>; N],
    bound: f32,
    codes: &mut [F32s<S>; N],
) -> F32s<S> {
    x[0].0.enter(
        #[inline(always)]
        || {
            let peak = peak(x);
            let mut chosen = -bound / peak;
            let first = moments(x, weights, chosen, bound);
            let mut scale = first.scale();
            let mut gain = scale * first.cross;
            for step in (-9..=9).filter(|&step| step != 0) {
                let inverse = -(bound + 0.1 * step as f32) / peak;
                let Moments { cross, square } = moments(x, weights, inverse, bound);
                let better = square.gt(0.0) & (cross * cross).gt(gain * square);
                better.assign(&mut chosen, inverse);
                better.assign(&mut scale, cross / square);
                better.assign(&mut gain, cross / square * cross);
            }
            round_all(x, chosen, bound, codes);
            clear_if_negligible(peak, scale, bound, codes)
        },
    )
}

#[inline(always)]
fn code<S: Simd>(x: F32s<S>, inverse: F32s<S>, bound: f32) -> F32s<S> {
    (inverse * x).clamp(-bound, bound - 1.0).round()
}

#[inline(always)]
fn round_all<S: Simd, const N: usize>(
    x: &[F32s<S>; N],
    inverse: F32s<S>,
    bound: f32,
    codes: &mut [F32s<S>; N],
) {
    for i in 0..N {
        codes[i] = code(x[i], inverse, bound);
    }
}

#[inline(always)]
fn moments<S: Simd, const N: usize>(
    x: &[F32s<S>; N],
    weights: &[F32s<S>; N],
    inverse: F32s<S>,
    bound: f32,
) -> Moments<S> {
    let mut moments = Moments::zero(inverse.0);
    for i in 0..N {
        moments.add(x[i], weights[i], code(x[i], inverse, bound));
    }
    moments
}

#[inline(always)]
fn clear_if_negligible<S: Simd>(peak: F32s<S>, scale: F32s<S>, bound: f32, codes: &mut [F32s<S>]) -> F32s<S> {
    let negligible = peak.abs().lt(NEGLIGIBLE);
    if negligible.any() {
        for code in codes {
            negligible.assign(code, -bound);
        }
    }
    negligible.select(0.0, scale)
}

/// Maps the peak to `-bound`, rounds again at the fitted scale up to `refits` times, and polishes.
/// With no refits this is ggml's `make_q3_quants`.
#[inline(always)]
pub(in crate::search) fn fit_and_polish<S: Simd, const N: usize, const G: usize>(
    x: &Groups<S, N, G>,
    weights: &Groups<S, N, G>,
    bound: f32,
    refits: usize,
    codes: &mut Groups<S, N, G>,
) -> [F32s<S>; G] {
    let s = x[0][0].0;
    s.enter(
        #[inline(always)]
        || {
            let (mut peaks, mut fits) = ([x[0][0]; G], [Moments::zero(s); G]);
            for group in 0..G {
                let (x, weights, fit) = (&x[group], &weights[group], &mut fits[group]);
                peaks[group] = peak(x);
                let mut chosen = -bound / peaks[group];
                *fit = moments(x, weights, chosen, bound);
                for _ in 0..refits {
                    let inverse = fit.square / fit.cross;
                    let new = moments(x, weights, inverse, bound);
                    let better = (new.cross * new.scale()).gt(fit.cross * fit.scale());
                    better.assign(&mut chosen, inverse);
                    better.assign(&mut fit.cross, new.cross);
                    better.assign(&mut fit.square, new.square);
                }
                round_all(x, chosen, bound, &mut codes[group]);
            }
            polish(x.each_ref(), weights.each_ref(), Codes::Signed(bound), codes, &mut fits);
            let mut scales = peaks;
            for group in 0..G {
                scales[group] =
                    clear_if_negligible(peaks[group], fits[group].scale(), bound, &mut codes[group]);
            }
            scales
        },
    )
}

/// Q4_0 and Q5_0 with importance.
#[inline(always)]
pub(crate) fn flat_symmetric<S: Simd>(tile: &mut Tile<S, 32, 1>, bound: f32) {
    weight_by_magnitude(tile, tile.row_mean_square);
    tile.d = sweep(&tile.x[0], &tile.weights[0], bound, &mut tile.codes[0]);
    for code in &mut tile.codes[0] {
        *code += bound;
    }
}

/// Q3_K without importance.
#[inline(always)]
pub(crate) fn plain_symmetric<S: Simd>(tile: &mut Tile<S, 16, 16>, levels: Levels) {
    weight_by_square(tile);
    let scales = fit_and_polish(&tile.x, &tile.weights, levels.code, 0, &mut tile.codes);
    store_by_peak(tile, &scales, levels);
    round_to_stored(tile, levels);
}

/// Q3_K with importance: the groups' scales are fitted in the same way as their weights.
#[inline(always)]
pub(crate) fn weighted_symmetric<S: Simd>(tile: &mut Tile<S, 16, 16>, levels: Levels, method: impl GroupFit) {
    weight_by_magnitude(tile, mean_square(tile.x.as_flattened()) * 2.0);
    let scales = method.fit(&tile.x, &tile.weights, levels.code, &mut tile.codes);
    let mut totals = scales;
    for (total, weights) in totals.iter_mut().zip(&tile.weights) {
        *total = sum(weights);
    }
    [tile.d] = method.fit(&[scales], &[totals], levels.scale, std::array::from_mut(&mut tile.scales));
    round_to_stored(tile, levels);
}

/// Q6_K, which takes importance as it is.
#[inline(always)]
pub(crate) fn fine_symmetric<S: Simd>(tile: &mut Tile<S, 16, 16>, levels: Levels, method: impl GroupFit) {
    if !tile.has_importance {
        weight_by_square(tile);
    }
    let scales = method.fit(&tile.x, &tile.weights, levels.code, &mut tile.codes);
    store_by_peak(tile, &scales, levels);
    let peak = peak(&scales);
    clear_if_negligible(peak, tile.d, 0.0, &mut tile.scales);
    tile.d = clear_if_negligible(peak, tile.d, levels.code, tile.codes.as_flattened_mut());
    round_to_stored(tile, levels);
}

/// Stores the groups' scales as multiples of a `d` that maps their peak to the lowest level.
#[inline(always)]
fn store_by_peak<S: Simd>(tile: &mut Tile<S, 16, 16>, scales: &[F32s<S>; 16], levels: Levels) {
    let peak = peak(scales);
    let (inverse, all_zero) = (-levels.scale / peak, peak.eq(0.0));
    tile.d = all_zero.select(0.0, 1.0 / inverse);
    for (level, &scale) in tile.scales.iter_mut().zip(scales) {
        *level = all_zero.select(-levels.scale, code(scale, inverse, levels.scale));
    }
}

/// Rounds again at the stored scales. A group whose stored scale is zero keeps its codes.
#[inline(always)]
fn round_to_stored<S: Simd>(tile: &mut Tile<S, 16, 16>, levels: Levels) {
    let (d, bound) = (tile.d.round_to_f16(), levels.code);
    for group in 0..16 {
        let scale = d * tile.scales[group];
        for (code, &x) in tile.codes[group].iter_mut().zip(&tile.x[group]) {
            *code = scale.eq(0.0).select(*code, nearest(x / scale).clamp(-bound, bound - 1.0)) + bound;
        }
    }
}
