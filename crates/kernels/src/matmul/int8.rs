//! The int8 route: integer products within a unit, and floats from there on.

use std::hint::black_box;

use super::activations::{FIELDS, Int8Span, NEGATED_SUMS, SCALE, TOTALS, WHOLE};
use super::panels::Words;
use super::tile::{Strip, add_tile, repeat_last};
use super::unpack::{Coded, Coding, OFFSETS, SCALES, STEPS, Unit, Unpack};
use super::{PANELS, UNITS};
use crate::layout::each_byte;
use crate::simd::{Dot, F32s, Ints, Simd, U32s};

/// Adds the products of a span and the first `T` tokens to their sums, straight from the span's words.
pub(super) fn fused<D: Dot, U: Unpack, const T: usize>(
    d: D,
    span: &Words<D::Simd>,
    tokens: &[Int8Span],
    sums: &mut [Strip<D::Simd>],
) {
    d.enter(
        #[inline(always)]
        move || {
            let shift = zero_shift(d, U::CODING);
            let (tokens, mut tile) = (repeat_last(tokens), [[F32s::splat(d.simd(), 0.0)]; T]);
            U::each_unit(
                d.simd(),
                span,
                #[inline(always)]
                |index, unit| accumulate::<D, U, 1, T>(d, shift, [unit], tokens, index, &mut tile),
            );
            add_tile(&tile, sums, 0);
        },
    );
}

pub(super) type Tiles<D> = fn(
    D,
    Coding,
    &[[Unit<<D as Dot>::Simd>; UNITS]; PANELS],
    usize,
    &[Int8Span],
    &mut [Strip<<D as Dot>::Simd>],
);

/// The codings that one compiled kernel can serve.
struct Class<const NUMBER: u32>;

impl<const NUMBER: u32> Coded for Class<NUMBER> {
    const CODING: Coding = {
        let (bits, affine) = (4 + NUMBER / 4, NUMBER % 2 == 1);
        Coding {
            bits,
            zero: if affine { 0 } else { 1 << (bits - 1) },
            groups: 1 + NUMBER as usize / 2 % 2,
            affine,
        }
    };
}

const fn class<D: Dot>(Coding { bits, groups, affine, .. }: Coding) -> u32 {
    let width_matters = D::NARROW || (bits == 8 && !D::UNSIGNED);
    4 * if width_matters { bits.saturating_sub(4) } else { 0 } + 2 * (groups as u32 - 1) + affine as u32
}

/// The kernel for a format's class. Sharing these keeps the build short.
pub(super) fn tiles_for<D: Dot, U: Coded>() -> Tiles<D> {
    macro_rules! classes {
        ($($number:literal)*) => {
            $(if const { class::<D>(U::CODING) == $number } { tiles::<D, Class<$number>> } else)* { unreachable!("a code has at most 8 bits") }
        };
    }
    classes!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19)
}

/// Adds every token's product with the first `count` units of some panels to its sums.
fn tiles<D: Dot, U: Coded>(
    d: D,
    coding: Coding,
    panels: &[[Unit<D::Simd>; UNITS]; PANELS],
    count: usize,
    tokens: &[Int8Span],
    sums: &mut [Strip<D::Simd>],
) {
    d.enter(
        #[inline(always)]
        move || {
            let shift = zero_shift(d, coding);
            // Eight sums just hide the latency of a product, and twelve leave room to spare.
            if const { D::Simd::REGISTERS >= 32 && U::CODING.groups == 1 && !D::NARROW } {
                tiles_of::<D, U, 4, 3>(d, shift, panels, count, tokens, sums);
            } else {
                tiles_of::<D, U, 2, 4>(d, shift, panels, count, tokens, sums);
            }
        },
    );
}

#[inline(always)]
fn tiles_of<D: Dot, U: Coded, const R: usize, const T: usize>(
    d: D,
    shift: U32s<D::Simd>,
    panels: &[[Unit<D::Simd>; UNITS]; PANELS],
    count: usize,
    tokens: &[Int8Span],
    sums: &mut [Strip<D::Simd>],
) {
    for first in (0..tokens.len()).step_by(T) {
        let tokens = repeat_last(&tokens[first..]);
        for (index, panels) in panels.as_chunks::<R>().0.iter().enumerate() {
            let mut tile = [[F32s::splat(d.simd(), 0.0); R]; T];
            for unit in 0..count.min(UNITS) {
                accumulate::<D, U, R, T>(
                    d,
                    shift,
                    panels.each_ref().map(|units| &units[unit]),
                    tokens,
                    unit,
                    &mut tile,
                );
            }
            add_tile(&tile, &mut sums[first..], index * R);
        }
    }
}

/// Adds the products of unit `index` of `R` panels and `T` tokens to `sums`.
#[inline(always)]
fn accumulate<D: Dot, U: Coded, const R: usize, const T: usize>(
    d: D,
    shift: U32s<D::Simd>,
    units: [&Unit<D::Simd>; R],
    tokens: [&Int8Span; T],
    index: usize,
    sums: &mut [[F32s<D::Simd>; R]; T],
) {
    let (s, mut scaled) = (d.simd(), *sums);
    for group in 0..U::CODING.groups {
        let part = if U::CODING.groups == 1 { WHOLE } else { group };
        let products = products::<D, U, R, T>(d, shift, units, tokens, index, group, part);
        for t in 0..T {
            for r in 0..R {
                let (product, scale) =
                    (products[t][r].signed_to_float(), U32s(s, units[r][SCALES + group]).as_float());
                scaled[t][r] =
                    if group == 0 { product * scale } else { product.fast_mul_add(scale, scaled[t][r]) };
                if U::CODING.affine {
                    let offset = U32s(s, units[r][OFFSETS + group]).as_float();
                    sums[t][r] = offset.fast_mul_add(tokens[t].totals[part][index], sums[t][r]);
                }
            }
        }
    }
    for t in 0..T {
        for r in 0..R {
            sums[t][r] = scaled[t][r].fast_mul_add(tokens[t].scales[index], sums[t][r]);
        }
    }
}

/// `Σ (code − zero) · activation` over one group.
#[inline(always)]
fn products<D: Dot, U: Coded, const R: usize, const T: usize>(
    d: D,
    shift: U32s<D::Simd>,
    units: [&Unit<D::Simd>; R],
    tokens: [&Int8Span; T],
    index: usize,
    group: usize,
    part: usize,
) -> [[U32s<D::Simd>; R]; T] {
    let (flip, zero) = bias::<D>(U::CODING);
    let (steps, narrow) = (STEPS / U::CODING.groups, D::NARROW && U::CODING.bits < 8);
    let mut wide = [[d.splat(0); R]; T];
    let mut pairs = wide;
    for t in 0..T {
        if zero > 0 {
            wide[t] = [d.splat(tokens[t].negated_sums[part][index]) << shift; R];
        }
    }
    // A pair of products is below 2^bits · 2 · 127, so this many fit an `i16`.
    let run = if narrow { steps.min(128 >> U::CODING.bits) } else { steps };
    for first in 0..steps / run {
        for step in 0..run {
            let step = group * steps + first * run + step;
            for t in 0..T {
                let bytes = d.splat(tokens[t].codes[step][index]).1;
                for r in 0..R {
                    let codes = (U32s(d.simd(), units[r][step]) ^ flip).1;
                    if narrow {
                        pairs[t][r].1 = d.narrow_dot(pairs[t][r].1, codes, bytes);
                    } else {
                        wide[t][r].1 = d.dot(wide[t][r].1, codes, bytes);
                    }
                }
            }
        }
        if narrow {
            for t in 0..T {
                for r in 0..R {
                    wide[t][r] += U32s(d.simd(), d.widen_sums(pairs[t][r].1));
                    pairs[t][r] = d.splat(0);
                }
            }
        }
    }
    wide
}

/// The shift that multiplies by the code for zero. If the optimizer knew it, it would shift before it
/// broadcasts, which takes an instruction more.
#[inline(always)]
fn zero_shift<D: Dot>(d: D, coding: Coding) -> U32s<D::Simd> {
    let (_, zero) = bias::<D>(coding);
    if zero > 0 { black_box(d.splat(zero.ilog2())) } else { d.splat(0) }
}

/// The bits to flip in four codes so that this set reads them rightly, and the code for zero after that.
#[inline(always)]
const fn bias<D: Dot>(Coding { bits, zero, .. }: Coding) -> (u32, u32) {
    if bits == 8 && !D::UNSIGNED { (each_byte(0x80), zero - 128) } else { (0, zero) }
}

/// The sum over the first `count` units of a row, when each lane holds another span of it, and `fields` holds
/// those of the matching [`Int8Span`]s in the same way.
pub(super) fn lane_by_lane<D: Dot>(
    d: D,
    coding: Coding,
    units: &[Unit<D::Simd>],
    fields: &[[Ints<D>; UNITS]],
    count: usize,
) -> f32 {
    d.enter(
        #[inline(always)]
        move || {
            let (s, (flip, zero)) = (d.simd(), bias::<D>(coding));
            let first_units = U32s::lane_numbers(s).signed_to_float() * UNITS as f32;
            let (mut sum, fields) = (F32s::splat(s, 0.0), &fields[..FIELDS]);
            for (index, unit) in units[..UNITS].iter().enumerate() {
                let mut term = F32s::splat(s, 0.0);
                for half in 0..2 {
                    let mut product = U32s(s, fields[NEGATED_SUMS + half][index]) * zero;
                    for step in half * STEPS / 2..(half + 1) * STEPS / 2 {
                        product.1 = d.dot(product.1, (U32s(s, unit[step]) ^ flip).1, fields[step][index]);
                    }
                    let scaled = product.signed_to_float() * U32s(s, unit[SCALES + half]).as_float();
                    term += scaled * U32s(s, fields[SCALE][index]).as_float();
                    if coding.affine {
                        term += U32s(s, unit[OFFSETS + half]).as_float()
                            * U32s(s, fields[TOTALS + half][index]).as_float();
                    }
                }
                sum += first_units.lt(count as f32 - index as f32).select(term, 0.0);
            }
            sum.sum()
        },
    )
}
