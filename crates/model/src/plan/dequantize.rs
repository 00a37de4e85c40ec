//! A plan that turns a model, or some of its tensors, back into floats.

use std::path::{Path, PathBuf};

use blockquant::Format;
use blockquant_gguf::Tensor;
use bstr::ByteSlice;
use fancy_regex::Regex;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{Output, Plan, Step, Target, conversion, metadata};
use crate::recipe::{Architecture, Choice, Chooser};
use crate::source::Source;
use crate::{Decider, DownloadWatcher, Error, Options};

const TENSOR: &str = "{tensor}";

/// How to dequantize.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dequantization {
    /// `F32`, `F16` or `BF16`.
    pub format: Format,
    /// If there are any, only tensors whose whole name matches one of these regular expressions are written.
    pub tensors: Vec<String>,
    /// How many threads work; by default, one for each processor.
    pub threads: Option<std::num::NonZeroUsize>,
    /// Is told how downloads go.
    pub on_download: Option<DownloadWatcher>,
}

impl Default for Dequantization {
    fn default() -> Self {
        Self { format: Format::F32, tensors: Vec::new(), threads: None, on_download: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Gguf,
    Safetensors,
    Npy,
}

impl Plan {
    /// Plans to write floats to `output`, which ends in `.gguf`, `.safetensors` or `.npy`.
    ///
    /// Names and the order of rows are GGUF's. A `.npy` file holds one tensor; for more, `{tensor}` in its name
    /// stands for each tensor's.
    pub fn dequantize(input: &Path, output: &Path, wanted: &Dequantization) -> Result<Self, Error> {
        let (format, usage) = (wanted.format, |problem: &str| Err(Error::Usage(problem.into())));
        let container = match &*output.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            _ if ![Format::F32, Format::F16, Format::BF16].contains(&format) => {
                return usage("the type must be f32, f16 or bf16");
            }
            "npy" if format == Format::BF16 => {
                return usage("NumPy has no bf16; use f32 or f16, or a .safetensors file");
            }
            "gguf" => Container::Gguf,
            "safetensors" => Container::Safetensors,
            "npy" => Container::Npy,
            _ => return usage("OUTPUT must end in .gguf, .safetensors or .npy"),
        };
        let options = Options { pure: true, allow_requantize: true, ..Options::new(format.name().parse()?) };
        let source = Source::open(input, wanted.on_download.as_ref())?;
        let architecture = Architecture::read(&source.metadata, &source.metadata, true, false)?;
        let mut chooser = Chooser::new(&options, options.preset, &architecture, false, &[])?;

        let (mut steps, mut tensors) = (Vec::new(), Vec::new());
        for from in select(&source.tensors, &wanted.tensors)? {
            let (tensor, place) = (&source.tensors[from], tensors.len());
            // llama.cpp needs norms and their like in `f32`, so a GGUF file keeps those that way.
            let choice = match chooser.choose(tensor)? {
                Choice { format: None, rule, .. } if container == Container::Gguf => Choice {
                    format: tensor.kind.format().and(Some(Format::F32)),
                    fell_back_from: None,
                    decided_by: Decider::Exclusion,
                    rule,
                },
                _ => Choice {
                    format: Some(format),
                    fell_back_from: None,
                    decided_by: Decider::Preset,
                    rule: "--type".into(),
                },
            };
            tensors.push(Tensor { kind: choice.format.map_or(tensor.kind, Into::into), ..tensor.clone() });
            let to = if container == Container::Npy { (place, 0) } else { (0, place) };
            steps.push(Step {
                from,
                to,
                conversion: conversion(tensor, choice.format, &options)?,
                importance: None,
                choice,
            });
        }
        let notes = [&source.notes[..], &[describe_order(&architecture.name, container)]].concat();
        let outputs = match container {
            Container::Gguf => vec![Output::gguf(
                output.into(),
                metadata::for_output(&source, None, &options, options.preset),
                tensors,
            )?],
            Container::Safetensors => {
                vec![Output::with_header(output.into(), safetensors_header(&tensors, format)?, tensors)]
            }
            Container::Npy => npy_files(output, tensors, format)?,
        };
        let target = Target {
            preset: options.preset,
            outputs,
            steps,
            shard_prefix: None,
            set: None,
            uncovered: None,
            notes,
        };
        let (input, output, source) = (input.into(), Some(output.into()), source.into());
        let options = Options { threads: wanted.threads, ..options };
        Ok(Self { options, input, output, source, imatrix: None, targets: vec![target], encoded: None })
    }
}

fn select(tensors: &[Tensor], patterns: &[String]) -> Result<Vec<usize>, Error> {
    let mut chosen = vec![patterns.is_empty(); tensors.len()];
    for pattern in patterns {
        let bad = |cause: fancy_regex::Error| Error::Usage(format!("bad --tensor {pattern:?}: {cause}"));
        let (regex, mut found) = (Regex::new(&format!("^(?:{pattern})$")).map_err(bad)?, false);
        for (tensor, chosen) in tensors.iter().zip(&mut chosen) {
            if regex.is_match(&*tensor.name.to_str_lossy()).map_err(bad)? {
                (*chosen, found) = (true, true);
            }
        }
        if !found {
            return Err(Error::Usage(format!("--tensor {pattern:?} matches no tensor's whole name")));
        }
    }
    Ok((0..tensors.len()).filter(|&index| chosen[index]).collect())
}

fn describe_order(architecture: &str, container: Container) -> String {
    let changes = match architecture {
        "llama" => "; within each head, attn_q and attn_k interleave the two halves that transformers has",
        "gpt2" => "; the layers' matrices are the transposes of those that transformers has",
        "gemma3" => "; norms are 1 more than those that transformers has",
        _ => "",
    };
    let shapes = if container == Container::Gguf { "" } else { "; shapes end with the row length" };
    format!("names and row order are GGUF's, not Hugging Face's{shapes}{changes}")
}

fn safetensors_header(tensors: &[Tensor], format: Format) -> Result<Vec<u8>, Error> {
    let dtype = match format {
        Format::F16 => Dtype::F16,
        Format::BF16 => Dtype::BF16,
        _ => Dtype::F32,
    };
    let (mut entries, mut end) = (Vec::new(), 0);
    for tensor in tensors {
        let name = tensor.name.to_str().ok().filter(|&name| name != "__metadata__");
        let name =
            name.ok_or_else(|| Error::Usage(format!("safetensors cannot hold the name {:?}", tensor.name)))?;
        let (start, shape) = (end, tensor.shape.iter().rev().map(|&len| len as usize).collect());
        end += tensor.bytes().unwrap_or(0) as usize;
        entries.push((name.into(), TensorInfo { dtype, shape, data_offsets: (start, end) }));
    }
    let header =
        Metadata::new(None, entries).map_err(|cause| Error::Usage(format!("safetensors: {cause}")))?;
    let mut json = serde_json::to_vec(&header).expect("a header is plain data");
    json.resize(json.len().next_multiple_of(8), b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

fn npy_files(output: &Path, tensors: Vec<Tensor>, format: Format) -> Result<Vec<Output>, Error> {
    let template = output.to_str().filter(|name| name.contains(TENSOR));
    if tensors.len() != 1 && template.is_none() {
        let count = tensors.len();
        return Err(Error::Usage(format!(
            "a .npy file holds one tensor, not {count}: choose it with --tensor, or put {TENSOR} in OUTPUT"
        )));
    }
    let file = |tensor: Tensor| {
        let is_plain = tensor.name.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let path = match template {
            None => output.into(),
            Some(template) if is_plain && !tensor.name.starts_with(b".") => {
                PathBuf::from(template.replace(TENSOR, &tensor.name.to_string()))
            }
            Some(_) => {
                return Err(Error::Usage(format!("the name {:?} cannot be part of a file's", tensor.name)));
            }
        };
        let shape = String::from_iter(tensor.shape.iter().rev().map(|len| format!("{len},")));
        let fields =
            format!("{{'descr': '<f{}', 'fortran_order': False, 'shape': ({shape})}}", format.block_bytes());
        // Version 1.0, padded so that the data starts at a multiple of 64.
        let len = (fields.len() + 11).next_multiple_of(64) - 10;
        let header = [
            b"\x93NUMPY\x01\x00",
            &(len as u16).to_le_bytes()[..],
            format!("{fields:0$}\n", len - 1).as_bytes(),
        ]
        .concat();
        Ok(Output::with_header(path, header, vec![tensor]))
    };
    tensors.into_iter().map(file).collect()
}
