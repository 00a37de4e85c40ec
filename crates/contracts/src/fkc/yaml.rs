//! FKC's restricted YAML, read into types with the line of every field at hand.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::problem::Fault;
use super::problem::ProblemKind::{self, *};

const MAX_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 16;
/// Of a key together with those around it.
const MAX_KEY: usize = 192;

/// The line of each path, such as `accept.inputs.0.layout`.
pub(super) struct Lines(HashMap<String, usize>);

impl Lines {
    /// The line of a field, or of the nearest that holds its place.
    pub fn of(&self, mut path: &str) -> usize {
        while !self.0.contains_key(path) {
            path = path.rsplit_once('.').map_or("", |(parent, _)| parent);
        }
        self.0[path]
    }
}

pub(super) struct Document<T> {
    pub value: T,
    pub lines: Lines,
    /// The paths of fields that `T` does not have.
    pub unknown: Vec<String>,
}

/// Reads `text`, which starts at line `first` of its file.
pub(super) fn read<T: DeserializeOwned>(text: &str, first: usize) -> Result<Document<T>, Fault> {
    if text.len() > MAX_BYTES {
        return Err(Fault(
            TooLarge,
            first,
            format!("a block may have {MAX_BYTES} bytes, not {}", text.len()),
        ));
    }
    let lines = HashMap::from([(String::new(), first)]);
    let mut tree = Tree { parser: Parser::new_from_str(text), first, line: first, lines };
    let value = tree.node("", 0)?.unwrap_or_else(|| Map::new().into());
    if tree.node("", 0)?.is_some() {
        return Err(tree.fault("there is a second document"));
    }
    let (lines, mut unknown) = (Lines(tree.lines), Vec::new());
    // Both libraries mark levels that the file does not have.
    let mut note = |path: serde_ignored::Path| unknown.push(path.to_string().replace(".?", ""));
    match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note)) {
        Ok(value) => Ok(Document { value, lines, unknown }),
        Err(error) => {
            let path = error.path().to_string().replace('[', ".").replace(']', "");
            let message = if path == "." { error.inner().to_string() } else { error.to_string() };
            Err(Fault(kind_of_bad(&path), lines.of(&path), message))
        }
    }
}

/// FKC's name for a bad value in a field.
fn kind_of_bad(path: &str) -> ProblemKind {
    match path.rsplit('.').find(|key| key.parse::<usize>().is_err()).unwrap_or_default() {
        "dtypes" | "dtype_rule" | "sub_byte" | "family" | "granularity" => FdxTokenNotInTable,
        "ggml_dtype" => QuantIncoherent,
        "shape_constraint" => UnparseableShapeConstraint,
        "provenance" => CostProvenanceMissing,
        "flops" | "bytes_moved" | "overhead_ns" | "device_bytes" | "host_bytes" | "disk_bytes" => {
            CostExprParse
        }
        _ => BadField,
    }
}

struct Tree<'a> {
    parser: Parser<'a, StrInput<'a>>,
    first: usize,
    /// That of the last event.
    line: usize,
    lines: HashMap<String, usize>,
}

impl Tree<'_> {
    fn fault(&self, message: impl Into<String>) -> Fault {
        Fault(MalformedYaml, self.line, message.into())
    }

    /// The next value, unless the list, map or stream ends.
    fn node(&mut self, path: &str, depth: usize) -> Result<Option<Value>, Fault> {
        if depth > MAX_DEPTH {
            return Err(Fault(TooLarge, self.line, format!("a block may nest {MAX_DEPTH} deep")));
        }
        loop {
            let (event, span) = match self.parser.next_event() {
                None => return Ok(None),
                Some(next) => next.map_err(|error| {
                    Fault(MalformedYaml, self.first + error.marker().line().max(1) - 1, error.info())
                })?,
            };
            self.line = self.first + span.start.line().max(1) - 1;
            if event.is_alias() || event.anchor_id().is_some() || event.tag().is_some() {
                return Err(self.fault("anchors, aliases and tags are not allowed"));
            }
            self.lines.entry(path.into()).or_insert(self.line);
            return Ok(Some(match event {
                // A hash such as 12e4 is not a number.
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }
                    if path != "kernel_revision_hash" =>
                {
                    plain(&value)
                }
                Event::Scalar { value, .. } if path == "kernel_revision_hash" && value == "~" => Value::Null,
                Event::Scalar { value, .. } => value.into(),
                Event::SequenceStart { .. } => self.list(path, depth + 1)?.into(),
                Event::MappingStart { .. } => self.map(path, depth + 1)?.into(),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                    return Ok(None);
                }
                _ => continue,
            }));
        }
    }

    fn list(&mut self, path: &str, depth: usize) -> Result<Vec<Value>, Fault> {
        let mut items = Vec::new();
        while let Some(item) = self.node(&format!("{path}.{}", items.len()), depth)? {
            items.push(item);
        }
        Ok(items)
    }

    fn map(&mut self, path: &str, depth: usize) -> Result<Map<String, Value>, Fault> {
        let mut fields = Map::new();
        while let Some(key) = self.node(path, depth)? {
            let key = match key {
                Value::String(key) if key == "<<" => return Err(self.fault("merge keys are not allowed")),
                Value::String(key) if fields.contains_key(&key) => {
                    return Err(self.fault(format!("`{key}` is given twice")));
                }
                Value::String(key) if path.len() + key.len() <= MAX_KEY => key,
                _ => {
                    return Err(self.fault(format!(
                        "a key must be text of at most {MAX_KEY} bytes with those around it"
                    )));
                }
            };
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            self.lines.insert(path.clone(), self.line);
            fields.insert(key, self.node(&path, depth)?.unwrap_or_default());
        }
        Ok(fields)
    }
}

/// Only `true` and `false` are booleans, so `no` and `none` are text.
fn plain(text: &str) -> Value {
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    match (text.parse::<u64>(), text.parse::<f64>()) {
        _ if is("") || is("~") || is("null") => Value::Null,
        _ if is("true") || is("false") => is("true").into(),
        (Ok(whole), _) => whole.into(),
        (_, Ok(number)) if number.is_finite() => number.into(),
        _ => text.into(),
    }
}
