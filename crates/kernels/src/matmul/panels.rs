//! Fetches a span of a panel, with each row's words in its own lane.

use std::ops::Range;

use bytemuck::cast_slice;

use super::{Matrix, SPAN};
use crate::context::carve;
use crate::simd::{MAX_LANES, Simd};

/// No format takes more for a span than `f32`.
const MAX_SPAN_BYTES: usize = 4 * SPAN;
/// How far ahead of their use weights are fetched, in bytes.
pub(super) const PREFETCH: usize = 8 << 10;

/// The start of a piece for each lane, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
}

impl<'a> Rows<'a> {
    pub const SPARE_BYTES: usize = MAX_LANES * MAX_SPAN_BYTES;

    /// Makes `len` bytes, rounded up to a cache line, readable in every lane. What lies beyond the end is
    /// arbitrary.
    pub fn padded(self, lanes: usize, len: usize, spare: &'a mut [u8]) -> Self {
        let stride = len.next_multiple_of(64);
        if (lanes - 1) * self.stride + stride <= self.bytes.len() {
            return self;
        }
        for (from, to) in self.bytes.chunks(self.stride).zip(spare.chunks_exact_mut(stride)).take(lanes) {
            let from = &from[..len.min(from.len())];
            to[..from.len()].copy_from_slice(from);
        }
        Self { bytes: spare, stride }
    }

    /// Fills `words` with those of each piece in its lane.
    #[inline(never)]
    pub fn interleave<S: Simd>(self, s: S, words: &mut [[S::Ints; 8]]) {
        s.enter(
            #[inline(always)]
            move || {
                for (index, words) in words.iter_mut().enumerate() {
                    *words = s.columns(&self.bytes[32 * index..], self.stride);
                }
            },
        );
    }
}

/// Reads some of a matrix's panels, a few at a time, and each few span by span.
pub(super) struct Reader<'a, S: Simd> {
    s: S,
    bytes: &'a [u8],
    row_bytes: usize,
    span_bytes: usize,
    panel_bytes: usize,
    interleaved_panels: usize,
    /// Memory is fastest as one stream, so it is fetched from front to back, whatever the order of use.
    unfetched: Range<usize>,
    spare: &'a mut [u8],
    words: &'a mut [[S::Ints; 8]],
}

impl<'a, S: Simd> Reader<'a, S> {
    pub fn new<'b: 'a>(
        s: S,
        weights: &'a Matrix,
        panels: Range<usize>,
        at_a_time: usize,
        scratch: &mut &'b mut [u8],
    ) -> Self {
        let (bytes, interleaved) = (weights.bytes(), weights.interleaved_for.is_some());
        let panel_bytes = S::LANES * if interleaved { weights.padded_row_bytes() } else { weights.row_bytes };
        let mut reader = Self {
            s,
            bytes,
            row_bytes: weights.row_bytes,
            span_bytes: weights.span_bytes(),
            panel_bytes,
            interleaved_panels: if interleaved { weights.rows / S::LANES } else { 0 },
            unfetched: panels.start * panel_bytes..bytes.len().min(panels.end * panel_bytes),
            spare: carve(scratch, Rows::SPARE_BYTES),
            words: carve(scratch, MAX_SPAN_BYTES / 32),
        };
        reader.prefetch((at_a_time - usize::from(interleaved)) * panel_bytes + PREFETCH);
        reader
    }

    fn prefetch(&mut self, len: usize) {
        let Range { start, end } = self.unfetched;
        self.unfetched.start = end.min(start + len);
        for offset in (start.next_multiple_of(64)..self.unfetched.start).step_by(64) {
            self.s.prefetch(self.bytes.as_ptr().wrapping_add(offset));
        }
    }

    /// Counts a span as read, and gives the bytes that it has in each row.
    fn advance(&mut self, span: usize) -> usize {
        let len = self.span_bytes.min(self.row_bytes - span * self.span_bytes);
        self.prefetch(S::LANES * len.next_multiple_of(4));
        len
    }

    fn start(&self, panel: usize, span: usize) -> Rows<'a> {
        Rows {
            bytes: &self.bytes[panel * self.panel_bytes + span * self.span_bytes..],
            stride: self.row_bytes,
        }
    }

    /// A span of a panel that is not stored interleaved.
    pub fn rows(&mut self, panel: usize, span: usize) -> Rows<'_> {
        let len = self.advance(span);
        self.start(panel, span).padded(S::LANES, len, self.spare)
    }

    pub fn words(&mut self, panel: usize, span: usize) -> &[S::Ints] {
        let len = self.advance(span);
        if panel < self.interleaved_panels {
            let start = panel * self.panel_bytes + span * S::LANES * self.span_bytes.next_multiple_of(4);
            return cast_slice(&self.bytes[start..][..S::LANES * len.next_multiple_of(4)]);
        }
        let rows = self.start(panel, span).padded(S::LANES, len, self.spare);
        rows.interleave(self.s, &mut self.words[..len.div_ceil(32)]);
        &self.words.as_flattened()[..len.div_ceil(4)]
    }
}
