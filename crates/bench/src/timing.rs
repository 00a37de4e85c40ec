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

/// Prints the geometric mean and the lowest of some speed ratios.
pub fn summarize(what: &str, ratios: &[f64]) {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let lowest = ratios.iter().copied().fold(f64::INFINITY, f64::min);
    println!("- {what}: {mean:.1}× geometric mean, {lowest:.1}× lowest");
}
