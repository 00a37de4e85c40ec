//! Reading and writing memory in ways that plain Rust has no words for.

use bytemuck::Pod;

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

/// The unit of [`Simd::stream`](super::Simd::stream): the most alignment that allocators give unasked.
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C, align(16))]
pub(crate) struct Quad([f32; 4]);

/// Orders streamed stores when it is dropped. Their target must not be touched before then.
pub(crate) struct StreamFence;

impl StreamFence {
    /// `to.copy_from_slice(from)`, with the aligned pieces of `UNIT` bytes, 16 or more, going past the caches.
    #[inline]
    pub fn copy<const UNIT: usize>(&self, from: &[u8], to: &mut [u8]) {
        const { assert!(UNIT.is_multiple_of(16)) };
        #[cfg(target_arch = "x86_64")]
        {
            let (head, rest) = to.split_at_mut(to.as_ptr().align_offset(UNIT).min(to.len()));
            let (quads, tail) = rest.split_at_mut(rest.len() / UNIT * UNIT);
            let (first, rest) = from.split_at(head.len());
            let (middle, last) = rest.split_at(quads.len());
            for (from, to) in middle.chunks_exact(16).zip(quads.chunks_exact_mut(16)) {
                let quad = bytemuck::pod_read_unaligned(from);
                // SAFETY: every x86-64 CPU has SSE, `to` is 16 writable and aligned bytes, and this is a fence.
                unsafe { std::arch::x86_64::_mm_stream_ps(to.as_mut_ptr().cast(), quad) };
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

/// [`Simd::stream`](super::Simd::stream) for a register of AVX or AVX-512. The CPU joins the pieces into whole lines.
///
/// `_mm_stream_ps` is always encoded for SSE, and Intel's CPUs stall on such instructions among wider ones.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx")]
pub(super) fn stream_quads<const N: usize>(quads: [std::arch::x86_64::__m128; N], to: &mut [Quad]) {
    for (to, quad) in to[..N].iter_mut().zip(quads) {
        // SAFETY: `to` is 16 writable and aligned bytes, and the caller holds a fence.
        unsafe {
            std::arch::asm!("vmovntps [{}], {}", in(reg) to, in(xmm_reg) quad, options(nostack, preserves_flags));
        }
    }
}

/// The starts of `N` rows, `stride` bytes apart, for the price of one bounds check.
#[inline(always)]
pub(super) fn gather<T: Pod, const N: usize>(rows: &[u8], stride: usize) -> [T; N] {
    assert!(stride <= usize::MAX / (2 * N) && (N - 1) * stride + size_of::<T>() <= rows.len());
    let mut starts = [T::zeroed(); N];
    for (row, start) in starts.iter_mut().enumerate() {
        // SAFETY: even the last row was just found to be within `rows`, and any bytes are a `T`.
        *start = unsafe { rows.as_ptr().add(row * stride).cast::<T>().read_unaligned() };
    }
    starts
}
