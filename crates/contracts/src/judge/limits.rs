//! What this machine can do at best: the yardsticks for the kernels.
#![allow(unsafe_code)]

use std::hint::black_box;

use blockquant::Isa;
use serde::Serialize;

use super::timing::fastest;

/// The most that this machine did, for a number of threads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Limits {
    /// How many worked.
    pub threads: usize,
    /// Bytes read from memory in a second.
    pub memory_read: f64,
    /// Bytes written to memory in a second.
    pub memory_write: f64,
    /// Bytes read and written in a second, in a copy that stays in the caches.
    pub cached_copy: f64,
    /// Operations on `f32` in a second; a fused multiply-add counts as two.
    pub fma_peak: f64,
}

impl Limits {
    pub(super) fn measure(isa: Isa, threads: usize) -> Self {
        // Beyond the caches, however many threads share them.
        let lines = ((8 << 20) / threads).clamp(1 << 19, 4 << 20);
        let mut parts =
            Vec::from_iter((0..threads).map(|_| Vec::from_iter((0..lines as u64).map(|index| [index; 8]))));
        let bytes = (threads * lines * 64) as f64;
        let (cached, repeats) = (1 << 11, 500);
        let copy = |lines: &mut Vec<[u64; 8]>| {
            (0..repeats).for_each(|_| black_box(&mut *lines).copy_within(..cached, cached + 8))
        };
        Self {
            threads,
            memory_read: bytes / on_threads(&mut parts, |lines| read(lines)),
            memory_write: bytes / on_threads(&mut parts, |lines| write(lines)),
            cached_copy: (threads * cached * repeats * 128) as f64 / on_threads(&mut parts, copy),
            fma_peak: fma_peak(isa, threads),
        }
    }
}

/// The seconds that some threads take when each calls `work` with its own part.
pub(super) fn on_threads<T: Send>(parts: &mut [T], work: impl Fn(&mut T) + Sync) -> f64 {
    let run = || {
        std::thread::scope(|scope| {
            let (mine, others) = parts.split_first_mut().expect("there is a thread");
            others.iter_mut().for_each(|part| _ = scope.spawn(|| work(part)));
            work(mine);
            Ok(())
        })
    };
    fastest(0.1, run).expect("the work cannot fail")
}

fn read(lines: &[[u64; 8]]) {
    black_box(lines.iter().fold(0, |sum, line| {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().wrapping_add(1024).cast());
        }
        sum ^ line[0]
    }));
}

/// On x86-64, with stores that bypass the caches. Not zeros, which some CPUs write faster than any real data.
fn write(lines: &mut [[u64; 8]]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE2, each target is an aligned `&mut`, and a fence follows.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        for target in bytemuck::pod_align_to_mut::<_, __m128i>(lines).1 {
            _mm_stream_si128(target, bytemuck::cast([1u64; 2]));
        }
        _mm_sfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    black_box(lines).fill([1; 8]);
}

fn fma_peak(isa: Isa, threads: usize) -> f64 {
    let mut operations = vec![0; threads];
    let seconds = on_threads(&mut operations, |operations| {
        *operations = match isa.name() {
            // SAFETY: an `Isa` is one that this CPU has.
            #[cfg(target_arch = "x86_64")]
            "avx512" | "avx512vnni" => unsafe { avx512_chains() },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            "avx2" | "avxvnni" => unsafe { avx2_chains() },
            // Without the instruction, each would be a library call.
            _ if cfg!(target_arch = "x86_64") => chains::<48, false>(),
            _ => chains::<96, true>(),
        }
    });
    operations.iter().sum::<usize>() as f64 / seconds
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn avx512_chains() -> usize {
    chains::<192, true>()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2_chains() -> usize {
    chains::<96, true>()
}

/// `N` independent sums, which the compiler keeps in enough registers to hide the latency.
#[inline(always)]
fn chains<const N: usize, const FUSED: bool>() -> usize {
    const ROUNDS: usize = 2_000_000;
    let (mut sums, factor) = (black_box([1f32; N]), black_box(0.5));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = if FUSED { sum.mul_add(factor, factor) } else { *sum * factor + factor };
        }
    }
    black_box(sums);
    2 * N * ROUNDS
}
