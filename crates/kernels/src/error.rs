use crate::{Format, Isa, Search};

/// Why a kernel refused its input.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The number of values is not a multiple of the format's block length.
    #[error("{len} values are not a whole number of {format} blocks of {}", format.block_len())]
    PartialBlock {
        /// The format whose blocks were needed.
        format: Format,
        /// The number of values.
        len: usize,
    },
    /// The number of bytes is not a multiple of the format's block size.
    #[error("{bytes} bytes are not a whole number of {format} blocks of {} bytes", format.block_bytes())]
    PartialBytes {
        /// The format that the bytes should hold.
        format: Format,
        /// The number of bytes.
        bytes: usize,
    },
    /// The number of values is not a multiple of the importance's length.
    #[error("{len} values are not a whole number of rows of {row_len}, the length of the importance")]
    PartialRow {
        /// The number of values.
        len: usize,
        /// The number of importance values.
        row_len: usize,
    },
    /// The output is not exactly as long as the result.
    #[error("the output has room for {actual} {unit}, but the result has {expected}")]
    OutputLength {
        /// The length of the result.
        expected: usize,
        /// The length of the output.
        actual: usize,
        /// What the lengths count.
        unit: &'static str,
    },
    /// A count of bytes or values does not fit a `usize`, or working memory for it cannot be had.
    #[error("the data is too large for memory")]
    TooLarge,
    /// Encoding was asked to read blocks.
    #[error("cannot encode from {0}: decode it first")]
    NotFloats(Format),
    /// The format cannot be encoded with that search.
    #[error("{format} has no {search} search; use best or quick")]
    NoSuchSearch {
        /// The format being written.
        format: Format,
        /// The search.
        search: Search,
    },
    /// The format does not round its weights one by one, or does not search for its scales.
    #[error("{0} takes no error feedback")]
    NoFeedback(Format),
    /// A value is NaN or infinite.
    #[error("value {index} is NaN or infinite")]
    NotFinite {
        /// The position of the first such value.
        index: usize,
    },
    /// A finite value, or the scale of its block, is beyond the format's range.
    #[error("value {index} ({value:e}) is too large for {format}")]
    Overflow {
        /// The format being written.
        format: Format,
        /// The position of that value, or of the largest in that block.
        index: usize,
        /// That value.
        value: f32,
    },
    /// An importance is negative, NaN or infinite.
    #[error("the importance of column {column} is {value}; it must be finite and not negative")]
    BadImportance {
        /// Its position.
        column: usize,
        /// The importance.
        value: f32,
    },
    /// A shape or its strides do not describe the data.
    #[error("the shape {shape:?} {problem}")]
    BadShape {
        /// The shape.
        shape: Vec<usize>,
        /// What is wrong with it.
        problem: String,
    },
    /// Two operands do not fit each other.
    #[error("the shapes {left:?} and {right:?} do not match: {rule}")]
    ShapeMismatch {
        /// The shape of the first operand.
        left: Vec<usize>,
        /// The shape of the second.
        right: Vec<usize>,
        /// What they must have in common.
        rule: &'static str,
    },
    /// An indexed product names an expert that was not given.
    #[error("choice {position} is expert {expert}, but there are {count} experts")]
    NoSuchExpert {
        /// The position among the choices.
        position: usize,
        /// The choice.
        expert: u32,
        /// The number of experts.
        count: usize,
    },
    /// A matrix was prepared for registers of another width.
    #[error("the matrix was prepared for {prepared}, and cannot be multiplied on {used}")]
    PreparedElsewhere {
        /// The instruction set of the context that prepared it.
        prepared: Isa,
        /// The instruction set of this context.
        used: Isa,
    },
    /// Threads could not be started.
    #[error("cannot start {count} threads: {cause}")]
    Threads {
        /// How many were asked for.
        count: usize,
        /// Why not.
        cause: String,
    },
    /// The function given to [`Context::interrupted_by`](crate::Context::interrupted_by) has stopped the call.
    #[error("interrupted")]
    Interrupted,
    /// A name does not stand for any format, search, route or instruction set.
    #[error("unknown {kind} {name:?}; the choices are {choices}")]
    UnknownName {
        /// What was being named.
        kind: &'static str,
        /// The name.
        name: String,
        /// The valid names.
        choices: String,
    },
}

impl Error {
    pub(crate) fn unknown(
        kind: &'static str,
        name: &str,
        choices: impl IntoIterator<Item = &'static str>,
    ) -> Self {
        Self::UnknownName { kind, name: name.into(), choices: Vec::from_iter(choices).join(", ") }
    }

    /// The choice that has a name, in any letter case.
    pub(crate) fn find_named<T: Copy>(
        kind: &'static str,
        name: &str,
        choices: &[T],
        name_of: fn(T) -> &'static str,
    ) -> Result<T, Self> {
        let all = || choices.iter().copied();
        all()
            .find(|&choice| name_of(choice).eq_ignore_ascii_case(name))
            .ok_or_else(|| Self::unknown(kind, name, all().map(name_of)))
    }

    pub(crate) fn bad_shape(shape: &[usize], problem: impl Into<String>) -> Self {
        Self::BadShape { shape: shape.into(), problem: problem.into() }
    }

    pub(crate) fn mismatch(left: &[usize], right: &[usize], rule: &'static str) -> Self {
        Self::ShapeMismatch { left: left.into(), right: right.into(), rule }
    }

    pub(crate) fn check_output(expected: usize, actual: usize, unit: &'static str) -> Result<(), Self> {
        if expected == actual { Ok(()) } else { Err(Self::OutputLength { expected, actual, unit }) }
    }
}
