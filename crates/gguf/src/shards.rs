//! Models that are split over several files, named and numbered as llama.cpp does it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::within;
use crate::header::check_unique;
use crate::{Error, Fault, Metadata, Reader, Value};

const NUMBER: &str = "split.no";
const COUNT: &str = "split.count";
const TENSORS: &str = "split.tensors.count";

/// Opens a model: one file, or a first shard and all that follow it.
pub fn open(path: impl AsRef<Path>) -> Result<Vec<Reader>, Error> {
    let path = path.as_ref();
    let mut shards = vec![Reader::open(path)?];
    let (index, count) = position(shards[0].metadata());
    if count <= 1 {
        return Ok(shards);
    }
    let prefix = within(path, || {
        if index != 0 {
            return Err(Fault::NotFirstShard { number: index.saturating_add(1), count });
        }
        Fault::check_limit("the number of shards", count, u16::MAX.into())?;
        let name = path.file_name().and_then(|name| name.to_str());
        let prefix = name.and_then(|name| name.strip_suffix(&suffix(0, count as usize)));
        Ok(path.with_file_name(prefix.ok_or(Fault::ShardName(count))?))
    })?;
    for index in 1..count as usize {
        let shard =
            Reader::open(self::path(&prefix, index, count as usize)).map_err(|error| match error.fault {
                Fault::Io(cause) if cause.kind() == ErrorKind::NotFound => {
                    Error { fault: Fault::MissingShard { number: index + 1, count: count as usize }, ..error }
                }
                _ => error,
            })?;
        expect(&shard, NUMBER, index as u64)?;
        expect(&shard, COUNT, count)?;
        shards.push(shard);
    }
    let tensors = || shards.iter().flat_map(Reader::tensors);
    expect(&shards[0], TENSORS, tensors().count() as u64)?;
    within(path, || check_unique(tensors()))?;
    Ok(shards)
}

/// As [`open`], but that a later shard stands for itself.
pub fn open_any(path: impl AsRef<Path>) -> Result<Vec<Reader>, Error> {
    let reader = Reader::open(&path)?;
    if matches!(position(reader.metadata()), (0, 2..)) { open(path) } else { Ok(vec![reader]) }
}

/// A file's index among its model's shards, from 0, and their number.
pub fn position(metadata: &Metadata) -> (u64, u64) {
    let get = |key| metadata.get(key).and_then(Value::as_count).unwrap_or(0);
    (get(NUMBER), get(COUNT).max(1))
}

fn expect(shard: &Reader, key: &'static str, expected: u64) -> Result<(), Error> {
    within(shard.path(), || match shard.metadata().get(key) {
        Some(value) if value.as_count() == Some(expected) => Ok(()),
        other => Err(Fault::ShardMismatch {
            key,
            expected,
            found: other.map_or("absent".into(), Value::to_string),
        }),
    })
}

fn suffix(index: usize, count: usize) -> String {
    format!("-{:05}-of-{count:05}.gguf", index + 1)
}

/// `PREFIX-00001-of-0000N.gguf` for index 0.
pub fn path(prefix: &Path, index: usize, count: usize) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix(index, count));
    path.into()
}

/// Whether `key` is one of those that describe a split.
pub fn is_key(key: &str) -> bool {
    [NUMBER, COUNT, TENSORS].contains(&key)
}

/// Removes the keys that describe a split.
pub fn unmark(metadata: &mut Metadata) {
    for key in [NUMBER, COUNT, TENSORS] {
        metadata.remove(key);
    }
}

/// Marks a file as shard `index` of `count`, which hold `tensors` tensors together.
pub fn mark(metadata: &mut Metadata, index: u16, count: u16, tensors: i32) {
    metadata.set(NUMBER, Value::U16(index));
    metadata.set(COUNT, Value::U16(count));
    metadata.set(TENSORS, Value::I32(tensors));
}
