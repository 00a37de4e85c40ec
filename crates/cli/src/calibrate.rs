use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use blockquant_calibrate::Text;

use crate::Job;
use crate::output::{self, count, printable, table};

/// Run a model on text, and write an importance matrix as llama-imatrix does
#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file or first shard, a Hugging Face folder, or hf:OWNER/NAME
    model: PathBuf,
    #[command(flatten)]
    text: TextArguments,
    /// The importance matrix
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also record the output head, or the embedding if it is the head
    #[arg(long)]
    process_output: bool,
    /// Print JSON, with the tokens that each expert met
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct TextArguments {
    /// A UTF-8 file
    #[arg(long, short = 'f', value_name = "FILE")]
    text: PathBuf,
    /// The most chunks to take from its start [default: all]
    #[arg(long)]
    chunks: Option<NonZeroUsize>,
    /// The tokens in a chunk
    #[arg(long, short, default_value_t = 512)]
    ctx: usize,
    /// Whether activations are rounded, as in llama.cpp, or not
    #[arg(long, value_name = "int8|f32", default_value = "int8")]
    activations: blockquant::Route,
    /// How many threads work [default: one for each processor]
    #[arg(long, short)]
    threads: Option<NonZeroUsize>,
}

impl TextArguments {
    pub fn resolve(self, job: &Job) -> Text {
        let mut text = Text::new(self.text);
        (text.chunks, text.context, text.threads) = (self.chunks, self.ctx, self.threads);
        (text.exact, text.on_download) = (self.activations == blockquant::Route::F32, job.downloads());
        text
    }
}

pub fn run(arguments: Arguments, job: &Job, out: &mut impl Write) -> anyhow::Result<()> {
    let Arguments { model, text, output, process_output, json } = arguments;
    let found =
        blockquant_calibrate::calibrate(&model, &text.resolve(job), &output, process_output, job.start()?)?;
    if json {
        return Ok(output::json(out, &found)?);
    }
    let with_experts = Vec::from_iter(found.entries.iter().filter(|entry| entry.counts.len() > 1));
    let rows = with_experts.iter().map(|entry| {
        let (used, fewest) = (
            entry.counts.iter().filter(|&&count| count > 0).count(),
            entry.counts.iter().min().unwrap_or(&0),
        );
        [entry.tensor.clone(), format!("{used} of {}", entry.counts.len()), fewest.to_string()]
    });
    if !with_experts.is_empty() {
        table(out, ["tensor", ">experts reached", ">fewest tokens"], rows)?;
    }
    let matrices = || found.entries.iter().flat_map(|entry| &entry.counts);
    let (reached, all) = (matrices().filter(|&&count| count > 0).count(), matrices().count());
    let (path, tensors) = (printable(&output.display().to_string()), count(found.entries.len(), "tensor"));
    let (chunks, tokens) = (count(found.chunks, "chunk"), found.tokens);
    Ok(writeln!(
        out,
        "Wrote {path}: {tensors} from {chunks}, {tokens} tokens, which reached {reached} of {all} matrices"
    )?)
}
