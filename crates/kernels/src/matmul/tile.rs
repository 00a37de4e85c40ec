//! What the kernels share: a tile of sums, for a few tokens by a few panels, that stays in registers.

use super::PANELS;
use crate::simd::{F32s, Simd};

/// A float for each row of [`PANELS`] panels.
pub(super) type Strip<S> = [<S as Simd>::Floats; PANELS];

/// How many tokens a kernel for small batches takes, unless it takes just one.
pub(super) const FEW: usize = 4;

/// The first `T` items. If there are fewer, the last stands in for the rest, whose sums are ignored.
#[inline(always)]
pub(super) fn repeat_last<I, const T: usize>(items: &[I]) -> [&I; T] {
    let mut some = [&items[0]; T];
    for (index, item) in some.iter_mut().enumerate() {
        *item = &items[index.min(items.len() - 1)];
    }
    some
}

/// Adds a tile to the first sums, from panel `first` on.
#[inline(always)]
pub(super) fn add_tile<S: Simd, const R: usize, const T: usize>(
    tile: &[[F32s<S>; R]; T],
    sums: &mut [Strip<S>],
    first: usize,
) {
    let sums = &mut sums[..T];
    for t in 0..T {
        for r in 0..R {
            sums[t][first + r] = (F32s(tile[t][r].0, sums[t][first + r]) + tile[t][r]).1;
        }
    }
}
