//! For each format, the value of element `i` of a block.
//!
//! `d` is the block's scale. A code is centred before it is scaled, and a group's scale is multiplied by `d`
//! first unless the products are exact. Algebraically equal forms would differ from ggml in the sign of a zero or
//! for an infinite scale.

use crate::codebooks;
use crate::fields::{bits, packed, read_f16, read_f32, signed, split};

pub fn float32(block: &[u8], _: usize) -> f32 {
    read_f32(block)
}

pub fn float16(block: &[u8], _: usize) -> f32 {
    read_f16(block)
}

/// The upper half of an `f32`. `bf16::to_f32` would quiet a signalling NaN, which ggml keeps.
pub fn bfloat16(block: &[u8], _: usize) -> f32 {
    read_f32(&[0, 0, block[0], block[1]])
}

pub fn q4_0(block: &[u8], i: usize) -> f32 {
    let [d, codes] = split(block, [2, 16]);
    read_f16(d) * centred(packed::<4>(codes, 16, i), 8)
}

pub fn q4_1(block: &[u8], i: usize) -> f32 {
    let [d, min, codes] = split(block, [2, 2, 16]);
    read_f16(d) * f32::from(packed::<4>(codes, 16, i)) + read_f16(min)
}

pub fn q5_0(block: &[u8], i: usize) -> f32 {
    let [d, high, low] = split(block, [2, 4, 16]);
    read_f16(d) * centred(q5_code(high, low, i), 16)
}

pub fn q5_1(block: &[u8], i: usize) -> f32 {
    let [d, min, high, low] = split(block, [2, 2, 4, 16]);
    read_f16(d) * f32::from(q5_code(high, low, i)) + read_f16(min)
}

pub fn q8_0(block: &[u8], i: usize) -> f32 {
    let [d, codes] = split(block, [2, 32]);
    read_f16(d) * signed(codes, i)
}

/// ggml never decodes this format. The sum is only for its dot products.
pub fn q8_1(block: &[u8], i: usize) -> f32 {
    let [d, _sum, codes] = split(block, [2, 2, 32]);
    read_f16(d) * signed(codes, i)
}

pub fn q2_k(block: &[u8], i: usize) -> f32 {
    let [groups, codes, d, dmin] = split(block, [16, 64, 2, 2]);
    let group = groups[i / 16];
    scaled_less_min(d, dmin, [group & 15, group >> 4], packed::<2>(codes, 32, i))
}

pub fn q3_k(block: &[u8], i: usize) -> f32 {
    let [high, low, scales_low, scales_high, d] = split(block, [32, 64, 8, 4, 2]);
    let scale = packed::<2>(scales_high, 4, i / 16) << 4 | packed::<4>(scales_low, 8, i / 16);
    let code = packed::<1>(high, 32, i) << 2 | packed::<2>(low, 32, i);
    read_f16(d) * centred(scale, 32) * centred(code, 4)
}

pub fn q4_k(block: &[u8], i: usize) -> f32 {
    let [d, dmin, groups, codes] = split(block, [2, 2, 12, 128]);
    scaled_less_min(d, dmin, six_bit_scale_and_min(groups, i / 32), packed::<4>(codes, 32, i))
}

pub fn q5_k(block: &[u8], i: usize) -> f32 {
    let [d, dmin, groups, high, low] = split(block, [2, 2, 12, 32, 128]);
    let code = packed::<1>(high, 32, i) << 4 | packed::<4>(low, 32, i);
    scaled_less_min(d, dmin, six_bit_scale_and_min(groups, i / 32), code)
}

pub fn q6_k(block: &[u8], i: usize) -> f32 {
    let [low, high, scales, d] = split(block, [128, 64, 16, 2]);
    let code = packed::<2>(high, 32, i) << 4 | packed::<4>(low, 64, i);
    read_f16(d) * signed(scales, i / 16) * centred(code, 32)
}

pub fn q8_k(block: &[u8], i: usize) -> f32 {
    let [d, codes, _sums] = split(block, [4, 256, 32]);
    read_f32(d) * signed(codes, i)
}

pub fn q1_0(block: &[u8], i: usize) -> f32 {
    let [d, signs] = split(block, [2, 16]);
    if bits(signs, i, 1) == 1 { read_f16(d) } else { -read_f16(d) }
}

pub fn q2_0(block: &[u8], i: usize) -> f32 {
    let [d, codes] = split(block, [2, 16]);
    read_f16(d) * centred(packed::<2>(codes, 1, i), 1)
}

pub fn tq2_0(block: &[u8], i: usize) -> f32 {
    let [codes, d] = split(block, [64, 2]);
    read_f16(d) * centred(packed::<2>(codes, 32, i), 1)
}

/// A byte is a fraction of 256, and the codes are its first digits in base 3.
pub fn tq1_0(block: &[u8], i: usize) -> f32 {
    let [first, second, third, d] = split(block, [32, 16, 4, 2]);
    let (run, i) = match i {
        ..160 => (first, i),
        160..240 => (second, i - 160),
        _ => (third, i - 240),
    };
    let digits = u32::from(run[i % run.len()]) * 3u32.pow((i / run.len()) as u32 + 1) / 256;
    read_f16(d) * centred((digits % 3) as u8, 1)
}

pub fn f8_e4m3(block: &[u8], _: usize) -> f32 {
    if block[0] % 128 == 127 { f32::NAN } else { e4m3(block[0]) * sign(block[0] >= 128) }
}

pub fn mxfp4(block: &[u8], i: usize) -> f32 {
    let [exponent, codes] = split(block, [1, 16]);
    (f64::from(e2m1(packed::<4>(codes, 16, i))) * 2f64.powi(i32::from(exponent[0]) - 127)) as f32
}

/// ggml reads a scale of NaN as zero, unless its top bit is set.
pub fn nvfp4(block: &[u8], i: usize) -> f32 {
    let [scales, codes] = split(block, [4, 32]);
    e2m1(packed::<4>(codes, 8, i)) * if scales[i / 16] == 127 { 0.0 } else { e4m3(scales[i / 16]) }
}

pub fn iq4_nl(block: &[u8], i: usize) -> f32 {
    let [d, codes] = split(block, [2, 16]);
    read_f16(d) * uneven(packed::<4>(codes, 16, i))
}

pub fn iq4_xs(block: &[u8], i: usize) -> f32 {
    let [d, high, low, codes] = split(block, [2, 2, 4, 128]);
    let scale = packed::<2>(high, 1, i / 32) << 4 | packed::<4>(low, 1, i / 32);
    read_f16(d) * centred(scale, 32) * uneven(packed::<4>(codes, 16, i))
}

pub fn iq3_s(block: &[u8], i: usize) -> f32 {
    let [d, low, high, signs, scales] = split(block, [2, 64, 8, 32, 4]);
    let point = &codebooks::IQ3_S[bits(high, i / 4, 1) << 8 | usize::from(low[i / 4])];
    read_f16(d) * odd(bits(scales, i / 32 * 4, 4)) * point[i % 4] * sign(bits(signs, i, 1) == 1)
}

pub fn iq3_xxs(block: &[u8], i: usize) -> f32 {
    let [d, indices, groups] = split(block, [2, 64, 32]);
    read_f16(d) / 4.0
        * codebooks::IQ3_XXS[usize::from(indices[i / 4])][i % 4]
        * signed_scale(&groups[i / 32 * 4..], i % 32)
}

pub fn iq2_s(block: &[u8], i: usize) -> f32 {
    let [d, low, signs, high, scales] = split(block, [2, 32, 32, 8, 8]);
    let point = &codebooks::IQ2_S[bits(high, i / 8 * 2, 2) << 8 | usize::from(low[i / 8])];
    read_f16(d) / 8.0 * odd(bits(scales, i / 16 * 4, 4)) * point[i % 8] * sign(bits(signs, i, 1) == 1)
}

pub fn iq2_xs(block: &[u8], i: usize) -> f32 {
    let [d, points, scales] = split(block, [2, 64, 8]);
    let (point, signs) = (&codebooks::IQ2_XS[bits(points, i / 8 * 16, 9)], bits(points, i / 8 * 16 + 9, 7));
    read_f16(d) / 8.0 * odd(bits(scales, i / 16 * 4, 4)) * point[i % 8] * even_sign(signs, i % 8)
}

pub fn iq2_xxs(block: &[u8], i: usize) -> f32 {
    let [d, groups] = split(block, [2, 64]);
    let (group, i) = (&groups[i / 32 * 8..], i % 32);
    read_f16(d) / 8.0 * codebooks::IQ2_XXS[usize::from(group[i / 8])][i % 8] * signed_scale(&group[4..], i)
}

pub fn iq1_s(block: &[u8], i: usize) -> f32 {
    let [d, low, groups] = split(block, [2, 32, 16]);
    let group = &groups[i / 32 * 2..];
    let point = &codebooks::IQ1[bits(group, i % 32 / 8 * 3, 3) << 8 | usize::from(low[i / 8])];
    read_f16(d) * odd(bits(group, 12, 3)) * (point[i % 8] + sign(bits(group, 15, 1) == 1) / 8.0)
}

pub fn iq1_m(block: &[u8], i: usize) -> f32 {
    let [low, high, scales] = split(block, [32, 16, 8]);
    let d: usize = (0..4).map(|piece| bits(scales, 16 * piece + 12, 4) << (4 * piece)).sum();
    let point = &codebooks::IQ1[bits(high, i / 8 * 4, 3) << 8 | usize::from(low[i / 8])];
    let scale = read_f16(&d.to_le_bytes()) * odd(bits(scales, i / 64 * 16 + i % 64 / 16 * 3, 3));
    scale * (point[i % 8] + sign(bits(high, i / 8 * 4 + 3, 1) == 1) / 8.0)
}

fn sign(negative: bool) -> f32 {
    if negative { -1.0 } else { 1.0 }
}

fn odd(scale: usize) -> f32 {
    (2 * scale + 1) as f32
}

/// Seven signs are stored, and the eighth makes the number of negative ones even.
fn even_sign(stored: usize, i: usize) -> f32 {
    sign(if i < 7 { stored >> i & 1 == 1 } else { stored.count_ones() % 2 == 1 })
}

/// From a group's 32 bits of four times seven signs and a scale.
fn signed_scale(group: &[u8], i: usize) -> f32 {
    odd(bits(group, 28, 4)) * even_sign(bits(group, i / 8 * 7, 7), i % 8)
}

fn uneven(code: u8) -> f32 {
    let values: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    values[usize::from(code)].into()
}

/// A 4-bit float. ggml has no negative zero.
fn e2m1(code: u8) -> f32 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code % 8)] * sign(code > 8)
}

/// The magnitude of an 8-bit float.
fn e4m3(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte / 8 % 16), f32::from(byte % 8) / 8.0);
    if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2f32.powi(exponent - 7) }
}

fn centred(code: u8, zero: u8) -> f32 {
    f32::from(code) - f32::from(zero)
}

fn q5_code(high: &[u8], low: &[u8], i: usize) -> u8 {
    packed::<1>(high, 1, i) << 4 | packed::<4>(low, 16, i)
}

/// The value of a code in a group that has its own scale and minimum, in units of `d` and `dmin`.
fn scaled_less_min(d: &[u8], dmin: &[u8], [scale, min]: [u8; 2], code: u8) -> f32 {
    read_f16(d) * f32::from(scale) * f32::from(code) - read_f16(dmin) * f32::from(min)
}

/// Groups 0 to 3 have a byte for each number. Groups 4 to 7 borrow the two spare bits of those bytes, and
/// keep their other four in a nibble.
fn six_bit_scale_and_min(groups: &[u8], group: usize) -> [u8; 2] {
    let [scale, min, nibbles] = split(groups, [4, 4, 4]).map(|field| field[group % 4]);
    if group < 4 {
        [scale & 63, min & 63]
    } else {
        [(scale >> 6) << 4 | nibbles & 15, (min >> 6) << 4 | nibbles >> 4]
    }
}
