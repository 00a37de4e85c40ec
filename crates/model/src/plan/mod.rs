//! Deciding everything, and checking all that can be checked, before any weight is read.

mod importance;
mod metadata;
mod outputs;
mod selection;

use std::path::Path;

use blockquant::Format;
use blockquant_gguf::{Entry, Imatrix, Reader, Tensor, shards};
use bstr::ByteSlice;

pub use importance::MAX_WEIGHTED_ROW;
pub(crate) use outputs::Output;
use selection::Selected;

use crate::recipe::names::Role;
use crate::recipe::{Architecture, Choice, Chooser, idle_overrides};
use crate::{Error, Options};

/// A quantization that is ready to [run](Plan::run) or to be [reported](Plan::report).
pub struct Plan {
    pub(crate) options: Options,
    pub(crate) inputs: Vec<Reader>,
    pub(crate) imatrix: Option<Imatrix>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) steps: Vec<Step>,
    pub(crate) notes: Vec<String>,
}

/// A file's index, and a tensor's index in that file.
pub(crate) type Place = (usize, usize);

/// What happens to one tensor.
pub(crate) struct Step {
    pub from: Place,
    pub to: Place,
    /// The source and target formats, unless the bytes are copied.
    pub conversion: Option<(Format, Format)>,
    pub importance: Option<Entry>,
    pub choice: Choice,
}

impl Plan {
    /// Plans to quantize the GGUF file or first shard at `input`. Without `output`, the result goes
    /// beside it as `ggml-model-TYPE.gguf`.
    pub fn new(input: &Path, output: Option<&Path>, options: Options) -> Result<Self, Error> {
        let inputs = shards::open(input)?;
        let imatrix = importance::open(&options, &inputs)?;
        let selected = selection::select(&inputs, &options)?;
        let mut metadata = metadata::for_output(&inputs, imatrix.as_ref(), &options);
        let mixture = !options.pure && options.preset.base.is_some_and(Format::is_quantized);
        let architecture = Architecture::read(inputs[0].metadata(), &metadata, options.pure, mixture)?;
        if !options.prune_layers.is_empty() {
            metadata::set_layer_count(&mut metadata, &architecture.name, selection::layer_count(&selected)?);
        }

        let mut outputs =
            outputs::empty(input, output, metadata, &selected, options.keep_split, options.preset);
        let mut notes = importance::notes(&options, imatrix.as_ref(), &inputs);
        let tensors: Vec<_> = selected.iter().map(|selected| &selected.tensor).collect();
        let mut chooser = Chooser::new(&options, &architecture, imatrix.is_some(), &tensors)?;
        let mut steps = Vec::new();
        for Selected { from, tensor } in &selected {
            let choice = chooser.choose(tensor)?;
            let conversion = conversion(tensor, choice.format, &options)?;
            let importance = match (conversion, &imatrix) {
                (Some((_, format)), Some(imatrix)) => {
                    importance::entry(imatrix, &inputs[from.0].tensors()[from.1], format, &mut notes)?
                }
                _ => None,
            };
            let file = if options.keep_split { from.0 } else { 0 };
            let to = (file, outputs[file].tensors.len());
            outputs[file]
                .tensors
                .push(Tensor { kind: choice.format.map_or(tensor.kind, Into::into), ..tensor.clone() });
            steps.push(Step { from: *from, to, conversion, importance, choice });
        }
        outputs.iter_mut().try_for_each(Output::measure)?;
        notes.extend(idle_overrides(&options, steps.iter().map(|step| &step.choice)));

        Ok(Self { options, inputs, imatrix, outputs, steps, notes })
    }

    /// Checks what only a real run needs: the imatrix that the preset demands, and room for the outputs.
    /// [`Plan::run`] starts with this.
    pub fn check_ready(&self) -> Result<(), Error> {
        self.check_imatrix_coverage()?;
        let inputs = self.inputs.iter().map(Reader::path).chain(self.options.imatrix.as_deref());
        outputs::check(&self.outputs, inputs)
    }

    fn check_imatrix_coverage(&self) -> Result<(), Error> {
        let preset = self.options.preset;
        let uncovered = self.steps.iter().find(|step| {
            preset.needs_imatrix
                && step.importance.is_none()
                && step.conversion.is_some_and(|(_, format)| Some(format) == preset.base)
                && !matches!(Role::of(&self.target(step).name.to_str_lossy()), Role::Head | Role::Embedding)
        });
        uncovered.map_or(Ok(()), |step| {
            Err(Error::NeedsImatrix { preset: preset.name(), tensor: self.source(step).name.clone() })
        })
    }

    pub(crate) fn source(&self, step: &Step) -> &Tensor {
        &self.inputs[step.from.0].tensors()[step.from.1]
    }

    pub(crate) fn target(&self, step: &Step) -> &Tensor {
        &self.outputs[step.to.0].tensors[step.to.1]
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
        (Some(source), Some(target)) => Ok(Some((source, target))),
        (_, None) if tensor.bytes().is_some() => Ok(None),
        _ => Err(Error::Undecodable { tensor: name(), kind }),
    }
}
