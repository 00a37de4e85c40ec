//! Tensors as shapes and strides over borrowed data.

mod copy;
mod runs;
mod tiling;
mod transpose;

use std::fmt;
use std::ops::Range;

use crate::Error;

pub(crate) const MAX_RANK: usize = 8;

/// A tensor of up to eight axes that borrows its elements. Shapes list the outermost axis first.
///
/// Rearranging a view moves no data; [`Context::copy`](crate::Context::copy) does.
///
/// ```
/// use blockquant::{Context, View};
///
/// let view = View::new(&[1, 2, 3, 4, 5, 6u32], &[2, 3])?;
/// let mut out = [0; 6];
/// Context::new().copy(view.transpose()?, &mut out)?;
/// assert_eq!(out, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), blockquant::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    /// Unless the view is empty, every index of the shape leads to a place in here.
    data: &'a [T],
    offset: usize,
    rank: usize,
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
}

impl<'a, T> View<'a, T> {
    /// All of `data`, in row-major order.
    pub fn new(data: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        let len = count(shape)?;
        if len != data.len() {
            return Err(Error::bad_shape(
                shape,
                format!("has {len} elements, but the data has {}", data.len()),
            ));
        }
        let (mut strides, mut stride) = ([0; MAX_RANK], 1);
        for axis in (0..shape.len()).rev() {
            strides[axis] = stride as isize;
            stride *= shape[axis];
        }
        Self::strided(data, 0, shape, &strides[..shape.len()])
    }

    /// The elements at `offset + Σ index · stride`. Strides count elements, and may be zero or negative.
    pub fn strided(data: &'a [T], offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self, Error> {
        let (len, rank) = (count(shape)?, shape.len());
        if strides.len() != rank {
            return Err(Error::bad_shape(shape, format!("needs {rank} strides, not {strides:?}")));
        }
        let mut view = Self { data, offset, rank, shape: [1; MAX_RANK], strides: [0; MAX_RANK] };
        view.shape[..rank].copy_from_slice(shape);
        if len == 0 {
            return Ok(Self { offset: 0, ..view });
        }
        let (mut lowest, mut highest) = (offset as i128, offset as i128);
        for axis in (0..rank).filter(|&axis| shape[axis] > 1) {
            view.strides[axis] = strides[axis];
            let reach = (shape[axis] - 1) as i128 * strides[axis] as i128;
            *(if reach < 0 { &mut lowest } else { &mut highest }) += reach;
        }
        if lowest < 0 || highest >= data.len().min(isize::MAX as usize) as i128 {
            let (layout, len) = (format!("with strides {strides:?} and offset {offset}"), data.len());
            return Err(Error::bad_shape(
                shape,
                format!("{layout} reaches outside the {len} elements given"),
            ));
        }
        Ok(view)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// The distance between neighbours along each axis, in elements; 0 where there are no neighbours.
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// The position of the first element in the borrowed data.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether an axis has length zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements, if they are contiguous and in row-major order.
    pub fn as_slice(&self) -> Option<&'a [T]> {
        let mut len = 1;
        for (&size, &stride) in self.shape().iter().zip(self.strides()).rev() {
            if size > 1 && stride != len as isize && !self.is_empty() {
                return None;
            }
            len *= size;
        }
        Some(&self.data[self.offset..][..len])
    }

    /// The address of the first element, from which the strides count.
    pub fn as_ptr(&self) -> *const T {
        self.data.as_ptr().wrapping_add(self.offset)
    }

    /// Makes axis `axes[i]` the `i`th.
    pub fn permute(self, axes: &[usize]) -> Result<Self, Error> {
        if axes.len() != self.rank || !(0..self.rank).all(|axis| axes.contains(&axis)) {
            return Err(Error::bad_shape(self.shape(), format!("needs each of its axes once, not {axes:?}")));
        }
        let (mut shape, mut strides) = (self.shape, self.strides);
        for (new, &old) in axes.iter().enumerate() {
            (shape[new], strides[new]) = (self.shape[old], self.strides[old]);
        }
        Ok(Self { shape, strides, ..self })
    }

    /// Swaps the last two axes.
    pub fn transpose(mut self) -> Result<Self, Error> {
        if self.rank < 2 {
            return Err(Error::bad_shape(self.shape(), "has fewer than two axes"));
        }
        self.shape.swap(self.rank - 2, self.rank - 1);
        self.strides.swap(self.rank - 2, self.rank - 1);
        Ok(self)
    }

    /// Keeps a range of one axis.
    pub fn slice(mut self, axis: usize, range: Range<usize>) -> Result<Self, Error> {
        if self.shape().get(axis).is_none_or(|&size| range.start > range.end || range.end > size) {
            return Err(Error::bad_shape(self.shape(), format!("has no range {range:?} on axis {axis}")));
        }
        self.shape[axis] = range.len();
        let offset = self.offset.wrapping_add_signed(self.strides[axis].wrapping_mul(range.start as isize));
        Self::strided(self.data, offset, self.shape(), self.strides())
    }

    /// Runs one axis backwards.
    pub fn reverse(mut self, axis: usize) -> Result<Self, Error> {
        let Some(&size) = self.shape().get(axis) else {
            return Err(Error::bad_shape(self.shape(), format!("has no axis {axis}")));
        };
        self.offset = self.offset.wrapping_add_signed(self.strides[axis] * (size as isize - 1));
        self.strides[axis] = -self.strides[axis];
        Ok(self)
    }

    /// Repeats axes of length 1, and adds outer ones, as NumPy does.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self, Error> {
        count(shape)?;
        let fits = |(&from, &to): (&usize, &usize)| from == to || from == 1;
        if shape.len() < self.rank || !self.shape().iter().rev().zip(shape.iter().rev()).all(fits) {
            return Err(Error::mismatch(self.shape(), shape, "only axes of length 1 can be broadcast"));
        }
        let mut strides = [0; MAX_RANK];
        strides[shape.len() - self.rank..shape.len()].copy_from_slice(self.strides());
        Self::strided(self.data, self.offset, shape, &strides[..shape.len()])
    }
}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut view = f.debug_struct("View");
        view.field("shape", &self.shape())
            .field("strides", &self.strides())
            .field("offset", &self.offset)
            .finish()
    }
}

/// The number of elements. After this, no product of some of the axes overflows, even if another is zero.
pub(crate) fn count(shape: &[usize]) -> Result<usize, Error> {
    if shape.len() > MAX_RANK {
        return Err(Error::bad_shape(shape, format!("has more than {MAX_RANK} axes")));
    }
    let grow = |len: isize, &size: &usize| len.checked_mul(size.max(1).try_into().ok()?);
    shape.iter().try_fold(1, grow).ok_or(Error::TooLarge)?;
    Ok(shape.iter().product())
}
