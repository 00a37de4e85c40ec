//! The small languages for ranks, shape constraints, and an output's dtype and shape.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::formula::{Formula, split_name};
use super::vocabulary::{Dtype, as_text};

/// A number, `any`, or a range such as `2..=8`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rank(pub RangeInclusive<usize>);

impl Default for Rank {
    fn default() -> Self {
        Self(0..=usize::MAX)
    }
}

impl FromStr for Rank {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse::<usize>().ok();
        let range = match text.split_once("..") {
            None if text.eq_ignore_ascii_case("any") => return Ok(Self::default()),
            None => number(text).map(|rank| (rank, rank)),
            Some((low, "")) => number(low).zip(Some(usize::MAX)),
            Some((low, high)) => number(low).zip(high.strip_prefix('=').and_then(number)),
        };
        let range = range.filter(|(low, high)| low <= high).map(|(low, high)| Self(low..=high));
        range.ok_or_else(|| format!("{text:?} is not a number, `any` or a range such as `2..=8`"))
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.clone().into_inner() {
            (0, usize::MAX) => f.write_str("any"),
            (low, usize::MAX) => write!(f, "{low}.."),
            (low, high) if low == high => write!(f, "{low}"),
            (low, high) => write!(f, "{low}..={high}"),
        }
    }
}

/// The conditions on an operand's shape, separated by `;`.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraints(pub(crate) Vec<(String, Constraint)>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Constraint {
    SameAs(String),
    SameRank(String),
    BroadcastTo(String),
    LastDimEq(String),
    Rank(Rank),
    Equal(Formula, Formula),
    Divisible(Formula, Formula),
    /// FKC's `capacity_ge`.
    AtLeast(Formula, Formula),
    /// Prose, which binds nothing.
    Comment,
}

impl Constraint {
    /// Reads a constraint from the start of `text`, and returns what follows it.
    fn prefix(text: &str) -> Result<(Self, &str), String> {
        let (form, rest) = split_name(text);
        let after = |symbol: char, text| skip(symbol, text).ok_or(format!("expected `{symbol}` at {text:?}"));
        let role = |make: fn(String) -> Self| match split_name(after('=', rest)?) {
            ("", rest) => Err(format!("expected the name of an operand at {rest:?}")),
            (role, rest) => Ok((make(role.into()), rest)),
        };
        let pair = |make: fn(Formula, Formula) -> Self| {
            let (first, rest) = Formula::prefix(after('(', rest)?)?;
            let (second, rest) = Formula::prefix(after(',', rest)?)?;
            Ok((make(first, second), after(')', rest)?))
        };
        match &form.to_ascii_lowercase()[..] {
            "same_as" => role(Self::SameAs),
            "same_rank" => role(Self::SameRank),
            "broadcast_to" => role(Self::BroadcastTo),
            "last_dim_eq" => role(Self::LastDimEq),
            "divisible" => pair(Self::Divisible),
            "capacity_ge" => pair(Self::AtLeast),
            "rank" if skip('=', rest).is_some() => Ok((Self::Rank(after('=', rest)?.parse()?), "")),
            "dim" if rest.starts_with('[') => {
                let (dimension, rest) = Formula::prefix(text)?;
                let (value, rest) = Formula::prefix(after('=', rest)?)?;
                Ok((Self::Equal(dimension, value), rest))
            }
            _ => Ok((Self::Comment, "")),
        }
    }

    /// The operand that it names directly.
    pub fn role(&self) -> Option<&str> {
        match self {
            Self::SameAs(role) | Self::SameRank(role) | Self::BroadcastTo(role) | Self::LastDimEq(role) => {
                Some(role)
            }
            _ => None,
        }
    }

    pub fn formulas(&self) -> Vec<&Formula> {
        match self {
            Self::Equal(a, b) | Self::Divisible(a, b) | Self::AtLeast(a, b) => vec![a, b],
            _ => Vec::new(),
        }
    }
}

fn skip(symbol: char, text: &str) -> Option<&str> {
    text.trim_start().strip_prefix(symbol).map(str::trim_start)
}

impl FromStr for Constraints {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MOST: usize = 64;
        if text.split(';').count() > MOST {
            return Err(format!("there may be {MOST} constraints"));
        }
        let pieces = text.split(';').map(str::trim).filter(|piece| !piece.is_empty()).map(|piece| {
            let constraint =
                match Constraint::prefix(piece).map_err(|cause| format!("in {piece:?}: {cause}"))? {
                    (constraint, "") => constraint,
                    // Words after a constraint qualify it in a way that we cannot know.
                    (_, rest) if rest.trim_start().starts_with(char::is_alphabetic) => Constraint::Comment,
                    (_, rest) => return Err(format!("in {piece:?}: unexpected {rest:?}")),
                };
            Ok((piece.into(), constraint))
        });
        pieces.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Constraints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.0.iter().map(|(text, _)| &text[..])).join("; "))
    }
}

/// Splits `name(argument)`, with the name in lower case.
fn application(text: &str) -> Option<(String, &str)> {
    let (name, rest) = split_name(text);
    Some((name.to_ascii_lowercase(), skip('(', rest)?.strip_suffix(')')?.trim()))
}

/// The dtype of an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DtypeRule {
    /// `fixed(DTYPE)`.
    Fixed(Dtype),
    /// `passthrough(ROLE)`: that of an input.
    Passthrough(String),
    /// `dequant(ROLE)`: F32.
    Dequant(String),
    /// `cast(PARAMETER)`, which none of our operations has.
    Cast(String),
}

impl FromStr for DtypeRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match application(text).as_ref().map(|(name, argument)| (&name[..], *argument)) {
            Some(("fixed", dtype)) => dtype.parse().map(Self::Fixed),
            Some(("passthrough", role)) => Ok(Self::Passthrough(role.into())),
            Some(("dequant", role)) => Ok(Self::Dequant(role.into())),
            Some(("cast", parameter)) => Ok(Self::Cast(parameter.into())),
            _ => Err(format!("{text:?} is not fixed(..), passthrough(..), dequant(..) or cast(..)")),
        }
    }
}

impl fmt::Display for DtypeRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(dtype) => write!(f, "fixed({dtype})"),
            Self::Passthrough(role) => write!(f, "passthrough({role})"),
            Self::Dequant(role) => write!(f, "dequant({role})"),
            Self::Cast(parameter) => write!(f, "cast({parameter})"),
        }
    }
}

/// The shape of an output.
#[derive(Clone, Debug, PartialEq)]
pub enum ShapeRule {
    /// `same_as(ROLE)`.
    SameAs(String),
    /// `matmul(LEFT, RIGHT)`.
    MatMul(String, String),
    /// `from_params(ROLE)`: what the operation makes of that operand.
    FromOperand(String),
    /// `from_params(FORMULA)`: so many elements, or blocks.
    Count(Formula),
}

impl FromStr for ShapeRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match application(text).as_ref().map(|(name, argument)| (&name[..], *argument)) {
            Some(("same_as", role)) => Ok(Self::SameAs(role.into())),
            Some(("matmul", roles)) => {
                let (left, right) = roles.split_once(',').ok_or("matmul(.., ..) names two operands")?;
                Ok(Self::MatMul(left.trim().into(), right.trim().into()))
            }
            Some(("from_params", role)) if role != "n" && split_name(role).1.is_empty() => {
                Ok(Self::FromOperand(role.into()))
            }
            Some(("from_params", count)) => count.parse().map(Self::Count),
            _ => Err(format!("{text:?} is not same_as(..), matmul(.., ..) or from_params(..)")),
        }
    }
}

impl fmt::Display for ShapeRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SameAs(role) => write!(f, "same_as({role})"),
            Self::MatMul(left, right) => write!(f, "matmul({left}, {right})"),
            Self::FromOperand(role) => write!(f, "from_params({role})"),
            Self::Count(count) => write!(f, "from_params({count})"),
        }
    }
}

as_text!(Rank, Constraints, DtypeRule, ShapeRule);
