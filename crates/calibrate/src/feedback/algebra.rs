//! Dense algebra in strips of a fixed size, so that no result depends on the number of threads.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Mat, MatMut, MatRef, Par, Side};
use rayon::prelude::*;

const STRIP: usize = 256;

/// Gives `work` each strip of `len` rows, and the index of its first.
pub fn by_rows(mut matrix: MatMut<f32>, len: usize, work: impl Fn(usize, MatMut<f32>) + Sync) {
    let mut strips = Vec::new();
    while matrix.nrows() > 0 {
        let rows = len.min(matrix.nrows());
        let (strip, rest) = matrix.split_at_row_mut(rows);
        strips.push(strip);
        matrix = rest;
    }
    strips.into_par_iter().with_max_len(1).enumerate().for_each(|(index, strip)| work(index * len, strip));
}

/// `leftᵀ · right`, or only enough of it to hold the lower triangle.
pub fn correlate(left: MatRef<f32>, right: MatRef<f32>, lower_only: bool) -> Mat<f32> {
    let mut out = Mat::zeros(left.ncols(), right.ncols());
    by_rows(out.as_mut(), STRIP, |first, strip| {
        let left = left.subcols(first, strip.nrows()).transpose();
        let len = if lower_only { first + strip.nrows() } else { strip.ncols() };
        by_rows(strip.subcols_mut(0, len).transpose_mut(), 4 * STRIP, |column, tile| {
            let right = right.subcols(column, tile.nrows());
            matmul(tile.transpose_mut(), Accum::Replace, left, right, 1.0, Par::Seq);
        });
    });
    out
}

/// Replaces the lower triangle by its Cholesky factor, if it has one.
pub fn cholesky(matrix: &mut Mat<f32>) -> Option<()> {
    for first in (0..matrix.ncols()).step_by(STRIP) {
        let (rows, len) = (matrix.nrows() - first, STRIP.min(matrix.ncols() - first));
        let (done, rest) = matrix.as_mut().subrows_mut(first, rows).split_at_col_mut(first);
        let (done, mut own) = (done.as_ref(), rest.subcols_mut(0, len));
        by_rows(own.as_mut(), STRIP, |row, strip| {
            let earlier = done.subrows(row, strip.nrows());
            matmul(strip, Accum::Add, earlier, done.subrows(0, len).transpose(), -1.0, Par::Seq);
        });
        let (mut corner, below) = own.split_at_row_mut(len);
        let factor = corner.llt(Side::Lower).ok()?;
        corner.copy_from(factor.L());
        by_rows(below, STRIP, |_, strip| {
            solve_lower_triangular_in_place(factor.L(), strip.transpose_mut(), Par::Seq)
        });
    }
    Some(())
}

/// Divides `columns` by the matrix whose [`cholesky`] factor this is.
pub fn solve(factor: MatRef<f32>, columns: MatMut<f32>) {
    by_rows(columns.transpose_mut(), STRIP, |_, strip| {
        let mut strip = strip.transpose_mut();
        solve_lower_triangular_in_place(factor, strip.as_mut(), Par::Seq);
        solve_upper_triangular_in_place(factor.transpose(), strip, Par::Seq);
    });
}

/// A matrix whose columns are filled on all threads.
pub fn from_fn(rows: usize, columns: usize, element: impl Fn(usize, usize) -> f32 + Sync) -> Mat<f32> {
    let mut matrix = Mat::zeros(rows, columns);
    Vec::from_iter(matrix.col_iter_mut()).into_par_iter().enumerate().for_each(|(j, column)| {
        column.iter_mut().enumerate().for_each(|(i, value)| *value = element(i, j));
    });
    matrix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solving_undoes_a_product_of_several_strips() {
        let len = STRIP + 40;
        let random =
            |i: usize, j: usize| ((i * 7919 + j * j * 104_729 + i * i * j) % 1013) as f32 / 506.0 - 1.0;
        let (input, wanted) = (from_fn(3 * len, len, random), from_fn(len, len, |i, j| random(j, i)));
        let mut product =
            correlate(correlate(input.as_ref(), input.as_ref(), false).as_ref(), wanted.as_ref(), false);
        let mut factor = correlate(input.as_ref(), input.as_ref(), true);
        cholesky(&mut factor).unwrap();
        solve(factor.as_ref(), product.as_mut());
        assert!((product - wanted).norm_max() < 1e-3);
        assert!(cholesky(&mut from_fn(2, 2, |i, j| (i + j) as f32 - 1.0)).is_none());
    }
}
