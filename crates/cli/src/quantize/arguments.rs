//! llama-quantize's command line.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, bail};
use blockquant::{Format, Search};
use blockquant_calibrate::{Refinements, Size, Text};
use blockquant_model::{Error, KeyOverride, Options, Preset, Shard, TypeOverride, parse_tensor_type};
use clap::ArgMatches;

/// Quantize a model; takes llama-quantize's arguments
#[derive(clap::Args)]
#[command(
    override_usage = "blockquant quantize [FLAGS] INPUT [OUTPUT] TYPE [THREADS]",
    after_help = types_help(),
    args_override_self = true
)]
pub struct Arguments {
    /// A GGUF file or first shard, a Hugging Face folder, or hf:OWNER/NAME[@REVISION]
    pub input: PathBuf,
    /// The output (default: ggml-model-TYPE.gguf beside INPUT), the type or several with commas, and
    /// the number of threads
    #[arg(value_name = "[OUTPUT] TYPE [THREADS]", required = true, allow_negative_numbers = true)]
    rest: Vec<OsString>,

    /// How scales are found: quick, ggml (llama-quantize's bytes) or best
    #[arg(long, default_value_t)]
    search: Search,
    /// An importance matrix, as GGUF or in the legacy form
    #[arg(long, value_name = "FILE")]
    imatrix: Option<PathBuf>,
    /// Run the model on this text, and encode with error feedback; in place of --imatrix
    #[arg(long, value_name = "TEXT")]
    calibrate: Option<PathBuf>,
    /// How many chunks of that text to take, evenly from all of it [default: 16,384 tokens' worth]
    #[arg(long, requires = "calibrate")]
    chunks: Option<NonZeroUsize>,
    /// The tokens in a chunk [default: 512]
    #[arg(long, requires = "calibrate")]
    ctx: Option<usize>,
    /// Choose each tensor's type for the least damage within this size, such as 1.2G or 4.5bpw
    #[arg(long, value_name = "SIZE", value_parser = parse_target)]
    target_size: Option<Size>,
    /// Write each tensor's type to this file, for --tensor-type-file here or in llama-quantize
    #[arg(long, value_name = "FILE")]
    pub save_tensor_types: Option<PathBuf>,
    /// Use only the imatrix entries whose names contain this; repeatable
    #[arg(long, value_name = "TEXT")]
    include_weights: Vec<String>,
    /// Do not use the imatrix entries whose names contain this; repeatable
    #[arg(long, value_name = "TEXT")]
    exclude_weights: Vec<String>,
    /// Permit changing tensors that are already quantized
    #[arg(long)]
    allow_requantize: bool,
    /// Copy output.weight unchanged
    #[arg(long)]
    leave_output_tensor: bool,
    /// Use the base type instead of the mixture, and accept any architecture
    #[arg(long)]
    pure: bool,
    /// The type of the output head
    #[arg(long, value_name = "TYPE", value_parser = parse_tensor_type)]
    output_tensor_type: Option<Format>,
    /// The type of the token embedding
    #[arg(long, value_name = "TYPE", value_parser = parse_tensor_type)]
    token_embedding_type: Option<Format>,
    /// The type of the tensors whose names match; repeatable, and the first match wins
    #[arg(long, value_name = "REGEX=TYPE")]
    tensor_type: Vec<TypeOverride>,
    /// A file of REGEX=TYPE entries, separated by white space; repeatable
    #[arg(long, value_name = "FILE")]
    pub tensor_type_file: Vec<PathBuf>,
    /// Drop these layers and renumber the rest
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    prune_layers: Vec<u32>,
    /// Set a metadata key, with the type int, float, bool or str; repeatable
    #[arg(long, value_name = "KEY=TYPE:VALUE")]
    override_kv: Vec<KeyOverride>,
    /// Write the same shards as the input has, instead of one file
    #[arg(long)]
    keep_split: bool,
    /// Write shards of at most this size, such as 48G, and keep those that an earlier run finished
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    split_max_size: Option<u64>,
    /// Write only shard I of N, from 1; the others can be made elsewhere at the same time
    #[arg(long, value_name = "I/N", conflicts_with = "save_tensor_types")]
    shard: Option<Shard>,
    /// Cap the tensor data in memory
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    max_buffer_size: Option<u32>,
    /// Show each tensor's type and the rule that chose it, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

fn types_help() -> String {
    let names = Vec::from_iter(Preset::ALL.iter().map(|preset| preset.name())).join(", ");
    format!(
        "Types, in any letter case or by llama.cpp's file type number:\n  {names}\n  Q3_K, Q4_K and Q5_K stand for their _M forms.\n  For several, put {{type}} in OUTPUT."
    )
}

impl Arguments {
    /// The output, if one was named, and the options.
    pub fn resolve(&self, matches: &ArgMatches) -> anyhow::Result<(Option<PathBuf>, Options)> {
        let (output, preset, threads) = match &self.rest[..] {
            [preset] => (None, preset, None),
            [preset, threads] if is_meant_as_type(preset) => (None, preset, Some(threads)),
            [output, preset] => (Some(output), preset, None),
            [output, preset, threads] => (Some(output), preset, Some(threads)),
            _ => bail!("too many arguments; the form is INPUT [OUTPUT] TYPE [THREADS]"),
        };
        let presets = preset
            .to_string_lossy()
            .split(',')
            .map(|name| name.trim().parse())
            .collect::<Result<Vec<_>, _>>()?;
        let mut options = Options::new(presets[0]);
        options.more_presets = presets[1..].into();
        options.split_max_size = self.split_max_size;
        options.shard = self.shard;
        options.threads = threads.map(|threads| parse_threads(threads)).transpose()?.flatten();
        options.search = self.search;
        options.imatrix = self.imatrix.clone();
        options.include_weights = self.include_weights.clone();
        options.exclude_weights = self.exclude_weights.clone();
        options.allow_requantize = self.allow_requantize;
        options.leave_output_tensor = self.leave_output_tensor;
        options.pure = self.pure;
        options.output_tensor_type = self.output_tensor_type;
        options.token_embedding_type = self.token_embedding_type;
        options.tensor_types = self.type_overrides(matches)?;
        options.prune_layers = self.prune_layers.clone();
        options.override_kv = self.override_kv.clone();
        options.keep_split = self.keep_split;
        options.max_buffer_size = self.max_buffer_size.map(|mebibytes| u64::from(mebibytes) << 20);
        Ok((output.map(PathBuf::from), options))
    }

    pub fn refinements(&self) -> Refinements {
        let mut refinements = Refinements::default();
        (refinements.size, refinements.dry_run) = (self.target_size, self.dry_run);
        refinements.text = self.calibrate.clone().map(|path| {
            let mut text = Text::new(path);
            (text.chunks, text.context) = (self.chunks, self.ctx.unwrap_or(text.context));
            text
        });
        refinements
    }

    /// The overrides from both flags, in the order in which they were typed.
    fn type_overrides(&self, matches: &ArgMatches) -> Result<Vec<TypeOverride>, Error> {
        let positions =
            |flag| matches.subcommand().and_then(|(_, own)| own.indices_of(flag)).into_iter().flatten();
        let mut entries = Vec::from_iter(positions("tensor_type").zip(self.tensor_type.iter().cloned()));
        for (position, path) in positions("tensor_type_file").zip(&self.tensor_type_file) {
            entries.extend(TypeOverride::read_file(path)?.into_iter().map(|entry| (position, entry)));
        }
        entries.sort_by_key(|&(position, _)| position);
        Ok(entries.into_iter().map(|(_, entry)| entry).collect())
    }
}

/// A misspelt type counts too. Otherwise `Q4_K_X 8` would write a file named `Q4_K_X` of file type 8.
fn is_meant_as_type(argument: &OsStr) -> bool {
    argument.to_string_lossy().to_ascii_uppercase().split(',').all(is_meant_as_one_type)
}

fn is_meant_as_one_type(text: &str) -> bool {
    let family = ["Q", "IQ", "TQ", "F", "FP", "BF", "MXFP", "NVFP"]
        .iter()
        .any(|family| text.strip_prefix(family).is_some_and(|rest| rest.starts_with(char::is_numeric)));
    (family && !text.contains(['.', '/', '\\', '-'])) || text.parse::<Preset>().is_ok()
}

fn parse_target(text: &str) -> anyhow::Result<Size> {
    let Some(bits) = text.to_ascii_lowercase().strip_suffix("bpw").map(|bits| bits.trim().parse::<f64>())
    else {
        return parse_size(text).map(Size::Bytes);
    };
    bits.ok()
        .filter(|bits| bits.is_finite() && *bits > 0.0)
        .map(Size::BitsPerWeight)
        .context("bits per weight are a number above 0")
}

fn parse_size(text: &str) -> anyhow::Result<u64> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes > 0);
    size.context("a size is a number of bytes above 0, with an optional unit such as M, G or GiB")
}

/// As in llama-quantize, zero or less means one for each processor.
fn parse_threads(argument: &OsStr) -> anyhow::Result<Option<NonZeroUsize>> {
    let count: isize = argument
        .to_string_lossy()
        .parse()
        .ok()
        .with_context(|| format!("THREADS must be a number, not {argument:?}"))?;
    Ok(NonZeroUsize::new(count.max(0) as usize))
}
