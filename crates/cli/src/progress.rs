//! Progress bars, which draw themselves only on a terminal.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use blockquant_model::{DownloadWatcher, Plan, Progress};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::interrupt;
use crate::output::printable;

/// Runs a plan until it ends or is interrupted, and returns how many shards were kept from an earlier run.
pub fn run(plan: &Plan, weights: u64) -> anyhow::Result<usize> {
    let progress = Arc::new(Progress::default());
    let handle = progress.clone();
    interrupt::on_interrupt(move || handle.cancel())?;

    let bar = ProgressBar::new(weights)
        .with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")?);
    let (running, ended) = mpsc::channel::<()>();
    let result = thread::scope(|scope| {
        let (bar, progress) = (&bar, &progress);
        if !bar.is_hidden() {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                    bar.set_position(progress.weights_done());
                }
            });
        }
        let _running = running;
        plan.run(progress)
    });
    bar.finish_and_clear();
    result?;
    Ok(progress.shards_kept())
}

pub fn downloads() -> anyhow::Result<DownloadWatcher> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}  {eta} left")?;
    let current = Mutex::new(None);
    Ok(DownloadWatcher::new(move |file, done, size| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || ProgressBar::new(size).with_style(style.clone()).with_finish(ProgressFinish::AndClear);
        let bar = current.get_or_insert_with(new);
        bar.set_message(printable(file));
        bar.set_position(done);
        if done >= size {
            *current = None;
        }
    }))
}
