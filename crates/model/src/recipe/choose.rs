//! Applying exclusions, overrides, the mixture and fallbacks, in that order.

use std::collections::{HashMap, HashSet};

use blockquant::Format;
use blockquant_gguf::Tensor;
use bstr::ByteSlice;

use super::names::{self, Role};
use super::rules::Situation;
use super::{Architecture, exclusions};
use crate::overrides::{Lookup, for_weights};
use crate::{Error, Options, Preset, TypeOverride};

const HEAD_FLAG: &str = "--output-tensor-type";
const EMBEDDING_FLAG: &str = "--token-embedding-type";

fn pattern_flag(entry: &TypeOverride) -> String {
    format!("--tensor-type {}", entry.pattern())
}

/// A tensor's type, and the reason for it.
pub(crate) struct Choice {
    /// `None` leaves the tensor as it is.
    pub format: Option<Format>,
    /// The format that was wanted, if the rows do not divide into its blocks.
    pub fell_back_from: Option<Format>,
    pub decided_by: Decider,
    pub rule: String,
}

/// What has settled a tensor's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decider {
    /// It is one of those that are copied.
    Exclusion,
    /// An option names it.
    Override,
    /// The preset's mixture, or its base type.
    Preset,
}

/// Chooses for one tensor after another. The order matters, because mixtures count tensors.
pub(crate) struct Chooser<'a> {
    options: &'a Options,
    overrides: Lookup<'a>,
    preset: Preset,
    architecture: &'a Architecture,
    has_imatrix: bool,
    /// Whether the embedding also serves as the head.
    tied: bool,
    value_count: u64,
    seen: HashMap<Role, u64>,
}

impl<'a> Chooser<'a> {
    pub fn new(
        options: &'a Options,
        preset: Preset,
        architecture: &'a Architecture,
        has_imatrix: bool,
        tensors: &[&Tensor],
    ) -> Result<Self, Error> {
        let names: Vec<_> = tensors.iter().map(|tensor| tensor.name.to_str_lossy()).collect();
        Ok(Self {
            overrides: Lookup::new(&options.tensor_types, &Vec::from_iter(names.iter().map(AsRef::as_ref)))?,
            options,
            preset,
            architecture,
            has_imatrix,
            tied: !names.iter().any(|name| name == names::HEAD),
            value_count: names.iter().filter(|name| Role::of(name) == Role::Value).count() as u64,
            seen: HashMap::new(),
        })
    }

    pub fn choose(&mut self, tensor: &Tensor) -> Result<Choice, Error> {
        let exactly =
            |format, decided_by, rule: String| Choice { format, fell_back_from: None, decided_by, rule };
        let name = tensor.name.to_str_lossy();
        let Some(base) = self.preset.base else {
            return Ok(exactly(None, Decider::Exclusion, "copied: the type is COPY".into()));
        };
        if let Some(reason) = self.exclusion(tensor, &name) {
            return Ok(exactly(None, Decider::Exclusion, format!("copied: {reason}")));
        }

        let (role, matched) = (Role::of(&name), self.overrides.find(&name)?);
        let flag = match role {
            Role::Embedding if name == names::PER_LAYER_EMBEDDING && matched.is_some() => None,
            Role::Embedding => self.options.token_embedding_type.zip(Some(EMBEDDING_FLAG)),
            Role::Head => self.options.output_tensor_type.zip(Some(HEAD_FLAG)),
            _ => None,
        };
        let unfit = |format| Error::RowLength { tensor: tensor.name.clone(), row_len: tensor.dim(0), format };
        if let Some((format, flag)) = flag {
            if !fits(tensor, format) {
                return Err(unfit(format));
            }
            return Ok(exactly(Some(for_weights(format)?), Decider::Override, flag.into()));
        }

        let is_head = role == Role::Head || (role == Role::Embedding && self.tied);
        let ((wanted, rule), decided_by) =
            match (matched, self.options.output_tensor_type.filter(|_| is_head)) {
                _ if !base.is_quantized() => ((base, "base type".into()), Decider::Preset),
                (Some(entry), _) => ((entry.format, pattern_flag(entry)), Decider::Override),
                _ if self.options.pure => ((base, "--pure".into()), Decider::Preset),
                (_, Some(format)) => ((format, HEAD_FLAG.into()), Decider::Override),
                _ => (
                    self.mixture(tensor, &name, if is_head { Role::Head } else { role }, base),
                    Decider::Preset,
                ),
            };
        if fits(tensor, for_weights(wanted)?) {
            return Ok(exactly(Some(wanted), decided_by, rule));
        }
        let smaller = smaller_blocks(wanted).ok_or_else(|| unfit(wanted))?;
        let format = if fits(tensor, smaller) { smaller } else { Format::F16 };
        Ok(Choice { format: Some(format), fell_back_from: Some(wanted), decided_by, rule })
    }

    fn exclusion(&self, tensor: &Tensor, name: &str) -> Option<String> {
        if tensor.rank() < 2 {
            Some("not a matrix".into())
        } else if !name.ends_with("weight") {
            Some("not a weight".into())
        } else if self.options.leave_output_tensor && name == names::HEAD {
            Some("--leave-output-tensor".into())
        } else {
            exclusions::find(&self.architecture.name, name).map(|part| format!("{part} is never quantized"))
        }
    }

    fn mixture(&mut self, tensor: &Tensor, name: &str, role: Role, base: Format) -> (Format, String) {
        let (architecture, has_imatrix, seen) =
            (self.architecture, self.has_imatrix, self.seen.entry(role).or_default());
        let seen = std::mem::replace(seen, *seen + 1);
        let (index, count) = match role {
            Role::Value => (seen, self.value_count),
            // A layer with experts has several tensors of a role, so counting them would run ahead.
            _ => (
                names::layer(&tensor.name).filter(|_| architecture.experts > 1).map_or(seen, u64::from),
                architecture.layers,
            ),
        };
        let odd_rows = !fits(tensor, base);
        let situation = Situation { architecture, has_imatrix, name, role, odd_rows, index, count, seen };
        match self.preset.rules().find(|rule| rule.applies(&situation)) {
            Some(rule) => (rule.2, rule.to_string()),
            None => (base, "base type".into()),
        }
    }
}

/// A note on the overrides that decided no tensor's type, if there are any.
pub(crate) fn idle_overrides<'a>(
    options: &Options,
    choices: impl Iterator<Item = &'a Choice>,
) -> Option<String> {
    let used: HashSet<_> = choices.map(|choice| &choice.rule).collect();
    let flags = [
        options.output_tensor_type.and(Some(HEAD_FLAG)),
        options.token_embedding_type.and(Some(EMBEDDING_FLAG)),
    ];
    let given =
        flags.into_iter().flatten().map(String::from).chain(options.tensor_types.iter().map(pattern_flag));
    match &Vec::from_iter(given.filter(|flag| !used.contains(flag)))[..] {
        [] => None,
        [only] => Some(format!("{only} decided no tensor's type")),
        [first, others @ ..] => Some(format!("{first} and {} more decided no tensor's type", others.len())),
    }
}

fn fits(tensor: &Tensor, format: Format) -> bool {
    tensor.dim(0).is_multiple_of(format.block_len() as u64)
}

/// llama-quantize's stand-in, whose blocks have 32 weights.
fn smaller_blocks(format: Format) -> Option<Format> {
    use Format::*;
    match format {
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_XS => Some(IQ4_NL),
        Q2_0 | Q2_K | Q3_K | TQ1_0 | TQ2_0 => Some(Q4_0),
        Q4_K => Some(Q5_0),
        Q5_K => Some(Q5_1),
        Q6_K => Some(Q8_0),
        other => (other.block_len() <= 32).then_some(other),
    }
}
