//! The nearest point of a codebook, exactly, in every lane at once.
//!
//! A point's error is that of its lower half plus that of its upper half, and there are at most 81 halves of each
//! kind. So every point can be tried for the price of a load and a minimum. Each error carries its half's levels in
//! its low bits, and the least one names its point.

use crate::lattice::{Codebook, HIGH};
use crate::simd::{F32s, Simd, U32s};

/// Where an error carries levels. The rest still tells errors apart that differ by 1%.
const LEVELS: u32 = 0xffff;

/// One of the levels that [`Finder::nearest`] gives.
#[inline(always)]
pub(super) fn level<S: Simd>(levels: U32s<S>, dimension: usize, coordinate: usize) -> U32s<S> {
    let bits = if dimension == 4 { 4 } else { 2 };
    levels >> (bits * coordinate as u32) & ((1 << bits) - 1)
}

/// Two points are sought at a time, which halves the work of walking the codebook.
pub(super) struct Finder<'a, S: Simd> {
    codebook: &'a Codebook,
    halves: [[F32s<S>; 2]; 256],
}

impl<'a, S: Simd> Finder<'a, S> {
    #[inline(always)]
    pub fn new(s: S, codebook: &'a Codebook) -> Self {
        Self { codebook, halves: [[F32s::splat(s, 0.0); 2]; 256] }
    }

    /// The levels of the points that, at `scale · value + shift`, are nearest to the two in `x`.
    #[inline(always)]
    pub fn nearest<const DIMENSION: usize>(
        &mut self,
        x: &[F32s<S>],
        weights: &[F32s<S>],
        scale: F32s<S>,
        shift: F32s<S>,
    ) -> [U32s<S>; 2] {
        for half in 0..4 {
            let (first, place) = (half * DIMENSION / 2, (half / 2, half % 2));
            let (x, weights) = (&x[first..], &weights[first..]);
            if DIMENSION == 4 {
                let quarters = [
                    self.errors::<8>(x[0] - shift, weights[0], scale),
                    self.errors(x[1] - shift, weights[1], scale),
                ];
                self.store(place, &quarters, [0, 1, 2, 3, 4, 5, 6, 7]);
                continue;
            }
            let mut quarters = [[scale; 9]; 2];
            for (quarter, sums) in quarters.iter_mut().enumerate() {
                let low = self.errors::<3>(x[2 * quarter] - shift, weights[2 * quarter], scale);
                let high = self.errors::<3>(x[2 * quarter + 1] - shift, weights[2 * quarter + 1], scale);
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = low[index % 3] + high[index / 3];
                }
            }
            self.store(place, &quarters, [0, 1, 2, 4, 5, 6, 8, 9, 10]);
        }

        let mut least = [F32s::splat(scale.0, f32::MAX); 2];
        for &[high, a, b, c, d] in self.codebook.quads() {
            for (point, least) in least.iter_mut().enumerate() {
                let [high, a, b, c, d] = [high, a, b, c, d].map(usize::from);
                let halves = &self.halves;
                let (high, low) = (
                    halves[high][point],
                    halves[a][point].min(halves[b][point]).min(halves[c][point].min(halves[d][point])),
                );
                *least = ((high + low).bits() & !LEVELS | (high.bits() | low.bits()) & LEVELS)
                    .as_float()
                    .min(*least);
            }
        }
        [least[0].bits() & LEVELS, least[1].bits() & LEVELS]
    }

    /// The error of each level, less the least of them, which would only take up precision.
    #[inline(always)]
    fn errors<const COUNT: usize>(&self, x: F32s<S>, weight: F32s<S>, scale: F32s<S>) -> [F32s<S>; COUNT] {
        let (mut errors, mut least) = ([x; COUNT], F32s::splat(x.0, f32::MAX));
        for (error, &value) in errors.iter_mut().zip(&self.codebook.values[..COUNT]) {
            let miss = scale * f32::from(value) - x;
            *error = miss * miss;
            least = error.min(least);
        }
        for error in &mut errors {
            // With levels in its low bits, a zero would be subnormal, which some CPUs are slow to add.
            *error = ((*error - least) * weight).max(1e-30);
        }
        errors
    }

    /// Tabulates one half of one point from its quarters, whose entries stand for `levels`.
    #[inline(always)]
    fn store<const COUNT: usize>(
        &mut self,
        (point, half): (usize, usize),
        quarters: &[[F32s<S>; COUNT]; 2],
        levels: [u32; COUNT],
    ) {
        let rows = self.halves[half * HIGH..][..COUNT * COUNT].as_chunks_mut::<COUNT>().0;
        for (high, row) in rows.iter_mut().enumerate() {
            let upper = U32s::splat(quarters[0][0].0, levels[high] << (4 + 8 * half));
            for low in 0..COUNT {
                let error = (quarters[0][low] + quarters[1][high]).bits();
                row[low][point] = (error & !LEVELS | upper | levels[low] << (8 * half)).as_float();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Isa;
    use crate::lattice::points;
    use crate::simd::Kernel;

    /// Finds the point for some values, each with the weight of its place plus one.
    struct Nearest<const DIMENSION: usize>(&'static Codebook, [f32; DIMENSION]);

    impl<const DIMENSION: usize> Kernel for Nearest<DIMENSION> {
        type Output = [usize; DIMENSION];

        fn run<S: Simd>(self, s: S) -> Self::Output {
            let twice = |value: &dyn Fn(usize) -> f32| {
                Vec::from_iter((0..2 * DIMENSION).map(|i| F32s::splat(s, value(i % DIMENSION))))
            };
            let (x, weights, one) = (twice(&|i| self.1[i]), twice(&|i| 1.0 + i as f32), F32s::splat(s, 1.0));
            let [_, levels] = Finder::new(s, self.0).nearest::<DIMENSION>(&x, &weights, one, one * 0.0);
            std::array::from_fn(|coordinate| level(levels, DIMENSION, coordinate).to_array()[0] as usize)
        }
    }

    fn check<const DIMENSION: usize>(codebook: &'static Codebook, count: usize) {
        let points = codebook.doubled_levels.as_chunks::<DIMENSION>().0[..count].iter();
        let points = Vec::from_iter(points.map(|point| point.map(|doubled| usize::from(doubled / 2))));
        let (lowest, highest) =
            (f32::from(codebook.values[0]), f32::from(codebook.values[codebook.values.len() - 1]));
        for case in 0..200 {
            let x = std::array::from_fn(|i| {
                lowest + (highest - lowest) * (((case * 8 + i).pow(2) % 101) as f32 / 80.0 - 0.1)
            });
            let error = |point: &[usize; DIMENSION]| {
                (0..DIMENSION)
                    .map(|i| (1.0 + i as f32) * (x[i] - f32::from(codebook.values[point[i]])).powi(2))
                    .sum::<f32>()
            };
            let (found, least) =
                (Isa::active().run(Nearest(codebook, x)), points.iter().map(error).fold(f32::MAX, f32::min));
            assert!(points.contains(&found) && error(&found) <= 1.02 * least, "{x:?}");
        }
    }

    #[test]
    fn no_point_is_nearer_than_the_one_that_is_found() {
        [(points::IQ1, 2048), (points::IQ2_XXS, 256), (points::IQ2_XS, 512), (points::IQ2_S, 1024)]
            .into_iter()
            .for_each(|(book, count)| check::<8>(book, count));
        [(points::IQ3_XXS, 256), (points::IQ3_S, 512)]
            .into_iter()
            .for_each(|(book, count)| check::<4>(book, count));
    }
}
