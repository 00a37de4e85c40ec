//! Running a plan. Each thread takes the next piece of a tensor, and reads, encodes and writes it.
//!
//! Every piece's place in the output is known beforehand, so threads never wait for each other, and
//! memory is a few small buffers for each thread.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use blockquant::{Encoder, Format};
use blockquant_gguf::{Tensor, Writer};

use crate::plan::Step;
use crate::{Error, Plan};

/// The values in a piece. Its input and output then fit in a core's own cache.
const PIECE: u64 = 1 << 18;

/// More threads than this would only use memory.
const MAX_THREADS: usize = 1024;

/// Lets other threads watch a run, and stop it.
#[derive(Debug, Default)]
pub struct Progress {
    weights_done: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// How many weights have been written.
    pub fn weights_done(&self) -> u64 {
        self.weights_done.load(Relaxed)
    }

    /// Makes the run end soon with [`Error::Cancelled`], leaving no file behind.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    fn check(&self) -> Result<(), Error> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// Some consecutive values of a step's tensor. With importance, they are whole rows of one matrix.
struct Piece {
    step: usize,
    values: Range<u64>,
}

impl Plan {
    /// How many threads a run uses.
    pub fn threads(&self) -> usize {
        self.options
            .threads
            .or(thread::available_parallelism().ok())
            .map_or(1, NonZeroUsize::get)
            .min(MAX_THREADS)
    }

    /// Writes the outputs. They appear only once all are complete; after an error, nothing has changed.
    pub fn run(&self, progress: &Progress) -> Result<(), Error> {
        self.check_ready()?;
        let writers =
            self.outputs.iter().map(|output| Writer::create(&output.path, &output.metadata, &output.tensors));
        let writers: Vec<_> = writers.collect::<Result<_, _>>()?;

        let queue = Mutex::new(Some(self.pieces().enumerate()));
        let lock = || queue.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let work = || {
            let mut worker =
                Worker { plan: self, writers: &writers, buffers: Buffers::default(), encoder: None };
            loop {
                let (number, piece) = lock().as_mut()?.next()?;
                if let Err(error) = progress.check().and_then(|()| worker.process(&piece)) {
                    *lock() = None;
                    return Some((number, error));
                }
                progress.weights_done.fetch_add(piece.values.end - piece.values.start, Relaxed);
            }
        };
        // Pieces start in order, so the earliest failure is the same at any number of threads.
        let failure = thread::scope(|scope| {
            // If the system grants fewer threads, those do all the work.
            let helpers: Vec<_> = (1..self.threads())
                .map_while(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let own = work();
            let others = helpers
                .into_iter()
                .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            others.chain([own]).flatten().min_by_key(|&(number, _)| number)
        });
        if let Some((_, error)) = failure {
            return Err(error);
        }

        let finished: Vec<_> = writers.into_iter().map(Writer::finish).collect::<Result<_, _>>()?;
        progress.check()?;
        // A model is loaded through its first shard, so that appears last.
        Ok(finished.into_iter().rev().try_for_each(|file| file.publish())?)
    }

    fn pieces(&self) -> impl Iterator<Item = Piece> {
        // A value takes up to 4 bytes in each of three buffers.
        let allowed =
            self.options.max_buffer_size.map_or(PIECE, |bytes| bytes / 12 / self.threads() as u64).min(PIECE);
        self.steps.iter().enumerate().flat_map(move |(index, step)| {
            let tensor = self.source(step);
            // Every block length divides 256.
            let (unit, span) = match step.importance {
                Some(_) => (tensor.dim(0), tensor.dim(0) * tensor.dim(1)),
                None => (256, tensor.elements()),
            };
            let len = (allowed / unit).max(1) * unit;
            (0..tensor.elements().checked_div(span).unwrap_or(0)).flat_map(move |matrix| {
                let end = (matrix + 1) * span;
                (matrix * span..end)
                    .step_by(len as usize)
                    .map(move |start| Piece { step: index, values: start..end.min(start + len) })
            })
        })
    }
}

#[derive(Default)]
struct Buffers {
    input: Vec<u8>,
    floats: Vec<f32>,
    output: Vec<u8>,
}

/// The start of `buffer`, which grows if it must.
fn first<T: Clone + Default>(buffer: &mut Vec<T>, len: u64) -> &mut [T] {
    buffer.resize(buffer.len().max(len as usize), T::default());
    &mut buffer[..len as usize]
}

struct Worker<'a> {
    plan: &'a Plan,
    writers: &'a [Writer],
    buffers: Buffers,
    /// The encoder of the last piece, with its step and matrix.
    encoder: Option<((usize, u64), Encoder)>,
}

impl Worker<'_> {
    fn process(&mut self, piece: &Piece) -> Result<(), Error> {
        let step = &self.plan.steps[piece.step];
        let (source, target) = (self.plan.source(step), self.plan.target(step));
        let (from, to) = (byte_range(source, &piece.values), byte_range(target, &piece.values));
        let encoder =
            step.conversion.map(|(_, format)| self.take_encoder(piece, step, format)).transpose()?;
        let locate = |error| locate(error, source, piece.values.start);

        let input = first(&mut self.buffers.input, from.end - from.start);
        self.plan.inputs[step.from.0].read_at(step.from.1, from.start, input)?;
        let output = match step.conversion.zip(encoder.as_ref()) {
            Some(((format, _), (_, encoder))) => {
                let output = first(&mut self.buffers.output, to.end - to.start);
                if format.is_quantized() {
                    let floats = first(&mut self.buffers.floats, piece.values.end - piece.values.start);
                    format
                        .decode(input, floats)
                        .and_then(|()| encoder.encode(floats, output))
                        .map_err(locate)?;
                } else {
                    encoder.encode_bytes(format, input, output).map_err(locate)?;
                }
                output
            }
            None => {
                source.kind.format().map_or(Ok(()), |format| format.check_finite(input)).map_err(locate)?;
                input
            }
        };
        self.encoder = encoder;
        Ok(self.writers[step.to.0].write_at(step.to.1, to.start, output)?)
    }

    fn take_encoder(
        &mut self,
        piece: &Piece,
        step: &Step,
        format: Format,
    ) -> Result<((usize, u64), Encoder), Error> {
        let tensor = self.plan.source(step);
        let key = (piece.step, piece.values.start / (tensor.dim(0) * tensor.dim(1)));
        if let Some(last) = self.encoder.take().filter(|(last_key, _)| *last_key == key) {
            return Ok(last);
        }
        let mut encoder = Encoder::new(format).search(self.plan.options.search);
        if let Some((imatrix, entry)) = self.plan.imatrix.as_ref().zip(step.importance.as_ref()) {
            let columns = first(&mut self.buffers.floats, tensor.dim(0));
            imatrix.read(entry, key.1 * tensor.dim(0), columns)?;
            encoder = encoder.importance(columns)?;
        }
        Ok((key, encoder))
    }
}

fn byte_range(tensor: &Tensor, values: &Range<u64>) -> Range<u64> {
    let (len, bytes) = tensor.kind.block().expect("a plan has no tensor of an unknown type");
    values.start / len * bytes..values.end / len * bytes
}

/// Turns a kernel's position within a piece into a tensor, a row and a column.
fn locate(error: blockquant::Error, tensor: &Tensor, first: u64) -> Error {
    let place = |index| {
        (tensor.name.clone(), (first + index as u64) / tensor.dim(0), (first + index as u64) % tensor.dim(0))
    };
    match error {
        blockquant::Error::NotFinite { index } => {
            let (tensor, row, column) = place(index);
            Error::NotFinite { tensor, row, column }
        }
        blockquant::Error::Overflow { format, index, value } => {
            let (tensor, row, column) = place(index);
            Error::Overflow { tensor, row, column, value, format }
        }
        other => other.into(),
    }
}
