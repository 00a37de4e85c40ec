//! Types for tensors and values for keys, in llama-quantize's syntax.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::str::FromStr;

use blockquant::Format;
use blockquant_gguf::{MAX_ENTRIES, Value, shards};
use fancy_regex::{Regex, RegexBuilder};

use crate::{Error, text};

/// Room for a line for each tensor that a file can have.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Of those in a file that are more than a whole name. Each is tried on every tensor.
const MAX_PATTERNS: usize = 10_000;
const MAX_PATTERN_BYTES: usize = 1 << 16;
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// For each pattern of a file after its first hundred, so that all fit in memory.
const MAX_LATER_COMPILED_BYTES: usize = 32 << 10;

/// Reads the name of a format that a model's tensors can have.
pub fn parse_tensor_type(name: &str) -> Result<Format, Error> {
    for_weights(name.parse()?)
}

pub(crate) fn for_weights(format: Format) -> Result<Format, Error> {
    if format.is_for_activations() { Err(Error::ActivationFormat(format)) } else { Ok(format) }
}

fn bad_override(text: &str, problem: impl ToString) -> Error {
    Error::BadOverride { text: text.chars().take(200).collect(), problem: problem.to_string() }
}

/// `REGEX=TYPE`. The pattern is put in lower case, and may match anywhere in a tensor's name.
#[derive(Clone, Debug)]
pub struct TypeOverride {
    pattern: String,
    matcher: Matcher,
    pub(crate) format: Format,
}

#[derive(Clone, Debug)]
enum Matcher {
    /// From `^NAME$`, of which there may be one for each tensor.
    Name(String),
    Regex(Box<Regex>),
}

impl Matcher {
    fn new(pattern: &str, compiled_bytes: usize) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("a pattern may have {MAX_PATTERN_BYTES} bytes"));
        }
        if let Some(name) = whole_name(pattern) {
            return Ok(Self::Name(name));
        }
        let regex = RegexBuilder::new(pattern).delegate_size_limit(compiled_bytes).build();
        regex.map(|regex| Self::Regex(regex.into())).map_err(|cause| cause.to_string())
    }
}

/// The only text that `^…$` matches, if it has just letters, digits, `_`, `\.` and `\xNN`.
fn whole_name(pattern: &str) -> Option<String> {
    let (mut name, mut parts) = (String::new(), pattern.strip_prefix('^')?.strip_suffix('$')?.split('\\'));
    let plain = |part: &&str| part.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    name += parts.next().filter(plain)?;
    for part in parts {
        let (letter, rest) = match part.split_at_checked(1)? {
            (".", rest) => ('.', rest),
            ("x", rest) => (u8::from_str_radix(rest.get(..2).filter(plain)?, 16).ok()?.into(), &rest[2..]),
            _ => return None,
        };
        name.push(letter);
        name += Some(rest).filter(plain)?;
    }
    Some(name)
}

impl TypeOverride {
    /// Reads a file of overrides that are separated by white space.
    pub fn read_file(path: &Path) -> Result<Vec<Self>, Error> {
        let (text, mut patterns) = (text::read(path, MAX_FILE_BYTES)?, 0);
        let lines = text.lines().zip(1..);
        let entries = lines.flat_map(|(text, line)| text.split_whitespace().map(move |entry| (entry, line)));
        let parse = |((entry, line), count): ((&str, usize), u64)| {
            let in_file = |cause| Error::InFile { path: path.into(), line, cause: Box::new(cause) };
            let compiled_bytes = if patterns < 100 { MAX_COMPILED_BYTES } else { MAX_LATER_COMPILED_BYTES };
            let parsed = Self::parse(entry, compiled_bytes).map_err(in_file)?;
            patterns += usize::from(matches!(parsed.matcher, Matcher::Regex(_)));
            if count > MAX_ENTRIES || patterns > MAX_PATTERNS {
                let limit =
                    format!("a file may have {MAX_ENTRIES} entries, and {MAX_PATTERNS} that are not ^NAME$");
                return Err(in_file(bad_override(entry, limit)));
            }
            Ok(parsed)
        };
        entries.zip(1..).map(parse).collect()
    }

    fn parse(text: &str, compiled_bytes: usize) -> Result<Self, Error> {
        let (pattern, format) = text
            .rsplit_once('=')
            .filter(|(pattern, _)| !pattern.is_empty())
            .ok_or_else(|| bad_override(text, "the form is REGEX=TYPE"))?;
        let pattern = pattern.to_ascii_lowercase();
        Ok(Self {
            matcher: Matcher::new(&pattern, compiled_bytes).map_err(|cause| bad_override(text, cause))?,
            pattern,
            format: parse_tensor_type(format).map_err(|cause| bad_override(text, cause))?,
        })
    }

    pub(crate) fn pattern(&self) -> &str {
        &self.pattern
    }

    fn matches(&self, name: &str) -> Result<bool, Error> {
        match &self.matcher {
            Matcher::Name(own) => Ok(own == name),
            Matcher::Regex(regex) => regex.is_match(name).map_err(|cause| bad_override(&self.pattern, cause)),
        }
    }
}

/// Finds the first of some overrides that matches a tensor.
pub(crate) struct Lookup<'a> {
    all: &'a [TypeOverride],
    by_name: HashMap<&'a str, usize>,
    patterns: Vec<usize>,
}

impl<'a> Lookup<'a> {
    /// Refuses an override that matches none of `names`.
    pub fn new(all: &'a [TypeOverride], names: &[&str]) -> Result<Self, Error> {
        let (mut by_name, mut patterns, known) = (HashMap::new(), Vec::new(), HashSet::<_>::from_iter(names));
        for (index, entry) in all.iter().enumerate() {
            let answer = if let Matcher::Name(name) = &entry.matcher {
                by_name.entry(&name[..]).or_insert(index);
                known.contains(&&name[..]).then_some(Ok(true))
            } else {
                patterns.push(index);
                names.iter().map(|name| entry.matches(name)).find(|answer| !matches!(answer, Ok(false)))
            };
            answer.ok_or_else(|| Error::UnusedOverride(entry.pattern.clone()))??;
        }
        Ok(Self { all, by_name, patterns })
    }

    pub fn find(&self, name: &str) -> Result<Option<&'a TypeOverride>, Error> {
        let named = self.by_name.get(name).copied().unwrap_or(self.all.len());
        for &index in self.patterns.iter().take_while(|&&index| index < named) {
            if self.all[index].matches(name)? {
                return Ok(Some(&self.all[index]));
            }
        }
        Ok(self.all.get(named))
    }
}

impl FromStr for TypeOverride {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text, MAX_COMPILED_BYTES)
    }
}

/// `KEY=TYPE:VALUE`, where the type is `int`, `float`, `bool` or `str`.
#[derive(Clone, Debug)]
pub struct KeyOverride {
    pub(crate) key: String,
    pub(crate) value: Value,
}

impl FromStr for KeyOverride {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (key, (kind, value)) = text
            .split_once('=')
            .and_then(|(key, rest)| Some((key, rest.split_once(':')?)))
            .filter(|(key, _)| !key.is_empty())
            .ok_or_else(|| bad_override(text, "the form is KEY=TYPE:VALUE"))?;
        if shards::is_key(key) {
            return Err(bad_override(text, "the split keys must describe the files that are written"));
        }
        let value = match kind {
            // llama.cpp reads nearly every count as a u32; other widths are for what that cannot hold.
            "int" => (value
                .parse()
                .map(Value::U32)
                .or(value.parse().map(Value::I32))
                .or(value.parse().map(Value::I64)))
            .ok(),
            "float" => value
                .parse::<f64>()
                .ok()
                .map(|wide| wide as f32)
                .filter(|number| number.is_finite())
                .map(Value::F32),
            "bool" => value.parse::<bool>().ok().map(|truth| Value::Bool(truth.into())),
            "str" => Some(value.into()),
            _ => return Err(bad_override(text, "the type must be int, float, bool or str")),
        };
        Ok(Self {
            key: key.into(),
            value: value.ok_or_else(|| bad_override(text, format!("the value is not a valid {kind}")))?,
        })
    }
}
