use super::prelude::*;
use super::{Float, Lanes};

/// An 8-bit float with four bits of exponent and three of fraction. It has NaN but no infinity, and reaches 448.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct F8_E4M3(pub u8);

const NAN: u8 = 0x7f;
const SMALLEST_NORMAL: f32 = 1.0 / 64.0;
/// From its exponent's bias to that of an `f32`, in steps of the last place.
const REBIAS: u32 = (127 - 7) << 3;

impl F8_E4M3 {
    /// What the bits of NaN would stand for, if they were a number.
    pub(crate) const BEYOND: f32 = 480.0;

    /// The value of the low seven bits.
    #[inline(always)]
    pub(crate) fn magnitude<S: Simd>(bits: U32s<S>) -> F32s<S> {
        let normal = (((bits & 0x7f) + REBIAS) << 20).as_float();
        // The second is the value of a subnormal, and only then the smaller.
        normal.min(normal + normal - SMALLEST_NORMAL)
    }

    /// The bits of a magnitude. `subnormal` counts steps of 2⁻⁹, and `half` is added below the last place of any other.
    #[inline(always)]
    pub(crate) fn bits<S: Simd>(magnitude: F32s<S>, subnormal: F32s<S>, half: U32s<S>) -> F32s<S> {
        let normal = (((magnitude.bits() + half) >> 20) + REBIAS.wrapping_neg()).signed_to_float();
        magnitude.lt(SMALLEST_NORMAL).select(subnormal, normal)
    }
}

impl Float for F8_E4M3 {}

impl From<F8_E4M3> for f32 {
    fn from(F8_E4M3(bits): F8_E4M3) -> f32 {
        let magnitude = match bits & 0x7f {
            NAN => f32::NAN,
            small @ ..8 => f32::from(small) / 512.0,
            normal => f32::from_bits((u32::from(normal) + REBIAS) << 20),
        };
        if bits < 0x80 { magnitude } else { -magnitude }
    }
}

impl Lanes for F8_E4M3 {
    const OVERFLOWS_FROM: f32 = 464f32.next_up();
    /// That of subnormals, as a share of 2⁻⁷.
    const ROUNDING: f32 = 1.0 / 8.0;

    fn is_finite(self) -> bool {
        self.0 & 0x7f != NAN
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> F32s<S> {
        let bits = U32s::load_i8(s, bytes);
        let magnitude = Self::magnitude(bits);
        magnitude.eq(Self::BEYOND).select(f32::NAN, (magnitude.bits() | bits & 1 << 31).as_float())
    }

    #[inline(always)]
    fn store<S: Simd>(values: F32s<S>, bytes: &mut [u8]) {
        let magnitude = values.abs().min(448.0);
        let bits = Self::bits(magnitude, (magnitude * 512.0).round(), (magnitude.bits() >> 20 & 1) + 0x7ffff);
        let lanes = (bits.truncate() | values.bits() >> 24 & 0x80).to_array();
        for (byte, lane) in bytes[..S::LANES].iter_mut().zip(lanes) {
            *byte = lane as u8;
        }
    }
}
