use std::path::{Path, PathBuf};

/// Why a model was not run, or its result not written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum Error {
    #[error(transparent)]
    Model(#[from] blockquant_model::Error),
    #[error(transparent)]
    File(#[from] blockquant_gguf::Error),
    #[error(transparent)]
    Kernel(#[from] blockquant::Error),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{0}")]
    Usage(String),
    #[error("the architecture {found:?} cannot be run; those that can are {supported}")]
    Architecture { found: String, supported: String },
    #[error("the model cannot be run: {0}")]
    Unfit(String),
    #[error("the model's tokenizer cannot be used: {0}")]
    Tokenizer(String),
    #[error("{} has {tokens} tokens, and one chunk needs {context}", path.display())]
    ShortText { path: PathBuf, tokens: usize, context: usize },
    #[error("{0} has NaN or infinity")]
    NotFinite(String),
    #[error("a file of {wanted} bytes cannot be made; the smallest has {least}")]
    TooSmall { wanted: u64, least: u64 },
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}
