use std::io::Write;
use std::path::PathBuf;

use blockquant_model::{CompareOptions, Distance, TensorDistance};

use crate::Job;
use crate::output::{self, table};

/// Show how far each tensor of one model is from that of another, worst first
#[derive(clap::Args)]
pub struct Arguments {
    /// The model that counts as right: a GGUF file or first shard, a Hugging Face folder, or hf:OWNER/NAME
    base: PathBuf,
    /// The model to judge
    other: PathBuf,
    /// An importance matrix, for the weighted error
    #[arg(long, value_name = "FILE")]
    imatrix: Option<PathBuf>,
    /// Also write a page with a heat map and the sizes
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How many threads work [default: one for each processor]
    #[arg(long, short)]
    threads: Option<std::num::NonZeroUsize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, job: &Job, out: &mut impl Write) -> anyhow::Result<()> {
    let mut options = CompareOptions::default();
    (options.imatrix, options.on_download) = (arguments.imatrix, job.downloads());
    options.threads = arguments.threads;
    let found = blockquant_model::compare(&arguments.base, &arguments.other, &options)?;
    if let Some(path) = &arguments.html {
        job.start()?;
        found.write_html(path)?;
    }
    if arguments.json {
        return Ok(output::json(out, &found)?);
    }
    let row = |name: &str, from: &str, to: &str, distance: &Distance| {
        let percent = |share: f64| format!("{:.3}%", 100.0 * share);
        let (largest, weighted) =
            (format!("{:.3e}", distance.max_error), distance.weighted_error.map_or("-".into(), percent));
        [name.into(), from.into(), to.into(), percent(distance.relative_rmse), largest, weighted]
    };
    let rows = found
        .tensors
        .iter()
        .map(|TensorDistance { name, base_type, kind, distance, .. }| row(name, base_type, kind, distance));
    let headings = ["tensor", "base", "other", ">relative RMSE", ">maximum", ">weighted"];
    table(out, headings, rows.chain([row("(all)", "", "", &found.overall)]))?;
    Ok(output::notes(out, &found.notes)?)
}
