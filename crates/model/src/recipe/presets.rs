//! A preset and its names.

use std::fmt;
use std::str::FromStr;

use blockquant::Format::{self, *};

use super::mixtures::{FIRST, LAST, PRESETS};
use super::names::Role;
use super::rules::Rule;
use crate::Error;

/// A named mixture of types, such as `Q4_K_M`.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    pub(super) name: &'static str,
    /// The value of `general.file_type`.
    pub(crate) file_type: u32,
    /// `None` copies every tensor.
    pub(crate) base: Option<Format>,
    /// Those that it shares with others, and then its own.
    pub(super) rules: [&'static [Rule]; 2],
}

/// Other names for presets, which the default output name keeps.
const ALIASES: &[(&str, u32)] = &[("Q3_K", 12), ("Q4_K", 15), ("Q5_K", 17)];

impl Preset {
    /// Every preset, roughly from the smallest files to the largest, and then `COPY`.
    pub const ALL: &[Self] = PRESETS;

    /// The name in upper case.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(super) fn rules(self) -> impl Iterator<Item = &'static Rule> {
        [FIRST, self.rules[0], self.rules[1], LAST].into_iter().flatten()
    }

    /// Whether a tensor would be unusable in a format without importance. These are llama.cpp's rules: its tool spares
    /// the head and the embedding, which an imatrix usually lacks, but its library then aborts for the first three.
    pub(crate) fn needs_importance(self, format: Format, role: Role) -> bool {
        let is_spared = matches!(role, Role::Head | Role::Embedding);
        match format {
            IQ1_S | IQ2_XXS | IQ2_XS => true,
            IQ1_M | IQ2_S | IQ3_XXS => !is_spared,
            _ => (format, self.name) == (Q2_K, "Q2_K_S") && !is_spared,
        }
    }

    /// The file type that llama.cpp guesses for a file whose commonest tensor type has this name.
    pub(crate) fn guess_file_type(commonest: &str) -> u32 {
        const GUESSED: u32 = 1024;
        let others = ALIASES.iter().chain(&[("NVFP4", 39), ("F8_E4M3", 42)]).copied();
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
        aliases.chain(PRESETS.iter().copied()).find(|preset| is(preset.name, preset.file_type)).ok_or_else(
            || {
                let choices = Vec::from_iter(PRESETS.iter().map(|preset| preset.name)).join(", ");
                Error::UnknownPreset { name: text.into(), choices }
            },
        )
    }
}
