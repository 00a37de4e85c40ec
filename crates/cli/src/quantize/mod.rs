mod arguments;
mod interrupt;

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use blockquant_model::{Plan, Progress, Report};
use indicatif::{ProgressBar, ProgressStyle};

pub use arguments::Arguments;

use crate::output::{self, count, percent, printable, size, table};

#[derive(serde::Serialize)]
struct Outcome {
    dry_run: bool,
    seconds: f64,
    #[serde(flatten)]
    report: Report,
}

pub fn run(arguments: Arguments, matches: &clap::ArgMatches, out: &mut impl Write) -> anyhow::Result<()> {
    let start = Instant::now();
    let (output, options) = arguments.resolve(matches)?;
    let plan = Plan::new(&arguments.input, output.as_deref(), options)?;
    let mut report = plan.report();
    if !arguments.dry_run {
        run_with_progress(&plan, report.totals.weights)?;
    } else if let Err(obstacle) = plan.check_ready() {
        report.notes.push(format!("a real run would fail: {obstacle}"));
    }
    let outcome = Outcome { dry_run: arguments.dry_run, seconds: start.elapsed().as_secs_f64(), report };
    if arguments.json {
        return Ok(output::json(out, &outcome)?);
    }
    if outcome.dry_run {
        list_tensors(out, &outcome.report)?;
    }
    Ok(summarize(out, &outcome)?)
}

fn run_with_progress(plan: &Plan, weights: u64) -> anyhow::Result<()> {
    let progress = std::sync::Arc::new(Progress::default());
    let handle = progress.clone();
    interrupt::on_interrupt(move || handle.cancel())?;

    // The bar draws itself only on a terminal.
    let bar = ProgressBar::new(weights)
        .with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")?);
    let (running, ended) = mpsc::channel::<()>();
    let result = thread::scope(|scope| {
        let (bar, progress) = (&bar, &progress);
        if !bar.is_hidden() {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                    bar.set_position(progress.weights_done());
                }
            });
        }
        let _running = running;
        plan.run(progress)
    });
    bar.finish_and_clear();
    Ok(result?)
}

fn list_tensors(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let rows = report.tensors.iter().map(|tensor| {
        let fallback =
            tensor.fell_back_from.map_or(String::new(), |wanted| format!("; fallback from {wanted}"));
        let (name, shape) = (tensor.name.clone(), format!("{:?}", tensor.shape));
        [
            name,
            shape,
            tensor.source_type.clone(),
            tensor.kind.clone(),
            size(tensor.bytes),
            format!("{}{fallback}", tensor.rule),
        ]
    });
    table(out, ["tensor", "shape", "from", "to", ">size", "rule"], rows)?;
    writeln!(out)
}

fn summarize(out: &mut impl Write, Outcome { dry_run, seconds, report }: &Outcome) -> io::Result<()> {
    output::breakdown(out, &report.totals)?;
    for fallback in &report.fallbacks {
        let (tensors, share) =
            (count(fallback.tensors, "tensor"), percent(fallback.weights, report.totals.weights));
        let (from, to) = (fallback.from, &fallback.to);
        writeln!(
            out,
            "Fallback: {tensors} ({share} of the weights) fell back from {from} to {to} because of the row length"
        )?;
    }
    if report.with_importance > 0 {
        let all = count(report.with_importance + report.without_importance, "tensor");
        writeln!(out, "Imatrix: used for {} of the {all} that can use one", report.with_importance)?;
    }
    for note in &report.notes {
        writeln!(out, "Note: {}", printable(note))?;
    }
    let files = match &report.outputs[..] {
        [first, _, ..] => format!("{} shards from {}", report.outputs.len(), printable(first)),
        only => printable(&only.concat()),
    };
    let (verb, bits) = (if *dry_run { "Would write" } else { "Wrote" }, report.totals.bits_per_weight);
    let (from, to) = (size(report.input_bytes), size(report.output_bytes));
    writeln!(out, "{verb} {files}: {}, {to} from {from}, {bits:.2} bits per weight", report.preset)?;
    if !dry_run {
        writeln!(
            out,
            "Took {seconds:.2} s: {} search, {}, {}",
            report.search,
            count(report.threads, "thread"),
            report.isa
        )?;
    }
    Ok(())
}
