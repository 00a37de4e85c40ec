//! Cuts a view into tiles that are made of long runs both in the source and in the output.
//!
//! Strides count bytes here. A *unit* is as many bytes as stay together: one element, or a whole inner row.

use std::ops::Range;

use super::{MAX_RANK, View};

/// The size of a tile, which stays in the second-level cache, and of its runs in the output.
const TILE_BYTES: usize = 256 << 10;
const RUN_BYTES: usize = 1 << 10;
/// The most units along or down a tile.
pub(super) const MAX_SIDE: usize = 2048;
/// The bytes of an element are an axis too.
const AXES: usize = MAX_RANK + 1;

/// A length, and the strides of the source and of the output.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub len: usize,
    pub from: isize,
    pub to: usize,
}

/// A tile's corner in the source and in the output, and its axes, each list with the innermost first. Only the last
/// of a list is ever shorter than in the first tile.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub from: usize,
    pub to: usize,
    pub unit: usize,
    /// Together these make a run of the output.
    pub along: &'a [Axis],
    /// Together these go through the source, `step` bytes at a time. There may be none.
    pub down: &'a [Axis],
    pub step: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// The unit's, those along a tile, those down it, and the rest.
    axes: [Axis; AXES],
    /// Where those along and down end.
    along: usize,
    down: usize,
    /// How much of each axis a tile covers.
    sides: [usize; AXES],
    offset: usize,
}

impl Tiling {
    pub fn new<T>(view: &View<T>) -> Self {
        let (axes, offset) = (merged_axes(view), view.offset * size_of::<T>());
        let mut whole = Self { axes, along: 1, down: 1, sides: [1; AXES], offset };
        let unit = whole.cover(0, TILE_BYTES);
        let area = TILE_BYTES / unit;
        if whole.has_long_units() {
            return whole.widened(area, AXES);
        }
        let closest = (2..AXES).find(|&axis| (1..=unit.max(255) as isize).contains(&axes[axis].from));
        let square = whole.widened(RUN_BYTES / unit, closest.unwrap_or(AXES)).deepened(area);
        let (width, len) = (square.len(1..square.along), square.len(1..square.down));
        if width * unit >= 64 && len >= (area / 64).min(1024) {
            return square;
        }
        // Short axes make a small square, so the tile goes on along the output.
        whole.widened(area / 8, AXES).deepened(area)
    }

    /// Whether each unit is a run of the output that is long enough.
    pub fn has_long_units(&self) -> bool {
        self.sides[0] >= RUN_BYTES
    }

    /// Takes the output's inner axes before `end`, up to `widest` units.
    fn widened(mut self, widest: usize, end: usize) -> Self {
        while self.along < end && self.axes[self.along].len > 1 && self.is_covered(0..self.along) {
            self.cover(self.along, widest.min(MAX_SIDE) / self.len(1..self.along));
            self.along += 1;
        }
        Self { down: self.along, ..self }
    }

    /// Takes the source's inner axes that are left, up to `area` units in all.
    fn deepened(mut self, area: usize) -> Self {
        let tallest = (area / self.len(1..self.along).next_power_of_two()).min(MAX_SIDE);
        let mut run = self.sides[0];
        while let Some(mut next) = self.continuing(run) {
            if next >= self.down {
                self.axes[self.down..=next].rotate_right(1);
                self.cover(self.down, tallest / self.len(self.along..self.down));
                (next, self.down) = (self.down, self.down + 1);
            } else if self.down > self.along {
                break;
            }
            if !self.is_covered(next..next + 1) {
                break;
            }
            run *= self.sides[next];
        }
        self
    }

    /// The axis that goes on where a run of the source ends.
    fn continuing(&self, run: usize) -> Option<usize> {
        (1..AXES).find(|&axis| self.axes[axis].from == run as isize)
    }

    /// Makes tiles cover up to `most` of an axis, and returns how much that is.
    fn cover(&mut self, axis: usize, most: usize) -> usize {
        self.sides[axis] = most.clamp(1, self.axes[axis].len);
        self.sides[axis]
    }

    fn is_covered(&self, mut axes: Range<usize>) -> bool {
        axes.all(|axis| self.sides[axis] == self.axes[axis].len)
    }

    fn len(&self, axes: Range<usize>) -> usize {
        self.sides[axes].iter().product()
    }

    pub fn count(&self) -> usize {
        self.axes.iter().zip(self.sides).map(|(axis, side)| axis.len.div_ceil(side)).product()
    }

    pub fn with_tile<R>(&self, mut index: usize, work: impl FnOnce(Tile) -> R) -> R {
        let (mut from, mut to, mut axes) = (self.offset, 0, self.axes);
        for (axis, side) in axes.iter_mut().zip(self.sides).filter(|(axis, side)| axis.len > *side) {
            let count = axis.len.div_ceil(side);
            let first = index % count * side;
            (from, to) = (from.wrapping_add_signed(first as isize * axis.from), to + first * axis.to);
            (axis.len, index) = (side.min(axis.len - first), index / count);
        }
        let (unit, along, down) = (axes[0].len, &axes[1..self.along], &axes[self.along..self.down]);
        work(Tile { from, to, unit, along, down, step: down.first().map_or(0, |axis| axis.from as usize) })
    }
}

/// The unit's axis, and then those that are longer than 1, innermost first, with those joined that are also
/// neighbours in the source.
fn merged_axes<T>(view: &View<T>) -> [Axis; AXES] {
    let (mut axes, mut last, size) = ([Axis { len: 1, from: 0, to: 0 }; AXES], 0, size_of::<T>());
    axes[0] = Axis { len: size, from: 1, to: 1 };
    for (&len, &stride) in view.shape().iter().zip(view.strides()).rev().filter(|(len, _)| **len > 1) {
        let (inner, from) = (axes[last], stride * size as isize);
        if inner.from.checked_mul(inner.len as isize) == Some(from) {
            axes[last].len *= len;
        } else {
            last += 1;
            axes[last] = Axis { len, from, to: inner.to * inner.len };
        }
    }
    axes
}
