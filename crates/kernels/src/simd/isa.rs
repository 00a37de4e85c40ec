//! Which instruction sets this CPU has, and running a kernel on one.

use std::fmt;
use std::sync::OnceLock;

use super::portable::Portable;
use super::{Simd, self_check};
use crate::Error;

/// Work that is written once for every instruction set.
pub(crate) trait Kernel {
    type Output;
    /// Must be `#[inline(always)]`.
    fn run<S: Simd>(self, s: S) -> Self::Output;
}

/// An instruction set that this CPU has and that passed its self-check.
///
/// Every set gives the same bytes; they differ only in speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Set {
    /// Exercises the logic of the widest registers on any CPU.
    #[cfg(feature = "portable16")]
    Portable16,
    Portable,
    #[cfg(target_arch = "aarch64")]
    Neon(super::neon::Neon),
    #[cfg(target_arch = "x86_64")]
    Avx2(super::avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(super::avx512::Avx512),
}

/// Every name, from the lowest set to the highest.
const NAMES: [&str; 5] = ["portable16", "portable", "neon", "avx2", "avx512"];

impl Isa {
    pub(super) const PORTABLE: Self = Self(Set::Portable);

    /// The sets that can run here, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::detected().filter(|&isa| self_check::passes(isa))
    }

    /// The set that kernels use unless told otherwise: what [`Isa::from_env`] gave on first use, or
    /// the fastest if that failed.
    pub fn active() -> Self {
        static ACTIVE: OnceLock<Isa> = OnceLock::new();
        *ACTIVE.get_or_init(|| Self::from_env().unwrap_or_else(|_| Self::fastest()))
    }

    /// The fastest set that is no higher than the one that `BLOCKQUANT_ISA` names, if it is set.
    pub fn from_env() -> Result<Self, Error> {
        match std::env::var_os("BLOCKQUANT_ISA") {
            Some(name) if !name.is_empty() => Self::at_most(&name.to_string_lossy()),
            _ => Ok(Self::fastest()),
        }
    }

    /// The fastest set that is no higher than the named one.
    pub fn at_most(name: &str) -> Result<Self, Error> {
        let limit = NAMES
            .iter()
            .position(|known| known.eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::unknown("instruction set", name, NAMES))?;
        Ok(Self::available().find(|isa| NAMES[..=limit].contains(&isa.name())).unwrap_or(Self::PORTABLE))
    }

    /// The name that `BLOCKQUANT_ISA` takes.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(feature = "portable16")]
            Set::Portable16 => "portable16",
            Set::Portable => "portable",
            #[cfg(target_arch = "aarch64")]
            Set::Neon(_) => "neon",
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(_) => "avx512",
        }
    }

    fn fastest() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    pub(super) fn detected() -> impl Iterator<Item = Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            super::avx512::Avx512::detect().map(Set::Avx512),
            #[cfg(target_arch = "x86_64")]
            super::avx2::Avx2::detect().map(Set::Avx2),
            #[cfg(target_arch = "aarch64")]
            super::neon::Neon::detect().map(Set::Neon),
            Some(Set::Portable),
            #[cfg(feature = "portable16")]
            Some(Set::Portable16),
        ];
        sets.into_iter().flatten().map(Self)
    }

    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        fn on<S: Simd, K: Kernel>(s: S, kernel: K) -> K::Output {
            s.enter(
                #[inline(always)]
                || kernel.run(s),
            )
        }
        match self.0 {
            #[cfg(feature = "portable16")]
            Set::Portable16 => on(Portable::<16>, kernel),
            Set::Portable => on(Portable::<4>, kernel),
            #[cfg(target_arch = "aarch64")]
            Set::Neon(s) => on(s, kernel),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2(s) => on(s, kernel),
            #[cfg(target_arch = "x86_64")]
            Set::Avx512(s) => on(s, kernel),
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
