//! Decoding, against ggml's recorded output.

mod common;

use blockquant_reference::{Format, dequantize_blocks, dequantize_q4_km_block};
use common::inputs::{hash_floats, random_bytes};

const GGML: &str = include_str!("../../kernels/tests/fixtures/ggml.txt");

fn decode(format: Format, bytes: &[u8]) -> Vec<f32> {
    let blocks = bytes.len() / format.block_bytes();
    dequantize_blocks(format, bytes, blocks, format.block_len()).unwrap().into_data()
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn random_bytes_decode_to_ggmls_bits() {
    // ggml has no dequantizer for these two.
    for &format in Format::ALL.iter().filter(|format| ![Format::F32, Format::Q8_1].contains(format)) {
        let bytes = random_bytes((1 << 18) / format.block_len() * format.block_bytes());
        let line = format!("decode {format} {}", hash_floats(&decode(format, &bytes)));
        assert!(GGML.lines().any(|recorded| recorded == line), "ggml did not record {line}");
    }
}

#[test]
fn q8_1_decodes_like_q8_0() {
    let with_sums = random_bytes(36 * 99);
    let without = Vec::from_iter(with_sums.chunks(36).flat_map(|block| [&block[..2], &block[4..]].concat()));
    assert_eq!(hash_floats(&decode(Format::Q8_1, &with_sums)), hash_floats(&decode(Format::Q8_0, &without)));
}

#[test]
fn f32_and_bf16_keep_every_bit() {
    // 1.5, negative zero, a subnormal and a signalling NaN.
    let words = [0x3fc0_0000u32, 0x8000_0000, 0x0001_0000, 0x7f81_0000];
    assert_eq!(bits(&decode(Format::F32, words.map(u32::to_le_bytes).as_flattened())), words);
    let halves = words.map(|word| ((word >> 16) as u16).to_le_bytes());
    assert_eq!(bits(&decode(Format::BF16, halves.as_flattened())), words);
}

#[test]
fn q4_0_has_the_low_nibbles_first_and_signed_zeros() {
    let minus_two = [0x00, 0xc0];
    let block = [&minus_two[..], &[0xb8; 16]].concat();
    assert_eq!(bits(&decode(Format::Q4_0, &block)), bits(&[[-0.0; 16], [-6.0; 16]].concat()));
}

#[test]
fn rows_hold_consecutive_blocks() {
    for &format in Format::ALL {
        let (bytes, k) = (random_bytes(6 * format.block_bytes()), 2 * format.block_len());
        let rows = dequantize_blocks(format, &bytes, 3, k).unwrap();
        let blocks =
            Vec::from_iter(bytes.chunks(format.block_bytes()).flat_map(|block| decode(format, block)));
        assert_eq!(rows.shape(), [3, k]);
        assert_eq!(hash_floats(rows.data()), hash_floats(&blocks), "{format}");
    }
}

#[test]
fn a_q4_km_block_is_a_q4_k_block() {
    let block = random_bytes(144);
    assert_eq!(bits(&dequantize_q4_km_block(&block).unwrap()), bits(&decode(Format::Q4_K, &block)));
}

#[test]
fn formats_have_ggmls_type_codes() {
    let found = Vec::from_iter((0..256).filter_map(Format::from_code));
    assert_eq!(found, Format::ALL);
    assert_eq!(
        Vec::from_iter(found.iter().map(|format| format!("{format}={}", format.code()))).join(" "),
        "F32=0 F16=1 Q4_0=2 Q4_1=3 Q5_0=6 Q5_1=7 Q8_0=8 Q8_1=9 \
         Q2_K=10 Q3_K=11 Q4_K=12 Q5_K=13 Q6_K=14 Q8_K=15 IQ2_XXS=16 IQ2_XS=17 IQ3_XXS=18 IQ1_S=19 IQ4_NL=20 \
         IQ3_S=21 IQ2_S=22 IQ4_XS=23 IQ1_M=29 BF16=30 TQ1_0=34 TQ2_0=35 MXFP4=39 NVFP4=40 Q1_0=41 Q2_0=42 F8_E4M3=43"
    );
}
