//! A quantization with error feedback, or within a size, or both.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use blockquant::{Feedback, Format};
use blockquant_gguf::{Metadata, Reader, Tensor, Writer};
use blockquant_model::{Decider, Options, Plan, TensorReport, check_distinct};
use tempfile::TempDir;

use crate::feedback::{self, can_treat};
use crate::run::Run;
use crate::sizing::{self, Size, override_for};
use crate::threads::on_threads;
use crate::{Error, Progress, Text, imatrix};

/// What is asked for beyond [`Options`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Refinements {
    /// Text to calibrate on, in place of an imatrix, for error feedback. Chunks are taken evenly from all of it.
    pub text: Option<Text>,
    /// The most that the output may take. Every tensor that no override names then gets the type that does least damage.
    pub size: Option<Size>,
    /// Only decides the types. The plan is then for reporting, and would run without error feedback.
    pub dry_run: bool,
}

/// A plan, and what it needs until it has run.
#[non_exhaustive]
pub struct Prepared {
    /// Ready to run.
    pub plan: Plan,
    /// How many tensors get error feedback, if there was text.
    pub with_feedback: Option<usize>,
    /// The other tensors that are quantized, which use the imatrix if they have an entry.
    pub without_feedback: Vec<String>,
    /// Every file that is read.
    pub inputs: Vec<PathBuf>,
    _folder: Option<TempDir>,
}

impl Prepared {
    /// The type of each tensor that is not just copied, as lines for `--tensor-type-file` here and in llama-quantize.
    pub fn tensor_types(&self) -> String {
        let tensors =
            self.plan.report().tensors.into_iter().filter(|tensor| tensor.decided_by != Decider::Exclusion);
        tensors.map(|tensor| override_for(&tensor.name, &tensor.kind) + "\n").collect()
    }
}

/// Does the work that the refinements need, and gives the plan that follows from it. Without any, that is the same plan.
pub fn prepare(plan: Plan, refinements: &Refinements, progress: &Progress) -> Result<Prepared, Error> {
    let options = plan.options().clone();
    let texts = refinements.text.iter().map(|text| &text.path);
    let inputs = Vec::from_iter(plan.source().files.iter().chain(&options.imatrix).chain(texts).cloned());
    let prepared =
        Prepared { plan, with_feedback: None, without_feedback: Vec::new(), inputs, _folder: None };
    if refinements.text.is_none() && refinements.size.is_none() {
        return Ok(prepared);
    }
    let conflict = [
        (!options.more_presets.is_empty(), "several types"),
        (options.shard.is_some(), "--shard, as they need the whole model"),
        (!options.prune_layers.is_empty(), "--prune-layers"),
        (["COPY", "F32", "F16", "BF16"].contains(&options.preset.name()), "a type that is not quantized"),
    ];
    if let Some((_, what)) = conflict.iter().find(|conflict| conflict.0) {
        return Err(Error::Usage(format!("--calibrate and --target-size do not work with {what}")));
    }
    if refinements.text.is_some() && options.imatrix.is_some() {
        return Err(Error::Usage(
            "--calibrate makes its own imatrix, so it does not work with --imatrix".into(),
        ));
    }
    if !refinements.dry_run {
        check_distinct(
            prepared.plan.outputs().map(PathBuf::from),
            prepared.inputs.iter().map(AsRef::as_ref),
        )?;
        prepared.plan.check_outputs()?;
    }
    on_threads(options.threads, || {
        Job { first: &prepared.plan, options, refinements, progress }.run(prepared.inputs.clone())
    })
}

struct Job<'a> {
    first: &'a Plan,
    options: Options,
    refinements: &'a Refinements,
    progress: &'a Progress,
}

impl Job<'_> {
    fn run(mut self, inputs: Vec<PathBuf>) -> Result<Prepared, Error> {
        let (source, mut kept, mut with_feedback, mut without_feedback) =
            (self.first.source(), None, None, Vec::new());
        let run = self.refinements.text.as_ref().map(|text| Run::new(source, text)).transpose()?;
        if let Some(run) = &run {
            let beside =
                self.first.outputs().next().and_then(Path::parent).filter(|_| !self.refinements.dry_run);
            let beside = beside.map_or_else(std::env::temp_dir, |folder| Path::new(".").join(folder));
            let folder = tempfile::Builder::new()
                .prefix(".blockquant-")
                .suffix(".partial")
                .tempdir_in(&beside)
                .map_err(Error::io(&beside))?;
            let path = kept.insert(folder).path().join("calibration.imatrix");
            imatrix::write(&run.network, &run.tokens, run.text, &path, true, self.progress)?;
            self.options.imatrix = Some(path);
            // This also keeps a rerun from taking the shards of one without feedback.
            self.options.override_kv.push("quantize.error_feedback=bool:true".parse()?);
        }
        let mut plan = match (self.refinements.size, &run) {
            (Some(size), None) => sizing::fit(size, self.first, None, self.progress)?,
            (Some(size), run) => {
                sizing::fit(size, &self.first.again(self.options)?, run.as_ref(), self.progress)?
            }
            (None, _) => self.first.again(self.options)?,
        };
        if let (Some(run), Some(folder)) = (&run, &kept) {
            let (mut treated, mut tensors) = (HashMap::new(), Vec::new());
            for TensorReport { name, kind, source_type, source_index, .. } in plan.report().tensors {
                let Some(format) =
                    kind.parse().ok().filter(|format: &Format| format.is_quantized() && kind != source_type)
                else {
                    continue;
                };
                let tensor = &source.tensors[source_index];
                if can_treat(plan.imatrix(), tensor) && Feedback::group_len(format).is_some() {
                    treated.insert(source_index, (format, tensors.len()));
                    tensors.push(Tensor { kind: format.into(), ..tensor.clone() });
                } else {
                    without_feedback.push(name);
                }
            }
            with_feedback = Some(tensors.len());
            if !self.refinements.dry_run {
                plan.check_ready()?;
                let path = folder.path().join("encoded.gguf");
                let file = Writer::create(&path, &Metadata::default(), &tensors)?;
                feedback::quantize(run, &treated, &file, self.progress)?;
                file.finish()?.publish()?;
                plan.adopt(Reader::open(&path)?);
            }
        }
        Ok(Prepared { plan, with_feedback, without_feedback, inputs, _folder: kept })
    }
}
