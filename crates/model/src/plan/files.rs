//! The outputs' names, and which tensors go into which file.

use std::path::{Path, PathBuf};

use blockquant_gguf::{Metadata, Tensor, file_size, shards};

use super::Output;
use crate::source::Source;
use crate::{Error, Options, Preset, fingerprint};

const TYPE: &str = "{type}";

/// Each type with the path of its output. This needs no model, so that a slip costs no download.
pub(super) fn name(
    input: &Path,
    output: Option<&Path>,
    options: &Options,
) -> Result<Vec<(Preset, PathBuf)>, Error> {
    let presets = Vec::from_iter([options.preset].into_iter().chain(options.more_presets.iter().copied()));
    let default = format!("ggml-model-{TYPE}.gguf");
    let (folder, pattern) = match output {
        Some(output) => (Path::new(""), output),
        None if Source::is_on_hub(input) => {
            return Err(Error::Usage("a model from the Hub needs an OUTPUT".into()));
        }
        None if input.is_dir() => (input, default.as_ref()),
        None => (input.parent().unwrap_or(input), default.as_ref()),
    };
    let template = pattern.to_str().filter(|pattern| pattern.contains(TYPE));
    if presets.len() > 1 && template.and(output).is_none() {
        return Err(Error::Usage(format!("several types need an OUTPUT with {TYPE} in its name")));
    }
    let splits = [
        options.keep_split.then_some("--keep-split"),
        options.split_max_size.and(Some("--split-max-size")),
        options.shard.and(Some("--shard")),
    ];
    if let [first, second, ..] = Vec::from_iter(splits.into_iter().flatten())[..] {
        return Err(Error::Usage(format!("{first} and {second} cannot be used together")));
    }
    let mut named = Vec::<(Preset, PathBuf)>::new();
    for preset in presets {
        if named.iter().any(|(earlier, _)| earlier.name() == preset.name()) {
            return Err(Error::Usage(format!("the type {preset} is given twice")));
        }
        named.push((
            preset,
            folder.join(
                template
                    .map_or(pattern.into(), |template| PathBuf::from(template.replace(TYPE, preset.name()))),
            ),
        ));
    }
    Ok(named)
}

pub(super) fn shard_prefix(path: &Path) -> PathBuf {
    if path.extension().is_some_and(|extension| extension == "gguf") {
        path.with_extension("")
    } else {
        path.into()
    }
}

/// The index of each tensor's shard, when files are filled in turn up to `limit` bytes.
pub(super) fn fill(metadata: &Metadata, tensors: &[Tensor], limit: u64) -> Result<Vec<usize>, Error> {
    // The most that a file takes without tensors, and that a tensor adds to it.
    let empty = |mut metadata: Metadata| {
        shards::mark(&mut metadata, 0, 0, 0);
        fingerprint::mark(&mut metadata, 0);
        file_size(&metadata, &[])
    };
    let alignment = metadata.alignment()?.max(Metadata::default().alignment()?);
    let added = |tensor: &Tensor| {
        tensor.bytes().unwrap_or(0).next_multiple_of(alignment) + tensor.name.len() as u64 + 56
    };

    let (later, mut used, mut file) = (empty(Metadata::default())?, empty(metadata.clone())? + alignment, 0);
    let files = tensors.iter().enumerate().map(|(index, tensor)| {
        // The first shard holds the metadata alone only if that lets the first tensor keep to the limit.
        if used + added(tensor) > limit && (index > 0 || later + alignment + added(tensor) <= limit) {
            (file, used) = (file + 1, later + alignment);
        }
        used += added(tensor);
        file
    });
    Ok(files.collect())
}

/// The index of each tensor's shard, when `count` of them have about as many weights each, and none is empty.
pub(super) fn balance(tensors: &[Tensor], count: usize) -> Result<Vec<usize>, Error> {
    if count > tensors.len().max(1) {
        return Err(Error::Usage(format!("{} tensors cannot make {count} shards", tensors.len())));
    }
    let (mut left, mut file, mut filled) = (tensors.iter().map(Tensor::elements).sum::<u64>(), 0, 0);
    let files = tensors.iter().map(Tensor::elements).enumerate().map(|(index, weights)| {
        let later = count - 1 - file;
        let is_full = filled + weights / 2 > (filled + left) / (later as u64 + 1);
        if index > 0 && later > 0 && (is_full || tensors.len() - index == later) {
            (file, filled) = (file + 1, 0);
        }
        (left, filled) = (left - weights, filled + weights);
        file
    });
    Ok(files.collect())
}

/// Makes a shard of each group of tensors. Only the first has the model's metadata.
pub(super) fn shards(
    prefix: &Path,
    mut metadata: Metadata,
    groups: Vec<Vec<Tensor>>,
    marked: bool,
) -> Result<Vec<Output>, Error> {
    let (count, total) = (groups.len(), groups.iter().map(Vec::len).sum::<usize>());
    let count_key = u16::try_from(count)
        .map_err(|_| Error::Usage(format!("{count} shards are over the limit of {}", u16::MAX)))?;
    let shard = |(index, tensors)| {
        let mut metadata = std::mem::take(&mut metadata);
        if marked {
            shards::mark(&mut metadata, index as u16, count_key, total as i32);
        }
        Output::gguf(shards::path(prefix, index, count), metadata, tensors)
    };
    groups.into_iter().enumerate().map(shard).collect()
}
