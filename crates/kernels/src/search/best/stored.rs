//! Choosing what a block stores: its two `f16` factors, and each group's integer scale and minimum.

use super::Tuning;
use super::fit::{Fit, Group, Kind, Line, reciprocal};
use crate::search::statistics::{highest, peak};
use crate::simd::{F32s, Mask, Simd};

/// The lines that a block's factors can express.
#[derive(Clone, Copy)]
pub(super) struct Grid<S: Simd> {
    pub d: F32s<S>,
    pub dmin: F32s<S>,
    inverse_d: F32s<S>,
    inverse_dmin: F32s<S>,
    bound: f32,
}

/// A group's stored integers.
#[derive(Clone, Copy)]
pub(super) struct Point<S: Simd> {
    pub scale: F32s<S>,
    pub min: F32s<S>,
}

impl<S: Simd> Point<S> {
    #[inline(always)]
    fn replace(&mut self, lanes: Mask<S>, other: Self) {
        lanes.assign(&mut self.scale, other.scale);
        lanes.assign(&mut self.min, other.min);
    }
}

impl<S: Simd> Grid<S> {
    /// Rounds the factors as they will be stored.
    #[inline(always)]
    fn new(d: F32s<S>, dmin: F32s<S>, bound: f32) -> Self {
        let (d, dmin) = (d.round_to_f16(), dmin.round_to_f16());
        Self { d, dmin, inverse_d: reciprocal(d), inverse_dmin: reciprocal(dmin), bound }
    }

    #[inline(always)]
    pub fn line(&self, point: Point<S>) -> Line<S> {
        Line { scale: self.d * point.scale, min: -self.dmin * point.min }
    }

    /// The best point for `fit`'s codes, and by how much its error exceeds the fit's floor.
    #[inline(always)]
    fn snap<K: Kind, const N: usize>(&self, group: &Group<S, K, N>, fit: &Fit<S>) -> (Point<S>, F32s<S>) {
        let wanted = fit.line.scale * self.inverse_d;
        if !K::AFFINE {
            let point = Point { scale: wanted.clamp(-self.bound, self.bound - 1.0).round(), min: group.mean };
            return (point, group.excess(fit, self.line(point)));
        }
        // The farther scale may bring a minimum that is much nearer.
        let below = (wanted - 0.5).clamp(0.0, self.bound - 1.0).round();
        let (mut point, excess) = self.with_scale(group, fit, below);
        let (above, excess_above) = self.with_scale(group, fit, below + 1.0);
        point.replace(excess_above.lt(excess), above);
        (point, excess_above.min(excess))
    }

    #[inline(always)]
    fn with_scale<K: Kind, const N: usize>(
        &self,
        group: &Group<S, K, N>,
        fit: &Fit<S>,
        scale: F32s<S>,
    ) -> (Point<S>, F32s<S>) {
        let wanted = group.min_for(fit, self.d * scale) * -self.inverse_dmin;
        let point = Point { scale, min: wanted.clamp(0.0, self.bound).round() };
        (point, group.excess(fit, self.line(point)))
    }
}

/// The error that a grid adds to a block's fits, and the points that give it.
#[inline(always)]
fn snap_all<S: Simd, K: Kind, const N: usize, const G: usize>(
    grid: &Grid<S>,
    groups: &[Group<S, K, N>; G],
    fits: &[Fit<S>; G],
    points: &mut [Point<S>; G],
) -> F32s<S> {
    let mut total = F32s::splat(grid.d.0, 0.0);
    for i in 0..G {
        let excess;
        (points[i], excess) = grid.snap(&groups[i], &fits[i]);
        total = excess.mul_add(groups[i].share, total);
    }
    total
}

/// The least-squares factors for given points and codes.
#[inline(always)]
fn refit_factors<S: Simd, K: Kind, const N: usize, const G: usize>(
    grid: &Grid<S>,
    groups: &[Group<S, K, N>; G],
    fits: &[Fit<S>; G],
    points: &[Point<S>; G],
) -> (F32s<S>, F32s<S>) {
    // The normal equations for a step from the present factors.
    let [mut dd, mut dm, mut mm, mut pull_d, mut pull_m] = [F32s::splat(grid.d.0, 0.0); 5];
    for ((group, fit), &point) in groups.iter().zip(fits).zip(points) {
        let line = grid.line(point);
        let (scale, min) = (point.scale * group.share, point.min * group.share);
        let shift = group.min_for(fit, line.scale) - line.min;
        dd += scale * point.scale * fit.centre.mul_add(fit.centre, fit.spread);
        pull_d += scale * ((fit.slope - line.scale) * fit.spread + shift * fit.centre);
        dm += min * point.scale * fit.centre;
        mm += min * point.min;
        pull_m -= min * shift;
    }
    if !K::AFFINE {
        return (grid.d + pull_d / dd, grid.dmin);
    }
    let mm = mm + 1e-6;
    let inverse = 1.0 / (dd * mm - dm * dm);
    (grid.d + (pull_d * mm + pull_m * dm) * inverse, grid.dmin + (pull_m * dd + pull_d * dm) * inverse)
}

/// Tries codes for a symmetric group that only make sense once the grid is known.
#[inline(always)]
fn refit_on_grid<S: Simd, K: Kind, const N: usize>(
    grid: &Grid<S>,
    group: &Group<S, K, N>,
    fit: &mut Fit<S>,
    anchors: bool,
) {
    let (point, excess) = grid.snap(group, fit);
    let mut least = fit.floor() + excess;
    // Beside an outlier, a group's stored scale is too coarse for the codes that it chose freely.
    let coarse = point.scale.abs().lt(6.0);
    let neighbours = [point.scale, -point.scale, point.scale - 1.0, point.scale + 1.0];
    for trial in usize::from(!anchors)..=if coarse.any() { neighbours.len() } else { 0 } {
        // An anchored scale may be too small to store, or large enough to have coarsened the grid.
        let scale = if trial == 0 { group.anchor(fit) } else { grid.d * neighbours[trial - 1] };
        let other = group.round_to(Line { scale, min: group.mean });
        let error = other.floor() + grid.snap(group, &other).1;
        let better = if trial == 0 { error.lt(least) } else { error.lt(least) & coarse };
        fit.replace(better, &other);
        better.assign(&mut least, error);
    }
}

/// The best grid so far.
struct Choice<S: Simd, const G: usize> {
    grid: Grid<S>,
    points: [Point<S>; G],
    excess: F32s<S>,
}

impl<S: Simd, const G: usize> Choice<S, G> {
    #[inline(always)]
    fn new<K: Kind, const N: usize>(grid: Grid<S>, groups: &[Group<S, K, N>; G], fits: &[Fit<S>; G]) -> Self {
        let mut points = [Point { scale: grid.d, min: grid.d }; G];
        let excess = snap_all(&grid, groups, fits, &mut points);
        Self { grid, points, excess }
    }

    /// Moves to the given factors where they are better. NaN and overflow never are.
    #[inline(always)]
    fn consider<K: Kind, const N: usize>(
        &mut self,
        (d, dmin): (F32s<S>, F32s<S>),
        groups: &[Group<S, K, N>; G],
        fits: &[Fit<S>; G],
    ) {
        let other = Self::new(Grid::new(d, dmin, self.grid.bound), groups, fits);
        let better = other.excess.lt(self.excess);
        better.assign(&mut self.excess, other.excess);
        better.assign(&mut self.grid.d, other.grid.d);
        better.assign(&mut self.grid.dmin, other.grid.dmin);
        better.assign(&mut self.grid.inverse_d, other.grid.inverse_d);
        better.assign(&mut self.grid.inverse_dmin, other.grid.inverse_dmin);
        for (point, other) in self.points.iter_mut().zip(other.points) {
            point.replace(better, other);
        }
    }

    #[inline(always)]
    fn refit<K: Kind, const N: usize>(&mut self, groups: &[Group<S, K, N>; G], fits: &[Fit<S>; G]) {
        self.consider(refit_factors(&self.grid, groups, fits, &self.points), groups, fits);
    }
}

/// Finds the grid and the points that lose the least of `fits`. Integers go up to `bound`.
#[inline(always)]
pub(super) fn search<S: Simd, K: Kind, const N: usize, const G: usize>(
    groups: &[Group<S, K, N>; G],
    fits: &mut [Fit<S>; G],
    bound: f32,
    tuning: &Tuning,
) -> (Grid<S>, [Point<S>; G]) {
    groups[0].mean.0.enter(
        #[inline(always)]
        || {
            let [mut scales, mut depths] = [[groups[0].mean; G]; 2];
            for (i, fit) in fits.iter().enumerate() {
                (scales[i], depths[i]) = (fit.line.scale, -fit.line.min);
            }
            let (d, dmin) = (
                if K::AFFINE { highest(&scales) / bound } else { peak(&scales) / -bound },
                highest(&depths) / bound,
            );
            // Among subnormal `f16`s, rounding down could leave the largest group far out of reach.
            const HALF_STEP: f32 = 2.9e-8;
            let mut best =
                Choice::new(Grid::new(d + d.sign_onto(HALF_STEP), dmin + HALF_STEP, bound), groups, fits);
            for &(stretch_d, stretch_dmin) in tuning.grids {
                best.consider((d * stretch_d, dmin * stretch_dmin), groups, fits);
            }
            if !K::AFFINE {
                for (group, fit) in groups.iter().zip(&mut *fits) {
                    refit_on_grid(&best.grid, group, fit, tuning.anchors);
                }
                best = Choice::new(best.grid, groups, fits);
            }
            best.refit(groups, fits);
            (best.grid, best.points)
        },
    )
}
