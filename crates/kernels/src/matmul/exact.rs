//! The f32 route: weights become the floats that decoding gives, and meet the activations as they are.

use super::activations::F32Span;
use super::tile::{Strip, add_tile, repeat_last};
use super::unpack::{OFFSETS, SCALES, STEPS, Unit};
use super::{PANELS, SPAN, UNIT, UNITS};
use crate::simd::{F32s, Fma, ROUNDER, Simd, U32s};

/// Calls `each` with the position and the value of every weight of a unit.
#[inline(always)]
fn each_weight<S: Simd>(s: S, unit: &Unit<S>, zero: f32, mut each: impl FnMut(usize, F32s<S>)) {
    for half in 0..2 {
        let (scale, offset) =
            (U32s(s, unit[SCALES + half]).as_float(), U32s(s, unit[OFFSETS + half]).as_float());
        for step in 0..STEPS / 2 {
            let step = half * STEPS / 2 + step;
            for byte in 0..4 {
                // In the low bits of a large float, a byte needs no conversion.
                let code = (U32s(s, unit[step]).byte(byte) | ROUNDER.to_bits()).as_float() - (ROUNDER + zero);
                each(4 * step + byte, code.fast_mul_add(scale, offset));
            }
        }
    }
}

/// Adds the products of some units and the first `T` tokens to their sums.
#[inline(never)]
pub(super) fn direct<S: Simd, const T: usize>(
    s: S,
    units: &[Unit<S>],
    zero: u32,
    tokens: &[F32Span],
    sums: &mut [Strip<S>],
) {
    s.enter(
        #[inline(always)]
        move || {
            let (tokens, chains) = (repeat_last::<_, T>(tokens), if T == 1 { 4 } else { 2 });
            let mut partial = [[F32s::splat(s, 0.0); 4]; T];
            for (index, unit) in units.iter().enumerate().take(UNITS) {
                each_weight(
                    s,
                    unit,
                    zero as f32,
                    #[inline(always)]
                    |k, weight| {
                        for t in 0..T {
                            let value = tokens[t].as_chunks::<UNIT>().0[index][k];
                            partial[t][k % chains] = weight.fast_mul_add(value, partial[t][k % chains]);
                        }
                    },
                );
            }
            let mut tile = [[F32s::splat(s, 0.0)]; T];
            for t in 0..T {
                tile[t][0] = (partial[t][0] + partial[t][1]) + (partial[t][2] + partial[t][3]);
            }
            add_tile(&tile, sums, 0);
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

/// Adds every token's product with `weights` to its sums.
#[inline(never)]
pub(super) fn tiles<F: Fma>(
    f: F,
    weights: &[Strip<F::Simd>],
    tokens: &[F32Span],
    sums: &mut [Strip<F::Simd>],
) {
    f.enter(
        #[inline(always)]
        move || {
            if const { F::Simd::REGISTERS >= 32 } {
                tiles_of::<F, 4>(f, weights, tokens, sums);
            } else {
                tiles_of::<F, 2>(f, weights, tokens, sums);
            }
        },
    );
}

#[inline(always)]
fn tiles_of<F: Fma, const R: usize>(
    f: F,
    weights: &[Strip<F::Simd>],
    mut tokens: &[F32Span],
    mut sums: &mut [Strip<F::Simd>],
) {
    while !tokens.is_empty() {
        let done = match tokens.len() {
            1 | 2 => tile::<F, R, 2>(f, weights, tokens, sums),
            3 | 4 | 7 | 8 => tile::<F, R, 4>(f, weights, tokens, sums),
            _ => tile::<F, R, 6>(f, weights, tokens, sums),
        };
        (tokens, sums) = (&tokens[done..], &mut sums[done..]);
    }
}

/// Returns how many tokens it has done.
#[inline(always)]
fn tile<F: Fma, const R: usize, const T: usize>(
    f: F,
    weights: &[Strip<F::Simd>],
    tokens: &[F32Span],
    sums: &mut [Strip<F::Simd>],
) -> usize {
    let some = repeat_last::<_, T>(tokens);
    for part in 0..PANELS / R {
        let mut tile = [[F32s::splat(f.simd(), 0.0); R]; T];
        for (k, weights) in weights.iter().enumerate().take(SPAN) {
            for t in 0..T {
                let value = F32s::splat(f.simd(), some[t][k]).1;
                for r in 0..R {
                    tile[t][r].1 = f.fma(weights[part * R + r], value, tile[t][r].1);
                }
            }
        }
        add_tile(&tile, sums, part * R);
    }
    T.min(tokens.len())
}
