//! Fetches a span of a panel, with each row's words in its own lane.

use bytemuck::cast_slice;

use super::{Matrix, SPAN, UNIT, UNITS};
use crate::context::carve;
use crate::simd::{MAX_LANES, Simd, prefetch};

/// No format takes more for a span than `f32`.
const MAX_SPAN_BYTES: usize = 4 * SPAN;
/// How far ahead of their use weights are fetched, in bytes.
pub(super) const PREFETCH: usize = 10 << 10;

/// Bytes that are needed later, for a kernel to fetch little by little as it works. A CPU drops most of a
/// burst of such requests.
#[derive(Clone, Copy)]
pub(super) struct Ahead(pub *const u8);

impl Ahead {
    /// Fetches piece number `index`, of `len` bytes.
    #[inline(always)]
    pub fn fetch(self, index: usize, len: usize) {
        for line in 0..len.div_ceil(64) {
            prefetch(self.0.wrapping_add(index * len + 64 * line));
        }
    }
}

/// A span of a panel, with each row's words in its own lane.
pub(super) struct Words<'a, S: Simd> {
    pub words: &'a [S::Ints],
    /// How many units the span has; the last of a row may have fewer than eight.
    pub units: usize,
    pub ahead: Ahead,
}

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
    #[inline(always)]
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
    #[inline(always)]
    pub fn interleave<S: Simd>(self, s: S, ahead: Ahead, words: &mut [[S::Ints; 8]]) {
        for (index, words) in words.iter_mut().enumerate() {
            // Every other line, which leaves the kernel as much to fetch.
            for line in 0..S::LANES / 4 {
                ahead.fetch(2 * (index * S::LANES / 4 + line), 64);
            }
            *words = s.columns(&self.bytes[32 * index..], self.stride);
        }
    }
}

/// Reads a matrix's panels from some first one on, a few at a time, and each few span by span.
pub(super) struct Reader<'a, S: Simd> {
    s: S,
    bytes: &'a [u8],
    row_bytes: usize,
    span_bytes: usize,
    units: usize,
    panel_bytes: usize,
    interleaved_panels: usize,
    /// Memory is fastest as one stream, so it is fetched from front to back, whatever the order of use.
    unfetched: Ahead,
    spare: &'a mut [u8],
    words: &'a mut [[S::Ints; 8]],
}

impl<'a, S: Simd> Reader<'a, S> {
    pub fn new<'b: 'a>(
        s: S,
        weights: &'a Matrix,
        first: usize,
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
            units: weights.columns / UNIT,
            panel_bytes,
            interleaved_panels: if interleaved { weights.rows / S::LANES } else { 0 },
            unfetched: Ahead(bytes[first * panel_bytes..].as_ptr()),
            spare: carve(scratch, Rows::SPARE_BYTES),
            words: carve(scratch, MAX_SPAN_BYTES / 32),
        };
        let lead = (at_a_time - usize::from(interleaved)) * panel_bytes + PREFETCH;
        reader.advance(lead).fetch(0, PREFETCH);
        reader
    }

    #[inline(always)]
    fn advance(&mut self, len: usize) -> Ahead {
        let ahead = self.unfetched;
        self.unfetched = Ahead(ahead.0.wrapping_add(len));
        ahead
    }

    /// How many bytes a span has in each row.
    #[inline(always)]
    fn len(&self, span: usize) -> usize {
        self.span_bytes.min(self.row_bytes - span * self.span_bytes)
    }

    #[inline(always)]
    fn start(&self, panel: usize, span: usize) -> Rows<'a> {
        Rows {
            bytes: &self.bytes[panel * self.panel_bytes + span * self.span_bytes..],
            stride: self.row_bytes,
        }
    }

    /// A span of a panel that is not stored interleaved.
    #[inline(always)]
    pub fn rows(&mut self, panel: usize, span: usize) -> (Rows<'_>, Ahead) {
        let len = self.len(span);
        let ahead = self.advance(S::LANES * len);
        (self.start(panel, span).padded(S::LANES, len, self.spare), ahead)
    }

    #[inline(always)]
    pub fn words(&mut self, panel: usize, span: usize) -> Words<'_, S> {
        let (len, units) = (self.len(span), UNITS.min(self.units - span * UNITS));
        if panel < self.interleaved_panels {
            let start = panel * self.panel_bytes + span * S::LANES * self.span_bytes.next_multiple_of(4);
            let len = S::LANES * len.next_multiple_of(4);
            return Words { words: cast_slice(&self.bytes[start..][..len]), units, ahead: self.advance(len) };
        }
        let ahead = self.advance(S::LANES * len);
        let rows = self.start(panel, span).padded(S::LANES, len, self.spare);
        rows.interleave(self.s, ahead, &mut self.words[..len.div_ceil(32)]);
        Words { words: &self.words.as_flattened()[..len.div_ceil(4)], units, ahead }
    }
}
