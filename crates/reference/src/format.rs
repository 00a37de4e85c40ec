//! The list of formats. A new one takes a line here and a function in `element`.

use std::fmt;

use crate::element;

macro_rules! formats {
    ($($name:ident = $code:literal: $len:literal in $bytes:literal bytes, $element:path;)*) => {
        /// How weights are stored, under ggml's names and type codes.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Format {
            $(
                #[doc = concat!("Blocks of ", $len, " in ", $bytes, " bytes.")]
                $name = $code,
            )*
        }

        impl Format {
            /// Every format, in order of type code.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The elements in a block.
            pub const fn block_len(self) -> usize {
                match self {
                    $(Self::$name => $len,)*
                }
            }

            /// The bytes in a block.
            pub const fn block_bytes(self) -> usize {
                match self {
                    $(Self::$name => $bytes,)*
                }
            }

            /// The value of element `i` of a block.
            pub(crate) fn element(self, block: &[u8], i: usize) -> f32 {
                match self {
                    $(Self::$name => $element(block, i),)*
                }
            }
        }
    };
}

formats! {
    F32 = 0: 1 in 4 bytes, element::float32;
    F16 = 1: 1 in 2 bytes, element::float16;
    Q4_0 = 2: 32 in 18 bytes, element::q4_0;
    Q4_1 = 3: 32 in 20 bytes, element::q4_1;
    Q5_0 = 6: 32 in 22 bytes, element::q5_0;
    Q5_1 = 7: 32 in 24 bytes, element::q5_1;
    Q8_0 = 8: 32 in 34 bytes, element::q8_0;
    Q8_1 = 9: 32 in 36 bytes, element::q8_1;
    Q2_K = 10: 256 in 84 bytes, element::q2_k;
    Q3_K = 11: 256 in 110 bytes, element::q3_k;
    Q4_K = 12: 256 in 144 bytes, element::q4_k;
    Q5_K = 13: 256 in 176 bytes, element::q5_k;
    Q6_K = 14: 256 in 210 bytes, element::q6_k;
    Q8_K = 15: 256 in 292 bytes, element::q8_k;
    IQ2_XXS = 16: 256 in 66 bytes, element::iq2_xxs;
    IQ2_XS = 17: 256 in 74 bytes, element::iq2_xs;
    IQ3_XXS = 18: 256 in 98 bytes, element::iq3_xxs;
    IQ1_S = 19: 256 in 50 bytes, element::iq1_s;
    IQ4_NL = 20: 32 in 18 bytes, element::iq4_nl;
    IQ3_S = 21: 256 in 110 bytes, element::iq3_s;
    IQ2_S = 22: 256 in 82 bytes, element::iq2_s;
    IQ4_XS = 23: 256 in 136 bytes, element::iq4_xs;
    IQ1_M = 29: 256 in 56 bytes, element::iq1_m;
    BF16 = 30: 1 in 2 bytes, element::bfloat16;
    TQ1_0 = 34: 256 in 54 bytes, element::tq1_0;
    TQ2_0 = 35: 256 in 66 bytes, element::tq2_0;
    MXFP4 = 39: 32 in 17 bytes, element::mxfp4;
    NVFP4 = 40: 64 in 36 bytes, element::nvfp4;
    Q1_0 = 41: 128 in 18 bytes, element::q1_0;
    Q2_0 = 42: 64 in 18 bytes, element::q2_0;
    F8_E4M3 = 43: 1 in 1 bytes, element::f8_e4m3;
}

impl Format {
    /// ggml's type code, as GGUF files store it.
    pub const fn code(self) -> u32 {
        self as u32
    }

    /// The format with this ggml type code, if the oracle has it.
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.code() == code)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}"))
    }
}
