//! Transposes a tile within the caches.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Isa;
use crate::context::carve;
use crate::simd::{F32s, Kernel, MAX_LANES, Simd, U32s, prefetch};

/// Rows of `len` elements that begin at some `starts` in the source.
#[derive(Clone, Copy)]
pub(super) struct Runs<'a, T> {
    pub source: &'a [T],
    pub starts: &'a [usize],
    pub len: usize,
}

/// Fetches some runs, a few cache lines at a time.
pub(super) struct Fetcher<'a> {
    source: *const u8,
    starts: &'a [usize],
    size: usize,
    run: usize,
    done: usize,
}

impl<'a> Fetcher<'a> {
    /// For the runs that lie `shift` elements from these, which may wrap around.
    pub fn new<T>(runs: Runs<'a, T>, shift: usize) -> Self {
        let (source, size) = (runs.source.as_ptr().wrapping_add(shift).cast(), size_of::<T>());
        Self { source, starts: runs.starts, size, run: runs.len * size, done: 0 }
    }

    pub fn lines(&self) -> usize {
        self.starts.len() * (self.run / 64 + 1)
    }

    #[inline(always)]
    pub fn fetch(&mut self, lines: usize) {
        for _ in 0..lines {
            let [start, rest @ ..] = self.starts else { return };
            prefetch(self.source.wrapping_add(start * self.size + self.done));
            (self.starts, self.done) =
                if self.done + 64 > self.run { (rest, 0) } else { (self.starts, self.done + 64) };
        }
    }
}

/// The least number of elements that fill an odd number of cache lines and hold `len`. Rows that far apart do
/// not compete for the same sets of a cache.
pub(super) fn odd_pitch<T>(len: usize) -> usize {
    ((len * size_of::<T>()).next_multiple_of(64) | 64).div_ceil(size_of::<T>())
}

/// Makes `rows` the columns of `out`, whose rows are `pitch` elements apart.
pub(super) struct Transposition<'a, T> {
    pub rows: Runs<'a, T>,
    pub out: &'a mut [T],
    pub pitch: usize,
    /// For those rows that are not yet on their way.
    pub fetcher: Fetcher<'a>,
}

impl<T: Pod> Transposition<'_, T> {
    pub fn run(self, isa: Isa, scratch: &mut [u8]) {
        let fills_registers = self.rows.starts.len().min(self.rows.len) * size_of::<T>() >= 4 * isa.lanes();
        match size_of::<T>() {
            1 if fills_registers => isa.run(Squares::<4>(self.in_bytes(), scratch)),
            2 if fills_registers => isa.run(Squares::<2>(self.in_bytes(), scratch)),
            4 if fills_registers => isa.run(Squares::<1>(self.in_bytes(), scratch)),
            _ => self.one_by_one(),
        }
    }

    fn one_by_one(self) {
        let Self { rows: Runs { source, starts, len }, out, pitch, mut fetcher } = self;
        let (eights, rest) = starts.as_chunks::<8>();
        for (index, eight) in eights.iter().enumerate() {
            let rows = eight.map(|start| &source[start..][..len]);
            for (column, out) in out[8 * index..].chunks_mut(pitch).take(len).enumerate() {
                if column % 2 == 0 {
                    fetcher.fetch(1);
                }
                out[..8].copy_from_slice(&rows.map(|row| row[column]));
            }
        }
        for (row, &start) in rest.iter().enumerate() {
            for (out, &element) in out.chunks_exact_mut(pitch).zip(&source[start..][..len]) {
                out[8 * eights.len() + row] = element;
            }
        }
    }
}

impl<'a, T: Pod> Transposition<'a, T> {
    /// The same with slices of bytes, though all counts are still of elements.
    fn in_bytes(self) -> Transposition<'a, u8> {
        let Self { rows: Runs { source, starts, len }, out, pitch, fetcher } = self;
        Transposition {
            rows: Runs { source: cast_slice(source), starts, len },
            out: cast_slice_mut(out),
            pitch,
            fetcher,
        }
    }
}

/// A transposition in registers, of elements that come `P` to a word, and its scratch memory.
struct Squares<'a, const P: usize>(Transposition<'a, u8>, &'a mut [u8]);

/// How many bytes of each row are copied aside at a time. In place, rows a power of two apart would push each
/// other out of the cache.
const BAND: usize = 512;
type BandRow = [u8; BAND + 64];

impl<const P: usize> Kernel for Squares<'_, P> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let Transposition { rows: Runs { source, starts, len }, out, pitch, mut fetcher } = self.0;
        let (side, size) = (P * S::LANES, 4 / P);
        let band: &mut [BandRow] = &mut carve(&mut self.1, side)[..side];
        for top in overlapping(starts.len(), side, side) {
            for first in overlapping(len, BAND / size, side) {
                let width = (len - first).min(BAND / size);
                for (row, start) in band.iter_mut().zip(&starts[top..]) {
                    row[..width * size].copy_from_slice(&source[(start + first) * size..][..width * size]);
                }
                for left in overlapping(width, side, side) {
                    for part in 0..P {
                        // A square is `LANES²/16` lines, and the fetcher has half of the tile's.
                        fetcher.fetch((S::LANES * S::LANES).div_ceil(26));
                        let square = square::<S, P>(s, band, (left * size).min(BAND), part);
                        for lane in 0..S::LANES {
                            F32s(s, square[lane])
                                .store(&mut out[((first + left + P * lane + part) * pitch + top) * size..]);
                        }
                    }
                }
            }
        }
    }
}

/// Steps through `0..len`. The last step goes back as far as it must to leave `least` elements.
#[inline(always)]
fn overlapping(len: usize, step: usize, least: usize) -> impl Iterator<Item = usize> {
    (0..len).step_by(step).map(move |first| first.min(len - least))
}

/// Every `P`th column of the band from byte `left` on, starting with number `part`.
#[inline(always)]
fn square<S: Simd, const P: usize>(
    s: S,
    band: &[BandRow],
    left: usize,
    part: usize,
) -> [S::Floats; MAX_LANES] {
    let (bits, mut square) = (32 / P as u32, [F32s::splat(s, 0.0).1; MAX_LANES]);
    for lane in 0..S::LANES {
        // An element from each of `P` rows makes a word of the output.
        let mut words = U32s::splat(s, 0);
        for row in 0..P {
            let loaded = F32s::load(s, &band[P * lane + row][left..]).bits();
            words |= (loaded >> (part as u32 * bits) & u32::MAX >> (32 - bits)) << (row as u32 * bits);
        }
        square[lane] = words.as_float().1;
    }
    s.transpose(&mut square);
    square
}
