//! One file for each format: its layout, how its scales are packed, and which searches fit it.
//!
//! The layouts are ggml's.
#![allow(non_camel_case_types)]

mod floats;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;
mod q8_1;
mod q8_k;

use std::marker::PhantomData;

pub use floats::Float;
pub(crate) use floats::{Lanes, float_codec, narrow};
pub use q2_k::BlockQ2_K;
pub use q3_k::BlockQ3_K;
pub use q4_0::BlockQ4_0;
pub use q4_1::BlockQ4_1;
pub use q4_k::BlockQ4_K;
pub use q5_0::BlockQ5_0;
pub use q5_1::BlockQ5_1;
pub use q5_k::BlockQ5_K;
pub use q6_k::BlockQ6_K;
pub use q8_0::BlockQ8_0;
pub use q8_1::BlockQ8_1;
pub use q8_k::BlockQ8_K;

use crate::format::Codec;

/// What every format's file needs.
mod prelude {
    pub(super) use std::mem::offset_of;

    pub(super) use bytemuck::{Pod, Zeroable};
    pub(super) use half::f16;

    pub(super) use crate::Search;
    pub(super) use crate::encode::{Packer, Tile};
    pub(super) use crate::layout::{Factor, Fields, Layout, Plane, Scales, Word, each_byte};
    pub(super) use crate::search::{Levels, best, direct, ggml, quick};
    pub(super) use crate::simd::Simd;
}
use prelude::Layout;

pub(crate) const fn block_codec<B: Layout<N, G>, const N: usize, const G: usize>(_: PhantomData<B>) -> Codec {
    Codec {
        block_len: N * G,
        group_len: N,
        uses_importance: B::USES_IMPORTANCE,
        error_bound: B::ERROR_BOUND,
        decode: crate::decode::blocks::<B, N, G>,
        encode: crate::encode::blocks::<B, N, G>,
        first_non_finite: |bytes| {
            let mut scales = bytes.chunks_exact(size_of::<B>()).map(B::unpack_scales);
            scales
                .position(|block| !(block.d.is_finite() && block.offset.is_finite()))
                .map(|block| block * N * G)
        },
    }
}
