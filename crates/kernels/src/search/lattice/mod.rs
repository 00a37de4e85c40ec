//! Our own search for the lattice formats.
//!
//! A group is rounded to its [`nearest`] points at a few scales. Two sums from each pass give the error of any scale
//! with those points, and they decide `d` and the stored scales. A last pass finds the points for what is stored.

mod nearest;
pub(crate) mod tuning;

use nearest::{Finder, level};
pub(crate) use tuning::Tuning;

use super::statistics::{highest, largest, mean_square};
use crate::Search;
use crate::encode::Tile;
use crate::lattice::{BLOCK, Lattice, SignRule};
use crate::layout::as_floats;
use crate::simd::{F32s, Simd, U32s};

const MAX_GROUPS: usize = BLOCK / 16;
const MAX_PASSES: usize = 8;

/// What decides the error of a scale with some points: `scale² · square − 2 · scale · cross`, and a constant.
#[derive(Clone, Copy)]
struct Fit<S: Simd> {
    cross: F32s<S>,
    square: F32s<S>,
}

impl<S: Simd> Fit<S> {
    #[inline(always)]
    fn error(self, scale: F32s<S>) -> F32s<S> {
        scale * (scale * self.square - self.cross * 2.0)
    }

    #[inline(always)]
    fn best_scale(self) -> F32s<S> {
        (self.cross / self.square).max(0.0)
    }

    #[inline(always)]
    fn add(&mut self, x: F32s<S>, weight: F32s<S>, value: F32s<S>) {
        *self = Self { cross: self.cross + weight * value * x, square: self.square + weight * value * value };
    }

    /// Keeps the least error so far, and its scale.
    #[inline(always)]
    fn improve(self, (least, best): &mut (F32s<S>, F32s<S>)) {
        let error = self.error(self.best_scale());
        error.lt(*least).assign(best, self.best_scale());
        *least = error.min(*least);
    }
}

/// The search, and what it has found for a block in each lane.
pub(crate) struct Searcher<'a, S: Simd> {
    lattice: &'a Lattice,
    finder: Finder<'a, S>,
    values: [f32; 16],
    pub d: F32s<S>,
    pub scales: [F32s<S>; MAX_GROUPS],
    /// Each point's, as [`Finder::nearest`] gives them.
    levels: [U32s<S>; BLOCK / 4],
    /// Those of each 8 weights.
    pub signs: [U32s<S>; BLOCK / 8],
}

impl<'a, S: Simd> Searcher<'a, S> {
    #[inline(always)]
    pub fn new(s: S, lattice: &'a Lattice) -> Self {
        let (zero, mut values) = (F32s::splat(s, 0.0), [0; 16]);
        values[..lattice.codebook.values.len()].copy_from_slice(lattice.codebook.values);
        let (finder, values) = (Finder::new(s, lattice.codebook), as_floats(values));
        Self {
            lattice,
            finder,
            values,
            d: zero,
            scales: [zero; _],
            levels: [zero.bits(); _],
            signs: [zero.bits(); _],
        }
    }

    #[inline(always)]
    pub fn search(&mut self, tile: &mut Tile<S, BLOCK, 1>, search: Search) {
        let (lattice, tuning) = (self.lattice, self.lattice.tuning);
        let unit = normalize(tile, tuning) / lattice.factor;
        let (x, weights) = (&mut tile.x[0], &tile.weights[0]);
        self.take_signs(x, weights);

        let trials = if search == Search::Quick { &tuning.trials[..1] } else { tuning.trials };
        let (groups, zero) = (BLOCK / lattice.group_len, F32s::splat(tile.s, 0.0));
        let (mut fits, mut widest) = ([[Fit { cross: zero, square: zero }; MAX_PASSES]; MAX_GROUPS], zero);
        for (group, fits) in fits[..groups].iter_mut().enumerate() {
            let mut best = (zero + f32::INFINITY, self.rough_scale(group, x, weights));
            for (fit, &stretch) in fits.iter_mut().zip(trials) {
                *fit = self.round(group, x, weights, best.1 * stretch);
                fit.improve(&mut best);
            }
            fits[trials.len()] = self.flat_fit(group, x, weights);
            fits[trials.len()].improve(&mut best);
            widest = widest.max(best.1);
        }

        let d = self.choose_scales(&fits[..groups], trials.len() + 1, widest, unit);
        let mut block = Fit { cross: zero, square: zero };
        for group in 0..groups {
            let multiple = self.scales[group] * 2.0 + 1.0;
            let fit = self.round(group, x, weights, d * multiple);
            block = Fit {
                cross: block.cross + fit.cross * multiple,
                square: block.square + fit.square * multiple * multiple,
            };
        }
        let mut energy = zero;
        for (&x, &weight) in x.iter().zip(weights) {
            energy += weight * x * x;
        }
        // A NaN, from a block of zeros, becomes 0.
        let lost = (energy / (block.cross * block.best_scale()) - 1.0).clamp(0.0, 0.25);
        self.d = block.best_scale() * unit * (lost * tuning.restore + 1.0);
    }

    /// The number of a point, by which its codebook knows it.
    #[inline(always)]
    pub fn number(&self, point: usize) -> U32s<S> {
        let (codebook, mut number) = (self.lattice.codebook, U32s::splat(self.levels[point].0, 0));
        for coordinate in (0..codebook.dimension).rev() {
            number = number * codebook.values.len() as u32
                + level(self.levels[point], codebook.dimension, coordinate);
        }
        number
    }

    /// Moves the signs out of `x`. Where one must be wrong, it is the one that costs least, and that value is negative.
    #[inline(always)]
    fn take_signs(&mut self, x: &mut [F32s<S>; BLOCK], weights: &[F32s<S>; BLOCK]) {
        if matches!(self.lattice.sign_rule, SignRule::Shift) {
            return;
        }
        for ((x, weights), signs) in x.chunks_mut(8).zip(weights.chunks(8)).zip(&mut self.signs) {
            let (mut odd, mut cheapest) = (U32s::splat(signs.0, 0), F32s::splat(signs.0, f32::MAX));
            for (place, (x, &weight)) in (0..).zip(x.iter().zip(weights)) {
                odd ^= x.bits() >> 31;
                cheapest = ((x.abs() * weight + 1e-30).bits() & !7 | place).as_float().min(cheapest);
            }
            let flips = if matches!(self.lattice.sign_rule, SignRule::Even) {
                odd << (cheapest.bits() & 7)
            } else {
                U32s::splat(odd.0, 0)
            };
            *signs = flips;
            for (place, x) in (0..).zip(x) {
                *signs ^= x.bits() >> 31 << place;
                *x = (x.abs().bits() | flips >> place << 31).as_float();
            }
        }
    }

    /// The best scale for a group if every point existed.
    #[inline(always)]
    fn rough_scale(&self, group: usize, x: &[F32s<S>], weights: &[F32s<S>]) -> F32s<S> {
        let (len, top) = (self.lattice.group_len, self.lattice.codebook.values.len() - 1);
        let (x, weights, zero) =
            (&x[group * len..][..len], &weights[group * len..][..len], F32s::splat(x[0].0, 0.0));
        let (lowest, highest) = (self.values[0], self.values[top]);
        let (step, reach) = ((highest - lowest) / top as f32, largest(x).max(1e-12) / highest);
        let mut best = (zero + f32::INFINITY, reach);
        for &share in self.lattice.tuning.rough {
            let (inverse, mut fit) =
                (1.0 / (reach * (share * step)), Fit { cross: zero, square: zero + 1e-30 });
            for (&x, &weight) in x.iter().zip(weights) {
                fit.add(
                    x,
                    weight,
                    (x * inverse - lowest / step).clamp(0.0, top as f32).round() * step + lowest,
                );
            }
            fit.improve(&mut best);
        }
        best.1
    }

    /// With the first point throughout. Its levels are all the lowest, and it is often the only one for equal magnitudes.
    #[inline(always)]
    fn flat_fit(&self, group: usize, x: &[F32s<S>], weights: &[F32s<S>]) -> Fit<S> {
        let (len, zero) = (self.lattice.group_len, F32s::splat(x[0].0, 0.0));
        let mut fit = Fit { cross: zero, square: zero };
        for (&x, &weight) in x[group * len..][..len].iter().zip(&weights[group * len..]) {
            fit.add(x, weight, zero + f32::from(self.lattice.value(0, false)));
        }
        fit
    }

    /// One pass: gives a group the nearest points at a scale, and the better shift if the format has one.
    #[inline(always)]
    fn round(&mut self, group: usize, x: &[F32s<S>], weights: &[F32s<S>], scale: F32s<S>) -> Fit<S> {
        match self.lattice.codebook.dimension {
            4 => self.round_in::<4>(group, x, weights, scale),
            _ => self.round_in::<8>(group, x, weights, scale),
        }
    }

    #[inline(always)]
    fn round_in<const DIMENSION: usize>(
        &mut self,
        group: usize,
        x: &[F32s<S>],
        weights: &[F32s<S>],
        scale: F32s<S>,
    ) -> Fit<S> {
        scale.0.enter(
            #[inline(always)]
            || {
                let (lattice, zero) = (self.lattice, F32s::splat(scale.0, 0.0));
                let shifts = matches!(lattice.sign_rule, SignRule::Shift);
                let (count, none) = (lattice.group_len / DIMENSION, Fit { cross: zero, square: zero });
                let mut found = [[(zero.bits(), none); 8]; 2];
                for (found, &shift) in found.iter_mut().zip(if shifts { &[1.0, -1.0][..] } else { &[0.0] }) {
                    for (pair, found) in found[..count].as_chunks_mut::<2>().0.iter_mut().enumerate() {
                        let first = (group * count + 2 * pair) * DIMENSION;
                        let (x, weights) = (&x[first..][..2 * DIMENSION], &weights[first..][..2 * DIMENSION]);
                        let levels = self.finder.nearest::<DIMENSION>(x, weights, scale, scale * shift);
                        for (point, found) in found.iter_mut().enumerate() {
                            let mut fit = none;
                            for coordinate in 0..DIMENSION {
                                let value =
                                    level(levels[point], DIMENSION, coordinate).lookup(&self.values) + shift;
                                fit.add(
                                    x[point * DIMENSION + coordinate],
                                    weights[point * DIMENSION + coordinate],
                                    value,
                                );
                            }
                            *found = (levels[point], fit);
                        }
                    }
                }

                let (sharing, mut total) = (if lattice.signs.step == 0 { count } else { 1 }, none);
                for point in 0..count {
                    let (mut levels, mut fit) = found[0][point];
                    if shifts {
                        let mut gain = zero;
                        let first = point / sharing * sharing;
                        for (up, down) in found[0][first..][..sharing].iter().zip(&found[1][first..]) {
                            gain += up.1.error(scale) - down.1.error(scale);
                        }
                        let (lower, (other_levels, other)) = (gain.gt(0.0), found[1][point]);
                        levels = lower.select(other_levels.as_float(), levels.as_float()).bits();
                        fit = Fit {
                            cross: lower.select(other.cross, fit.cross),
                            square: lower.select(other.square, fit.square),
                        };
                        self.signs[group * count + point] = lower.select(1.0, 0.0).truncate();
                    }
                    self.levels[group * count + point] = levels;
                    total = Fit { cross: total.cross + fit.cross, square: total.square + fit.square };
                }
                total
            },
        )
    }

    /// Sets the stored scales that lose the least with any pass's points, and returns their factor. That times `unit`
    /// is an `f16`.
    #[inline(always)]
    fn choose_scales(
        &mut self,
        fits: &[[Fit<S>; MAX_PASSES]],
        passes: usize,
        widest: F32s<S>,
        unit: F32s<S>,
    ) -> F32s<S> {
        let (top, zero) = (((1 << self.lattice.scales.width) - 1) as f32, F32s::splat(unit.0, 0.0));
        let (mut least, mut best) = (zero + f32::INFINITY, zero);
        self.scales.fill(zero);
        for stretch in tuning::FACTORS {
            let d = (widest * unit * (stretch / (2.0 * top + 1.0)))
                .clamp(SMALLEST_HALF, LARGEST_HALF)
                .round_to_f16()
                / unit;
            let (mut total, mut scales, inverse) = (zero, self.scales, 0.5 / d);
            for (fits, scale) in fits.iter().zip(&mut scales) {
                let mut least = zero + f32::INFINITY;
                for fit in &fits[..passes] {
                    let nearest = (fit.best_scale() * inverse - 0.5).clamp(0.0, top).round();
                    let error = fit.error(d * (nearest * 2.0 + 1.0));
                    error.lt(least).assign(scale, nearest);
                    least = error.min(least);
                }
                total += least;
            }
            let better = total.lt(least);
            for (kept, scale) in self.scales.iter_mut().zip(scales) {
                better.assign(kept, scale);
            }
            better.assign(&mut best, d);
            least = total.min(least);
        }
        best
    }
}

const SMALLEST_HALF: f32 = 1.0 / (1 << 24) as f32;
const LARGEST_HALF: f32 = 65504.0;

/// Sets the weights, and scales them and the values to at most 1, so that no sum leaves the range of `f32`. Returns
/// what the values were divided by.
#[inline(always)]
fn normalize<S: Simd>(tile: &mut Tile<S, BLOCK, 1>, tuning: &Tuning) -> F32s<S> {
    // No `f16` is small enough to scale a block below this.
    let peak = largest(&tile.x[0]).max(1e-12);
    let (x, weights, inverse) = (&mut tile.x[0], &mut tile.weights[0], 1.0 / peak);
    for x in &mut *x {
        *x *= inverse;
    }
    let floor = mean_square(x) * if tile.has_importance { tuning.floor } else { tuning.plain_floor } + 1e-12;
    for (weight, &x) in weights.iter_mut().zip(&*x) {
        *weight = if tile.has_importance { *weight * (floor + x * x).sqrt() } else { floor + x * x };
    }
    let inverse = 1.0 / highest(weights).max(f32::MIN_POSITIVE);
    for weight in weights {
        *weight = (*weight * inverse).max(1e-12);
    }
    peak
}
