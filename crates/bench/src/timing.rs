use std::time::Instant;

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The shortest of several runs, which is the one that the rest of the machine disturbed least.
pub fn fastest(runs: usize, mut work: impl FnMut()) -> f64 {
    (0..runs).map(|_| seconds(&mut work)).fold(f64::INFINITY, f64::min)
}

/// The shortest of as many runs as fit in some seconds, and at least one.
pub fn fastest_within(budget: f64, mut work: impl FnMut()) -> f64 {
    let first = seconds(&mut work);
    first.min(fastest((budget / first) as usize, work))
}

/// The geometric mean and the lowest of some ratios.
pub fn mean_and_lowest(ratios: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let logarithms: f64 = ratios.clone().map(f64::ln).sum();
    ((logarithms / ratios.clone().count() as f64).exp(), ratios.fold(f64::INFINITY, f64::min))
}

pub fn summarize(what: &str, ratios: &[f64]) {
    let (mean, lowest) = mean_and_lowest(ratios.iter().copied());
    println!("- {what}: {mean:.1}× geometric mean, {lowest:.1}× lowest");
}
