//! `tokenizer.json`.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value as Json;

use super::special::named;
use super::tokens::{Role, Token, Tokens, UNMERGED};
use crate::source::folder::check_values;

#[derive(Deserialize)]
pub(super) struct Definition {
    pub model: Model,
    #[serde(default)]
    pub added_tokens: Vec<Added>,
    #[serde(default, deserialize_with = "stage")]
    pub normalizer: Json,
    #[serde(default, deserialize_with = "stage")]
    pub pre_tokenizer: Json,
    #[serde(default, deserialize_with = "stage")]
    post_processor: Json,
}

fn stage<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
    let raw = <&serde_json::value::RawValue>::deserialize(deserializer)?.get();
    check_values(raw.as_bytes(), 1 << 18).map_err(serde::de::Error::custom)?;
    serde_json::from_str(raw).map_err(serde::de::Error::custom)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Model {
    vocab: Vocabulary,
    pub merges: Vec<Merge>,
    pub byte_fallback: bool,
    pub ignore_merges: bool,
    unk_token: Option<String>,
}

/// Only BPE has a map here. A Unigram model has a list, and is of use only beside its `tokenizer.model`.
#[derive(Default)]
struct Vocabulary(HashMap<String, u32>);

impl<'de> Deserialize<'de> for Vocabulary {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&serde_json::value::RawValue>::deserialize(deserializer)?.get();
        let map = raw
            .starts_with('{')
            .then(|| serde_json::from_str(raw))
            .transpose()
            .map_err(serde::de::Error::custom)?;
        Ok(Self(map.unwrap_or_default()))
    }
}

#[derive(Deserialize)]
pub(super) struct Added {
    #[serde(default)]
    pub id: u32,
    pub content: String,
    #[serde(default)]
    pub special: bool,
}

/// The two tokens with a space between them. A space within one is written as in byte-level BPE.
#[derive(Deserialize)]
#[serde(from = "EitherMerge")]
pub(super) struct Merge(Box<str>);

#[derive(Deserialize)]
#[serde(untagged)]
enum EitherMerge {
    Joined(String),
    Pair([String; 2]),
}

impl From<EitherMerge> for Merge {
    fn from(merge: EitherMerge) -> Self {
        Self(match merge {
            EitherMerge::Joined(text) => text.into(),
            EitherMerge::Pair(pair) => pair.map(|token| token.replace(' ', "Ġ")).join(" ").into(),
        })
    }
}

impl AsRef<str> for Merge {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// The steps of a stage, which is nothing, one step, or a sequence.
fn steps<'a>(stage: &'a Json, list: &str) -> Vec<&'a Json> {
    match &stage[list] {
        Json::Array(inner) => inner.iter().flat_map(|step| steps(step, list)).collect(),
        _ => Vec::from_iter(stage.is_object().then_some(stage)),
    }
}

impl Definition {
    pub fn normalizers(&self) -> impl Iterator<Item = &Json> {
        steps(&self.normalizer, "normalizers").into_iter()
    }

    pub fn pre_tokenizers(&self) -> impl Iterator<Item = &Json> {
        steps(&self.pre_tokenizer, "pretokenizers").into_iter()
    }

    pub fn post_processors(&self) -> impl Iterator<Item = &Json> {
        steps(&self.post_processor, "processors").into_iter()
    }

    pub fn is_byte_level(&self) -> bool {
        !self.model.merges.is_empty() && self.pre_tokenizers().any(|step| step["type"] == "ByteLevel")
    }

    fn put(tokens: &mut Tokens, id: u32, token: Token) -> Result<(), String> {
        let count = tokens.0.len();
        tokens
            .put(id, token)
            .then_some(())
            .ok_or_else(|| format!("it has a token number {id}, but the model has only {count}"))
    }

    fn fill_trained(&self, tokens: &mut Tokens, make: impl Fn(&str) -> (f32, Role)) -> Result<(), String> {
        let mut trained = Vec::from_iter(self.model.vocab.0.iter().map(|(text, &id)| (id, text)));
        trained.sort_unstable();
        trained.into_iter().try_for_each(|(id, text)| {
            let (score, role) = make(text);
            Self::put(tokens, id, Token { text: text.clone(), score, role })
        })
    }

    /// `listed` and `settings` come from `tokenizer_config.json`.
    pub fn fill_byte_level(
        &self,
        tokens: &mut Tokens,
        listed: &BTreeMap<u32, Added>,
        settings: &Json,
    ) -> Result<(), String> {
        self.fill_trained(tokens, |_| (0.0, Role::Normal))?;
        let more = ["additional_special_tokens", "extra_special_tokens"]
            .into_iter()
            .flat_map(|list| settings[list].as_array());
        let roles = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"]
            .into_iter()
            .filter_map(|role| named(settings, role));
        let special: std::collections::HashSet<_> =
            roles.chain(more.flatten().filter_map(Json::as_str)).collect();
        for (id, added) in self.added_tokens.iter().map(|added| (&added.id, added)).chain(listed) {
            Self::put(
                tokens,
                *id,
                Token::added(&added.content, added.special || special.contains(&*added.content)),
            )?;
        }
        Ok(())
    }

    /// Reads a SentencePiece vocabulary, and returns whether a text gets a space in front.
    pub fn fill_pieces(&self, tokens: &mut Tokens) -> Result<bool, String> {
        if !self.model.byte_fallback || self.model.merges.is_empty() {
            return Err("only byte-level BPE and SentencePiece's BPE with byte fallback are supported".into());
        }
        // llama.cpp makes the token with the highest score first, so the scores must follow the merges.
        let ranks = self.model.merges.iter().enumerate().rev();
        let ranks: HashMap<_, _> = ranks.map(|(rank, merge)| (merge.0.replacen(' ', "", 1), rank)).collect();
        self.fill_trained(tokens, |text| {
            let is_byte = text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
            let score =
                ranks.get(text).map_or(UNMERGED - self.model.merges.len() as f32, |&rank| -(rank as f32));
            (score, if is_byte { Role::Byte } else { Role::Normal })
        })?;
        for added in &self.added_tokens {
            let mut token = Token::added(&added.content, added.special);
            if self.model.unk_token.as_ref() == Some(&added.content) {
                token.role = Role::Unknown;
            }
            // Gemma 3's text models have no row for the token that stands for an image.
            tokens.put(added.id, token);
        }
        let prepends = |step: &Json| {
            step["type"] == "Metaspace"
                && step["prepend_scheme"] != "never"
                && step["add_prefix_space"] != false
        };
        Ok(self.normalizers().any(|step| step["type"] == "Prepend") || self.pre_tokenizers().any(prepends))
    }
}
