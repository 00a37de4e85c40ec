mod grids;
mod page;

use std::io::Write;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, bail};
use blockquant::Format;
use blockquant_contracts::Registry;
use blockquant_contracts::judge::{Files, Options, Part, Profile};
use blockquant_model::Preset;
use indicatif::{ProgressBar, ProgressFinish};

use crate::output::{self, count, printable};

/// Audit and time every kernel on every instruction set, and save a profile for the planner
#[derive(clap::Args)]
pub struct Arguments {
    /// Also load and race the llama.cpp in this build/bin folder; repeat it for ik_llama.cpp's ggml library
    #[arg(long, value_name = "DIR")]
    against: Vec<PathBuf>,
    /// Any of audit, dispatch, encode, decode, products, others, copies, files and convert [default: the first
    /// two, or with --against the first five]
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    only: Vec<Part>,
    /// Audit only the kernels with one of these in their names
    #[arg(long, value_name = "TEXTS", value_delimiter = ',')]
    kernels: Vec<String>,
    /// Only these formats
    #[arg(long, value_delimiter = ',')]
    formats: Vec<Format>,
    /// Where to save the profile [default: BLOCKQUANT_PROFILE, or in the user's cache folder]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON, with a verdict for each kernel, key and instruction set
    #[arg(long)]
    json: bool,

    /// The weights of `products`, as row length x rows [default: 4096x2048]
    #[arg(long, value_delimiter = ',', value_parser = shape, help_heading = "Benchmarks")]
    shapes: Vec<[NonZero<usize>; 2]>,
    /// The tokens of `products` [default: 1,16,512]
    #[arg(long, value_delimiter = ',', help_heading = "Benchmarks")]
    batches: Vec<NonZero<usize>>,
    /// Numbers of threads; encoding and decoding use one [default: one for each core]
    #[arg(long, value_delimiter = ',', help_heading = "Benchmarks")]
    threads: Vec<NonZero<usize>>,
    /// An unquantized GGUF model, for `files`, and with --imatrix for `encode`
    #[arg(long, value_name = "FILE", help_heading = "Benchmarks")]
    model: Option<PathBuf>,
    /// The model's importance matrix
    #[arg(long, value_name = "FILE", help_heading = "Benchmarks")]
    imatrix: Option<PathBuf>,
    /// What `files` and `convert` make
    #[arg(long, value_delimiter = ',', default_value = "Q4_K_M", help_heading = "Benchmarks")]
    presets: Vec<Preset>,
    /// A Hugging Face folder, for `convert`
    #[arg(long, value_name = "DIR", help_heading = "Benchmarks")]
    checkpoint: Option<PathBuf>,
    /// llama.cpp's convert_hf_to_gguf.py, for `convert`
    #[arg(long, value_name = "FILE", help_heading = "Benchmarks")]
    converter: Option<PathBuf>,
    /// A Python that can run the converter
    #[arg(long, value_name = "FILE", default_value = "python3", help_heading = "Benchmarks")]
    python: PathBuf,
}

fn shape(text: &str) -> anyhow::Result<[NonZero<usize>; 2]> {
    let (columns, rows) = text.split_once(['x', 'X']).context("a shape is KxN, such as 576x1536")?;
    Ok([rows.parse()?, columns.parse()?])
}

fn or<T>(given: Vec<T>, default: Vec<T>) -> Vec<T> {
    if given.is_empty() { default } else { given }
}

pub fn run(arguments: Arguments, command: PathBuf, out: &mut impl Write) -> anyhow::Result<()> {
    let Arguments { against, only, kernels, formats, model, imatrix, checkpoint, html, .. } = arguments;
    let usual = [Part::Audit, Part::Dispatch, Part::Encode, Part::Decode, Part::Products];
    let (parts, default) =
        (or(only, usual[..if against.is_empty() { 2 } else { 5 }].into()), Options::default());
    let profile = arguments.profile.or_else(Profile::default_path).filter(|_| parts.contains(&Part::Audit));
    profile.iter().try_for_each(|path| Profile::replaceable(path).map(drop))?;
    let mut inputs =
        Vec::from_iter([&model, &imatrix, &arguments.converter, &profile].into_iter().flatten().cloned());
    let files = Files {
        model,
        imatrix,
        checkpoint,
        presets: arguments.presets.iter().map(Preset::to_string).collect(),
        command,
        converter: arguments.converter.map(|script| [arguments.python, script]),
    };
    let (shapes, batches) = (or(arguments.shapes, default.shapes), or(arguments.batches, default.batches));
    let threads = or(arguments.threads, default.threads);
    let options = Options { parts, kernels, formats, timed: true, against, shapes, batches, threads, files };

    let mut registry = Registry::new();
    let steps = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let report = registry.judge_watched(&options, &|step| steps.set_message(printable(step)))?;
    drop(steps);

    // Whatever fails from here on, the rest of the results are not lost.
    let grids = grids::of(&report, &registry);
    let saved = profile.iter().try_for_each(|path| report.profile().save(path));
    inputs.retain(|path| path.exists());
    let drawn = html.iter().try_for_each(|path| page::write(path, &report, &grids, &inputs));
    let mut print = || {
        if arguments.json {
            return output::json(out, &report);
        }
        for grid in &grids {
            writeln!(out, "{}\n", grid.title)?;
            output::table(out, &grid.headings, grid.rows.iter())?;
            writeln!(out)?;
        }
        grids::conclusion(&report).iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        let mut saved = profile.iter().filter(|_| saved.is_ok());
        saved.try_for_each(|path| {
            writeln!(out, "The profile is in {}", printable(&path.display().to_string()))
        })
    };
    let printed = print().and_then(|()| out.flush());
    if let Some(first) = report.broken().next() {
        bail!(
            "{} of a broken promise, first of {}: {}",
            count(report.broken().count(), "verdict"),
            first.kernel,
            first.breaches[0]
        );
    }
    saved.context("the profile was not saved")?;
    drawn?;
    Ok(printed?)
}
