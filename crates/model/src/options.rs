//! What a user can ask for, and llama-quantize's syntax for it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use blockquant::{Format, Search};
use blockquant_gguf::{Value, shards};
use fancy_regex::Regex;

use crate::{DownloadWatcher, Error, Preset};

/// How to quantize. Most fields are the command's flags of the same names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The mixture of types.
    pub preset: Preset,
    /// Further mixtures, each with outputs of its own, from the same reading of the input.
    pub more_presets: Vec<Preset>,
    /// How scales are found.
    pub search: Search,
    /// An importance matrix, in either form.
    pub imatrix: Option<PathBuf>,
    /// If there are any, only imatrix entries whose names contain one of these are used.
    pub include_weights: Vec<String>,
    /// Imatrix entries whose names contain one of these are not used.
    pub exclude_weights: Vec<String>,
    /// Permits changing the type of a tensor that is already quantized.
    pub allow_requantize: bool,
    /// Copies `output.weight` unchanged.
    pub leave_output_tensor: bool,
    /// Uses the preset's base type instead of its mixture.
    pub pure: bool,
    /// The type of the output head.
    pub output_tensor_type: Option<Format>,
    /// The type of the token embedding.
    pub token_embedding_type: Option<Format>,
    /// Types for tensors by name; the first match wins.
    pub tensor_types: Vec<TypeOverride>,
    /// Layers to drop. The rest are renumbered.
    pub prune_layers: Vec<u32>,
    /// Metadata to set in the output.
    pub override_kv: Vec<KeyOverride>,
    /// Writes the same shards as the input has, instead of one file.
    pub keep_split: bool,
    /// Writes shards of at most this many bytes, and keeps those that an earlier run finished.
    pub split_max_size: Option<u64>,
    /// Writes only one shard of a set, whose others may be made elsewhere at the same time.
    pub shard: Option<Shard>,
    /// Lowers the bytes of tensor data in memory, which are about a megabyte for each thread.
    pub max_buffer_size: Option<u64>,
    /// How many threads encode; by default, one for each processor.
    pub threads: Option<NonZeroUsize>,
    /// Is told how downloads go.
    pub on_download: Option<DownloadWatcher>,
}

impl Options {
    /// The defaults for a preset.
    pub fn new(preset: Preset) -> Self {
        Self {
            preset,
            more_presets: Vec::new(),
            search: Search::default(),
            imatrix: None,
            include_weights: Vec::new(),
            exclude_weights: Vec::new(),
            allow_requantize: false,
            leave_output_tensor: false,
            pure: false,
            output_tensor_type: None,
            token_embedding_type: None,
            tensor_types: Vec::new(),
            prune_layers: Vec::new(),
            override_kv: Vec::new(),
            keep_split: false,
            split_max_size: None,
            shard: None,
            max_buffer_size: None,
            threads: None,
            on_download: None,
        }
    }

    /// Whether shards record how they were made, and so can be kept by another run.
    pub(crate) fn resumes(&self) -> bool {
        self.split_max_size.is_some() || self.shard.is_some()
    }
}

/// `I/N`: shard number `I`, from 1, of `N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once('/').map(|(number, count)| [number, count].map(|part| part.parse::<u16>())) {
            Some([Ok(number), Ok(count)]) if (1..=count).contains(&number) => {
                Ok(Self { index: usize::from(number) - 1, count: count.into() })
            }
            _ => Err(Error::Usage(format!("a shard is I/N, with I from 1 to N and N up to {}", u16::MAX))),
        }
    }
}

/// Reads the name of a format that a model's tensors can have.
pub fn parse_tensor_type(name: &str) -> Result<Format, Error> {
    for_weights(name.parse()?)
}

pub(crate) fn for_weights(format: Format) -> Result<Format, Error> {
    if matches!(format, Format::Q8_1 | Format::Q8_K) {
        Err(Error::ActivationFormat(format))
    } else {
        Ok(format)
    }
}

fn bad_override(text: &str, problem: impl ToString) -> Error {
    Error::BadOverride { text: text.into(), problem: problem.to_string() }
}

/// `REGEX=TYPE`. The pattern is put in lower case, and may match anywhere in a tensor's name.
#[derive(Clone, Debug)]
pub struct TypeOverride {
    pattern: Regex,
    pub(crate) format: Format,
}

impl TypeOverride {
    /// Reads a file of overrides that are separated by white space.
    pub fn read_file(path: &Path) -> Result<Vec<Self>, Error> {
        let text = std::fs::read_to_string(path).map_err(Error::io(path))?;
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        lines
            .flat_map(|(text, line)| text.split_whitespace().map(move |entry| (entry, line)))
            .map(|(entry, line)| {
                entry.parse().map_err(|cause| Error::InFile {
                    path: path.into(),
                    line,
                    cause: Box::new(cause),
                })
            })
            .collect()
    }

    pub(crate) fn pattern(&self) -> &str {
        self.pattern.as_str()
    }

    pub(crate) fn matches(&self, name: &str) -> Result<bool, Error> {
        self.pattern.is_match(name).map_err(|cause| bad_override(self.pattern(), cause))
    }
}

impl FromStr for TypeOverride {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (pattern, format) = text
            .rsplit_once('=')
            .filter(|(pattern, _)| !pattern.is_empty())
            .ok_or_else(|| bad_override(text, "the form is REGEX=TYPE"))?;
        Ok(Self {
            pattern: Regex::new(&pattern.to_ascii_lowercase()).map_err(|cause| bad_override(text, cause))?,
            format: parse_tensor_type(format).map_err(|cause| bad_override(text, cause))?,
        })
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
