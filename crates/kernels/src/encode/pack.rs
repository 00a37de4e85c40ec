//! Writing a tile's lanes into their blocks.

use bytemuck::{Pod, bytes_of_mut};

use crate::layout::{Plane, each_byte};
use crate::simd::{F32s, MAX_LANES, Mask, Simd, U32s};

/// Writes one field of every block of a tile at a time, and notes any float that is not finite.
pub(crate) struct Packer<'a, S: Simd, B> {
    blocks: &'a mut [B],
    finite: Mask<S>,
}

impl<'a, S: Simd, B: Pod> Packer<'a, S, B> {
    #[inline(always)]
    pub fn new(s: S, blocks: &'a mut [B]) -> Self {
        Self { blocks, finite: F32s::splat(s, 0.0).is_finite() }
    }

    #[inline(always)]
    pub fn word(&mut self, offset: usize, word: U32s<S>) {
        self.low_bytes::<4>(offset, word);
    }

    #[inline(always)]
    pub fn low_bytes<const SIZE: usize>(&mut self, offset: usize, word: U32s<S>) {
        self.scatter::<SIZE, 4>(offset, bytemuck::bytes_of(&word.to_array()));
    }

    #[inline(always)]
    pub fn f32(&mut self, offset: usize, value: F32s<S>) {
        self.finite &= value.is_finite();
        self.word(offset, value.bits());
    }

    #[inline(always)]
    pub fn f16(&mut self, offset: usize, value: F32s<S>) {
        self.finite &= value.round_to_f16().is_finite();
        let mut halves = [0; 2 * MAX_LANES];
        value.store_f16(&mut halves);
        self.scatter::<2, 2>(offset, &halves);
    }

    /// Writes values of up to 8 bits, such as codes or group scales, into `planes`.
    #[inline(always)]
    pub fn codes(&mut self, planes: &[Plane], codes: &[F32s<S>]) {
        // Two planes at most; spelled out, each becomes a constant.
        self.plane(planes[0], 0, codes);
        if let [low, high] = *planes {
            self.plane(high, low.bits, codes);
        }
    }

    /// Writes the bits of each code from `position` up.
    #[inline(always)]
    fn plane(&mut self, plane: Plane, position: u32, codes: &[F32s<S>]) {
        let (zero, mask) = (U32s::splat(codes[0].0, 0), each_byte(plane.mask()));
        let runs_per_byte = 8 / plane.bits as usize;
        for byte in (0..codes.len() / runs_per_byte).step_by(4) {
            let mut word = zero;
            if plane.run == 1 {
                let (spare, four) = (8 - plane.bits, 4 * plane.bits);
                for part in 0..runs_per_byte {
                    let bits =
                        four_bytes(&codes[runs_per_byte * byte + 4 * part..], false) >> position & mask;
                    let pairs = bits | bits >> spare;
                    word |= ((pairs | pairs >> (2 * spare)) & ((1 << four) - 1)) << (four * part as u32);
                }
            } else {
                let first = byte / plane.run * plane.run * runs_per_byte + byte % plane.run;
                for run in 0..runs_per_byte {
                    let bytes = four_bytes(&codes[first + run * plane.run..], plane.is_signed());
                    word |= (bytes >> position & mask) << (run as u32 * plane.bits);
                }
            }
            self.word(plane.offset + byte, word);
        }
    }

    /// The first block with a scale that could not be stored.
    #[inline(always)]
    pub fn first_overflow(&self) -> Option<usize> {
        (!self.finite).first(self.blocks.len())
    }

    #[inline(always)]
    fn scatter<const SIZE: usize, const STRIDE: usize>(&mut self, offset: usize, lanes: &[u8]) {
        // Hidden from the optimizer, lanes are read back by loads instead of slower extractions.
        let lanes = &std::hint::black_box(lanes)[..STRIDE * S::LANES];
        let blocks = match self.blocks.get_mut(..S::LANES) {
            Some(full) => return copy_fields::<B, SIZE, STRIDE>(full, offset, lanes),
            None => &mut *self.blocks,
        };
        copy_fields::<B, SIZE, STRIDE>(blocks, offset, lanes);
    }
}

#[inline(always)]
fn copy_fields<B: Pod, const SIZE: usize, const STRIDE: usize>(
    blocks: &mut [B],
    offset: usize,
    fields: &[u8],
) {
    for (block, field) in blocks.iter_mut().zip(fields.as_chunks::<STRIDE>().0) {
        bytes_of_mut(block)[offset..][..SIZE].copy_from_slice(&field[..SIZE]);
    }
}

/// The first four values as the bytes of a word.
#[inline(always)]
pub(crate) fn four_bytes<S: Simd>(values: &[F32s<S>], signed: bool) -> U32s<S> {
    let low = values[0].truncate() + (values[1].truncate() << 8);
    let word = low + (values[2].truncate() << 16) + (values[3].truncate() << 24);
    // With a bias, no negative byte borrows from the next.
    if signed { (word + each_byte(0x80)) ^ each_byte(0x80) } else { word }
}
