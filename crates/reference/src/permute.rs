//! Reordering axes. Elements are copied bit for bit.

use std::ops::RangeInclusive;

use crate::tensor::{BATCHED_RANKS, MATRIX_RANK, MAX_RANK};
use crate::{Error, Tensor};

/// Axis `i` of the result is axis `axes[i]` of `x`. The rank must be from 1 to 8, and `axes` must name each
/// axis once.
pub fn permute<T: Copy>(x: &Tensor<T>, axes: &[usize]) -> Result<Tensor<T>, Error> {
    check_rank(x, 1..=MAX_RANK)?;
    if axes.len() != x.rank() || !(0..x.rank()).all(|axis| axes.contains(&axis)) {
        return Err(Error::Axes { shape: x.shape().to_vec(), axes: axes.to_vec() });
    }
    let shape = x.shape();
    Tensor::from_fn(&Vec::from_iter(axes.iter().map(|&axis| shape[axis])), |mut position| {
        let mut coordinates_in_x = [0; MAX_RANK];
        for &axis in axes.iter().rev() {
            coordinates_in_x[axis] = position % shape[axis];
            position /= shape[axis];
        }
        x.data()[(0..x.rank()).fold(0, |source, axis| source * shape[axis] + coordinates_in_x[axis])]
    })
}

/// `[.., m, n]` gives `[.., n, m]`, for ranks from 2 to 8.
pub fn transpose_last_two<T: Copy>(x: &Tensor<T>) -> Result<Tensor<T>, Error> {
    check_rank(x, BATCHED_RANKS)?;
    let mut axes = Vec::from_iter(0..x.rank());
    axes.swap(x.rank() - 2, x.rank() - 1);
    permute(x, &axes)
}

/// `[m, n]` gives `[n, m]`.
pub fn transpose_2d<T: Copy>(x: &Tensor<T>) -> Result<Tensor<T>, Error> {
    check_rank(x, MATRIX_RANK)?;
    transpose_last_two(x)
}

fn check_rank<T>(x: &Tensor<T>, allowed: RangeInclusive<usize>) -> Result<(), Error> {
    if !allowed.contains(&x.rank()) {
        return Err(Error::Rank { shape: x.shape().to_vec(), allowed });
    }
    Ok(())
}
