//! From the interleaved words of a lattice format to codes and scales.

use std::marker::PhantomData;

use super::panels::Words;
use super::unpack::{Coded, Coding, Interleaved, OFFSETS, SCALES, Unit, Unpack};
use super::{UNIT, UNITS};
use crate::lattice::{OnLattice, SignRule};
use crate::layout::each_byte;
use crate::simd::{Simd, U32s};

pub(super) struct Points<B>(PhantomData<B>);

/// The bit for the sign, above a level in a byte.
const SIGN: u32 = 8;

impl<B: OnLattice> Points<B> {
    const VALUES: [i8; 16] = {
        let (mut values, mut index) = ([0; 16], 0);
        while index < 16 {
            (values[index], index) =
                (B::LATTICE.value(index % SIGN as usize, index >= SIGN as usize), index + 1);
        }
        values
    };

    /// How many pairs of points a unit has.
    const PAIRS: usize = UNIT / 2 / B::LATTICE.codebook.dimension;

    /// The codebook's nibbles for each pair of points.
    #[inline(always)]
    fn look_up<'a, S: Simd>(block: Interleaved<S>, pairs: &'a mut [S::Ints]) -> &'a [S::Ints] {
        let (lattice, pairs) = (B::LATTICE, &mut pairs[..UNITS * Self::PAIRS]);
        for (unit, pairs) in pairs.chunks_exact_mut(Self::PAIRS).enumerate() {
            for (pair, indices) in pairs.iter_mut().enumerate() {
                *indices = (lattice.read_index(block, unit, 2 * pair)
                    | lattice.read_index(block, unit, 2 * pair + 1) << 16)
                    .1;
            }
        }
        for pairs in pairs.as_chunks_mut().0 {
            block.s.lookup_halves(&lattice.codebook.nibbles, pairs);
        }
        pairs
    }

    /// The levels of a unit's weights `4 · step..`, a byte each, with anything in the bits above.
    #[inline(always)]
    fn levels<S: Simd>(s: S, pairs: &[S::Ints], step: usize) -> U32s<S> {
        let steps = B::LATTICE.codebook.dimension / 4;
        let (point, both) = (step / steps, U32s(s, pairs[step / steps / 2]));
        let nibbles =
            if point % 2 == 0 { both & 0xffff | both << 12 } else { both >> 16 | both >> 4 & 0xffff_0000 };
        nibbles >> (2 * (step % steps) as u32)
    }
}

impl<B: OnLattice> Coded for Points<B> {
    const CODING: Coding = Coding::of_values(Self::VALUES, UNIT / B::LATTICE.group_len);
}

impl<B: OnLattice> Unpack for Points<B> {
    const IS_COSTLY: bool = true;

    #[inline(always)]
    fn each_unit<S: Simd>(s: S, span: &Words<S>, mut each: impl FnMut(usize, &Unit<S>)) {
        let (lattice, words) = (B::LATTICE, size_of::<B>().div_ceil(4));
        let block = Interleaved { s, words: &span.words[..words], start: 0 };
        let d = lattice.read_d(block).to_floats() * lattice.factor;
        let level_bits = each_byte(lattice.codebook.values.len().next_power_of_two() as u32 - 1);
        let mut pairs = [s.broadcast(0); 4 * UNITS];
        for (index, pairs) in Self::look_up(block, &mut pairs).chunks_exact(Self::PAIRS).enumerate() {
            span.ahead.fetch(index, S::LANES * 4 * words / UNITS);
            let mut unit = [s.broadcast(0); OFFSETS + 2];
            for half in 0..2 {
                #[allow(clippy::needless_range_loop, reason = "it also places the signs")]
                for step in 4 * half..4 * half + 4 {
                    let signs = lattice.read_signs(block, index, step / 2);
                    let signs = match lattice.sign_rule {
                        SignRule::Shift => signs * each_byte(SIGN),
                        // The product repeats four bits at every seventh place, which puts one in each byte.
                        _ => {
                            ((signs >> (4 * (step as u32 % 2)) & 0xf) * (0x0020_4081 * SIGN))
                                & each_byte(SIGN)
                        }
                    };
                    unit[step] = s.shuffle_bytes(
                        const { Self::CODING.codes(Self::VALUES) },
                        (Self::levels(s, pairs, step) & level_bits | signs).1,
                    );
                }
                let multiple = lattice.read_multiple(block, index, 16 * half / lattice.group_len);
                unit[SCALES + half] = (d * multiple.signed_to_float()).bits().1;
            }
            each(index, &unit);
        }
    }
}
