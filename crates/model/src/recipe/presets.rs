//! The presets. For each tensor the first rule that applies wins; if none does, the base type.

use std::fmt;
use std::str::FromStr;

use blockquant::Format::{self, *};

use super::names::Role::{AttentionGate, AttentionOutput, Down, Head, Key, Latent, Other, Value};
use super::rules::Rule;
use super::rules::When::{self, *};
use crate::Error;

/// A named mixture of types, such as `Q4_K_M`.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    name: &'static str,
    /// The value of `general.file_type`.
    pub(crate) file_type: u32,
    /// `None` copies every tensor.
    pub(crate) base: Option<Format>,
    rules: &'static [Rule],
    /// Whether tensors of the base type are unusable without importance.
    pub(crate) needs_imatrix: bool,
}

const FALCON: When = Is("falcon");

/// These come before a preset's own rules.
#[rustfmt::skip]
const FIRST: &[Rule] = &[
    Rule(Head, &[FALCON], Q8_0),
    Rule(Head, &[OddRows], Q8_0),
    Rule(Value, &[EightExperts], Q8_0),
    Rule(Key, &[EightExperts], Q8_0),
    Rule(Other, &[Named("attn_q_a"), Is("glm5-next")], Q8_0),
    Rule(Other, &[Named("attn_q_b"), Is("glm5-next")], Q8_0),
    Rule(Other, &[Named("nextn.eh_proj"), Is("glm5-next")], Q8_0),
    Rule(Latent, &[Is("muse-spark")], Q8_0),
    Rule(AttentionGate, &[Is("muse-spark")], Q8_0),
];

/// These come after.
const LAST: &[Rule] = &[Rule(Head, &[], Q6_K)];

#[rustfmt::skip]
const PRESETS: &[Preset] = &[
    preset("Q2_K", 10, Q2_K, &[
        Rule(Value, &[Large], Q5_K),
        Rule(Value, &[Grouped], Q4_K),
        Rule(Value, &[], Q3_K),
        Rule(Down, &[], Q3_K),
        Rule(AttentionOutput, &[FALCON], Q2_K),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
        Rule(AttentionOutput, &[], Q3_K),
    ]),
    Preset { needs_imatrix: true, ..preset("Q2_K_S", 21, Q2_K, &[
        Rule(Value, &[Large, Grouped], Q5_K),
        Rule(Value, &[Grouped], Q4_K),
        Rule(Down, &[FirstPart(8)], Q4_K),
    ]) },
    preset("Q3_K_S", 11, Q3_K, &[
        Rule(Value, &[Large], Q5_K),
        Rule(AttentionOutput, &[FALCON], Q3_K),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
    ]),
    preset("Q3_K_M", 12, Q3_K, &[
        Rule(Value, &[Large], Q5_K),
        Rule(Value, &[First(2)], Q5_K),
        Rule(Value, &[], Q4_K),
        Rule(Down, &[FirstPart(16)], Q5_K),
        Rule(Down, &[FALCON, Sensitive], Q4_K),
        Rule(Down, &[FALCON], Q3_K),
        Rule(Down, &[], Q4_K),
        Rule(AttentionOutput, &[FALCON], Q3_K),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
        Rule(AttentionOutput, &[], Q4_K),
    ]),
    preset("Q3_K_L", 13, Q3_K, &[
        Rule(Value, &[], Q5_K),
        Rule(Down, &[FALCON], Q4_K),
        Rule(Down, &[], Q5_K),
        Rule(AttentionOutput, &[FALCON], Q4_K),
        Rule(AttentionOutput, &[EightExperts], Q3_K),
        Rule(AttentionOutput, &[], Q5_K),
    ]),
    preset("Q4_0", 2, Q4_0, &[Rule(Down, &[FirstPart(8), Imatrix], Q4_1)]),
    preset("Q4_1", 3, Q4_1, &[]),
    preset("Q4_K_S", 14, Q4_K, &[
        Rule(Value, &[Large], Q5_K),
        Rule(Value, &[First(4)], Q5_K),
        Rule(Down, &[FALCON], Q4_K),
        Rule(Down, &[FirstPart(8)], Q5_K),
        Rule(AttentionOutput, &[FALCON], Q4_K),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
    ]),
    preset("Q4_K_M", 15, Q4_K, &[
        Rule(Value, &[Sensitive], Q6_K),
        Rule(Value, &[Large], Q5_K),
        Rule(Down, &[FALCON, FirstPart(16)], Q6_K),
        Rule(Down, &[FALCON, Sensitive], Q5_K),
        Rule(Down, &[Sensitive], Q6_K),
        Rule(AttentionOutput, &[FALCON], Q4_K),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
    ]),
    preset("Q5_0", 8, Q5_0, &[Rule(Down, &[FirstPart(8), Imatrix], Q5_1)]),
    preset("Q5_1", 9, Q5_1, &[]),
    preset("Q5_K_S", 16, Q5_K, &[]),
    preset("Q5_K_M", 17, Q5_K, &[Rule(Value, &[Sensitive], Q6_K), Rule(Down, &[Sensitive], Q6_K)]),
    preset("Q6_K", 18, Q6_K, &[]),
    preset("Q8_0", 7, Q8_0, &[Rule(Head, &[], Q8_0)]),
    preset("F16", 1, F16, &[]),
    preset("BF16", 32, BF16, &[]),
    preset("F32", 0, F32, &[]),
    Preset { base: None, ..preset("COPY", 0, F32, &[]) },
];

/// Other names for presets, which the default output name keeps.
const ALIASES: &[(&str, u32)] = &[("Q3_K", 12), ("Q4_K", 15), ("Q5_K", 17)];

/// llama-quantize's other presets, so that none is mistaken for the name of an output.
#[rustfmt::skip]
const UNSUPPORTED: &[(&str, u32)] = &[
    ("IQ2_XXS", 19), ("IQ2_XS", 20), ("IQ3_XS", 22), ("IQ3_XXS", 23), ("IQ1_S", 24), ("IQ4_NL", 25), ("IQ3_S", 26),
    ("IQ3_M", 27), ("IQ2_S", 28), ("IQ2_M", 29), ("IQ4_XS", 30), ("IQ1_M", 31), ("TQ1_0", 36), ("TQ2_0", 37),
    ("MXFP4_MOE", 38), ("Q1_0", 40), ("Q2_0", 41),
];

const fn preset(name: &'static str, file_type: u32, base: Format, rules: &'static [Rule]) -> Preset {
    Preset { name, file_type, base: Some(base), rules, needs_imatrix: false }
}

impl Preset {
    /// Every preset, from the smallest files to the largest, and then `COPY`.
    pub const ALL: &[Self] = PRESETS;

    /// The name in upper case.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(super) fn rules(self) -> impl Iterator<Item = &'static Rule> {
        FIRST.iter().chain(self.rules).chain(LAST)
    }

    /// The file type that llama.cpp guesses for a file whose commonest tensor type has this name.
    pub(crate) fn guess_file_type(commonest: &str) -> u32 {
        const GUESSED: u32 = 1024;
        let others = ALIASES.iter().chain(UNSUPPORTED).chain(&[("NVFP4", 39), ("F8_E4M3", 42)]).copied();
        let mut all = PRESETS.iter().map(|preset| (preset.name, preset.file_type)).chain(others);
        GUESSED + all.find(|&(name, _)| name == commonest).map_or(0, |(_, file_type)| file_type)
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl FromStr for Preset {
    type Err = Error;

    /// Reads a whole name in any letter case, or a file type number.
    fn from_str(text: &str) -> Result<Self, Error> {
        let is =
            |name: &str, file_type: u32| name.eq_ignore_ascii_case(text) || text.parse() == Ok(file_type);
        let aliases = ALIASES.iter().filter_map(|&(name, file_type)| {
            PRESETS.iter().find(|preset| preset.file_type == file_type).map(|&preset| Self { name, ..preset })
        });
        if let Some(preset) =
            aliases.chain(PRESETS.iter().copied()).find(|preset| is(preset.name, preset.file_type))
        {
            return Ok(preset);
        }
        Err(match UNSUPPORTED.iter().find(|&&(name, file_type)| is(name, file_type)) {
            Some((name, _)) => Error::UnsupportedPreset(name),
            None => Error::UnknownPreset {
                name: text.into(),
                choices: Vec::from_iter(PRESETS.iter().map(|preset| preset.name)).join(", "),
            },
        })
    }
}
