use std::path::PathBuf;

use crate::fkc::Problem;
use crate::{Candidate, Key};

/// Why a kernel failed. Any error converts to this.
pub type KernelError = Box<dyn std::error::Error + Send + Sync>;

/// Why a bundle, a call or a profile was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A bundle has errors, so none of it was registered.
    #[error("{}", list(.0))]
    Bundle(Vec<Problem>),
    /// An entry point has a kernel already.
    #[error("the entry point {0:?} is linked already")]
    AlreadyLinked(String),
    /// The operands do not fit the operation, or are not those that were planned for.
    #[error("{0}")]
    BadCall(String),
    /// The Judge was asked for something that it cannot do.
    #[error("{0}")]
    BadOptions(String),
    /// No kernel meets the request.
    #[error("no kernel for {key} meets the request{}{}", if candidates.is_empty() { "" } else { ": " }, list(candidates))]
    NoKernel {
        /// What was asked for.
        key: Key,
        /// Why each kernel under that key was dropped.
        candidates: Vec<Candidate>,
    },
    /// A kernel failed.
    #[error("{kernel}: {cause}")]
    Kernel {
        /// Its name.
        kernel: String,
        /// What it said.
        cause: KernelError,
    },
    /// A profile was made on another CPU or in another version.
    #[error("the profile is stale: {0}")]
    StaleProfile(String),
    /// A file could not be read, written, loaded or run.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: KernelError,
    },
    /// One of our own kernels refused to make or take a test's operands.
    #[error(transparent)]
    Operand(#[from] blockquant::Error),
    /// The oracle refused a test's operands.
    #[error(transparent)]
    Oracle(#[from] blockquant_reference::Error),
    /// A model or an imatrix could not be read.
    #[error(transparent)]
    Gguf(#[from] blockquant_gguf::Error),
}

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>, cause: impl Into<KernelError>) -> Self {
        Self::File { path: path.into(), cause: cause.into() }
    }
}

fn list(items: &[impl ToString]) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join("; ")
}
