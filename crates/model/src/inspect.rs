//! What a GGUF file holds.

use std::path::Path;

use blockquant_gguf::{Metadata, Value, shards};
use serde::{Serialize, Serializer};

use crate::{Error, Totals};

/// A description of a file, or of all the shards of a model.
#[derive(Debug, Serialize)]
pub struct Inspection {
    /// The files that were read.
    pub files: Vec<FileSummary>,
    /// The first file's keys and values.
    #[serde(serialize_with = "serialize_metadata")]
    pub metadata: Metadata,
    /// Every tensor, in the files' order.
    pub tensors: Vec<TensorSummary>,
    /// The tensors, summed.
    #[serde(flatten)]
    pub totals: Totals,
}

/// One file of a model.
#[derive(Debug, Serialize)]
pub struct FileSummary {
    /// Its path.
    pub path: String,
    /// Its GGUF version.
    pub version: u32,
    /// Its size.
    pub bytes: u64,
}

/// One tensor of a model.
#[derive(Debug, Serialize)]
pub struct TensorSummary {
    /// Its name.
    pub name: String,
    /// Its dimensions, the row length first.
    pub shape: Vec<u64>,
    /// Its type's name.
    #[serde(rename = "type")]
    pub kind: String,
    /// The index of its file.
    pub file: usize,
    /// Where its data starts in that file.
    pub offset: u64,
    /// The size of its data. For an unknown type, this includes any padding.
    pub bytes: u64,
}

/// Describes a file without reading its tensors. A first shard stands for its whole model, and a later
/// one for itself.
pub fn inspect(path: &Path) -> Result<Inspection, Error> {
    let readers = shards::open_any(path)?;
    let placed = || {
        let files = readers.iter().enumerate();
        files.flat_map(|(file, reader)| {
            reader.tensors().iter().zip(reader.extents()).map(move |(tensor, extent)| (file, tensor, extent))
        })
    };
    let tensors = placed().map(|(file, tensor, extent)| TensorSummary {
        name: tensor.name.to_string(),
        shape: tensor.shape.clone(),
        kind: tensor.kind.to_string(),
        file,
        offset: extent.start,
        bytes: extent.end - extent.start,
    });
    let files = readers.iter().map(|reader| FileSummary {
        path: reader.path().display().to_string(),
        version: reader.version(),
        bytes: reader.file_size(),
    });
    Ok(Inspection {
        files: files.collect(),
        metadata: readers[0].metadata().clone(),
        tensors: tensors.collect(),
        totals: Totals::of(placed().map(|(_, tensor, extent)| (tensor, extent.end - extent.start))),
    })
}

fn serialize_metadata<S: Serializer>(metadata: &Metadata, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(metadata.iter().map(|(key, value)| (key.to_string(), Plain(value.clone()))))
}

/// A value without its type. Bytes that are not UTF-8 become U+FFFD.
struct Plain(Value);

impl Serialize for Plain {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Value::F32(number) => number.serialize(serializer),
            Value::F64(number) => number.serialize(serializer),
            Value::Bool(byte) => (*byte != 0).serialize(serializer),
            Value::String(text) => serializer.collect_str(text),
            Value::Array(array) => serializer.collect_seq(array.iter().map(Plain)),
            integer => integer.as_integer().serialize(serializer),
        }
    }
}
