//! Which tokens begin, end and pad a text, and which of them are added unasked.

use blockquant_gguf::Value;
use serde_json::Value as Json;

use super::Keys;
use super::definition::Definition;
use super::tokens::Tokens;
use crate::source::checkpoint::Config;

/// Each role's name in transformers, and in GGUF, which has that spelling.
const ROLES: &[(&str, &str)] = &[
    ("bos", "bos"),
    ("eos", "eos"),
    ("unk", "unknown"),
    ("sep", "seperator"),
    ("pad", "padding"),
    ("mask", "mask"),
];

/// The size of Code Llama's vocabulary, and the token that ends an infill, which no file names.
const CODE_LLAMA: (usize, u32) = (32016, 32010);
/// The size of the vocabulary of SmolLM and Granite, for which the converter always states `add_bos_token`.
const SMOLLM: usize = 49152;

/// The text of the token that `tokenizer_config.json` gives a role.
pub(super) fn named<'a>(settings: &'a Json, role: &str) -> Option<&'a str> {
    let token = &settings[format!("{role}_token")];
    token.as_str().or(token["content"].as_str())
}

pub(super) fn describe(
    config: &Config,
    definition: Option<&Definition>,
    settings: &Json,
    tokens: &Tokens,
    keys: &mut Keys,
) {
    let processors = || definition.into_iter().flat_map(Definition::post_processors);
    let template = processors().find(|step| step["type"] == "TemplateProcessing").unwrap_or(&Json::Null);
    let [single, pair] = ["single", "pair"].map(|form| {
        Vec::from_iter(
            template[form].as_array().into_iter().flatten().map(|item| item["SpecialToken"]["id"].as_str()),
        )
    });
    let (first, last) = (single.first().copied().flatten(), single.last().copied().flatten());

    let added_id = |text: &str| Some(definition?.added_tokens.iter().find(|added| added.content == text)?.id);
    let any_id = |text: &str| tokens.0.iter().position(|token| token.text == text).map(|id| id as u32);
    let exists = |id: &u32| (*id as usize) < tokens.0.len();
    for &(role, key) in ROLES {
        // What the template really adds outranks what the settings call it.
        let text = match role {
            "bos" => first.or(named(settings, role)).or(named(settings, "cls")),
            "eos" => last.or(named(settings, role)).or(named(settings, "sep")),
            _ => named(settings, role),
        };
        let stated = config.fields[format!("{role}_token_id")].as_u64().and_then(|id| id.try_into().ok());
        let searched = || text.filter(|_| ["bos", "eos"].contains(&role)).and_then(any_id);
        if let Some(id) = text.and_then(added_id).filter(exists).or(stated.filter(exists)).or_else(searched) {
            keys.set(&format!("{key}_token_id"), Value::U32(id));
        }
    }
    let displaced =
        named(settings, "eos").filter(|&eos| last.is_some_and(|last| last != eos)).and_then(added_id);
    let is_llama = config.family.name == "llama";
    if let Some(id) = displaced.or((is_llama && tokens.0.len() == CODE_LLAMA.0).then_some(CODE_LLAMA.1)) {
        keys.set("eot_token_id", Value::U32(id));
    }

    let adds_nothing = processors().any(|step| step["type"] == "ByteLevel").then_some(false);
    keys.flag("add_bos_token", first.map(|_| true).or(adds_nothing));
    keys.flag("add_eos_token", last.map(|_| true).or(adds_nothing));
    if let [None, between @ .., None] = pair
        .get(usize::from(first.is_some())..pair.len().saturating_sub(last.is_some().into()))
        .unwrap_or_default()
    {
        let separates = |text: &Option<&str>| {
            text.is_some() && [named(settings, "sep"), named(settings, "eos")].contains(text)
        };
        let beyond_the_end = between.iter().skip(last.is_some().into()).any(separates);
        keys.flag("add_sep_token", (!between.is_empty()).then_some(beyond_the_end));
    }
    for role in ["bos", "eos", "sep"] {
        let key = format!("add_{role}_token");
        keys.flag(&key, settings[&key].as_bool());
    }
    // Without the key, llama.cpp begins a text with a token for these, whatever the tokenizer does.
    let pre = keys.0.get("tokenizer.ggml.pre");
    let assumed = ["llama-bpe", "tekken"].iter().any(|&name| pre == Some(&name.into()));
    keys.flag(
        "add_bos_token",
        (assumed || (is_llama && tokens.0.len() == SMOLLM && keys.has("merges"))).then_some(false),
    );
}
