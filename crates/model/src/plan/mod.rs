//! Deciding everything, and checking all that can be checked, before any weight is read.

mod dequantize;
mod files;
pub(crate) mod importance;
mod metadata;
mod selection;
mod set;
mod target;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blockquant::Format;
use blockquant_gguf::{Entry, Imatrix, Metadata, Reader, Tensor, file_size};
use bstr::{BString, ByteSlice};

pub use dequantize::Dequantization;
use importance::Filter;
pub use importance::MAX_WEIGHTED_ROW;
use selection::Selected;
use set::Set;
pub use target::check_distinct;
pub(crate) use target::{Output, Target, hidden};

use crate::recipe::names::Role;
use crate::recipe::{Architecture, Choice, Chooser, idle_overrides};
use crate::source::Source;
use crate::{Error, Options, Preset, fingerprint};

/// A quantization that is ready to [run](Plan::run) or to be [reported](Plan::report).
pub struct Plan {
    pub(crate) options: Options,
    /// As it was given to [`Plan::new`].
    output: Option<PathBuf>,
    input: PathBuf,
    pub(crate) source: Arc<Source>,
    pub(crate) imatrix: Option<Arc<Imatrix>>,
    /// One for each type, and at least one.
    pub(crate) targets: Vec<Target>,
    /// A file of tensors that are encoded already, and the index there of each that is.
    pub(crate) encoded: Option<(Reader, HashMap<BString, usize>)>,
}

/// A file's index, and a tensor's index in that file.
pub(crate) type Place = (usize, usize);

/// What happens to one tensor.
pub(crate) struct Step {
    /// The tensor's index in the source.
    pub from: usize,
    pub to: Place,
    /// The source and target formats, unless the bytes are copied.
    pub conversion: Option<(Format, Format)>,
    pub importance: Option<Entry>,
    pub choice: Choice,
}

impl Plan {
    /// Plans to quantize a GGUF file or first shard, a Hugging Face folder, or `hf:OWNER/NAME[@REVISION]`,
    /// which is downloaded here.
    ///
    /// `{type}` in `output` stands for the name of the type. Without `output`, the result is
    /// `ggml-model-TYPE.gguf`, beside a file or within a folder.
    pub fn new(input: &Path, output: Option<&Path>, options: Options) -> Result<Self, Error> {
        Self::of(input, output, options, None)
    }

    /// A plan for the same input and output, with other options.
    pub fn again(&self, options: Options) -> Result<Self, Error> {
        Self::of(&self.input, self.output.as_deref(), options, Some(self))
    }

    fn of(
        input: &Path,
        output: Option<&Path>,
        options: Options,
        earlier: Option<&Self>,
    ) -> Result<Self, Error> {
        let named = files::name(input, output, &options)?;
        let filter = Filter::of(&options)?;
        let alike = earlier.filter(|earlier| {
            earlier.options.imatrix == options.imatrix && Filter::of(&earlier.options).ok() == Some(filter)
        });
        let opened =
            options.imatrix.as_ref().filter(|_| alike.is_none()).map(Imatrix::open_unchecked).transpose()?;
        let source = match earlier {
            Some(earlier) => earlier.source.clone(),
            None => Source::open(input, options.on_download.as_ref())?.into(),
        };
        let imatrix = match alike {
            Some(earlier) => earlier.imatrix.clone(),
            None => importance::fit(opened, filter, &source.tensors)?.map(Arc::new),
        };
        let selected = selection::select(&source.tensors, &options)?;
        let mut plan = Self {
            options,
            input: input.into(),
            output: output.map(Into::into),
            source,
            imatrix,
            targets: Vec::new(),
            encoded: None,
        };
        plan.targets = named
            .into_iter()
            .map(|(preset, path)| plan.target(preset, path, &selected))
            .collect::<Result<_, _>>()?;
        Ok(plan)
    }

    fn target(&self, preset: Preset, path: PathBuf, selected: &[Selected]) -> Result<Target, Error> {
        let (Self { options, source, .. }, imatrix) = (self, self.imatrix());
        let mut metadata = metadata::for_output(source, imatrix, options, preset);
        let mixture = !options.pure && preset.base.is_some_and(Format::is_quantized);
        let architecture = Architecture::read(&source.metadata, &metadata, options.pure, mixture)?;
        if !options.prune_layers.is_empty() {
            metadata::set_layer_count(&mut metadata, &architecture.name, selection::layer_count(selected)?);
        }

        let mut notes =
            [source.notes.clone(), importance::notes(Filter::of(options)?, imatrix, &source.tensors)]
                .concat();
        let renamed = Vec::from_iter(selected.iter().map(|selected| &selected.tensor));
        let mut chooser = Chooser::new(options, preset, &architecture, imatrix.is_some(), &renamed)?;
        let (mut steps, mut tensors, mut uncovered) = (Vec::new(), Vec::new(), None);
        for &Selected { from, ref tensor } in selected {
            let choice = chooser.choose(tensor)?;
            let conversion = conversion(tensor, choice.format, options)?;
            let importance = match (conversion, imatrix) {
                (Some((_, format)), Some(imatrix)) => {
                    importance::entry(imatrix, &source.tensors[from], format, &mut notes)?
                }
                _ => None,
            };
            tensors.push(Tensor { kind: choice.format.map_or(tensor.kind, Into::into), ..tensor.clone() });
            let role = || Role::of(&tensor.name.to_str_lossy());
            if importance.is_none() && conversion.is_some_and(|(_, to)| preset.needs_importance(to, role())) {
                uncovered.get_or_insert(from);
            }
            steps.push(Step { from, to: (0, steps.len()), conversion, importance, choice });
        }
        notes.extend(idle_overrides(options, steps.iter().map(|step| &step.choice)));

        let mut target =
            Target { preset, outputs: Vec::new(), steps, shard_prefix: None, set: None, uncovered, notes };
        if options.keep_split || options.resumes() {
            self.split(&mut target, files::shard_prefix(&path), metadata, tensors)?;
        } else {
            target.outputs.push(Output::gguf(path, metadata, tensors)?);
        }
        Ok(target)
    }

    fn split(
        &self,
        target: &mut Target,
        prefix: PathBuf,
        metadata: Metadata,
        tensors: Vec<Tensor>,
    ) -> Result<(), Error> {
        let Options { split_max_size: limit, shard, .. } = self.options;
        let files = match (limit, shard) {
            (Some(limit), _) => files::fill(&metadata, &tensors, limit)?,
            (_, Some(shard)) => files::balance(&tensors, shard.count)?,
            _ => target.steps.iter().map(|step| self.source.shard(step.from)).collect(),
        };
        let mut groups = vec![Vec::new(); files.last().map_or(1, |last| last + 1)];
        for ((step, tensor), file) in target.steps.iter_mut().zip(tensors).zip(files) {
            step.to = (file, groups[file].len());
            groups[file].push(tensor);
        }
        let marked = self.options.resumes() || groups.len() > 1;
        target.outputs = files::shards(&prefix, metadata, groups, marked)?;
        target.shard_prefix = Some(prefix.clone());
        if !self.options.resumes() {
            return Ok(());
        }
        let fingerprint = self.fingerprint(target)?;
        for output in &mut target.outputs {
            fingerprint::mark(&mut output.metadata, fingerprint);
            output.bytes = file_size(&output.metadata, &output.tensors)?;
        }
        target.set = Some(Set::new(prefix, fingerprint, target));
        if let Some(shard) = shard {
            target.keep_only(shard.index, &self.source)?;
        }
        if let Some(limit) = limit {
            let over = target.outputs.iter().filter(|output| output.bytes > limit).count();
            target.notes.extend((over > 0).then(|| {
                format!("{over} of the shards are over --split-max-size, because a tensor cannot be split")
            }));
        }
        Ok(())
    }

    /// Checks what only a real run needs: the imatrix that the preset demands, and room for the outputs.
    /// [`Plan::run`] starts with the same checks.
    pub fn check_ready(&self) -> Result<(), Error> {
        self.check_coverage().and_then(|()| self.check_outputs())
    }

    /// The part of [`Plan::check_ready`] that is about the outputs.
    pub fn check_outputs(&self) -> Result<(), Error> {
        self.check_destinations().and_then(|()| self.check_neighbours())
    }

    pub(crate) fn check_coverage(&self) -> Result<(), Error> {
        let uncovered =
            self.targets.iter().find_map(|target| Some((target.preset.name(), target.uncovered?)));
        uncovered.map_or(Ok(()), |(preset, tensor)| {
            Err(Error::NeedsImatrix { preset, tensor: self.source.tensors[tensor].name.clone() })
        })
    }

    pub(crate) fn check_destinations(&self) -> Result<(), Error> {
        target::check(
            &self.targets,
            self.source.files.iter().chain(&self.options.imatrix).map(PathBuf::as_path),
        )
    }

    /// Checks that a job for one shard has no other job's shards beside it.
    pub(crate) fn check_neighbours(&self) -> Result<(), Error> {
        let sets = self.targets.iter().filter_map(|target| target.set.as_ref());
        sets.filter(|_| self.options.shard.is_some()).try_for_each(|set| set.check_neighbours(&self.source))
    }

    /// The files that it writes, for all its types.
    pub fn outputs(&self) -> impl Iterator<Item = &Path> {
        self.targets.iter().flat_map(|target| &target.outputs).map(|output| output.path.as_path())
    }

    /// What it was made with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The model that is read.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The importance, with only the entries that the options keep.
    pub fn imatrix(&self) -> Option<&Imatrix> {
        self.imatrix.as_deref()
    }

    /// Takes every tensor that this file has, with the planned name, shape and type, in place of encoding it.
    #[doc(hidden)]
    pub fn adopt(&mut self, file: Reader) {
        let indices = file.tensors().iter().map(|tensor| tensor.name.clone()).zip(0..).collect();
        self.encoded = Some((file, indices));
    }

    pub(crate) fn adopted(&self, tensor: &Tensor) -> Option<(&Reader, usize)> {
        let (file, indices) = self.encoded.as_ref()?;
        indices
            .get(&tensor.name)
            .filter(|&&index| file.tensors()[index] == *tensor)
            .map(|&index| (file, index))
    }

    /// The steps of the first target, which read the same tensors as those of any other.
    pub(crate) fn steps(&self) -> &[Step] {
        &self.targets[0].steps
    }

    pub(crate) fn source_of(&self, step: &Step) -> &Tensor {
        &self.source.tensors[step.from]
    }
}

fn conversion(
    tensor: &Tensor,
    target: Option<Format>,
    options: &Options,
) -> Result<Option<(Format, Format)>, Error> {
    let (name, kind) = (|| tensor.name.clone(), tensor.kind);
    match (kind.format(), target) {
        (source, Some(target)) if source == Some(target) => Ok(None),
        (Some(source), Some(_)) if source.is_quantized() && !options.allow_requantize => {
            Err(Error::Requantize { tensor: name(), kind })
        }
        (Some(_), Some(format)) if !format.supports(options.search) => {
            Err(blockquant::Error::NoSuchSearch { format, search: options.search }.into())
        }
        (Some(source), Some(target)) => Ok(Some((source, target))),
        (_, None) if tensor.bytes().is_some() => Ok(None),
        _ => Err(Error::Undecodable { tensor: name(), kind }),
    }
}
