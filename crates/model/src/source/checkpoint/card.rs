//! The name, licence, origins and tags from the top of a model card.

use blockquant_gguf::{Metadata, Value};
use serde_json::Value as Json;

use super::strings;
use crate::Error;
use crate::source::folder::Folder;

/// Of the YAML at its start, which at most lists some hundreds of results or languages.
const MAX_BYTES: usize = 1 << 20;
const CARD: &str = "README.md";

pub(super) fn describe(
    folder: &Folder,
    metadata: &mut Metadata,
    notes: &mut Vec<String>,
) -> Result<(), Error> {
    let text = folder.text(CARD)?.unwrap_or_default();
    if folder.name().to_lowercase().contains("reranker") || text.to_lowercase().contains("# qwen3-reranker") {
        notes.push(
            "a reranker is converted as the language model that it is, without llama.cpp's ranking head"
                .into(),
        );
    }
    let mut lines = text.trim_start().lines().map(str::trim_end);
    let yaml = (lines.next() == Some("---")).then(|| {
        lines.take_while(|&line| line != "---").fold(String::new(), |yaml, line| yaml + line + "\n")
    });
    // Otherwise Norwegian, `no`, would be false.
    let options = serde_saphyr::options! { strict_booleans: true };
    let card = match yaml {
        Some(yaml) if yaml.len() > MAX_BYTES => Err(format!("it is over the limit of {MAX_BYTES} bytes")),
        Some(yaml) => serde_saphyr::from_str_with_options(&yaml, options).map_err(|cause| cause.to_string()),
        None => Ok(Json::Null),
    };
    let card = card.unwrap_or_else(|cause| {
        notes.push(format!(
            "left out the licence and tags: {CARD} has bad YAML: {}",
            cause.lines().next().unwrap_or_default()
        ));
        Json::Null
    });
    let texts = |fields: &[&str]| -> Vec<&str> {
        let values = fields.iter().map(|&field| &card[field]);
        values
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
            .filter_map(Json::as_str)
            .collect()
    };

    let name =
        texts(&["name", "model_name"]).first().map_or_else(|| title(&folder.name()), |&name| name.into());
    metadata.set("general.name", name.as_str().into());
    for (key, field) in
        [("license", "license"), ("license.name", "license_name"), ("license.link", "license_link")]
    {
        if let found @ [_, ..] = &texts(&[field])[..] {
            metadata.set(format!("general.{key}"), found.join(",").as_str().into());
        }
    }
    describe_origins("base_model", &texts(&["base_model", "base_models"]), metadata);
    describe_origins("dataset", &texts(&["datasets", "dataset"]), metadata);
    for (key, fields) in [("tags", ["tags", "pipeline_tag"]), ("languages", ["languages", "language"])] {
        if let found @ [_, ..] = &texts(&fields)[..] {
            metadata.set(format!("general.{key}"), strings(found));
        }
    }
    Ok(())
}

fn describe_origins(kind: &str, origins: &[&str], metadata: &mut Metadata) {
    const HUB: &str = "https://huggingface.co/";
    if !origins.is_empty() {
        metadata.set(format!("general.{kind}.count"), Value::U32(origins.len() as u32));
    }
    for (index, origin) in origins.iter().enumerate() {
        let mut set =
            |key: &str, text: &str| metadata.set(format!("general.{kind}.{index}.{key}"), text.into());
        let id = origin.strip_prefix(HUB).unwrap_or(origin);
        match id.split_once('/') {
            _ if id.contains("://") => set("repo_url", id),
            Some((owner, name)) => {
                set("name", &title(name));
                set("organization", &title(owner));
                set(
                    "repo_url",
                    &format!(
                        "{HUB}{}{id}",
                        if kind == "dataset" && owner != "datasets" { "datasets/" } else { "" }
                    ),
                )
            }
            None => set("name", &title(id)),
        };
    }
}

/// `smol-chat-135M` becomes `Smol Chat 135M`.
fn title(name: &str) -> String {
    let word = |word: &str| match word.as_bytes() {
        [b'v', b'0'..=b'9', ..] => word.to_owned(),
        [first @ b'a'..=b'z', ..] if !word.contains(char::is_uppercase) => {
            format!("{}{}", first.to_ascii_uppercase() as char, &word[1..])
        }
        _ => word.to_owned(),
    };
    Vec::from_iter(name.split(['-', ' ']).filter(|word| !word.is_empty()).map(word)).join(" ")
}
