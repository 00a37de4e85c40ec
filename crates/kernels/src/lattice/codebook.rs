//! A set of points, laid out at compile time for each kernel that reads it.

use crate::simd::HalfTable;

const MAX_POINTS: usize = 2048;
const MAX_QUADS: usize = 544;
/// Enough bits for the 3⁸ points that there could be.
const MAX_WORDS: usize = 103;
/// Where a search's table of the points' upper halves starts, after that of the lower.
pub(crate) const HIGH: usize = 128;

/// A point has 4 or 8 coordinates, each at one of a few levels. Read as digits, the first lowest, they give its
/// number; the points' indices are in the order of their numbers.
pub(crate) struct Codebook {
    pub dimension: usize,
    /// The value of each level.
    pub values: &'static [i8],
    count: usize,
    /// For decoding: twice the level of each coordinate, point after point.
    pub doubled_levels: [u8; 8 * MAX_POINTS],
    /// For products: coordinate `j` lies in nibble `[0, 2, 1, 3][j % 4]`, from the fifth on in its upper two bits.
    pub nibbles: HalfTable,
    /// For searching: the number of an upper half plus [`HIGH`], and those of four lower halves that go with it.
    quads: [[u8; 5]; MAX_QUADS],
    quad_count: usize,
    /// Each 64 bits of the set, and how many points come before.
    ranks: [(u64, u32); MAX_WORDS],
}

impl Codebook {
    /// Bit `n` of `set` says whether the point with number `n` belongs.
    pub const fn new(dimension: usize, values: &'static [i8], set: &[u64]) -> Self {
        let mut book = Self {
            dimension,
            values,
            count: 0,
            doubled_levels: [0; _],
            nibbles: HalfTable::EMPTY,
            quads: [[0; 5]; _],
            quad_count: 0,
            ranks: [(0, 0); _],
        };
        let (halves, mut number, mut filled) = (values.len().pow(dimension as u32 / 2), 0, 0);
        while number < 64 * set.len() {
            if number % 64 == 0 {
                book.ranks[number / 64] = (set[number / 64], book.count as u32);
            }
            if set[number / 64] >> (number % 64) & 1 == 1 {
                let (high, low) = ((HIGH + number / halves) as u8, (number % halves) as u8);
                if filled % 4 == 0 || book.quads[book.quad_count - 1][0] != high {
                    book.quads[book.quad_count] = [high, low, low, low, low];
                    (book.quad_count, filled) = (book.quad_count + 1, 0);
                }
                filled += 1;
                book.quads[book.quad_count - 1][filled] = low;
                book.push(number);
            }
            number += 1;
        }
        assert!(book.count.is_multiple_of(128));
        book
    }

    const fn push(&mut self, mut number: usize) {
        let (mut coordinate, mut nibbles) = (0, 0);
        while coordinate < self.dimension {
            let level = number % self.values.len();
            self.doubled_levels[self.count * self.dimension + coordinate] = 2 * level as u8;
            nibbles |= (level as u16) << ([0, 8, 4, 12][coordinate % 4] + coordinate / 4 * 2);
            (number, coordinate) = (number / self.values.len(), coordinate + 1);
        }
        self.nibbles.push(nibbles);
        self.count += 1;
    }

    pub fn quads(&self) -> &[[u8; 5]] {
        &self.quads[..self.quad_count]
    }

    /// The index of the point with this number.
    #[inline(always)]
    pub fn index(&self, number: u32) -> u32 {
        let (bits, before) = self.ranks[number as usize / 64];
        before + (bits & ((1 << (number % 64)) - 1)).count_ones()
    }
}
