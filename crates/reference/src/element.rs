//! For each format, the value of element `i` of a block.
//!
//! `d` is the block's scale. A code is centred before it is scaled, and a group's scale is multiplied by `d`
//! first. Algebraically equal forms would differ from ggml in the sign of a zero or for an infinite scale.

use crate::fields::{packed, read_f16, read_f32, signed, split};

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
