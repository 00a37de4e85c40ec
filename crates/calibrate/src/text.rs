//! Text, cut into chunks of tokens as llama.cpp's tools cut it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use blockquant_model::DownloadWatcher;

use crate::Error;
use crate::network::Network;
use crate::tokenizer::Tokenizer;

const MAX_BYTES: u64 = 256 << 20;

/// Some text, and how a model is to be run on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Text {
    /// A UTF-8 file.
    pub path: PathBuf,
    /// The tokens in a chunk.
    pub context: usize,
    /// The most chunks to take.
    pub chunks: Option<NonZeroUsize>,
    /// How many threads work; by default, one for each processor.
    pub threads: Option<NonZeroUsize>,
    /// Leaves activations as they are. Otherwise they are rounded as llama.cpp rounds them, which is also faster.
    pub exact: bool,
    /// Is told how downloads go.
    pub on_download: Option<DownloadWatcher>,
}

impl Text {
    /// All of a file, in chunks of 512 tokens.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), context: 512, chunks: None, threads: None, exact: false, on_download: None }
    }

    /// Whole chunks, each starting with the model's token for that if it has one.
    pub(crate) fn tokens(&self, network: &Network) -> Result<Vec<u32>, Error> {
        let (path, context) = (&self.path, self.context);
        network.check_context(context)?;
        let text = blockquant_model::text::read(path, MAX_BYTES)?;
        let tokenizer = Tokenizer::new(&network.source.metadata)?;
        let mut tokens = Vec::from_iter(tokenizer.start);
        let wanted = self.chunks.map_or(usize::MAX, |chunks| chunks.get().saturating_mul(context));
        tokens.extend(tokenizer.encode(text.strip_suffix('\n').unwrap_or(&text), wanted)?);
        if tokens.len() < context {
            return Err(Error::ShortText { path: path.clone(), tokens: tokens.len(), context });
        }
        tokens.truncate(wanted.min(tokens.len() / context * context));
        tokens.chunks_mut(context).for_each(|chunk| chunk[0] = tokenizer.start.unwrap_or(chunk[0]));
        Ok(tokens)
    }
}
