//! Progress bars, which draw themselves only on a terminal.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use blockquant_calibrate::Progress;
use blockquant_model::{DownloadWatcher, Plan};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::interrupt;
use crate::output::printable;

static PROGRESS: OnceLock<Progress> = OnceLock::new();

/// What signals cancel. From the first use on, they no longer end the process.
fn shared() -> anyhow::Result<&'static Progress> {
    if PROGRESS.get().is_none() {
        let progress = PROGRESS.get_or_init(Progress::default);
        interrupt::on_interrupt(|| progress.writing.cancel())?;
    }
    Ok(PROGRESS.get_or_init(Progress::default))
}

/// Does some work under a bar for what `stage` gives: a name, and the steps that are done of all.
fn watch<T>(
    stage: impl Fn() -> (&'static str, u64, u64) + Send,
    work: impl FnOnce() -> T,
) -> anyhow::Result<T> {
    let bar = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%  {eta} left")?);
    let (running, ended) = mpsc::channel::<()>();
    let result = thread::scope(|scope| {
        let bar = &bar;
        if !bar.is_hidden() {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                    let (name, done, all) = stage();
                    if name != bar.message() {
                        bar.reset();
                        bar.set_length(all);
                        bar.set_message(name);
                    }
                    if all > 0 {
                        bar.set_position(done);
                    }
                }
            });
        }
        let _running = running;
        work()
    });
    bar.finish_and_clear();
    Ok(result)
}

/// Runs a plan until it ends or is interrupted, and returns how many shards were kept from an earlier run.
pub fn run(plan: &Plan, weights: u64) -> anyhow::Result<usize> {
    let progress = &shared()?.writing;
    watch(|| ("Writing", progress.weights_done(), weights), || plan.run(progress))??;
    Ok(progress.shards_kept())
}

/// Runs a model on text until that ends or is interrupted.
pub fn staged<T>(
    work: impl FnOnce(&Progress) -> Result<T, blockquant_calibrate::Error>,
) -> anyhow::Result<T> {
    let progress = shared()?;
    Ok(watch(|| progress.stage(), || work(progress))??)
}

pub fn downloads() -> anyhow::Result<DownloadWatcher> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}  {eta} left")?;
    let current = Mutex::new(None);
    Ok(DownloadWatcher::new(move |file, done, size| {
        // A download cannot be cancelled, and nothing else has been written yet.
        if PROGRESS.get().is_some_and(|progress| progress.writing.check().is_err()) {
            std::process::exit(130);
        }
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
