//! Verdicts, and the file that keeps them for the planner.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use blockquant::Isa;
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use super::{Errors, Speed};
use crate::dispatch::registry::Origin;
use crate::{Binding, Error};

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 256 << 20;

/// What the Judge found of one kernel, under one key, on one instruction set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The kernel's name.
    pub kernel: String,
    /// What it takes and gives.
    pub key: String,
    /// A hash of its contract and that key.
    pub revision: String,
    /// The instruction set, unless the kernel takes no notice of it.
    pub isa: Option<String>,
    /// Whether it is llama.cpp's, and so is given ordinary inputs only and is held to nothing.
    pub peer: bool,
    /// How many calls were checked. With none, it is not audited.
    pub probes: usize,
    /// How far its results were from the oracle's.
    pub errors: Errors,
    /// The first breach of each promise that it broke.
    pub breaches: Vec<Breach>,
    /// Its speed, if that was measured.
    pub speed: Option<Speed>,
}

impl Verdict {
    pub(super) fn new(binding: &Binding, isa: Isa) -> Self {
        Self {
            kernel: binding.contract.kernel.clone(),
            key: binding.key.to_string(),
            revision: binding.revision.clone(),
            isa: binding.origin.follows_isa().then(|| isa.name().into()),
            peer: binding.origin == Origin::Peer,
            probes: 0,
            errors: Errors::default(),
            breaches: Vec::new(),
            speed: None,
        }
    }

    /// Whether it holds for an instruction set.
    pub fn covers(&self, isa: Isa) -> bool {
        self.isa.as_ref().is_none_or(|name| name == isa.name())
    }
}

/// Something that a contract promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Promise {
    /// A call that the contract allows neither fails nor panics.
    Completion,
    /// Every element of the output is written.
    FullOutput,
    /// Its `determinism`.
    Determinism,
    /// Its `max_ulp`.
    MaxUlp,
    /// Its `max_relative` and `max_relative_at`.
    MaxRelative,
    /// Its `max_absolute`.
    MaxAbsolute,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Breach {
    /// Which.
    pub promise: Promise,
    /// What the kernel did.
    pub detail: String,
    /// The call on which it did so.
    pub probe: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, for {}", self.detail, self.probe)
    }
}

/// Verdicts, tied to the processor on which they were reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    blockquant_profile: u64,
    cpu: String,
    instruction_sets: Vec<String>,
    /// Each counts only for the revision that it names.
    pub verdicts: Vec<Verdict>,
}

impl Profile {
    pub(super) fn new(verdicts: Vec<Verdict>) -> Self {
        let instruction_sets = instruction_sets().map(|isa| isa.name().into()).collect();
        Self { blockquant_profile: VERSION, cpu: cpu(), instruction_sets, verdicts }
    }

    /// What `BLOCKQUANT_PROFILE` names, or else `blockquant/profile.json` in the user's cache folder.
    pub fn default_path() -> Option<PathBuf> {
        let named = std::env::var_os("BLOCKQUANT_PROFILE").filter(|path| !path.is_empty());
        named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("blockquant").join("profile.json")))
    }

    /// Reads a profile, if there is a file. One from another processor or version is [`Error::StaleProfile`].
    pub fn load(path: &Path) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        struct Header {
            blockquant_profile: u64,
        }
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(Error::file(path, cause)),
            Ok(0) => return Ok(None),
            Ok(_) => {}
        }
        let header: Header = serde_json::from_slice(&bytes)
            .map_err(|cause| Error::file(path, format!("it is not a profile: {cause}")))?;
        check_version(header.blockquant_profile)?;
        let profile: Self =
            serde_json::from_slice(&bytes).map_err(|cause| Error::StaleProfile(cause.to_string()))?;
        profile.check_fresh().map(|()| Some(profile))
    }

    pub(crate) fn check_fresh(&self) -> Result<(), Error> {
        check_version(self.blockquant_profile)?;
        let here = Self::new(Vec::new());
        if (&self.cpu, &self.instruction_sets) == (&here.cpu, &here.instruction_sets) {
            return Ok(());
        }
        Err(Error::StaleProfile(format!("it is for {} with {}", self.cpu, self.instruction_sets.join(", "))))
    }

    /// The verdicts in a file that a new profile may replace: none if it is missing or stale, and an error if it is
    /// something else.
    pub fn replaceable(path: &Path) -> Result<Vec<Verdict>, Error> {
        match Self::load(path) {
            Ok(None) | Err(Error::StaleProfile(_)) => Ok(Vec::new()),
            Ok(Some(profile)) => Ok(profile.verdicts),
            Err(error) => Err(error),
        }
    }

    /// Adds the verdicts to those in a file, which appears whole or stays as it was.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let subject = |verdict: &Verdict| (verdict.kernel.clone(), verdict.key.clone(), verdict.isa.clone());
        let (judged, mut merged) = (HashSet::<_>::from_iter(self.verdicts.iter().map(subject)), self.clone());
        merged
            .verdicts
            .extend(Self::replaceable(path)?.into_iter().filter(|old| !judged.contains(&subject(old))));
        let write = || {
            let path = std::path::absolute(path)?;
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec(&merged)?)?;
            file.persist(&path).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(|cause| Error::file(path, cause))
    }
}

fn check_version(version: u64) -> Result<(), Error> {
    if version == VERSION {
        Ok(())
    } else {
        Err(Error::StaleProfile(format!("its version is {version}, not {VERSION}")))
    }
}

/// Without the one that only the kernels' tests enable.
pub(super) fn instruction_sets() -> impl Iterator<Item = Isa> {
    Isa::available().filter(|isa| isa.name() != "portable16")
}

pub(super) fn cpu() -> String {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    format!(
        "{} ({})",
        system.cpus().first().map_or("an unknown CPU", |cpu| cpu.brand().trim()),
        std::env::consts::ARCH
    )
}
