//! The output's metadata: the input's, and then llama-quantize's additions in its order.

use std::collections::HashMap;

use blockquant_gguf::{Imatrix, Metadata, Tensor, Value, shards};

use crate::recipe::names::layer;
use crate::source::Source;
use crate::{Options, Preset, fingerprint};

const FILE_TYPE: &str = "general.file_type";

pub(super) fn for_output(
    source: &Source,
    imatrix: Option<&Imatrix>,
    options: &Options,
    preset: Preset,
) -> Metadata {
    let mut metadata = source.metadata.clone();
    let file_type = match (preset.base, metadata.get(FILE_TYPE)) {
        (Some(_), _) => Value::U32(preset.file_type),
        (None, Some(file_type)) => file_type.clone(),
        (None, None) => Value::U32(Preset::guess_file_type(&commonest_type(&source.tensors))),
    };
    metadata.set("general.quantization_version", Value::U32(2));
    metadata.set(FILE_TYPE, file_type);
    shards::unmark(&mut metadata);
    fingerprint::unmark(&mut metadata);
    for entry in &options.override_kv {
        metadata.set(entry.key.as_str(), entry.value.clone());
    }
    if let Some(imatrix) = imatrix {
        let file_name = imatrix.path().file_name().unwrap_or_default();
        metadata.set("quantize.imatrix.file", base_name(file_name.as_encoded_bytes()));
        if let Some(dataset) = &imatrix.dataset {
            metadata.set("quantize.imatrix.dataset", base_name(dataset));
        }
        metadata.set("quantize.imatrix.entries_count", Value::U32(imatrix.entries.len() as u32));
        if imatrix.chunks > 0 {
            metadata.set("quantize.imatrix.chunks_count", Value::U32(imatrix.chunks));
        }
    }
    metadata
}

pub(super) fn set_layer_count(metadata: &mut Metadata, architecture: &str, layers: u32) {
    metadata.set(format!("{architecture}.block_count"), Value::U32(layers));
}

/// A path without its folders, which would tell readers about the publisher's machine, cut to 127 bytes.
fn base_name(path: &[u8]) -> Value {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    Value::String(name[..name.len().min(127)].into())
}

/// Of equally common types, the one that gets there first in llama.cpp's order of tensors.
fn commonest_type(tensors: &[Tensor]) -> String {
    let mut tensors = Vec::from_iter(tensors);
    tensors.sort_by_cached_key(|tensor| (layer(&tensor.name), &tensor.name));
    let (mut counts, mut commonest) = (HashMap::new(), (0, String::new()));
    for tensor in tensors {
        let count = counts.entry(tensor.kind).and_modify(|count| *count += 1).or_insert(1);
        if *count > commonest.0 {
            commonest = (*count, tensor.kind.to_string());
        }
    }
    commonest.1
}
