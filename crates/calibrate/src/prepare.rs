//! A quantization with error feedback, or within a size, or both.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use blockquant::{Feedback, Format};
use blockquant_gguf::{Imatrix, Metadata, Reader, Tensor, Writer};
use blockquant_model::{Decider, Options, Plan, Report, Source, TensorReport, check_distinct};
use rayon::prelude::*;
use tempfile::TempDir;

use crate::budget::{self, Menu, Size};
use crate::feedback::{self, MAX_COLUMNS};
use crate::network::Network;
use crate::sensitivity::{self, PROBE};
use crate::text::on_threads;
use crate::{Error, Progress, Text, imatrix};

/// Every token's activations are in memory at once, so more than this many are taken only on request.
const USUAL_TOKENS: usize = 16_384;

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

/// Both programs put a pattern in lower case, and part entries at white space.
fn override_for(name: &str, kind: &str) -> String {
    let escaped = name.chars().map(|letter| match letter {
        'a'..='z' | '0'..='9' | '_' | '\u{80}'.. => letter.to_string(),
        '.' => r"\.".into(),
        _ => format!(r"\x{:02x}", u32::from(letter)),
    });
    format!("^{}$={}", String::from_iter(escaped), kind.to_lowercase())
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
    let report = prepared.plan.report();
    let conflict = [
        (!options.more_presets.is_empty(), "several types"),
        (options.shard.is_some(), "--shard, as they need the whole model"),
        (!options.prune_layers.is_empty(), "--prune-layers"),
        (["COPY", "F32", "F16", "BF16"].contains(&report.preset), "a type that is not quantized"),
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
        check_distinct(report.outputs.iter().map(PathBuf::from), prepared.inputs.iter().map(AsRef::as_ref))?;
        prepared.plan.check_outputs()?;
    }
    on_threads(options.threads, || {
        Job { first: &prepared.plan, options, refinements, progress }.run(&report, prepared.inputs.clone())
    })
}

struct Job<'a> {
    first: &'a Plan,
    options: Options,
    refinements: &'a Refinements,
    progress: &'a Progress,
}

/// A network, and the chunks that it is calibrated on.
struct Run<'a> {
    network: Network<'a>,
    tokens: Vec<u32>,
    text: &'a Text,
}

impl<'a> Run<'a> {
    fn new(source: &'a Source, text: &'a Text) -> Result<Self, Error> {
        let network = Network::new(source)?;
        let all = Text { chunks: None, ..text.clone() }.tokens(&network)?;
        let tokens =
            spread(&all, text.context, text.chunks.map_or(USUAL_TOKENS / text.context, NonZeroUsize::get));
        Ok(Self { network, tokens, text })
    }
}

/// At most `count` chunks, and at least one, evenly apart.
fn spread(tokens: &[u32], context: usize, count: usize) -> Vec<u32> {
    let all = tokens.len() / context;
    let count = count.clamp(1, all);
    (0..count).flat_map(|chunk| &tokens[chunk * all / count * context..][..context]).copied().collect()
}

fn indices(source: &Source) -> HashMap<String, usize> {
    source.tensors.iter().map(|tensor| tensor.name.to_string()).zip(0..).collect()
}

/// Whether a tensor's input has been seen, and its covariance would fit in memory.
fn can_treat(imatrix: Option<&Imatrix>, tensor: &Tensor) -> bool {
    tensor.dim(0) <= MAX_COLUMNS && imatrix.is_some_and(|imatrix| imatrix.entries.contains_key(&tensor.name))
}

impl Job<'_> {
    fn plan(&self) -> Result<Plan, Error> {
        Ok(self.first.again(self.options.clone())?)
    }

    fn run(mut self, first: &Report, inputs: Vec<PathBuf>) -> Result<Prepared, Error> {
        let (source, mut kept, mut with_feedback, mut without_feedback) =
            (self.first.source(), None, None, Vec::new());
        let run = self.refinements.text.as_ref().map(|text| Run::new(source, text)).transpose()?;
        if let Some(run) = &run {
            let beside = Path::new(&first.outputs[0]).parent().filter(|_| !self.refinements.dry_run);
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
        let imatrix = self.options.imatrix.as_ref().map(Imatrix::open).transpose()?;
        if let Some(size) = self.refinements.size {
            self.fit(size, source, imatrix.as_ref(), run.as_ref())?;
        }
        let mut plan = self.plan()?;
        if let (Some(run), Some(folder)) = (&run, &kept) {
            let (indices, mut treated, mut tensors) = (indices(source), HashMap::new(), Vec::new());
            for TensorReport { name, kind, source_type, .. } in plan.report().tensors {
                let Some(format) =
                    kind.parse().ok().filter(|format: &Format| format.is_quantized() && kind != source_type)
                else {
                    continue;
                };
                let (index, tensor) = (indices[&name], &source.tensors[indices[&name]]);
                if can_treat(imatrix.as_ref(), tensor) && Feedback::group_len(format).is_some() {
                    treated.insert(index, (format, tensors.len()));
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
                feedback::quantize(&run.network, (&run.tokens, run.text), &treated, &file, self.progress)?;
                file.finish()?.publish()?;
                plan.adopt(Reader::open(&path)?);
            }
        }
        Ok(Prepared { plan, with_feedback, without_feedback, inputs, _folder: kept })
    }

    /// Adds an override for each tensor whose type is free.
    fn fit(
        &mut self,
        size: Size,
        source: &Source,
        imatrix: Option<&Imatrix>,
        run: Option<&Run>,
    ) -> Result<(), Error> {
        let (report, indices, progress) = (self.plan()?.report(), indices(source), self.progress);
        let alignment = source.metadata.alignment().unwrap_or(32);
        let padded = |tensor: &TensorReport| tensor.bytes.next_multiple_of(alignment);
        let headers = report.output_bytes.saturating_sub(report.tensors.iter().map(padded).sum());
        let wanted = match size {
            Size::Bytes(bytes) => bytes,
            Size::BitsPerWeight(bits) => {
                headers.saturating_add((bits * report.totals.weights as f64 / 8.0) as u64)
            }
        };
        let is_free = |tensor: &&TensorReport| {
            tensor.decided_by == Decider::Preset
                && tensor.bytes > 0
                && tensor.shape[0].is_multiple_of(PROBE.block_len() as u64)
        };
        let free = Vec::from_iter(report.tensors.iter().filter(is_free));
        let fixed = report.output_bytes - free.iter().copied().map(padded).sum::<u64>();

        progress.start("Trying formats", free.len());
        let menus = free
            .par_iter()
            .map(|tensor| Menu::new(source, indices[&tensor.name], imatrix, self.options.search, progress));
        let menus: Vec<_> = menus.collect::<Result<_, _>>()?;
        let last_layer =
            indices.keys().filter_map(|name| Some(sensitivity::place(name)?.0)).max().unwrap_or(0);
        let tied = !indices.contains_key("output.weight");
        let mut sensitivities = HashMap::from_iter(
            free.iter()
                .map(|tensor| (indices[&tensor.name], sensitivity::guess(&tensor.name, tied, last_layer))),
        );
        let treats = |tensor: usize| run.is_some() && can_treat(imatrix, &source.tensors[tensor]);
        let least = fixed
            + budget::offers(source, &menus, &sensitivities, treats)
                .iter()
                .map(|offers| offers[0].bytes)
                .sum::<u64>();
        let mut spare = wanted.checked_sub(least).ok_or(Error::TooSmall { wanted, least })?;
        if let Some(Run { network, tokens, text }) = run {
            let errors = menus.iter().flat_map(|menu| {
                menu.errors.iter().filter(|error| error.0 == PROBE).map(|error| (menu.tensor, error.1))
            });
            let tokens = spread(tokens, text.context, sensitivity::TOKENS / text.context);
            sensitivities.extend(sensitivity::measure(
                network,
                imatrix,
                &errors.collect(),
                (&tokens, text),
                progress,
            )?);
        }

        let (offers, given) =
            (budget::offers(source, &menus, &sensitivities, treats), self.options.tensor_types.len());
        loop {
            self.options.tensor_types.truncate(given);
            for (tensor, offer) in free.iter().zip(budget::choose(&offers, spare)) {
                self.options.tensor_types.push(override_for(&tensor.name, offer.format.name()).parse()?);
            }
            // Other types may make more shards, each with a header.
            match self.plan()?.report().output_bytes.saturating_sub(wanted) {
                0 => return Ok(()),
                over if spare == 0 => return Err(Error::TooSmall { wanted, least: wanted + over }),
                over => spare = spare.saturating_sub(over),
            }
        }
    }
}
