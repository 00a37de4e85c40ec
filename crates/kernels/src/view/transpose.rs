//! Transposes a tile within the caches.

use super::runs::{Fetcher, Runs};
use crate::Isa;
use crate::context::carve;
use crate::simd::{F32s, Kernel, MAX_LANES, Simd, U32s};

/// The least odd number of cache lines that hold `len`, in bytes. Rows that far apart do not compete for the same
/// sets of a cache.
pub(super) fn odd_pitch(len: usize) -> usize {
    len.next_multiple_of(64) | 64
}

/// Makes `rows`, each of `columns` units that are `step` apart, the columns of `out`, whose rows are `pitch` apart.
pub(super) struct Transposition<'a> {
    pub rows: Runs<'a>,
    pub unit: usize,
    pub step: usize,
    pub columns: usize,
    pub out: &'a mut [u8],
    pub pitch: usize,
    /// For those rows that are not yet on their way.
    pub fetcher: Fetcher<'a>,
}

impl Transposition<'_> {
    pub fn run(self, isa: Isa, scratch: &mut [u8]) {
        let side = self.rows.starts.len().min(self.columns) * self.unit;
        match (self.unit, self.step == self.unit && side >= 4 * isa.lanes()) {
            (1, true) => isa.run(Squares::<1>(self, scratch)),
            (2, true) => isa.run(Squares::<2>(self, scratch)),
            (4, true) => isa.run(Squares::<4>(self, scratch)),
            (8, true) => isa.run(Squares::<8>(self, scratch)),
            _ => self.one_by_one(),
        }
    }

    fn one_by_one(self) {
        const ROWS: usize = 32;
        let Self { rows, unit, step, columns, out, pitch, mut fetcher } = self;
        for (index, starts) in rows.starts.chunks(ROWS).enumerate() {
            for column in 0..columns {
                fetcher.fetch((ROWS * step).div_ceil(128));
                Runs { starts, ..rows }.gather(
                    column * step,
                    unit,
                    &mut out[column * pitch + index * ROWS * unit..],
                );
            }
        }
    }
}

/// A transposition in registers, and its scratch memory.
struct Squares<'a, const UNIT: usize>(Transposition<'a>, &'a mut [u8]);

/// How many bytes of each row are copied aside at a time. In place, rows a power of two apart would push each
/// other out of the cache.
const BAND: usize = 512;
type BandRow = [u8; BAND + 64];

impl<const UNIT: usize> Kernel for Squares<'_, UNIT> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let Transposition { rows, columns, out, pitch, mut fetcher, .. } = self.0;
        let side = 4 * S::LANES / UNIT;
        let band: &mut [BandRow] = &mut carve(&mut self.1, side)[..side];
        for top in overlapping(rows.starts.len(), side, side) {
            for first in overlapping(columns, BAND / UNIT, side) {
                let width = (columns - first).min(BAND / UNIT);
                for (row, start) in band.iter_mut().zip(&rows.starts[top..]) {
                    row[..width * UNIT]
                        .copy_from_slice(rows.at(start.wrapping_add(first * UNIT), width * UNIT));
                }
                for left in overlapping(width, side, side) {
                    for part in 0..Self::IN_WORD {
                        // A square of words is `LANES²/16` lines, and the fetcher has half of the tile's.
                        fetcher.fetch((S::LANES * S::LANES / Self::WORDS).div_ceil(26));
                        let square = Self::square(s, band, (left * UNIT).min(BAND - 4), part);
                        for lane in 0..S::LANES / Self::WORDS {
                            let column = first + left + Self::IN_WORD * lane + part;
                            F32s(s, square[lane * Self::WORDS])
                                .store(&mut out[column * pitch + top * UNIT..]);
                        }
                    }
                }
            }
        }
    }
}

impl<const UNIT: usize> Squares<'_, UNIT> {
    /// How many units a word holds, and how many words a unit takes. One of them is 1.
    const IN_WORD: usize = 4usize.div_ceil(UNIT);
    const WORDS: usize = UNIT.div_ceil(4);

    /// The columns of the band from byte `left` on that are number `part` in their word.
    #[inline(always)]
    fn square<S: Simd>(s: S, band: &[BandRow], left: usize, part: usize) -> [S::Floats; MAX_LANES] {
        let (bits, mut square) = (32 / Self::IN_WORD as u32, [F32s::splat(s, 0.0).1; MAX_LANES]);
        for lane in 0..S::LANES {
            // Small units from several rows make a word of the output. A large unit's row is loaded once for each word.
            let mut words = U32s::splat(s, 0);
            for row in 0..Self::IN_WORD {
                let bytes = &band[Self::IN_WORD * lane / Self::WORDS + row][left + lane % Self::WORDS * 4..];
                let unit = F32s::load(s, bytes).bits() >> (part as u32 * bits) & u32::MAX >> (32 - bits);
                words |= unit << (row as u32 * bits);
            }
            square[lane] = words.as_float().1;
        }
        s.transpose(&mut square);
        square
    }
}

/// Steps through `0..len`. The last step goes back as far as it must to leave `least` elements.
#[inline(always)]
fn overlapping(len: usize, step: usize, least: usize) -> impl Iterator<Item = usize> {
    (0..len).step_by(step).map(move |first| first.min(len - least))
}
