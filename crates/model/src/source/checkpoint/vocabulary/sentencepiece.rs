//! `tokenizer.model`: the few fields of SentencePiece's `ModelProto` that matter here.

use std::collections::BTreeMap;

use prost::Message;

use super::SENTENCEPIECE;
use super::definition::Added;
use super::tokens::{Role, Token, Tokens, UNMERGED};
use crate::Error;
use crate::source::folder::Folder;

#[derive(Message)]
struct Model {
    #[prost(message, repeated, tag = 1)]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = 2)]
    trainer: Option<Trainer>,
    #[prost(message, optional, tag = 3)]
    normalizer: Option<Normalizer>,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = 1)]
    text: String,
    #[prost(float, tag = 2)]
    score: f32,
    #[prost(int32, tag = 3)]
    role: i32,
}

#[derive(Message)]
struct Trainer {
    #[prost(int32, tag = 3)]
    model_type: i32,
}

#[derive(Message)]
struct Normalizer {
    /// The table of a normalization such as NFKC.
    #[prost(bytes, tag = 2)]
    table: Vec<u8>,
    #[prost(bool, optional, tag = 3)]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = 4)]
    remove_extra_whitespaces: Option<bool>,
}

const BPE: i32 = 2;

/// Returns whether a text gets a space in front. `listed` comes from `tokenizer_config.json`.
pub(super) fn fill(
    folder: &Folder,
    bytes: &[u8],
    listed: &BTreeMap<u32, Added>,
    tokens: &mut Tokens,
    notes: &mut Vec<String>,
) -> Result<bool, Error> {
    let model = Model::decode(bytes).ok().filter(|model| !model.pieces.is_empty());
    let model = model.ok_or_else(|| folder.fault(SENTENCEPIECE, "this is not a SentencePiece model"))?;
    let count = model.pieces.len();
    for (Piece { text, score, role }, id) in model.pieces.into_iter().zip(0..) {
        // A symbol that the user defined in training is merged like any other piece.
        let role = [Role::Unknown, Role::Control, Role::Unused, Role::Byte]
            .into_iter()
            .find(|&known| known as i32 == role);
        tokens.put(id, Token { text, score, role: role.unwrap_or(Role::Normal) });
    }
    for (text, id) in folder.json::<BTreeMap<String, u32>>("added_tokens.json")?.unwrap_or_default() {
        tokens.put(id, Token { text, score: UNMERGED, role: Role::UserDefined });
    }
    for (&id, added) in listed {
        tokens.put(id, Token::added(&added.content, added.special));
    }

    if count > tokens.0.len() {
        notes.push(format!(
            "left out the last {} pieces of {SENTENCEPIECE}: the model has no rows for them",
            count - tokens.0.len()
        ));
    }
    let normalizer = model.normalizer.unwrap_or_default();
    let normalizes = !normalizer.table.is_empty() || normalizer.remove_extra_whitespaces != Some(false);
    if normalizes || model.trainer.is_none_or(|trainer| trainer.model_type != BPE) {
        notes.push(format!(
            "{SENTENCEPIECE} normalizes text or is not BPE, so llama.cpp may split some texts differently"
        ));
    }
    Ok(normalizer.add_dummy_prefix != Some(false))
}
