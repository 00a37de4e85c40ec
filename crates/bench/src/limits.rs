//! What this machine can do at best: the yardsticks for the kernels.
#![allow(unsafe_code)]

use std::hint::black_box;

use blockquant::Isa;

use crate::timing::fastest;

/// The seconds that some threads take when each calls `work` with its own part.
pub fn on_threads<T: Send>(parts: &mut [T], work: impl Fn(&mut T) + Sync) -> f64 {
    fastest(7, || {
        std::thread::scope(|scope| {
            let (mine, others) = parts.split_first_mut().expect("there is a thread");
            others.iter_mut().for_each(|part| _ = scope.spawn(|| work(part)));
            work(mine);
        });
    })
}

/// Bytes read from memory in a second.
pub fn bandwidth(threads: usize) -> f64 {
    const LINES: usize = 4 << 20;
    let line = |index: usize| [index as u64; 8];
    let mut parts = Vec::from_iter((0..threads).map(|_| Vec::from_iter((0..LINES).map(line))));
    let seconds = on_threads(&mut parts, |lines| {
        black_box(lines.iter().fold(0, |sum, line| {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
            unsafe {
                use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
                _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().wrapping_add(1024).cast());
            }
            sum ^ line[0]
        }));
    });
    (threads * LINES * 64) as f64 / seconds
}

/// Operations on `f32` in a second, with the registers of `isa`; a fused multiply-add counts as two.
pub fn fma_peak(isa: Isa, threads: usize) -> f64 {
    let mut operations = vec![0; threads];
    let seconds = on_threads(&mut operations, |operations| {
        *operations = match isa.name() {
            // SAFETY: an `Isa` is one that this CPU has.
            #[cfg(target_arch = "x86_64")]
            "avx512" | "avx512vnni" => unsafe { avx512_chains() },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            "avx2" | "avxvnni" => unsafe { avx2_chains() },
            _ => chains::<96>(),
        }
    });
    operations.iter().sum::<usize>() as f64 / seconds
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn avx512_chains() -> usize {
    chains::<192>()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2_chains() -> usize {
    chains::<96>()
}

/// `N` independent sums, which the compiler keeps in enough registers to hide the latency.
#[inline(always)]
fn chains<const N: usize>() -> usize {
    const ROUNDS: usize = 10_000_000;
    let (mut sums, factor) = (black_box([1f32; N]), black_box(0.5));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    black_box(sums);
    2 * N * ROUNDS
}
