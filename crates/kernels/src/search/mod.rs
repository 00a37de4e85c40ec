//! Choosing scales and codes. Every function works on a [`Tile`], one block in each lane.

pub(crate) mod best;
pub(crate) mod curve;
pub(crate) mod direct;
pub(crate) mod fp4;
pub(crate) mod ggml;
pub(crate) mod lattice;
pub(crate) mod quick;
mod statistics;

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::encode::Tile;
use crate::simd::Simd;

/// How an encoder finds each block's scales. Any search's output decodes the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Search {
    /// For load time: the early k-quant methods, which are the fastest without importance, and for the IQ formats
    /// `Best` with fewer trials.
    Quick,
    /// The bytes that llama.cpp f5e6915 writes on x86-64. Not for the IQ1, IQ2 and IQ3 formats.
    Ggml,
    /// Lower error than `Ggml`, in less time. Where ggml uses a direct formula, so does this.
    #[default]
    Best,
}

impl Search {
    /// Every search.
    pub const ALL: [Self; 3] = [Self::Quick, Self::Ggml, Self::Best];

    /// The name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Quick => "quick",
            Self::Ggml => "ggml",
            Self::Best => "best",
        }
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Search {
    type Err = Error;

    /// Reads a name in any letter case.
    fn from_str(name: &str) -> Result<Self, Error> {
        Error::find_named("search", name, &Self::ALL, Self::name)
    }
}

/// The integers that a format with several groups can store. With a bound of `n`, an affine format
/// has `0..=n` and a symmetric one `-n..n`.
#[derive(Clone, Copy)]
pub(crate) struct Levels {
    pub code: f32,
    pub scale: f32,
}

/// Searches a one-group format whose codes stand for `-bound..bound`.
#[inline(always)]
pub(crate) fn flat_symmetric<S: Simd>(
    tile: &mut Tile<S, 32, 1>,
    search: Search,
    bound: f32,
    tuning: &best::Tuning,
) {
    match search {
        _ if !tile.has_importance => direct::symmetric(tile, bound),
        Search::Best => best::flat::<S, best::Symmetric>(tile, bound, tuning),
        Search::Ggml | Search::Quick => ggml::flat_symmetric(tile, bound),
    }
}

/// Searches a one-group format with a minimum and the codes `0..=top`.
#[inline(always)]
pub(crate) fn flat_affine<S: Simd>(
    tile: &mut Tile<S, 32, 1>,
    search: Search,
    top: f32,
    tuning: &best::Tuning,
) {
    match search {
        _ if !tile.has_importance => direct::affine(tile, top),
        Search::Best => best::flat::<S, best::Affine>(tile, top, tuning),
        Search::Ggml | Search::Quick => ggml::flat_affine(tile, top),
    }
}
