//! Chat templates, from any of the places where transformers has kept them.

use blockquant_gguf::Metadata;
use serde_json::Value as Json;

use crate::Error;
use crate::source::checkpoint::strings;
use crate::source::folder::Folder;

const DEFAULT: &str = "default";
const MAX_TEMPLATES: usize = 1024;
const MORE: &str = "additional_chat_templates";

pub(super) fn describe(folder: &Folder, settings: &Json, metadata: &mut Metadata) -> Result<(), Error> {
    let (mut others, all) = (Vec::new(), find(folder, settings)?);
    if all.len() > MAX_TEMPLATES {
        return Err(Error::checkpoint(
            &folder.path,
            format!("there are more than {MAX_TEMPLATES} chat templates"),
        ));
    }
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

/// Each template's name and text.
fn find(folder: &Folder, settings: &Json) -> Result<Vec<(String, String)>, Error> {
    if let Some(default) = folder.text("chat_template.jinja")? {
        let mut templates = vec![(DEFAULT.into(), default)];
        for file in folder.list(MORE)? {
            if let Some(name) = file.strip_suffix(".jinja") {
                templates.extend(folder.text(&format!("{MORE}/{file}"))?.map(|text| (name.into(), text)));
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
