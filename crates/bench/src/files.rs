//! Whole files: both commands as a user runs them, with the input in the page cache.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use blockquant_model::Preset;

use crate::Arguments;
use crate::process::{Run, fastest};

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
                fastest(&mut command, std::slice::from_ref(&arguments.model), &[output.into()])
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
