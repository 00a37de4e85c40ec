//! The `blockquant` command: arguments in, results out.

mod calibrate;
mod compare;
mod contracts;
mod dequantize;
mod eval;
mod inspect;
mod interrupt;
mod judge;
mod output;
mod progress;
mod quantize;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use blockquant_model::Error::Cancelled;
use clap::Parser;

/// Fast, accurate GGUF quantization.
#[derive(Parser)]
#[command(name = "blockquant", version)]
enum Command {
    Quantize(Box<quantize::Arguments>),
    Dequantize(dequantize::Arguments),
    Calibrate(calibrate::Arguments),
    Eval(eval::Arguments),
    Compare(compare::Arguments),
    Inspect(inspect::Arguments),
    #[command(subcommand)]
    Contracts(contracts::Arguments),
    Judge(Box<judge::Arguments>),
}

fn main() -> ExitCode {
    let matches = match <Command as clap::CommandFactory>::command().try_get_matches() {
        Ok(matches) => matches,
        Err(usage) => {
            // There is nowhere to report a failure to print.
            let _ = usage.print();
            return ExitCode::from(u8::from(usage.use_stderr()));
        }
    };
    let Err(error) = run(&matches) else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        // The reader, such as `head`, has seen all that it wants.
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
    let interrupted = matches!(error.downcast_ref(), Some(Cancelled))
        || matches!(error.downcast_ref(), Some(blockquant_calibrate::Error::Model(Cancelled)));
    ExitCode::from(if interrupted { 130 } else { 1 })
}

fn run(matches: &clap::ArgMatches) -> anyhow::Result<()> {
    blockquant::Isa::from_env().map_err(|cause| anyhow::anyhow!("BLOCKQUANT_ISA: {cause}"))?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    match clap::FromArgMatches::from_arg_matches(matches)? {
        Command::Quantize(arguments) => quantize::run(*arguments, matches, &mut out)?,
        Command::Dequantize(arguments) => dequantize::run(arguments, &mut out)?,
        Command::Calibrate(arguments) => calibrate::run(arguments, &mut out)?,
        Command::Eval(arguments) => eval::run(arguments, &mut out)?,
        Command::Compare(arguments) => compare::run(arguments, &mut out)?,
        Command::Inspect(arguments) => inspect::run(arguments, &mut out)?,
        Command::Contracts(arguments) => contracts::run(arguments, &mut out)?,
        Command::Judge(arguments) => judge::run(*arguments, &mut out)?,
    }
    Ok(out.flush()?)
}
