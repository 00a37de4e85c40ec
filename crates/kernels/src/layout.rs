//! How a block format describes itself, so that one decoder and one encoder serve them all.
//!
//! A block is `G` groups of `N` weights, and each weight is
//! `d · scales[group] · (code − ZERO) + offset · mins[group]`.
//! A block with a single group has no `scales` or `mins`; a symmetric one has no offset.

use std::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr};

use bytemuck::pod_read_unaligned;
use half::f16;

use crate::encode::{Packer, Tile};
use crate::simd::{F32s, Simd, U32s};
use crate::{Block, Search};

pub(crate) trait Layout<const N: usize, const G: usize>: Block {
    /// Where the bits of a code lie, lowest first. A single 8-bit plane holds signed codes.
    const CODES: &[Plane];
    /// The code that stands for zero.
    const ZERO: u32 = 0;
    /// Whether weights have an offset.
    const AFFINE: bool = false;
    const USES_IMPORTANCE: bool = true;
    /// Larger weights are refused before a search could overflow on them. No `f16` scale reaches this.
    const LIMIT: f32 = 1e9;
    /// How many bits a code has.
    const BITS: u32 = {
        let (mut bits, mut plane) = (0, 0);
        while plane < Self::CODES.len() {
            (bits, plane) = (bits + Self::CODES[plane].bits, plane + 1);
        }
        bits
    };
    /// See [`Format::error_bound`](crate::Format::error_bound). By default, one step between codes.
    const ERROR_BOUND: f32 = 2.0 / (1 << Self::BITS) as f32;

    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W>;

    /// Writes every field but the codes.
    fn pack_scales<S: Simd>(tile: &Tile<S, N, G>, search: Search, blocks: &mut Packer<S, Self>);

    /// Fills in a tile's scales and codes.
    fn search<S: Simd>(tile: &mut Tile<S, N, G>, search: Search);
}

/// `bits` bits of every code. `run` consecutive codes lie in consecutive bytes; the next run lies in
/// the next higher bits of the same bytes, until those are full.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub offset: usize,
    pub bits: u32,
    pub run: usize,
}

impl Plane {
    /// The byte that holds code `index`, and the shift within it.
    #[inline(always)]
    pub const fn locate(self, index: usize) -> (usize, u32) {
        let (run, runs_per_byte) = (index / self.run, 8 / self.bits as usize);
        (
            self.offset + run / runs_per_byte * self.run + index % self.run,
            (run % runs_per_byte) as u32 * self.bits,
        )
    }

    #[inline(always)]
    pub const fn mask(self) -> u32 {
        (1 << self.bits) - 1
    }

    #[inline(always)]
    pub const fn is_signed(self) -> bool {
        self.bits == 8
    }
}

/// Codes `first..first + LANES` of a block, as `i32`s.
#[inline(always)]
pub(crate) fn unpack_codes<S: Simd>(s: S, planes: &[Plane], block: &[u8], first: usize) -> U32s<S> {
    let (mut codes, mut position) = (U32s::splat(s, 0), 0);
    for plane in planes {
        let (byte, shift) = plane.locate(first);
        if plane.is_signed() {
            return U32s::load_i8(s, &block[byte..]);
        }
        let bits = if plane.run == 1 {
            let word = bytemuck::pod_read_unaligned(&block[plane.offset + first / 32 * 4..][..4]);
            U32s::splat(s, word) >> (U32s::lane_numbers(s) + first as u32 % 32)
        } else {
            U32s::load_u8(s, &block[byte..]) >> shift
        };
        codes |= (bits & plane.mask()) << position;
        position += plane.bits;
    }
    codes
}

/// Codes `first..first + 4` of the block in each lane, a byte each. Signed codes come with 128 added.
#[inline(always)]
pub(crate) fn unpack_four<S: Simd>(
    s: S,
    planes: &[Plane],
    block: impl Fields<U32s<S>>,
    first: usize,
) -> U32s<S> {
    let (mut codes, mut position) = (U32s::splat(s, 0), 0);
    for plane in planes {
        let (byte, shift) = plane.locate(first);
        if plane.is_signed() {
            return block.word(byte) ^ each_byte(0x80);
        }
        let bits = if plane.run == 1 {
            // The product repeats four bits at every seventh place, which puts one at each byte's start.
            (block.word(plane.offset + first / 32 * 4) >> (first as u32 % 32) & 0xf)
                * (0x0020_4081 << position)
        } else if shift >= position {
            block.word(byte) >> (shift - position)
        } else {
            block.word(byte) << (position - shift)
        };
        codes |= bits & each_byte(plane.mask() << position);
        position += plane.bits;
    }
    codes
}

/// Thirty-two bits of one block, or of a different block in each lane.
pub(crate) trait Word:
    Copy
    + BitOr<Output = Self>
    + Add<u32, Output = Self>
    + BitAnd<u32, Output = Self>
    + BitXor<u32, Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    /// Zero, in as many lanes.
    #[inline(always)]
    #[allow(clippy::erasing_op)]
    fn cleared(self) -> Self {
        self & 0
    }
}

impl Word for u32 {}
impl<S: Simd> Word for U32s<S> {}

/// Reads a block's fields by their offsets in bytes.
pub(crate) trait Fields<W: Word>: Copy {
    fn word(self, offset: usize) -> W;
    /// Sixteen bits, in the low half. The high half may hold anything.
    fn half(self, offset: usize) -> W;

    #[inline(always)]
    fn words<const COUNT: usize>(self, offset: usize) -> [W; COUNT] {
        let mut words = [self.word(offset); COUNT];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(offset + 4 * index);
        }
        words
    }
}

impl Fields<u32> for &[u8] {
    #[inline(always)]
    fn word(self, offset: usize) -> u32 {
        pod_read_unaligned(&self[offset..][..4])
    }

    #[inline(always)]
    fn half(self, offset: usize) -> u32 {
        pod_read_unaligned::<u16>(&self[offset..][..2]).into()
    }
}

/// Everything in a block that is not a code.
#[derive(Clone, Copy)]
pub(crate) struct Scales<W> {
    pub d: Factor<W>,
    pub offset: Factor<W>,
    /// Signed bytes, one for each group.
    pub scales: [W; 4],
    pub mins: [W; 4],
}

impl<W: Word> Scales<W> {
    /// The scales of a block with one group and no offset, given the bits of an `f16`.
    #[inline(always)]
    pub fn of(d: W) -> Self {
        let zero = d.cleared();
        Self { d: Factor::Half(d), offset: Factor::Half(zero), scales: [zero; 4], mins: [zero; 4] }
    }
}

/// The bits of a block's scale, as it is stored.
#[derive(Clone, Copy)]
pub(crate) enum Factor<W> {
    Half(W),
    Single(W),
}

impl<W: Word> Factor<W> {
    #[inline(always)]
    pub fn minus_half(bits: W) -> Self {
        Self::Half(bits ^ 0x8000)
    }
}

impl Factor<u32> {
    #[inline(always)]
    pub fn splat<S: Simd>(self, s: S) -> F32s<S> {
        match self {
            Self::Half(bits) => F32s::splat_f16(s, f16::from_bits(bits as u16)),
            Self::Single(bits) => U32s::splat(s, bits).as_float(),
        }
    }

    #[inline(always)]
    pub fn is_finite(self) -> bool {
        match self {
            Self::Half(bits) => f16::from_bits(bits as u16).is_finite(),
            Self::Single(bits) => f32::from_bits(bits).is_finite(),
        }
    }
}

impl<S: Simd> Factor<U32s<S>> {
    #[inline(always)]
    pub fn to_floats(self) -> F32s<S> {
        match self {
            Self::Half(bits) => bits.low_f16_to_float(),
            Self::Single(bits) => bits.as_float(),
        }
    }
}

/// `byte` in each byte of a word, for working on four codes or scales at once.
pub(crate) const fn each_byte(byte: u32) -> u32 {
    byte * 0x0101_0101
}

/// Repeats a body with a constant index, so that every offset and shift in it is a constant too.
macro_rules! unroll {
    ($index:ident < $count:expr, $body:block) => {
        unroll!($index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($index:ident, $count:expr, $body:block, $($value:literal)*) => {
        $(if const { $value < $count } {
            let $index: usize = $value;
            $body
        })*
    };
}
pub(crate) use unroll;
