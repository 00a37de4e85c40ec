//! Names a byte-level tokenizer's way of splitting text, by comparing its definition with those of llama.cpp.

use serde_json::Value as Json;

use super::definition::Definition;

const DIGITS: &str = r"\p{N}";
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN35: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// llama.cpp's name, the patterns that split in turn, and whether a word in the vocabulary skips the merges.
const KNOWN: &[(&str, &[&str], bool)] = &[
    ("gpt-2", &[GPT2], false),
    ("smollm", &[DIGITS, GPT2], false),
    ("llama-bpe", &[LLAMA3], true),
    ("smaug-bpe", &[LLAMA3], false),
    ("qwen2", &[QWEN2], false),
    ("qwen35", &[QWEN35], false),
    ("tekken", &[TEKKEN], true),
];

/// The patterns that split text under one of llama.cpp's names, and whether a word in the vocabulary skips the merges.
pub fn named(name: &str) -> Result<(&'static [&'static str], bool), String> {
    let usual = match name {
        "llama3" | "llama-v3" => "llama-bpe",
        "deepseek-r1-qwen" => "qwen2",
        other => other,
    };
    let found = KNOWN.iter().find(|known| known.0 == usual).map(|known| (known.1, known.2));
    found.ok_or_else(|| format!("the pre-tokenizer {name:?} is none of {}", names()))
}

fn names() -> String {
    Vec::from_iter(KNOWN.iter().map(|known| known.0)).join(", ")
}

pub(super) fn recognise(definition: &Definition) -> Result<&'static str, String> {
    if let Some(step) = definition.normalizers().find(|step| step["type"] != "NFC") {
        return Err(format!("llama.cpp has no normalizer like {step} for byte-level BPE"));
    }
    let patterns: Option<Vec<_>> = definition.pre_tokenizers().map(pattern).collect();
    let patterns = Vec::from_iter(patterns.into_iter().flatten().flatten());
    let ignore_merges = definition.model.ignore_merges;
    let found = KNOWN.iter().find(|known| known.1 == patterns && known.2 == ignore_merges);
    found.map(|known| known.0).ok_or_else(|| {
        let names = names();
        format!(
            "the pre-tokenizer is none of {names}: it is {}, with ignore_merges {ignore_merges}",
            definition.pre_tokenizer
        )
    })
}

/// The pattern whose matches a step sets apart, if it splits at all. The outer `None` is for any other step.
fn pattern(step: &Json) -> Option<Option<&str>> {
    match step["type"].as_str()? {
        "ByteLevel" if step["add_prefix_space"] == false => {
            Some((step["use_regex"] != false).then_some(GPT2))
        }
        "Digits" if step["individual_digits"] == true => Some(Some(DIGITS)),
        "Split" => {
            // Keeping only the matches is the same, for a pattern that matches all of any text.
            let pattern = step["pattern"]["Regex"].as_str()?;
            let keeps_matches = step["behavior"] == "Removed" && step["invert"] == true && pattern != DIGITS;
            (step["behavior"] == "Isolated" || keeps_matches).then_some(Some(pattern))
        }
        _ => None,
    }
}
