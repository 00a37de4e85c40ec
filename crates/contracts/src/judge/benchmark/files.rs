//! Whole files: both commands as a user runs them, with the input in the page cache.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use wait4::Wait4;

use super::{Entry, Race, Role, Table};
use crate::Error;
use crate::judge::{Bench, Part};
use crate::providers::llama::Build;

/// Real weights, and the programs that make files of them.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// An unquantized GGUF file, for `files`, and with an imatrix for `encode`.
    pub model: Option<PathBuf>,
    /// Its importance matrix.
    pub imatrix: Option<PathBuf>,
    /// What `files` and `convert` make.
    pub presets: Vec<String>,
    /// The `blockquant` command.
    pub command: PathBuf,
    /// A Hugging Face folder, for `convert`.
    pub checkpoint: Option<PathBuf>,
    /// A Python, and llama.cpp's `convert_hf_to_gguf.py`, for `convert`.
    pub converter: Option<[PathBuf; 2]>,
}

impl Files {
    /// Checks, before any work, that the parts have what they need.
    pub(in crate::judge) fn check(&self, parts: &[Part], peers: &[Arc<Build>]) -> Result<(), Error> {
        let can_quantize = peers.iter().any(|build| !build.is_fork) && !self.presets.is_empty();
        let needs = |part: &Part| match part {
            Part::Files if !can_quantize || self.model.is_none() => {
                Some("`files` needs a llama.cpp build, a model and presets")
            }
            Part::Convert if !can_quantize || self.checkpoint.is_none() || self.converter.is_none() => {
                Some("`convert` needs a llama.cpp build, a checkpoint, the converter and presets")
            }
            Part::Encode if self.model.is_some() != self.imatrix.is_some() => {
                Some("`encode` needs both a model and an imatrix, or neither")
            }
            _ => None,
        };
        let mut paths = [&self.model, &self.imatrix, &self.checkpoint]
            .into_iter()
            .flatten()
            .chain(self.converter.iter().map(|[_, script]| script));
        paths.try_for_each(|path| path.metadata().map(drop).map_err(|cause| Error::file(path, cause)))?;
        parts.iter().find_map(needs).map_or(Ok(()), |needs| Err(Error::BadOptions(needs.into())))
    }

    /// llama-quantize's arguments, after some of our own.
    fn quantize(
        &self,
        program: &Path,
        flags: &[&str],
        [input, output]: [&Path; 2],
        presets: &str,
        threads: usize,
    ) -> Command {
        let mut command = Command::new(program);
        command.args(flags).args(self.imatrix.iter().flat_map(|imatrix| [Path::new("--imatrix"), imatrix]));
        // A relative path might start with a dash.
        command
            .args([input, output].map(|path| Path::new(".").join(path)))
            .args([presets, &threads.to_string()]);
        command
    }

    fn group(&self, threads: usize) -> String {
        format!("{}imatrix, threads {threads}", if self.imatrix.is_some() { "" } else { "no " })
    }
}

fn scratch() -> Result<tempfile::TempDir, Error> {
    tempfile::tempdir().map_err(|cause| Error::file(std::env::temp_dir(), cause))
}

impl Bench<'_> {
    fn llama_quantize(&self) -> PathBuf {
        self.peers[0].folder.join("llama-quantize")
    }

    pub(super) fn files(&self) -> Result<Table, Error> {
        let (files, folder, mut races) = (&self.options.files, scratch()?, Vec::new());
        let [theirs, ours] = ["theirs.gguf", "ours.gguf"].map(|name| folder.path().join(name));
        let model = files.model.as_ref().expect("it was checked");
        for threads in self.thread_counts() {
            for preset in &files.presets {
                (self.on_step)(&format!("Making {preset}"));
                let command = files.quantize(&self.llama_quantize(), &[], [model, &theirs], preset, threads);
                let mut entries = vec![time("llama-quantize", Role::Peer, command, &[model], &[&theirs])?];
                // Not every format has the second search.
                let mut trial = files.quantize(
                    &files.command,
                    &["quantize", "--search", "ggml", "--dry-run"],
                    [model, &ours],
                    preset,
                    threads,
                );
                let has_both = trial.output().is_ok_and(|output| output.status.success());
                for search in ["best", "ggml"].into_iter().take(1 + usize::from(has_both)) {
                    let command = files.quantize(
                        &files.command,
                        &["quantize", "--search", search],
                        [model, &ours],
                        preset,
                        threads,
                    );
                    let entry = time(search, Role::Ours, command, &[model], &[&ours])?;
                    entries.push(Entry {
                        same_bytes: Some(
                            same_bytes(&ours, &theirs).map_err(|cause| Error::file(&ours, cause))?,
                        ),
                        ..entry
                    });
                }
                races.push(Race::new(preset, files.group(threads), None, entries));
            }
        }
        Ok(Table::new("Whole files", "s", races))
    }

    /// llama.cpp's time is that of its converter, and then of llama-quantize for each preset. Ours is one command.
    pub(super) fn convert(&self) -> Result<Table, Error> {
        let (files, folder, threads) =
            (&self.options.files, scratch()?, self.thread_counts().into_iter().max().unwrap_or(1));
        let (checkpoint, [python, script]) =
            files.checkpoint.as_ref().zip(files.converter.as_ref()).expect("they were checked");
        let path = |name: &str| folder.path().join(format!("{name}.gguf"));
        let inputs = checkpoint.read_dir().map_err(|cause| Error::file(checkpoint, cause))?;
        let inputs = Vec::from_iter(inputs.flatten().map(|entry| entry.path()).filter(|path| path.is_file()));
        let inputs = Vec::from_iter(&inputs);

        let (converted, mut command) = (path("converted"), Command::new(python));
        command
            .args([script, checkpoint].map(|path| Path::new(".").join(path)))
            .args(["--outtype", "bf16", "--outfile"])
            .arg(&converted);
        let mut theirs = time("llama.cpp", Role::Peer, command, &inputs, &[&converted])?;
        let mut races = Vec::new();
        for count in 0..=files.presets.len() {
            let presets = if count == 0 { vec!["BF16".into()] } else { files.presets[..count].to_vec() };
            if let Some(preset) = files.presets[..count].last() {
                let command =
                    files.quantize(&self.llama_quantize(), &[], [&converted, &path(preset)], preset, threads);
                let step = time("", Role::Peer, command, &[&converted], &[&path(preset)])?;
                theirs = Entry {
                    peak_bytes: theirs.peak_bytes.max(step.peak_bytes),
                    ..Entry::new(&theirs.name, Role::Peer, theirs.seconds + step.seconds)
                };
            }
            if count < 2 || count == files.presets.len() {
                let command = files.quantize(
                    &files.command,
                    &["quantize"],
                    [checkpoint, &path("{type}")],
                    &presets.join(","),
                    threads,
                );
                let outputs = Vec::from_iter(presets.iter().map(|preset| path(preset)));
                let ours = time("blockquant", Role::Ours, command, &inputs, &Vec::from_iter(&outputs))?;
                races.push(Race::new(
                    presets.join(", "),
                    files.group(threads),
                    None,
                    vec![theirs.clone(), ours],
                ));
            }
        }
        Ok(Table::new("From a Hugging Face folder", "s", races))
    }
}

/// The fastest of three runs, or of fewer once they have taken 15 seconds.
fn time(
    name: &str,
    role: Role,
    mut command: Command,
    inputs: &[&PathBuf],
    outputs: &[&PathBuf],
) -> Result<Entry, Error> {
    let (mut best, mut runs, mut total) = (Entry::new(name, role, f64::INFINITY), 0, 0.0);
    while runs < 3 && total < 15.0 {
        let (seconds, peak) =
            run(&mut command, inputs, outputs).map_err(|cause| Error::file(command.get_program(), cause))?;
        if seconds < best.seconds {
            best = Entry { peak_bytes: Some(peak), ..Entry::new(name, role, seconds) };
        }
        (runs, total) = (runs + 1, total + seconds);
    }
    Ok(best)
}

/// Each run starts alike: no old output, a cached input, and no earlier run's data still to be written.
fn run(command: &mut Command, inputs: &[&PathBuf], outputs: &[&PathBuf]) -> io::Result<(f64, u64)> {
    outputs.iter().filter(|output| output.exists()).try_for_each(fs::remove_file)?;
    inputs.iter().try_for_each(|input| io::copy(&mut File::open(input)?, &mut io::sink()).map(drop))?;
    let (log, start) = (tempfile::NamedTempFile::new()?, Instant::now());
    let ended = command.stdout(Stdio::null()).stderr(log.reopen()?).spawn()?.wait4()?;
    let seconds = start.elapsed().as_secs_f64();
    if !ended.status.success() {
        let log = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        return Err(io::Error::other(format!(
            "{}: {}",
            ended.status,
            log.trim().lines().last().unwrap_or_default()
        )));
    }
    outputs.iter().try_for_each(|output| File::options().write(true).open(output)?.sync_all())?;
    Ok((seconds, ended.rusage.maxrss))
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
