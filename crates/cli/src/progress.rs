//! A job on the terminal: its progress bar, and Ctrl-C.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::job::{DOWNLOADING, Job, Stage};
use crate::output::printable;
use crate::{INTERRUPTED, interrupt};

const TICK: Duration = Duration::from_millis(100);

/// Does some work, which signals cancel, under a bar that draws itself only on a terminal.
pub fn watch<T>(work: impl FnOnce(&Job) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let (job, bar) = (Arc::new(Job::default()), ProgressBar::new(0));
    let interrupted = job.clone();
    interrupt::on_interrupt(move || {
        interrupted.cancel();
        while interrupted.must_finish() {
            thread::sleep(TICK);
        }
        std::process::exit(INTERRUPTED.into());
    })?;
    let (running, ended) = mpsc::channel::<()>();
    let result = thread::scope(|scope| {
        let (job, bar) = (&job, &bar);
        if !bar.is_hidden() {
            scope.spawn(move || {
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    job.stage().into_iter().for_each(|stage| draw(bar, stage));
                }
            });
        }
        let _running = running;
        work(job)
    });
    job.end();
    bar.finish_and_clear();
    result
}

fn draw(bar: &ProgressBar, Stage { name, done, total }: Stage) {
    if printable(&name) != bar.message() {
        let amount = if name.starts_with(DOWNLOADING) { "{bytes}/{total_bytes}" } else { "{percent:>3}%" };
        let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {amount}  {{eta}} left"));
        bar.set_style(style.expect("the template is valid"));
        bar.reset();
        bar.set_length(total);
        bar.set_message(printable(&name));
    }
    bar.set_position(done);
}
