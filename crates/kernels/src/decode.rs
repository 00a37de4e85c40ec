//! Blocks to `f32`.

use std::hint::black_box;
use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of, cast_slice_mut, try_cast_slice_mut};

use crate::Isa;
use crate::formats::Lanes;
use crate::layout::{Layout, unpack_codes, unroll};
use crate::simd::{F32s, Kernel, Quad, STREAM_FROM, Simd, StreamFence, U32s, prefetch};

/// How far ahead the input is fetched while streaming, in bytes.
const PREFETCH: usize = 2048;

/// How decoded values reach memory.
trait Sink {
    /// What the output is a slice of.
    type Unit: Pod;
    const STREAMS: bool;
    /// Writes `values` from value number `first` on.
    fn put<S: Simd>(&self, values: F32s<S>, out: &mut [Self::Unit], first: usize);
}

struct Cached;

impl Sink for Cached {
    type Unit = f32;
    const STREAMS: bool = false;

    #[inline(always)]
    fn put<S: Simd>(&self, values: F32s<S>, out: &mut [f32], first: usize) {
        values.store(cast_slice_mut(&mut out[first..]));
    }
}

impl Sink for StreamFence {
    type Unit = Quad;
    const STREAMS: bool = true;

    #[inline(always)]
    fn put<S: Simd>(&self, values: F32s<S>, out: &mut [Quad], first: usize) {
        values.0.stream(values.1, &mut out[first / 4..], self);
    }
}

/// Decodes a fixed number of values.
trait Piece {
    const BYTES: usize;
    const VALUES: usize;
    fn decode<S: Simd, K: Sink>(s: S, bytes: &[u8], sink: &K, out: &mut [K::Unit]);
}

struct Pieces<'a, P, K: Sink> {
    bytes: &'a [u8],
    sink: K,
    out: &'a mut [K::Unit],
    piece: PhantomData<P>,
}

impl<P: Piece, K: Sink> Kernel for Pieces<'_, P, K> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let outputs = self.out.chunks_exact_mut(4 * P::VALUES / size_of::<K::Unit>());
        for (bytes, out) in self.bytes.chunks_exact(P::BYTES).zip(outputs) {
            if K::STREAMS {
                for line in 0..P::BYTES.div_ceil(64) {
                    prefetch(bytes.as_ptr().wrapping_add(PREFETCH + 64 * line));
                }
            }
            P::decode(s, bytes, &self.sink, out);
        }
    }
}

fn pieces<P: Piece>(isa: Isa, bytes: &[u8], out: &mut [f32]) {
    let piece = PhantomData::<P>;
    if size_of_val(out) >= STREAM_FROM
        && let Ok(out) = try_cast_slice_mut(out)
    {
        isa.run(Pieces { bytes, sink: StreamFence, out, piece });
    } else {
        isa.run(Pieces { bytes, sink: Cached, out, piece });
    }
}

/// Decodes a float format; the lengths have been checked.
pub(crate) fn floats<T: Lanes>(isa: Isa, bytes: &[u8], out: &mut [f32]) {
    let whole = out.len() - out.len() % Floats::<T>::VALUES;
    let ((bytes, last_bytes), (out, last_out)) =
        (bytes.split_at(whole * size_of::<T>()), out.split_at_mut(whole));
    pieces::<Floats<T>>(isa, bytes, out);
    for (bytes, out) in last_bytes.chunks_exact(size_of::<T>()).zip(last_out) {
        *out = bytemuck::pod_read_unaligned::<T>(bytes).into();
    }
}

struct Floats<T>(PhantomData<T>);

impl<T: Lanes> Piece for Floats<T> {
    const BYTES: usize = Self::VALUES * size_of::<T>();
    const VALUES: usize = 32;

    #[inline(always)]
    fn decode<S: Simd, K: Sink>(s: S, bytes: &[u8], sink: &K, out: &mut [K::Unit]) {
        for part in 0..Self::VALUES / S::LANES {
            let first = part * S::LANES;
            sink.put(T::load(s, &bytes[first * size_of::<T>()..]), out, first);
        }
    }
}

/// Decodes a block format; the lengths have been checked.
pub(crate) fn blocks<B: Layout<N, G>, const N: usize, const G: usize>(
    isa: Isa,
    bytes: &[u8],
    out: &mut [f32],
) {
    pieces::<Block<B, N, G>>(isa, bytes, out);
}

struct Block<B, const N: usize, const G: usize>(PhantomData<B>);

impl<B: Layout<N, G>, const N: usize, const G: usize> Piece for Block<B, N, G> {
    const BYTES: usize = size_of::<B>();
    const VALUES: usize = N * G;

    #[inline(always)]
    fn decode<S: Simd, K: Sink>(s: S, bytes: &[u8], sink: &K, out: &mut [K::Unit]) {
        let block: &B = bytemuck::from_bytes(bytes);
        let stored = B::unpack_scales(bytes);
        let (d, offset) = (stored.d.splat(s), stored.offset.splat(s));
        if G == 1 {
            return Self::group(block, 0, d, offset, sink, out);
        }
        let (scales, offsets) = (products::<S, G>(d, &stored.scales), products::<S, G>(offset, &stored.mins));
        // Hidden from the optimizer, the products are broadcast by loads instead of shuffles.
        let scales = black_box(&scales);
        let offsets = if B::AFFINE { black_box(&offsets) } else { scales };
        unroll!(group < G, {
            Self::group(
                block,
                group,
                F32s::splat(s, scales[group]),
                F32s::splat(s, offsets[group]),
                sink,
                out,
            );
        });
    }
}

impl<B: Layout<N, G>, const N: usize, const G: usize> Block<B, N, G> {
    #[inline(always)]
    fn group<S: Simd, K: Sink>(
        block: &B,
        group: usize,
        scale: F32s<S>,
        offset: F32s<S>,
        sink: &K,
        out: &mut [K::Unit],
    ) {
        for part in 0..N / S::LANES {
            let first = group * N + part * S::LANES;
            let codes = unpack_codes(scale.0, B::CODES, bytes_of(block), first);
            let codes = (codes + B::ZERO.wrapping_neg()).signed_to_float();
            let values = match (B::AFFINE, S::FUSES) {
                (false, _) => codes * scale,
                (true, false) => codes * scale + offset,
                // The product has at most 24 bits, so fusing changes nothing.
                (true, true) => codes.mul_add(scale, offset),
            };
            sink.put(values, out, first);
        }
    }
}

#[inline(always)]
fn products<S: Simd, const G: usize>(factor: F32s<S>, levels: &[u32; 4]) -> [f32; 16] {
    let mut products = [0.0; 16];
    for first in (0..G).step_by(S::LANES) {
        let levels = U32s::load_i8(factor.0, &bytes_of(levels)[first..]).signed_to_float();
        (factor * levels).store(cast_slice_mut(&mut products[first..]));
    }
    products
}
