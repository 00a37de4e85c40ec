//! What a user can ask for.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use blockquant::{Format, Search};

use crate::{DownloadWatcher, Error, KeyOverride, Preset, TypeOverride};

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
