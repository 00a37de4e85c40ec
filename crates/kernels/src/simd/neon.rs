//! NEON on AArch64: 4 lanes.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::helpers::{enter_with, primitives, shuffle_rows, transpose_quads};
use super::memory::gather;
use super::{Dot, MAX_LANES, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Neon(());

impl Neon {
    pub(super) fn detect() -> Option<Self> {
        cfg!(target_feature = "neon").then_some(Self(()))
    }

    primitives! {
        interleave(a: Floats, b: Floats) -> (Floats, Floats) = (vzip1q_f32(a, b), vzip2q_f32(a, b));
    }
}

type Floats = float32x4_t;
type Ints = uint32x4_t;

impl Simd for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    type Floats = Floats;
    type Ints = Ints;
    type Halves = uint16x4_t;
    type Bytes = u32;
    type Mask = Ints;

    #[inline]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    primitives! {
        broadcast(bits: u32) -> Ints = vdupq_n_u32(bits);
        add(a: Floats, b: Floats) -> Floats = vaddq_f32(a, b);
        sub(a: Floats, b: Floats) -> Floats = vsubq_f32(a, b);
        mul(a: Floats, b: Floats) -> Floats = vmulq_f32(a, b);
        div(a: Floats, b: Floats) -> Floats = vdivq_f32(a, b);
        sqrt(a: Floats) -> Floats = vsqrtq_f32(a);
        mul_add(a: Floats, b: Floats, c: Floats) -> Floats = vfmaq_f32(c, a, b);
        // Not `fmin` and `fmax`, which treat NaN and signed zeros differently.
        min(a: Floats, b: Floats) -> Floats = vbslq_f32(vcltq_f32(a, b), a, b);
        max(a: Floats, b: Floats) -> Floats = vbslq_f32(vcgtq_f32(a, b), a, b);
        round(a: Floats) -> Floats = vrndnq_f32(a);
        sum(a: Floats) -> f32 = vaddv_f32(vadd_f32(vget_low_f32(a), vget_high_f32(a)));
        less(a: Floats, b: Floats) -> Ints = vcltq_f32(a, b);
        equal(a: Floats, b: Floats) -> Ints = vceqq_f32(a, b);
        both(a: Ints, b: Ints) -> Ints = vandq_u32(a, b);
        invert(a: Ints) -> Ints = vmvnq_u32(a);
        any(a: Ints) -> bool = vmaxvq_u32(a) != 0;
        select(mask: Ints, yes: Floats, no: Floats) -> Floats = vbslq_f32(mask, yes, no);
        and(a: Ints, b: Ints) -> Ints = vandq_u32(a, b);
        or(a: Ints, b: Ints) -> Ints = vorrq_u32(a, b);
        xor(a: Ints, b: Ints) -> Ints = veorq_u32(a, b);
        wrapping_add(a: Ints, b: Ints) -> Ints = vaddq_u32(a, b);
        wrapping_mul(a: Ints, b: Ints) -> Ints = vmulq_u32(a, b);
        shift_left(a: Ints, counts: Ints) -> Ints = vshlq_u32(a, vreinterpretq_s32_u32(counts));
        shift_right(a: Ints, counts: Ints) -> Ints = vshlq_u32(a, vnegq_s32(vreinterpretq_s32_u32(counts)));
        shift_right_signed(a: Ints, counts: Ints) -> Ints = cast(vshlq_s32(cast(a), vnegq_s32(cast(counts))));
        truncate(a: Floats) -> Ints = vreinterpretq_u32_s32(vcvtq_s32_f32(a));
        signed_to_float(a: Ints) -> Floats = vcvtq_f32_s32(vreinterpretq_s32_u32(a));
        widen_u8(a: u32) -> Ints = vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(a.into()))));
        widen_i8(a: u32) -> Ints =
            vreinterpretq_u32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(a.into())))));
        widen_u16(a: uint16x4_t) -> Ints = vmovl_u16(a);
        narrow_u16(a: Ints) -> uint16x4_t = vmovn_u32(a);
        widen_f16(a: uint16x4_t) -> Floats = vcvt_f32_f16(vreinterpret_f16_u16(a));
        lookup(table: &[f32; 16], indices: Ints) -> Floats = {
            let [a, b, c, d] = cast(*table);
            let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), indices, 0x0404_0404);
            cast(vqtbl4q_u8(uint8x16x4_t(a, b, c, d), cast(bytes)))
        };
        shuffle_bytes(table: [u8; 16], indices: Ints) -> Ints = cast(vqtbl1q_u8(cast(table), cast(indices)));
        narrow_f16(a: Floats) -> uint16x4_t = vreinterpret_u16_f16(vcvt_f16_f32(a));
    }

    #[inline(always)]
    fn transpose(self, rows: &mut [Floats; MAX_LANES]) {
        for _ in 0..2 {
            shuffle_rows(
                rows,
                4,
                #[inline(always)]
                |a, b| self.interleave(a, b),
            );
        }
    }

    #[inline(always)]
    fn columns(self, rows: &[u8], stride: usize) -> [Ints; 8] {
        let rows: [[Floats; 2]; 4] = gather(rows, stride);
        cast([0, 1].map(|half| transpose_quads(rows.map(|row| row[half]), |a, b| self.interleave(a, b))))
    }
}

/// NEON without the dot product extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NeonPairs(Neon);

impl Dot for NeonPairs {
    type Simd = Neon;

    fn detect() -> Option<Self> {
        Neon::detect().map(Self)
    }

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    primitives! {
        // A pair of products is at most 2 · 128 · 127, which fits an `i16`.
        dot(sums: Ints, codes: Ints, bytes: Ints) -> Ints = {
            let (codes, bytes) = (cast(codes), cast(bytes));
            let low = vmull_s8(vget_low_s8(codes), vget_low_s8(bytes));
            cast(vpadalq_s16(cast(sums), vpaddq_s16(low, vmull_high_s8(codes, bytes))))
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NeonDot(Neon);

impl Dot for NeonDot {
    type Simd = Neon;

    fn detect() -> Option<Self> {
        Neon::detect().filter(|_| std::arch::is_aarch64_feature_detected!("dotprod")).map(Self)
    }

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    enter_with!("dotprod");

    primitives! {
        dot(sums: Ints, codes: Ints, bytes: Ints) -> Ints = sdot(sums, codes, bytes);
    }
}

/// The intrinsic for this is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: Ints, a: Ints, b: Ints) -> Ints {
    // SAFETY: the instruction is enabled, and touches only these registers.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
