//! What a tensor's name says about it.

use std::ops::Range;

use bstr::ByteSlice;

pub(crate) const HEAD: &str = "output.weight";
pub(super) const PER_LAYER_EMBEDDING: &str = "per_layer_token_embd.weight";

/// The kinds of tensor that the mixtures tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Head,
    Embedding,
    Value,
    Key,
    Query,
    AttentionOutput,
    AttentionGate,
    Latent,
    Up,
    Gate,
    Down,
    Other,
    /// No tensor has this role. A rule for it applies to all.
    Any,
}

/// The first part that a name contains decides its role.
const PARTS: &[(&str, Role)] = &[
    ("attn_qkv.weight", Role::Value),
    ("attn_qkv_gate.weight", Role::Value),
    ("attn_kv_b.weight", Role::Value),
    ("attn_v.weight", Role::Value),
    ("attn_k.weight", Role::Key),
    ("attn_q.weight", Role::Query),
    ("attn_output.weight", Role::AttentionOutput),
    ("ffn_up", Role::Up),
    ("ffn_gate", Role::Gate),
    ("ffn_latent", Role::Latent),
    ("attn_gate.weight", Role::AttentionGate),
    ("ffn_down", Role::Down),
];

impl Role {
    pub fn of(name: &str) -> Self {
        match name {
            HEAD => Self::Head,
            "token_embd.weight" | PER_LAYER_EMBEDDING => Self::Embedding,
            _ => PARTS.iter().find(|(part, _)| name.contains(part)).map_or(Self::Other, |&(_, role)| role),
        }
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Head => "output head",
            Self::Embedding => "embedding",
            Self::Value => "attn_v",
            Self::Key => "attn_k",
            Self::Query => "attn_q",
            Self::AttentionOutput => "attn_output",
            Self::AttentionGate => "attn_gate",
            Self::Latent => "ffn_latent",
            Self::Up => "ffn_up",
            Self::Gate => "ffn_gate",
            Self::Down => "ffn_down",
            Self::Other | Self::Any => "tensor",
        }
    }
}

/// The number in the first `blk.N.` of a name, and where its digits are.
pub(crate) fn find_layer(name: &[u8]) -> Option<(u32, Range<usize>)> {
    name.find_iter("blk.").find_map(|position| {
        let start = position + "blk.".len();
        let end = start + name[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let layer = name[start..end].to_str().ok()?.parse().ok()?;
        (name.get(end) == Some(&b'.')).then_some((layer, start..end))
    })
}

/// The layer of a name that starts with `blk.N.`.
pub(crate) fn layer(name: &[u8]) -> Option<u32> {
    find_layer(name).filter(|(_, digits)| digits.start == "blk.".len()).map(|(layer, _)| layer)
}

/// That layer, and the rest of the name.
pub fn split_layer(name: &str) -> Option<(usize, &str)> {
    Some((layer(name.as_bytes())? as usize, name.splitn(3, '.').nth(2)?))
}
