//! Times a command as a user runs it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use wait4::Wait4;

pub struct Run {
    pub seconds: f64,
    pub peak_bytes: u64,
}

/// The fastest of three runs, or of fewer once they have taken 15 seconds.
pub fn fastest(command: &mut Command, inputs: &[PathBuf], outputs: &[PathBuf]) -> anyhow::Result<Run> {
    let mut runs: Vec<Run> = Vec::new();
    while runs.len() < 3 && runs.iter().map(|run| run.seconds).sum::<f64>() < 15.0 {
        runs.push(time(command, inputs, outputs).with_context(|| format!("{command:?}"))?);
    }
    runs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).context("nothing was timed")
}

/// Each run starts alike: no old output, a cached input, and no earlier run's data still to be written.
fn time(command: &mut Command, inputs: &[PathBuf], outputs: &[PathBuf]) -> anyhow::Result<Run> {
    outputs.iter().filter(|output| output.exists()).try_for_each(fs::remove_file)?;
    inputs.iter().try_for_each(|input| io::copy(&mut File::open(input)?, &mut io::sink()).map(drop))?;
    let start = Instant::now();
    let ended = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?.wait4()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(ended.status.success(), "{}", ended.status);
    outputs.iter().try_for_each(|output| File::open(output)?.sync_all())?;
    Ok(Run { seconds, peak_bytes: ended.rusage.maxrss })
}
