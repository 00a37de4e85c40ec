//! From the interleaved words of any block format to codes and scales.

use std::marker::PhantomData;

use super::panels::Words;
use super::{SPAN, UNIT, UNITS};
use crate::layout::{Fields, Layout, Scales, unroll};
use crate::simd::{F32s, Simd, U32s};

/// How many words the codes of a unit fill.
pub(super) const STEPS: usize = UNIT / 4;
pub(super) const SCALES: usize = STEPS;
pub(super) const OFFSETS: usize = SCALES + 2;

/// 32 weights of each row of a panel, as `scale · (code − zero) + offset`: a byte for each code, then the
/// scale of each half, then the offset of each half.
pub(super) type Unit<S> = [<S as Simd>::Ints; OFFSETS + 2];

/// What a product needs to know about a format's units.
#[derive(Clone, Copy)]
pub(super) struct Coding {
    pub bits: u32,
    pub zero: u32,
    /// 2 if the halves have scales of their own, or else 1.
    pub groups: usize,
    pub affine: bool,
}

impl Coding {
    /// For codes that come from a table of values.
    pub const fn of_values(values: [i8; 16], groups: usize) -> Self {
        let (mut lowest, mut highest, mut index) = (0, 0, 0);
        while index < 16 {
            lowest = if values[index] < lowest { values[index] } else { lowest };
            highest = if values[index] > highest { values[index] } else { highest };
            index += 1;
        }
        let zero = (lowest.unsigned_abs() as u32).next_power_of_two();
        Self { bits: (zero + highest as u32).ilog2() + 1, zero, groups, affine: false }
    }

    /// The code of each of those values.
    pub const fn codes(self, values: [i8; 16]) -> [u8; 16] {
        let (mut codes, mut index) = ([0; 16], 0);
        while index < 16 {
            (codes[index], index) = ((self.zero as u8).wrapping_add_signed(values[index]), index + 1);
        }
        codes
    }
}

pub(super) trait Coded {
    const CODING: Coding;
}

pub(super) trait Unpack: Coded {
    /// Whether storing the units is better than unpacking them twice.
    const IS_COSTLY: bool = false;

    /// Calls `each` with the index and the contents of each unit of a span.
    fn each_unit<S: Simd>(s: S, span: &Words<S>, each: impl FnMut(usize, &Unit<S>));
}

/// Stores the units of a span.
pub(super) fn unpack<S: Simd, U: Unpack>(s: S, span: &Words<S>, units: &mut [Unit<S>; UNITS]) {
    s.enter(
        #[inline(always)]
        move || {
            U::each_unit(
                s,
                span,
                #[inline(always)]
                |index, unit| units[index] = *unit,
            )
        },
    );
}

pub(super) struct Blocks<B, const N: usize, const G: usize>(PhantomData<B>);

impl<B: Layout<N, G>, const N: usize, const G: usize> Blocks<B, N, G> {
    const UNITS_IN_BLOCK: usize = N * G / UNIT;
    const TABLE: Option<[u8; 16]> =
        if let Some(values) = B::VALUES { Some(Self::CODING.codes(values)) } else { None };
    /// With the padding that a prepared span has.
    const SPAN_BYTES: usize = (SPAN / (N * G) * size_of::<B>()).next_multiple_of(4);
    /// How many blocks it takes until one starts on a word again, as each span does.
    const PERIOD: usize = {
        let mut blocks = 1;
        while !(blocks * size_of::<B>()).is_multiple_of(4) && blocks * N * G < SPAN {
            blocks += 1;
        }
        blocks
    };

    #[inline(always)]
    fn unit<S: Simd>(block: Interleaved<S>, stored: &Scales<U32s<S>>, first: usize) -> Unit<S> {
        let mut unit = [block.s.broadcast(0); OFFSETS + 2];
        for (step, codes) in unit[..STEPS].iter_mut().enumerate() {
            *codes = B::four_codes(block.s, block, first + 4 * step).1;
            if let Some(table) = Self::TABLE {
                *codes = block.s.shuffle_bytes(table, *codes);
            }
        }
        for half in 0..2 {
            let group = (first + half * UNIT / 2) / N;
            unit[SCALES + half] = Self::of_group(stored.d.to_floats(), &stored.scales, group);
            if B::AFFINE {
                unit[OFFSETS + half] = Self::of_group(stored.offset.to_floats(), &stored.mins, group);
            }
        }
        unit
    }

    #[inline(always)]
    fn of_group<S: Simd>(factor: F32s<S>, levels: &[U32s<S>; 4], group: usize) -> S::Ints {
        if G == 1 { factor } else { factor * B::group_scale(levels[group / 4].signed_byte(group % 4)) }
            .bits()
            .1
    }
}

impl<B: Layout<N, G>, const N: usize, const G: usize> Coded for Blocks<B, N, G> {
    const CODING: Coding = {
        let (groups, zero) = (if N < UNIT { 2 } else { 1 }, if B::BITS == 8 { 128 } else { B::ZERO });
        match B::VALUES {
            Some(values) => Coding::of_values(values, groups),
            None => Coding { bits: B::BITS, zero, groups, affine: B::AFFINE },
        }
    };
}

impl<B: Layout<N, G>, const N: usize, const G: usize> Unpack for Blocks<B, N, G> {
    #[inline(always)]
    fn each_unit<S: Simd>(s: S, span: &Words<S>, mut each: impl FnMut(usize, &Unit<S>)) {
        let Words { words, units, ahead } = *span;
        for period in 0..UNITS / (Self::PERIOD * Self::UNITS_IN_BLOCK) {
            let mut stored = Scales::of(U32s::splat(s, 0));
            unroll!(unit < Self::PERIOD * Self::UNITS_IN_BLOCK, {
                let index = period * Self::PERIOD * Self::UNITS_IN_BLOCK + unit;
                let (start, first) = (unit / Self::UNITS_IN_BLOCK * size_of::<B>(), unit * UNIT % (N * G));
                if first == 0 && index >= units {
                    return;
                }
                let words = &words[period * Self::PERIOD * size_of::<B>() / 4..];
                let block = Interleaved { s, words: &words[..(start + size_of::<B>()).div_ceil(4)], start };
                if first == 0 {
                    stored = B::unpack_scales(block);
                }
                ahead.fetch(index, S::LANES * Self::SPAN_BYTES / UNITS);
                each(index, &Self::unit(block, &stored, first));
            });
        }
    }
}

/// A block in each lane, which starts `start` bytes into `words`.
#[derive(Clone, Copy)]
pub(super) struct Interleaved<'a, S: Simd> {
    pub s: S,
    pub words: &'a [S::Ints],
    pub start: usize,
}

impl<S: Simd> Interleaved<'_, S> {
    /// At least `len` bytes, which may straddle two words.
    #[inline(always)]
    fn read(self, offset: usize, len: usize) -> U32s<S> {
        let (word, byte) = ((self.start + offset) / 4, (self.start + offset) % 4);
        let low = U32s(self.s, self.words[word]) >> (8 * byte as u32);
        if byte + len <= 4 { low } else { low | U32s(self.s, self.words[word + 1]) << (32 - 8 * byte as u32) }
    }
}

impl<S: Simd> Fields<U32s<S>> for Interleaved<'_, S> {
    #[inline(always)]
    fn word(self, offset: usize) -> U32s<S> {
        self.read(offset, 4)
    }

    #[inline(always)]
    fn half(self, offset: usize) -> U32s<S> {
        self.read(offset, 2)
    }
}
