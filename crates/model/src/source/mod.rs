//! Where weights come from. Whatever its form, a model is read as the GGUF file that it would be.

mod checkpoint;
mod folder;
mod hub;

use std::path::{Path, PathBuf};

use blockquant_gguf::{Metadata, Reader, Tensor, shards};
pub(crate) use checkpoint::Scratch;
use checkpoint::Weights;
pub use checkpoint::pre_tokenizer;
use folder::Folder;
pub use hub::DownloadWatcher;

use crate::Error;

/// A model in any form, read as the GGUF file that it would be.
pub struct Source {
    /// Its keys.
    pub metadata: Metadata,
    /// Its tensors, without their data.
    pub tensors: Vec<Tensor>,
    /// Every file that was opened.
    pub files: Vec<PathBuf>,
    /// The size of the files that hold tensors.
    pub bytes: u64,
    /// The commit, for a model from the Hub.
    pub revision: Option<String>,
    /// What was left out, or may not run as it should.
    pub notes: Vec<String>,
    data: Data,
}

enum Data {
    /// The shards, and each tensor's shard and index in that.
    Gguf(Vec<Reader>, Vec<(usize, usize)>),
    Checkpoint(Weights),
}

impl Source {
    /// Opens a GGUF file or first shard, a Hugging Face folder, or `hf:OWNER/NAME[@REVISION]`.
    pub fn open(input: &Path, watcher: Option<&DownloadWatcher>) -> Result<Self, Error> {
        if let Some(name) = hub::name(input) {
            return checkpoint::open(Folder::on_hub(name, watcher)?);
        }
        if input.is_dir() {
            return checkpoint::open(Folder::local(input));
        }
        if input.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors")) {
            return Err(Error::checkpoint(input, "give the folder that holds this file and its config.json"));
        }
        let mut readers = shards::open(input)?;
        let counts = readers.iter().map(|reader| reader.tensors().len()).enumerate();
        let places = counts.flat_map(|(file, count)| (0..count).map(move |index| (file, index))).collect();
        Ok(Self {
            metadata: readers[0].take_metadata(),
            tensors: readers.iter().flat_map(Reader::tensors).cloned().collect(),
            files: readers.iter().map(|reader| reader.path().to_owned()).collect(),
            bytes: readers.iter().map(Reader::file_size).sum(),
            revision: None,
            notes: Vec::new(),
            data: Data::Gguf(readers, places),
        })
    }

    pub(crate) fn is_on_hub(input: &Path) -> bool {
        hub::name(input).is_some()
    }

    /// The index of the GGUF shard that holds a tensor.
    pub(crate) fn shard(&self, tensor: usize) -> usize {
        match &self.data {
            Data::Gguf(_, places) => places[tensor].0,
            Data::Checkpoint(_) => 0,
        }
    }

    /// Whether a tensor is stored by columns, so that short reads of it are slow.
    pub(crate) fn is_transposed(&self, tensor: usize) -> bool {
        matches!(&self.data, Data::Checkpoint(weights) if weights.is_transposed(tensor))
    }

    /// Fills `out` with whole values or blocks, from byte `offset` of a tensor on.
    pub fn read_at(&self, tensor: usize, offset: u64, out: &mut [u8]) -> Result<(), Error> {
        self.read(tensor, offset, out, &mut Scratch::default())
    }

    /// [`Source::read_at`], with working memory that is kept.
    pub(crate) fn read(
        &self,
        tensor: usize,
        offset: u64,
        out: &mut [u8],
        scratch: &mut Scratch,
    ) -> Result<(), Error> {
        match &self.data {
            Data::Gguf(readers, places) => {
                Ok(readers[places[tensor].0].read_at(places[tensor].1, offset, out)?)
            }
            Data::Checkpoint(weights) => weights.read(tensor, offset, out, scratch),
        }
    }
}
