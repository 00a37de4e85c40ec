use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::within;
use crate::header::{Header, MAGIC, locate};
use crate::input::{self, Input};
use crate::{Error, Fault, Metadata, Tensor, positioned};

/// One open GGUF file with a valid header.
pub struct Reader {
    path: PathBuf,
    file: File,
    len: u64,
    header: Header,
}

impl Reader {
    /// Reads and checks the header, and that the file is long enough for its tensors.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        within(path, || {
            let (file, len, magic) = input::open(path)?;
            if magic != MAGIC {
                return Err(Fault::NotGguf);
            }
            let header = Header::read(&mut Input::new(&file, len)?, len)?;
            Ok(Self { path: path.into(), file, len, header })
        })
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size of the file in bytes.
    pub fn file_size(&self) -> u64 {
        self.len
    }

    /// The GGUF version: 2 or 3.
    pub fn version(&self) -> u32 {
        self.header.version
    }

    /// The keys and values.
    pub fn metadata(&self) -> &Metadata {
        &self.header.metadata
    }

    /// Moves the metadata out, which spares a copy of a vocabulary.
    pub fn take_metadata(&mut self) -> Metadata {
        std::mem::take(&mut self.header.metadata)
    }

    /// The tensors, in the file's order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.header.tensors
    }

    /// Where each tensor's data lies in the file. One of an unknown type runs up to the next.
    pub fn extents(&self) -> &[Range<u64>] {
        &self.header.extents
    }

    /// Fills `buffer` from byte `offset` of the tensor with this index.
    pub fn read_at(&self, tensor: usize, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        within(&self.path, || {
            positioned::read(&self.file, locate(self.extents(), tensor, offset, buffer.len())?, buffer)
        })
    }

    /// The open file, for mapping it.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn into_file(self) -> File {
        self.file
    }
}
