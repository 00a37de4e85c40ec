use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;

/// A fault, and the file that has it.
#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub fault: Fault,
}

/// What is wrong with a file. Names from the file are shown quoted and escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is not a regular file")]
    NotAFile,
    #[error("the file is read-only")]
    ReadOnly,
    #[error("this is not a GGUF file: it does not start with \"GGUF\"")]
    NotGguf,
    #[error("this is a Git LFS pointer, not the file that it stands for; fetch that with `git lfs pull`")]
    LfsPointer,
    #[error("this is a big-endian GGUF file; only little-endian files are supported")]
    BigEndian,
    #[error("GGUF version {0} is not supported; versions 2 and 3 are")]
    Version(u32),
    #[error("the file is truncated: it has {actual} bytes and needs at least {needed}")]
    Truncated { needed: u64, actual: u64 },
    #[error("the file was truncated while it was being read")]
    Shrank,
    #[error("{what} is {claimed}, over the limit of {limit}")]
    OverLimit { what: &'static str, claimed: u64, limit: u64 },
    #[error("metadata has the unknown value type {0}")]
    ValueType(u32),
    #[error("metadata has an array of arrays, which llama.cpp does not load")]
    NestedArray,
    #[error("an array's elements are not all of one type")]
    MixedArray,
    #[error("a metadata key is empty")]
    EmptyKey,
    #[error("the {what} {name:?} appears twice")]
    Duplicate { what: &'static str, name: BString },
    #[error("general.alignment is {0}; it must be a u32 and a power of two")]
    Alignment(String),
    #[error("tensor {name:?} {problem}")]
    Tensor { name: BString, problem: String },
    #[error("the range is not inside tensor {0}")]
    OutOfRange(usize),
    #[error("the new metadata does not take the same room as the old")]
    MetadataMoved,

    #[error("this is shard {number} of {count}; start from the first")]
    NotFirstShard { number: u64, count: u64 },
    #[error("this is the first of {0} shards, so its name must end in -00001-of-{0:05}.gguf")]
    ShardName(u64),
    #[error("shard {number} of {count} is missing")]
    MissingShard { number: usize, count: usize },
    #[error("the shards do not belong together: {key} should be {expected}, but is {found}")]
    ShardMismatch { key: &'static str, expected: u64, found: String },

    #[error("this is not an imatrix: {0}")]
    NotImatrix(String),
    #[error("the imatrix entry {name:?} {problem}")]
    ImatrixEntry { name: BString, problem: String },

    #[error("not enough disk space: {needed} bytes are needed and {available} are free")]
    NoSpace { needed: u64, available: u64 },
}

impl Fault {
    /// Passes on a claimed size, unless it is over its limit.
    pub fn check_limit(what: &'static str, claimed: u64, limit: u64) -> Result<u64, Self> {
        if claimed <= limit { Ok(claimed) } else { Err(Self::OverLimit { what, claimed, limit }) }
    }
}

/// Runs `work`, and blames `path` for any fault.
pub(crate) fn within<T>(path: &Path, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Error> {
    work().map_err(|fault| Error { path: path.into(), fault })
}
