//! ggml's direct formulas for 4-bit floats, with two bits of exponent and one of fraction.

use super::statistics::largest;
use crate::encode::Tile;
use crate::formats::F8_E4M3;
use crate::layout::Factor;
use crate::simd::{F32s, Simd, U32s};

/// Twice the value of each code, which makes it whole. The scales are halved to match.
pub(crate) const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The nearest codes. Ties go towards zero, and zero has no sign.
#[inline(always)]
fn round<S: Simd, const N: usize>(x: &[F32s<S>; N], scale: F32s<S>, codes: &mut [F32s<S>; N]) {
    let mut borders = [scale; 7];
    for (border, pair) in borders.iter_mut().zip(DOUBLED.windows(2)) {
        *border = scale.eq(0.0).select(f32::INFINITY, scale * (f32::from(pair[0] + pair[1]) / 2.0));
    }
    for (code, &x) in codes.iter_mut().zip(x) {
        let mut level = F32s::splat(x.0, 0.0);
        for (above, &border) in (1u8..).zip(&borders) {
            x.abs().gt(border).assign(&mut level, f32::from(above));
        }
        *code = (-x).gt(borders[0]).select(level + 8.0, level);
    }
}

/// MXFP4: `d` becomes the stored exponent, which puts the peak between the codes for 4 and 8.
#[inline(always)]
pub(crate) fn by_exponent<S: Simd>(tile: &mut Tile<S, 32, 1>) {
    let peak = largest(&tile.x[0]).bits();
    let next_power = (peak >> 23).signed_to_float() - 126.0;
    // ggml takes the logarithm in `f32`, which just below a power of two rounds up to a whole number.
    let short = (peak & 0x7f_ffff | 0.5f32.to_bits()).as_float() - 1.0;
    let rounds_up = (next_power + short * std::f32::consts::LOG2_E).eq(next_power);
    tile.d = (next_power + rounds_up.select(125.0, 124.0)).max(0.0);
    round(&tile.x[0], Factor::Exponent(tile.d.truncate()).to_floats(), &mut tile.codes[0]);
}

/// The value of NVFP4's scale. ggml reads NaN as zero, and takes no notice of the top bit.
#[inline(always)]
pub(crate) fn small_float<S: Simd>(byte: U32s<S>) -> F32s<S> {
    byte.signed_to_float().eq(127.0).select(0.0, F8_E4M3::magnitude(byte))
}

/// NVFP4: `scales` become the stored bytes, each of which maps a group's peak to about 6.
#[inline(always)]
pub(crate) fn by_small_floats<S: Simd>(tile: &mut Tile<S, 16, 4>) {
    for group in 0..4 {
        let wanted = largest(&tile.x[group]) / 6.0;
        // As in ggml, ties round up, subnormals stay subnormal, and the top exponent always gives 448.
        let bits = F8_E4M3::bits(wanted, (wanted * 512.0 + 0.5).min(7.0), U32s::splat(tile.s, 0x8_0000));
        tile.scales[group] = bits.lt(120.0).select(bits, 126.0);
        round(&tile.x[group], small_float(tile.scales[group].truncate()) * 0.5, &mut tile.codes[group]);
    }
}
