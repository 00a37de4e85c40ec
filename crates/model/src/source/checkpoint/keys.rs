//! The metadata that says how to run a model, apart from its rotary embedding and its vocabulary.

use blockquant_gguf::{Metadata, Value};
use serde_json::Value as Json;

use super::Config;
use super::families::Key;
use crate::Error;
use crate::source::folder::Folder;

/// Keys under `general.sampling`, whether they are whole numbers, and their fields in `generation_config.json`.
const SAMPLING: &[(&str, bool, &[&str])] = &[
    ("top_k", true, &["top_k"]),
    ("top_p", false, &["top_p"]),
    ("min_p", false, &["min_p"]),
    ("xtc_probability", false, &["xtc_probability"]),
    ("xtc_threshold", false, &["xtc_threshold"]),
    ("temp", false, &["temperature"]),
    ("penalty_last_n", true, &["penalty_last_n"]),
    ("penalty_repeat", false, &["penalty_repeat", "repetition_penalty"]),
    ("mirostat", true, &["mirostat"]),
    ("mirostat_tau", false, &["mirostat_tau"]),
    ("mirostat_eta", false, &["mirostat_eta"]),
];

/// llama.cpp's codes for pooling, with sentence-transformers' two ways to ask for each.
const POOLING: &[(u32, &str, &str)] = &[
    (1, "pooling_mode_mean_tokens", "mean"),
    (2, "pooling_mode_cls_token", "cls"),
    (3, "pooling_mode_lasttoken", "lasttoken"),
];

pub(super) fn describe(folder: &Folder, config: &Config, metadata: &mut Metadata) -> Result<(), Error> {
    let generation: Json = folder.json("generation_config.json")?.unwrap_or_default();
    for &(key, whole, fields) in SAMPLING {
        if let Some(number) = fields.iter().find_map(|&field| generation[field].as_f64()) {
            let value = if whole { Value::I32(number as i32) } else { Value::F32(number as f32) };
            metadata.set(format!("general.sampling.{key}"), value);
        }
    }

    let mut set = |key: &str, value: Option<Value>| {
        value.map(|value| metadata.set(format!("{}.{key}", config.family.name), value))
    };
    for key in config.family.keys.iter().copied().flatten() {
        match *key {
            Key::Count(key, field) => set(key, config.count(field)?.map(Value::U32)),
            Key::Number(key, field) => {
                set(key, config.number(&config.fields, field)?.map(|number| Value::F32(number as f32)))
            }
        };
    }
    let bidirectional =
        config.fields["is_causal"] == false || config.fields["use_bidirectional_attention"] == true;
    set("attention.causal", bidirectional.then_some(Value::Bool(0)));
    set("pooling_type", pooling(folder)?.map(Value::U32));
    Ok(())
}

/// How an embedding model pools its tokens.
fn pooling(folder: &Folder) -> Result<Option<u32>, Error> {
    let modules: Vec<Json> = folder.json("modules.json")?.unwrap_or_default();
    let module =
        modules.iter().find(|module| module["type"].as_str().is_some_and(|kind| kind.ends_with("Pooling")));
    let Some(path) = module.and_then(|module| module["path"].as_str()) else { return Ok(None) };
    let name = format!("{path}/config.json");
    let settings: Json = folder.json(&name)?.ok_or_else(|| folder.lacks(&name))?;
    let found =
        POOLING.iter().find(|(_, flag, mode)| settings[flag] == true || settings["pooling_mode"] == *mode);
    found
        .map(|&(code, ..)| Some(code))
        .ok_or_else(|| folder.fault(&name, "llama.cpp has only mean, cls and last-token pooling"))
}
