//! How far a command has got, for the terminal or a caller to show.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use blockquant_calibrate::Progress;
use blockquant_model::{DownloadWatcher, Error, Plan};

/// Lets other threads watch a command, and stop it.
#[derive(Default)]
pub struct Job {
    progress: Progress,
    state: Mutex<State>,
    download: Arc<Mutex<Option<Stage>>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Reading,
    Running,
    Writing {
        weights: u64,
    },
}

/// One part of a command's work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    /// Such as `Writing`, or `Downloading` and a file's name.
    pub name: String,
    /// How many steps are over. Those of a download are bytes.
    pub done: u64,
    /// How many there are.
    pub total: u64,
}

pub(crate) const DOWNLOADING: &str = "Downloading";

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Job {
    /// What is being done, unless that is nothing that can be counted.
    pub fn stage(&self) -> Option<Stage> {
        let (name, done, total) = match *lock(&self.state) {
            State::Writing { weights } => ("Writing", self.progress.writing.weights_done(), weights),
            _ => self.progress.stage(),
        };
        lock(&self.download).clone().or((total > 0).then(|| Stage { name: name.into(), done, total }))
    }

    /// Makes the command fail soon, and start no other file.
    pub fn cancel(&self) {
        self.progress.writing.cancel();
    }

    /// Whether it may have unfinished files to remove. If not, as in a download, a cancelled one need not be waited for.
    pub fn must_finish(&self) -> bool {
        *lock(&self.state) != State::Reading && lock(&self.download).is_none()
    }

    /// Marks the start of work that may leave files.
    pub(crate) fn start(&self) -> Result<&Progress, Error> {
        self.enter(State::Running)
    }

    /// Runs a plan, and returns how many shards were kept from an earlier run.
    pub(crate) fn write(&self, plan: &Plan, weights: u64) -> Result<usize, Error> {
        let progress = &self.enter(State::Writing { weights })?.writing;
        plan.run(progress).map(|()| progress.shards_kept())
    }

    pub(crate) fn end(&self) {
        *lock(&self.state) = State::Reading;
    }

    pub(crate) fn downloads(&self) -> Option<DownloadWatcher> {
        let download = self.download.clone();
        Some(DownloadWatcher::new(move |file, done, total| {
            *lock(&download) =
                (done < total).then(|| Stage { name: format!("{DOWNLOADING} {file}"), done, total });
        }))
    }

    fn enter(&self, state: State) -> Result<&Progress, Error> {
        (*lock(&self.state), *lock(&self.download)) = (state, None);
        self.progress.writing.check().map(|()| &self.progress)
    }
}
