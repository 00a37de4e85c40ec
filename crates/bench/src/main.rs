//! Times blockquant beside a natively built llama.cpp, on real weights, and prints the ratios.

mod convert;
mod copy;
mod decode;
mod encode;
mod files;
mod ggml;
mod limits;
mod matmul;
mod process;
mod sample;
mod timing;

use std::path::PathBuf;

use blockquant::Isa;
use clap::{Args, Parser, Subcommand, ValueEnum};

/// Time blockquant beside llama.cpp, and print the ratios as Markdown tables
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct Command {
    #[command(subcommand)]
    other: Option<Other>,
    #[command(flatten)]
    model: Option<Arguments>,
}

#[derive(Subcommand)]
enum Other {
    /// Time the way from a Hugging Face folder to finished files
    Convert(convert::Arguments),
    /// Time quantized products, in billions of operations a second
    Matmul(matmul::Arguments),
    /// Time indexed, dense and single-row products
    Products {
        /// The number of threads
        #[arg(long, default_value_t = 2)]
        threads: usize,
    },
    /// Time transpositions and permutations
    Copy {
        /// Numbers of threads
        #[arg(long, value_delimiter = ',', default_value = "1,2")]
        threads: Vec<usize>,
    },
}

#[derive(Args)]
struct Arguments {
    /// llama.cpp's build/bin folder, with llama-quantize and the ggml-base library
    llama_cpp: PathBuf,
    /// An unquantized GGUF model whose rows divide by 256
    model: PathBuf,
    /// An importance matrix for the model
    imatrix: PathBuf,
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "encode,decode,files")]
    only: Vec<Part>,
    /// The presets for whole files; by default, every quantized one
    #[arg(long, value_delimiter = ',')]
    presets: Vec<blockquant_model::Preset>,
    /// Threads for whole files; kernels are timed on one
    #[arg(long, default_value_t = 2)]
    threads: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Encode,
    Decode,
    Files,
}

fn main() -> anyhow::Result<()> {
    let command = Command::parse();
    println!("Instruction set: {}", Isa::from_env()?);
    match command.other {
        Some(Other::Convert(arguments)) => convert::run(&arguments),
        Some(Other::Matmul(arguments)) => matmul::run(&arguments),
        Some(Other::Products { threads }) => matmul::others::run(threads),
        Some(Other::Copy { threads }) => copy::run(&threads),
        None => quantization(command.model.expect("clap requires a model or a subcommand")),
    }
}

fn quantization(arguments: Arguments) -> anyhow::Result<()> {
    // Files go first: a child's peak memory starts from that of this process.
    if arguments.only.contains(&Part::Files) {
        files::run(&arguments)?;
    }
    let ggml = ggml::Ggml::load(&arguments.llama_cpp)?;
    let samples = sample::take(&arguments.model, &arguments.imatrix)?;
    if arguments.only.contains(&Part::Encode) {
        encode::run(&ggml, &samples)?;
    }
    if arguments.only.contains(&Part::Decode) {
        decode::run(&ggml, &samples)?;
    }
    Ok(())
}
