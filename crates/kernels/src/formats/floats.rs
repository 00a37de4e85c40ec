//! Formats whose block is one value, and the three widest of them.

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::F8_E4M3;
use crate::encode::Job;
use crate::format::Codec;
use crate::simd::{F32s, Kernel, MAX_LANES, Simd, U32s};
use crate::{Block, Error, Format, Isa};

/// A type that can be encoded: `f32`, [`f16`](struct@f16), [`bf16`] or [`F8_E4M3`].
pub trait Float: Block {}

impl Float for f32 {}
impl Float for f16 {}
impl Float for bf16 {}

/// Moves a float type between memory and lanes of `f32`.
pub(crate) trait Lanes: Float + Into<f32> {
    /// The smallest magnitude that rounds to infinity.
    const OVERFLOWS_FROM: f32;
    /// The largest share of an `f32` that rounding loses.
    const ROUNDING: f32;
    fn is_finite(self) -> bool;
    fn load<S: Simd>(s: S, bytes: &[u8]) -> F32s<S>;
    /// Rounds finite values to the nearest, ties to even.
    fn store<S: Simd>(values: F32s<S>, bytes: &mut [u8]);
}

impl Lanes for f32 {
    const OVERFLOWS_FROM: f32 = f32::INFINITY;
    const ROUNDING: f32 = 0.0;

    fn is_finite(self) -> bool {
        self.is_finite()
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> F32s<S> {
        F32s::load(s, bytes)
    }

    #[inline(always)]
    fn store<S: Simd>(values: F32s<S>, bytes: &mut [u8]) {
        values.store(bytes);
    }
}

impl Lanes for f16 {
    const OVERFLOWS_FROM: f32 = 65520.0;
    const ROUNDING: f32 = 1.0 / 2048.0;

    fn is_finite(self) -> bool {
        self.is_finite()
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> F32s<S> {
        F32s::load_f16(s, bytes)
    }

    #[inline(always)]
    fn store<S: Simd>(values: F32s<S>, bytes: &mut [u8]) {
        values.store_f16(bytes);
    }
}

impl Lanes for bf16 {
    const OVERFLOWS_FROM: f32 = f32::from_bits(0x7f7f_8000);
    const ROUNDING: f32 = 1.0 / 256.0;

    fn is_finite(self) -> bool {
        self.is_finite()
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> F32s<S> {
        (U32s::load_u16(s, bytes) << 16).as_float()
    }

    #[inline(always)]
    fn store<S: Simd>(values: F32s<S>, bytes: &mut [u8]) {
        let bits = values.bits();
        ((bits + 0x7fff + (bits >> 16 & 1)) >> 16).store_u16(bytes);
    }
}

pub(crate) const fn float_codec<T: Lanes>(_: PhantomData<T>) -> Codec {
    Codec {
        block_len: 1,
        group_len: 1,
        uses_importance: false,
        takes_feedback: false,
        has_ggml_search: true,
        error_bound: T::ROUNDING,
        decode: crate::decode::floats::<T>,
        encode: encode::<T>,
        first_non_finite: first_non_finite::<T>,
    }
}

fn encode<T: Lanes>(isa: Isa, Job { source, out, .. }: Job) -> Result<(), Error> {
    let fits = match source.format {
        Format::F16 => convert::<f16, T>(isa, source.bytes, out),
        Format::BF16 => convert::<bf16, T>(isa, source.bytes, out),
        Format::F8_E4M3 => convert::<F8_E4M3, T>(isa, source.bytes, out),
        _ => convert::<f32, T>(isa, source.bytes, out),
    };
    if fits { Ok(()) } else { Err(source.blame(T::FORMAT, T::OVERFLOWS_FROM, 0..0)) }
}

fn first_non_finite<T: Lanes>(bytes: &[u8]) -> Option<usize> {
    let finite =
        || bytes.chunks_exact(size_of::<T>()).map(|bytes| pod_read_unaligned::<T>(bytes).is_finite());
    // The first pass has no early exit, so it is vectorized.
    if finite().fold(true, |all, finite| all & finite) { None } else { finite().position(|finite| !finite) }
}

/// Rounds to a half-precision type. NaN stays NaN, and what is too large becomes infinite.
pub(crate) fn narrow<T: Lanes>(isa: Isa, values: &[f32], out: &mut [T])
where
    [T]: HalfFloatSliceExt,
{
    if !convert::<f32, T>(isa, cast_slice(values), cast_slice_mut(out)) {
        out.convert_from_f32_slice(values);
    }
}

/// Returns whether every result is finite. If not, they are arbitrary.
fn convert<From: Lanes, To: Lanes>(isa: Isa, from: &[u8], to: &mut [u8]) -> bool {
    isa.run(Convert::<From, To> { from, to, types: PhantomData })
}

struct Convert<'a, From, To> {
    from: &'a [u8],
    to: &'a mut [u8],
    types: PhantomData<(From, To)>,
}

impl<From: Lanes, To: Lanes> Kernel for Convert<'_, From, To> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) -> bool {
        let mut from = self.from.chunks_exact(S::LANES * size_of::<From>());
        let mut to = self.to.chunks_exact_mut(S::LANES * size_of::<To>());
        let mut fits = F32s::splat(s, 0.0).is_finite();
        for (from, to) in (&mut from).zip(&mut to) {
            let values = From::load(s, from);
            fits &= values.abs().lt(To::OVERFLOWS_FROM);
            To::store(values, to);
        }
        let (from, to) = (from.remainder(), to.into_remainder());
        if !from.is_empty() {
            let mut padded = [0; 4 * MAX_LANES];
            padded[..from.len()].copy_from_slice(from);
            let values = From::load(s, &padded);
            fits &= values.abs().lt(To::OVERFLOWS_FROM);
            To::store(values, &mut padded);
            to.copy_from_slice(&padded[..to.len()]);
        }
        !(!fits).any()
    }
}
