//! The files that a plan writes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use blockquant_gguf::{Destination, Metadata, Tensor, file_size, shards};
use same_file::Handle;

use super::selection::Selected;
use crate::{Error, Preset};

pub(crate) struct Output {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
    pub bytes: u64,
}

impl Output {
    fn new(path: PathBuf, metadata: Metadata) -> Self {
        Self { path, metadata, tensors: Vec::new(), bytes: 0 }
    }

    pub(super) fn measure(&mut self) -> Result<(), Error> {
        self.bytes = file_size(&self.metadata, &self.tensors)?;
        Ok(())
    }
}

/// The outputs with their names and metadata, but no tensors yet.
pub(super) fn empty(
    input: &Path,
    output: Option<&Path>,
    mut metadata: Metadata,
    selected: &[Selected],
    keep_split: bool,
    preset: Preset,
) -> Vec<Output> {
    let path =
        output.map_or_else(|| input.with_file_name(format!("ggml-model-{preset}.gguf")), Path::to_owned);
    if !keep_split {
        return vec![Output::new(path, metadata)];
    }
    let prefix = if path.extension().is_some_and(|extension| extension == "gguf") {
        path.with_extension("")
    } else {
        path
    };
    let count = selected.last().map_or(1, |last| last.from.0 + 1);
    let shard = |index| {
        // Only the first shard has the model's metadata.
        let mut metadata = std::mem::take(&mut metadata);
        if count > 1 {
            shards::mark(&mut metadata, index as u16, count as u16, selected.len() as i32);
        }
        Output::new(shards::path(&prefix, index, count), metadata)
    };
    (0..count).map(shard).collect()
}

/// Checks that no output would replace an input, under any name, and that all of them fit on the disk.
pub(super) fn check<'a>(outputs: &[Output], inputs: impl Iterator<Item = &'a Path>) -> Result<(), Error> {
    let total = outputs.iter().map(|output| output.bytes).sum();
    let destinations: Vec<_> =
        outputs.iter().map(|output| Destination::new(&output.path)).collect::<Result<_, _>>()?;
    let existing: HashMap<_, _> = outputs
        .iter()
        .filter_map(|output| Some((Handle::from_path(&output.path).ok()?, &output.path)))
        .collect();
    for input in inputs {
        let handle = Handle::from_path(input).map_err(|cause| Error::Io { path: input.into(), cause })?;
        if let Some(&output) = existing.get(&handle) {
            return Err(Error::OutputIsInput { output: output.clone(), input: input.into() });
        }
    }
    Ok(destinations.iter().try_for_each(|destination| destination.check_space(total))?)
}
