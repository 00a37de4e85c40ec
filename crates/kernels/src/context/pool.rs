//! Threads that share out a range of tasks.
//!
//! One token by a small matrix takes a few microseconds, less than waking a thread. So helpers spin between
//! calls, and the caller never waits for one that has not yet turned up.
#![allow(unsafe_code)]

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Scratch;
use crate::Error;

const MAX_THREADS: usize = super::Context::MAX_THREADS;
const SPIN: Duration = Duration::from_micros(200);

/// Takes the thread's number, and its scratch memory.
type Job<'a> = &'a (dyn Fn(usize, &mut [u8]) + Sync);

type Work<'a> = &'a (dyn Fn(Range<usize>, &mut [u8]) + Sync);
/// Also takes its thread's number.
type NumberedWork<'a> = &'a (dyn Fn(usize, Range<usize>, &mut [u8]) + Sync);

#[derive(Default)]
pub(crate) struct Pool {
    scratch: Scratch,
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
    /// The first task of each thread's part that nobody has taken.
    next: Vec<Counter>,
    pub interrupt: Option<fn() -> bool>,
}

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

/// Where the caller posts a job.
#[derive(Default)]
#[repr(align(128))]
struct Board {
    /// How many helpers are in the job, whether more may join, and above that the job's number.
    state: AtomicUsize,
    /// Points to a [`Job`] while it is open or has helpers in it.
    job: AtomicPtr<()>,
    panicked: AtomicBool,
    closing: AtomicBool,
}

const OPEN: usize = MAX_THREADS;
const NEXT_JOB: usize = 2 * OPEN;

impl Pool {
    pub fn new(count: usize) -> Result<Self, Error> {
        if count > MAX_THREADS {
            return Err(Error::Threads { count, cause: format!("the limit is {MAX_THREADS}") });
        }
        let mut pool = Self::default();
        pool.next.resize_with(count, Counter::default);
        for thread in 1..count {
            let (board, scratch) = (pool.board.clone(), Scratch::default());
            let helper =
                thread::Builder::new().name("blockquant".into()).spawn(move || board.help(thread, scratch));
            pool.helpers.push(helper.map_err(|error| Error::Threads { count, cause: error.to_string() })?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.helpers.len() + 1
    }

    /// The calling thread's working memory.
    pub fn scratch(&mut self) -> &mut [u8] {
        self.scratch.bytes()
    }

    /// Calls `work` with ranges that together hold each of `0..tasks` once, and with scratch memory.
    /// Fewer than `fewest` tasks are not worth handing to another thread.
    pub fn share(&mut self, tasks: usize, fewest: usize, work: Work) -> Result<(), Error> {
        let (fewest, stopped) = (fewest.max(1), AtomicBool::new(false));
        let Some(interrupt) = self.interrupt else {
            self.spread(tasks, fewest, &|_, some, scratch| work(some, scratch));
            return Ok(());
        };
        let step = fewest.saturating_mul(16).max(tasks / 256);
        self.spread(tasks, fewest, &|thread, some, scratch| {
            for first in some.clone().step_by(step) {
                if stopped.load(Relaxed) || (thread == 0 && interrupt()) {
                    return stopped.store(true, Relaxed);
                }
                work(first..some.end.min(first.saturating_add(step)), scratch);
            }
        });
        if stopped.into_inner() { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn spread(&mut self, tasks: usize, fewest: usize, work: NumberedWork) {
        let threads = self.threads();
        if threads == 1 || tasks <= fewest {
            return work(0, 0..tasks, self.scratch.bytes());
        }
        let start = |thread: usize| tasks.min(thread * tasks.div_ceil(threads));
        for (thread, next) in self.next.iter().enumerate() {
            next.0.store(start(thread), Relaxed);
        }
        // Each thread starts on a part of its own, which it reads from memory as one stream, and then helps
        // with the others'. Its runs get shorter, so that all threads end together.
        self.board.post(&self.helpers, &mut self.scratch, &|thread, scratch| {
            for part in (thread..threads).chain(0..thread) {
                let last = start(part + 1);
                let end = |first: usize| last.min(first + ((last - first) / 2).max(fewest));
                while let Ok(first) = self.next[part]
                    .0
                    .fetch_update(Relaxed, Relaxed, |first| (first < last).then(|| end(first)))
                {
                    work(thread, first..end(first), scratch);
                }
            }
        });
    }
}

/// Closes a job and waits for its helpers, also while unwinding.
struct Posted<'a>(&'a Board);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.state.fetch_sub(OPEN, Relaxed);
        while !spin_until(|| self.0.state.load(Acquire).is_multiple_of(OPEN)) {
            thread::yield_now();
        }
    }
}

impl Board {
    /// Runs `job` here, and on each helper that turns up before it has ended here.
    fn post(&self, helpers: &[JoinHandle<()>], scratch: &mut Scratch, job: Job) {
        self.panicked.store(false, Relaxed);
        self.job.store((&raw const job).cast_mut().cast(), Relaxed);
        self.state.fetch_add(NEXT_JOB + OPEN, Release);
        let posted = Posted(self);
        helpers.iter().for_each(|helper| helper.thread().unpark());
        job(0, scratch.bytes());
        drop(posted);
        assert!(!self.panicked.load(Relaxed), "a helper thread panicked");
    }

    fn help(&self, thread: usize, mut scratch: Scratch) {
        let (mut last_job, mut idle_since) = (0, Instant::now());
        while !self.closing.load(Relaxed) {
            let join =
                |state: usize| (state & OPEN != 0 && state / NEXT_JOB != last_job).then_some(state + 1);
            if spin_until(|| self.state.fetch_update(Acquire, Relaxed, join).is_ok()) {
                last_job = self.state.load(Relaxed) / NEXT_JOB;
                // SAFETY: this thread joined an open job, so `post` does not return until it has left.
                let job = unsafe { self.job.load(Relaxed).cast::<Job>().read() };
                if catch_unwind(AssertUnwindSafe(|| job(thread, scratch.bytes()))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                self.state.fetch_sub(1, Release);
                idle_since = Instant::now();
            } else if idle_since.elapsed() < SPIN {
                thread::yield_now();
            } else {
                thread::park();
                idle_since = Instant::now();
            }
        }
    }
}

/// Gives up after some microseconds, so that a thread with work to do can have the core.
fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..256).any(|_| {
        std::hint::spin_loop();
        done()
    })
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closing.store(true, Relaxed);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            // A helper catches its jobs' panics, so there is no error to pass on.
            _ = helper.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once() {
        let mut pool = Pool::new(5).unwrap();
        for tasks in 0..500 {
            pool.interrupt = (tasks % 2 == 0).then_some(|| false);
            let runs = Vec::from_iter((0..tasks).map(|_| AtomicUsize::new(0)));
            pool.share(tasks, tasks % 7, &|range, _| {
                runs[range].iter().for_each(|n| _ = n.fetch_add(1, Relaxed))
            })
            .unwrap();
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
        }
    }

    #[test]
    fn sleeping_helpers_wake_and_their_panic_reaches_the_caller() {
        let (mut pool, caller) = (Pool::new(2).unwrap(), thread::current().id());
        thread::sleep(20 * SPIN);
        let both = std::sync::Barrier::new(2);
        let work = |_: Range<usize>, _: &mut [u8]| {
            both.wait();
            assert_eq!(thread::current().id(), caller);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.share(2, 1, &work))).is_err());
        pool.share(2, 1, &|_, _| _ = both.wait()).unwrap();
    }
}
