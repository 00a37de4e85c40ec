//! Reading the floats that are to be encoded.

use std::ops::Range;

use half::{bf16, f16};

use crate::formats::{F8_E4M3, Lanes};
use crate::simd::{F32s, MAX_LANES, Simd, U32s};
use crate::{Error, Format, Isa};

/// Values in one of the float formats.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub format: Format,
    pub bytes: &'a [u8],
}

impl<'a> Source<'a> {
    pub fn new(format: Format, bytes: &'a [u8]) -> Result<Self, Error> {
        if format.is_quantized() {
            return Err(Error::NotFloats(format));
        }
        format.values_in(bytes.len())?;
        Ok(Self { format, bytes })
    }

    pub fn of(values: &'a [f32]) -> Self {
        Self { format: Format::F32, bytes: bytemuck::cast_slice(values) }
    }

    pub fn len(self) -> usize {
        self.bytes.len() / self.format.block_bytes()
    }

    #[inline(always)]
    pub fn slice(self, values: Range<usize>) -> Self {
        let size = self.format.block_bytes();
        Self { bytes: &self.bytes[values.start * size..values.end * size], ..self }
    }

    /// Sets lane `l` of `out[i]` to value `l * stride + i`. Lanes from `count` on repeat the last one.
    /// Returns whether every magnitude is below `limit`.
    #[inline(always)]
    pub fn transpose_into<S: Simd>(
        self,
        s: S,
        stride: usize,
        count: usize,
        limit: f32,
        out: &mut [F32s<S>],
    ) -> bool {
        match self.format {
            Format::F16 => transpose::<S, f16>(s, self.bytes, stride, count, limit, out),
            Format::BF16 => transpose::<S, bf16>(s, self.bytes, stride, count, limit, out),
            Format::F8_E4M3 => transpose::<S, F8_E4M3>(s, self.bytes, stride, count, limit, out),
            _ => transpose::<S, f32>(s, self.bytes, stride, count, limit, out),
        }
    }

    /// Why encoding to `format` failed: the first value that is not finite, or else the first that is
    /// not below `limit`, or else the largest in `block`. This does not depend on the number of lanes.
    #[cold]
    pub fn blame(self, format: Format, limit: f32, block: Range<usize>) -> Error {
        if let Err(not_finite) = self.format.check_finite(self.bytes) {
            return not_finite;
        }
        let with_value = |index| {
            let mut value = [0.0f32];
            (self.format.codec().decode)(Isa::active(), self.slice(index..index + 1).bytes, &mut value);
            (index, value[0])
        };
        let largest = || {
            block.map(with_value).reduce(|most, next| if next.1.abs() > most.1.abs() { next } else { most })
        };
        let culprit =
            (0..self.len()).map(with_value).find(|(_, value)| value.abs() >= limit).or_else(largest);
        let (index, value) = culprit.unwrap_or_default();
        Error::Overflow { format, index, value }
    }
}

#[inline(always)]
fn transpose<S: Simd, T: Lanes>(
    s: S,
    bytes: &[u8],
    stride: usize,
    count: usize,
    limit: f32,
    out: &mut [F32s<S>],
) -> bool {
    s.enter(
        #[inline(always)]
        || match (stride, count == S::LANES, out.len()) {
            // Direct formulas spend half their time here, so their case gets constant offsets.
            (32, true, 32) => transpose_squares::<S, T>(
                s,
                &bytes[..32 * S::LANES * size_of::<T>()],
                32,
                S::LANES,
                limit,
                &mut out[..32],
            ),
            _ => transpose_squares::<S, T>(s, bytes, stride, count, limit, out),
        },
    )
}

#[inline(always)]
fn transpose_squares<S: Simd, T: Lanes>(
    s: S,
    bytes: &[u8],
    stride: usize,
    count: usize,
    limit: f32,
    out: &mut [F32s<S>],
) -> bool {
    // Adding this to a float's bits flips the sign bit if it is NaN or not below the limit.
    let (headroom, mut flipped) = ((1 << 31) - limit.to_bits(), U32s::splat(s, 0));
    for (square, out) in out.chunks_exact_mut(S::LANES).enumerate() {
        let mut rows = [F32s::splat(s, 0.0).1; MAX_LANES];
        for (lane, row) in rows[..S::LANES].iter_mut().enumerate() {
            let first = lane.min(count - 1) * stride + square * S::LANES;
            *row = T::load(s, &bytes[first * size_of::<T>()..]).1;
        }
        s.transpose(&mut rows);
        for (out, row) in out.iter_mut().zip(rows) {
            *out = F32s(s, row);
            flipped |= (out.bits() + headroom) ^ out.bits();
        }
    }
    !flipped.signed_to_float().lt(0.0).any()
}
