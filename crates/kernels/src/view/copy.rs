//! The copy that makes a view contiguous.
#![allow(unsafe_code)]

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::View;
use super::tiling::{Axis, MAX_SIDE, Tile, Tiling};
use super::transpose::{Fetcher, Runs, Transposition, odd_pitch};
use crate::context::{Buffer, Pool, SharedOutput, carve};
use crate::simd::{STREAM_FROM, StreamFence, prefetch};
use crate::{Context, Error, Isa};

/// Less than this many bytes are not worth another thread's while.
const SHARE_FROM: usize = 64 << 10;

/// How far ahead short rows are fetched, in bytes.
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
        let bytes = size_of_val(out);
        if bytes == 0 {
            return Ok(());
        }
        let (tiling, out) = (Tiling::new(self), SharedOutput::new(out));
        pool.share(tiling.count(), SHARE_FROM / (bytes / tiling.count()), &|tiles, scratch| {
            let fence = (bytes >= STREAM_FROM).then(|| StreamFence);
            for index in tiles {
                let next = tiling.with_tile(index + 1, |next| next.from);
                tiling.with_tile(index, |tile| {
                    let copy = TileCopy { source: self.data, tile, out: &out, fence: fence.as_ref() };
                    if tiling.transposes { copy.transpose(isa, next, scratch) } else { copy.gather() }
                });
            }
        })
    }
}

struct TileCopy<'a, T> {
    source: &'a [T],
    tile: Tile<'a>,
    out: &'a SharedOutput<'a, T>,
    fence: Option<&'a StreamFence>,
}

impl<T: Pod> TileCopy<'_, T> {
    /// A run of the tile, `offset` elements from its corner.
    fn run(&mut self, offset: usize, len: usize) -> &mut [T] {
        // SAFETY: tiles do not overlap, each is copied by one thread, and that holds one run at a time.
        unsafe { self.out.part(self.tile.to + offset, len) }
    }

    /// Writes a run. If the next to be written follows it directly, the two can share a streamed line.
    #[inline(always)]
    fn put(&mut self, offset: usize, elements: &[T], next_follows: bool) {
        let (fence, from, to) =
            (self.fence, cast_slice(elements), cast_slice_mut::<T, u8>(self.run(offset, elements.len())));
        match fence {
            Some(fence) if next_follows && (to.as_ptr().addr() | to.len()).is_multiple_of(16) => {
                fence.copy::<16>(from, to)
            }
            Some(fence) => fence.copy::<64>(from, to),
            None => to.copy_from_slice(from),
        }
    }

    fn gather(mut self) {
        let (source, along, down) = (self.source, self.tile.along[0], self.tile.down[0]);
        let bytes = along.len * size_of::<T>();
        let ahead = down.from.wrapping_mul(PREFETCH.div_ceil(bytes) as isize);
        for row in 0..down.len {
            let first = self.tile.from.wrapping_add_signed(row as isize * down.from);
            if along.from == 1 {
                let upcoming = source.as_ptr().wrapping_add(first).wrapping_offset(ahead).cast::<u8>();
                (0..=bytes.min(PREFETCH)).step_by(64).for_each(|line| prefetch(upcoming.wrapping_add(line)));
                self.put(row * down.to, &source[first..][..along.len], down.to == along.len);
            } else {
                for (column, out) in self.run(row * down.to, along.len).iter_mut().enumerate() {
                    *out = source[first.wrapping_add_signed(column as isize * along.from)];
                }
            }
        }
    }

    /// `next` is the corner of the next tile, which is fetched while this one is written.
    fn transpose(mut self, isa: Isa, next: usize, mut scratch: &mut [u8]) {
        let Tile { from, along, down, .. } = self.tile;
        let starts = positions(from, along, |axis| axis.from, carve(&mut scratch, MAX_SIDE));
        let (width, columns) = (starts.len(), down.iter().map(|axis| axis.len).product());
        let one_run = matches!(down, [axis] if axis.to == width) && width * size_of::<T>() < 256;
        let pitch = if one_run { width } else { odd_pitch::<T>(width) };
        let out = carve(&mut scratch, columns * pitch);
        // Half of the fetching goes with each stage, so that memory is never idle.
        let (rows, (early, late)) =
            (Runs { source: self.source, starts, len: columns }, starts.split_at(width / 2));
        Transposition { rows, out, pitch, fetcher: Fetcher::new(Runs { starts: late, ..rows }, 0) }
            .run(isa, scratch);
        if one_run {
            return self.put(0, out, true);
        }
        let offsets = positions(0, down, |axis| axis.to as isize, carve(&mut scratch, MAX_SIDE));
        let mut fetcher = Fetcher::new(Runs { starts: early, ..rows }, next.wrapping_sub(from));
        let lines = fetcher.lines().div_ceil(columns);
        for (index, staged) in out.chunks_exact(pitch).enumerate() {
            fetcher.fetch(lines);
            // The lines at the ends of a run cannot be streamed, so they are fetched in good time.
            if let Some(&later) = offsets.get(index + 4) {
                let ends = self.run(later, width).as_ptr_range();
                if !(ends.start.addr() | ends.end.addr()).is_multiple_of(64) {
                    prefetch(ends.start.cast());
                    prefetch(ends.end.cast());
                }
            }
            self.put(offsets[index], &staged[..width], false);
        }
    }
}

/// Where each index of some axes leads, in order.
fn positions<'a>(
    first: usize,
    axes: &[Axis],
    stride: fn(&Axis) -> isize,
    out: &'a mut [usize],
) -> &'a [usize] {
    out[0] = first;
    let len = axes.iter().fold(1, |inner, axis| {
        let stride = stride(axis);
        (inner..inner * axis.len)
            .for_each(|index| out[index] = out[index - inner].wrapping_add_signed(stride));
        inner * axis.len
    });
    &out[..len]
}
