//! A contract, field for field as FKC writes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::formula::Formula;
use super::rules::{Constraints, DtypeRule, Rank, ShapeRule};
use super::vocabulary::*;

/// Who supplies a bundle's kernels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    /// Its name.
    pub name: String,
    /// Where its kernels run, unless they say otherwise.
    pub backend: String,
    /// The tag of its kernels, unless they say otherwise.
    pub kernel_source: String,
    /// The name of its table of entry points.
    pub link_registry: Option<String>,
    /// Its build. Change this with its code, and earlier audits no longer count.
    pub revision_base: Option<String>,
}

/// What one kernel takes, gives and promises.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contract {
    /// A name that is unique in the bundle.
    pub kernel: String,
    /// The operation, if it is a primitive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op_kind: Option<String>,
    /// The operation, if it is fused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fused_op: Option<String>,
    /// False for a contract that only documents.
    #[serde(default = "yes")]
    pub registrable: bool,
    /// One line about it.
    #[serde(default)]
    pub blurb: String,
    /// Where it runs.
    #[serde(default)]
    pub backend: String,
    /// Whose it is.
    #[serde(default)]
    pub kernel_source: String,
    /// Its name in the link registry.
    pub entry_point: String,
    /// `auto` or a hexadecimal number, which goes into [`Contract::revision`].
    pub kernel_revision_hash: Option<String>,
    /// What it takes.
    pub accept: Accept,
    /// What it gives.
    #[serde(rename = "return")]
    pub returns: Returns,
    /// What it can do.
    #[serde(default)]
    pub caps: Capabilities,
    /// What it costs.
    pub cost: Cost,
    /// How wrong it may be.
    pub precision: Precision,
    /// When it repeats its bits.
    pub determinism: Determinism,
}

fn yes() -> bool {
    true
}

/// Operands and parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accept {
    /// The operands, in order.
    pub inputs: Vec<Input>,
    /// The parameters.
    pub op_params: Option<Parameters>,
}

/// One operand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// Its role, by which rules and formulas name it.
    pub name: String,
    /// With several, the contract stands for one kernel for each.
    pub dtypes: Vec<Dtype>,
    /// How many axes it may have.
    #[serde(default)]
    pub rank: Rank,
    /// How it may lie in memory.
    #[serde(default)]
    pub layout: Layout,
    /// What its shape must meet. The dimensions of blocks count values, not bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape_constraint: Option<Constraints>,
    /// What its bytes mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fdx: Option<Fdx>,
}

/// The layouts that a kernel takes. A flag that is left out is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// Row-major without gaps.
    pub contiguous: Contiguous,
    /// Any positive strides.
    pub strided: Flag,
    /// Strides of zero.
    pub broadcast_stride0: Flag,
    /// A start that is not that of the data.
    pub start_offset: Flag,
    /// Negative strides.
    pub reverse_strides: Flag,
    /// Ours: a [`Matrix`](blockquant::Matrix), whose bytes only blockquant can read.
    pub prepared: Flag,
}

impl Default for Layout {
    fn default() -> Self {
        let no = Flag::Rejected;
        Self {
            contiguous: Contiguous::Required,
            strided: no,
            broadcast_stride0: no,
            start_offset: no,
            reverse_strides: no,
            prepared: no,
        }
    }
}

/// What opaque bytes mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fdx {
    /// Whether they mean nothing without these facts.
    #[serde(default)]
    pub requires_ext: bool,
    /// The dtype behind them.
    pub sub_byte: Option<Dtype>,
    /// Their quantization.
    pub quant: Option<Quant>,
}

/// A quantization.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quant {
    /// Its kind.
    pub family: Family,
    /// The format of GGML blocks.
    pub ggml_dtype: Option<GgmlDtype>,
    /// What shares a scale, in other families.
    pub granularity: Option<Granularity>,
    /// What the values stand for.
    pub role: Option<QuantRole>,
    /// The operand that holds the scales, in other families.
    pub scale_operand: Option<String>,
}

/// An operation's parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameters {
    /// Their name.
    pub variant: String,
    /// Each of them, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, Parameter>,
}

/// One parameter, in free text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its type.
    pub kind: String,
    /// What it must meet.
    pub constraint: Option<String>,
    /// Anything else.
    pub note: Option<String>,
}

/// Results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Returns {
    /// The outputs, which the caller allocates.
    pub outputs: Vec<Output>,
}

/// One result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// Its role.
    pub name: String,
    /// Its dtype.
    pub dtype_rule: DtypeRule,
    /// Its shape.
    pub shape_rule: ShapeRule,
    /// How it lies in memory.
    pub layout_guarantee: Option<String>,
    /// Which input it overwrites, or `none`.
    pub aliasing: Option<String>,
    /// What its bytes mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fdx: Option<Fdx>,
}

/// Abilities and hints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    /// Who deals with operands that are not contiguous.
    pub awkward_layout_strategy: Option<Strategy>,
    /// Hints of when it is faster.
    pub fast_paths: Vec<FastPath>,
    /// Whether it overwrites an input.
    pub in_place: bool,
    /// A hint of the alignment that it likes.
    pub alignment_bytes: Option<usize>,
    /// A hint of the least that it reads.
    pub access_granularity_bits: Option<usize>,
}

/// A hint of when a kernel is faster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FastPath {
    /// The condition.
    pub when: String,
    /// The cost then.
    pub class: Option<CostClass>,
    /// Anything else.
    pub note: Option<String>,
}

/// The work of a call. What is left out is unknown, not zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Where the figures come from.
    pub provenance: Option<Provenance>,
    /// The kind of work.
    pub class: CostClass,
    /// Multiplications and additions.
    pub flops: Option<Formula>,
    /// Bytes read and written.
    pub bytes_moved: Option<Formula>,
    /// The time of the smallest call.
    pub overhead_ns: Option<Formula>,
    /// Bytes held.
    #[serde(default)]
    pub memory: Memory,
}

/// Bytes held during a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// On an accelerator.
    pub device_bytes: Option<Formula>,
    /// In main memory.
    pub host_bytes: Option<Formula>,
    /// On disk.
    pub disk_bytes: Option<Formula>,
}

/// Bounds on the errors that [`Errors`](crate::judge::Errors) defines. What is left out is not promised.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Precision {
    /// Whether one machine always gives the same bits.
    pub bit_stable_on_same_hardware: bool,
    /// In units in the last place.
    pub max_ulp: Option<u64>,
    /// As a share of the magnitude.
    pub max_relative: Option<f64>,
    /// Ours: a lower `max_relative` for the sizes of one call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_relative_at: Option<Formula>,
    /// As a difference.
    pub max_absolute: Option<f64>,
    /// Whether the author has examined it. Only the Judge's audit counts for the planner.
    pub audited: bool,
    /// Anything else.
    pub notes: Option<String>,
}

impl Contract {
    /// A hash of every field but the blurb, and of the provider's build.
    pub fn revision(&self, provider: &Provider) -> u64 {
        let promises = (&provider.revision_base, Self { blurb: String::new(), ..self.clone() });
        twox_hash::XxHash3_64::oneshot(&serde_json::to_vec(&promises).expect("every key is text"))
    }
}
