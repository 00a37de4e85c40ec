//! Whole files: both commands as a user runs them, with the input in the page cache.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use blockquant_model::Preset;
use wait4::Wait4;

use crate::Arguments;

struct Run {
    seconds: f64,
    peak_bytes: u64,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let ours = std::env::current_exe()?.with_file_name("blockquant");
    let peer = arguments.llama_cpp.join("llama-quantize");
    let folder = tempfile::tempdir()?;
    let (our_file, peer_file) = (folder.path().join("ours.gguf"), folder.path().join("peer.gguf"));
    let quantized = Preset::ALL.iter().copied().filter(|preset| preset.name().starts_with('Q'));
    let presets = if arguments.presets.is_empty() { quantized.collect() } else { arguments.presets.clone() };

    println!("\nWhole files on {} threads, in seconds:\n", arguments.threads);
    println!("| Preset | Imatrix | llama-quantize | `best` | `ggml` | Same bytes | Peak MB, theirs | Ours |");
    println!("|---|---|---|---|---|---|---|---|");
    for preset in presets {
        // Q2_K_S cannot be made without an imatrix, and Q8_0 makes no use of one.
        let cases = [(false, preset.name() != "Q2_K_S"), (true, preset.name() != "Q8_0")];
        for (weighted, _) in cases.into_iter().filter(|&(_, applies)| applies) {
            let quantize = |program: &Path, flags: &[&str], output: &Path| {
                let mut command = Command::new(program);
                command
                    .args(flags)
                    .args([OsStr::new("--imatrix"), arguments.imatrix.as_ref()].iter().filter(|_| weighted));
                command
                    .args([&arguments.model, output])
                    .args([preset.to_string(), arguments.threads.to_string()]);
                fastest(&mut command, &arguments.model, output).with_context(|| format!("{command:?}"))
            };
            let best = quantize(&ours, &["quantize"], &our_file)?;
            let exact = quantize(&ours, &["quantize", "--search", "ggml"], &our_file)?;
            let theirs = quantize(&peer, &[], &peer_file)?;
            let cell = |run: &Run| format!("{:.2} ({:.1}×)", run.seconds, theirs.seconds / run.seconds);
            println!(
                "| {preset} | {} | {:.1} | {} | {} | {} | {} | {} |",
                if weighted { "yes" } else { "no" },
                theirs.seconds,
                cell(&best),
                cell(&exact),
                if same_bytes(&our_file, &peer_file)? { "yes" } else { "no" },
                theirs.peak_bytes / 1_000_000,
                best.peak_bytes.max(exact.peak_bytes) / 1_000_000,
            );
        }
    }
    Ok(())
}

/// The fastest of three runs, or of fewer once they have taken 15 seconds.
fn fastest(command: &mut Command, input: &Path, output: &Path) -> anyhow::Result<Run> {
    let mut runs: Vec<Run> = Vec::new();
    while runs.len() < 3 && runs.iter().map(|run| run.seconds).sum::<f64>() < 15.0 {
        runs.push(time(command, input, output)?);
    }
    runs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).context("nothing was timed")
}

/// Each run starts alike: no old output, a cached input, and no earlier run's data still to be written.
fn time(command: &mut Command, input: &Path, output: &Path) -> anyhow::Result<Run> {
    if output.exists() {
        fs::remove_file(output)?;
    }
    io::copy(&mut File::open(input)?, &mut io::sink())?;
    let start = Instant::now();
    let ended = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?.wait4()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(ended.status.success(), "{}", ended.status);
    File::open(output)?.sync_all()?;
    Ok(Run { seconds, peak_bytes: ended.rusage.maxrss })
}

fn same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (left, right) = (a.fill_buf()?, b.fill_buf()?);
        let len = left.len().min(right.len());
        if len == 0 || left[..len] != right[..len] {
            return Ok(left.is_empty() && right.is_empty());
        }
        a.consume(len);
        b.consume(len);
    }
}
