//! What a header says about a tensor.

use std::fmt;

use blockquant::Format;
use bstr::BString;

use crate::Fault;

/// A ggml type code, whether or not there are kernels for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorType(pub u32);

/// ggml's types that are no [`Format`]: the code, the name and the bytes of a value. These can be copied.
const WITHOUT_KERNELS: &[(u32, &str, u64)] =
    &[(24, "I8", 1), (25, "I16", 2), (26, "I32", 4), (27, "I64", 8), (28, "F64", 8)];

impl TensorType {
    /// The format whose kernels handle this type.
    pub fn format(self) -> Option<Format> {
        Format::from_code(self.0)
    }

    /// The type with this name, in any letter case.
    pub fn named(name: &str) -> Result<Self, blockquant::Error> {
        let plain = WITHOUT_KERNELS.iter().find(|row| row.1.eq_ignore_ascii_case(name));
        plain.map_or_else(|| name.parse::<Format>().map(Self::from), |row| Ok(Self(row.0)))
    }

    /// How many values and how many bytes a block has, if the type is known.
    pub fn block(self) -> Option<(u64, u64)> {
        self.describe().map(|(_, len, bytes)| (len, bytes))
    }

    fn describe(self) -> Option<(&'static str, u64, u64)> {
        match self.format() {
            Some(format) => Some((format.name(), format.block_len() as u64, format.block_bytes() as u64)),
            None => {
                WITHOUT_KERNELS.iter().find(|row| row.0 == self.0).map(|&(_, name, bytes)| (name, 1, bytes))
            }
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
