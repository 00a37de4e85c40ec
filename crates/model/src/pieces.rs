//! Going through tensors a piece at a time, on several threads.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::thread;

use blockquant_gguf::Tensor;

use crate::Error;

/// The values in a piece. Its input and output then fit in a core's own cache.
pub(crate) const PIECE: u64 = 1 << 18;
/// Every block's length divides this.
pub(crate) const BLOCK: u64 = 256;

pub(crate) fn thread_count(wanted: Option<NonZeroUsize>) -> usize {
    wanted
        .or(thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get)
        .min(blockquant::Context::MAX_THREADS)
}

/// Some consecutive values of a tensor, which `index` identifies to the caller.
pub(crate) struct Piece {
    pub index: usize,
    pub values: Range<u64>,
}

impl Piece {
    /// Cuts a tensor into pieces of about `len` values. With `by_rows`, they are whole rows of one matrix.
    pub fn all(index: usize, tensor: &Tensor, by_rows: bool, len: u64) -> impl Iterator<Item = Self> + use<> {
        let (unit, span) = if by_rows {
            (tensor.dim(0).max(1), tensor.dim(0) * tensor.dim(1))
        } else {
            (BLOCK, tensor.elements())
        };
        let len = (len / unit).max(1) * unit;
        (0..tensor.elements().checked_div(span).unwrap_or(0)).flat_map(move |matrix| {
            let end = (matrix + 1) * span;
            (matrix * span..end)
                .step_by(len as usize)
                .map(move |start| Self { index, values: start..end.min(start + len) })
        })
    }

    pub fn len(&self) -> u64 {
        self.values.end - self.values.start
    }

    /// Where the piece starts in a tensor of some type, and how many bytes it takes.
    pub fn bytes(&self, tensor: &Tensor) -> (u64, u64) {
        let (len, bytes) = tensor.kind.block().expect("a tensor of an unknown type is not read");
        (self.values.start / len * bytes, self.len() / len * bytes)
    }

    /// The index of its matrix in the tensor.
    pub fn matrix(&self, tensor: &Tensor) -> u64 {
        self.values.start / (tensor.dim(0) * tensor.dim(1))
    }

    /// Turns a kernel's position within the piece into a tensor, a row and a column.
    pub fn locate(&self, error: blockquant::Error, tensor: &Tensor) -> Error {
        let place = |index| {
            let position = self.values.start + index as u64;
            (tensor.name.clone(), position / tensor.dim(0), position % tensor.dim(0))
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
}

/// Gives each piece to `work` on some thread, with that thread's state, and returns the states.
///
/// Pieces start in order, so the earliest failure is the same at any number of threads.
pub(crate) fn share<State: Default + Send>(
    threads: usize,
    pieces: impl Iterator<Item = Piece> + Send,
    work: impl Fn(&mut State, &Piece) -> Result<(), Error> + Sync,
) -> Result<Vec<State>, Error> {
    let queue = Mutex::new(Some(pieces.enumerate()));
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let next = || lock().as_mut()?.next();
    let worker = || {
        let mut state = State::default();
        while let Some((number, piece)) = next() {
            work(&mut state, &piece).map_err(|error| (number, error)).inspect_err(|_| *lock() = None)?;
        }
        Ok(state)
    };
    let mut results = thread::scope(|scope| {
        // If the system grants fewer threads, those do all the work.
        let helpers = Vec::from_iter(
            (1..threads).map_while(|_| thread::Builder::new().spawn_scoped(scope, worker).ok()),
        );
        let own = worker();
        let others = helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Vec::from_iter(others.chain([own]))
    });
    results.sort_by_key(|result| result.as_ref().err().map(|&(number, _)| number));
    results.into_iter().map(|result| result.map_err(|(_, error)| error)).collect()
}

/// The start of `buffer`, which grows if it must.
pub(crate) fn first<T: Clone + Default>(buffer: &mut Vec<T>, len: u64) -> &mut [T] {
    buffer.resize(buffer.len().max(len as usize), T::default());
    &mut buffer[..len as usize]
}
