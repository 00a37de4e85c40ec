//! Rounding to the 16 uneven values of the IQ4 formats, which are ggml's.

use crate::layout::as_floats;
use crate::simd::{F32s, Mask, Simd, U32s};

pub(crate) const VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

const BELOW: [f32; 16] = as_floats(VALUES);
/// The next value after each, and the border between the two.
const ABOVE_AND_BORDERS: [[f32; 16]; 2] = {
    let (mut tables, mut code) = ([[0.0; 16]; 2], 0);
    while code < 15 {
        (tables[0][code], tables[1][code]) = (BELOW[code + 1], (BELOW[code] + BELOW[code + 1]) / 2.0);
        code += 1;
    }
    tables
};

/// A code, and whether that is the nearest; if not, the next is. Ties and NaN go up.
#[inline(always)]
fn locate<S: Simd>(x: F32s<S>) -> (U32s<S>, Mask<S>) {
    // Cut into cells of 14 from here, the line has each border in the cell of its own number.
    let cell = x.fast_mul_add(1.0 / 14.0, F32s::splat(x.0, 7.875)).min(14.0).max(0.0).truncate();
    (cell, x.lt(cell.lookup(&ABOVE_AND_BORDERS[1])))
}

#[inline(always)]
pub(crate) fn nearest_value<S: Simd>(x: F32s<S>) -> F32s<S> {
    let (cell, is_nearest) = locate(x);
    is_nearest.select(cell.lookup(&BELOW), cell.lookup(&ABOVE_AND_BORDERS[0]))
}

/// Writes the nearest code to each value times `inverse`.
#[inline(always)]
pub(crate) fn round_all<S: Simd>(x: &[F32s<S>], inverse: F32s<S>, codes: &mut [F32s<S>]) {
    for (code, &x) in codes.iter_mut().zip(x) {
        let (cell, is_nearest) = locate(inverse * x);
        *code = cell.signed_to_float() + is_nearest.select(0.0, 1.0);
    }
}
