//! Clocks. The shortest of several runs counts, which is the one that the rest of the machine disturbed least.

use std::time::Instant;

use crate::Error;

fn seconds(work: impl FnOnce() -> Result<(), Error>) -> Result<f64, Error> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64().max(1e-9))
}

/// The seconds of one call, from as many as fit in about `budget` seconds, and at least two.
pub(super) fn fastest(budget: f64, mut work: impl FnMut() -> Result<(), Error>) -> Result<f64, Error> {
    // Reading the clock must be a small part of what is timed.
    const SHORTEST: f64 = 2e-5;
    let mut best = seconds(&mut work)?.min(seconds(&mut work)?);
    let repeats = (SHORTEST / best).ceil();
    for _ in 0..((budget / (best * repeats)) as usize).saturating_sub(2) {
        best = best.min(seconds(|| (0..repeats as usize).try_for_each(|_| work()))? / repeats);
    }
    Ok(best)
}
