//! The one loop over panels and spans, for every format, route and instruction set.
#![allow(unsafe_code)]

use std::array::from_fn;
use std::ops::Range;

use bytemuck::{Zeroable, cast_slice};

use super::activations::{F32Span, Int8Span, Spans};
use super::kernels::{BlockKernels, FloatKernels};
use super::panels::Reader;
use super::schedule::Schedule;
use super::tile::{FEW, Strip};
use super::unpack::Unit;
use super::{Kernels, Matrix, PANELS, SPAN, UNIT, UNITS, exact};
use crate::Isa;
use crate::context::{Pool, SharedOutput, carve};
use crate::simd::{Dot, DotKernel, Simd, Singles};

/// Fewer multiplications than this are not worth another thread's while.
const SHARE_FROM: usize = 64 << 10;

/// Tokens that meet the same matrix: positions `first..first + tokens` of the schedule.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub matrix: usize,
    pub first: usize,
    pub tokens: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    Int8(Spans<'a, Int8Span>),
    F32(Spans<'a, F32Span>),
    /// For BF16 weights: two `bf16` in the place of each `f32`.
    Pairs(Spans<'a, F32Span>),
}

/// A task is the product of one batch and [`PANELS`] panels.
pub(super) struct Tasks<'a> {
    /// The activations from position `first` of the schedule on.
    pub operand: Operand<'a>,
    pub first: usize,
    pub batches: &'a [Batch],
    pub weights: &'a [Matrix<'a>],
    pub schedule: Schedule<'a>,
    pub out: &'a SharedOutput<'a, f32>,
}

impl Tasks<'_> {
    pub fn run(&self, isa: Isa, pool: &mut Pool) {
        isa.run_dot((self, pool));
    }

    /// The results of a batch's token for some rows of its matrix.
    ///
    /// # Safety
    ///
    /// The rows must be those of the caller's tasks.
    #[allow(clippy::mut_from_ref)]
    unsafe fn results(&self, batch: Batch, token: usize, rows: Range<usize>) -> &mut [f32] {
        let row = self.schedule.output_row(batch.first + token);
        // SAFETY: each row of the output is in one batch, and each task is given to one thread.
        unsafe { self.out.part(row * self.weights[0].rows + rows.start, rows.len()) }
    }

    fn multiply<D: Dot>(&self, d: D, batch: Batch, panels: Range<usize>, scratch: &mut [u8]) {
        let (weights, skipped) = (&self.weights[batch.matrix], batch.first - self.first);
        let (paired, kernels) = (weights.paired(), weights.format.kernels::<D>());
        let (weights, kernels, operand) = match self.operand {
            Operand::Int8(spans) => (weights, kernels, Operand::Int8(spans.skip(skipped))),
            Operand::F32(spans) => (weights, kernels, Operand::F32(spans.skip(skipped))),
            Operand::Pairs(spans) => (&paired, Kernels::of_pairs(), Operand::F32(spans.skip(skipped))),
        };
        let method = match (&kernels, operand, batch.tokens) {
            (Kernels::Blocks(kernels), Operand::Int8(spans), ..=FUSED) if kernels.fused.is_some() => {
                Method::Fused(kernels, spans)
            }
            (Kernels::Blocks(kernels), Operand::Int8(spans), _) => Method::Unpacked(kernels, spans),
            (Kernels::Blocks(kernels), Operand::F32(spans), ..=DIRECT) => Method::Direct(kernels, spans),
            (Kernels::Blocks(kernels), Operand::F32(spans), _) => Method::Expanded(kernels, spans),
            (Kernels::Floats(kernels), Operand::F32(spans), ..=ALONG) => {
                return self.along_rows(d, kernels, weights, spans, batch, rows::<D>(weights, panels));
            }
            (Kernels::Floats(kernels), Operand::F32(spans), _) => Method::Widened(kernels, spans),
            _ => unreachable!("float weights meet float activations"),
        };
        d.enter(
            #[inline(always)]
            || self.by_panels(d, method, weights, batch, panels, scratch),
        );
    }

    fn along_rows<D: Dot>(
        &self,
        d: D,
        kernels: &FloatKernels<D>,
        weights: &Matrix,
        spans: Spans<F32Span>,
        batch: Batch,
        rows: Range<usize>,
    ) {
        let (bytes, stride) = (weights.bytes(), spans.stride * SPAN);
        let row = |row: usize| &bytes[row.min(rows.end - 1) * weights.row_bytes..][..weights.row_bytes];
        let token = |token: usize| spans.all[token.min(batch.tokens - 1)..].as_flattened();
        if batch.tokens == 1 {
            // SAFETY: these are the rows of this thread's tasks.
            for (out, index) in unsafe { self.results(batch, 0, rows.clone()) }.iter_mut().zip(rows.clone()) {
                *out = (kernels.one_by_one)(d, row(index), token(0), stride);
            }
            return;
        }
        // Rows that are far apart, so that each starts a stream of its own.
        let apart = rows.len().div_ceil(FEW);
        for first_row in rows.start..rows.start + apart {
            let some = from_fn(|r| row(first_row + r * apart));
            for first in (0..batch.tokens).step_by(FEW) {
                let products = (kernels.few_by_few)(d, some, from_fn(|t| token(first + t)), stride);
                for (token, products) in (first..batch.tokens).zip(products) {
                    // SAFETY: these are rows of this thread's tasks.
                    let out = unsafe { self.results(batch, token, first_row..rows.end) };
                    out.iter_mut().step_by(apart).zip(products).for_each(|(out, product)| *out = product);
                }
            }
        }
    }

    #[inline(always)]
    fn by_panels<D: Dot>(
        &self,
        d: D,
        method: Method<D>,
        weights: &Matrix,
        batch: Batch,
        panels: Range<usize>,
        mut scratch: &mut [u8],
    ) {
        // With few tokens, it matters most that memory is read in order.
        let at_a_time = if matches!(method, Method::Fused(..) | Method::Direct(..)) { 1 } else { PANELS };
        let mut worker = Worker {
            d,
            reader: Reader::new(d.simd(), weights, panels.start, at_a_time, &mut scratch),
            tokens: batch.tokens,
            units: &mut carve(&mut scratch, 1)[0],
            floats: carve(&mut scratch, SPAN),
            // The last tile may reach past the last token.
            sums: carve(&mut scratch, batch.tokens + FEW),
        };
        for first in panels.clone().step_by(at_a_time) {
            let some = first..panels.end.min(first + at_a_time);
            for span in 0..weights.columns.div_ceil(SPAN) {
                if span == 0 {
                    worker.sums[..batch.tokens].fill(Zeroable::zeroed());
                }
                worker.add_span(&method, some.clone(), span, SPAN.min(weights.columns - span * SPAN));
            }
            for (token, sums) in worker.sums[..batch.tokens].iter().enumerate() {
                // SAFETY: these are rows of this thread's tasks.
                let out = unsafe { self.results(batch, token, rows::<D>(weights, some.clone())) };
                out.copy_from_slice(&cast_slice(sums)[..out.len()]);
            }
        }
    }
}

fn rows<D: Dot>(weights: &Matrix, panels: Range<usize>) -> Range<usize> {
    panels.start * D::Simd::LANES..weights.rows.min(panels.end * D::Simd::LANES)
}

const FUSED: usize = 16;
const DIRECT: usize = 8;
const ALONG: usize = 16;

impl DotKernel for (&Tasks<'_>, &mut Pool) {
    type Output = ();

    fn run<D: Dot>(self, d: D) {
        let (tasks, pool) = self;
        let ([rows, columns], lanes) = (tasks.weights[0].shape(), D::Simd::LANES);
        let (panels, per_batch) = (rows.div_ceil(lanes), rows.div_ceil(PANELS * lanes));
        let fewest = SHARE_FROM / (PANELS * lanes) / columns / tasks.batches[0].tokens;
        pool.share(tasks.batches.len() * per_batch, fewest, &|mut mine, scratch| {
            while !mine.is_empty() {
                let (batch, first) = (tasks.batches[mine.start / per_batch], mine.start % per_batch);
                let end = per_batch.min(first + mine.len());
                tasks.multiply(d, batch, first * PANELS..panels.min(end * PANELS), scratch);
                mine.start += end - first;
            }
        });
    }
}

/// How a span of weights gets to meet the activations.
enum Method<'a, D: Dot> {
    /// Codes go from the words straight into the products.
    Fused(&'a BlockKernels<D>, Spans<'a, Int8Span>),
    /// Codes are stored, for many tokens.
    Unpacked(&'a BlockKernels<D>, Spans<'a, Int8Span>),
    /// Codes are stored, and go through floats straight into the products.
    Direct(&'a BlockKernels<D>, Spans<'a, F32Span>),
    /// Codes become floats that are stored, for many tokens.
    Expanded(&'a BlockKernels<D>, Spans<'a, F32Span>),
    /// Float weights are stored as `f32`, for many tokens.
    Widened(&'a FloatKernels<D>, Spans<'a, F32Span>),
}

/// One thread's memory while it works on one batch.
struct Worker<'a, D: Dot> {
    d: D,
    reader: Reader<'a, D::Simd>,
    tokens: usize,
    units: &'a mut [[Unit<D::Simd>; UNITS]; PANELS],
    floats: &'a mut [Strip<D::Simd>],
    sums: &'a mut [Strip<D::Simd>],
}

impl<D: Dot> Worker<'_, D> {
    /// Adds the products of a span of `len` weights to `sums`. Lanes and panels without a row get anything.
    #[inline(always)]
    fn add_span(&mut self, method: &Method<D>, panels: Range<usize>, span: usize, len: usize) {
        let (d, s, count) = (self.d, self.d.simd(), len / UNIT);
        match *method {
            Method::Fused(kernels, spans) => {
                let (words, [one, few]) = (self.reader.words(panels.start, span), kernels.fused.unwrap());
                for (index, tokens) in spans.get(span, self.tokens).chunks(FEW).enumerate() {
                    let kernel = if tokens.len() == 1 { one } else { few };
                    kernel(d, &words, tokens, &mut self.sums[index * FEW..]);
                }
            }
            Method::Unpacked(kernels, spans) => {
                for (place, panel) in panels.enumerate() {
                    (kernels.unpack)(s, &self.reader.words(panel, span), &mut self.units[place]);
                }
                (kernels.tiles)(d, self.units, count, spans.get(span, self.tokens), self.sums);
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
