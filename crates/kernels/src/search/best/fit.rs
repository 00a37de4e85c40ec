//! Fitting a line to one group: `x ≈ scale · code + min`, where a symmetric format's `min` is zero.

use std::marker::PhantomData;

use super::Tuning;
use crate::search::curve;
use crate::search::statistics::{dot, peak, range, sum};
use crate::simd::{F32s, Mask, Simd};

/// Too small to change a sum that matters, and large enough to divide by.
const TINY: f32 = 1e-30;

#[derive(Clone, Copy)]
pub(super) struct Line<S: Simd> {
    pub scale: F32s<S>,
    pub min: F32s<S>,
}

/// What a format's codes stand for.
pub(crate) trait Kind: Copy {
    const AFFINE: bool = false;
    const CURVED: bool = false;
}

/// `-bound..bound`.
#[derive(Clone, Copy)]
pub(crate) struct Symmetric;

/// `0..=bound`, above a minimum.
#[derive(Clone, Copy)]
pub(crate) struct Affine;

/// The values of the [`curve`], which is otherwise like a symmetric format.
#[derive(Clone, Copy)]
pub(crate) struct Curved;

impl Kind for Symmetric {}

impl Kind for Affine {
    const AFFINE: bool = true;
}

impl Kind for Curved {
    const CURVED: bool = true;
}

/// A format's codes.
#[derive(Clone, Copy)]
pub(super) struct Codes<K: Kind> {
    pub bound: f32,
    /// Whether the format cannot store a positive minimum.
    pub only_subtracts: bool,
    pub kind: PhantomData<K>,
}

impl<K: Kind> Codes<K> {
    /// Writes the nearest codes on `line`, as they are stored.
    #[inline(always)]
    pub fn round_all<S: Simd, const N: usize>(
        self,
        x: &[F32s<S>; N],
        line: Line<S>,
        codes: &mut [F32s<S>; N],
    ) {
        let inverse = reciprocal(line.scale);
        if K::CURVED {
            return curve::round_all(x, inverse, codes);
        }
        let (shift, top) = if K::AFFINE {
            (-line.min * inverse + 0.5, self.bound)
        } else {
            (F32s::splat(inverse.0, self.bound + 0.5), 2.0 * self.bound - 1.0)
        };
        for i in 0..N {
            codes[i] = x[i].mul_add(inverse, shift).clamp(0.0, top);
        }
    }
}

/// `1 / value`, or zero where no stored scale is that small.
#[inline(always)]
pub(super) fn reciprocal<S: Simd>(value: F32s<S>) -> F32s<S> {
    value.abs().gt(1e-12).select(1.0 / value, 0.0)
}

/// A group's values, with weights that sum to one.
#[derive(Clone, Copy)]
pub(super) struct Group<'a, S: Simd, K: Kind, const N: usize> {
    /// The values less `mean`, which keeps the sums free of cancellation.
    x: &'a [F32s<S>; N],
    weights: &'a [F32s<S>; N],
    codes: Codes<K>,
    /// The weighted mean if the format is affine, otherwise zero.
    pub mean: F32s<S>,
    /// The group's part of its block's weight.
    pub share: F32s<S>,
}

/// A set of codes for a group, reduced to what decides the error of any line through them:
/// `Σw·x² − 2·scale·cross + scale²·spread + (scale·centre + min − mean)²`.
#[derive(Clone, Copy)]
pub(super) struct Fit<S: Simd> {
    /// The weighted mean of the codes if the format is affine, otherwise zero.
    pub centre: F32s<S>,
    /// `Σw·(code − centre)²`
    pub spread: F32s<S>,
    /// The scale that is best if the minimum is free: `cross / spread`.
    pub slope: F32s<S>,
    /// The best line that the format allows.
    pub line: Line<S>,
}

impl<S: Simd> Fit<S> {
    /// The least error of any line, less `Σw·x²`.
    #[inline(always)]
    pub fn floor(&self) -> F32s<S> {
        -(self.slope * self.slope * self.spread)
    }

    #[inline(always)]
    pub fn replace(&mut self, lanes: Mask<S>, other: &Self) {
        lanes.assign(&mut self.centre, other.centre);
        lanes.assign(&mut self.spread, other.spread);
        lanes.assign(&mut self.slope, other.slope);
        lanes.assign(&mut self.line.scale, other.line.scale);
        lanes.assign(&mut self.line.min, other.line.min);
    }
}

impl<'a, S: Simd, K: Kind, const N: usize> Group<'a, S, K, N> {
    /// Normalizes `weights` in place. Centred values are kept in `scratch`.
    #[inline(always)]
    pub fn all<const G: usize>(
        x: &'a [[F32s<S>; N]; G],
        weights: &'a mut [[F32s<S>; N]; G],
        scratch: &'a mut [[F32s<S>; N]; G],
        codes: Codes<K>,
    ) -> [Self; G] {
        let zero = F32s::splat(x[0][0].0, 0.0);
        let [mut means, mut totals] = [[zero; G]; 2];
        for group in 0..G {
            totals[group] = sum(&weights[group]);
            let (vanished, inverse) = (totals[group].lt(f32::MIN_POSITIVE), 1.0 / totals[group]);
            for (weight, &x) in weights[group].iter_mut().zip(&x[group]) {
                *weight = vanished.select(1.0 / N as f32, *weight * inverse);
                if K::AFFINE {
                    means[group] = weight.mul_add(x, means[group]);
                }
            }
            if K::AFFINE {
                for (centred, &x) in scratch[group].iter_mut().zip(&x[group]) {
                    *centred = x - means[group];
                }
            }
        }
        let (x, total) = (if K::AFFINE { &*scratch } else { x }, sum(&totals));
        let mut groups = [Self { x: &x[0], weights: &weights[0], codes, mean: zero, share: zero }; G];
        for (i, group) in groups.iter_mut().enumerate() {
            let share = (totals[i] / total).max(TINY);
            *group = Self { x: &x[i], weights: &weights[i], codes, mean: means[i], share };
        }
        groups
    }

    /// The best minimum for `fit`'s codes at a given scale.
    #[inline(always)]
    pub fn min_for(&self, fit: &Fit<S>, scale: F32s<S>) -> F32s<S> {
        self.mean - scale * fit.centre
    }

    /// By how much the error of `line` through `fit`'s codes exceeds [`Fit::floor`].
    #[inline(always)]
    pub fn excess(&self, fit: &Fit<S>, line: Line<S>) -> F32s<S> {
        let tilt = line.scale - fit.slope;
        let excess = tilt * tilt * fit.spread;
        let shift = line.min - self.min_for(fit, line.scale);
        if K::AFFINE { shift.mul_add(shift, excess) } else { excess }
    }

    /// One pass: rounds the group to `line`, and fits the codes that this gives.
    #[inline(always)]
    pub fn round_to(&self, line: Line<S>) -> Fit<S> {
        let (zero, bound) = (F32s::splat(line.scale.0, 0.0), self.codes.bound);
        let inverse = reciprocal(line.scale);
        // Codes are counted from the one nearest the mean, again to avoid cancellation.
        let at_mean = (self.mean - line.min) * inverse;
        let origin = at_mean.clamp(0.0, bound).round();
        let (shift, low, high) = if K::AFFINE {
            (at_mean - origin, -origin, -origin + bound)
        } else {
            (zero, zero - bound, zero + (bound - 1.0))
        };

        // Two sets of sums, so that an addition need not wait for the one before.
        let [mut linear, mut square, mut cross] = [[zero; 2]; 3];
        for (x, weights) in self.x.as_chunks::<2>().0.iter().zip(self.weights.as_chunks::<2>().0) {
            for i in 0..2 {
                let scaled = if K::AFFINE { x[i].mul_add(inverse, shift) } else { x[i] * inverse };
                let code =
                    if K::CURVED { curve::nearest_value(scaled) } else { scaled.clamp(low, high).round() };
                let weighted = weights[i] * code;
                linear[i] += weighted;
                square[i] = weighted.mul_add(code, square[i]);
                cross[i] = weighted.mul_add(x[i], cross[i]);
            }
        }
        let (linear, centre) = if K::AFFINE { (sum(&linear), sum(&linear) + origin) } else { (zero, zero) };
        // Where the codes do not decide the scale, a slight pull keeps the one that was tried.
        const PULL: f32 = 1e-6;
        let spread = (sum(&square) - linear * linear).max(0.0) + PULL;
        let slope = line.scale.mul_add(PULL, sum(&cross)) / spread;

        let mut line = Line { scale: slope, min: if K::AFFINE { self.mean - slope * centre } else { zero } };
        let positive = line.min.gt(0.0);
        if K::AFFINE && self.codes.only_subtracts && positive.any() {
            positive.assign(&mut line.scale, slope + line.min * centre / centre.mul_add(centre, spread));
            positive.assign(&mut line.min, 0.0);
        }
        Fit { centre, spread, slope, line }
    }

    /// The symmetric scale that gives the weighted mean the code ±1, with the sign of `like`.
    ///
    /// Where one column outweighs all the others, the mean is its value. If that would round to zero,
    /// it is worth clipping the rest for. Models have such columns, and depend on them.
    #[inline(always)]
    pub fn anchor(&self, like: &Fit<S>) -> F32s<S> {
        dot(self.weights, self.x).abs() * like.slope.sign_onto(1.0)
    }

    /// The lowest and highest value that the codes must span. Symmetric formats span zero to the peak.
    #[inline(always)]
    fn ends(&self) -> (F32s<S>, F32s<S>) {
        if !K::AFFINE {
            return (self.mean, peak(self.x));
        }
        let (low, high) = range(self.x);
        let (low, high) = (low + self.mean, high + self.mean);
        (if self.codes.only_subtracts { low.min(0.0) } else { low }, high)
    }
}

/// Finds a good fit for each group.
#[inline(always)]
pub(super) fn search<S: Simd, K: Kind, const N: usize, const G: usize>(
    groups: &[Group<S, K, N>; G],
    tuning: &Tuning,
) -> [Fit<S>; G] {
    let zero = F32s::splat(groups[0].mean.0, 0.0);
    zero.0.enter(
        #[inline(always)]
        || {
            let mut fits =
                [Fit { centre: zero, spread: zero, slope: zero, line: Line { scale: zero, min: zero } }; G];
            let mut errors = [zero + f32::INFINITY; G];
            for (group, (best, least)) in groups.iter().zip(fits.iter_mut().zip(&mut errors)) {
                let (low, high) = group.ends();
                for &(low_code, high_code) in tuning.trials {
                    let scale = (high - low) * (1.0 / (high_code - low_code));
                    consider(group, Line { scale, min: low - scale * low_code }, best, least);
                }
            }
            // Each refit depends on the one before, so the groups take turns.
            for &(stretch, shift) in tuning.refits {
                for (group, (best, least)) in groups.iter().zip(fits.iter_mut().zip(&mut errors)) {
                    let change = best.line.scale * stretch;
                    let min = best.line.scale.mul_add(shift, best.line.min) - change * best.centre;
                    consider(group, Line { scale: best.line.scale + change, min }, best, least);
                }
            }
            fits
        },
    )
}

#[inline(always)]
fn consider<S: Simd, K: Kind, const N: usize>(
    group: &Group<S, K, N>,
    line: Line<S>,
    best: &mut Fit<S>,
    least: &mut F32s<S>,
) {
    let fit = group.round_to(line);
    let error = if K::AFFINE { fit.floor() + group.excess(&fit, fit.line) } else { fit.floor() };
    best.replace(error.lt(*least), &fit);
    *least = error.min(*least);
}
