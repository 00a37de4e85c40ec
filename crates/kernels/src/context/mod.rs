//! Threads and working memory, which large jobs take as an argument.

mod codec;
mod memory;
mod output;
mod pool;

use std::fmt;

pub(crate) use memory::{Buffer, Scratch, carve};
pub(crate) use output::SharedOutput;
pub(crate) use pool::Pool;

use crate::matmul::Staging;
use crate::{Error, Isa};

/// The instruction set, threads and working memory for products, copies and large conversions.
///
/// Keep one and reuse it: a call allocates nothing once the context has seen its shapes, format and route.
/// No result depends on the number of threads.
pub struct Context {
    pub(crate) isa: Isa,
    pub(crate) pool: Pool,
    pub(crate) staging: Staging,
}

impl Context {
    /// The most threads that one can have.
    pub const MAX_THREADS: usize = 1024;

    /// Works on the calling thread alone.
    pub fn new() -> Self {
        Self { isa: Isa::active(), pool: Pool::default(), staging: Staging::default() }
    }

    /// Works on `count` threads, one of which is the caller's; 0 means one for each core.
    ///
    /// After a call the others spin for a fraction of a millisecond and then sleep. They end with the context.
    pub fn with_threads(count: usize) -> Result<Self, Error> {
        let count =
            if count == 0 { std::thread::available_parallelism().map_or(1, usize::from) } else { count };
        Ok(Self { pool: Pool::new(count)?, ..Self::new() })
    }

    /// Uses this instruction set in place of [`Isa::active`].
    #[must_use]
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// Has a call ask `interrupt` some hundreds of times, on the calling thread. Once that says yes, the call ends
    /// with [`Error::Interrupted`], and what it has written means nothing.
    #[must_use]
    pub fn interrupted_by(mut self, interrupt: fn() -> bool) -> Self {
        self.pool.interrupt = Some(interrupt);
        self
    }

    /// The instruction set that it works with.
    pub fn instruction_set(&self) -> Isa {
        self.isa
    }

    /// How many threads work, the caller's included.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("isa", &self.isa).field("threads", &self.threads()).finish()
    }
}
