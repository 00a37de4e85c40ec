//! The copy that makes a view contiguous.
#![allow(unsafe_code)]

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::transpose::Transposition;
use super::{MAX_RANK, View};
use crate::context::{Buffer, Pool, SharedOutput, carve};
use crate::simd::{STREAM_FROM, StreamFence};
use crate::{Context, Error, Isa};

/// Less than this many bytes are not worth another thread's while.
const SHARE_FROM: usize = 64 << 10;

impl Context {
    /// Writes the view's elements to `out` in row-major order, which carries out a transposition, a
    /// permutation or any other rearrangement.
    pub fn copy<T: Pod + Send + Sync>(&mut self, view: View<T>, out: &mut [T]) -> Result<(), Error> {
        Error::check_output(view.len(), out.len(), "elements")?;
        view.copy_to(self.isa, &mut self.pool, out);
        Ok(())
    }
}

/// A length, and the strides of the source and of the output.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: isize,
    to: usize,
}

const UNIT_AXIS: Axis = Axis { len: 1, from: 0, to: 0 };

/// A rectangle of the output, by where its corner is in the source and in the output.
struct Tile {
    from: usize,
    to: usize,
    down: Axis,
    along: Axis,
}

/// Cuts a view into tiles that are compact on both sides: along the output's rows, and down the axis on
/// which the source's elements lie closest.
struct Tiling {
    /// The innermost axis first.
    axes: [Axis; MAX_RANK],
    down: usize,
    tile: [usize; MAX_RANK],
    offset: usize,
}

impl Tiling {
    fn new<T>(view: &View<T>) -> Self {
        let (mut axes, mut rank, mut to) = ([UNIT_AXIS; MAX_RANK], 0, 1);
        for (&len, &from) in view.shape().iter().zip(view.strides()).rev().filter(|(len, _)| **len > 1) {
            match axes[..rank].last_mut() {
                Some(inner) if inner.from.checked_mul(inner.len as isize) == Some(from) => inner.len *= len,
                _ => (axes[rank], rank) = (Axis { len, from, to }, rank + 1),
            }
            to *= len;
        }
        let distance = |axis: usize| axes[axis].from.unsigned_abs().wrapping_sub(1);
        let closest = (0..rank).min_by_key(|&axis| distance(axis)).unwrap_or(0);
        let (down, mut tile) = (closest.max(1), [1; MAX_RANK]);
        let area = (TILE_BYTES / size_of::<T>()).max(1);
        let side = if closest == 0 { area } else { (SIDE_BYTES / size_of::<T>()).max(area / axes[down].len) };
        tile[0] = side.clamp(1, axes[0].len);
        tile[down] = (area / tile[0].next_power_of_two()).clamp(1, axes[down].len);
        Self { axes, down, tile, offset: view.offset }
    }

    fn count(&self) -> usize {
        self.axes.iter().zip(self.tile).map(|(axis, side)| axis.len.div_ceil(side)).product()
    }

    fn tile(&self, mut index: usize) -> Tile {
        let (mut from, mut to, mut axes) = (self.offset, 0, self.axes);
        for (axis, side) in axes.iter_mut().zip(self.tile).filter(|(axis, _)| axis.len > 1) {
            let count = axis.len.div_ceil(side);
            let first = index % count * side;
            (from, to) = (from.wrapping_add_signed(first as isize * axis.from), to + first * axis.to);
            (axis.len, index) = (side.min(axis.len - first), index / count);
        }
        Tile { from, to, down: axes[self.down], along: axes[0] }
    }
}

const TILE_BYTES: usize = 128 << 10;
const SIDE_BYTES: usize = 512;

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
        self.copy_to(isa, pool, copy);
        Ok(copy)
    }

    /// [`Context::copy`], given an output of the right length.
    pub(crate) fn copy_to(&self, isa: Isa, pool: &mut Pool, out: &mut [T]) {
        let bytes = size_of_val(out);
        if bytes == 0 {
            return;
        }
        let (tiling, out) = (Tiling::new(self), SharedOutput::new(out));
        pool.share(tiling.count(), SHARE_FROM / (bytes / tiling.count()), &|tiles, scratch| {
            let fence = (bytes >= STREAM_FROM).then(|| StreamFence);
            for index in tiles {
                self.copy_tile(isa, &tiling.tile(index), &out, fence.as_ref(), scratch);
            }
        });
    }

    fn copy_tile(
        &self,
        isa: Isa,
        tile: &Tile,
        out: &SharedOutput<T>,
        fence: Option<&StreamFence>,
        mut scratch: &mut [u8],
    ) {
        let Tile { down, along, .. } = *tile;
        // SAFETY: tiles do not overlap, each is copied by one thread, and it holds one row at a time.
        let row = |row: usize| unsafe { out.part(tile.to + row * down.to, along.len) };
        let put = |from: &[u8], to: &mut [T]| match fence {
            Some(fence) => fence.copy(from, cast_slice_mut(to)),
            None => cast_slice_mut(to).copy_from_slice(from),
        };
        if down.from == 1 && along.from > 1 {
            let (size, width) = (size_of::<T>(), along.len * size_of::<T>());
            // An odd number of cache lines, so that rows do not compete for the same sets.
            let pitch = width.next_multiple_of(64) | 64;
            if pitch * down.len <= scratch.len() {
                let staged = carve(&mut scratch, pitch * down.len);
                let source = cast_slice(&self.data[tile.from..]);
                if (Transposition {
                    source,
                    stride: along.from as usize * size,
                    rows: along.len,
                    columns: down.len,
                    out: staged,
                    pitch,
                })
                .run(isa, size)
                {
                    return (0..down.len)
                        .for_each(|index| put(&staged[index * pitch..][..width], row(index)));
                }
            }
        }
        for index in 0..down.len {
            let first = tile.from.wrapping_add_signed(index as isize * down.from);
            if along.from == 1 {
                put(cast_slice(&self.data[first..][..along.len]), row(index));
            } else {
                for (column, out) in row(index).iter_mut().enumerate() {
                    *out = self.data[first.wrapping_add_signed(column as isize * along.from)];
                }
            }
        }
    }
}
