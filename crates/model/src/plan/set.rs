//! A set of shards with a fingerprint, and the files that already lie at or beside its names.

use std::path::{PathBuf, absolute};

use blockquant_gguf::{Reader, shards};

use super::{Target, hidden};
use crate::fingerprint::{self, FINGERPRINT};
use crate::{Error, Source};

pub(crate) struct Set {
    prefix: PathBuf,
    fingerprint: u64,
    /// For each shard, the indices of its tensors in the source.
    contents: Vec<Vec<usize>>,
}

impl Set {
    pub fn new(prefix: PathBuf, fingerprint: u64, whole: &Target) -> Self {
        let mut contents = vec![Vec::new(); whole.outputs.len()];
        whole.steps.iter().for_each(|step| contents[step.to.0].push(step.from));
        Self { prefix, fingerprint, contents }
    }

    /// The shards, finished or waiting, of the same output in another number of files.
    pub fn superseded(&self) -> Vec<PathBuf> {
        let Ok(prefix) = absolute(&self.prefix) else { return Vec::new() };
        let is_superseded = |path: &PathBuf| {
            let Ok(found) = Reader::open(path) else { return false };
            let (index, count) = shards::position(found.metadata());
            let name = shards::path(&prefix, index.min(count) as usize, count as usize);
            let is_ours = found.metadata().get(FINGERPRINT).is_some();
            is_ours && count != self.contents.len() as u64 && [hidden(&name, "pending"), name].contains(path)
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

    /// Checks that every shard that is there was made by this plan, and from these weights as far as a sample shows.
    pub fn check_neighbours(&self, source: &Source) -> Result<(), Error> {
        for (index, tensors) in self.contents.iter().enumerate() {
            let path = shards::path(&self.prefix, index, self.contents.len());
            // llama.cpp would not load a file that does not open either.
            let Ok(found) = Reader::open(&path) else { continue };
            let sample = fingerprint::sample(source, tensors.iter().copied())?;
            if !fingerprint::records(found.metadata(), self.fingerprint, sample) {
                return Err(Error::ForeignShard(path));
            }
        }
        self.superseded().pop().map_or(Ok(()), |path| Err(Error::ForeignShard(path)))
    }
}
