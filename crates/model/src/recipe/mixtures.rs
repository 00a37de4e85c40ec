//! llama-quantize's presets. For each tensor the first rule that applies wins; if none does, the base type.

use blockquant::Format::{self, *};

use super::Preset;
use super::names::Role::*;
use super::rules::Rule;
use super::rules::When::{self, *};

const FALCON: When = Is("falcon");

/// These come before a preset's own rules.
#[rustfmt::skip]
pub(super) const FIRST: &[Rule] = &[
    Rule(Head, &[FALCON], Q8_0),
    Rule(Head, &[OddRows], Q8_0),
    Rule(Other, &[Named("attn_q_a"), Is("glm5-next")], Q8_0),
    Rule(Other, &[Named("attn_q_b"), Is("glm5-next")], Q8_0),
    Rule(Other, &[Named("nextn.eh_proj"), Is("glm5-next")], Q8_0),
    Rule(Latent, &[Is("muse-spark")], Q8_0),
    Rule(AttentionGate, &[Is("muse-spark")], Q8_0),
];

/// Most presets have these next.
const USUAL: &[Rule] = &[Rule(Value, &[EightExperts], Q8_0), Rule(Key, &[EightExperts], Q8_0)];

/// The IQ1 and IQ2 presets have these instead.
#[rustfmt::skip]
const SMALLEST: &[Rule] = &[
    Rule(Head, &[], Q5_K),
    Rule(Value, &[Grouped], Q4_K),
    Rule(Value, &[ManyExperts], Q4_K),
    Rule(Key, &[EightExperts], Q4_K),
    Rule(AttentionOutput, &[EightExperts], Q5_K),
];

/// These come after.
pub(super) const LAST: &[Rule] = &[Rule(Head, &[], Q6_K)];

#[rustfmt::skip]
const IQ1_RULES: &[Rule] = &[
    Rule(AttentionOutput, &[], IQ2_XXS),
    Rule(Embedding, &[], Q2_K),
    Rule(Value, &[], Q2_K),
    Rule(Down, &[FirstCounted(8)], Q2_K),
];

const IQ2_XS_RULES: &[Rule] = IQ1_RULES.split_at(1).1;

#[rustfmt::skip]
const IQ2_S_RULES: &[Rule] = &[
    Rule(AttentionOutput, &[], IQ3_S),
    Rule(Embedding, &[], IQ3_S),
    Rule(Value, &[], IQ3_S),
    Rule(Down, &[FirstCounted(8)], IQ3_S),
];

const TERNARY_RULES: &[Rule] = &[Rule(Embedding, &[], Q4_K)];

#[rustfmt::skip]
pub(super) const PRESETS: &[Preset] = &[
    preset("Q1_0", 40, Q1_0, &[]),
    smallest("IQ1_S", 24, IQ1_S, IQ1_RULES),
    smallest("IQ1_M", 31, IQ1_M, IQ1_RULES),
    preset("TQ1_0", 36, TQ1_0, TERNARY_RULES),
    preset("TQ2_0", 37, TQ2_0, TERNARY_RULES),
    preset("Q2_0", 41, Q2_0, TERNARY_RULES),
    smallest("IQ2_XXS", 19, IQ2_XXS, IQ2_XS_RULES),
    smallest("IQ2_XS", 20, IQ2_XS, IQ2_XS_RULES),
    smallest("IQ2_S", 28, IQ2_XS, IQ2_S_RULES),
    smallest("IQ2_M", 29, IQ2_S, IQ2_S_RULES),
    preset("Q2_K", 10, Q2_K, &[
        Rule(Value, &[Large], Q5_K),
        Rule(Value, &[Grouped], Q4_K),
        Rule(Value, &[], Q3_K),
        Rule(Down, &[], Q3_K),
        Rule(AttentionOutput, &[FALCON], Q2_K),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
        Rule(AttentionOutput, &[], Q3_K),
    ]),
    preset("Q2_K_S", 21, Q2_K, &[
        Rule(Value, &[Large, Grouped], Q5_K),
        Rule(Value, &[Grouped], Q4_K),
        Rule(Down, &[FirstPart(8)], Q4_K),
    ]),
    preset("IQ3_XXS", 23, IQ3_XXS, &[
        Rule(Head, &[], Q5_K),
        Rule(Embedding, &[], IQ3_S),
        Rule(Value, &[Large, Grouped], Q5_K),
        Rule(Value, &[Grouped], Q4_K),
        Rule(Value, &[NoImatrix], IQ3_S),
        Rule(Key, &[], IQ2_S),
        Rule(Query, &[], IQ2_S),
        Rule(Down, &[FirstPart(8), NoImatrix], Q4_K),
        Rule(Down, &[NoImatrix], Q3_K),
        Rule(AttentionOutput, &[FALCON], IQ3_XXS),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
        Rule(AttentionOutput, &[], IQ3_S),
    ]),
    preset("IQ3_XS", 22, IQ3_S, &[
        Rule(Value, &[Large, Grouped], Q5_K),
        Rule(Value, &[Grouped], Q4_K),
        Rule(Key, &[], IQ3_XXS),
        Rule(Query, &[], IQ3_XXS),
        Rule(Gate, &[Inner], IQ3_XXS),
        Rule(Up, &[Inner], IQ3_XXS),
        Rule(AttentionOutput, &[FALCON], IQ3_S),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
    ]),
    preset("IQ3_S", 26, IQ3_S, &[
        Rule(Value, &[Large, Grouped], Q5_K),
        Rule(Value, &[Grouped], Q4_K),
        Rule(AttentionOutput, &[FALCON], IQ3_S),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
    ]),
    preset("IQ3_M", 27, IQ3_S, &[
        Rule(Value, &[Large], Q5_K),
        Rule(Value, &[], Q4_K),
        Rule(Down, &[FirstPart(8)], Q4_K),
        Rule(Down, &[Sensitive, EightExperts], Q4_K),
        Rule(AttentionOutput, &[FALCON], IQ3_S),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
        Rule(AttentionOutput, &[], Q4_K),
    ]),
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
    preset("IQ4_XS", 30, IQ4_XS, &[
        Rule(Value, &[Grouped], Q5_K),
        Rule(Down, &[FirstPart(8), NoImatrix], Q5_K),
        Rule(AttentionOutput, &[FALCON], IQ4_XS),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
    ]),
    preset("IQ4_NL", 25, IQ4_NL, &[
        Rule(Value, &[Grouped], Q5_K),
        Rule(Down, &[FirstPart(8), NoImatrix], Q5_K),
        Rule(AttentionOutput, &[FALCON], IQ4_NL),
        Rule(AttentionOutput, &[EightExperts], Q5_K),
    ]),
    preset("MXFP4_MOE", 38, MXFP4, &[Rule(Any, &[Expert], MXFP4), Rule(Any, &[], Q8_0)]),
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

const fn preset(name: &'static str, file_type: u32, base: Format, rules: &'static [Rule]) -> Preset {
    Preset { name, file_type, base: Some(base), rules: [USUAL, rules] }
}

const fn smallest(name: &'static str, file_type: u32, base: Format, rules: &'static [Rule]) -> Preset {
    Preset { name, file_type, base: Some(base), rules: [SMALLEST, rules] }
}
