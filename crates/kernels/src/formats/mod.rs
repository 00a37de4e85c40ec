//! One file for each format: its layout, how its scales are packed, and which searches fit it.
//!
//! The layouts are ggml's.
#![allow(non_camel_case_types)]

use std::marker::PhantomData;

pub use floats::Float;
pub(crate) use floats::{Lanes, float_codec, narrow};

use crate::format::Codec;
use crate::lattice::{BLOCK, OnLattice};

/// The scales of a block of `$len` weights that has just one: an `f16` called `d`.
macro_rules! only_scale {
    ($len:literal) => {
        #[inline(always)]
        fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
            Scales::of(block.half(offset_of!(Self, d)))
        }

        #[inline(always)]
        fn pack_scales<S: Simd>(tile: &Tile<S, $len, 1>, _: Search, blocks: &mut Packer<S, Self>) {
            blocks.f16(offset_of!(Self, d), tile.d);
        }
    };
}

/// The same for a block of 32 with the `f16` fields `d` and `m`.
macro_rules! scale_and_minimum {
    () => {
        const AFFINE: bool = true;

        #[inline(always)]
        fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
            let offset = Factor::Half(block.half(offset_of!(Self, m)));
            Scales { offset, ..Scales::of(block.half(offset_of!(Self, d))) }
        }

        #[inline(always)]
        fn pack_scales<S: Simd>(tile: &Tile<S, 32, 1>, _: Search, blocks: &mut Packer<S, Self>) {
            blocks.f16(offset_of!(Self, d), tile.d);
            blocks.f16(offset_of!(Self, m), tile.min);
        }
    };
}

mod f8_e4m3;
mod floats;
mod iq1_m;
mod iq1_s;
mod iq2_s;
mod iq2_xs;
mod iq2_xxs;
mod iq3_s;
mod iq3_xxs;
mod iq4_nl;
mod iq4_xs;
mod mxfp4;
mod nvfp4;
mod q1_0;
mod q2_0;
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
mod tq1_0;
mod tq2_0;

/// The type of each format's blocks.
pub mod blocks {
    pub use super::{
        f8_e4m3::*, iq1_m::*, iq1_s::*, iq2_s::*, iq2_xs::*, iq2_xxs::*, iq3_s::*, iq3_xxs::*, iq4_nl::*,
        iq4_xs::*, mxfp4::*, nvfp4::*, q1_0::*, q2_0::*, q2_k::*, q3_k::*, q4_0::*, q4_1::*, q4_k::*,
        q5_0::*, q5_1::*, q5_k::*, q6_k::*, q8_0::*, q8_1::*, q8_k::*, tq1_0::*, tq2_0::*,
    };
}
pub(crate) use blocks::*;

/// What every format's file needs.
mod prelude {
    pub(super) use std::mem::offset_of;

    pub(super) use bytemuck::{Pod, Zeroable};
    pub(super) use half::f16;

    pub(super) use crate::Search;
    pub(super) use crate::encode::{Packer, Tile, four_bytes};
    pub(super) use crate::lattice::{Bits, Lattice, OnLattice, SignRule, points};
    pub(super) use crate::layout::{
        Factor, Fields, Layout, Plane, Scales, Word, each_byte, less_each, spread,
    };
    pub(super) use crate::search::{Levels, best, curve, direct, fp4, ggml, lattice, quick};
    pub(super) use crate::simd::{F32s, Simd, U32s};
}
use prelude::Layout;

pub(crate) const fn block_codec<B: Layout<N, G>, const N: usize, const G: usize>(_: PhantomData<B>) -> Codec {
    Codec {
        block_len: N * G,
        group_len: N,
        uses_importance: B::USES_IMPORTANCE,
        takes_feedback: B::TAKES_FEEDBACK,
        has_ggml_search: true,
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

pub(crate) const fn lattice_codec<B: OnLattice>(_: PhantomData<B>) -> Codec {
    Codec {
        block_len: BLOCK,
        group_len: B::LATTICE.group_len,
        uses_importance: true,
        takes_feedback: false,
        has_ggml_search: false,
        error_bound: B::LATTICE.error_bound,
        decode: crate::decode::points::<B>,
        encode: |isa, job| crate::encode::points(B::FORMAT, B::LATTICE, isa, job),
        first_non_finite: |bytes| {
            let mut blocks = bytes.chunks_exact(size_of::<B>());
            blocks.position(|block| !B::LATTICE.read_d(block).is_finite()).map(|block| block * BLOCK)
        },
    }
}
