//! The `blockquant` command: arguments in, results out. It is a library so that the Python package is the same program.

mod calibrate;
mod compare;
mod contracts;
mod dequantize;
mod eval;
mod inspect;
mod interrupt;
mod job;
mod judge;
mod output;
mod progress;
mod quantize;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};

use blockquant_model::Error::Cancelled;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
pub use job::{Job, Stage};

/// The exit status after Ctrl-C.
const INTERRUPTED: u8 = 130;

/// Fast, accurate GGUF quantization.
#[derive(Parser)]
#[command(name = "blockquant", bin_name = "blockquant", version)]
enum Command {
    #[command(flatten)]
    Model(ModelCommand),
    Inspect(inspect::Arguments),
    #[command(subcommand)]
    Contracts(contracts::Arguments),
    Judge(Box<judge::Arguments>),
}

// Those that go through a model's weights, as a `Job`.
#[derive(Parser)]
#[command(name = "blockquant")]
enum ModelCommand {
    Quantize(Box<quantize::Arguments>),
    Dequantize(dequantize::Arguments),
    Calibrate(calibrate::Arguments),
    Eval(eval::Arguments),
    Compare(compare::Arguments),
}

impl ModelCommand {
    fn run(self, matches: &ArgMatches, job: &Job) -> anyhow::Result<Vec<u8>> {
        let mut out = Vec::new();
        match self {
            Self::Quantize(arguments) => quantize::run(*arguments, matches, job, &mut out)?,
            Self::Dequantize(arguments) => dequantize::run(arguments, job, &mut out)?,
            Self::Calibrate(arguments) => calibrate::run(arguments, job, &mut out)?,
            Self::Eval(arguments) => eval::run(arguments, job, &mut out)?,
            Self::Compare(arguments) => compare::run(arguments, job, &mut out)?,
        }
        Ok(out)
    }
}

/// Runs `quantize`, `dequantize`, `calibrate`, `eval` or `compare`, whose name is the first argument, and returns
/// what it would print. It leaves the terminal and the signals alone.
pub fn run(arguments: Vec<OsString>, job: &Job) -> anyhow::Result<Vec<u8>> {
    check_environment()?;
    let matches = ModelCommand::command().no_binary_name(true).try_get_matches_from(arguments)?;
    ModelCommand::from_arg_matches(&matches)?.run(&matches, job)
}

/// The whole program, once in a process. The first argument is the path that starts it; the result is its exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let matches = match Command::command().try_get_matches_from(&arguments) {
        Ok(matches) => matches,
        Err(usage) => {
            // There is nowhere to report a failure to print.
            let _ = usage.print();
            return u8::from(usage.use_stderr());
        }
    };
    let Err(error) = dispatch(&arguments[0], &matches) else { return 0 };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        // The reader, such as `head`, has seen all that it wants.
        return 0;
    }
    let _ = writeln!(io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
    let interrupted = matches!(error.downcast_ref(), Some(Cancelled))
        || matches!(error.downcast_ref(), Some(blockquant_calibrate::Error::Model(Cancelled)));
    if interrupted { INTERRUPTED } else { 1 }
}

fn check_environment() -> anyhow::Result<()> {
    blockquant::Isa::from_env().map(drop).map_err(|cause| anyhow::anyhow!("BLOCKQUANT_ISA: {cause}"))
}

fn dispatch(program: &OsString, matches: &ArgMatches) -> anyhow::Result<()> {
    check_environment()?;
    interrupt::survive_size_limit();
    let mut out = io::BufWriter::new(io::stdout().lock());
    match Command::from_arg_matches(matches)? {
        Command::Model(command) => out.write_all(&progress::watch(|job| command.run(matches, job))?)?,
        Command::Inspect(arguments) => inspect::run(arguments, &mut out)?,
        Command::Contracts(arguments) => contracts::run(arguments, &mut out)?,
        Command::Judge(arguments) => judge::run(*arguments, program.into(), &mut out)?,
    }
    Ok(out.flush()?)
}
