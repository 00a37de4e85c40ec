//! A shape and its elements.

use std::ops::RangeInclusive;

use crate::Error;

pub(crate) const MAX_RANK: usize = 8;
/// One matrix.
pub(crate) const MATRIX_RANK: RangeInclusive<usize> = 2..=2;
/// Matrices under any number of batch dimensions.
pub(crate) const BATCHED_RANKS: RangeInclusive<usize> = 2..=MAX_RANK;

/// A contiguous, row-major array: the last dimension varies fastest.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor<T> {
    shape: Vec<usize>,
    data: Vec<T>,
}

impl<T> Tensor<T> {
    /// Fails unless `data` fills `shape` exactly.
    pub fn new(shape: &[usize], data: Vec<T>) -> Result<Self, Error> {
        let expected = element_count(shape)?;
        if data.len() != expected {
            return Err(Error::DataLength { shape: shape.to_vec(), expected, actual: data.len() });
        }
        Ok(Self { shape: shape.to_vec(), data })
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, in row-major order.
    pub fn data(&self) -> &[T] {
        &self.data
    }

    /// The elements, without the shape.
    pub fn into_data(self) -> Vec<T> {
        self.data
    }

    /// Calls `element` with each row-major position.
    ///
    /// Every result is made here, so no operation loops over the huge dimensions of an empty one, and
    /// `element` may divide by any dimension of `shape`.
    pub(crate) fn from_fn(shape: &[usize], element: impl FnMut(usize) -> T) -> Result<Self, Error> {
        let count = element_count(shape)?;
        let mut data = Vec::new();
        data.try_reserve_exact(count).map_err(|_| Error::Allocation { shape: shape.to_vec() })?;
        data.extend((0..count).map(element));
        Self::new(shape, data)
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }
}

pub(crate) fn element_count(shape: &[usize]) -> Result<usize, Error> {
    // The dimensions before a zero must not count as an overflow.
    if shape.contains(&0) {
        return Ok(0);
    }
    let count = shape.iter().try_fold(1usize, |count, &dimension| count.checked_mul(dimension));
    count.ok_or_else(|| Error::Overflow { shape: shape.to_vec() })
}
