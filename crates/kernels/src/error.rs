use crate::Format;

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
    /// A count of bytes or values does not fit a `usize`.
    #[error("the data is too large to address")]
    TooLarge,
    /// Encoding was asked to read blocks.
    #[error("cannot encode from {0}: decode it first")]
    NotFloats(Format),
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
    /// A name does not stand for any format, search or instruction set.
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

    pub(crate) fn check_output(expected: usize, actual: usize, unit: &'static str) -> Result<(), Self> {
        if expected == actual { Ok(()) } else { Err(Self::OutputLength { expected, actual, unit }) }
    }
}
