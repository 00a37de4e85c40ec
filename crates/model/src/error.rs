use std::path::{Path, PathBuf};

use blockquant::Format;
use blockquant_gguf::TensorType;
use bstr::BString;

/// Why a model was not quantized. Names from files are shown quoted and escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum Error {
    #[error(transparent)]
    File(#[from] blockquant_gguf::Error),
    #[error(transparent)]
    Kernel(#[from] blockquant::Error),
    #[error("the output's header would be invalid: {0}")]
    Header(#[from] blockquant_gguf::Fault),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{}: this is not UTF-8: {cause}", path.display())]
    NotUtf8 { path: PathBuf, cause: std::str::Utf8Error },

    #[error("hf:{name}: {problem}")]
    Hub { name: String, problem: String },
    #[error("{}: {problem}", path.display())]
    Checkpoint { path: PathBuf, problem: String },
    #[error("the architecture {found:?} cannot be converted; those that can are {supported}")]
    UnsupportedArchitecture { found: String, supported: String },
    #[error("the checkpoint is already quantized with {0:?}; only F32, F16, BF16 and FP8 can be converted")]
    Prequantized(String),

    #[error("{0}")]
    Usage(String),
    #[error("unknown type {name:?}; the choices are {choices}")]
    UnknownPreset { name: String, choices: String },
    #[error("{0} is for activations, and llama.cpp does not load weights in it")]
    ActivationFormat(Format),
    #[error("bad override {text:?}: {problem}")]
    BadOverride { text: String, problem: String },
    #[error("{}, line {line}: {cause}", path.display())]
    InFile { path: PathBuf, line: usize, cause: Box<Error> },
    #[error("the tensor type override {0:?} matches no tensor")]
    UnusedOverride(String),
    #[error("--include-weights and --exclude-weights cannot be used together")]
    IncludeAndExclude,
    #[error("layer {0} cannot be pruned: the model has no such layer")]
    NoSuchLayer(u32),
    #[error("pruning would leave no layer")]
    AllLayersPruned,
    #[error("the output {} is the same file as the input {}", output.display(), input.display())]
    OutputIsInput { output: PathBuf, input: PathBuf },
    #[error("another run is writing the shards of {}", .0.display())]
    Busy(PathBuf),
    #[error(
        "{} has another fingerprint: it is from other options, weights or another version; remove the older \
         shards, or choose another output",
        .0.display()
    )]
    ForeignShard(PathBuf),

    #[error("unknown architecture {0:?}; with --pure, which needs no knowledge of it, it can be quantized")]
    UnknownArchitecture(BString),
    #[error("the model has no {0} in its metadata; --pure does without it")]
    MissingKey(String),
    #[error("the metadata key {key} is {value}, but must be a whole number from 0 to 2^32 - 1")]
    BadKey { key: String, value: String },
    #[error("tensor {tensor:?} is stored as {kind}, which blockquant cannot decode")]
    Undecodable { tensor: BString, kind: TensorType },
    #[error(
        "tensor {tensor:?} is already quantized to {kind}; --allow-requantize permits losing more quality"
    )]
    Requantize { tensor: BString, kind: TensorType },
    #[error("tensor {tensor:?} has rows of {row_len}, but {format} needs a multiple of {}", format.block_len())]
    RowLength { tensor: BString, row_len: u64, format: Format },

    #[error(
        "{preset} needs an imatrix entry for tensor {tensor:?}; give one with --imatrix, or give the tensor another type"
    )]
    NeedsImatrix { preset: &'static str, tensor: BString },
    #[error(
        "the imatrix does not fit this model: tensor {tensor:?} has the shape {shape:?} and needs {needed} values, \
         but its entry has the shape {entry:?}"
    )]
    ImatrixShape { tensor: BString, shape: Vec<u64>, needed: u64, entry: Vec<u64> },
    #[error(
        "the imatrix is from another model: it has an entry {entry:?} of shape {shape:?}, and this model has no \
         such tensor"
    )]
    ForeignImatrix { entry: BString, shape: Vec<u64> },
    #[error(
        "tensor {tensor:?} has rows of {row_len}, over the limit of {} with an imatrix",
        crate::MAX_WEIGHTED_ROW
    )]
    RowTooLong { tensor: BString, row_len: u64 },

    #[error("tensor {tensor:?} has a NaN or an infinity at row {row}, column {column}")]
    NotFinite { tensor: BString, row: u64, column: u64 },
    #[error("tensor {tensor:?} has {value:e} at row {row}, column {column}, which overflows {format}")]
    Overflow { tensor: BString, row: u64, column: u64, value: f32, format: Format },
    #[error("tensor {tensor:?} has the shape {base:?} in the base, but {other:?} in the other model")]
    ShapesDiffer { tensor: BString, base: Vec<u64>, other: Vec<u64> },
    #[error("in the {role} model, {cause}")]
    InModel { role: &'static str, cause: Box<Error> },
    #[error("interrupted; no unfinished file was left")]
    Cancelled,
}

impl Error {
    pub(crate) fn checkpoint(path: &Path, problem: impl ToString) -> Self {
        Self::Checkpoint { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}
