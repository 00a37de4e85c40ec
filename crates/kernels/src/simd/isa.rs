//! Which instruction sets this CPU has, and running a kernel on one.

use std::fmt;
use std::sync::OnceLock;

use super::portable::PortableDot;
use super::{Dot, Simd, self_check};
use crate::Error;

/// Work that is written once for every instruction set.
pub(crate) trait Kernel {
    type Output;
    /// Must be `#[inline(always)]`.
    fn run<S: Simd>(self, s: S) -> Self::Output;
}

/// Work that also needs a set's products of bytes. It enters the set itself, as often as it likes.
pub(crate) trait DotKernel {
    type Output;
    fn run<D: Dot>(self, d: D) -> Self::Output;
}

/// An instruction set that this CPU has and that passed its self-check.
///
/// Every set encodes and decodes to the same bits. Products differ between sets, within their
/// [route's](crate::Route) bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Set);

macro_rules! sets {
    ($($name:literal if $condition:meta => $variant:ident($type:ty);)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        enum Set {
            $(#[cfg($condition)] $variant($type),)*
        }

        const NAMES: &[&str] = &[$($name),*];

        impl Isa {
            /// The name that `BLOCKQUANT_ISA` takes.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $(#[cfg($condition)] Set::$variant(_) => $name,)*
                }
            }

            pub(crate) fn lanes(self) -> usize {
                match self.0 {
                    $(#[cfg($condition)] Set::$variant(_) => <$type as Dot>::Simd::LANES,)*
                }
            }

            pub(crate) fn has_bf16_pairs(self) -> bool {
                match self.0 {
                    $(#[cfg($condition)] Set::$variant(d) => d.bf16_pairs().is_some(),)*
                }
            }

            pub(super) fn detected() -> impl Iterator<Item = Self> {
                let sets = [$(#[cfg($condition)] <$type>::detect().map(Set::$variant),)*];
                sets.into_iter().rev().flatten().map(Self)
            }

            pub(crate) fn run_dot<K: DotKernel>(self, kernel: K) -> K::Output {
                match self.0 {
                    $(#[cfg($condition)] Set::$variant(d) => kernel.run(d),)*
                }
            }
        }
    };
}

// From the lowest set to the highest. The first exercises the logic of the widest registers on any CPU.
sets! {
    "portable16" if feature = "portable16" => Portable16(PortableDot<16>);
    "portable" if all() => Portable(PortableDot<4>);
    "neon" if target_arch = "aarch64" => Neon(super::neon::NeonPairs);
    "neondot" if target_arch = "aarch64" => NeonDot(super::neon::NeonDot);
    "avx2" if target_arch = "x86_64" => Avx2(super::avx2::Avx2Pairs);
    "avxvnni" if target_arch = "x86_64" => AvxVnni(super::avx2::AvxVnni);
    "avx512" if target_arch = "x86_64" => Avx512(super::avx512::Avx512Pairs);
    "avx512vnni" if target_arch = "x86_64" => Avx512Vnni(super::avx512::Avx512Vnni);
}

impl Isa {
    pub(super) const PORTABLE: Self = Self(Set::Portable(PortableDot));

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
            .ok_or_else(|| Error::unknown("instruction set", name, NAMES.iter().copied()))?;
        Ok(Self::available().find(|isa| NAMES[..=limit].contains(&isa.name())).unwrap_or(Self::PORTABLE))
    }

    fn fastest() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        self.run_dot(WithoutDot(kernel))
    }
}

/// Sets that differ only in their products of bytes share one compiled copy of such a kernel.
struct WithoutDot<K>(K);

impl<K: Kernel> DotKernel for WithoutDot<K> {
    type Output = K::Output;

    fn run<D: Dot>(self, d: D) -> K::Output {
        #[inline(never)]
        fn on<S: Simd, K: Kernel>(s: S, kernel: K) -> K::Output {
            s.enter(
                #[inline(always)]
                || kernel.run(s),
            )
        }
        on(d.simd(), self.0)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
