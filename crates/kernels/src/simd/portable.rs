//! Plain arrays, for any CPU. These are also the definitions that the other sets are checked against.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use super::memory::gather;
use super::{Dot, MAX_LANES, ROUNDER, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Portable<const N: usize>;

/// Implements primitives from what they do to one lane.
macro_rules! lanewise {
    ($($name:ident($($arg:ident: $type:ty),*) -> $output:ty = $body:expr;)*) => {$(
        #[inline]
        fn $name(self, $($arg: [$type; N]),*) -> [$output; N] {
            let mut output = [<$output>::default(); N];
            for (lane, output) in output.iter_mut().enumerate() {
                $(let $arg = $arg[lane];)*
                *output = $body;
            }
            output
        }
    )*};
}

/// Without branches, unlike `f16::to_f32`, so that the compiler can vectorize it.
#[inline]
fn f16_to_f32(bits: u16) -> f32 {
    const REBIAS: u32 = (127 - 15) << 23;
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, i32::from(bits & 0x7fff));
    let subnormal = (magnitude as f32 / (1 << 24) as f32).to_bits();
    let normal = ((magnitude as u32) << 13) + if magnitude < 0x7c00 { REBIAS } else { 2 * REBIAS };
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { normal })
}

impl<const N: usize> Simd for Portable<N> {
    const LANES: usize = N;
    const REGISTERS: usize = 16;
    const FUSES: bool = false;
    type Floats = [f32; N];
    type Ints = [u32; N];
    type Halves = [u16; N];
    type Bytes = [u8; N];
    type Mask = [bool; N];

    #[inline]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline]
    fn broadcast(self, bits: u32) -> [u32; N] {
        [bits; N]
    }

    #[inline]
    fn any(self, a: [bool; N]) -> bool {
        a.contains(&true)
    }

    lanewise! {
        add(a: f32, b: f32) -> f32 = a + b;
        sub(a: f32, b: f32) -> f32 = a - b;
        mul(a: f32, b: f32) -> f32 = a * b;
        div(a: f32, b: f32) -> f32 = a / b;
        sqrt(a: f32) -> f32 = a.sqrt();
        mul_add(a: f32, b: f32, c: f32) -> f32 = a.mul_add(b, c);
        min(a: f32, b: f32) -> f32 = if a < b { a } else { b };
        max(a: f32, b: f32) -> f32 = if a > b { a } else { b };
        // `round_ties_even` is a library call before SSE4.1.
        round(a: f32) -> f32 = (a + ROUNDER - ROUNDER).copysign(a);
        less(a: f32, b: f32) -> bool = a < b;
        equal(a: f32, b: f32) -> bool = a == b;
        both(a: bool, b: bool) -> bool = a & b;
        invert(a: bool) -> bool = !a;
        select(mask: bool, yes: f32, no: f32) -> f32 = if mask { yes } else { no };
        and(a: u32, b: u32) -> u32 = a & b;
        or(a: u32, b: u32) -> u32 = a | b;
        xor(a: u32, b: u32) -> u32 = a ^ b;
        wrapping_add(a: u32, b: u32) -> u32 = a.wrapping_add(b);
        wrapping_mul(a: u32, b: u32) -> u32 = a.wrapping_mul(b);
        shift_left(a: u32, counts: u32) -> u32 = a.wrapping_shl(counts);
        shift_right(a: u32, counts: u32) -> u32 = a.wrapping_shr(counts);
        shift_right_signed(a: u32, counts: u32) -> u32 = (a as i32).wrapping_shr(counts) as u32;
        truncate(a: f32) -> u32 = a as i32 as u32;
        signed_to_float(a: u32) -> f32 = a as i32 as f32;
        widen_u8(a: u8) -> u32 = a.into();
        widen_i8(a: u8) -> u32 = a as i8 as u32;
        widen_u16(a: u16) -> u32 = a.into();
        narrow_u16(a: u32) -> u16 = a as u16;
        widen_f16(a: u16) -> f32 = f16_to_f32(a);
        narrow_f16(a: f32) -> u16 = f16::from_f32_const(a).to_bits();
    }

    #[inline]
    fn lookup(self, table: &[f32; 16], indices: [u32; N]) -> [f32; N] {
        indices.map(|index| table[index as usize % 16])
    }

    #[inline]
    fn shuffle_bytes(self, table: [u8; 16], mut indices: [u32; N]) -> [u32; N] {
        cast_slice_mut::<_, u8>(&mut indices)
            .iter_mut()
            .for_each(|byte| *byte = table[usize::from(*byte) % 16]);
        indices
    }

    #[inline]
    fn sum(self, mut a: [f32; N]) -> f32 {
        for half in (0..N.ilog2()).rev().map(|power| 1 << power) {
            (0..half).for_each(|lane| a[lane] += a[lane + half]);
        }
        a[0]
    }

    #[inline]
    fn transpose(self, rows: &mut [[f32; N]; MAX_LANES]) {
        let old = *rows;
        for (column, row) in rows[..N].iter_mut().enumerate() {
            *row = std::array::from_fn(|lane| old[lane][column]);
        }
    }

    #[inline]
    fn columns(self, rows: &[u8], stride: usize) -> [[u32; N]; 8] {
        let rows: [[u32; 8]; N] = gather(rows, stride);
        std::array::from_fn(|word| rows.map(|row| row[word]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PortableDot<const N: usize>;

impl<const N: usize> Dot for PortableDot<N> {
    type Simd = Portable<N>;
    const NARROW: bool = true;
    const FUSES_UNPACKING: bool = false;

    fn detect() -> Option<Self> {
        Some(Self)
    }

    #[inline]
    fn simd(self) -> Portable<N> {
        Portable
    }

    #[inline]
    fn dot(self, sums: [u32; N], codes: [u32; N], bytes: [u32; N]) -> [u32; N] {
        Portable.wrapping_add(sums, self.widen_sums(self.narrow_dot([0; N], codes, bytes)))
    }

    /// Nearly every CPU multiplies 16-bit lanes, and the compiler finds that here.
    #[inline]
    fn narrow_dot(self, mut sums: [u32; N], codes: [u32; N], bytes: [u32; N]) -> [u32; N] {
        let pairs = cast_slice::<_, i16>(&codes).iter().zip(cast_slice::<_, i16>(&bytes));
        for (sum, (codes, bytes)) in cast_slice_mut::<_, i16>(&mut sums).iter_mut().zip(pairs) {
            let (low, high) = ((codes << 8 >> 8) * (bytes << 8 >> 8), (codes >> 8) * (bytes >> 8));
            *sum = sum.wrapping_add(low).wrapping_add(high);
        }
        sums
    }

    lanewise! {
        widen_sums(sums: u32) -> u32 = (i32::from(sums as i16) + (sums as i32 >> 16)) as u32;
    }
}
