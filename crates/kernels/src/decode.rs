//! Blocks to `f32`.

use std::hint::black_box;
use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of, cast_slice_mut, try_cast_slice_mut};

use crate::Isa;
use crate::formats::Lanes;
use crate::lattice::{BLOCK, OnLattice, UNIT};
use crate::layout::{Layout, as_floats, unroll};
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
            // In pieces, a long group is unrolled too.
            unroll!(piece < N / UNIT, { Self::run::<S, K, UNIT>(block, piece * UNIT, d, offset, sink, out) });
            return;
        }
        let (scales, offsets) = (Self::products(d, &stored.scales), Self::products(offset, &stored.mins));
        // Hidden from the optimizer, the products are broadcast by loads instead of shuffles.
        let scales = black_box(&scales);
        let offsets = if B::AFFINE { black_box(&offsets) } else { scales };
        unroll!(group < G, {
            Self::run::<S, K, N>(
                block,
                group * N,
                F32s::splat(s, scales[group]),
                F32s::splat(s, offsets[group]),
                sink,
                out,
            );
        });
    }
}

impl<B: Layout<N, G>, const N: usize, const G: usize> Block<B, N, G> {
    /// `LEN` weights that share a scale.
    #[inline(always)]
    fn run<S: Simd, K: Sink, const LEN: usize>(
        block: &B,
        start: usize,
        scale: F32s<S>,
        offset: F32s<S>,
        sink: &K,
        out: &mut [K::Unit],
    ) {
        for part in 0..LEN / S::LANES {
            let first = start + part * S::LANES;
            let codes = B::codes(scale.0, bytes_of(block), first);
            let codes = match const { &if let Some(values) = B::VALUES { Some(as_floats(values)) } else { None } }
            {
                Some(values) => codes.lookup(values),
                None => (codes + B::ZERO.wrapping_neg()).signed_to_float(),
            };
            let values = match (B::AFFINE, S::FUSES) {
                (false, _) => codes * scale,
                (true, false) => codes * scale + offset,
                // The product has at most 24 bits, so fusing changes nothing.
                (true, true) => codes.mul_add(scale, offset),
            };
            sink.put(values, out, first);
        }
    }

    #[inline(always)]
    fn products<S: Simd>(factor: F32s<S>, levels: &[u32; 4]) -> [f32; 16] {
        let mut products = [0.0; 16];
        for first in (0..G).step_by(S::LANES) {
            let levels = B::group_scale(U32s::load_i8(factor.0, &bytes_of(levels)[first..]));
            (factor * levels).store(cast_slice_mut(&mut products[first..]));
        }
        products
    }
}

/// Decodes a lattice format; the lengths have been checked.
pub(crate) fn points<B: OnLattice>(isa: Isa, bytes: &[u8], out: &mut [f32]) {
    pieces::<Points<B>>(isa, bytes, out);
}

struct Points<B>(PhantomData<B>);

impl<B: OnLattice> Points<B> {
    /// By twice the level, plus the sign bit.
    const TABLE: [f32; 16] = {
        let (mut values, mut index) = ([0; 16], 0);
        while index < 16 {
            (values[index], index) = (B::LATTICE.value(index / 2, index % 2 == 1), index + 1);
        }
        as_floats(values)
    };
}

impl<B: OnLattice> Piece for Points<B> {
    const BYTES: usize = size_of::<B>();
    const VALUES: usize = BLOCK;

    #[inline(always)]
    fn decode<S: Simd, K: Sink>(s: S, bytes: &[u8], sink: &K, out: &mut [K::Unit]) {
        let (lattice, dimension, bytes) =
            (B::LATTICE, B::LATTICE.codebook.dimension, &bytes[..size_of::<B>()]);
        let d = lattice.read_d(bytes).splat(s) * lattice.factor;
        // Many indices in two pieces are best put together beforehand. Hidden from the optimizer, they are then
        // read by loads instead of shuffles.
        let (mut indices, is_split) = ([[0u16; 8]; BLOCK / UNIT], lattice.index.len() > 1 && dimension == 4);
        if is_split {
            for (unit, indices) in indices.iter_mut().enumerate() {
                for (point, index) in indices[..UNIT / dimension].iter_mut().enumerate() {
                    *index = lattice.read_index(bytes, unit, point) as u16;
                }
            }
            black_box(&mut indices);
        }
        for (unit, indices) in indices.iter().enumerate() {
            let (mut levels, all) = ([0; UNIT], &lattice.codebook.doubled_levels);
            for (point, levels) in levels.chunks_exact_mut(dimension).enumerate() {
                let index =
                    if is_split { indices[point].into() } else { lattice.read_index(bytes, unit, point) };
                levels.copy_from_slice(&all[index as usize * dimension % all.len()..][..dimension]);
            }
            let signs = U32s::splat(s, lattice.all_signs(bytes, unit));
            for part in 0..UNIT / S::LANES {
                let first = part * S::LANES;
                let places = lattice.sign_places(U32s::lane_numbers(s) + first as u32);
                let codes = U32s::load_u8(s, &levels[first..]) | signs >> places & 1;
                let multiple = U32s::splat(s, lattice.read_multiple(bytes, unit, first / lattice.group_len));
                sink.put(
                    codes.lookup(&Self::TABLE) * (d * multiple.signed_to_float()),
                    out,
                    unit * UNIT + first,
                );
            }
        }
    }
}
