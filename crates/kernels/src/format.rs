//! The one list of formats, and what can be asked of a format at run time.

use std::fmt;
use std::str::FromStr;

use bytemuck::Pod;
use half::{bf16, f16};

use crate::encode::Job;
use crate::formats::*;
use crate::matmul::Kernels;
use crate::simd::Dot;
use crate::{Error, Isa, Search};

/// The unit in which a format stores values: a block, or a single float.
///
/// Quantized blocks have alignment 1, so `bytemuck::cast_slice` views any bytes as blocks.
pub trait Block: Pod + sealed::Sealed {
    /// The format that these blocks make up.
    const FORMAT: Format;
}

mod sealed {
    pub trait Sealed {}
}

/// A format's entry points, compiled for every instruction set.
pub(crate) struct Codec {
    pub block_len: usize,
    pub group_len: usize,
    pub uses_importance: bool,
    pub takes_feedback: bool,
    pub has_ggml_search: bool,
    pub error_bound: f32,
    pub decode: fn(Isa, &[u8], &mut [f32]),
    pub encode: fn(Isa, Job) -> Result<(), Error>,
    pub first_non_finite: fn(&[u8]) -> Option<usize>,
}

macro_rules! formats {
    ($($name:ident = $code:literal, $block:ty, $codec:ident, $kernels:ident, $doc:literal;)*) => {
        /// A way of storing weights. The discriminant is ggml's type code.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[allow(non_camel_case_types)]
        #[non_exhaustive]
        pub enum Format {
            $(#[doc = $doc] $name = $code,)*
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name, such as `Q4_K`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The size of a block in bytes.
            pub const fn block_bytes(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$block>(),)*
                }
            }

            pub(crate) const fn codec(self) -> &'static Codec {
                match self {
                    $(Self::$name => &const { $codec(std::marker::PhantomData::<$block>) },)*
                }
            }

            pub(crate) fn kernels<D: Dot>(self) -> Kernels<D> {
                match self {
                    $(Self::$name => Kernels::$kernels(std::marker::PhantomData::<$block>),)*
                }
            }
        }

        $(
            impl sealed::Sealed for $block {}
            impl Block for $block {
                const FORMAT: Format = Format::$name;
            }
        )*
    };
}

formats! {
    F32 = 0, f32, float_codec, of_floats, "IEEE single precision.";
    F16 = 1, f16, float_codec, of_floats, "IEEE half precision.";
    Q4_0 = 2, BlockQ4_0, block_codec, of_blocks, "4-bit codes and a scale for 32 weights.";
    Q4_1 = 3, BlockQ4_1, block_codec, of_blocks, "4-bit codes, a scale and a minimum for 32 weights.";
    Q5_0 = 6, BlockQ5_0, block_codec, of_blocks, "5-bit codes and a scale for 32 weights.";
    Q5_1 = 7, BlockQ5_1, block_codec, of_blocks, "5-bit codes, a scale and a minimum for 32 weights.";
    Q8_0 = 8, BlockQ8_0, block_codec, of_blocks, "8-bit codes and a scale for 32 weights.";
    Q8_1 = 9, BlockQ8_1, block_codec, of_blocks, "Q8_0 with the block's sum, for activations.";
    Q2_K = 10, BlockQ2_K, block_codec, of_blocks, "2-bit codes in 16 groups of 16, with scales and minimums.";
    Q3_K = 11, BlockQ3_K, block_codec, of_blocks, "3-bit codes in 16 groups of 16, with scales.";
    Q4_K = 12, BlockQ4_K, block_codec, of_blocks, "4-bit codes in 8 groups of 32, with scales and minimums.";
    Q5_K = 13, BlockQ5_K, block_codec, of_blocks, "5-bit codes in 8 groups of 32, with scales and minimums.";
    Q6_K = 14, BlockQ6_K, block_codec, of_blocks, "6-bit codes in 16 groups of 16, with scales.";
    Q8_K = 15, BlockQ8_K, block_codec, of_blocks, "8-bit codes, a scale and partial sums for 256 activations.";
    IQ2_XXS = 16, BlockIQ2_XXS, lattice_codec, of_points, "Points of 8 weights from a codebook of 256.";
    IQ2_XS = 17, BlockIQ2_XS, lattice_codec, of_points, "Points of 8 weights from a codebook of 512.";
    IQ3_XXS = 18, BlockIQ3_XXS, lattice_codec, of_points, "Points of 4 weights from a codebook of 256.";
    IQ1_S = 19, BlockIQ1_S, lattice_codec, of_points, "Ternary points of 8 weights, in groups of 32.";
    IQ4_NL = 20, BlockIQ4_NL, block_codec, of_blocks, "Uneven 4-bit codes and a scale for 32 weights.";
    IQ3_S = 21, BlockIQ3_S, lattice_codec, of_points, "Points of 4 weights from a codebook of 512.";
    IQ2_S = 22, BlockIQ2_S, lattice_codec, of_points, "Points of 8 weights from a codebook of 1024.";
    IQ4_XS = 23, BlockIQ4_XS, block_codec, of_blocks, "Uneven 4-bit codes in 8 groups of 32, with scales.";
    IQ1_M = 29, BlockIQ1_M, lattice_codec, of_points, "Ternary points of 8 weights, in groups of 16.";
    BF16 = 30, bf16, float_codec, of_floats, "The upper half of an `f32`.";
    TQ1_0 = 34, BlockTQ1_0, block_codec, of_blocks, "Ternary codes, five to a byte, and a scale for 256 weights.";
    TQ2_0 = 35, BlockTQ2_0, block_codec, of_blocks, "Ternary codes, four to a byte, and a scale for 256 weights.";
    MXFP4 = 39, BlockMXFP4, block_codec, of_blocks, "4-bit floats and a power of two for 32 weights.";
    NVFP4 = 40, BlockNVFP4, block_codec, of_blocks, "4-bit floats and an 8-bit float for each 16 of 64 weights.";
    Q1_0 = 41, BlockQ1_0, block_codec, of_blocks, "Signs and a scale for 128 weights.";
    Q2_0 = 42, BlockQ2_0, block_codec, of_blocks, "2-bit codes and a scale for 64 weights.";
    F8_E4M3 = 43, F8_E4M3, float_codec, of_floats, "8-bit floats, with four bits of exponent.";
}

impl Format {
    /// The type code that ggml and GGUF use.
    pub const fn code(self) -> u32 {
        self as u32
    }

    /// The format with this ggml type code, if it is one of ours.
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.code() == code)
    }

    /// How many values a block holds; 1 for the float formats.
    pub const fn block_len(self) -> usize {
        self.codec().block_len
    }

    /// Whether this is a block format rather than plain floats.
    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// Whether ggml has it only for activations, and so llama.cpp loads no weights in it.
    pub const fn is_for_activations(self) -> bool {
        matches!(self, Self::Q8_1 | Self::Q8_K)
    }

    /// Whether importance changes what encoding produces.
    pub const fn uses_importance(self) -> bool {
        self.codec().uses_importance
    }

    /// Whether it can be encoded with a search. The IQ1, IQ2 and IQ3 formats have no [`Search::Ggml`].
    pub const fn supports(self, search: Search) -> bool {
        self.codec().has_ggml_search || !matches!(search, Search::Ggml)
    }

    /// The most that encoding and decoding lose in one block: the root mean square of the errors, weighted by
    /// any importance, as a share of the block's largest magnitude, or of 2⁻⁷ if that is more.
    ///
    /// For block formats this is tested on extreme inputs, not proved. Ordinary weights lose far less.
    pub const fn error_bound(self) -> f32 {
        self.codec().error_bound
    }

    /// Storage per value, scales included.
    pub fn bits_per_weight(self) -> f64 {
        8.0 * self.block_bytes() as f64 / self.block_len() as f64
    }

    /// How many bytes `len` values take.
    pub fn bytes_for(self, len: usize) -> Result<usize, Error> {
        if !len.is_multiple_of(self.block_len()) {
            return Err(Error::PartialBlock { format: self, len });
        }
        (len / self.block_len()).checked_mul(self.block_bytes()).ok_or(Error::TooLarge)
    }

    /// How many values `bytes` bytes hold.
    pub fn values_in(self, bytes: usize) -> Result<usize, Error> {
        if !bytes.is_multiple_of(self.block_bytes()) {
            return Err(Error::PartialBytes { format: self, bytes });
        }
        (bytes / self.block_bytes()).checked_mul(self.block_len()).ok_or(Error::TooLarge)
    }

    /// Decodes `bytes`, at any alignment, into `out`, which must have exactly the right length.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) -> Result<(), Error> {
        self.decode_on(Isa::active(), bytes, out)
    }

    /// [`Format::decode`] on a chosen instruction set.
    pub fn decode_on(self, isa: Isa, bytes: &[u8], out: &mut [f32]) -> Result<(), Error> {
        Error::check_output(self.values_in(bytes.len())?, out.len(), "values")?;
        (self.codec().decode)(isa, bytes, out);
        Ok(())
    }

    /// Checks that no float and no block's scale in `bytes` is NaN or infinite, without decoding.
    pub fn check_finite(self, bytes: &[u8]) -> Result<(), Error> {
        self.values_in(bytes.len())?;
        (self.codec().first_non_finite)(bytes).map_or(Ok(()), |index| Err(Error::NotFinite { index }))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    /// Reads a name in any letter case.
    fn from_str(name: &str) -> Result<Self, Error> {
        Error::find_named("format", name, Self::ALL, Self::name)
    }
}
