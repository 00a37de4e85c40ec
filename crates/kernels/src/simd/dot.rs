//! Products of narrow numbers, the one thing that sets with the same registers do differently.

use super::{F32s, Simd, U32s};

pub(crate) type Ints<D> = <<D as Dot>::Simd as Simd>::Ints;

/// A [`Simd`] set and its best way to multiply bytes. Holding a value proves that this CPU has both.
pub(crate) trait Dot: Copy + Sync + 'static {
    type Simd: Simd;
    /// Whether [`Dot::dot`] reads codes as unsigned.
    const UNSIGNED: bool = false;
    /// Whether [`Dot::narrow_dot`] is the faster way to multiply small codes.
    const NARROW: bool = false;
    /// Whether small batches are worth kernels of their own, which take long to compile.
    const FUSES_UNPACKING: bool = true;

    fn detect() -> Option<Self>;
    fn simd(self) -> Self::Simd;

    /// [`Simd::enter`], with this set's products enabled too.
    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.simd().enter(kernel)
    }

    /// Adds to each lane the products of its four codes and its four signed bytes, none of which is −128.
    fn dot(self, sums: Ints<Self>, codes: Ints<Self>, bytes: Ints<Self>) -> Ints<Self>;

    /// [`Dot::dot`] for codes below 128, into two sums of 16 bits in each lane.
    #[inline(always)]
    fn narrow_dot(self, sums: Ints<Self>, codes: Ints<Self>, bytes: Ints<Self>) -> Ints<Self> {
        self.dot(sums, codes, bytes)
    }

    /// Turns the result of [`Dot::narrow_dot`] into that of [`Dot::dot`].
    #[inline(always)]
    fn widen_sums(self, sums: Ints<Self>) -> Ints<Self> {
        sums
    }

    /// The product of lanes that hold two `bf16` each, if this CPU has one. It reads subnormals as zero.
    fn bf16_pairs(self) -> Option<impl Fma<Simd = Self::Simd>> {
        None::<Singles<Self::Simd>>
    }

    #[inline(always)]
    fn splat(self, value: u32) -> U32s<Self::Simd> {
        U32s::splat(self.simd(), value)
    }
}

/// A way to multiply the lanes of two registers and add the products to floats.
pub(crate) trait Fma: Copy {
    type Simd: Simd;

    fn simd(self) -> Self::Simd;
    /// [`Simd::enter`], with this product enabled too.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;
    fn fma(self, a: Floats<Self>, b: Floats<Self>, sums: Floats<Self>) -> Floats<Self>;
}

type Floats<F> = <<F as Fma>::Simd as Simd>::Floats;

/// Each lane holds one `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Singles<S>(pub S);

impl<S: Simd> Fma for Singles<S> {
    type Simd = S;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.enter(kernel)
    }

    #[inline(always)]
    fn fma(self, a: S::Floats, b: S::Floats, sums: S::Floats) -> S::Floats {
        F32s(self.0, a).fast_mul_add(F32s(self.0, b), F32s(self.0, sums)).1
    }
}
