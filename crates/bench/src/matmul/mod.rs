//! Quantized products beside llama.cpp, ik_llama.cpp and candle.

mod case;
mod contest;
pub mod others;
mod peer;
mod report;

use std::path::PathBuf;

use blockquant::{Format, Isa};
use case::{BEYOND_CACHES, Case, Shape};
use contest::Contest;
use peer::{Fork, Peer};

use crate::limits;

#[derive(clap::Args)]
pub struct Arguments {
    /// llama.cpp's build/bin folder, with the ggml-cpu library
    llama_cpp: Option<PathBuf>,
    /// The folder with ik_llama.cpp's ggml library
    #[arg(long)]
    ik: Option<PathBuf>,
    /// The program that tools/candle-bench builds
    #[arg(long)]
    candle: Option<PathBuf>,
    /// Shapes of weights, as the length of a row x the number of rows
    #[arg(long, value_delimiter = ',', default_value = "576x1536,2048x8192,4096x14336,768x50257,1280x1001")]
    shapes: Vec<Shape>,
    /// Formats of weights
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "Q4_0,Q4_1,Q5_0,Q5_1,Q8_0,Q2_K,Q3_K,Q4_K,Q5_K,Q6_K,F16,BF16"
    )]
    formats: Vec<Format>,
    /// Numbers of tokens
    #[arg(long, value_delimiter = ',', default_value = "1,4,16,512")]
    batches: Vec<usize>,
    /// Numbers of threads
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    /// How many bytes of weights to cycle through; with 0, one matrix stays in the caches if it fits
    #[arg(long, default_value_t = BEYOND_CACHES)]
    bytes: usize,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let load =
        |fork, folder: &Option<PathBuf>| folder.as_deref().map(|folder| Peer::load(fork, folder)).transpose();
    let (llama, ik) = (load(Fork::Llama, &arguments.llama_cpp)?, load(Fork::Ik, &arguments.ik)?);
    let mut report = report::Report::default();
    for &threads in &arguments.threads {
        report.limits(threads, limits::bandwidth(threads), limits::fma_peak(Isa::active(), threads));
    }
    report::print_header();
    for &shape in &arguments.shapes {
        for &format in
            arguments.formats.iter().filter(|format| shape.columns.is_multiple_of(format.block_len()))
        {
            let case = Case::new(format, shape, arguments.bytes)?;
            let contest = Contest::new(&case, llama.as_ref(), ik.as_ref(), arguments.candle.as_deref())?;
            for &threads in &arguments.threads {
                for &batch in &arguments.batches {
                    report.add(contest.run(batch, threads)?);
                }
            }
        }
    }
    report.summarize(arguments);
    Ok(())
}
