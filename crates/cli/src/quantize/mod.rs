mod arguments;

use std::io::{self, Write};
use std::path::{Path, PathBuf, absolute};
use std::time::Instant;

use anyhow::ensure;
use blockquant_calibrate::prepare;
use blockquant_gguf::Destination;
use blockquant_model::{Plan, Report, check_distinct, text};

pub use arguments::Arguments;

use crate::Job;
use crate::output::{self, count, percent, size, table};

#[derive(serde::Serialize)]
struct Outcome<'a> {
    dry_run: bool,
    /// Why a real run would fail, after a dry one.
    obstacle: Option<&'a str>,
    seconds: f64,
    /// Of all the types together.
    shards_kept: usize,
    /// How many tensors got error feedback, if it was asked for.
    with_feedback: Option<usize>,
    #[serde(flatten)]
    report: &'a Report,
}

fn check_types_file(path: &Path, plan: &Plan) -> anyhow::Result<()> {
    Destination::new(path)?;
    ensure!(plan.options().more_presets.is_empty(), "--save-tensor-types does not work with several types");
    let is_output = plan.outputs().any(|output| absolute(output).ok() == absolute(path).ok());
    ensure!(!is_output, "--save-tensor-types names the output, {}", path.display());
    Ok(())
}

pub fn run(
    arguments: Arguments,
    matches: &clap::ArgMatches,
    job: &Job,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let (start, dry_run) = (Instant::now(), arguments.dry_run);
    let (output, mut options) = arguments.resolve(matches)?;
    options.on_download = job.downloads();
    let (refinements, types_file) = (arguments.refinements(), &arguments.save_tensor_types);
    let plan = Plan::new(&arguments.input, output.as_deref(), options)?;
    types_file.iter().try_for_each(|path| check_types_file(path, &plan))?;
    if !arguments.tensor_type_file.is_empty() {
        let outputs = plan.outputs().map(PathBuf::from);
        // A pipe has been read by now, and opening it again would wait.
        let files = arguments.tensor_type_file.iter().filter(|file| file.is_file());
        check_distinct(outputs.chain(types_file.clone()), files.map(AsRef::as_ref))?;
    }
    let prepared = prepare(plan, &refinements, job.start()?)?;
    let plan = &prepared.plan;
    let mut reports = plan.reports();
    if let Some(path) = types_file {
        text::publish(path, prepared.tensor_types(), &prepared.inputs)?;
    }
    if let [first, ..] = &prepared.without_feedback[..] {
        let tensors = count(prepared.without_feedback.len(), "tensor");
        reports[0].notes.push(format!(
            "{tensors}, such as {first}, got no error feedback, and only an imatrix entry if there is one"
        ));
    }
    let shards_kept = if dry_run { 0 } else { job.write(plan, reports[0].totals.weights)? };
    let obstacle = dry_run.then(|| plan.check_ready().err()).flatten().map(|error| error.to_string());
    reports[0].notes.extend(obstacle.iter().map(|obstacle| format!("a real run would fail: {obstacle}")));
    let seconds = start.elapsed().as_secs_f64();
    if arguments.json {
        return Ok(match &Vec::from_iter(reports.iter().map(|report| Outcome {
            dry_run,
            obstacle: obstacle.as_deref(),
            seconds,
            shards_kept,
            with_feedback: prepared.with_feedback,
            report,
        }))[..]
        {
            [only] => output::json(out, only),
            all => output::json(out, &all),
        }?);
    }
    for (index, report) in reports.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        if dry_run {
            list_tensors(out, report)?;
        }
        summarize(out, report, dry_run)?;
    }
    if let Some(tensors) = prepared.with_feedback {
        writeln!(out, "Error feedback: {}", count(tensors, "tensor"))?;
    }
    if shards_kept > 0 {
        writeln!(out, "Kept {} that an earlier run had finished", count(shards_kept, "shard"))?;
    }
    if !dry_run {
        let Report { search, threads, isa, .. } = reports[0];
        writeln!(out, "Took {seconds:.2} s: {search} search, {}, {isa}", count(threads, "thread"))?;
    }
    Ok(())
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

fn summarize(out: &mut impl Write, report: &Report, dry_run: bool) -> io::Result<()> {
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
    output::notes(out, &report.notes)?;
    output::written(out, if dry_run { "Would write" } else { "Wrote" }, report, "shards")
}
