//! The language in which mixtures are written.

use std::fmt;

use blockquant::Format;

use super::Architecture;
use super::names::Role;

/// Tensors with this role get this format, if all the conditions hold.
#[derive(Debug)]
pub(super) struct Rule(pub Role, pub &'static [When], pub Format);

#[derive(Debug)]
pub(super) enum When {
    /// The tensor is among the first few of its role.
    First(u64),
    /// It is in the first `1/n` of the layers.
    FirstPart(u64),
    /// The same, if each tensor of its role counts as a layer, as it may not with experts.
    FirstCounted(u64),
    /// It is in neither the first nor the last eighth of the layers.
    Inner,
    /// It is in the first or the last eighth of the layers, or in every third one between.
    Sensitive,
    Grouped,
    Large,
    EightExperts,
    /// Four or more.
    ManyExperts,
    /// It holds experts.
    Expert,
    Imatrix,
    NoImatrix,
    /// Its rows do not divide into blocks of the base type.
    OddRows,
    Is(&'static str),
    Named(&'static str),
}

/// What conditions are asked about.
pub(super) struct Situation<'a> {
    pub architecture: &'a Architecture,
    pub has_imatrix: bool,
    pub name: &'a str,
    pub role: Role,
    pub odd_rows: bool,
    /// The tensor is number `index` of `count`, from 0.
    pub index: u64,
    pub count: u64,
    /// How many tensors of its role came before.
    pub seen: u64,
}

impl Rule {
    pub fn applies(&self, situation: &Situation) -> bool {
        [situation.role, Role::Any].contains(&self.0)
            && self.1.iter().all(|condition| condition.holds(situation))
    }
}

impl When {
    fn holds(&self, situation: &Situation) -> bool {
        let &Situation { architecture, index, count, .. } = situation;
        match *self {
            Self::First(few) => index < few,
            Self::FirstPart(parts) => index < count / parts,
            Self::FirstCounted(parts) => situation.seen < count / parts,
            Self::Inner => (count / 8..count.saturating_mul(7) / 8).contains(&index),
            Self::Sensitive => {
                index < count / 8 || index >= count.saturating_mul(7) / 8 || (index - count / 8) % 3 == 2
            }
            Self::Grouped => architecture.grouped,
            Self::Large => architecture.large,
            Self::EightExperts => architecture.experts == 8,
            Self::ManyExperts => architecture.experts >= 4,
            Self::Expert => ["_exps.", "_chexps."].iter().any(|part| situation.name.contains(part)),
            Self::Imatrix => situation.has_imatrix,
            Self::NoImatrix => !situation.has_imatrix,
            Self::OddRows => situation.odd_rows,
            Self::Is(name) => architecture.name == name,
            Self::Named(part) => situation.name.contains(part),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.label())?;
        self.1.iter().try_for_each(|condition| match condition {
            When::First(few) => write!(f, " among the first {few}"),
            When::FirstPart(parts) | When::FirstCounted(parts) => {
                write!(f, " in the first 1/{parts} of the layers")
            }
            When::Inner => write!(f, " in an inner layer"),
            When::Sensitive => write!(f, " in an outer or every third layer"),
            When::Grouped => write!(f, " with 4 or more heads to a KV head"),
            When::Large => write!(f, " of a 70B model"),
            When::EightExperts => write!(f, " with 8 experts"),
            When::ManyExperts => write!(f, " with 4 or more experts"),
            When::Expert => write!(f, " of experts"),
            When::Imatrix => write!(f, " with an imatrix"),
            When::NoImatrix => write!(f, " without an imatrix"),
            When::OddRows => write!(f, " whose rows do not fit the base type"),
            When::Is(name) => write!(f, " of {name}"),
            When::Named(part) => write!(f, " named {part}"),
        })
    }
}
