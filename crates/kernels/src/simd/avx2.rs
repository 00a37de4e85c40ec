//! AVX2 with FMA and F16C: 8 lanes.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::helpers::{enter_with, primitives, shuffle_rows, transpose_quads};
use super::memory::{gather, stream_quads};
use super::{Dot, MAX_LANES, Quad, Simd, StreamFence};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }

    primitives! {
        interleave_halves(a: __m256, b: __m256) -> (__m256, __m256) =
            (_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b));
        join(low: __m128, high: __m128) -> __m256 = _mm256_set_m128(high, low);
        interleave_within_halves(a: __m256, b: __m256) -> (__m256, __m256) =
            (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    }

    /// Four of the eight columns.
    #[inline(always)]
    fn four_columns(self, r: &[[__m128; 2]; 8], half: usize) -> [__m256; 4] {
        let mut joined = [cast([0u32; 8]); 4];
        for (row, joined) in joined.iter_mut().enumerate() {
            *joined = self.join(r[row][half], r[row + 4][half]);
        }
        transpose_quads(
            joined,
            #[inline(always)]
            |a, b| self.interleave_within_halves(a, b),
        )
    }
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    type Floats = __m256;
    type Ints = __m256i;
    type Halves = __m128i;
    type Bytes = i64;
    type Mask = __m256;

    enter_with!("avx2", "fma", "f16c");

    primitives! {
        broadcast(bits: u32) -> __m256i = _mm256_set1_epi32(bits as i32);
        add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        sqrt(a: __m256) -> __m256 = _mm256_sqrt_ps(a);
        mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        round(a: __m256) -> __m256 = _mm256_round_ps::<_MM_FROUND_NO_EXC>(a);
        sum(a: __m256) -> f32 = sum(a);
        less(a: __m256, b: __m256) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(a, b);
        equal(a: __m256, b: __m256) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b);
        both(a: __m256, b: __m256) -> __m256 = _mm256_and_ps(a, b);
        invert(a: __m256) -> __m256 = _mm256_xor_ps(a, cast([u32::MAX; 8]));
        any(a: __m256) -> bool = _mm256_movemask_ps(a) != 0;
        select(mask: __m256, yes: __m256, no: __m256) -> __m256 = _mm256_blendv_ps(no, yes, mask);
        and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        xor(a: __m256i, b: __m256i) -> __m256i = _mm256_xor_si256(a, b);
        wrapping_add(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        wrapping_mul(a: __m256i, b: __m256i) -> __m256i = _mm256_mullo_epi32(a, b);
        shift_left(a: __m256i, counts: __m256i) -> __m256i = _mm256_sllv_epi32(a, counts);
        shift_right(a: __m256i, counts: __m256i) -> __m256i = _mm256_srlv_epi32(a, counts);
        shift_right_signed(a: __m256i, counts: __m256i) -> __m256i = _mm256_srav_epi32(a, counts);
        truncate(a: __m256) -> __m256i = _mm256_cvttps_epi32(a);
        signed_to_float(a: __m256i) -> __m256 = _mm256_cvtepi32_ps(a);
        widen_u8(a: i64) -> __m256i = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(a));
        widen_i8(a: i64) -> __m256i = _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(a));
        widen_u16(a: __m128i) -> __m256i = _mm256_cvtepu16_epi32(a);
        narrow_u16(a: __m256i) -> __m128i =
            _mm_packus_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256::<1>(a));
        widen_f16(a: __m128i) -> __m256 = _mm256_cvtph_ps(a);
        narrow_f16(a: __m256) -> __m128i = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a);
        lookup(table: &[f32; 16], indices: __m256i) -> __m256 = {
            let [low, high] = cast(*table);
            let (low, high) = (_mm256_permutevar8x32_ps(low, indices), _mm256_permutevar8x32_ps(high, indices));
            _mm256_blendv_ps(low, high, cast(_mm256_slli_epi32::<28>(indices)))
        };
        shuffle_bytes(table: [u8; 16], indices: __m256i) -> __m256i = _mm256_shuffle_epi8(cast([table; 2]), indices);
    }

    #[inline(always)]
    fn transpose(self, rows: &mut [__m256; MAX_LANES]) {
        shuffle_rows(
            rows,
            8,
            #[inline(always)]
            |a, b| self.interleave_halves(a, b),
        );
        for _ in 0..2 {
            shuffle_rows(
                rows,
                8,
                #[inline(always)]
                |a, b| self.interleave_within_halves(a, b),
            );
        }
    }

    #[inline(always)]
    fn columns(self, rows: &[u8], stride: usize) -> [__m256i; 8] {
        let rows = gather(rows, stride);
        cast([self.four_columns(&rows, 0), self.four_columns(&rows, 1)])
    }

    #[inline(always)]
    fn stream(self, a: __m256, to: &mut [Quad], _: &StreamFence) {
        // SAFETY: `self` proves that the CPU has AVX.
        unsafe { stream_quads::<2>(cast(a), to) };
    }
}

#[inline]
#[target_feature(enable = "avx")]
pub(super) fn sum(a: __m256) -> f32 {
    let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}

/// Keeps the optimizer from regrouping a chain of sums, after which a tile no longer fits the registers.
#[inline]
#[target_feature(enable = "avx")]
fn settled(mut sums: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

/// AVX2 without VNNI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx2Pairs(Avx2);

impl Dot for Avx2Pairs {
    type Simd = Avx2;
    const NARROW: bool = true;

    fn detect() -> Option<Self> {
        Avx2::detect().map(Self)
    }

    #[inline(always)]
    fn simd(self) -> Avx2 {
        self.0
    }

    primitives! {
        // `maddubs` wants one side unsigned, so the codes' signs move over. 2 · 128 · 127 does not saturate.
        dot(sums: __m256i, codes: __m256i, bytes: __m256i) -> __m256i = {
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(bytes, codes));
            settled(_mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
        };
        narrow_dot(sums: __m256i, codes: __m256i, bytes: __m256i) -> __m256i =
            settled(_mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, bytes)));
        widen_sums(sums: __m256i) -> __m256i = _mm256_madd_epi16(sums, _mm256_set1_epi16(1));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AvxVnni(Avx2);

impl Dot for AvxVnni {
    type Simd = Avx2;
    const UNSIGNED: bool = true;

    fn detect() -> Option<Self> {
        Avx2::detect().filter(|_| is_x86_feature_detected!("avxvnni")).map(Self)
    }

    #[inline(always)]
    fn simd(self) -> Avx2 {
        self.0
    }

    enter_with!("avx2", "fma", "f16c", "avxvnni");

    primitives! {
        dot(sums: __m256i, codes: __m256i, bytes: __m256i) -> __m256i =
            _mm256_dpbusd_avx_epi32(sums, codes, bytes);
    }
}
