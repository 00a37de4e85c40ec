use std::io::Write;
use std::path::PathBuf;

use blockquant::Format;
use blockquant_model::{Dequantization, Plan};

use crate::{Job, output};

/// Write a model's tensors as floats, with GGUF's names and row order
#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file or first shard, a Hugging Face folder, or hf:OWNER/NAME
    input: PathBuf,
    /// A .gguf, .safetensors or .npy file; {tensor} in the name of a .npy file stands for each tensor's
    output: PathBuf,
    /// f32, f16 or bf16
    #[arg(long = "type", value_name = "TYPE", default_value = "f32")]
    format: Format,
    /// Write only the tensors whose whole name matches; repeatable
    #[arg(long, value_name = "REGEX")]
    tensor: Vec<String>,
    /// How many threads work [default: one for each processor]
    #[arg(long, short)]
    threads: Option<std::num::NonZeroUsize>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, job: &Job, out: &mut impl Write) -> anyhow::Result<()> {
    let mut wanted = Dequantization::default();
    (wanted.format, wanted.tensors, wanted.on_download) =
        (arguments.format, arguments.tensor, job.downloads());
    wanted.threads = arguments.threads;
    let plan = Plan::dequantize(&arguments.input, &arguments.output, &wanted)?;
    let report = plan.report();
    job.write(&plan, report.totals.weights)?;
    if arguments.json {
        return Ok(output::json(out, &report)?);
    }
    output::breakdown(out, &report.totals)?;
    output::notes(out, &report.notes)?;
    Ok(output::written(out, "Wrote", &report, "files")?)
}
