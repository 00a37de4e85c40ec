//! Whole models, by the command's own code, so that both have the same options and results.

use std::ffi::OsString;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;

use blockquant_cli::{Job, Stage};
use pyo3::prelude::*;

use crate::error::Result;
use crate::threads::PATIENCE;

#[pyfunction]
pub fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| blockquant_cli::main(arguments))
}

/// The work has a thread of its own, since only the caller's can take signals.
#[pyfunction]
pub fn run(py: Python, arguments: Vec<OsString>, progress: Option<Bound<PyAny>>) -> Result<Vec<u8>> {
    let (job, (running, ended)) = (Arc::new(Job::default()), mpsc::channel::<()>());
    let (shared, ended) = (job.clone(), Mutex::new(ended));
    let worker = thread::Builder::new().stack_size(8 << 20).spawn(move || {
        let _running = running;
        blockquant_cli::run(arguments, &shared)
    })?;
    let has_ended = || {
        py.detach(|| {
            ended.lock().is_ok_and(|ended| ended.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout))
        })
    };
    let (mut shown, mut is_over) = (None, false);
    while !is_over {
        is_over = has_ended();
        let told = py.check_signals().and_then(|()| match (&progress, job.stage()) {
            (Some(progress), Some(stage)) if shown.as_ref() != Some(&stage) => {
                let Stage { name, done, total } = shown.insert(stage);
                progress.call1((&*name, *done, *total)).map(drop)
            }
            _ => Ok(()),
        });
        if let Err(raised) = told {
            job.cancel();
            while job.must_finish() && !has_ended() {}
            return Err(raised.into());
        }
    }
    Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
}
