//! Writing a file so that it appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::{NamedTempFile, TempPath};

use crate::error::within;
use crate::header::{Layout, locate};
use crate::{Error, Fault, Metadata, Tensor, positioned};

/// Where a file will really be put: its path with any symbolic link followed.
pub struct Destination {
    path: PathBuf,
    /// The file that is there now.
    old: Option<fs::Metadata>,
}

impl Destination {
    /// Refuses a path that holds something other than a regular file that may be written.
    pub fn new(path: &Path) -> Result<Self, Error> {
        within(path, || match fs::metadata(path) {
            Ok(old) if old.is_file() && old.permissions().readonly() => Err(Fault::ReadOnly),
            Ok(old) if old.is_file() => Ok(Self { path: fs::canonicalize(path)?, old: Some(old) }),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            Err(_) if !path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                // A link to a file that is yet to be made. A loop of links has failed above.
                let mut path = std::path::absolute(path)?;
                while let Ok(target) = fs::read_link(&path) {
                    path = path.with_file_name(target);
                }
                Ok(Self { path, old: None })
            }
            _ => Err(Fault::NotAFile),
        })
    }

    /// Checks that the folder exists, and that its disk has `needed` bytes free.
    pub fn check_space(&self, needed: u64) -> Result<(), Error> {
        within(self.folder(), || match fs4::available_space(self.folder())? {
            available if available < needed => Err(Fault::NoSpace { needed, available }),
            _ => Ok(()),
        })
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// A hidden file beside the destination, with the permissions that a plain write would leave.
    fn create_temporary(&self) -> io::Result<NamedTempFile> {
        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        let file = tempfile::Builder::new()
            .prefix(".blockquant-")
            .suffix(".partial")
            .make_in(self.folder(), create)?;
        if let Some(old) = &self.old {
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(file)
    }
}

/// A GGUF file in the making. Tensor data can arrive in pieces, in any order, from any thread.
///
/// Until it is [published](Finished::publish) the file has a hidden name, and dropping it removes it.
pub struct Writer {
    destination: Destination,
    file: NamedTempFile,
    layout: Layout,
    tensors: Vec<(Tensor, AtomicU64)>,
}

impl Writer {
    /// Starts a version 3 file that will hold these tensors, in this order.
    pub fn create(path: impl AsRef<Path>, metadata: &Metadata, tensors: &[Tensor]) -> Result<Self, Error> {
        let destination = Destination::new(path.as_ref())?;
        within(path.as_ref(), || {
            let layout = Layout::new(metadata, tensors)?;
            let file = destination.create_temporary()?;
            file.as_file().set_len(layout.file_len)?;
            let tensors = tensors.iter().map(|tensor| (tensor.clone(), AtomicU64::new(0))).collect();
            Ok(Self { destination, file, layout, tensors })
        })
    }

    /// Writes `bytes` at byte `offset` of the tensor with this index. Write each byte once.
    pub fn write_at(&self, tensor: usize, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        within(&self.destination.path, || {
            let position = locate(&self.layout.extents, tensor, offset, bytes.len())?;
            positioned::write(self.file.as_file(), position, bytes)?;
            self.tensors[tensor].1.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            Ok(())
        })
    }

    /// Checks that all data has arrived, and completes the file.
    pub fn finish(self) -> Result<Finished, Error> {
        let Self { destination, file, layout, tensors } = self;
        within(&destination.path, || {
            for (tensor, written) in tensors {
                let written = written.into_inner();
                if tensor.bytes() != Some(written) {
                    return Err(tensor.fault(format!("is not complete: {written} bytes were written")));
                }
            }
            // The header goes last, so what a killed process leaves behind is not a GGUF file.
            positioned::write(file.as_file(), 0, &layout.header)?;
            // Without this, a power cut could take the old file and the new one.
            if destination.old.is_some() {
                file.as_file().sync_data()?;
            }
            Ok(())
        })?;
        Ok(Finished { path: destination.path, file: file.into_temp_path() })
    }
}

/// A complete file that still has its hidden name.
pub struct Finished {
    path: PathBuf,
    file: TempPath,
}

impl Finished {
    /// Gives the file its name, replacing any file of that name in one step.
    pub fn publish(self) -> Result<(), Error> {
        within(&self.path, || Ok(self.file.persist(&self.path).map_err(|failure| failure.error)?))
    }
}
