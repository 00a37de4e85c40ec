//! How a block format describes itself, so that one decoder and one encoder serve them all.
//!
//! A block is `G` groups of `N` weights, and each weight is
//! `d · scales[group] · (code − ZERO) + offset · mins[group]`.
//! A block with a single group has no `scales` or `mins`; a symmetric one has no offset. A format with `VALUES` has
//! `VALUES[code]` in place of `code − ZERO`.

use std::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr};

use bytemuck::pod_read_unaligned;
use half::f16;

use crate::encode::{Packer, Tile};
use crate::simd::{F32s, Simd, U32s};
use crate::{Block, Search};

/// Larger weights are refused before a search could overflow on them. No `f16` scale reaches this.
pub(crate) const LIMIT: f32 = 1e9;

pub(crate) trait Layout<const N: usize, const G: usize>: Block {
    /// Where the bits of a code lie, lowest first. A single 8-bit plane holds signed codes. A format that has
    /// no planes supplies `BITS` and the last three methods.
    const CODES: &[Plane];
    /// The code that stands for zero.
    const ZERO: u32 = 0;
    /// What each code stands for, if they are not evenly spaced.
    const VALUES: Option<[i8; 16]> = None;
    /// Whether weights have an offset.
    const AFFINE: bool = false;
    const USES_IMPORTANCE: bool = true;
    /// Whether [`Feedback`](crate::Feedback) may choose its scales and codes.
    const TAKES_FEEDBACK: bool = Self::USES_IMPORTANCE;
    /// The bound of the groups' scales, as in [`Levels`](crate::search::Levels).
    const SCALE_BOUND: f32 = 0.0;
    /// Larger weights are refused.
    const LIMIT: f32 = LIMIT;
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

    /// A group's scale, from its sign-extended byte.
    #[inline(always)]
    fn group_scale<S: Simd>(byte: U32s<S>) -> F32s<S> {
        byte.signed_to_float()
    }

    /// Codes `first..first + LANES` of a block, as `i32`s.
    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], first: usize) -> U32s<S> {
        unpack_codes(s, Self::CODES, block, first)
    }

    /// Codes `first..first + 4` of the block in each lane, a byte each. Signed codes come with 128 added.
    #[inline(always)]
    fn four_codes<S: Simd>(s: S, block: impl Fields<U32s<S>>, first: usize) -> U32s<S> {
        unpack_four(s, Self::CODES, block, first)
    }

    #[inline(always)]
    fn pack_codes<S: Simd>(tile: &Tile<S, N, G>, blocks: &mut Packer<S, Self>) {
        blocks.codes(Self::CODES, tile.codes.as_flattened());
    }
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

#[inline(always)]
fn unpack_codes<S: Simd>(s: S, planes: &[Plane], block: &[u8], first: usize) -> U32s<S> {
    let (mut codes, mut position) = (U32s::splat(s, 0), 0);
    for plane in planes {
        let (byte, shift) = plane.locate(first);
        if plane.is_signed() {
            return U32s::load_i8(s, &block[byte..]);
        }
        let bits = if plane.run == 1 {
            let bit = first as u32 * plane.bits;
            let word = U32s::splat(s, block.word(plane.offset + bit as usize / 32 * 4));
            word >> (U32s::lane_numbers(s) * plane.bits + bit % 32)
        } else if plane.run == 8 && S::LANES == 16 {
            let twice = [pod_read_unaligned::<u64>(&block[byte..][..8]); 2];
            U32s::load_u8(s, bytemuck::bytes_of(&twice))
                >> ((U32s::lane_numbers(s) >> 3) * plane.bits + shift)
        } else {
            U32s::load_u8(s, &block[byte..]) >> shift
        };
        codes |= (bits & plane.mask()) << position;
        position += plane.bits;
    }
    codes
}

#[inline(always)]
fn unpack_four<S: Simd>(s: S, planes: &[Plane], block: impl Fields<U32s<S>>, first: usize) -> U32s<S> {
    let (mut codes, mut position) = (U32s::splat(s, 0), 0);
    for plane in planes {
        let (byte, shift) = plane.locate(first);
        if plane.is_signed() {
            return block.word(byte) ^ each_byte(0x80);
        }
        let bits = if plane.run == 1 && plane.bits > 1 {
            let bit = first as u32 * plane.bits;
            spread(block.word(plane.offset + bit as usize / 32 * 4) >> (bit % 32), plane.bits) << position
        } else if plane.run == 1 {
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

    /// Seven bits, and an eighth that makes the number of set bits even.
    fn with_even_parity(self) -> Self;
}

impl Word for u32 {
    #[inline(always)]
    fn with_even_parity(self) -> u32 {
        const COMPLETED: [u8; 128] = {
            let (mut table, mut bits) = ([0; 128], 0u8);
            while bits < 128 {
                (table[bits as usize], bits) = (bits | (bits.count_ones() as u8) << 7, bits + 1);
            }
            table
        };
        COMPLETED[self as usize % 128].into()
    }
}

impl<S: Simd> Word for U32s<S> {
    #[inline(always)]
    fn with_even_parity(self) -> Self {
        // Bit `n` of the constant is the parity of `n`.
        self | U32s::splat(self.0, 0x6996 << 7) >> ((self ^ self >> 4) & 15) & 0x80
    }
}

/// The lowest four numbers of 2 or 4 bits, a byte each.
#[inline(always)]
pub(crate) fn spread<W: Word>(word: W, bits: u32) -> W {
    let four = word & ((1 << (4 * bits)) - 1);
    let pairs = four | four << (16 - 2 * bits);
    let pairs = if bits > 2 { pairs & 0x00ff_00ff } else { pairs };
    (pairs | pairs << (8 - bits)) & each_byte((1 << bits) - 1)
}

/// Subtracts from each byte, which is below 128, without borrowing from the next.
#[inline(always)]
pub(crate) fn less_each<W: Word>(bytes: W, bias: u32) -> W {
    (bytes + each_byte(0x80 - bias)) ^ each_byte(0x80)
}

pub(crate) const fn as_floats(values: [i8; 16]) -> [f32; 16] {
    let (mut floats, mut index) = ([0.0; 16], 0);
    while index < 16 {
        (floats[index], index) = (values[index] as f32, index + 1);
    }
    floats
}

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
    /// A byte `e` that stands for `2^(e − 128)`.
    Exponent(W),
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
            Self::Exponent(bits) => Factor::Exponent(U32s::splat(s, bits)).to_floats(),
        }
    }

    #[inline(always)]
    pub fn is_finite(self) -> bool {
        match self {
            Self::Half(bits) => f16::from_bits(bits as u16).is_finite(),
            Self::Single(bits) => f32::from_bits(bits).is_finite(),
            // The format reserves it for NaN, though ggml decodes it as a number.
            Self::Exponent(bits) => bits != 0xff,
        }
    }
}

impl<S: Simd> Factor<U32s<S>> {
    #[inline(always)]
    pub fn to_floats(self) -> F32s<S> {
        match self {
            Self::Half(bits) => bits.low_f16_to_float(),
            Self::Single(bits) => bits.as_float(),
            // The second is the value of the two subnormals, and only then the larger.
            Self::Exponent(bits) => ((bits + u32::MAX) << 23).as_float().max(((bits + 1) << 21).as_float()),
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
