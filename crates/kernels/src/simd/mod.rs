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
mod isa;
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

/// Hints that the byte at `address`, which need not be valid, will soon be read.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 CPU has this instruction, and it never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

/// From this many bytes on, an output would not stay in the caches. Streaming it past them saves reading
/// each line from memory only to overwrite it.
pub(crate) const STREAM_FROM: usize = 16 << 20;

/// The unit of [`Simd::stream`]: the most alignment that allocators give unasked.
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C, align(16))]
pub(crate) struct Quad([f32; 4]);

/// Orders streamed stores when it is dropped. Their target must not be touched before then.
pub(crate) struct StreamFence;

impl StreamFence {
    /// `to.copy_from_slice(from)`, with the aligned pieces of `UNIT` bytes, 16 or more, going past the caches.
    #[inline]
    pub fn copy<const UNIT: usize>(&self, from: &[u8], to: &mut [u8]) {
        #[cfg(target_arch = "x86_64")]
        {
            let (head, rest) = to.split_at_mut(to.as_ptr().align_offset(UNIT).min(to.len()));
            let (quads, tail) = rest.split_at_mut(rest.len() / UNIT * UNIT);
            let (first, rest) = from.split_at(head.len());
            let (middle, last) = rest.split_at(quads.len());
            for (from, to) in middle.chunks_exact(16).zip(quads.chunks_exact_mut(16)) {
                stream_quads::<1>(bytemuck::pod_read_unaligned(from), bytemuck::cast_slice_mut(to));
            }
            for (from, to) in [(first, head), (last, tail)].into_iter().filter(|(from, _)| !from.is_empty()) {
                to.copy_from_slice(from);
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        to.copy_from_slice(from);
    }
}

impl Drop for StreamFence {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has SSE.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

/// [`Simd::stream`] for any x86 register. The CPU joins the pieces into whole cache lines.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn stream_quads<const N: usize>(quads: [std::arch::x86_64::__m128; N], to: &mut [Quad]) {
    for (to, quad) in to[..N].iter_mut().zip(quads) {
        // SAFETY: every x86-64 CPU has SSE, `to` is 16 writable and aligned bytes, and the caller holds
        // a fence.
        unsafe { std::arch::x86_64::_mm_stream_ps(to.0.as_mut_ptr(), quad) };
    }
}

/// Implements primitives whose bodies are register intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! primitives {
    ($($name:ident($($arg:ident: $type:ty),*) -> $output:ty = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name(self, $($arg: $type),*) -> $output {
            // SAFETY: `self` proves that the CPU has these instructions, and none touches memory.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use primitives;

/// The starts of `N` rows, `stride` bytes apart, for the price of one bounds check.
#[inline(always)]
fn gather<T: Pod, const N: usize>(rows: &[u8], stride: usize) -> [T; N] {
    assert!(stride <= usize::MAX / (2 * N) && (N - 1) * stride + size_of::<T>() <= rows.len());
    let mut starts = [T::zeroed(); N];
    for (row, start) in starts.iter_mut().enumerate() {
        // SAFETY: even the last row was just found to be within `rows`, and any bytes are a `T`.
        *start = unsafe { rows.as_ptr().add(row * stride).cast::<T>().read_unaligned() };
    }
    starts
}

/// Transposes each square of four words by four that these registers form, given `zip`, which
/// interleaves the words of two registers within each 16 bytes.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn transpose_quads<V: Copy>([a, b, c, d]: [V; 4], zip: impl Fn(V, V) -> (V, V)) -> [V; 4] {
    let (ac, bd) = (zip(a, c), zip(b, d));
    let (low, high) = (zip(ac.0, bd.0), zip(ac.1, bd.1));
    [low.0, low.1, high.0, high.1]
}

/// Implements `enter` for a set with these target features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! enter_with {
    ($($feature:tt),*) => {
        #[inline(always)]
        fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
            $(#[target_feature(enable = $feature)])*
            fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
                kernel()
            }
            // SAFETY: `self` exists only where `detect` found these features.
            unsafe { enabled(kernel) }
        }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use enter_with;

/// One round of a transposition: rows `i` and `i + lanes / 2` are mixed into rows `2i` and `2i + 1`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn shuffle_rows<V: Copy>(rows: &mut [V; MAX_LANES], lanes: usize, mix: impl Fn(V, V) -> (V, V)) {
    let old = *rows;
    for i in 0..lanes / 2 {
        (rows[2 * i], rows[2 * i + 1]) = mix(old[i], old[i + lanes / 2]);
    }
}
