//! AVX-512: 16 lanes.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::helpers::{enter_with, primitives, shuffle_rows, transpose_quads};
use super::memory::{gather, stream_quads};
use super::{Dot, Fma, HalfTable, MAX_LANES, Quad, Simd, StreamFence};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        super::avx2::Avx2::detect().and(present.then_some(Self(())))
    }

    primitives! {
        interleave(a: __m512, b: __m512) -> (__m512, __m512) = {
            let low = cast([0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23]);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            (_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b))
        };
        zip(a: __m512i, b: __m512i) -> (__m512i, __m512i) =
            (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
        join(low: __m256i, high: __m256i) -> __m512i = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high);
        unzip_quads(a: __m512i, b: __m512i) -> (__m512i, __m512i) =
            (_mm512_shuffle_i32x4::<0x88>(a, b), _mm512_shuffle_i32x4::<0xdd>(a, b));
    }

    /// Words 0 to 3 and 4 to 7 of four rows, then the same of four more.
    #[inline(always)]
    fn eight_rows(self, r: &[__m256i]) -> [__m512i; 4] {
        transpose_quads(
            [self.join(r[0], r[4]), self.join(r[1], r[5]), self.join(r[2], r[6]), self.join(r[3], r[7])],
            #[inline(always)]
            |a, b| self.zip(a, b),
        )
    }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Floats = __m512;
    type Ints = __m512i;
    type Halves = __m256i;
    type Bytes = __m128i;
    type Mask = __mmask16;

    enter_with!("avx512f", "avx512bw", "avx512dq", "avx512vl");

    primitives! {
        broadcast(bits: u32) -> __m512i = _mm512_set1_epi32(bits as i32);
        add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        sqrt(a: __m512) -> __m512 = _mm512_sqrt_ps(a);
        mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        round(a: __m512) -> __m512 = _mm512_roundscale_ps::<_MM_FROUND_NO_EXC>(a);
        sum(a: __m512) -> f32 = super::avx2::sum(_mm256_add_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps::<1>(a)));
        less(a: __m512, b: __m512) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b);
        equal(a: __m512, b: __m512) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b);
        both(a: __mmask16, b: __mmask16) -> __mmask16 = a & b;
        invert(a: __mmask16) -> __mmask16 = !a;
        any(a: __mmask16) -> bool = a != 0;
        select(mask: __mmask16, yes: __m512, no: __m512) -> __m512 = _mm512_mask_blend_ps(mask, no, yes);
        and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
        or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
        xor(a: __m512i, b: __m512i) -> __m512i = _mm512_xor_si512(a, b);
        wrapping_add(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        wrapping_mul(a: __m512i, b: __m512i) -> __m512i = _mm512_mullo_epi32(a, b);
        shift_left(a: __m512i, counts: __m512i) -> __m512i = _mm512_sllv_epi32(a, counts);
        shift_right(a: __m512i, counts: __m512i) -> __m512i = _mm512_srlv_epi32(a, counts);
        shift_right_signed(a: __m512i, counts: __m512i) -> __m512i = _mm512_srav_epi32(a, counts);
        truncate(a: __m512) -> __m512i = _mm512_cvttps_epi32(a);
        signed_to_float(a: __m512i) -> __m512 = _mm512_cvtepi32_ps(a);
        widen_u8(a: __m128i) -> __m512i = _mm512_cvtepu8_epi32(a);
        widen_i8(a: __m128i) -> __m512i = _mm512_cvtepi8_epi32(a);
        widen_u16(a: __m256i) -> __m512i = _mm512_cvtepu16_epi32(a);
        narrow_u16(a: __m512i) -> __m256i = _mm512_cvtepi32_epi16(a);
        widen_f16(a: __m256i) -> __m512 = _mm512_cvtph_ps(a);
        narrow_f16(a: __m512) -> __m256i = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a);
        lookup(table: &[f32; 16], indices: __m512i) -> __m512 = _mm512_permutexvar_ps(indices, cast(*table));
        shuffle_bytes(table: [u8; 16], indices: __m512i) -> __m512i = _mm512_shuffle_epi8(cast([table; 4]), indices);
    }

    #[inline(always)]
    fn lookup_halves(self, table: &HalfTable, indices: &mut [__m512i; 16]) {
        if is_x86_feature_detected!("avx512vbmi") {
            // SAFETY: that was just detected, and `self` proves the rest.
            unsafe { table.by_permutations(indices) }
        } else {
            table.one_by_one(bytemuck::cast_slice_mut(indices));
        }
    }

    #[inline(always)]
    fn transpose(self, rows: &mut [__m512; MAX_LANES]) {
        for _ in 0..4 {
            shuffle_rows(
                rows,
                16,
                #[inline(always)]
                |a, b| self.interleave(a, b),
            );
        }
    }

    #[inline(always)]
    fn columns(self, rows: &[u8], stride: usize) -> [__m512i; 8] {
        let rows: [__m256i; 16] = gather(rows, stride);
        let (upper, lower) = (self.eight_rows(&rows[..8]), self.eight_rows(&rows[8..]));
        let mut columns = [upper[0]; 8];
        for word in 0..4 {
            (columns[word], columns[word + 4]) = self.unzip_quads(upper[word], lower[word]);
        }
        columns
    }

    #[inline(always)]
    fn stream(self, a: __m512, to: &mut [Quad], _: &StreamFence) {
        // SAFETY: `self` proves that the CPU has AVX.
        unsafe { stream_quads::<4>(cast(a), to) };
    }
}

/// The AVX-512 of CPUs from before VNNI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx512Pairs(Avx512);

impl Dot for Avx512Pairs {
    type Simd = Avx512;
    const NARROW: bool = true;

    fn detect() -> Option<Self> {
        Avx512::detect().map(Self)
    }

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    primitives! {
        dot(sums: __m512i, codes: __m512i, bytes: __m512i) -> __m512i = {
            let signed = _mm512_mask_sub_epi8(bytes, _mm512_movepi8_mask(codes), _mm512_setzero_si512(), bytes);
            let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(codes), signed);
            _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
        };
        narrow_dot(sums: __m512i, codes: __m512i, bytes: __m512i) -> __m512i =
            _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, bytes));
        widen_sums(sums: __m512i) -> __m512i = _mm512_madd_epi16(sums, _mm512_set1_epi16(1));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx512Vnni(Avx512);

impl Dot for Avx512Vnni {
    type Simd = Avx512;
    const UNSIGNED: bool = true;

    fn detect() -> Option<Self> {
        Avx512::detect().filter(|_| is_x86_feature_detected!("avx512vnni")).map(Self)
    }

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    enter_with!("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni");

    primitives! {
        dot(sums: __m512i, codes: __m512i, bytes: __m512i) -> __m512i = _mm512_dpbusd_epi32(sums, codes, bytes);
    }

    fn bf16_pairs(self) -> Option<impl Fma<Simd = Avx512>> {
        is_x86_feature_detected!("avx512bf16").then_some(Avx512Bf16(self.0))
    }
}

#[derive(Clone, Copy)]
struct Avx512Bf16(Avx512);

impl Fma for Avx512Bf16 {
    type Simd = Avx512;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    enter_with!("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512bf16");

    primitives! {
        fma(a: __m512, b: __m512, sums: __m512) -> __m512 = _mm512_dpbf16_ps(sums, cast(a), cast(b));
    }
}
