//! ggml's searches for formats with a minimum.

use super::polish::{Codes, Moments, polish};
use super::{NEGLIGIBLE, low_bits, nearest};
use crate::encode::Tile;
use crate::search::Levels;
use crate::search::statistics::{dot, highest, mean_square, range, sum, weight_by_magnitude, weight_by_size};
use crate::simd::{F32s, Simd};

/// A series of trials, each of which maps a group's range onto `top + first + step · trial` codes.
pub(crate) struct Trials {
    first: f32,
    step: f32,
    count: u32,
    absolute_error: bool,
}

const WEIGHTED: Trials = Trials { first: -0.9, step: 0.05, count: 37, absolute_error: false };

/// How a format is searched without importance.
pub(crate) struct Plain {
    trials: Trials,
    /// The share of the group's root mean square in each weight.
    floor: f32,
    spill: Spill,
}

pub(crate) const PLAIN_2_BIT: Plain = Plain {
    trials: Trials { first: -0.5, step: 0.1, count: 16, absolute_error: true },
    floor: 0.0,
    spill: Spill::IntoMin,
};
pub(crate) const PLAIN_4_BIT: Plain = Plain {
    trials: Trials { first: -1.0, step: 0.1, count: 21, absolute_error: false },
    floor: 1.0,
    spill: Spill::None,
};
pub(crate) const PLAIN_5_BIT: Plain = Plain {
    trials: Trials { first: -0.5, step: 0.1, count: 16, absolute_error: false },
    floor: 1.0,
    spill: Spill::None,
};

/// A group whose weight sits on one value can get a negative scale, whose level wraps to a large
/// byte. This says where that byte's high bits land when ggml packs it.
#[derive(Clone, Copy)]
pub(crate) enum Spill {
    /// Nowhere: the level is capped first.
    None,
    IntoMin,
    IntoLaterGroup,
}

/// `x ≈ scale · code + min`
#[derive(Clone, Copy)]
struct Line<S: Simd> {
    scale: F32s<S>,
    min: F32s<S>,
}

impl<S: Simd> Line<S> {
    #[inline(always)]
    fn error<const N: usize>(
        self,
        x: &[F32s<S>; N],
        weights: &[F32s<S>; N],
        codes: &[F32s<S>; N],
        absolute: bool,
    ) -> F32s<S> {
        let mut error = F32s::splat(self.scale.0, 0.0);
        for i in 0..N {
            let miss = self.scale * codes[i] + self.min - x[i];
            error += weights[i] * if absolute { miss.abs() } else { miss * miss };
        }
        error
    }
}

/// Fits one group (ggml's `make_qkx2_quants`, or with `WRAP` unset, `make_qkx3_quants`). Each trial
/// starts from the best minimum so far, rounds, and solves for the line through those codes.
#[inline(always)]
fn sweep<S: Simd, const N: usize, const WRAP: bool>(
    x: &[F32s<S>; N],
    weights: &[F32s<S>; N],
    top: f32,
    trials: &Trials,
    codes: &mut [F32s<S>; N],
) -> Line<S> {
    let s = x[0].0;
    s.enter(
        #[inline(always)]
        || {
            let (low, high) = range(x);
            let low = low.gt(0.0).select(0.0, low);
            let (total, weighted_x) = (sum(weights), dot(weights, x));

            let inverse = top / (high - low);
            let mut best = Line { scale: 1.0 / inverse, min: low };
            // The rounding that led to `best`. An infinite one gives codes of zero.
            let (mut chosen_inverse, mut chosen_min) = (inverse.is_finite().select(inverse, 0.0), low);
            round_all::<S, N, WRAP>(x, chosen_inverse, chosen_min, top, codes);
            let mut least = best.error(x, weights, codes, WRAP && trials.absolute_error);

            let varies = low.lt(high);
            for trial in 0..trials.count {
                let inverse = (trials.first + trials.step * trial as f32 + top) / (high - best.min);
                let [mut linear, mut square, mut cross] = [F32s::splat(s, 0.0); 3];
                for i in 0..N {
                    codes[i] = code::<S, WRAP>(x[i], inverse, best.min, top);
                    let weighted = weights[i] * codes[i];
                    linear += weighted;
                    square += weighted * codes[i];
                    cross += weighted * x[i];
                }
                let determinant = total * square - linear * linear;
                let min = (square * weighted_x - linear * cross) / determinant;
                let through_origin = min.gt(0.0);
                let line = Line {
                    scale: through_origin
                        .select(cross / square, (total * cross - weighted_x * linear) / determinant),
                    min: through_origin.select(0.0, min),
                };
                let error = line.error(x, weights, codes, WRAP && trials.absolute_error);
                let better = varies & determinant.gt(0.0) & error.lt(least);
                better.assign(&mut chosen_inverse, inverse);
                better.assign(&mut chosen_min, best.min);
                better.assign(&mut least, error);
                better.assign(&mut best.scale, line.scale);
                better.assign(&mut best.min, line.min);
            }
            round_all::<S, N, WRAP>(x, chosen_inverse, chosen_min, top, codes);
            Line { scale: varies.select(best.scale, 0.0), ..best }
        },
    )
}

#[inline(always)]
fn code<S: Simd, const WRAP: bool>(x: F32s<S>, inverse: F32s<S>, min: F32s<S>, top: f32) -> F32s<S> {
    let scaled = inverse * (x - min);
    if WRAP { nearest(scaled).clamp(0.0, top) } else { scaled.clamp(0.0, top).round() }
}

#[inline(always)]
fn round_all<S: Simd, const N: usize, const WRAP: bool>(
    x: &[F32s<S>; N],
    inverse: F32s<S>,
    min: F32s<S>,
    top: f32,
    codes: &mut [F32s<S>; N],
) {
    for i in 0..N {
        codes[i] = code::<S, WRAP>(x[i], inverse, min, top);
    }
}

/// Fits every group, and returns their scales and negated minimums.
#[inline(always)]
fn sweep_groups<S: Simd, const N: usize, const G: usize, const WRAP: bool>(
    tile: &mut Tile<S, N, G>,
    top: f32,
    trials: &Trials,
) -> [[F32s<S>; G]; 2] {
    let [mut scales, mut mins] = [[tile.d; G]; 2];
    for group in 0..G {
        let line =
            sweep::<S, N, WRAP>(&tile.x[group], &tile.weights[group], top, trials, &mut tile.codes[group]);
        (scales[group], mins[group]) = (line.scale, -line.min);
    }
    [scales, mins]
}

/// Q4_1 and Q5_1 with importance.
#[inline(always)]
pub(crate) fn flat_affine<S: Simd>(tile: &mut Tile<S, 32, 1>, top: f32) {
    weight_by_magnitude(tile, tile.row_mean_square);
    let [[scale], [negated_min]] = sweep_groups::<S, 32, 1, false>(tile, top, &WEIGHTED);
    (tile.d, tile.min) = (scale, -negated_min);
}

/// Q2_K, Q4_K and Q5_K without importance.
#[inline(always)]
pub(crate) fn plain_affine<S: Simd, const N: usize, const G: usize>(
    tile: &mut Tile<S, N, G>,
    levels: Levels,
    plain: &Plain,
) {
    weight_by_size(tile, plain.floor);
    let fits = sweep_groups::<S, N, G, true>(tile, levels.code, &plain.trials);
    store_by_highest(tile, &fits, levels, plain.spill);
}

/// Q2_K, Q4_K and Q5_K with importance. `floor` is the share of the block's mean square in the weights.
#[inline(always)]
pub(crate) fn weighted_affine<S: Simd, const N: usize, const G: usize>(
    tile: &mut Tile<S, N, G>,
    levels: Levels,
    floor: f32,
    spill: Spill,
) {
    weight_by_magnitude(tile, mean_square(tile.x.as_flattened()) * floor);
    let fits = sweep_groups::<S, N, G, false>(tile, levels.code, &WEIGHTED);
    let mut totals = tile.scales;
    for (total, weights) in totals.iter_mut().zip(&tile.weights) {
        *total = sum(weights);
    }
    ([tile.d, tile.min], [tile.scales, tile.mins]) = fit_levels(&fits, &totals, levels.scale);
    round_to_stored(tile, levels, spill);
}

/// Fits `value ≈ factor · level` to the scales and to the minimums (ggml's `make_qp_quants`).
#[inline(always)]
fn fit_levels<S: Simd, const G: usize>(
    values: &[[F32s<S>; G]; 2],
    weights: &[F32s<S>; G],
    top: f32,
) -> ([F32s<S>; 2], [[F32s<S>; G]; 2]) {
    let zero = F32s::splat(weights[0].0, 0.0);
    let (mut levels, mut fits) = ([[zero; G]; 2], [Moments::zero(zero.0); 2]);
    for (which, values) in values.iter().enumerate() {
        let highest = highest(values);
        let (mut chosen, mut least) = (zero, zero);
        for step in [0, -4, -3, -2, -1, 1, 2, 3, 4] {
            let inverse = (0.1 * step as f32 + top) / highest;
            let mut error = zero;
            for (&value, &weight) in values.iter().zip(weights) {
                let level = nearest(inverse * value);
                let miss =
                    value - 1.0 / inverse * if step == 0 { low_bits(level, 0xff) } else { level.min(top) };
                error += weight * miss * miss;
            }
            let better = if step == 0 { zero.eq(0.0) } else { error.lt(least) };
            better.assign(&mut chosen, inverse);
            better.assign(&mut least, error);
        }
        // With sums of zero, a negligible set is left alone by polishing and gets factor 0.
        let chosen = highest.lt(NEGLIGIBLE).select(0.0, chosen);
        for group in 0..G {
            let level = nearest(chosen * values[group]).min(top);
            fits[which].add(values[group], weights[group], level);
            levels[which][group] = low_bits(level, 0xff);
        }
    }
    polish(values.each_ref(), [weights; 2], Codes::Unsigned(top), &mut levels, &mut fits);
    ([fits[0].scale(), fits[1].scale()], levels)
}

/// Stores the groups' scales and negated minimums with the highest of each at the top level, and
/// rounds the weights to them.
#[inline(always)]
pub(in crate::search) fn store_by_highest<S: Simd, const N: usize, const G: usize>(
    tile: &mut Tile<S, N, G>,
    fits: &[[F32s<S>; G]; 2],
    levels: Levels,
    spill: Spill,
) {
    for (values, (factor, stored)) in
        fits.iter().zip([(&mut tile.d, &mut tile.scales), (&mut tile.min, &mut tile.mins)])
    {
        let highest = highest(values);
        let inverse = highest.gt(0.0).select(levels.scale / highest, 0.0);
        *factor = highest / levels.scale;
        for (level, &value) in stored.iter_mut().zip(values) {
            *level = low_bits(nearest(inverse * value), 0xff);
        }
    }
    round_to_stored(tile, levels, spill);
}

/// Rounds again at the stored scales. A group whose stored scale is zero keeps its codes.
#[inline(always)]
fn round_to_stored<S: Simd, const N: usize, const G: usize>(
    tile: &mut Tile<S, N, G>,
    levels: Levels,
    spill: Spill,
) {
    let (d, dmin, bytes) = (tile.d.round_to_f16(), tile.min.round_to_f16(), tile.scales);
    for group in 0..G {
        let (mut scale, mut min) = (bytes[group].min(levels.scale), tile.mins[group].min(levels.scale));
        let byte = bytes[group].truncate();
        match spill {
            Spill::None => {}
            Spill::IntoMin => {
                (scale, min) =
                    ((byte & 0xf).signed_to_float(), (min.truncate() | byte >> 4).signed_to_float())
            }
            Spill::IntoLaterGroup if group < 4 => scale = (byte & 0x3f).signed_to_float(),
            Spill::IntoLaterGroup => {
                scale = (byte & 0x3f | bytes[group - 4].truncate() >> 6 << 4).signed_to_float()
            }
        }
        (tile.scales[group], tile.mins[group]) = (scale, min);
        let (scale, min) = (d * scale, dmin * min);
        for (code, &x) in tile.codes[group].iter_mut().zip(&tile.x[group]) {
            *code = scale.eq(0.0).select(*code, nearest((x + min) / scale).clamp(0.0, levels.code));
        }
    }
}
