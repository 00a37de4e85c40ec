//! The files of a Hugging Face model, on this machine or fetched as they are asked for.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use blockquant_gguf::Fault;
use serde::de::DeserializeOwned;

use super::hub::{DownloadWatcher, Repository};
use crate::{Error, text};

pub(super) const CONFIG: &str = "config.json";
pub(super) const DEFINITION: &str = "tokenizer.json";

/// The most bytes of a file other than the weights, and the most values if it is JSON, which take far more memory than
/// bytes. The largest tokenizers have about 35 MB and 2 million values.
fn limits(name: &str) -> (u64, u64) {
    if name == DEFINITION { (128 << 20, MAX_VALUES) } else { (32 << 20, MAX_VALUES / 4) }
}

const MAX_VALUES: u64 = 1 << 23;

/// Counts keys as values, and generously, as strings may have these characters too.
pub(super) fn check_values(json: &[u8], limit: u64) -> Result<u64, Fault> {
    let count = json.iter().filter(|byte| matches!(byte, b',' | b':' | b'[' | b'{')).count();
    Fault::check_limit("the number of JSON values", count as u64, limit)
}

pub(super) struct Folder {
    pub path: PathBuf,
    hub: Option<Repository>,
    pub opened: RefCell<Vec<PathBuf>>,
}

/// Whether a name from a file stays within the folder, on every system.
pub(super) fn is_inside(name: &str) -> bool {
    let mut parts = Path::new(name).components();
    !name.is_empty() && !name.contains(['\\', ':']) && parts.all(|part| matches!(part, Component::Normal(_)))
}

impl Folder {
    pub fn local(path: &Path) -> Self {
        Self { path: path.into(), hub: None, opened: RefCell::default() }
    }

    pub fn on_hub(name: &str, watcher: Option<&DownloadWatcher>) -> Result<Self, Error> {
        let (repository, path) = Repository::open(name, CONFIG, watcher)?;
        Ok(Self { hub: Some(repository), ..Self::local(&path) })
    }

    /// The name of the model, as far as its place tells.
    pub fn name(&self) -> String {
        let local = || Some(self.path.canonicalize().ok()?.file_name()?.to_string_lossy().into());
        self.hub.as_ref().map(|hub| hub.short_name.clone()).or_else(local).unwrap_or_default()
    }

    pub fn revision(&self) -> Option<String> {
        self.hub.as_ref().map(|hub| hub.revision.clone())
    }

    pub fn notes(&self) -> Vec<String> {
        self.hub.as_ref().map(Repository::notes).unwrap_or_default()
    }

    pub fn fault(&self, name: &str, problem: impl ToString) -> Error {
        Error::checkpoint(&self.path.join(name), problem)
    }

    pub fn lacks(&self, name: &str) -> Error {
        match &self.hub {
            Some(hub) => hub.lacks(name),
            None => Error::checkpoint(&self.path, format!("the folder has no {name}")),
        }
    }

    /// A file and its size, unless it is absent.
    pub fn open(&self, name: &str) -> Result<Option<(File, u64)>, Error> {
        if !is_inside(name) {
            return Err(Error::checkpoint(&self.path, format!("{name:?} is outside the folder")));
        }
        let path = match &self.hub {
            Some(hub) => hub.fetch(name)?,
            // A link that leads nowhere is an error below, not an absent file.
            None => Some(self.path.join(name)).filter(|path| path.symlink_metadata().is_ok()),
        };
        self.opened.borrow_mut().extend(path.clone());
        Ok(path.map(|path| blockquant_gguf::positioned::open(&path)).transpose()?)
    }

    pub fn bytes(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some((file, len)) = self.open(name)? else { return Ok(None) };
        let (mut bytes, fail) =
            (Vec::new(), |fault| blockquant_gguf::Error { path: self.path.join(name), fault });
        Fault::check_limit("the file's size", len, limits(name).0).map_err(fail)?;
        (&file).read_to_end(&mut bytes).map_err(|cause| fail(cause.into()))?;
        Ok(Some(bytes))
    }

    /// A UTF-8 file, without a byte order mark and with plain line ends.
    pub fn text(&self, name: &str) -> Result<Option<String>, Error> {
        self.open(name)?
            .map(|(file, _)| text::read_from(file, &self.path.join(name), limits(name).0))
            .transpose()
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        check_values(text.as_bytes(), limits(name).1).map_err(|cause| self.fault(name, cause))?;
        serde_json::from_str(&text).map(Some).map_err(|cause| self.fault(name, cause))
    }

    /// The names of the files in a subfolder, in order.
    pub fn list(&self, subfolder: &str) -> Result<Vec<String>, Error> {
        if let Some(hub) = &self.hub {
            hub.fetch_all(&format!("{subfolder}/"))?;
        }
        let entries = self.path.join(subfolder).read_dir().into_iter().flatten().flatten();
        let mut names = Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.sort();
        Ok(names)
    }
}
