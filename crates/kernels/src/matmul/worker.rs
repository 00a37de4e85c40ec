//! The one loop over panels and spans, for every format, route and instruction set.

use std::ops::Range;

use bytemuck::Zeroable;

use super::activations::{F32Span, Int8Span, Spans};
use super::kernels::{BlockKernels, FloatKernels, Fused};
use super::panels::Reader;
use super::tile::{FEW, Strip};
use super::unpack::Unit;
use super::{Matrix, PANELS, SPAN, UNIT, UNITS, exact};
use crate::context::carve;
use crate::simd::{Dot, Simd, Singles};

/// How a span of weights gets to meet the activations.
#[derive(Clone, Copy)]
pub(super) enum Method<'a, D: Dot> {
    /// Codes go from the words straight into the products.
    Fused([Fused<D>; 2], Spans<'a, Int8Span>),
    /// Codes are stored, for many tokens.
    Unpacked(&'a BlockKernels<D>, Spans<'a, Int8Span>),
    /// Codes are stored, and go through floats straight into the products.
    Direct(&'a BlockKernels<D>, Spans<'a, F32Span>),
    /// Codes become floats that are stored, for many tokens.
    Expanded(&'a BlockKernels<D>, Spans<'a, F32Span>),
    /// Float weights are stored as `f32`, for many tokens.
    Widened(&'a FloatKernels<D>, Spans<'a, F32Span>),
}

impl<D: Dot> Method<'_, D> {
    /// How many panels it takes at a time. With few tokens, it matters most that memory is read in order.
    pub fn panels(self) -> usize {
        if matches!(self, Self::Fused(..) | Self::Direct(..)) { 1 } else { PANELS }
    }
}

/// One thread's memory while it works on one batch.
pub(super) struct Worker<'a, D: Dot> {
    d: D,
    method: Method<'a, D>,
    columns: usize,
    reader: Reader<'a, D::Simd>,
    tokens: usize,
    units: &'a mut [[Unit<D::Simd>; UNITS]; PANELS],
    floats: &'a mut [Strip<D::Simd>],
    sums: &'a mut [Strip<D::Simd>],
}

impl<'a, D: Dot> Worker<'a, D> {
    /// For the panels from `first` on, in order.
    #[inline(always)]
    pub fn new(
        d: D,
        method: Method<'a, D>,
        weights: &'a Matrix,
        first: usize,
        tokens: usize,
        mut scratch: &'a mut [u8],
    ) -> Self {
        Self {
            d,
            method,
            columns: weights.columns,
            reader: Reader::new(d.simd(), weights, first, method.panels(), &mut scratch),
            tokens,
            units: &mut carve(&mut scratch, 1)[0],
            floats: carve(&mut scratch, SPAN),
            // The last tile may reach past the last token.
            sums: carve(&mut scratch, tokens + FEW),
        }
    }

    /// Each token's products with the next panels. Lanes and panels without a row get anything.
    #[inline(always)]
    pub fn multiply(&mut self, panels: Range<usize>) -> &[Strip<D::Simd>] {
        self.sums[..self.tokens].fill(Zeroable::zeroed());
        for span in 0..self.columns.div_ceil(SPAN) {
            self.add_span(panels.clone(), span, SPAN.min(self.columns - span * SPAN));
        }
        &self.sums[..self.tokens]
    }

    /// Adds the products of a span of `len` weights to `sums`.
    #[inline(always)]
    fn add_span(&mut self, panels: Range<usize>, span: usize, len: usize) {
        let (d, s, count) = (self.d, self.d.simd(), len / UNIT);
        match self.method {
            Method::Fused([one, few], spans) => {
                let words = self.reader.words(panels.start, span);
                for (index, tokens) in spans.get(span, self.tokens).chunks(FEW).enumerate() {
                    let kernel = if tokens.len() == 1 { one } else { few };
                    kernel(d, &words, tokens, &mut self.sums[index * FEW..]);
                }
            }
            Method::Unpacked(kernels, spans) => {
                for (place, panel) in panels.enumerate() {
                    (kernels.unpack)(s, &self.reader.words(panel, span), &mut self.units[place]);
                }
                (kernels.tiles)(
                    d,
                    kernels.coding,
                    self.units,
                    count,
                    spans.get(span, self.tokens),
                    self.sums,
                );
            }
            Method::Direct(kernels, spans) => {
                (kernels.unpack)(s, &self.reader.words(panels.start, span), &mut self.units[0]);
                for (index, tokens) in spans.get(span, self.tokens).chunks(FEW).enumerate() {
                    let kernel =
                        if tokens.len() == 1 { exact::direct::<_, 1> } else { exact::direct::<_, FEW> };
                    kernel(
                        s,
                        &self.units[0][..count],
                        kernels.coding.zero,
                        tokens,
                        &mut self.sums[index * FEW..],
                    );
                }
            }
            Method::Expanded(kernels, spans) => {
                for (place, panel) in panels.enumerate() {
                    (kernels.unpack)(s, &self.reader.words(panel, span), &mut self.units[0]);
                    exact::expand(s, &self.units[0][..count], kernels.coding.zero, self.floats, place);
                }
                exact::tiles(Singles(s), &self.floats[..len], spans.get(span, self.tokens), self.sums);
            }
            Method::Widened(kernels, spans) => {
                for (place, panel) in panels.enumerate() {
                    let (rows, ahead) = self.reader.rows(panel, span);
                    (kernels.widen)(
                        s,
                        rows,
                        ahead,
                        &mut self.floats[..len.next_multiple_of(D::Simd::LANES)],
                        place,
                    );
                }
                (kernels.tiles)(d, &self.floats[..len], spans.get(span, self.tokens), self.sums);
            }
        }
    }
}
