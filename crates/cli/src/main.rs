//! The `blockquant` command.

use std::env;

fn main() -> std::process::ExitCode {
    let program = env::current_exe().map_or("blockquant".into(), Into::into);
    blockquant_cli::main(Vec::from_iter([program].into_iter().chain(env::args_os().skip(1)))).into()
}
