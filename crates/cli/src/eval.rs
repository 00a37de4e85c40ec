use std::io::Write;
use std::path::{Path, PathBuf};

use blockquant_calibrate::{Divergence, Evaluation, Score};
use blockquant_model::page::{self, escape};

use crate::Job;
use crate::calibrate::TextArguments;
use crate::output::{self, count, size, table};

/// Measure the perplexity of models on a text, and their KL divergence from the first
#[derive(clap::Args)]
pub struct Arguments {
    /// The model that counts as right, and then any others: GGUF files, Hugging Face folders or hf:OWNER/NAME
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    #[command(flatten)]
    text: TextArguments,
    /// Also write a page that plots KL divergence against size
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const HEADINGS: [&str; 7] =
    ["model", ">size", ">perplexity", ">KL divergence", ">median", ">99%", ">same top token"];

fn row(score: &Score) -> [String; 7] {
    let of = |cell: fn(Divergence) -> String| score.divergence.map_or("-".into(), cell);
    [
        score.path.clone(),
        size(score.bytes),
        format!("{:.4} ± {:.4}", score.perplexity, score.perplexity_error),
        of(|found| format!("{:.6} ± {:.6}", found.mean, found.standard_error)),
        of(|found| format!("{:.6}", found.median)),
        of(|found| format!("{:.6}", found.p99)),
        of(|found| format!("{:.2}%", 100.0 * found.top_token_agreement)),
    ]
}

pub fn run(arguments: Arguments, job: &Job, out: &mut impl Write) -> anyhow::Result<()> {
    let text = arguments.text.resolve(job);
    arguments.html.iter().try_for_each(|path| blockquant_gguf::Destination::new(path).map(drop))?;
    let found = blockquant_calibrate::evaluate(&arguments.models, &text, job.start()?)?;
    let scope = format!("{} of {} were scored", count(found.tokens, "token"), count(found.chunks, "chunk"));
    if let Some(path) = &arguments.html {
        let body = format!(
            "<p>{scope}.</p>\n{}{}",
            plot(&found),
            page::table(&HEADINGS, found.models.iter().map(row))
        );
        page::write(path, &format!("KL divergence from {}", name(&found.models[0])), &body, &found.inputs)?;
    }
    if arguments.json {
        return Ok(output::json(out, &found)?);
    }
    table(out, HEADINGS, found.models.iter().map(row))?;
    Ok(writeln!(out, "{scope}")?)
}

fn name(score: &Score) -> String {
    Path::new(&score.path).file_name().map_or(score.path.clone(), |name| name.to_string_lossy().into())
}

/// The divergence is on a logarithmic scale, so a model that equals the base is left out.
fn plot(found: &Evaluation) -> String {
    let points = found
        .models
        .iter()
        .filter_map(|score| Some((score, score.bytes as f64 / 1_048_576.0, score.divergence?)));
    let points = Vec::from_iter(points.filter(|point| point.2.mean > 0.0));
    let range = |values: &mut dyn Iterator<Item = f64>| {
        values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
    };
    let (sizes, powers) = (
        range(&mut points.iter().map(|point| point.1)),
        range(&mut points.iter().map(|point| point.2.mean.log10())),
    );
    if points.is_empty() {
        return String::new();
    }
    let (left, right, bottom, top) = (0.95 * sizes.0, 1.05 * sizes.1, powers.0 - 0.2, powers.1 + 0.2);
    let x = |size: f64| 70.0 + 640.0 * (size - left) / (right - left);
    let y = |divergence: f64| 330.0 - 320.0 * (divergence.log10().max(bottom) - bottom) / (top - bottom);
    let mut shapes = String::new();
    for divergence in (-12..3)
        .flat_map(|power| [1.0, 2.0, 5.0].map(|digit| format!("{digit}e{power}").parse().unwrap_or(0f64)))
    {
        if (bottom..top).contains(&divergence.log10()) {
            let y = y(divergence);
            shapes += &format!(
                "<path class=rule d=\"M70 {y:.0}H710\"/><text x=62 y={y:.0} dy=4 text-anchor=end>{divergence}</text>"
            );
        }
    }
    for size in (0..=4).map(|quarter| left + (right - left) * f64::from(quarter) / 4.0) {
        shapes +=
            &format!("<text x={:.0} y=350 text-anchor=middle>{} MiB</text>", x(size), output::number(size));
    }
    for (score, size, Divergence { mean, standard_error, .. }) in points {
        let (x, [low, middle, high], name) =
            (x(size), [mean - standard_error, mean, mean + standard_error].map(y), escape(&name(score)));
        shapes += &format!(
            "<path d=\"M{x:.1} {low:.1}V{high:.1}\"/><circle cx={x:.1} cy={middle:.1} r=\"4\"/><text x={x:.0} y={middle:.0} dx=8 dy=-6>{name}</text>\n"
        );
    }
    format!(
        "<svg class=plot viewBox=\"0 0 860 360\" role=img aria-label=\"KL divergence against size\">{shapes}</svg>\n"
    )
}
