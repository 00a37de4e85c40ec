//! Which kernels are alternatives to each other.

use std::fmt;

use blockquant::Format;

use crate::fkc::{Dtype, Operation};

/// What an operand's elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Type {
    /// Numbers.
    Plain(Dtype),
    /// The bytes of a format that is not a dtype.
    Blocks(Format),
}

const FLOAT_FORMATS: [(Format, Dtype); 3] =
    [(Format::F32, Dtype::F32), (Format::F16, Dtype::F16), (Format::BF16, Dtype::BF16)];

impl From<Format> for Type {
    fn from(format: Format) -> Self {
        FLOAT_FORMATS
            .iter()
            .find(|float| float.0 == format)
            .map_or(Self::Blocks(format), |float| Self::Plain(float.1))
    }
}

impl Type {
    pub(crate) const F32: Self = Self::Plain(Dtype::F32);

    /// The format that stores values in this way, if there is one.
    pub fn format(self) -> Option<Format> {
        match self {
            Self::Plain(dtype) => FLOAT_FORMATS.iter().find(|float| float.1 == dtype).map(|float| float.0),
            Self::Blocks(format) => Some(format),
        }
    }

    /// The dtype in memory, which is U8 for blocks.
    pub fn dtype(self) -> Dtype {
        if let Self::Plain(dtype) = self { dtype } else { Dtype::U8 }
    }

    pub(crate) fn block_len(self) -> usize {
        self.format().map_or(1, Format::block_len)
    }

    pub(crate) fn block_bytes(self) -> usize {
        self.format().map_or(self.dtype().size(), Format::block_bytes)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Blocks(format) => format.fmt(f),
        }
    }
}

/// What alternative kernels have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Key {
    /// What they do.
    pub operation: Operation,
    /// What they take.
    pub inputs: Vec<Type>,
    /// What they give.
    pub output: Type,
    /// Where they run, in lower case.
    pub backend: String,
}

pub(crate) const CPU: &str = "cpu";

impl Key {
    /// Checks that the operation has such operands.
    pub(crate) fn new(
        operation: Operation,
        inputs: Vec<Type>,
        output: Type,
        backend: &str,
    ) -> Result<Self, String> {
        use Operation::*;
        let (stored, u32) = (|kind: Type| kind.format().is_some(), Type::Plain(Dtype::U32));
        let fits = match (operation, &inputs[..]) {
            (Quantize, &[values @ Type::Plain(_), ref rest @ ..]) => {
                stored(values) && stored(output) && [Type::F32; 2].starts_with(rest)
            }
            (Dequantize, &[weights]) | (QMatMul, &[Type::F32, weights]) => {
                stored(weights) && output == Type::F32
            }
            (QMatMulIndexed, &[Type::F32, weights, choices]) => {
                stored(weights) && (choices, output) == (u32, Type::F32)
            }
            (MatMul, &[values @ Type::Plain(_), Type::Plain(_)]) => output == values,
            (Permute | Transpose | Contiguize, &[values @ Type::Plain(_)]) => output == values,
            _ => false,
        };
        let key = Self { operation, inputs, output, backend: backend.to_ascii_lowercase() };
        if fits { Ok(key) } else { Err(format!("there is no operation {key}")) }
    }

    /// The type that tells it from the other keys of its operation: that of the weights, if there are any.
    pub fn subject(&self) -> Type {
        if self.operation == Operation::Quantize {
            self.output
        } else {
            self.inputs[self.inputs.len().min(2) - 1]
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = Vec::from_iter(self.inputs.iter().map(Type::to_string)).join(", ");
        write!(f, "{}({inputs}) -> {}", self.operation, self.output)?;
        if self.backend == CPU { Ok(()) } else { write!(f, " on {}", self.backend) }
    }
}
