//! The words of FKC, with our formats and operations added. Any letter case is read.

use std::fmt;
use std::str::FromStr;

use blockquant::Format;

/// Reads and writes a type as the text of a YAML scalar.
macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = match serde_json::Value::deserialize(deserializer)? {
                    serde_json::Value::String(text) => text,
                    other => other.to_string(),
                };
                text.trim().parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
pub(crate) use as_text;

pub(crate) fn find<T: Copy + fmt::Display>(
    word: &str,
    choices: impl Iterator<Item = T> + Clone,
) -> Result<T, String> {
    choices.clone().find(|choice| choice.to_string().eq_ignore_ascii_case(word)).ok_or_else(|| {
        format!(
            "{word:?} is not one of {}",
            Vec::from_iter(choices.map(|choice| choice.to_string())).join(", ")
        )
    })
}

macro_rules! words {
    ($($(#[$doc:meta])* $type:ident { $($name:ident $(= $word:literal)?),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $type {
            $(#[doc = concat!("`", $crate::fkc::words!(@text $name $($word)?), "`")] $name,)*
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$name => $crate::fkc::words!(@text $name $($word)?),)* })
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                $crate::fkc::find(word, [$(Self::$name),*].into_iter())
            }
        }

        $crate::fkc::as_text!($type);
    )*};
    (@text $name:ident) => { stringify!($name) };
    (@text $name:ident $word:literal) => { $word };
}
pub(crate) use words;

words! {
    /// What a kernel does. [`Request`](crate::Request) lists the operands of each.
    Operation { Quantize, Dequantize, QMatMul, QMatMulIndexed, MatMul, Permute, Transpose, Contiguize }
    /// The type of an element.
    Dtype { F32, F64, F16, BF16, U8, U32, I8, I16, I32, I64, F8E4M3, F8E8M0, F6E2M3, F6E3M2, F4 }
    /// A kind of quantization.
    Family {
        None = "none", GgmlBlock = "GGML_BLOCK", Mx = "MX",
        AffineInt = "AFFINE_INT", AffineFloat = "AFFINE_FLOAT", AffineBlock = "AFFINE_BLOCK"
    }
    /// What shares a scale.
    Granularity { PerTensor, PerToken, PerChannel, PerBlock }
    /// What quantized values stand for.
    QuantRole { Weight = "weight", Activation = "activation" }
    /// Whether a kernel takes contiguous operands.
    Contiguous { Required = "required", Accepted = "accepted", NotApplicable = "n/a" }
    /// Whether a kernel takes some other layout.
    Flag { Accepted = "accepted", Rejected = "rejected" }
    /// Who deals with an operand that is not contiguous.
    Strategy {
        RequiresContiguous = "requires_contiguous", HandlesStrided = "handles_strided",
        ContiguizeInternally = "contiguize_internally"
    }
    /// Where a cost comes from.
    Provenance { Declared = "declared", JudgeMeasured = "judge_measured" }
    /// A kind of cost, cheapest first.
    CostClass {
        Free = "free", CheapElementwise = "cheap_elementwise", StridedElementwise = "strided_elementwise",
        Reduction = "reduction", Normalization = "normalization", GemmLike = "gemm_like",
        Attention = "attention", Conv = "conv"
    }
    /// When the same input gives the same bits, weakest first: never for sure, on one instruction set at any
    /// number of threads, or everywhere.
    Determinism {
        Nondeterministic = "nondeterministic", SameHardwareBitwise = "same_hardware_bitwise", Bitwise = "bitwise"
    }
}

impl Dtype {
    /// The bytes that an element takes, rounded up.
    pub const fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::U32 | Self::I32 => 4,
            Self::F16 | Self::BF16 | Self::I16 => 2,
            _ => 1,
        }
    }
}

/// A format under FKC's name for it, which is `Q4K` for `Q4_K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GgmlDtype(pub Format);

impl fmt::Display for GgmlDtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.name().replace("_K", "K"))
    }
}

impl FromStr for GgmlDtype {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        find(word, Format::ALL.iter().copied().map(Self))
    }
}

as_text!(GgmlDtype);
