use crate::Error;
use crate::source::checkpoint::Config;

const MAX_TOKENS: u32 = 1 << 21;
/// The score of a token that no merge makes.
pub(super) const UNMERGED: f32 = -1000.0;

/// The codes are those of both llama.cpp and SentencePiece.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Normal = 1,
    Unknown,
    Control,
    UserDefined,
    Unused,
    Byte,
}

pub(super) struct Token {
    pub text: String,
    pub score: f32,
    pub role: Role,
}

impl Token {
    /// A token that was added to a trained vocabulary.
    pub fn added(text: &str, special: bool) -> Self {
        // Many models leave these unmarked, though they are never meant as text.
        let framed = [("<|", "|>"), ("<｜", "｜>"), ("<unused", ">")]
            .iter()
            .any(|(start, end)| text.starts_with(start) && text.ends_with(end));
        if special || framed || ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&text) {
            Self { text: text.into(), score: UNMERGED, role: Role::Control }
        } else {
            Self { text: text.replace('▁', " "), score: UNMERGED, role: Role::UserDefined }
        }
    }
}

/// One token for each row of the embedding.
pub(super) struct Tokens(pub Vec<Token>);

impl Tokens {
    pub fn unused(config: &Config) -> Result<Self, Error> {
        let count = config.required("vocab_size")?;
        if count > MAX_TOKENS {
            return Err(config.fault(format!("vocab_size is {count}, over the limit of {MAX_TOKENS}")));
        }
        Ok(Self(
            (0..count)
                .map(|id| Token { text: format!("[PAD{id}]"), score: -10000.0, role: Role::Unused })
                .collect(),
        ))
    }

    /// Returns whether the model has a row for that token.
    pub fn put(&mut self, id: u32, token: Token) -> bool {
        self.0.get_mut(id as usize).map(|place| *place = token).is_some()
    }
}
