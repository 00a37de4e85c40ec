//! The files that a plan writes for one type.

use std::collections::HashMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use blockquant_gguf::{Destination, Metadata, Reader, Tensor, file_size, shards};
use same_file::Handle;

use super::Step;
use crate::fingerprint::{self, FINGERPRINT};
use crate::{Error, Preset};

pub(crate) struct Target {
    pub preset: Preset,
    pub outputs: Vec<Output>,
    /// Every target has the same tensors in the same order.
    pub steps: Vec<Step>,
    /// What the outputs' names start with, if they are a set of shards.
    pub shard_prefix: Option<PathBuf>,
    /// Whether those carry a fingerprint, and so can be kept by the next run.
    pub resumes: bool,
    pub notes: Vec<String>,
}

pub(crate) struct Output {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
    /// For a file that is not GGUF: what comes before the tensors, which follow without padding.
    pub header: Option<Vec<u8>>,
    pub bytes: u64,
}

impl Output {
    pub fn gguf(path: PathBuf, metadata: Metadata, tensors: Vec<Tensor>) -> Result<Self, Error> {
        Ok(Self { bytes: file_size(&metadata, &tensors)?, path, metadata, tensors, header: None })
    }

    pub fn with_header(path: PathBuf, header: Vec<u8>, tensors: Vec<Tensor>) -> Self {
        let bytes = header.len() as u64 + tensors.iter().filter_map(Tensor::bytes).sum::<u64>();
        Self { path, metadata: Metadata::default(), tensors, header: Some(header), bytes }
    }

    /// The files at `path` or waiting to go there that have this header, each with its digest.
    pub fn earlier_copies(&self, path: &Path) -> Vec<(PathBuf, u64)> {
        let digest = |path: &Path| {
            let found = Reader::open(path).ok().filter(|found| found.file_size() == self.bytes)?;
            fingerprint::recorded_digest(found.metadata(), &self.metadata)
        };
        [path.into(), hidden(path, "pending")]
            .into_iter()
            .filter_map(|path| digest(&path).map(|digest| (path, digest)))
            .collect()
    }
}

/// `.NAME.extension` beside `path`.
pub(crate) fn hidden(path: &Path, extension: &str) -> PathBuf {
    path.with_file_name(OsString::from_iter([
        ".".as_ref(),
        path.file_name().unwrap_or_default(),
        ".".as_ref(),
        extension.as_ref(),
    ]))
}

impl Target {
    pub fn tensor(&self, step: &Step) -> &Tensor {
        &self.outputs[step.to.0].tensors[step.to.1]
    }

    /// The shards, finished or waiting, that an earlier run wrote for the same output in another number of files.
    pub fn superseded(&self) -> Vec<PathBuf> {
        let Some(prefix) = self
            .shard_prefix
            .as_ref()
            .filter(|_| self.resumes)
            .and_then(|prefix| std::path::absolute(prefix).ok())
        else {
            return Vec::new();
        };
        let is_superseded = |path: &PathBuf| {
            let Ok(found) = Reader::open(path) else { return false };
            let (index, count) = shards::position(found.metadata());
            let name = shards::path(&prefix, index.min(count) as usize, count as usize);
            let is_ours = found.metadata().get(FINGERPRINT).is_some();
            is_ours && count != self.outputs.len() as u64 && [hidden(&name, "pending"), name].contains(path)
        };
        let start = prefix.file_name().unwrap_or_default().to_string_lossy();
        let entries =
            prefix.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let alike =
            entries.filter(|entry| entry.file_name().to_string_lossy().contains(&format!("{start}-")));
        let mut paths = Vec::from_iter(alike.map(|entry| entry.path()).filter(is_superseded));
        paths.sort();
        paths
    }
}

/// Checks that no target would replace an input, under any name, and that all of them fit on the disk.
pub(super) fn check<'a>(targets: &[Target], inputs: impl Iterator<Item = &'a Path>) -> Result<(), Error> {
    let outputs =
        || targets.iter().flat_map(|target| target.outputs.iter().map(|output| (output, target.resumes)));
    let destinations =
        outputs().map(|(output, _)| Destination::new(&output.path)).collect::<Result<Vec<_>, _>>()?;
    let replaced =
        outputs().map(|(output, _)| output.path.clone()).chain(targets.iter().flat_map(Target::superseded));
    check_distinct(replaced, inputs)?;
    let unfinished =
        outputs().filter(|(output, resumes)| !resumes || output.earlier_copies(&output.path).is_empty());
    let total = unfinished.map(|(output, _)| output.bytes).sum();
    Ok(destinations.iter().try_for_each(|destination| destination.check_space(total))?)
}

/// Checks that no output is an input, under any name.
pub fn check_distinct<'a>(
    outputs: impl Iterator<Item = PathBuf>,
    inputs: impl Iterator<Item = &'a Path>,
) -> Result<(), Error> {
    // A handle keeps its file open, and there may be too many files for that.
    let hasher = RandomState::new();
    let identify = |path: &Path| Handle::from_path(path).map(|handle| hasher.hash_one(handle));
    let inputs = inputs.map(|input| Ok((identify(input).map_err(Error::io(input))?, input)));
    let inputs = inputs.collect::<Result<HashMap<_, _>, Error>>()?;
    for output in outputs.filter(|output| output.is_file()) {
        if let Some(&input) = identify(&output).ok().and_then(|identity| inputs.get(&identity)) {
            return Err(Error::OutputIsInput { output, input: input.into() });
        }
    }
    Ok(())
}
