//! The threads that kernels run on, the GIL, and Ctrl-C.

use std::cell::{Cell, RefCell};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use blockquant::{Context, Isa};
use pyo3::prelude::*;

use crate::error::{Result, bad_value};

/// How often a long call looks for signals, for which it needs the GIL.
pub const PATIENCE: Duration = Duration::from_millis(100);

/// A call on fewer values keeps the GIL, as getting it back from a busy thread takes milliseconds.
const RELEASE_FROM: usize = 4096;

/// Only locked under the GIL, so a fork never finds it locked.
struct Spare {
    /// Each call that runs at the same time as another has its own.
    contexts: Vec<Context>,
    /// 0 stands for one for each processor.
    threads: usize,
    /// The process in which the contexts' threads run.
    process: u32,
}

static SPARE: Mutex<Spare> = Mutex::new(Spare { contexts: Vec::new(), threads: 0, process: 0 });

thread_local! {
    static LAST_LOOK: Cell<Instant> = Cell::new(Instant::now());
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

fn spare(_: Python) -> MutexGuard<'static, Spare> {
    let (mut spare, process) = (SPARE.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    if std::mem::replace(&mut spare.process, process) != process {
        // Dropping them would wait for threads that a fork has not brought along.
        spare.contexts.drain(..).for_each(std::mem::forget);
    }
    spare
}

fn has_raised() -> bool {
    if LAST_LOOK.get().elapsed() < PATIENCE {
        return false;
    }
    RAISED.set(Python::try_attach(|py| py.check_signals().err()).flatten());
    LAST_LOOK.set(Instant::now());
    RAISED.with_borrow(Option::is_some)
}

fn new_context(threads: usize) -> Result<Context> {
    Isa::from_env().map_err(|cause| bad_value(format!("BLOCKQUANT_ISA: {cause}")))?;
    Ok(Context::with_threads(threads)?.interrupted_by(has_raised))
}

/// Runs kernels on about `size` values.
pub fn compute<T: Send>(
    py: Python,
    size: usize,
    work: impl FnOnce(&mut Context) -> std::result::Result<T, blockquant::Error> + Send,
) -> Result<T> {
    let (threads, kept) = {
        let mut spare = spare(py);
        (spare.threads, spare.contexts.pop())
    };
    let mut context = kept.map_or_else(|| new_context(threads), Ok)?;
    let result = if size < RELEASE_FROM { work(&mut context) } else { py.detach(|| work(&mut context)) };
    let mut spare = spare(py);
    if spare.threads == threads {
        spare.contexts.push(context);
    }
    result.map_err(|error| RAISED.take().map_or_else(|| error.into(), Into::into))
}

/// The number that was set, or 0.
#[pyfunction]
pub fn chosen_threads(py: Python) -> usize {
    spare(py).threads
}

/// Set how many threads each call uses, from 1 to 1024. The default, and 0, is one for each processor.
#[pyfunction]
pub fn set_num_threads(py: Python, count: i64) -> Result<()> {
    let most = Context::MAX_THREADS;
    let threads = usize::try_from(count).ok().filter(|&count| count <= most);
    let threads =
        threads.ok_or_else(|| bad_value(format!("there can be 1 to {most} threads, not {count}")))?;
    let mut spare = spare(py);
    (spare.threads, spare.contexts) = (threads, Vec::new());
    Ok(())
}

/// Return how many threads each call uses.
#[pyfunction]
pub fn get_num_threads(py: Python) -> Result<usize> {
    compute(py, 0, |context| Ok(context.threads()))
}

/// Return the name of the instruction set that the kernels use, such as "avx2".
#[pyfunction]
pub fn instruction_set(py: Python) -> Result<&'static str> {
    compute(py, 0, |context| Ok(context.instruction_set().name()))
}
