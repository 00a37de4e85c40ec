//! Registers with operators, so that a kernel reads like the scalar formula that each lane computes.

use std::ops;

use bytemuck::{Pod, bytes_of, cast, pod_read_unaligned};
use half::f16;

use super::{MAX_LANES, Simd};

/// A float in each lane.
#[derive(Clone, Copy)]
pub(crate) struct F32s<S: Simd>(pub S, pub S::Floats);

/// Thirty-two bits in each lane.
#[derive(Clone, Copy)]
pub(crate) struct U32s<S: Simd>(pub S, pub S::Ints);

/// A truth value in each lane.
#[derive(Clone, Copy)]
pub(crate) struct Mask<S: Simd>(S, S::Mask);

/// A vector, or a scalar that stands for every lane.
pub(crate) trait Operand<S, Register>: Copy {
    fn register(self, s: S) -> Register;
}

macro_rules! operand {
    ($type:ty => $register:ident, |$value:ident, $s:pat_param| $body:expr) => {
        impl<S: Simd> Operand<S, $register<S>> for $type {
            #[inline(always)]
            fn register(self, $s: S) -> $register<S> {
                let $value = self;
                $body
            }
        }
    };
}
operand!(F32s<S> => F32s, |vector, _| vector);
operand!(U32s<S> => U32s, |vector, _| vector);
operand!(Mask<S> => Mask, |mask, _| mask);
operand!(f32 => F32s, |value, s| F32s::splat(s, value));
operand!(u32 => U32s, |value, s| U32s::splat(s, value));

macro_rules! operators {
    ($vector:ident: $($trait:ident $method:ident $assign_trait:ident $assign:ident = $primitive:ident;)*) => {$(
        impl<S: Simd, T: Operand<S, Self>> ops::$trait<T> for $vector<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: T) -> Self {
                Self(self.0, self.0.$primitive(self.1, other.register(self.0).1))
            }
        }
        impl<S: Simd, T: Operand<S, Self>> ops::$assign_trait<T> for $vector<S> {
            #[inline(always)]
            fn $assign(&mut self, other: T) {
                *self = ops::$trait::$method(*self, other);
            }
        }
    )*};
}
operators! { F32s:
    Add add AddAssign add_assign = add;
    Sub sub SubAssign sub_assign = sub;
    Mul mul MulAssign mul_assign = mul;
    Div div DivAssign div_assign = div;
}
operators! { U32s:
    Add add AddAssign add_assign = wrapping_add;
    Mul mul MulAssign mul_assign = wrapping_mul;
    BitAnd bitand BitAndAssign bitand_assign = and;
    BitOr bitor BitOrAssign bitor_assign = or;
    BitXor bitxor BitXorAssign bitxor_assign = xor;
    Shl shl ShlAssign shl_assign = shift_left;
    Shr shr ShrAssign shr_assign = shift_right;
}
operators! { Mask: BitAnd bitand BitAndAssign bitand_assign = both; }

const SIGN: u32 = 1 << 31;

/// Reads a register from the start of `bytes`.
#[inline(always)]
fn read<T: Pod>(bytes: &[u8]) -> T {
    pod_read_unaligned(&bytes[..size_of::<T>()])
}

/// Writes a register to the start of `bytes`.
#[inline(always)]
fn write<T: Pod>(register: T, bytes: &mut [u8]) {
    bytes[..size_of::<T>()].copy_from_slice(bytes_of(&register));
}

impl<S: Simd> F32s<S> {
    #[inline(always)]
    pub fn splat(s: S, value: f32) -> Self {
        U32s::splat(s, value.to_bits()).as_float()
    }

    #[inline(always)]
    pub fn splat_f16(s: S, value: f16) -> Self {
        Self::load_f16(s, bytes_of(&[value; MAX_LANES]))
    }

    #[inline(always)]
    pub fn load(s: S, bytes: &[u8]) -> Self {
        Self(s, read(bytes))
    }

    #[inline(always)]
    pub fn load_f16(s: S, bytes: &[u8]) -> Self {
        Self(s, s.widen_f16(read(bytes)))
    }

    #[inline(always)]
    pub fn store(self, bytes: &mut [u8]) {
        write(self.1, bytes);
    }

    #[inline(always)]
    pub fn store_f16(self, bytes: &mut [u8]) {
        write(self.0.narrow_f16(self.1), bytes);
    }

    /// The value that comes back after being stored as an `f16`.
    #[inline(always)]
    pub fn round_to_f16(self) -> Self {
        Self(self.0, self.0.widen_f16(self.0.narrow_f16(self.1)))
    }

    #[inline(always)]
    pub fn bits(self) -> U32s<S> {
        U32s(self.0, cast(self.1))
    }

    #[inline(always)]
    pub fn truncate(self) -> U32s<S> {
        U32s(self.0, self.0.truncate(self.1))
    }

    #[inline(always)]
    pub fn round(self) -> Self {
        Self(self.0, self.0.round(self.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt(self.1))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        (self.bits() & !SIGN).as_float()
    }

    /// `magnitude`, which is not negative, with the sign of `self`.
    #[inline(always)]
    pub fn sign_onto(self, magnitude: f32) -> Self {
        (self.bits() & SIGN | magnitude.to_bits()).as_float()
    }

    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<S, Self>, addend: impl Operand<S, Self>) -> Self {
        Self(self.0, self.0.mul_add(self.1, factor.register(self.0).1, addend.register(self.0).1))
    }

    /// [`F32s::mul_add`] where that is one instruction, and two roundings where it may be a library call.
    #[inline(always)]
    pub fn fast_mul_add(self, factor: impl Operand<S, Self>, addend: Self) -> Self {
        if S::FUSES { self.mul_add(factor, addend) } else { self * factor + addend }
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.sum(self.1)
    }

    /// A tie or a NaN gives `other`.
    #[inline(always)]
    pub fn min(self, other: impl Operand<S, Self>) -> Self {
        Self(self.0, self.0.min(self.1, other.register(self.0).1))
    }

    /// A tie or a NaN gives `other`.
    #[inline(always)]
    pub fn max(self, other: impl Operand<S, Self>) -> Self {
        Self(self.0, self.0.max(self.1, other.register(self.0).1))
    }

    /// A NaN gives `low`.
    #[inline(always)]
    pub fn clamp(self, low: impl Operand<S, Self>, high: impl Operand<S, Self>) -> Self {
        self.max(low).min(high)
    }

    #[inline(always)]
    pub fn lt(self, other: impl Operand<S, Self>) -> Mask<S> {
        Mask(self.0, self.0.less(self.1, other.register(self.0).1))
    }

    #[inline(always)]
    pub fn gt(self, other: impl Operand<S, Self>) -> Mask<S> {
        other.register(self.0).lt(self)
    }

    #[inline(always)]
    pub fn eq(self, other: impl Operand<S, Self>) -> Mask<S> {
        Mask(self.0, self.0.equal(self.1, other.register(self.0).1))
    }

    #[inline(always)]
    pub fn is_finite(self) -> Mask<S> {
        self.abs().lt(f32::INFINITY)
    }
}

impl<S: Simd> ops::Neg for F32s<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        (self.bits() ^ SIGN).as_float()
    }
}

impl<S: Simd> ops::Div<F32s<S>> for f32 {
    type Output = F32s<S>;
    #[inline(always)]
    fn div(self, divisor: F32s<S>) -> F32s<S> {
        F32s::splat(divisor.0, self) / divisor
    }
}

impl<S: Simd> U32s<S> {
    #[inline(always)]
    pub fn splat(s: S, value: u32) -> Self {
        Self(s, s.broadcast(value))
    }

    /// 0, 1, 2 and so on.
    #[inline(always)]
    pub fn lane_numbers(s: S) -> Self {
        // A constant array would be one in memory, whose values the optimizer may not see.
        let mut numbers = [0u32; MAX_LANES];
        for (lane, number) in numbers.iter_mut().enumerate() {
            *number = lane as u32;
        }
        Self(s, read(bytes_of(&numbers)))
    }

    #[inline(always)]
    pub fn load_u8(s: S, bytes: &[u8]) -> Self {
        Self(s, s.widen_u8(read(bytes)))
    }

    #[inline(always)]
    pub fn load_i8(s: S, bytes: &[u8]) -> Self {
        Self(s, s.widen_i8(read(bytes)))
    }

    #[inline(always)]
    pub fn load_u16(s: S, bytes: &[u8]) -> Self {
        Self(s, s.widen_u16(read(bytes)))
    }

    #[inline(always)]
    pub fn store_u16(self, bytes: &mut [u8]) {
        write(self.0.narrow_u16(self.1), bytes);
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    pub fn to_array(self) -> [u32; MAX_LANES] {
        let mut lanes = [0; MAX_LANES];
        write(self.1, bytemuck::bytes_of_mut(&mut lanes));
        lanes
    }

    #[inline(always)]
    pub fn byte(self, index: usize) -> Self {
        self >> (8 * index as u32) & 0xff
    }

    /// Byte `index` of each lane, as an `i32`.
    #[inline(always)]
    pub fn signed_byte(self, index: usize) -> Self {
        Self(self.0, self.0.shift_right_signed((self << (24 - 8 * index as u32)).1, self.0.broadcast(24)))
    }

    /// The entry for each lane, which is below 16.
    #[inline(always)]
    pub fn lookup(self, table: &[f32; 16]) -> F32s<S> {
        F32s(self.0, self.0.lookup(table, self.1))
    }

    /// Converts the `f16` in the low half of each lane.
    #[inline(always)]
    pub fn low_f16_to_float(self) -> F32s<S> {
        F32s(self.0, self.0.widen_f16(self.0.narrow_u16((self & 0xffff).1)))
    }

    /// The same bits, read as floats.
    #[inline(always)]
    pub fn as_float(self) -> F32s<S> {
        F32s(self.0, cast(self.1))
    }

    /// Converts lanes that hold an `i32`.
    #[inline(always)]
    pub fn signed_to_float(self) -> F32s<S> {
        F32s(self.0, self.0.signed_to_float(self.1))
    }
}

impl<S: Simd> Mask<S> {
    #[inline(always)]
    pub fn any(self) -> bool {
        self.0.any(self.1)
    }

    /// The first of the first `count` lanes that is set.
    #[inline(always)]
    pub fn first(self, count: usize) -> Option<usize> {
        if self.any() {
            self.select(1.0, 0.0).bits().to_array()[..count].iter().position(|&lane| lane != 0)
        } else {
            None
        }
    }

    #[inline(always)]
    pub fn select(self, yes: impl Operand<S, F32s<S>>, no: impl Operand<S, F32s<S>>) -> F32s<S> {
        F32s(self.0, self.0.select(self.1, yes.register(self.0).1, no.register(self.0).1))
    }

    /// Overwrites the lanes of `target` where the mask is set.
    #[inline(always)]
    pub fn assign(self, target: &mut F32s<S>, value: impl Operand<S, F32s<S>>) {
        *target = self.select(value, *target);
    }
}

impl<S: Simd> ops::Not for Mask<S> {
    type Output = Self;
    #[inline(always)]
    fn not(self) -> Self {
        Self(self.0, self.0.invert(self.1))
    }
}
