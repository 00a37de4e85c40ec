//! The few kernels that are compiled for each format. All else is shared between formats.

use std::marker::PhantomData;

use super::activations::Int8Span;
use super::panels::Rows;
use super::unpack::{Blocks, Coding, Unit, Unpack, unpack};
use super::{Strip, UNITS, exact, int8};
use crate::formats::Lanes;
use crate::layout::Layout;
use crate::simd::{Dot, Ints, Simd};

pub(crate) enum Kernels<D: Dot> {
    Blocks(BlockKernels<D>),
    Floats(FloatKernels<D::Simd>),
}

#[allow(clippy::type_complexity)]
pub(crate) struct BlockKernels<D: Dot> {
    pub(super) coding: Coding,
    pub(super) unpack: fn(D::Simd, &[Ints<D>], &mut [Unit<D::Simd>]),
    pub(super) fused: Option<fn(D, &[Ints<D>], usize, &Int8Span, &mut <D::Simd as Simd>::Floats)>,
    pub(super) tiles: fn(D, &[[Unit<D::Simd>; UNITS]], usize, &[Int8Span], &mut [Strip<D::Simd>]),
}

pub(crate) struct FloatKernels<S: Simd> {
    pub(super) widen: fn(S, Rows, &mut [Strip<S>], usize),
    pub(super) along: fn(S, &[u8], &[f32], usize) -> f32,
}

impl<D: Dot> Kernels<D> {
    pub fn of_blocks<B: Layout<N, G>, const N: usize, const G: usize>(_: PhantomData<B>) -> Self {
        Self::Blocks(BlockKernels {
            coding: Blocks::<B, N, G>::CODING,
            unpack: unpack::<D::Simd, Blocks<B, N, G>>,
            fused: if D::FUSES_UNPACKING { Some(int8::fused::<D, Blocks<B, N, G>>) } else { None },
            tiles: int8::tiles::<D, Blocks<B, N, G>>,
        })
    }

    pub fn of_floats<T: Lanes>(_: PhantomData<T>) -> Self {
        Self::Floats(FloatKernels { widen: exact::widen::<D::Simd, T>, along: exact::along::<D::Simd, T> })
    }
}
