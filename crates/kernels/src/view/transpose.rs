//! Transposes a tile in registers.

use crate::Isa;
use crate::simd::{F32s, Kernel, MAX_LANES, Simd, U32s};

/// `rows` rows of `columns` elements, `stride` bytes apart, which become the columns of `out`.
pub(super) struct Transposition<'a> {
    pub source: &'a [u8],
    pub stride: usize,
    pub rows: usize,
    pub columns: usize,
    pub out: &'a mut [u8],
    /// The bytes from one row of `out` to the next.
    pub pitch: usize,
}

impl Transposition<'_> {
    /// Returns whether it could: elements must divide a word, and both sides must fill a register.
    pub fn run(self, isa: Isa, size: usize) -> bool {
        match size {
            _ if self.rows.min(self.columns) * size < 4 * isa.lanes() => false,
            1 => isa.run(Squares::<4>(self)),
            2 => isa.run(Squares::<2>(self)),
            4 => isa.run(Squares::<1>(self)),
            _ => false,
        }
    }
}

/// A transposition of elements that come `P` to a word.
struct Squares<'a, const P: usize>(Transposition<'a>);

impl<const P: usize> Kernel for Squares<'_, P> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) -> bool {
        let Transposition { source, stride, rows, columns, out, pitch } = self.0;
        let (side, size, bits) = (P * S::LANES, 4 / P, 32 / P as u32);
        // The last square in each direction overlaps the one before it.
        for top in (0..rows).step_by(side) {
            let top = top.min(rows - side);
            for left in (0..columns).step_by(side) {
                let left = left.min(columns - side);
                let corner = &source[top * stride + left * size..];
                for row in 0..side {
                    s.prefetch(corner.as_ptr().wrapping_add((side + row) * stride));
                }
                for part in 0..P {
                    // Element `part` of each word, from `P` rows, makes a word of the output.
                    let mut square = [F32s::splat(s, 0.0).1; MAX_LANES];
                    for lane in 0..S::LANES {
                        let mut words = U32s::splat(s, 0);
                        for row in 0..P {
                            let loaded = F32s::load(s, &corner[(P * lane + row) * stride..]).bits();
                            words |= (loaded >> (part as u32 * bits) & u32::MAX >> (32 - bits))
                                << (row as u32 * bits);
                        }
                        square[lane] = words.as_float().1;
                    }
                    s.transpose(&mut square);
                    for lane in 0..S::LANES {
                        F32s(s, square[lane])
                            .store(&mut out[(left + P * lane + part) * pitch + top * size..]);
                    }
                }
            }
        }
        true
    }
}
