//! What a model's metadata says about how it runs. The defaults are llama.cpp's.

use std::f64::consts::TAU;

use blockquant_gguf::{Metadata, Value};

use crate::Error;

const MAX_CONTEXT: usize = 32_768;
const MAX_COUNT: u64 = 1 << 20;

/// The rest of an architecture shows in which tensors it has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Llama,
    Qwen,
    Gemma,
    Gpt2,
}

const FAMILIES: [(&str, Family); 6] = [
    ("llama", Family::Llama),
    ("qwen2", Family::Qwen),
    ("qwen3", Family::Qwen),
    ("qwen3moe", Family::Qwen),
    ("gemma3", Family::Gemma),
    ("gpt2", Family::Gpt2),
];

pub(crate) struct Shape {
    pub family: Family,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub experts_used: usize,
    pub epsilon: f32,
    pub attention_scale: f32,
    pub max_context: usize,
    /// Logits are squeezed to below this.
    pub logit_cap: Option<f32>,
    global: Rotation,
    /// How far back most layers see, their rotation, and every how manyth layer is global.
    local: Option<(usize, Rotation, usize)>,
}

/// A rotary embedding.
#[derive(Clone)]
pub(crate) struct Rotation {
    /// The angle from one token to the next, for each pair of values.
    pub frequencies: Vec<f64>,
    pub magnitude: f64,
}

struct Keys<'a>(&'a Metadata, &'a str);

impl Keys<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(&format!("{}.{key}", self.1))
    }

    /// Zero counts as missing.
    fn count(&self, key: &str, default: Option<usize>) -> Result<usize, Error> {
        match self.get(key).map(Value::as_count) {
            None | Some(Some(0)) => default,
            Some(count) => count
                .filter(|&count| count <= MAX_COUNT || key.ends_with("context_length"))
                .map(|count| count as usize),
        }
        .ok_or_else(|| Error::Unfit(format!("{}.{key} must be one number from 1 to {MAX_COUNT}", self.1)))
    }

    fn number(&self, key: &str) -> Option<f64> {
        if let Value::F32(number) = *self.get(key)? {
            Some(number.into()).filter(|&number| number != 0.0)
        } else {
            None
        }
    }

    fn rotation(&self, base: &str, len: usize) -> Rotation {
        let base = self.number(base).unwrap_or(1e4);
        Rotation {
            frequencies: (0..len / 2).map(|pair| base.powf(-2.0 * pair as f64 / len as f64)).collect(),
            magnitude: 1.0,
        }
    }

    /// The rotation of the layers that see everything, stretched for long texts.
    fn scaled_rotation(&self, len: usize, trained: usize) -> Result<Rotation, Error> {
        let (mut rotation, factor) =
            (self.rotation("rope.freq_base", len), self.number("rope.scaling.factor").unwrap_or(1.0));
        let is = |kind: &str| self.get("rope.scaling.type") == Some(&kind.into());
        // YaRN leaves the pairs that turn often within the original context as they are.
        let mut kept = (-1.0, -1.0);
        if is("yarn") {
            let original = self.count("rope.scaling.original_context_length", Some(trained))? as f64;
            let base = self.number("rope.freq_base").unwrap_or(1e4);
            let pair = |key, turns| {
                len as f64 * (original / TAU / self.number(key).unwrap_or(turns)).ln() / (2.0 * base.ln())
            };
            kept = (pair("rope.scaling.yarn_beta_fast", 32.0), pair("rope.scaling.yarn_beta_slow", 1.0));
            if self.get("rope.scaling.yarn_truncate") != Some(&Value::Bool(0)) {
                kept = (kept.0.floor(), kept.1.ceil());
            }
            kept = (kept.0.max(0.0), kept.1.min(len as f64 - 1.0));
            rotation.magnitude = 1.0 + 0.1 * factor.max(1.0).ln();
        }
        for (pair, frequency) in rotation.frequencies.iter_mut().enumerate().filter(|_| !is("none")) {
            let stretched = ((pair as f64 - kept.0) / (kept.1 - kept.0).max(0.001)).clamp(0.0, 1.0);
            *frequency *= 1.0 - stretched + stretched / factor;
        }
        Ok(rotation)
    }
}

impl Shape {
    pub fn read(metadata: &Metadata) -> Result<Self, Error> {
        let architecture = metadata.get("general.architecture");
        let &(name, family) =
            FAMILIES.iter().find(|known| architecture == Some(&known.0.into())).ok_or_else(|| {
                let found = if let Some(Value::String(name)) = architecture {
                    name.to_string()
                } else {
                    String::new()
                };
                Error::Architecture { found, supported: FAMILIES.map(|known| known.0).join(", ") }
            })?;
        let keys = Keys(metadata, name);
        let (layers, width) = (keys.count("block_count", None)?, keys.count("embedding_length", None)?);
        let (heads, trained) =
            (keys.count("attention.head_count", None)?, keys.count("context_length", None)?);
        let (kv_heads, head_size) = (
            keys.count("attention.head_count_kv", Some(heads))?,
            keys.count("attention.key_length", Some(width / heads))?,
        );
        let rotated =
            if family == Family::Gpt2 { 0 } else { keys.count("rope.dimension_count", Some(head_size))? };
        if !heads.is_multiple_of(kv_heads) || head_size < rotated.max(1) {
            return Err(Error::Unfit(format!(
                "{heads} heads of {head_size} do not fit {kv_heads} KV heads and {rotated} rotated values"
            )));
        }
        if keys.get("attention.causal") == Some(&Value::Bool(0)) {
            return Err(Error::Unfit("its attention is not causal, so it predicts no tokens".into()));
        }
        let window =
            if family == Family::Gemma { keys.count("attention.sliding_window", Some(0))? } else { 0 };
        let period = keys.count("attention.sliding_window_pattern", Some(6))?;
        // No key says so, but Gemma 3 27B scales by another size.
        let scaled_by = if (family, layers) == (Family::Gemma, 62) { width / heads } else { head_size };
        let epsilon =
            keys.number("attention.layer_norm_rms_epsilon").or(keys.number("attention.layer_norm_epsilon"));
        Ok(Self {
            family,
            layers,
            width,
            heads,
            kv_heads,
            head_size,
            experts_used: keys.count("expert_used_count", Some(1))?,
            epsilon: epsilon.unwrap_or(0.0) as f32,
            attention_scale: (scaled_by as f32).sqrt().recip(),
            max_context: if family == Family::Gpt2 { trained.min(MAX_CONTEXT) } else { MAX_CONTEXT },
            logit_cap: keys.number("final_logit_softcapping").map(|cap| cap as f32),
            global: keys.scaled_rotation(rotated, trained)?,
            local: (window > 0).then(|| (window, keys.rotation("rope.freq_base_swa", rotated), period)),
        })
    }

    pub fn query_width(&self) -> usize {
        self.heads * self.head_size
    }

    pub fn key_width(&self) -> usize {
        self.kv_heads * self.head_size
    }

    /// How many tokens a layer sees, and how it tells their places.
    pub fn view_of(&self, layer: usize) -> (usize, &Rotation) {
        match &self.local {
            Some((window, rotation, period)) if !(layer + 1).is_multiple_of(*period) => (*window, rotation),
            _ => (usize::MAX, &self.global),
        }
    }
}
