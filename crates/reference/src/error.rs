//! Why an input is refused.

use std::ops::RangeInclusive;

use crate::Format;

/// Why an input is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The data does not fill the shape exactly.
    #[error("shape {shape:?} holds {expected} elements, but {actual} were given")]
    DataLength {
        /// The shape asked for.
        shape: Vec<usize>,
        /// The elements that it holds.
        expected: usize,
        /// The elements given.
        actual: usize,
    },
    /// A count of elements or bytes does not fit in a `usize`.
    #[error("the size of shape {shape:?} overflows")]
    Overflow {
        /// The shape of the input or the result.
        shape: Vec<usize>,
    },
    /// There is no memory for the result.
    #[error("cannot allocate a result of shape {shape:?}")]
    Allocation {
        /// The shape of the result.
        shape: Vec<usize>,
    },
    /// The tensor to reorder has too few or too many dimensions.
    #[error("shape {shape:?} must have a rank in {allowed:?}")]
    Rank {
        /// The tensor's shape.
        shape: Vec<usize>,
        /// The ranks that the operation takes.
        allowed: RangeInclusive<usize>,
    },
    /// The axes do not name each dimension exactly once.
    #[error("{axes:?} is not a permutation of the axes of shape {shape:?}")]
    Axes {
        /// The tensor's shape.
        shape: Vec<usize>,
        /// The axes given.
        axes: Vec<usize>,
    },
    /// The operands of a product do not fit together.
    #[error("cannot multiply {left:?} by {right:?}: {mismatch}")]
    Shapes {
        /// The left operand's shape.
        left: Vec<usize>,
        /// The right operand's shape; `[n, k]` for quantized weights.
        right: Vec<usize>,
        /// The first rule that they break.
        mismatch: Mismatch,
    },
    /// A row would end inside a block.
    #[error("a row of {k} elements is not a whole number of {format} blocks of {}", format.block_len())]
    RowLength {
        /// The weights' format.
        format: Format,
        /// The row length given.
        k: usize,
    },
    /// The bytes are not exactly those of the weights.
    #[error("{format} weights of shape {shape:?} take {expected} bytes, but {actual} were given")]
    ByteLength {
        /// The weights' format.
        format: Format,
        /// `[n, k]`.
        shape: [usize; 2],
        /// The bytes that they take.
        expected: usize,
        /// The bytes given.
        actual: usize,
    },
}

/// How the operands of a product fail to fit together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Mismatch {
    /// A rank is outside this range.
    #[error("ranks must be in {0:?}")]
    UnsupportedRank(RangeInclusive<usize>),
    /// One operand has more dimensions than the other.
    #[error("the ranks differ")]
    Rank,
    /// The leading dimensions are not the same. Nothing is broadcast.
    #[error("the batch dimensions differ")]
    Batch,
    /// The operands disagree on `k`.
    #[error("the inner dimensions differ")]
    Inner,
}

impl Mismatch {
    pub(crate) fn between(self, left: &[usize], right: &[usize]) -> Error {
        Error::Shapes { left: left.to_vec(), right: right.to_vec(), mismatch: self }
    }
}
