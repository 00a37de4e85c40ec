//! Cuts a view into tiles that are made of long runs both in the source and in the output.

use std::ops::Range;

use super::{MAX_RANK, View};

/// The size of a tile, which stays in the second-level cache, and of its runs in the output.
const TILE_BYTES: usize = 256 << 10;
const RUN_BYTES: usize = 1 << 10;
/// The most positions along or down a tile that transposes.
pub(super) const MAX_SIDE: usize = 2048;
/// Runs of the source that are shorter than this are cheaper to read again for each run of the output.
const SHORT: usize = 8;

/// A length, and the strides of the source and of the output.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub len: usize,
    pub from: isize,
    pub to: usize,
}

/// A tile's corner in the source and in the output, and its axes, each list with the innermost first.
pub(super) struct Tile<'a> {
    pub from: usize,
    pub to: usize,
    /// Together these make a run of the output.
    pub along: &'a [Axis],
    /// In a transposition, these make a run of the source. Otherwise each list has one axis.
    pub down: &'a [Axis],
}

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// Those along a tile, those down it, and the rest.
    axes: [Axis; MAX_RANK],
    along: usize,
    down: usize,
    /// How much of each axis a tile covers.
    sides: [usize; MAX_RANK],
    offset: usize,
    pub transposes: bool,
}

impl Tiling {
    pub fn new<T>(view: &View<T>) -> Self {
        let (axes, area) = (merged_axes(view), (TILE_BYTES / size_of::<T>()).max(1));
        let mut tiling =
            Self { axes, along: 1, down: 1, sides: [1; MAX_RANK], offset: view.offset, transposes: false };
        match axes.iter().position(|axis| axis.from == 1).filter(|_| size_of::<T>() <= 64) {
            None | Some(0) => {
                let width = tiling.cover(0, area);
                tiling.cover(1, area / width);
            }
            Some(closest) => {
                let width = (RUN_BYTES / size_of::<T>()).max(area / SHORT / axes[closest].len);
                let transposing = tiling.transposing(closest, width.min(MAX_SIDE), area);
                if transposing.down > 1 || axes[closest].len >= SHORT || axes[0].len < SHORT {
                    return transposing;
                }
                tiling.axes.swap(1, closest);
                tiling.cover(0, area / SHORT);
                tiling.cover(1, SHORT);
            }
        }
        tiling
    }

    /// Takes the output's inner axes up to `widest` elements, then the source's from `closest` on.
    fn transposing(mut self, closest: usize, widest: usize, area: usize) -> Self {
        (self.along, self.down, self.transposes) = (0, 0, true);
        let (mut width, mut height) = (1, 1);
        while self.along < closest && self.is_covered(0..self.along) {
            width *= self.cover(self.along, widest / width);
            self.along += 1;
        }
        let tallest = (area / width.next_power_of_two()).min(MAX_SIDE);
        for place in self.along..MAX_RANK {
            let next = (place..MAX_RANK).find(|&axis| self.axes[axis].from == height as isize);
            let Some(next) = next.filter(|_| self.is_covered(self.along..place)) else { break };
            self.axes[place..=next].rotate_right(1);
            height *= self.cover(place, tallest / height);
            self.down += 1;
        }
        self
    }

    /// Makes tiles cover up to `most` of an axis, and returns how much that is.
    fn cover(&mut self, axis: usize, most: usize) -> usize {
        self.sides[axis] = most.clamp(1, self.axes[axis].len);
        self.sides[axis]
    }

    fn is_covered(&self, mut axes: Range<usize>) -> bool {
        axes.all(|axis| self.sides[axis] == self.axes[axis].len)
    }

    pub fn count(&self) -> usize {
        self.axes.iter().zip(self.sides).map(|(axis, side)| axis.len.div_ceil(side)).product()
    }

    pub fn with_tile<R>(&self, mut index: usize, work: impl FnOnce(Tile) -> R) -> R {
        let (mut from, mut to, mut axes) = (self.offset, 0, self.axes);
        for (axis, side) in axes.iter_mut().zip(self.sides).filter(|(axis, _)| axis.len > 1) {
            let count = axis.len.div_ceil(side);
            let first = index % count * side;
            (from, to) = (from.wrapping_add_signed(first as isize * axis.from), to + first * axis.to);
            (axis.len, index) = (side.min(axis.len - first), index / count);
        }
        work(Tile { from, to, along: &axes[..self.along], down: &axes[self.along..][..self.down] })
    }
}

/// The axes that are longer than 1, innermost first, with those joined that are also neighbours in the source.
fn merged_axes<T>(view: &View<T>) -> [Axis; MAX_RANK] {
    let (mut axes, mut rank, mut to) = ([Axis { len: 1, from: 0, to: 0 }; MAX_RANK], 0, 1);
    for (&len, &from) in view.shape().iter().zip(view.strides()).rev().filter(|(len, _)| **len > 1) {
        match axes[..rank].last_mut() {
            Some(inner) if inner.from.checked_mul(inner.len as isize) == Some(from) => inner.len *= len,
            _ => (axes[rank], rank) = (Axis { len, from, to }, rank + 1),
        }
        to *= len;
    }
    axes
}
