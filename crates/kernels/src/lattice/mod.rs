//! How the IQ1, IQ2 and IQ3 formats describe themselves, so that one decoder, one unpacker and one encoder serve
//! them all.
//!
//! A block is 8 units of 32 weights. Each 4 or 8 weights are a point of a [`Codebook`], and a weight is
//! `d · factor · (2 · scale + 1) · value`, where the value follows from the point's level there and a sign bit.

mod codebook;
pub(crate) mod points;

pub(crate) use codebook::{Codebook, HIGH};

use crate::Block;
use crate::layout::{Factor, Fields, Word};
use crate::search::lattice::Tuning;
use crate::simd::{Simd, U32s};

pub(crate) const BLOCK: usize = 256;
pub(crate) const UNIT: usize = 32;

pub(crate) trait OnLattice: Block {
    const LATTICE: &Lattice;
}

pub(crate) struct Lattice {
    pub codebook: &'static Codebook,
    /// The pieces of each point's index, lowest first.
    pub index: &'static [Bits],
    pub sign_rule: SignRule,
    /// One for each 8 weights.
    pub signs: Bits,
    /// One for each group.
    pub scales: Bits,
    pub group_len: usize,
    /// The pieces of an `f16`, lowest first.
    pub d: Bits,
    /// A power of two, so that no product rounds.
    pub factor: f32,
    /// See [`Format::error_bound`](crate::Format::error_bound).
    pub error_bound: f32,
    pub tuning: &'static Tuning,
}

#[derive(Clone, Copy)]
pub(crate) enum SignRule {
    /// A bit for each weight negates it.
    Free,
    /// The same, but the eighth is not stored: it makes the number of set bits even.
    Even,
    /// One bit subtracts 1 from every value, which otherwise has 1 added.
    Shift,
}

/// Where the numbers of one kind lie in a block, by their unit and their place within it.
#[derive(Clone, Copy)]
pub(crate) struct Bits {
    /// In bytes, and even.
    pub offset: usize,
    /// From one unit to the next: a multiple of 32 bits, or so few that a unit stays within 16.
    pub stride: usize,
    /// More bits after every second unit.
    pub gap: usize,
    /// Where the first number lies in its unit.
    pub shift: usize,
    /// From one number to the next. With 0, the unit has a single one.
    pub step: usize,
    pub width: u32,
}

impl Bits {
    /// An `f16` at the start of the block.
    pub const LEADING_HALF: Self = Self::packed(0, 2, 16);

    /// `count` numbers for each unit, with nothing between them.
    pub const fn packed(offset: usize, count: usize, width: u32) -> Self {
        Self { offset, stride: count * width as usize, gap: 0, shift: 0, step: width as usize, width }
    }

    #[inline(always)]
    const fn unit_start(self, unit: usize) -> usize {
        unit * self.stride + unit / 2 * self.gap
    }

    /// The first bit of a number.
    pub const fn position(self, unit: usize, place: usize) -> usize {
        8 * self.offset + self.unit_start(unit) + self.shift + place * self.step
    }

    #[inline(always)]
    pub fn read<W: Word>(self, block: impl Fields<W>, unit: usize, place: usize) -> W {
        let (start, bit) = (self.unit_start(unit), self.shift + place * self.step);
        let row = match self.stride % 32 {
            0 => block.word(self.offset + start / 8 + bit / 32 * 4),
            _ => block.half(self.offset + start / 16 * 2) >> (start as u32 % 16),
        };
        row >> (bit as u32 % 32) & ((1 << self.width) - 1)
    }
}

impl Lattice {
    /// The value of a level with its sign bit.
    pub const fn value(&self, level: usize, sign: bool) -> i8 {
        let value = if level < self.codebook.values.len() { self.codebook.values[level] } else { 0 };
        match (self.sign_rule, sign) {
            (SignRule::Shift, _) => value + 1 - 2 * sign as i8,
            (_, true) => -value,
            (_, false) => value,
        }
    }

    #[inline(always)]
    pub fn read_d<W: Word>(&self, block: impl Fields<W>) -> Factor<W> {
        let mut bits = self.d.read(block, 0, 0);
        for piece in 1..16 / self.d.width {
            bits = bits | self.d.read(block, 0, piece as usize) << (piece * self.d.width);
        }
        Factor::Half(bits)
    }

    /// `2 · scale + 1`.
    #[inline(always)]
    pub fn read_multiple<W: Word>(&self, block: impl Fields<W>, unit: usize, group: usize) -> W {
        (self.scales.read(block, unit, group) << 1) + 1
    }

    #[inline(always)]
    pub fn read_index<W: Word>(&self, block: impl Fields<W>, unit: usize, point: usize) -> W {
        let low = self.index[0].read(block, unit, point);
        if let [first, high] = *self.index { low | high.read(block, unit, point) << first.width } else { low }
    }

    /// The sign bits of 8 weights, or the one bit of [`SignRule::Shift`].
    #[inline(always)]
    pub fn read_signs<W: Word>(&self, block: impl Fields<W>, unit: usize, eight: usize) -> W {
        let stored = self.signs.read(block, unit, eight);
        if matches!(self.sign_rule, SignRule::Even) { stored.with_even_parity() } else { stored }
    }

    /// A word with all of a unit's sign bits.
    #[inline(always)]
    pub fn all_signs(&self, block: &[u8], unit: usize) -> u32 {
        if matches!(self.sign_rule, SignRule::Shift) {
            return Bits { width: 16, ..self.signs }.read(block, unit, 0);
        }
        let mut all = 0;
        for eight in 0..4 {
            all |= self.read_signs(block, unit, eight) << (8 * eight);
        }
        all
    }

    /// Where in that word the bits of some weights are.
    #[inline(always)]
    pub fn sign_places<S: Simd>(&self, weights: U32s<S>) -> U32s<S> {
        if matches!(self.sign_rule, SignRule::Shift) {
            (weights >> 3) * self.signs.step as u32
        } else {
            weights
        }
    }
}
