//! A checkpoint's tokenizer, as the keys that llama.cpp reads.

mod definition;
pub(super) mod pre_tokenizer;
mod sentencepiece;
mod special;
mod templates;
mod tokens;

use std::collections::BTreeMap;

use blockquant_gguf::{Kind, Metadata, Value};
use definition::{Added, Definition};
use serde_json::Value as Json;
use tokens::Tokens;

use super::{Config, array, strings};
use crate::Error;
use crate::source::folder::{DEFINITION, Folder};

const SETTINGS: &str = "tokenizer_config.json";
const SENTENCEPIECE: &str = "tokenizer.model";

/// Sets keys under `tokenizer.ggml`.
struct Keys<'a>(&'a mut Metadata);

impl Keys<'_> {
    fn set(&mut self, key: &str, value: Value) {
        self.0.set(format!("tokenizer.ggml.{key}"), value);
    }

    fn has(&self, key: &str) -> bool {
        self.0.get(&format!("tokenizer.ggml.{key}")).is_some()
    }

    /// Sets a flag that is known, unless it is already set.
    fn flag(&mut self, key: &str, value: Option<bool>) {
        if let Some(value) = value.filter(|_| !self.has(key)) {
            self.set(key, Value::Bool(value.into()));
        }
    }
}

pub(super) fn describe(
    folder: &Folder,
    config: &Config,
    metadata: &mut Metadata,
    notes: &mut Vec<String>,
) -> Result<(), Error> {
    let settings: Json = folder.json(SETTINGS)?.unwrap_or_default();
    let listed =
        settings.get("added_tokens_decoder").map(<BTreeMap<u32, Added> as serde::Deserialize>::deserialize);
    let listed = listed.transpose().map_err(|cause| folder.fault(SETTINGS, cause))?.unwrap_or_default();
    let definition: Option<Definition> = folder.json(DEFINITION)?;
    let (mut tokens, mut keys) = (Tokens::unused(config)?, Keys(metadata));

    // Llama 3 and its like have a `tokenizer.model` of another kind.
    let byte_level = definition
        .as_ref()
        .filter(|definition| !definition.model.byte_fallback && definition.is_byte_level());
    let add_space = if let Some(definition) = byte_level {
        keys.set("model", "gpt2".into());
        keys.set(
            "pre",
            pre_tokenizer::recognise(definition).map_err(|problem| folder.fault(DEFINITION, problem))?.into(),
        );
        definition
            .fill_byte_level(&mut tokens, &listed, &settings)
            .map_err(|problem| folder.fault(DEFINITION, problem))?;
        keys.set("merges", strings(&definition.model.merges));
        None
    } else {
        keys.set("model", "llama".into());
        keys.set("pre", "default".into());
        let add_space = match (folder.bytes(SENTENCEPIECE)?, &definition) {
            (Some(model), _) => sentencepiece::fill(folder, &model, &listed, &mut tokens, notes)?,
            (None, Some(definition)) => {
                definition.fill_pieces(&mut tokens).map_err(|problem| folder.fault(DEFINITION, problem))?
            }
            (None, None) => return Err(folder.lacks(&format!("{DEFINITION} or {SENTENCEPIECE}"))),
        };
        keys.set("scores", array(Kind::F32, &tokens.0, |token| Value::F32(token.score)));
        // llama.cpp adds a space unless told otherwise, and the converter always tells it so for Gemma.
        (!add_space || config.family.name == "gemma3").then_some(false)
    };
    keys.set("tokens", strings(tokens.0.iter().map(|token| &token.text)));
    keys.set("token_type", array(Kind::I32, &tokens.0, |token| Value::I32(token.role as i32)));

    keys.flag(
        "add_space_prefix",
        settings["add_prefix_space"].as_bool().filter(|_| config.family.name == "llama").or(add_space),
    );
    keys.flag("clean_spaces", settings["clean_up_tokenization_spaces"].as_bool());
    if let Some(definition) = &definition {
        keys.flag(
            "normalizer.nfc",
            definition.normalizers().any(|step| step["type"] == "NFC").then_some(true),
        );
        if let Some(scheme) = definition.pre_tokenizers().find_map(|step| step["prepend_scheme"].as_str()) {
            keys.set("metaspace.prepend_scheme", scheme.into());
        }
    }
    special::describe(config, definition.as_ref(), &settings, &tokens, &mut keys);
    templates::describe(folder, &settings, metadata)
}
