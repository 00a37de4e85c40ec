//! Cuts a product into slabs of activations that stay in the caches, and those into batches.
//!
//! Which method a token meets depends on the shapes alone, and so the results do not depend on the threads.

use std::ops::Range;

use super::activations::{F32Span, Int8Span, Spans, TokenSpans};
use super::driver::{ALONG, Batch, Operand, Tasks};
use super::tile::FEW;
use super::{Int8Activations, Matrix, PANELS, Route, SPAN};
use crate::context::{Buffer, Pool, SharedOutput};
use crate::{Error, Format, Isa};

/// The most tokens for which a span of weights is unpacked once.
pub(super) const BATCH: usize = 256;
/// About the fewest tokens that a batch is cut into for more threads: too many for any method for few.
const PART: usize = 2 * ALONG;
/// About how many activations are laid out at a time.
const SLAB: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Floats(&'a [f32], Route),
    Int8(&'a Int8Activations),
}

/// The order in which rows of the output are worked out, and from what.
#[derive(Clone, Copy)]
pub(super) struct Schedule<'a> {
    /// The rows of the output, sorted by their matrix, unless they are in order.
    pub order: Option<&'a [usize]>,
    /// Where in that order the rows of each matrix end.
    pub ends: &'a [usize],
    /// How many consecutive rows of the output come from the same row of activations.
    pub uses: usize,
}

impl<'a> Schedule<'a> {
    pub fn in_order(tokens: &'a usize) -> Self {
        Self { order: None, ends: std::slice::from_ref(tokens), uses: 1 }
    }

    pub fn output_row(self, position: usize) -> usize {
        self.order.map_or(position, |order| order[position])
    }

    /// Each is cut into up to `parts`, whose tokens meet the same kernels as they would in the whole.
    fn batches(self, slab: Range<usize>, parts: usize) -> impl Iterator<Item = Batch> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(self.ends).enumerate().flat_map(move |(matrix, (start, &end))| {
            let (start, end) = (start.max(slab.start), end.min(slab.end));
            (start..end).step_by(BATCH).flat_map(move |first| {
                let len = BATCH.min(end - first);
                let parts = (len / PART).clamp(1, parts);
                let cut =
                    move |part: usize| first + len.min((part * len).div_ceil(parts).next_multiple_of(FEW));
                (0..parts).map(move |part| Batch {
                    matrix,
                    first: cut(part),
                    tokens: cut(part + 1) - cut(part),
                })
            })
        })
    }
}

/// The memory for one slab.
#[derive(Default)]
pub(super) struct Slab {
    spans: Buffer,
    batches: Vec<Batch>,
}

/// Operands that have been checked. There is at least one matrix, and all have the same format and shape.
pub(super) struct Product<'a> {
    pub input: Input<'a>,
    pub weights: &'a [Matrix<'a>],
    pub schedule: Schedule<'a>,
}

impl Product<'_> {
    pub fn run(&self, isa: Isa, pool: &mut Pool, memory: &mut Slab, out: &mut [f32]) -> Result<(), Error> {
        let Self { weights, schedule, .. } = *self;
        let [rows, columns] = weights[0].shape();
        if out.is_empty() || columns == 0 {
            out.fill(0.0);
            return Ok(());
        }
        let (tokens, out) = (out.len() / rows, SharedOutput::new(out));
        let slab_len = SLAB.div_ceil(columns.next_multiple_of(SPAN)).next_multiple_of(BATCH);
        for first in (0..tokens).step_by(slab_len) {
            let slab = first..tokens.min(first + slab_len);
            memory.batches.clear();
            // The most that any choice of matrices can need.
            memory.batches.reserve(weights.len() + slab.len() / PART);
            // Few rows would leave threads idle.
            let tasks = rows.div_ceil(PANELS * isa.lanes()) * slab.len().div_ceil(BATCH);
            let parts = (4 * pool.threads() - 3).div_ceil(tasks);
            memory.batches.extend(schedule.batches(slab.clone(), parts));
            let operand = self.stage(isa, pool, &mut memory.spans, slab)?;
            Tasks { operand, first, batches: &memory.batches, weights, schedule, out: &out }
                .run(isa, pool)?;
        }
        Ok(())
    }

    fn stage<'a>(
        &'a self,
        isa: Isa,
        pool: &mut Pool,
        buffer: &'a mut Buffer,
        slab: Range<usize>,
    ) -> Result<Operand<'a>, Error> {
        let Matrix { format, columns, .. } = self.weights[0];
        let shape = [slab.len(), columns];
        let row = |token: usize| self.schedule.output_row(slab.start + token) / self.schedule.uses;
        let row_in = |values: &'a [f32], token| &values[row(token) * columns..][..columns];
        let pairs = format == Format::BF16 && columns % 2 == 0 && isa.has_bf16_pairs();
        match (self.input, format.is_quantized()) {
            (Input::Int8(rounded), true) => Ok(Operand::Int8(rounded.spans().skip(slab.start))),
            (Input::Int8(rounded), false) => {
                let restore = |token, spans: &mut TokenSpans<F32Span>| {
                    spans.restore(isa, rounded.spans().skip(row(token)), columns)
                };
                Spans::stage(pool, buffer, shape, restore).map(Operand::F32)
            }
            (Input::Floats(values, Route::Int8), true) => {
                let round =
                    |token, spans: &mut TokenSpans<Int8Span>| spans.quantize(isa, row_in(values, token));
                Spans::stage(pool, buffer, shape, round).map(Operand::Int8)
            }
            (Input::Floats(values, Route::Int8), false) if pairs => {
                let pair = |token, spans: &mut TokenSpans<F32Span>| spans.pair(isa, row_in(values, token));
                Spans::stage(pool, buffer, [slab.len(), columns / 2], pair).map(Operand::Pairs)
            }
            (Input::Floats(values, _), _) => {
                let copy = |token, spans: &mut TokenSpans<F32Span>| spans.copy(row_in(values, token));
                Spans::stage(pool, buffer, shape, copy).map(Operand::F32)
            }
        }
    }
}
