//! What a plan does, for people and for programs.

use std::collections::BTreeMap;

use blockquant::{Format, Isa};
use blockquant_gguf::Tensor;
use serde::Serialize;

use crate::plan::Target;
use crate::{Decider, Plan};

/// A description of a plan. Sizes are exact.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The preset's name.
    pub preset: &'static str,
    /// The search's name.
    pub search: &'static str,
    /// The instruction set that encodes.
    pub isa: &'static str,
    /// How many threads encode.
    pub threads: usize,
    /// The files that are written.
    pub outputs: Vec<String>,
    /// The size of the input files together.
    pub input_bytes: u64,
    /// The size of the output files together.
    pub output_bytes: u64,
    /// The output's tensors, summed.
    #[serde(flatten)]
    pub totals: Totals,
    /// The tensors whose rows did not fit the wanted type, by that type.
    pub fallbacks: Vec<Fallback>,
    /// How many tensors are encoded with importance.
    pub with_importance: usize,
    /// How many could use importance, but have none.
    pub without_importance: usize,
    /// Anything else that the user should know.
    pub notes: Vec<String>,
    /// Every tensor, in the output's order.
    pub tensors: Vec<TensorReport>,
}

/// What happens to one tensor.
#[derive(Debug, Serialize)]
pub struct TensorReport {
    /// Its index among the tensors of [the source](Plan::source).
    #[serde(skip)]
    pub source_index: usize,
    /// Its name in the output.
    pub name: String,
    /// Its dimensions, the row length first.
    pub shape: Vec<u64>,
    /// Its type in the input.
    pub source_type: String,
    /// Its type in the output.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its size in the output.
    pub bytes: u64,
    /// The rule that chose its type.
    pub rule: String,
    /// The kind of that rule.
    #[serde(skip)]
    pub decided_by: Decider,
    /// The type that the rule wanted, if the rows do not divide into its blocks.
    pub fell_back_from: Option<&'static str>,
    /// Whether it is encoded with importance.
    pub importance: bool,
}

/// Tensors that got one type in place of another.
#[derive(Debug, Serialize)]
pub struct Fallback {
    /// The type that was wanted.
    pub from: &'static str,
    /// The type that they got.
    pub to: String,
    /// How many tensors.
    pub tensors: usize,
    /// How many weights.
    pub weights: u64,
}

/// The size of some tensors.
#[derive(Debug, Serialize)]
pub struct Totals {
    /// How many weights they have.
    pub weights: u64,
    /// The size of their data, without header and padding.
    pub tensor_bytes: u64,
    /// The two together.
    pub bits_per_weight: f64,
    /// The same for each type, the largest first.
    pub types: Vec<TypeTotal>,
}

/// The tensors of one type.
#[derive(Debug, Default, Serialize)]
pub struct TypeTotal {
    /// The type's name.
    #[serde(rename = "type")]
    pub kind: String,
    /// How many tensors.
    pub tensors: usize,
    /// How many weights.
    pub weights: u64,
    /// The size of their data.
    pub bytes: u64,
}

impl Totals {
    pub(crate) fn of<'a>(sized: impl Iterator<Item = (&'a Tensor, u64)>) -> Self {
        let mut by_type = BTreeMap::new();
        for (tensor, bytes) in sized {
            let total = by_type
                .entry(tensor.kind)
                .or_insert_with(|| TypeTotal { kind: tensor.kind.to_string(), ..TypeTotal::default() });
            total.tensors += 1;
            total.weights += tensor.elements();
            total.bytes += bytes;
        }
        let mut types = Vec::from_iter(by_type.into_values());
        types.sort_by_key(|total| std::cmp::Reverse(total.bytes));
        let weights: u64 = types.iter().map(|total| total.weights).sum();
        let tensor_bytes = types.iter().map(|total| total.bytes).sum();
        Self {
            weights,
            tensor_bytes,
            bits_per_weight: 8.0 * tensor_bytes as f64 / weights.max(1) as f64,
            types,
        }
    }
}

impl Plan {
    /// Describes what [`Plan::run`] does for the first type, without doing it.
    pub fn report(&self) -> Report {
        self.report_on(&self.targets[0])
    }

    /// [`Plan::report`] for each type.
    pub fn reports(&self) -> Vec<Report> {
        self.targets.iter().map(|target| self.report_on(target)).collect()
    }

    fn report_on(&self, whole: &Target) -> Report {
        let size = |tensor: &Tensor| tensor.bytes().unwrap_or(0);
        let mut fallbacks = BTreeMap::new();
        let mut tensors = Vec::new();
        for step in &whole.steps {
            let target = whole.tensor(step);
            if let Some(from) = step.choice.fell_back_from {
                let new =
                    || Fallback { from: from.name(), to: target.kind.to_string(), tensors: 0, weights: 0 };
                let fallback = fallbacks.entry((from, target.kind)).or_insert_with(new);
                fallback.tensors += 1;
                fallback.weights += target.elements();
            }
            tensors.push(TensorReport {
                source_index: step.from,
                name: target.name.to_string(),
                shape: target.shape.clone(),
                source_type: self.source_of(step).kind.to_string(),
                kind: target.kind.to_string(),
                bytes: size(target),
                rule: step.choice.rule.clone(),
                decided_by: step.choice.decided_by,
                fell_back_from: step.choice.fell_back_from.map(Format::name),
                importance: step.importance.is_some(),
            });
        }
        let could_use =
            whole.steps.iter().filter(|step| step.conversion.is_some_and(|(_, to)| to.uses_importance()));
        let with_importance = tensors.iter().filter(|tensor| tensor.importance).count();
        Report {
            preset: whole.preset.name(),
            search: self.options.search.name(),
            isa: Isa::active().name(),
            threads: self.threads(),
            outputs: whole.outputs.iter().map(|output| output.path.display().to_string()).collect(),
            input_bytes: self.source.bytes,
            output_bytes: whole.outputs.iter().map(|output| output.bytes).sum(),
            totals: Totals::of(
                whole.outputs.iter().flat_map(|output| &output.tensors).map(|tensor| (tensor, size(tensor))),
            ),
            fallbacks: fallbacks.into_values().collect(),
            with_importance,
            without_importance: could_use.count() - with_importance,
            notes: whole.notes.clone(),
            tensors,
        }
    }
}
