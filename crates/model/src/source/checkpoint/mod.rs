//! A Hugging Face checkpoint, read as llama.cpp's converter would write it in the checkpoint's own precision.
//!
//! The names of tensors and keys, and the ways in which tensors are rearranged, are llama.cpp's.

mod card;
mod config;
mod families;
mod keys;
mod rope;
mod stored;
mod tensors;
mod vocabulary;
mod weights;

pub use vocabulary::pre_tokenizer::named as pre_tokenizer;

use blockquant_gguf::{Array, Kind, Metadata, Value};
use config::Config;
pub(crate) use weights::Scratch;
pub(super) use weights::Weights;

use super::folder::Folder;
use super::{Data, Source};
use crate::Error;

/// All that could refuse a model is read before its weights, which may have to be downloaded.
pub(super) fn open(folder: Folder) -> Result<Source, Error> {
    let mut config = Config::read(&folder)?;
    let (mut metadata, mut notes) = (Metadata::default(), config.unmet_assumptions());
    metadata.set("general.architecture", config.family.name.into());
    metadata.set("general.type", "model".into());
    card::describe(&folder, &mut metadata, &mut notes)?;
    keys::describe(&folder, &config, &mut metadata)?;
    if metadata.get(&format!("{}.pooling_type", config.family.name)).is_some() {
        // An embedding model needs no head.
        config.fields["tie_word_embeddings"] = true.into();
    }
    let rope_factors = rope::describe(&config, &mut metadata)?;
    vocabulary::describe(&folder, &config, &mut metadata, &mut notes)?;

    let stored = stored::Stored::open(&folder)?;
    let bytes = stored.bytes;
    let (tensors, weights) = tensors::arrange(&folder, &config, stored, rope_factors, &mut notes)?;
    notes.extend(folder.notes());
    let (revision, files) = (folder.revision(), folder.opened.into_inner());
    Ok(Source { metadata, tensors, files, bytes, revision, notes, data: Data::Checkpoint(weights) })
}

fn array<T>(kind: Kind, items: impl IntoIterator<Item = T>, value: impl Fn(T) -> Value) -> Value {
    Value::Array(Array::new(kind, items.into_iter().map(value)).expect("the values are of one plain kind"))
}

fn strings(items: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
    array(Kind::String, items, |text| text.as_ref().into())
}
