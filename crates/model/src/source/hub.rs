//! Fetches files from the Hugging Face Hub into the standard cache.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};

use crate::Error;

/// Is told a file's name, how many of its bytes have arrived, and how many it has.
#[derive(Clone)]
pub struct DownloadWatcher(Arc<Watch>);

type Watch = dyn Fn(&str, u64, u64) + Send + Sync;

impl DownloadWatcher {
    /// Calls `watch`, from any thread, while files arrive.
    pub fn new(watch: impl Fn(&str, u64, u64) + Send + Sync + 'static) -> Self {
        Self(Arc::new(watch))
    }
}

impl fmt::Debug for DownloadWatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DownloadWatcher")
    }
}

/// What follows `hf:`, unless a file has that name.
pub(super) fn name(input: &Path) -> Option<&str> {
    let (scheme, name) = input.to_str()?.split_once(':')?;
    (scheme.eq_ignore_ascii_case("hf") && !input.exists()).then_some(name)
}

pub(super) struct Repository {
    repository: HFRepositorySync<RepoTypeModel>,
    /// As the user gave it.
    name: String,
    /// `NAME` alone.
    pub short_name: String,
    /// Once the first file is there, this is its commit, so that a push cannot mix two revisions.
    pub revision: String,
    offline: bool,
    unreachable: Cell<bool>,
    /// The files of which, offline, the cache could not say whether they exist.
    unknown: RefCell<Vec<String>>,
    watcher: Option<DownloadWatcher>,
}

impl Repository {
    /// Also returns the revision's folder in the cache, which then holds `first`.
    pub fn open(
        name: &str,
        first: &str,
        watcher: Option<&DownloadWatcher>,
    ) -> Result<(Self, PathBuf), Error> {
        let fail = |problem: &str| Error::Hub { name: name.into(), problem: problem.into() };
        let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
        // Each part becomes a folder of the cache.
        let plain = |part: &str| {
            part.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
                && part.chars().any(|c| c != '.')
        };
        let (owner, short_name) = id
            .split_once('/')
            .filter(|(owner, name)| [*owner, *name].into_iter().chain(revision.split('/')).all(plain))
            .ok_or_else(|| fail("the form is hf:OWNER/NAME or hf:OWNER/NAME@REVISION"))?;
        let is_set = |variable| {
            std::env::var(variable)
                .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
        };
        let mut repository = Self {
            repository: HFClientSync::new().map_err(|cause| fail(&explain(&cause)))?.model(owner, short_name),
            name: name.into(),
            short_name: short_name.into(),
            revision: revision.into(),
            offline: is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE"),
            unreachable: Cell::new(false),
            unknown: RefCell::default(),
            watcher: watcher.cloned(),
        };
        // Afresh: if this file had not changed, hf-hub would keep to the commit that it knew.
        let found = match repository.download(first, !repository.offline) {
            Err(error) if repository.unreachable.get() => {
                repository.offline = true;
                Some(repository.fetch(first)?.ok_or(error)?)
            }
            found => found?,
        };
        let mut folder = found.ok_or_else(|| repository.lacks(first))?;
        folder.pop();
        repository.revision = folder.file_name().unwrap_or_default().to_string_lossy().into();
        Ok((repository, folder))
    }

    /// The path of a file in the cache, unless the repository has no such file.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>, Error> {
        self.download(file, false)
    }

    fn download(&self, file: &str, afresh: bool) -> Result<Option<PathBuf>, Error> {
        let download =
            Arc::new(Download { file: file.into(), size: 0.into(), watcher: self.watcher.clone() });
        let request =
            self.repository.download_file().filename(file).revision(&self.revision).force_download(afresh);
        let path = match request.local_files_only(self.offline).progress(download.clone()).send() {
            Ok(path) => path,
            Err(HFError::EntryNotFound { .. }) => return Ok(None),
            Err(HFError::LocalEntryNotFound { .. }) => {
                self.unknown.borrow_mut().push(file.into());
                return Ok(None);
            }
            Err(cause) => {
                self.unreachable.set(matches!(cause, HFError::Request { .. }));
                return Err(self.fail(explain(&cause)));
            }
        };
        // hf-hub caches whatever the server sends, even a page that reports an error.
        let (expected, found) = (download.size.load(Relaxed), path.metadata().map_or(0, |file| file.len()));
        if found < expected {
            evict(&path).map_err(Error::io(&path))?;
            return Err(self.fail(format!("{file} arrived with {found} of its {expected} bytes; try again")));
        }
        Ok(Some(path))
    }

    pub fn notes(&self) -> Vec<String> {
        let unknown = self.unknown.borrow().join(", ");
        let notes = [
            (
                self.unreachable.get(),
                format!("the Hub could not be reached, so this is the cached commit {}", self.revision),
            ),
            (
                !unknown.is_empty(),
                format!("offline, so these were taken to be absent, as they are not in the cache: {unknown}"),
            ),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
    }

    /// Fetches the files whose paths start with `prefix`.
    pub fn fetch_all(&self, prefix: &str) -> Result<(), Error> {
        if self.offline {
            return Ok(());
        }
        let info = self
            .repository
            .info()
            .revision(&self.revision)
            .send()
            .map_err(|cause| self.fail(explain(&cause)))?;
        let files = info.siblings.into_iter().flatten().map(|file| file.rfilename);
        files
            .filter(|file| file.starts_with(prefix) && super::folder::is_inside(file))
            .try_for_each(|file| self.fetch(&file).map(drop))
    }

    pub fn lacks(&self, file: &str) -> Error {
        self.fail(match (self.offline, file) {
            (true, _) => format!("{file} is not in the cache, and offline mode is on"),
            (false, "config.json") => {
                "not found: there is no such model or revision, or it has no config.json".into()
            }
            (false, _) => format!("the model has no {file}"),
        })
    }

    fn fail(&self, problem: String) -> Error {
        Error::Hub { name: self.name.clone(), problem }
    }
}

/// Removes a file of a snapshot, and the blob that it links to if that is in the same repository's cache.
fn evict(path: &Path) -> std::io::Result<()> {
    let repository = path.ancestors().find(|folder| folder.ends_with("snapshots")).and_then(Path::parent);
    let (blob, blobs) =
        (path.canonicalize()?, repository.and_then(|folder| folder.join("blobs").canonicalize().ok()));
    std::fs::remove_file(path)?;
    if blob.parent() == blobs.as_deref() { std::fs::remove_file(blob) } else { Ok(()) }
}

/// Never repeats what a server said, which could be the token.
fn explain(cause: &HFError) -> String {
    const GATED: &str = "the model is gated: accept its terms on its page, and set HF_TOKEN";
    const REFUSED: &str =
        "access was refused: the model does not exist, or is private or gated and needs HF_TOKEN";
    match cause {
        HFError::AuthRequired { context } | HFError::Forbidden { context } => {
            if context.error_code.as_deref() == Some("GatedRepo") { GATED } else { REFUSED }.into()
        }
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => {
            "there is no such model or revision".into()
        }
        HFError::Http { context } | HFError::RateLimited { context, .. } | HFError::Conflict { context } => {
            format!("the Hub answered {}", context.status)
        }
        HFError::Request { source, .. } => {
            let root =
                std::iter::successors(Some(source as &dyn std::error::Error), |error| error.source()).last();
            let root = root.map(ToString::to_string).unwrap_or_default();
            format!("cannot reach the Hub: {root}")
        }
        HFError::Url(cause) => format!("HF_ENDPOINT is not a URL: {cause}"),
        other => other.to_string(),
    }
}

struct Download {
    file: String,
    size: AtomicU64,
    watcher: Option<DownloadWatcher>,
}

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        let done = match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                return self.size.store(*total_bytes, Relaxed);
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().map(|file| file.bytes_completed).sum()
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => {
                *bytes_completed
            }
            _ => return,
        };
        if let Some(watcher) = &self.watcher {
            (watcher.0)(&self.file, done, self.size.load(Relaxed));
        }
    }
}
