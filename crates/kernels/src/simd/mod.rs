//! The instruction-set layer: a few register operations, implemented once for each set.
//!
//! Every function between [`Simd::enter`] and a primitive must be `#[inline(always)]`, closures
//! included. One that is not is compiled without the set's features, and each primitive in it
//! becomes a call. That is why kernels use plain `for` loops where an iterator adapter would do.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod dot;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod helpers;
mod isa;
mod memory;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod self_check;
mod table;
mod vector;

use bytemuck::Pod;

pub(crate) use dot::{Dot, Fma, Ints, Singles};
pub use isa::Isa;
pub(crate) use isa::{DotKernel, Kernel};
pub(crate) use memory::{Quad, STREAM_FROM, StreamFence, prefetch};
pub(crate) use table::HalfTable;
pub(crate) use vector::{F32s, Mask, U32s};

/// The most lanes that any set has.
pub(crate) const MAX_LANES: usize = 16;

/// Adding this rounds a float to an integer, and leaves that in its lowest bits.
pub(crate) const ROUNDER: f32 = (3 << 22) as f32;

/// An instruction set. Holding a value of the type proves that this CPU has it.
///
/// Within its stated domain each primitive gives the same bits on every set, NaN payloads aside.
pub(crate) trait Simd: Copy + Sync + 'static {
    /// How many 32-bit lanes a register has.
    const LANES: usize;
    /// How many registers there are, which decides the size of a product's tiles.
    const REGISTERS: usize;
    /// Whether [`Simd::mul_add`] is sure to be one instruction.
    const FUSES: bool = true;
    type Floats: Pod;
    type Ints: Pod;
    /// Sixteen bits for each lane.
    type Halves: Pod;
    /// Eight bits for each lane.
    type Bytes: Pod;
    type Mask: Copy;

    /// Runs an `#[inline(always)]` closure in a function that is compiled for this set.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn broadcast(self, bits: u32) -> Self::Ints;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sqrt(self, a: Self::Floats) -> Self::Floats;
    /// `a * b + c` with one rounding.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// `if a < b { a } else { b }`: a tie or a NaN gives `b`.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `if a > b { a } else { b }`: a tie or a NaN gives `b`.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// The nearest integer, ties to even, for magnitudes below 2^22.
    fn round(self, a: Self::Floats) -> Self::Floats;

    fn less(self, a: Self::Floats, b: Self::Floats) -> Self::Mask;
    fn equal(self, a: Self::Floats, b: Self::Floats) -> Self::Mask;
    fn both(self, a: Self::Mask, b: Self::Mask) -> Self::Mask;
    fn invert(self, a: Self::Mask) -> Self::Mask;
    fn any(self, a: Self::Mask) -> bool;
    fn select(self, mask: Self::Mask, yes: Self::Floats, no: Self::Floats) -> Self::Floats;

    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn wrapping_add(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn wrapping_mul(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Shifts each lane by its own count, which is below 32.
    fn shift_left(self, a: Self::Ints, counts: Self::Ints) -> Self::Ints;
    fn shift_right(self, a: Self::Ints, counts: Self::Ints) -> Self::Ints;
    fn shift_right_signed(self, a: Self::Ints, counts: Self::Ints) -> Self::Ints;

    /// Drops the fraction of values that fit an `i32`.
    fn truncate(self, a: Self::Floats) -> Self::Ints;
    fn signed_to_float(self, a: Self::Ints) -> Self::Floats;
    fn widen_u8(self, a: Self::Bytes) -> Self::Ints;
    fn widen_i8(self, a: Self::Bytes) -> Self::Ints;
    fn widen_u16(self, a: Self::Halves) -> Self::Ints;
    /// Narrows values that fit a `u16`.
    fn narrow_u16(self, a: Self::Ints) -> Self::Halves;
    fn widen_f16(self, a: Self::Halves) -> Self::Floats;
    /// Rounds to the nearest `f16`, ties to even.
    fn narrow_f16(self, a: Self::Floats) -> Self::Halves;

    /// The entry for each index, which is below 16.
    fn lookup(self, table: &[f32; 16], indices: Self::Ints) -> Self::Floats;
    /// Replaces each byte, which is below 16, with its entry.
    fn shuffle_bytes(self, table: [u8; 16], indices: Self::Ints) -> Self::Ints;

    /// Replaces each sixteen bits with their entry.
    #[inline(always)]
    fn lookup_halves(self, table: &HalfTable, indices: &mut [Self::Ints; 16]) {
        table.one_by_one(bytemuck::cast_slice_mut(indices));
    }

    /// Adds the upper half of the lanes to the lower, until one is left.
    fn sum(self, a: Self::Floats) -> f32;

    /// Transposes the square that the first `LANES` registers form.
    fn transpose(self, rows: &mut [Self::Floats; MAX_LANES]);

    /// The first eight words of `LANES` rows that start `stride` bytes apart, with a row in each lane.
    fn columns(self, rows: &[u8], stride: usize) -> [Self::Ints; 8];

    /// Writes a register to the start of `to`, past the caches where the set can.
    #[inline(always)]
    fn stream(self, a: Self::Floats, to: &mut [Quad], _: &StreamFence) {
        F32s(self, a).store(bytemuck::cast_slice_mut(to));
    }
}
