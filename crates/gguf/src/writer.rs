//! Writing a file so that it appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::{NamedTempFile, TempPath};
use twox_hash::XxHash3_64;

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

    /// The path, with any link followed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Removes what killed writers have left for this path. Any that still works on it then fails.
    pub fn remove_unfinished(&self) {
        let (prefix, entries) = (self.temporary_prefix(), self.folder().read_dir().into_iter().flatten());
        for entry in
            entries.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        {
            // One that stays only takes room.
            _ = fs::remove_file(entry.path());
        }
    }

    /// The name itself may leave no room for more characters.
    fn temporary_prefix(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        format!(".blockquant-{:016x}-", XxHash3_64::oneshot(name))
    }

    /// A hidden file beside the destination, with the permissions that a plain write would leave.
    fn create_temporary(&self) -> io::Result<NamedTempFile> {
        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        let file = tempfile::Builder::new()
            .prefix(&self.temporary_prefix())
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
    durable: bool,
}

impl Writer {
    /// Starts a version 3 file that will hold these tensors, in this order.
    pub fn create(path: impl AsRef<Path>, metadata: &Metadata, tensors: &[Tensor]) -> Result<Self, Error> {
        Self::start(path.as_ref(), Layout::new(metadata, tensors), tensors)
    }

    /// Starts a file of another kind, such as safetensors: `header`, and then the tensors without padding.
    pub fn with_header(path: impl AsRef<Path>, header: Vec<u8>, tensors: &[Tensor]) -> Result<Self, Error> {
        Self::start(path.as_ref(), Layout::packed(header, tensors), tensors)
    }

    fn start(path: &Path, layout: Result<Layout, Fault>, tensors: &[Tensor]) -> Result<Self, Error> {
        let destination = Destination::new(path)?;
        within(path, || {
            let (layout, file) = (layout?, destination.create_temporary()?);
            file.as_file().set_len(layout.file_len)?;
            let tensors = tensors.iter().map(|tensor| (tensor.clone(), AtomicU64::new(0))).collect();
            // Without flushing, a power cut could take the old file and the new one.
            Ok(Self { durable: destination.old.is_some(), destination, file, layout, tensors })
        })
    }

    /// Replaces the metadata with some that takes the same room.
    pub fn amend(&mut self, metadata: &Metadata) -> Result<(), Error> {
        within(&self.destination.path, || {
            let layout = Layout::new(
                metadata,
                &Vec::from_iter(self.tensors.iter().map(|(tensor, _)| tensor.clone())),
            )?;
            if (&layout.extents, layout.file_len) != (&self.layout.extents, self.layout.file_len) {
                return Err(Fault::MetadataMoved);
            }
            self.layout = layout;
            Ok(())
        })
    }

    /// Makes [`Writer::finish`] flush the file to disk, as it does anyway for one that replaces another.
    #[must_use]
    pub fn durable(self) -> Self {
        Self { durable: true, ..self }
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
        let Self { destination, file, layout, tensors, durable } = self;
        within(&destination.path, || {
            for (tensor, written) in tensors {
                let written = written.into_inner();
                if tensor.bytes() != Some(written) {
                    return Err(tensor.fault(format!("is not complete: {written} bytes were written")));
                }
            }
            // The header goes last, so what a killed process leaves behind is not a GGUF file.
            positioned::write(file.as_file(), 0, &layout.header)?;
            if durable {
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
