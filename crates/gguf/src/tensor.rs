//! What a header says about a tensor.

use std::fmt;

use blockquant::Format;
use bstr::BString;

use crate::Fault;

/// A ggml type code, whether or not there are kernels for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorType(pub u32);

/// ggml's types that are no [`Format`]: code, name, values and bytes in a block. These can be copied.
const WITHOUT_KERNELS: &[(u32, &str, u64, u64)] = &[
    (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74),
    (18, "IQ3_XXS", 256, 98),
    (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18),
    (21, "IQ3_S", 256, 110),
    (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136),
    (24, "I8", 1, 1),
    (25, "I16", 1, 2),
    (26, "I32", 1, 4),
    (27, "I64", 1, 8),
    (28, "F64", 1, 8),
    (29, "IQ1_M", 256, 56),
    (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17),
    (40, "NVFP4", 64, 36),
    (41, "Q1_0", 128, 18),
    (42, "Q2_0", 64, 18),
    (43, "F8_E4M3", 1, 1),
];

impl TensorType {
    /// The format whose kernels handle this type.
    pub fn format(self) -> Option<Format> {
        Format::from_code(self.0)
    }

    /// How many values and how many bytes a block has, if the type is known.
    pub fn block(self) -> Option<(u64, u64)> {
        self.describe().map(|(_, len, bytes)| (len, bytes))
    }

    fn describe(self) -> Option<(&'static str, u64, u64)> {
        match self.format() {
            Some(format) => Some((format.name(), format.block_len() as u64, format.block_bytes() as u64)),
            None => WITHOUT_KERNELS
                .iter()
                .find(|row| row.0 == self.0)
                .map(|&(_, name, len, bytes)| (name, len, bytes)),
        }
    }
}

impl From<Format> for TensorType {
    fn from(format: Format) -> Self {
        Self(format.code())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.describe() {
            Some((name, ..)) => f.pad(name),
            None => f.pad(&format!("unknown type {}", self.0)),
        }
    }
}

/// A tensor's name, shape and type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// At most 63 bytes.
    pub name: BString,
    /// At most four dimensions, the row length first.
    pub shape: Vec<u64>,
    /// How the values are stored.
    pub kind: TensorType,
}

impl Tensor {
    /// Describes a tensor. Readers and writers check it.
    pub fn new(name: impl Into<BString>, shape: &[u64], kind: impl Into<TensorType>) -> Self {
        Self { name: name.into(), shape: shape.into(), kind: kind.into() }
    }

    /// The length of an axis; 1 beyond the last.
    pub fn dim(&self, axis: usize) -> u64 {
        self.shape.get(axis).copied().unwrap_or(1)
    }

    /// The number of dimensions without trailing ones, but at least 1.
    pub fn rank(&self) -> usize {
        self.shape.iter().rposition(|&dim| dim != 1).map_or(1, |last| last + 1)
    }

    /// The number of values.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count, &dim| count.saturating_mul(dim))
    }

    /// The size of the data without padding, if the type is known.
    pub fn bytes(&self) -> Option<u64> {
        self.kind.block().map(|(len, bytes)| (self.elements() / len).saturating_mul(bytes))
    }

    pub(crate) fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault::Tensor { name: self.name.clone(), problem: problem.into() }
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        Fault::check_limit("the length of a tensor's name", self.name.len() as u64, 63)?;
        Fault::check_limit("a tensor's rank", self.shape.len() as u64, 4)?;
        // Far above any real tensor, and low enough that no sum of sizes overflows.
        const MAX_ELEMENTS: u64 = 1 << 40;
        if self.shape.iter().fold(1u64, |count, &dim| count.saturating_mul(dim.max(1))) > MAX_ELEMENTS {
            return Err(self.fault(format!("has the shape {:?}, over the limit of 2^40 values", self.shape)));
        }
        match self.kind.block() {
            Some((len, _)) if !self.dim(0).is_multiple_of(len) => Err(self.fault(format!(
                "has rows of {}, but {} needs a multiple of {len}",
                self.dim(0),
                self.kind
            ))),
            _ => Ok(()),
        }
    }
}
