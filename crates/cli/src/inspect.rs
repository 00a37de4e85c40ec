use std::io::Write;
use std::path::PathBuf;

use blockquant_gguf::Value;

use crate::output::{self, count, size, table};

/// List a GGUF file's metadata and tensors, and its size by type
#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file; a first shard stands for the whole model
    file: PathBuf,
    /// Print JSON, with every value in full
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    let found = blockquant_model::inspect(&arguments.file)?;
    if arguments.json {
        return Ok(output::json(out, &found)?);
    }
    let files =
        found.files.iter().map(|file| [file.path.clone(), file.version.to_string(), size(file.bytes)]);
    table(out, ["file", ">version", ">size"], files)?;
    writeln!(out)?;
    table(
        out,
        ["key", "type", "value"],
        found.metadata.iter().map(|(key, value)| describe(key.to_string(), value)),
    )?;
    writeln!(out)?;
    let tensors = found.tensors.iter();
    let tensors = tensors.map(|tensor| {
        [tensor.name.clone(), format!("{:?}", tensor.shape), tensor.kind.clone(), size(tensor.bytes)]
    });
    table(out, ["tensor", "shape", "type", ">size"], tensors)?;
    writeln!(out)?;
    let totals = &found.totals;
    output::breakdown(out, totals)?;
    let (tensors, bytes) = (count(found.tensors.len(), "tensor"), size(totals.tensor_bytes));
    writeln!(
        out,
        "{tensors}, {} weights, {bytes}, {:.2} bits per weight",
        totals.weights, totals.bits_per_weight
    )?;
    Ok(())
}

const LONGEST: usize = 80;

fn shortened(mut text: String, longest: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(longest) {
        text.replace_range(end.., "...");
    }
    text
}

fn describe(key: String, value: &Value) -> [String; 3] {
    let (kind, text) = match value {
        Value::Array(array) => {
            let elements = Vec::from_iter(array.iter().take(LONGEST).map(|element| element.to_string()));
            (value.to_string(), format!("[{}]", elements.join(", ")))
        }
        _ => (value.kind().name().into(), value.to_string()),
    };
    [shortened(key, 4 * LONGEST), kind, shortened(text, LONGEST)]
}
