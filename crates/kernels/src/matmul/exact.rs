//! The f32 route: weights become the floats that decoding gives, and meet the activations as they are.

use bytemuck::cast_slice;

use super::activations::F32Span;
use super::panels::{PREFETCH, Rows};
use super::unpack::{OFFSETS, SCALES, STEPS, Unit};
use super::{PANELS, SPAN, Strip, UNIT};
use crate::formats::Lanes;
use crate::simd::{F32s, MAX_LANES, Simd, U32s};

/// Calls `each` with the position and the value of every weight of a unit.
#[inline(always)]
fn each_weight<S: Simd>(s: S, unit: &Unit<S>, zero: f32, mut each: impl FnMut(usize, F32s<S>)) {
    for half in 0..2 {
        let (scale, offset) =
            (U32s(s, unit[SCALES + half]).as_float(), U32s(s, unit[OFFSETS + half]).as_float());
        // No format has both an offset and a zero, and a zero is a power of two, so this is exact.
        let at_code_0 = scale.fast_mul_add(-zero, offset);
        for step in 0..STEPS / 2 {
            let step = half * STEPS / 2 + step;
            for byte in 0..4 {
                let code = U32s(s, unit[step]).byte(byte).signed_to_float();
                each(
                    4 * step + byte,
                    if S::FUSES { code.mul_add(scale, at_code_0) } else { (code - zero) * scale + offset },
                );
            }
        }
    }
}

/// Adds one token's product with some units to `sum`.
#[inline(never)]
pub(super) fn direct<S: Simd>(s: S, units: &[Unit<S>], zero: u32, token: &F32Span, sum: &mut S::Floats) {
    s.enter(
        #[inline(always)]
        move || {
            let mut sums = [F32s::splat(s, 0.0); 4];
            for (unit, values) in units.iter().zip(token.as_chunks::<UNIT>().0) {
                each_weight(
                    s,
                    unit,
                    zero as f32,
                    #[inline(always)]
                    |k, weight| sums[k % 4] = weight.fast_mul_add(values[k], sums[k % 4]),
                );
            }
            ((sums[0] + sums[1]) + (sums[2] + sums[3])).add_to(sum);
        },
    );
}

/// Writes the weights of some units as panel number `panel` of `weights`.
#[inline(never)]
pub(super) fn expand<S: Simd>(s: S, units: &[Unit<S>], zero: u32, weights: &mut [Strip<S>], panel: usize) {
    s.enter(
        #[inline(always)]
        move || {
            for (unit, weights) in units.iter().zip(weights.as_chunks_mut::<UNIT>().0) {
                each_weight(
                    s,
                    unit,
                    zero as f32,
                    #[inline(always)]
                    |k, weight| weights[k][panel % PANELS] = weight.1,
                );
            }
        },
    );
}

/// [`expand`] for a float format. `weights` has a whole number of squares.
pub(super) fn widen<S: Simd, T: Lanes>(s: S, rows: Rows, weights: &mut [Strip<S>], panel: usize) {
    s.enter(
        #[inline(always)]
        move || {
            for (index, weights) in weights.chunks_exact_mut(S::LANES).enumerate() {
                let bytes = &rows.bytes[index * S::LANES * size_of::<T>()..];
                let mut square = [F32s::splat(s, 0.0).1; MAX_LANES];
                for row in 0..S::LANES {
                    square[row] = T::load(s, &bytes[row * rows.stride..]).1;
                }
                s.transpose(&mut square);
                for column in 0..S::LANES {
                    weights[column][panel % PANELS] = square[column];
                }
            }
        },
    );
}

/// Adds every token's product with `weights` to `sums`.
#[inline(never)]
pub(super) fn tiles<S: Simd>(s: S, weights: &[Strip<S>], mut tokens: &[F32Span], mut sums: &mut [Strip<S>]) {
    s.enter(
        #[inline(always)]
        move || {
            while !tokens.is_empty() {
                let done = match tokens.len() {
                    1 => tile::<S, 1>(s, weights, tokens, sums),
                    2 | 3 => tile::<S, 2>(s, weights, tokens, sums),
                    4 | 5 | 8 => tile::<S, 4>(s, weights, tokens, sums),
                    _ => tile::<S, 6>(s, weights, tokens, sums),
                };
                (tokens, sums) = (&tokens[done..], &mut sums[done..]);
            }
        },
    );
}

#[inline(always)]
fn tile<S: Simd, const T: usize>(
    s: S,
    weights: &[Strip<S>],
    tokens: &[F32Span],
    sums: &mut [Strip<S>],
) -> usize {
    let (tokens, sums) = (&tokens[..T], &mut sums[..T]);
    let panels = if S::REGISTERS > T * PANELS + PANELS { PANELS } else { PANELS / 2 };
    for first in (0..PANELS).step_by(panels) {
        let mut tile = [[F32s::splat(s, 0.0); PANELS]; T];
        for k in 0..weights.len().min(SPAN) {
            for t in 0..T {
                for r in 0..panels {
                    tile[t][r] =
                        F32s(s, weights[k][(first + r) % PANELS]).fast_mul_add(tokens[t][k], tile[t][r]);
                }
            }
        }
        for t in 0..T {
            for r in 0..panels {
                tile[t][r].add_to(&mut sums[t][first + r]);
            }
        }
    }
    T
}

/// The product of one row of floats and one token, whose spans start `stride` values apart.
pub(super) fn along<S: Simd, T: Lanes>(s: S, row: &[u8], token: &[f32], stride: usize) -> f32 {
    s.enter(
        #[inline(always)]
        move || {
            let mut total = F32s::splat(s, 0.0);
            for (index, weights) in row.chunks(SPAN * size_of::<T>()).enumerate() {
                let values = &token[index * stride..][..weights.len() / size_of::<T>()];
                let mut weights = weights.chunks_exact(4 * S::LANES * size_of::<T>());
                let mut values = values.chunks_exact(4 * S::LANES);
                let mut sums = [F32s::splat(s, 0.0); 4];
                for (weights, values) in (&mut weights).zip(&mut values) {
                    for line in 0..weights.len().div_ceil(64) {
                        s.prefetch(weights.as_ptr().wrapping_add(PREFETCH + 64 * line));
                    }
                    four_products::<S, T>(s, weights, values, &mut sums);
                }
                let (weights, values) = (weights.remainder(), values.remainder());
                if !values.is_empty() {
                    let (mut last_weights, mut last_values) = ([0; 16 * MAX_LANES], [0.0; 4 * MAX_LANES]);
                    last_weights[..weights.len()].copy_from_slice(weights);
                    last_values[..values.len()].copy_from_slice(values);
                    four_products::<S, T>(s, &last_weights, &last_values, &mut sums);
                }
                total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
            }
            total.sum()
        },
    )
}

#[inline(always)]
fn four_products<S: Simd, T: Lanes>(s: S, weights: &[u8], values: &[f32], sums: &mut [F32s<S>; 4]) {
    for (part, sum) in sums.iter_mut().enumerate() {
        let values = F32s::load(s, cast_slice(&values[part * S::LANES..]));
        *sum = T::load(s, &weights[part * S::LANES * size_of::<T>()..]).fast_mul_add(values, *sum);
    }
}
