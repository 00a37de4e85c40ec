//! How a block format describes itself, so that one decoder and one encoder serve them all.
//!
//! A block is `G` groups of `N` weights, and each weight is
//! `d · scales[group] · (code − ZERO) + offset · mins[group]`.
//! A block with a single group has no `scales` or `mins`; a symmetric one has no offset.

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

    fn unpack_scales(&self) -> Scales;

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

/// Everything in a block that is not a code.
#[derive(Clone, Copy)]
pub(crate) struct Scales {
    pub d: Factor,
    pub offset: f16,
    /// Signed bytes, one for each group.
    pub scales: [u8; 16],
    pub mins: [u8; 16],
}

impl Scales {
    /// The scales of a block with one group and no offset.
    #[inline(always)]
    pub fn of(d: impl Into<Factor>) -> Self {
        Self { d: d.into(), offset: f16::ZERO, scales: [0; 16], mins: [0; 16] }
    }

    #[inline(always)]
    pub fn are_finite(&self) -> bool {
        self.offset.is_finite()
            && match self.d {
                Factor::Half(d) => d.is_finite(),
                Factor::Single(d) => d.is_finite(),
            }
    }
}

/// A block's scale, as it is stored.
#[derive(Clone, Copy)]
pub(crate) enum Factor {
    Half(f16),
    Single(f32),
}

impl Factor {
    #[inline(always)]
    pub fn splat<S: Simd>(self, s: S) -> F32s<S> {
        match self {
            Self::Half(d) => F32s::splat_f16(s, d),
            Self::Single(d) => F32s::splat(s, d),
        }
    }
}

impl From<f16> for Factor {
    #[inline(always)]
    fn from(d: f16) -> Self {
        Self::Half(d)
    }
}

impl From<f32> for Factor {
    #[inline(always)]
    fn from(d: f32) -> Self {
        Self::Single(d)
    }
}

/// `byte` in each byte of a word, for working on four codes or scales at once.
pub(crate) const fn each_byte(byte: u32) -> u32 {
    byte * 0x0101_0101
}
