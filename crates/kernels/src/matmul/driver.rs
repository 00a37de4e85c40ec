//! Shares a slab's products among the threads, picks a method for each batch, and writes the results.
#![allow(unsafe_code)]

use std::array::from_fn;
use std::ops::Range;

use bytemuck::cast_slice;

use super::activations::{F32Span, Int8Span, Spans};
use super::kernels::{BlockKernels, FloatKernels};
use super::schedule::Schedule;
use super::tile::FEW;
use super::worker::{Method, Worker};
use super::{Kernels, Matrix, PANELS, SPAN};
use crate::context::{Pool, SharedOutput};
use crate::simd::{Dot, DotKernel, Simd};
use crate::{Error, Isa};

/// Fewer multiplications than this are not worth another thread's while.
const SHARE_FROM: usize = 64 << 10;

/// Up to this many tokens, storing the weights in another form costs more than it saves. The int8 route's
/// number is with its kernels.
const DIRECT: usize = 8;
pub(super) const ALONG: usize = 16;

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
    pub fn run(&self, isa: Isa, pool: &mut Pool) -> Result<(), Error> {
        isa.run_dot((self, pool))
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
        // The kernels for many tokens always work on `PANELS` panels.
        let (tokens, is_thin) = (batch.tokens, weights.rows <= PANELS / 2 * D::Simd::LANES);
        // A product along a row ends in a sum across the lanes, which is too costly for short rows.
        let along = ALONG.min(weights.row_bytes.saturating_sub(128) / 64);
        let method = match (&kernels, operand) {
            (
                &Kernels::Blocks(BlockKernels { fused: Some(fused), fused_up_to, .. }),
                Operand::Int8(spans),
            ) if tokens <= fused_up_to || is_thin => Method::Fused(fused, spans),
            (Kernels::Blocks(kernels), Operand::Int8(spans)) => Method::Unpacked(kernels, spans),
            (Kernels::Blocks(kernels), Operand::F32(spans)) if tokens <= DIRECT || is_thin => {
                Method::Direct(kernels, spans)
            }
            (Kernels::Blocks(kernels), Operand::F32(spans)) => Method::Expanded(kernels, spans),
            (Kernels::Floats(kernels), Operand::F32(spans))
                if tokens <= along || (is_thin && along >= ALONG / 2) =>
            {
                return self.along_rows(d, kernels, weights, spans, batch, rows::<D>(weights, panels));
            }
            (Kernels::Floats(kernels), Operand::F32(spans)) => Method::Widened(kernels, spans),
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
        scratch: &mut [u8],
    ) {
        let mut worker = Worker::new(d, method, weights, panels.start, batch.tokens, scratch);
        for first in panels.clone().step_by(method.panels()) {
            let some = first..panels.end.min(first + method.panels());
            for (token, sums) in worker.multiply(some.clone()).iter().enumerate() {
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

impl DotKernel for (&Tasks<'_>, &mut Pool) {
    type Output = Result<(), Error>;

    fn run<D: Dot>(self, d: D) -> Self::Output {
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
        })
    }
}
