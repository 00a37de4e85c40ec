//! The encoding loop of the lattice formats. It reads their descriptions at run time, and is compiled once for all.

use bytemuck::{bytes_of, cast_slice};

use super::{Job, Tile};
use crate::lattice::{BLOCK, Bits, Lattice, UNIT};
use crate::layout::LIMIT;
use crate::search::lattice::Searcher;
use crate::simd::{F32s, Kernel, MAX_LANES, Simd, U32s};
use crate::{Error, Format, Isa};

pub(crate) fn points(format: Format, lattice: &Lattice, isa: Isa, job: Job) -> Result<(), Error> {
    isa.run(Points { format, lattice, job })
}

struct Points<'a, 'b> {
    format: Format,
    lattice: &'a Lattice,
    job: Job<'b>,
}

impl Kernel for Points<'_, '_> {
    type Output = Result<(), Error>;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) -> Self::Output {
        let Self { format, lattice, job: Job { source, search, importance, out, .. } } = self;
        let (mut tile, mut searcher) = (Tile::<S, BLOCK, 1>::new(s), Searcher::new(s, lattice));
        for (index, blocks) in out.chunks_mut(S::LANES * format.block_bytes()).enumerate() {
            let (first, count) = (index * S::LANES * BLOCK, blocks.len() / format.block_bytes());
            tile.load(source, importance, first, count, (format, LIMIT))?;
            searcher.search(&mut tile, search);
            if let Some(lane) = (!searcher.d.round_to_f16().is_finite()).first(count) {
                return Err(source.blame(format, LIMIT, first + lane * BLOCK..first + (lane + 1) * BLOCK));
            }
            let words = pack(lattice, &searcher);
            for (lane, block) in blocks.chunks_mut(format.block_bytes()).enumerate() {
                let own: [u32; WORDS] =
                    std::array::from_fn(|word| cast_slice(&words)[word * S::LANES + lane]);
                block.copy_from_slice(&bytes_of(&own)[..block.len()]);
            }
        }
        Ok(())
    }
}

/// Enough for the largest block.
const WORDS: usize = 28;

#[inline(always)]
fn pack<S: Simd>(lattice: &Lattice, found: &Searcher<S>) -> [S::Ints; WORDS] {
    let (s, dimension) = (found.d.0, lattice.codebook.dimension);
    let (mut words, mut halves) = ([s.broadcast(0); WORDS], [0; 2 * MAX_LANES]);
    found.d.store_f16(&mut halves);
    for piece in 0..16 / lattice.d.width {
        put(
            &mut words,
            lattice.d,
            (0, piece as usize),
            U32s::load_u16(s, &halves) >> (piece * lattice.d.width),
        );
    }
    let place = |first: usize, len: usize| (first / UNIT, first % UNIT / len);
    for first in (0..BLOCK).step_by(dimension) {
        let mut lanes = found.number(first / dimension).to_array();
        for lane in &mut lanes[..S::LANES] {
            *lane = lattice.codebook.index(*lane);
        }
        let mut index = F32s::load(s, bytes_of(&lanes)).bits();
        for &piece in lattice.index {
            put(&mut words, piece, place(first, dimension), index);
            index >>= piece.width;
        }
    }
    for (first, &signs) in (0..BLOCK).step_by(8).zip(&found.signs) {
        put(&mut words, lattice.signs, place(first, 8), signs);
    }
    for (first, scale) in (0..BLOCK).step_by(lattice.group_len).zip(&found.scales) {
        put(&mut words, lattice.scales, place(first, lattice.group_len), scale.truncate());
    }
    words
}

/// Writes the low bits of a number.
#[inline(always)]
fn put<S: Simd>(words: &mut [S::Ints; WORDS], bits: Bits, (unit, place): (usize, usize), number: U32s<S>) {
    let (position, number) = (bits.position(unit, place), number & ((1 << bits.width) - 1));
    let (word, shift) = (position / 32, position as u32 % 32);
    words[word] = (U32s(number.0, words[word]) | number << shift).1;
    if shift + bits.width > 32 {
        words[word + 1] = (U32s(number.0, words[word + 1]) | number >> (32 - shift)).1;
    }
}
