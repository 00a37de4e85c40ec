//! The few kernels that are compiled for each format. All else is shared between formats.
#![allow(clippy::type_complexity)]

use std::marker::PhantomData;

use super::activations::{F32Span, Int8Span};
use super::panels::{Ahead, Rows, Words};
use super::points::Points;
use super::tile::{FEW, Strip};
use super::unpack::{Blocks, Coding, Unit, Unpack, unpack};
use super::{UNITS, exact, floats, int8};
use crate::formats::Lanes;
use crate::lattice::OnLattice;
use crate::layout::Layout;
use crate::simd::{Dot, Fma, Simd, Singles};

pub(crate) enum Kernels<D: Dot> {
    Blocks(BlockKernels<D>),
    Floats(FloatKernels<D>),
}

pub(super) type Fused<D> = fn(D, &Words<<D as Dot>::Simd>, &[Int8Span], &mut [Strip<<D as Dot>::Simd>]);

pub(crate) struct BlockKernels<D: Dot> {
    pub(super) coding: Coding,
    pub(super) unpack: fn(D::Simd, &Words<D::Simd>, &mut [Unit<D::Simd>; UNITS]),
    /// For one token, and for a few.
    pub(super) fused: Option<[Fused<D>; 2]>,
    /// The most tokens for which those are the fastest.
    pub(super) fused_up_to: usize,
    pub(super) tiles: int8::Tiles<D>,
}

pub(crate) struct FloatKernels<D: Dot> {
    pub(super) widen: fn(D::Simd, Rows, Ahead, &mut [Strip<D::Simd>], usize),
    pub(super) one_by_one: fn(D, &[u8], &[f32], usize) -> f32,
    pub(super) few_by_few: fn(D, [&[u8]; FEW], [&[f32]; FEW], usize) -> [[f32; FEW]; FEW],
    pub(super) tiles: fn(D, &[Strip<D::Simd>], &[F32Span], &mut [Strip<D::Simd>]),
}

/// The kernels for weights of a type, given a function from a [`Dot`] to an [`Fma`].
macro_rules! float_kernels {
    ($weight:ty, $fma:expr) => {
        Self::Floats(FloatKernels {
            widen: floats::widen::<D::Simd, $weight>,
            one_by_one: |d, row, token, stride| floats::one_by_one::<_, $weight>($fma(d), row, token, stride),
            few_by_few: |d, rows, tokens, stride| {
                floats::few_by_few::<_, $weight>($fma(d), rows, tokens, stride)
            },
            tiles: |d, weights, tokens, sums| exact::tiles($fma(d), weights, tokens, sums),
        })
    };
}

impl<D: Dot> Kernels<D> {
    pub fn of_blocks<B: Layout<N, G>, const N: usize, const G: usize>(_: PhantomData<B>) -> Self {
        Self::of_units::<Blocks<B, N, G>>()
    }

    pub fn of_points<B: OnLattice>(_: PhantomData<B>) -> Self {
        Self::of_units::<Points<B>>()
    }

    fn of_units<U: Unpack>() -> Self {
        Self::Blocks(BlockKernels {
            coding: U::CODING,
            unpack: unpack::<D::Simd, U>,
            fused: if D::FUSES_UNPACKING {
                Some([int8::fused::<D, U, 1>, int8::fused::<D, U, FEW>])
            } else {
                None
            },
            fused_up_to: if U::IS_COSTLY { FEW } else { D::Simd::REGISTERS / 2 },
            tiles: int8::tiles_for::<D, U>(),
        })
    }

    pub fn of_floats<W: Lanes>(_: PhantomData<W>) -> Self {
        float_kernels!(W, |d: D| Singles(d.simd()))
    }

    /// For weights and activations that hold two `bf16` in the place of each `f32`.
    pub(super) fn of_pairs() -> Self {
        fn pairs<D: Dot>(d: D) -> impl Fma<Simd = D::Simd> {
            d.bf16_pairs().expect("activations are paired only for a CPU that multiplies pairs")
        }
        float_kernels!(f32, pairs)
    }
}
