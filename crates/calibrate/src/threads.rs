use std::num::NonZeroUsize;

use crate::Error;

/// Runs some work on this many threads, or on one for each processor.
pub(crate) fn on_threads<T: Send>(
    threads: Option<NonZeroUsize>,
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let count = threads.map_or(0, usize::from).min(blockquant::Context::MAX_THREADS);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build();
    pool.map_err(|cause| blockquant::Error::Threads { count, cause: cause.to_string() })?.install(work)
}
