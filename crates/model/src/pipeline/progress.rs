use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::Error;

/// Lets other threads watch a run, and stop it.
#[derive(Debug, Default)]
pub struct Progress {
    weights_done: AtomicU64,
    pub(super) shards_kept: AtomicUsize,
    cancelled: AtomicBool,
}

impl Progress {
    /// How many of the model's weights are in all the outputs.
    pub fn weights_done(&self) -> u64 {
        self.weights_done.load(Relaxed)
    }

    /// How many shards an earlier run had finished.
    pub fn shards_kept(&self) -> usize {
        self.shards_kept.load(Relaxed)
    }

    /// Makes the run end soon with [`Error::Cancelled`], leaving no unfinished file behind.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub(super) fn advance(&self, weights: u64) {
        self.weights_done.fetch_add(weights, Relaxed);
    }

    /// [`Error::Cancelled`], once that has been asked for.
    pub fn check(&self) -> Result<(), Error> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
