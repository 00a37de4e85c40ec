use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Error;

/// Lets other threads watch a run, and stop it.
#[derive(Debug, Default)]
pub struct Progress {
    /// For [`Plan::run`](blockquant_model::Plan::run) afterwards. Cancelling it stops this crate's work too.
    pub writing: blockquant_model::Progress,
    stage: Mutex<(&'static str, u64, u64)>,
}

impl Progress {
    /// What is being done, and how many of how many steps of it are over.
    pub fn stage(&self) -> (&'static str, u64, u64) {
        *self.lock()
    }

    fn lock(&self) -> MutexGuard<'_, (&'static str, u64, u64)> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn start(&self, stage: &'static str, steps: usize) {
        *self.lock() = (stage, 0, steps as u64);
    }

    pub(crate) fn advance(&self, steps: usize) -> Result<(), Error> {
        self.lock().1 += steps as u64;
        Ok(self.writing.check()?)
    }
}
