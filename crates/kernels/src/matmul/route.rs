use std::fmt;
use std::str::FromStr;

use crate::Error;

/// How a product treats its activations. Either way, the weights are exactly those that decoding gives.
///
/// The bounds are on one result's distance from the exact `Σ aₖ·wₖ`. They hold for rows of up to 2²⁰
/// weights, barring overflow and underflow. NaN or infinity in a row makes its results NaN or infinite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Route {
    /// Multiplies and adds in `f32`. The error is at most `(260 + K/256) · 2⁻²⁴ · Σ |aₖ·wₖ|`.
    #[default]
    F32,
    /// Rounds activations to 8 bits, with a scale for each 32, and is several times as fast.
    ///
    /// Rounding adds at most `Σ |wₖ| · peakₖ / 253`, where `peakₖ` is the largest magnitude among the 32
    /// activations around `aₖ`, but at least 2⁻¹¹⁹. Add to that the bound of [`Route::F32`], with
    /// `|w| + 2·|minimum|` in place of `|w|` in formats that have minimums.
    ///
    /// For float weights, activations are rounded only where that gains speed: to `bf16`, for BF16 rows of
    /// even length on a CPU with AVX-512 BF16, which also reads weights below 2⁻¹²⁶ as zero.
    Int8,
}

impl Route {
    /// Both routes.
    pub const ALL: [Self; 2] = [Self::F32, Self::Int8];

    /// The name: `f32` or `int8`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Int8 => "int8",
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Route {
    type Err = Error;

    /// Reads a name in any letter case.
    fn from_str(name: &str) -> Result<Self, Error> {
        Error::find_named("route", name, &Self::ALL, Self::name)
    }
}
