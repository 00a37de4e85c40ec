//! A line for each measurement, and then their geometric means.

use std::collections::BTreeMap;

use super::Arguments;
use super::contest::Outcome;
use crate::timing::mean_and_lowest;

#[derive(Default)]
pub struct Report {
    /// Memory's bandwidth and the FMA peak, by the number of threads.
    limits: BTreeMap<usize, (f64, f64)>,
    outcomes: Vec<Outcome>,
}

pub fn print_header() {
    println!("\n| Shape | Format | Threads | Batch | int8 | Not prepared | f32 | llama.cpp | ik | candle |");
    println!("{}|", "|---".repeat(10));
}

impl Report {
    pub fn limits(&mut self, threads: usize, bandwidth: f64, fma: f64) {
        println!(
            "- {threads} threads: memory {:.1} GB/s, FMA peak {:.0} GFLOP/s",
            bandwidth / 1e9,
            fma / 1e9
        );
        self.limits.insert(threads, (bandwidth, fma));
    }

    pub fn add(&mut self, outcome: Outcome) {
        let Outcome { shape, format, threads, batch, int8, int8_borrowed, f32, llama, ik, candle, .. } =
            outcome;
        let speeds =
            [int8, int8_borrowed, f32, llama, ik, candle].map(|speed| format!("{:4.0}", speed / 1e9));
        println!("| {shape} | {format:4} | {threads} | {batch:3} | {} |", speeds.join(" | "));
        self.outcomes.push(outcome);
    }

    pub fn summarize(&self, arguments: &Arguments) {
        println!("\nGeometric means, with the lowest in brackets.\n");
        println!(
            "| Weights | Batch | Threads | int8, GOP/s | ÷ llama.cpp | Not prepared ÷ llama.cpp | ÷ ik | ÷ candle \
             | ÷ memory's speed | f32 ÷ int8 | f32 ÷ FMA peak |\n{}|",
            "|---".repeat(11)
        );
        let kind = |format: blockquant::Format| if format.is_quantized() { "Blocks" } else { format.name() };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for outcome in &self.outcomes {
            let key = (!outcome.format.is_quantized(), kind(outcome.format), outcome.batch, outcome.threads);
            groups.entry(key).or_default().push(outcome);
        }
        for ((_, kind, batch, threads), group) in groups {
            let (bandwidth, fma) = self.limits[&threads];
            let column =
                |ratio: &dyn Fn(&Outcome) -> f64| match mean_and_lowest(group.iter().map(|&o| ratio(o))) {
                    (mean, _) if !mean.is_finite() => String::new(),
                    (mean, _) if mean > 20.0 => format!("{mean:.0}"),
                    (mean, lowest) => format!("{mean:.2} ({lowest:.2})"),
                };
            let cells = [
                column(&|o| o.int8 / 1e9),
                column(&|o| o.int8 / o.llama),
                column(&|o| o.int8_borrowed / o.llama),
                column(&|o| o.int8 / o.ik),
                column(&|o| o.int8 / o.candle),
                column(&|o| o.int8 * o.format.bits_per_weight() / (16 * batch) as f64 / bandwidth),
                column(&|o| o.f32 / o.int8),
                column(&|o| o.f32 / fma),
            ];
            println!("| {kind} | {batch} | {threads} | {} |", cells.join(" | "));
        }
        if arguments.llama_cpp.is_some() {
            let errors = || self.outcomes.iter().filter(|o| o.format.is_quantized()).map(|o| o.error);
            let (mean, highest) = (mean_and_lowest(errors()).0, errors().fold(0.0, f64::max));
            println!(
                "\nThe int8 route's error ÷ llama.cpp's: {mean:.3} geometric mean, {highest:.3} highest"
            );
        }
    }
}
