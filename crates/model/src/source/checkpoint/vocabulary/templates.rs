//! Chat templates, from any of the places where transformers has kept them.

use blockquant_gguf::{Fault, MAX_HEADER_BYTES, Metadata};
use serde_json::Value as Json;

use crate::Error;
use crate::source::checkpoint::strings;
use crate::source::folder::Folder;

const DEFAULT: &str = "default";
const MAX_TEMPLATES: u64 = 1024;
const MORE: &str = "additional_chat_templates";

pub(super) fn describe(folder: &Folder, settings: &Json, metadata: &mut Metadata) -> Result<(), Error> {
    let (mut others, all) = (Vec::new(), find(folder, settings)?);
    check(folder, &all)?;
    for (name, template) in all {
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        if name == DEFAULT {
            metadata.set("tokenizer.chat_template", template.as_str().into());
        } else if metadata.set(format!("tokenizer.chat_template.{name}"), template.as_str().into()).is_none()
        {
            others.push(name);
        }
    }
    if !others.is_empty() {
        metadata.set("tokenizer.chat_templates", strings(others));
    }
    Ok(())
}

fn check(folder: &Folder, templates: &[(String, String)]) -> Result<(), Error> {
    let bytes = templates.iter().map(|(_, text)| text.len() as u64).sum();
    Fault::check_limit("the number of chat templates", templates.len() as u64, MAX_TEMPLATES)
        .and(Fault::check_limit("the size of the chat templates", bytes, MAX_HEADER_BYTES))
        .map_or_else(|fault| Err(Error::checkpoint(&folder.path, fault)), |_| Ok(()))
}

/// Each template's name and text.
fn find(folder: &Folder, settings: &Json) -> Result<Vec<(String, String)>, Error> {
    if let Some(default) = folder.text("chat_template.jinja")? {
        let mut templates = vec![(DEFAULT.into(), default)];
        for file in folder.list(MORE)? {
            if let Some(name) = file.strip_suffix(".jinja") {
                templates.extend(folder.text(&format!("{MORE}/{file}"))?.map(|text| (name.into(), text)));
                check(folder, &templates)?;
            }
        }
        return Ok(templates);
    }
    let separate: Option<Json> = folder.json("chat_template.json")?;
    let named = |choice: &Json| Some((choice["name"].as_str()?.into(), choice["template"].as_str()?.into()));
    Ok(match &separate.as_ref().unwrap_or(settings)["chat_template"] {
        Json::String(text) => vec![(DEFAULT.into(), text.clone())],
        Json::Array(choices) => choices.iter().filter_map(named).collect(),
        _ => Vec::new(),
    })
}
