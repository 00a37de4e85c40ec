//! The copy that makes a view contiguous.
#![allow(unsafe_code)]

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::View;
use super::runs::{Fetcher, Runs};
use super::tiling::{Axis, MAX_SIDE, Tile, Tiling};
use super::transpose::{Transposition, odd_pitch};
use crate::context::{Buffer, Pool, SharedOutput, carve};
use crate::simd::{STREAM_FROM, StreamFence, prefetch};
use crate::{Context, Error, Isa};

/// Less than this many bytes are not worth another thread's while.
const SHARE_FROM: usize = 64 << 10;

/// With fewer runs in the output than this, the CPU foresees their lines, and writing them in place is faster.
const FEW: usize = 8;

/// How far ahead long units are fetched, in bytes.
const PREFETCH: usize = 4 << 10;

impl Context {
    /// Writes the view's elements to `out` in row-major order, which carries out a transposition, a
    /// permutation or any other rearrangement.
    pub fn copy<T: Pod + Send + Sync>(&mut self, view: View<T>, out: &mut [T]) -> Result<(), Error> {
        Error::check_output(view.len(), out.len(), "elements")?;
        view.copy_to(self.isa, &mut self.pool, out)
    }
}

impl<'a, T: Pod + Send + Sync> View<'a, T> {
    /// The elements in row-major order, copied to `buffer` only if they are not so already.
    pub(crate) fn contiguous(
        &self,
        isa: Isa,
        pool: &mut Pool,
        buffer: &'a mut Buffer,
    ) -> Result<&'a [T], Error> {
        if let Some(elements) = self.as_slice() {
            return Ok(elements);
        }
        let copy = buffer.resize(self.len())?;
        self.copy_to(isa, pool, copy)?;
        Ok(copy)
    }

    /// [`Context::copy`], given an output of the right length.
    pub(crate) fn copy_to(&self, isa: Isa, pool: &mut Pool, out: &mut [T]) -> Result<(), Error> {
        match cast_slice_mut(out) {
            [] => Ok(()),
            out => copy_tiles(isa, pool, &Tiling::new(self), cast_slice(self.data), out),
        }
    }
}

fn copy_tiles(
    isa: Isa,
    pool: &mut Pool,
    tiling: &Tiling,
    source: &[u8],
    out: &mut [u8],
) -> Result<(), Error> {
    let (bytes, count, out) = (out.len(), tiling.count(), &SharedOutput::new(out));
    pool.share(count, SHARE_FROM / (bytes / count), &|tiles, mut scratch| {
        let fence = (bytes >= STREAM_FROM).then(|| StreamFence);
        let (starts, offsets) = tiling.with_tile(0, |Tile { along, down, .. }| {
            let starts = positions(along, |axis| axis.from, carve(&mut scratch, MAX_SIDE));
            (starts, positions(down, |axis| axis.to as isize, carve(&mut scratch, MAX_SIDE)))
        });
        for index in tiles {
            tiling.with_tile(index, |tile| {
                let len = |axes: &[Axis]| axes.iter().map(|axis| axis.len).product();
                let (starts, offsets) = (&starts[..len(tile.along)], &offsets[..len(tile.down)]);
                let rows = Runs { source, corner: tile.from, starts };
                let copy = TileCopy { rows, tile, out, fence: fence.as_ref() };
                let next = || tiling.with_tile(index + 1, |next| next.from);
                match offsets.len() {
                    _ if tiling.has_long_units() => copy.directly(),
                    ..FEW => copy.gather(offsets, next()),
                    _ => copy.through_scratch(isa, offsets, next(), scratch),
                }
            });
        }
    })
}

/// Its methods take the corner of the `next` tile, which is fetched while this one is written.
struct TileCopy<'a> {
    rows: Runs<'a>,
    tile: Tile<'a>,
    out: &'a SharedOutput<'a, u8>,
    fence: Option<&'a StreamFence>,
}

impl TileCopy<'_> {
    /// A run of the tile, `offset` bytes from its corner.
    fn run(&mut self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: tiles do not overlap, each is copied by one thread, and that holds one run at a time.
        unsafe { self.out.part(self.tile.to + offset, len) }
    }

    /// Writes a run. If the next to be written follows it directly, the two can share a streamed line.
    #[inline(always)]
    fn put(&mut self, offset: usize, from: &[u8], next_follows: bool) {
        let (fence, to) = (self.fence, self.run(offset, from.len()));
        match fence {
            Some(fence) if next_follows && (to.as_ptr().addr() | to.len()).is_multiple_of(16) => {
                fence.copy::<16>(from, to)
            }
            Some(fence) => fence.copy::<64>(from, to),
            None => to.copy_from_slice(from),
        }
    }

    fn directly(mut self) {
        let (rows, unit) = (self.rows, self.tile.unit);
        let len = unit.min(PREFETCH);
        let later = rows.starts.get(PREFETCH.div_ceil(unit)..).unwrap_or_default();
        let mut fetcher = Fetcher::new(Runs { starts: later, ..rows }, len);
        for (row, &start) in rows.starts.iter().enumerate() {
            fetcher.fetch(len / 64 + 1);
            self.put(row * unit, rows.at(start, unit), true);
        }
    }

    fn gather(mut self, offsets: &[usize], next: usize) {
        const ROWS: usize = 256;
        let (rows, Tile { unit, step, .. }) = (self.rows, self.tile);
        for (index, starts) in rows.starts.chunks(ROWS).enumerate() {
            // Neighbours share their lines, and an odd step meets each of several streams.
            for start in starts.iter().step_by((63 / unit / offsets.len()).min(7) | 1) {
                prefetch(rows.source.as_ptr().wrapping_add(next.wrapping_add(*start)));
            }
            for (column, offset) in offsets.iter().enumerate() {
                let out = self.run(offset + index * ROWS * unit, starts.len() * unit);
                Runs { starts, ..rows }.gather(column * step, unit, out);
            }
        }
    }

    fn through_scratch(mut self, isa: Isa, offsets: &[usize], next: usize, mut scratch: &mut [u8]) {
        let (rows, Tile { unit, step, down, .. }, columns) = (self.rows, self.tile, offsets.len());
        let width = rows.starts.len() * unit;
        // Short rows that follow each other in the output are written together.
        let (joined, pitch) = match down {
            [axis, ..] if axis.to == width && width < 256 => (axis.len, width),
            _ => (1, odd_pitch(width)),
        };
        let out = carve(&mut scratch, columns * pitch);
        // Half of the fetching goes with each stage, so that memory is never idle. Shorter runs share their lines.
        let fetched = if columns * step < 64 { &[] } else { rows.starts };
        let (early, late) = fetched.split_at(fetched.len() / 2);
        let fetcher = Fetcher::new(Runs { starts: late, ..rows }, columns * step);
        Transposition { rows, unit, step, columns, out, pitch, fetcher }.run(isa, scratch);
        let mut fetcher = Fetcher::new(Runs { starts: early, corner: next, ..rows }, columns * step);
        let (lines, len) = (fetcher.lines().div_ceil(columns / joined), joined * width);
        for (index, staged) in out.chunks_exact(joined * pitch).enumerate() {
            fetcher.fetch(lines);
            // The lines at the ends of a run cannot be streamed, so they are fetched in good time.
            if let Some(&later) = offsets.get((index + 4) * joined) {
                let ends = self.run(later, len).as_ptr_range();
                if !(ends.start.addr() | ends.end.addr()).is_multiple_of(64) {
                    prefetch(ends.start);
                    prefetch(ends.end);
                }
            }
            self.put(offsets[index * joined], &staged[..len], joined == columns);
        }
    }
}

/// Where each index of some axes leads, in order.
fn positions<'a>(axes: &[Axis], stride: fn(&Axis) -> isize, out: &'a mut [usize]) -> &'a [usize] {
    out[0] = 0;
    let len = axes.iter().fold(1, |inner, axis| {
        let stride = stride(axis);
        (inner..inner * axis.len)
            .for_each(|index| out[index] = out[index - inner].wrapping_add_signed(stride));
        inner * axis.len
    });
    &out[..len]
}
