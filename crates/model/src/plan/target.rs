//! The files that a plan writes for one type.

use std::collections::HashMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use blockquant_gguf::{Destination, Metadata, Reader, Tensor, file_size};
use same_file::Handle;

use super::{Set, Step};
use crate::{Error, Preset, Source, fingerprint};

pub(crate) struct Target {
    pub preset: Preset,
    pub outputs: Vec<Output>,
    /// Every target has the same tensors in the same order.
    pub steps: Vec<Step>,
    /// What the outputs' names start with, if they are a set of shards.
    pub shard_prefix: Option<PathBuf>,
    /// Only if those carry a fingerprint, and so can be kept by the next run.
    pub set: Option<Set>,
    /// The first tensor of the whole model that lacks the imatrix entry which it needs, by its index in the source.
    pub uncovered: Option<usize>,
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

    /// Leaves all shards but one to other jobs.
    pub fn keep_only(&mut self, index: usize, source: &Source) -> Result<(), Error> {
        self.steps.retain(|step| step.to.0 == index);
        self.steps.iter_mut().for_each(|step| step.to.0 = 0);
        let mut output = self.outputs.swap_remove(index);
        let sample = fingerprint::sample(source, self.steps.iter().map(|step| step.from))?;
        fingerprint::add_sample(&mut output.metadata, sample);
        self.outputs = vec![Output::gguf(output.path, output.metadata, output.tensors)?];
        Ok(())
    }

    /// The shards that an earlier run wrote for the same output in another number of files.
    pub fn superseded(&self) -> Vec<PathBuf> {
        self.set.as_ref().map_or(Vec::new(), Set::superseded)
    }
}

/// Checks that no target would replace an input, under any name, and that all of them fit on the disk.
pub(super) fn check<'a>(targets: &[Target], inputs: impl Iterator<Item = &'a Path>) -> Result<(), Error> {
    let outputs = || {
        targets.iter().flat_map(|target| target.outputs.iter().map(|output| (output, target.set.is_some())))
    };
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
