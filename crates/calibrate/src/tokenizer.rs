//! A GGUF vocabulary, turned back into a tokenizer.

use std::collections::HashMap;

use blockquant_gguf::{Metadata, Value};
use serde_json::{Value as Json, json};

use crate::Error;

/// The type of token that is matched in text before anything else.
const USER_DEFINED: u64 = 4;
/// About how many bytes are tokenized at a time, which takes sixty times as many.
const PART: usize = 1 << 20;

/// Each is about four times what the largest vocabularies have.
const MAX_TOKENS: usize = 1 << 20;
const MAX_MERGES: usize = 1 << 21;
const MAX_SQUARED_LENGTHS: usize = 1 << 27;

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// What every text starts with.
    pub start: Option<u32>,
    adds_space: bool,
}

struct Keys<'a>(&'a Metadata);

impl Keys<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(&format!("tokenizer.ggml.{key}"))
    }

    fn text(&self, key: &str) -> String {
        self.get(key).map(text).unwrap_or_default()
    }

    fn flag(&self, key: &str, default: bool) -> bool {
        self.get(key).map_or(default, |value| *value != Value::Bool(0))
    }

    fn list<T>(&self, key: &str, read: impl Fn(&Value) -> T) -> Vec<T> {
        if let Some(Value::Array(array)) = self.get(key) {
            array.iter().map(|value| read(&value)).collect()
        } else {
            Vec::new()
        }
    }
}

fn text(value: &Value) -> String {
    if let Value::String(text) = value { text.to_string() } else { String::new() }
}

fn failure(cause: impl ToString) -> Error {
    Error::Tokenizer(cause.to_string())
}

impl Tokenizer {
    pub fn new(metadata: &Metadata) -> Result<Self, Error> {
        let keys = Keys(metadata);
        for (key, limit) in [("tokens", MAX_TOKENS), ("merges", MAX_MERGES)] {
            if matches!(keys.get(key), Some(Value::Array(all)) if all.len() > limit) {
                return Err(failure(format!("it has more than {limit} {key}")));
            }
        }
        let tokens = keys.list("tokens", text);
        let ids = HashMap::from_iter(tokens.iter().map(String::as_str).zip(0..));
        let (mut definition, starts) = match &keys.text("model")[..] {
            "gpt2" => byte_level(&keys)?,
            // Every way to cut a piece in two may be a merge.
            "llama" if tokens.iter().map(|token| token.len().pow(2)).sum::<usize>() > MAX_SQUARED_LENGTHS => {
                return Err(failure("its pieces are too long"));
            }
            "llama" => (pieces(&keys, &tokens, &ids), true),
            other => return Err(failure(format!("its model is {other:?}, not gpt2 or llama"))),
        };
        let kinds = keys.list("token_type", Value::as_count);
        let added =
            tokens.iter().zip(kinds).filter(|(token, kind)| *kind == Some(USER_DEFINED) && !token.is_empty());
        definition["added_tokens"] = Json::from_iter(added.map(|(token, _)| {
            json!({"id": ids[&token[..]], "content": token, "special": false, "normalized": false,
                "single_word": false, "lstrip": false, "rstrip": false})
        }));
        definition["version"] = "1.0".into();
        definition["model"]["type"] = "BPE".into();
        definition["model"]["vocab"] = Json::from_iter(tokens.iter().map(|token| (token, ids[&token[..]])));
        let start = keys.get("bos_token_id").and_then(Value::as_count).map_or(1, |id| id as u32);
        let inner = tokenizers::from_str(&definition.to_string()).map_err(failure)?;
        let adds_space = keys.text("model") == "llama" && keys.flag("add_space_prefix", true);
        Ok(Self { inner, adds_space, start: keys.flag("add_bos_token", starts).then_some(start) })
    }

    /// All the tokens, or at least `wanted`.
    pub fn encode(&self, mut text: &str, wanted: usize) -> Result<Vec<u32>, Error> {
        let (mut tokens, is_gap) = (Vec::new(), |run: &[u8]| matches!(run, [b'a'..=b'z', b' ', b'a'..=b'z']));
        while !text.is_empty() && tokens.len() < wanted {
            // A token starts at a space between two words, so the parts give what the whole would.
            let gap = text.as_bytes().windows(3).skip(PART).position(is_gap).map(|place| PART + place + 1);
            let (part, rest) = text.split_at(gap.unwrap_or(text.len()));
            let encodings = self.inner.encode(part, &Default::default()).wait().map_err(failure)?;
            tokens.extend(encodings.iter().flat_map(|encoding| encoding.ids()));
            text = if self.adds_space { rest.get(1..).unwrap_or_default() } else { rest };
        }
        Ok(tokens)
    }
}

/// The definition, and whether llama.cpp adds a starting token unless it is told.
fn byte_level(keys: &Keys) -> Result<(Json, bool), Error> {
    let name = keys.text("pre");
    let (patterns, ignore_merges) = blockquant_model::pre_tokenizer(&name).map_err(failure)?;
    let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let merges =
        keys.list("merges", |merge| text(merge).split_once(' ').map(|(left, right)| json!([left, right])));
    let definition = json!({
        "normalizer": keys.flag("normalizer.nfc", false).then(|| json!({"type": "NFC"})),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": Json::from_iter(patterns.iter().map(split).chain([bytes]))},
        "model": {"merges": Json::from_iter(merges.into_iter().flatten()), "ignore_merges": ignore_merges},
    });
    Ok((definition, ignore_merges))
}

/// SentencePiece joins the two neighbours whose union has the highest score, which a list of merges can say too.
fn pieces(keys: &Keys, tokens: &[String], ids: &HashMap<&str, u32>) -> Json {
    let scores = keys.list("scores", |score| if let Value::F32(score) = *score { score } else { 0.0 });
    let mut ranked = Vec::from_iter(tokens.iter().zip(scores));
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let halves = ranked
        .iter()
        .flat_map(|(token, _)| token.char_indices().skip(1).map(|(middle, _)| token.split_at(middle)));
    let merges = halves.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right));
    let prefix = keys.flag("add_space_prefix", true).then(|| json!({"type": "Prepend", "prepend": "▁"}));
    let spaces = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    json!({
        "normalizer": {"type": "Sequence", "normalizers": Json::from_iter(prefix.into_iter().chain([spaces]))},
        "model": {"merges": Json::from_iter(merges.map(|(left, right)| json!([left, right]))), "byte_fallback": true},
    })
}

#[cfg(test)]
mod tests {
    use blockquant_model::Source;

    use super::*;

    #[test]
    fn the_parts_of_a_long_text_give_the_tokens_of_the_whole() {
        for name in ["llama3", "mistral", "gemma3"] {
            let folder = format!("{}/../cli/tests/checkpoints/{name}", env!("CARGO_MANIFEST_DIR"));
            let tokenizer = Tokenizer::new(&Source::open(folder.as_ref(), None).unwrap().metadata).unwrap();
            let text = "the weights share a scale\n".repeat(PART / 25);
            let whole = tokenizer.inner.encode(&text[..], &Default::default()).wait().unwrap();
            let whole = Vec::from_iter(whole.iter().flat_map(|encoding| encoding.ids()).copied());
            assert!(tokenizer.encode(&text, usize::MAX).unwrap() == whole, "{name}");
            assert!(tokenizer.encode(&text, 1).unwrap().len() < whole.len());
        }
    }
}
