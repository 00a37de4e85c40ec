//! The one loop over panels and spans, for every format, route and instruction set.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice};

use super::activations::{F32Span, Int8Span, Spans};
use super::panels::Reader;
use super::schedule::{BATCH, Schedule};
use super::unpack::Unit;
use super::{Kernels, Matrix, PANELS, SPAN, Strip, UNIT, UNITS, exact, int8};
use crate::Isa;
use crate::context::{Pool, SharedOutput, carve};
use crate::simd::{Dot, DotKernel, Simd};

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

    fn multiply<D: Dot>(&self, d: D, batch: Batch, panels: Range<usize>, mut scratch: &mut [u8]) {
        let (weights, lanes) = (&self.weights[batch.matrix], D::Simd::LANES);
        let rows = |panels: Range<usize>| panels.start * lanes..weights.rows.min(panels.end * lanes);
        let (kernels, skipped) = (weights.format.kernels::<D>(), batch.first - self.first);
        let operand = match self.operand {
            Operand::Int8(spans) => Operand::Int8(spans.skip(skipped)),
            Operand::F32(spans) => Operand::F32(spans.skip(skipped)),
        };
        if let (Kernels::Floats(kernels), Operand::F32(spans), 1) = (&kernels, operand, batch.tokens) {
            let rows = rows(panels);
            let bytes = weights.bytes()[rows.start * weights.row_bytes..].chunks_exact(weights.row_bytes);
            // SAFETY: these are the rows of this thread's tasks.
            for (out, row) in unsafe { self.results(batch, 0, rows) }.iter_mut().zip(bytes) {
                *out = (kernels.along)(d.simd(), row, spans.all.as_flattened(), spans.stride * SPAN);
            }
            return;
        }

        // The fewer the tokens, the more it matters that memory is read in order.
        let at_a_time = match (operand, batch.tokens) {
            (Operand::Int8(_), 1 | 2) if D::FUSES_UNPACKING => 1,
            (Operand::F32(_), 1) => 1,
            (Operand::Int8(_), ..=16) => 2,
            _ => PANELS,
        };
        let mut worker = Worker {
            d,
            kernels,
            reader: Reader::new(d.simd(), weights, panels.clone(), at_a_time, &mut scratch),
            at_a_time,
            tokens: batch.tokens,
            units: carve(&mut scratch, PANELS),
            floats: carve(&mut scratch, SPAN),
            sums: &mut carve(&mut scratch, BATCH)[..batch.tokens.next_multiple_of(int8::TOKENS)],
        };
        for first in panels.clone().step_by(at_a_time) {
            let some = first..panels.end.min(first + at_a_time);
            worker.sums.fill(Zeroable::zeroed());
            for span in 0..weights.columns.div_ceil(SPAN) {
                worker.add_span(operand, some.clone(), span, SPAN.min(weights.columns - span * SPAN));
            }
            for (token, sums) in worker.sums[..batch.tokens].iter().enumerate() {
                // SAFETY: these are the rows of one of this thread's tasks.
                let out = unsafe { self.results(batch, token, rows(some.clone())) };
                out.copy_from_slice(&cast_slice(sums)[..out.len()]);
            }
        }
    }
}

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

/// One thread's memory while it works on one batch.
struct Worker<'a, D: Dot> {
    d: D,
    kernels: Kernels<D>,
    reader: Reader<'a, D::Simd>,
    at_a_time: usize,
    tokens: usize,
    units: &'a mut [[Unit<D::Simd>; UNITS]],
    floats: &'a mut [Strip<D::Simd>],
    sums: &'a mut [Strip<D::Simd>],
}

impl<D: Dot> Worker<'_, D> {
    /// Adds the products of a span of `len` weights to `sums`. Lanes and panels without a row get anything.
    fn add_span(&mut self, operand: Operand, panels: Range<usize>, span: usize, len: usize) {
        let (s, count) = (self.d.simd(), len / UNIT);
        match (&self.kernels, operand) {
            (Kernels::Blocks(kernels), Operand::Int8(spans)) => {
                let tokens = spans.get(span, self.tokens);
                if let (Some(fused), 1) = (kernels.fused, self.at_a_time) {
                    let words = self.reader.words(panels.start, span);
                    for (token, sums) in tokens.iter().zip(&mut *self.sums) {
                        fused(self.d, words, count, token, &mut sums[0]);
                    }
                    return;
                }
                for (panel, units) in panels.clone().zip(&mut *self.units) {
                    (kernels.unpack)(s, self.reader.words(panel, span), &mut units[..count]);
                }
                (kernels.tiles)(
                    self.d,
                    &self.units[..panels.len().next_multiple_of(2)],
                    count,
                    tokens,
                    self.sums,
                );
            }
            (Kernels::Blocks(kernels), Operand::F32(spans)) => {
                let (tokens, units) = (spans.get(span, self.tokens), &mut self.units[0][..count]);
                for (place, panel) in panels.enumerate() {
                    (kernels.unpack)(s, self.reader.words(panel, span), units);
                    if let [token] = tokens {
                        return exact::direct(s, units, kernels.coding.zero, token, &mut self.sums[0][0]);
                    }
                    exact::expand(s, units, kernels.coding.zero, self.floats, place);
                }
                exact::tiles(s, &self.floats[..len], tokens, self.sums);
            }
            (Kernels::Floats(kernels), Operand::F32(spans)) => {
                let squares = &mut self.floats[..len.next_multiple_of(D::Simd::LANES)];
                for (place, panel) in panels.enumerate() {
                    (kernels.widen)(s, self.reader.rows(panel, span), squares, place);
                }
                exact::tiles(s, &self.floats[..len], spans.get(span, self.tokens), self.sums);
            }
            (Kernels::Floats(_), Operand::Int8(_)) => unreachable!("float weights meet float activations"),
        }
    }
}
