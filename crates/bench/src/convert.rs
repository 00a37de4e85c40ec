//! From a Hugging Face folder to finished files, beside llama.cpp's converter and llama-quantize.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::{Run, fastest};

const PRESETS: [&str; 5] = ["Q4_K_M", "Q3_K_M", "Q5_K_M", "Q6_K", "Q8_0"];

#[derive(clap::Args)]
pub struct Arguments {
    /// llama.cpp's build/bin folder
    llama_cpp: PathBuf,
    /// A Python that can run the converter
    python: PathBuf,
    /// llama.cpp's convert_hf_to_gguf.py
    converter: PathBuf,
    /// A Hugging Face folder
    model: PathBuf,
    /// An importance matrix for the model
    imatrix: PathBuf,
}

pub fn run(Arguments { llama_cpp, python, converter, model, imatrix }: &Arguments) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(format!("{name}.gguf"));
    let inputs = model.read_dir()?.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(inputs.into_iter().filter(|path| path.is_file()));
    let ours = |presets: &[&str], imatrix: Option<&Path>| {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("blockquant"));
        command.arg("quantize").args([model, &path("{type}")]).arg(presets.join(","));
        command.args(imatrix.into_iter().flat_map(|imatrix| ["--imatrix".as_ref(), imatrix]));
        fastest(&mut command, &inputs, &Vec::from_iter(presets.iter().map(|preset| path(preset))))
    };
    let ours = [ours(&["BF16"], None)?, ours(&PRESETS[..1], Some(imatrix))?, ours(&PRESETS, Some(imatrix))?];

    let (converted, mut command) = ([path("BF16")], Command::new(python));
    command.args([converter, model]).args(["--outtype", "bf16", "--outfile"]).args(&converted);
    let mut theirs = vec![fastest(&mut command, &inputs, &converted)?];
    for preset in PRESETS {
        let mut command = Command::new(llama_cpp.join("llama-quantize"));
        command.arg("--imatrix").args([imatrix, &converted[0], &path(preset)]).arg(preset);
        theirs.push(fastest(&mut command, &converted, &[path(preset)])?);
    }

    println!(
        "\n| From the folder to | llama.cpp, s | Ours | Peak MB, theirs | Ours |\n|---|---|---|---|---|"
    );
    for ((job, steps), ours) in [("BF16", 1), (PRESETS[0], 2), (&PRESETS.join(", "), 6)].into_iter().zip(ours)
    {
        let seconds: f64 = theirs[..steps].iter().map(|run| run.seconds).sum();
        let megabytes = |runs: &[Run]| runs.iter().map(|run| run.peak_bytes / 1_000_000).max().unwrap_or(0);
        let (time, ratio) = (ours.seconds, seconds / ours.seconds);
        println!(
            "| {job} | {seconds:.1} | {time:.2} ({ratio:.1}×) | {} | {} |",
            megabytes(&theirs[..steps]),
            megabytes(&[ours])
        );
    }
    Ok(())
}
