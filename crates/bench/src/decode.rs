//! Decoding speed, on one thread, into the cache and into memory.

use std::hint::black_box;

use anyhow::ensure;
use blockquant::{Encoder, Format};

use crate::ggml::Ggml;
use crate::sample::Sample;
use crate::timing::{fastest, summarize};

/// The name, number of values, and repeats within one timing of each size.
const SIZES: [(&str, usize, usize); 3] =
    [("16 KiB", 1 << 12, 2048), ("256 KiB", 1 << 16, 128), ("512 MiB", 1 << 27, 1)];
const RUNS: usize = 7;

pub fn run(ggml: &Ggml, samples: &[Sample]) -> anyhow::Result<()> {
    let largest = SIZES[2].1;
    let values =
        Vec::from_iter(samples.iter().flat_map(|sample| sample.values.iter().copied()).cycle().take(largest));
    let mut out = vec![1.0f32; largest];
    println!("\nDecoding, in G weights/s, by the size of the output:\n");
    println!("| Format |{}", SIZES.map(|(name, ..)| format!(" ggml, {name} | Ours |")).concat());
    println!("|---|{}", "---|---|".repeat(SIZES.len()));
    let mut ratios = [const { Vec::new() }; SIZES.len()];
    for &format in Format::ALL.iter().filter(|format| format.is_quantized()) {
        let Some(peer) = ggml.decoder(format) else { continue };
        let mut blocks = vec![0; format.bytes_for(largest)?];
        Encoder::new(format).encode(&values, &mut blocks)?;
        print!("| {format} |");
        for ((_, len, repeats), ratios) in SIZES.into_iter().zip(&mut ratios) {
            let (blocks, out) = (&blocks[..format.bytes_for(len)?], &mut out[..len]);
            let speed = |decode: &dyn Fn(&mut [f32]), out: &mut [f32]| {
                out.fill(f32::NAN);
                let seconds = fastest(RUNS, || (0..repeats).for_each(|_| decode(black_box(out))));
                ((len * repeats) as f64 / seconds / 1e9, fingerprint(out))
            };
            let (theirs, expected) = speed(&|out| peer(blocks, out), out);
            let (ours, found) = speed(&|out| format.decode(blocks, out).expect("the lengths match"), out);
            ensure!(found == expected, "{format} does not decode to ggml's bits");
            print!(" {theirs:.1} | {ours:.1} ({:.1}×) |", ours / theirs);
            ratios.push(ours / theirs);
        }
        println!();
    }
    println!();
    for ((name, ..), ratios) in SIZES.into_iter().zip(ratios) {
        summarize(name, &ratios);
    }
    for (name, len, repeats) in SIZES {
        let seconds = fastest(RUNS, || {
            (0..repeats).for_each(|_| fill_as_fast_as_possible(black_box(&mut out[..len]), repeats == 1))
        });
        println!(
            "- Limit, writing {name} and reading nothing: {:.1} G weights/s",
            (len * repeats) as f64 / seconds / 1e9
        );
    }
    Ok(())
}

fn fingerprint(values: &[f32]) -> u64 {
    values.iter().fold(0, |hash: u64, value| hash.wrapping_mul(0x100_0000_01b3) ^ u64::from(value.to_bits()))
}

/// `memset`, or on x86-64 and for a target beyond the caches, stores that bypass them. Not zeros,
/// which some CPUs write much faster than any real data.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn fill_as_fast_as_possible(out: &mut [f32], beyond_caches: bool) {
    #[cfg(target_arch = "x86_64")]
    if beyond_caches {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        #[allow(unsafe_code)]
        // SAFETY: every x86-64 CPU has SSE2, each target is an aligned `&mut`, and a fence follows.
        unsafe {
            for target in bytemuck::pod_align_to_mut::<f32, __m128i>(out).1 {
                _mm_stream_si128(target, bytemuck::cast([1.0f32; 4]));
            }
            return _mm_sfence();
        }
    }
    bytemuck::cast_slice_mut::<f32, u8>(out).fill(1);
}
