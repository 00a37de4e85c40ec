//! Batched products of plain floats, tile by tile on faer.
#![allow(unsafe_code)]

use bytemuck::{Pod, cast_slice};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::context::{SharedOutput, carve};
use crate::formats::{Lanes, narrow};
use crate::view::{MAX_RANK, count};
use crate::{Context, Error, Isa, View};

/// The side of a tile. Tiles depend on the shapes alone, and so the results do not depend on the threads.
const TILE: usize = 256;
/// Fewer multiplications than this are not worth another thread's while.
const SHARE_FROM: usize = 128 << 10;

/// A type that [`Context::matmul_dense`] takes: `f32`, `f64`, [`f16`](struct@f16) or [`bf16`].
pub trait Element: Pod + Send + Sync + sealed::Tile {}

mod sealed {
    use super::{Isa, MatRef};

    pub trait Tile: Sized {
        /// The product of at most a tile's worth of rows and columns, in row-major order.
        fn product<'a>(isa: Isa, lhs: MatRef<Self>, rhs: MatRef<Self>, scratch: &'a mut [u8]) -> &'a [Self];
    }
}

macro_rules! elements {
    ($($type:ty = $product:ident),*) => {$(
        impl Element for $type {}
        impl sealed::Tile for $type {
            fn product<'a>(isa: Isa, lhs: MatRef<Self>, rhs: MatRef<Self>, scratch: &'a mut [u8]) -> &'a [Self] {
                $product(isa, lhs, rhs, scratch)
            }
        }
    )*};
}
elements!(f32 = native, f64 = native, f16 = widened, bf16 = widened);

fn native<'a, T: Pod + faer::traits::RealField>(
    _: Isa,
    lhs: MatRef<T>,
    rhs: MatRef<T>,
    mut scratch: &'a mut [u8],
) -> &'a [T] {
    let out = carve(&mut scratch, lhs.nrows() * rhs.ncols());
    let sums = MatMut::from_row_major_slice_mut(out, lhs.nrows(), rhs.ncols());
    matmul(sums, Accum::Replace, lhs, rhs, faer::traits::math_utils::one(), Par::Seq);
    out
}

fn widened<'a, T: Lanes>(isa: Isa, lhs: MatRef<T>, rhs: MatRef<T>, mut scratch: &'a mut [u8]) -> &'a [T]
where
    [T]: HalfFloatSliceExt,
{
    let len = lhs.nrows() * rhs.ncols();
    let [sums, left, right] = [len, TILE * TILE, TILE * TILE].map(|len| carve::<f32>(&mut scratch, len));
    for first in (0..lhs.ncols()).step_by(TILE) {
        let depth = TILE.min(lhs.ncols() - first);
        let (lhs, rhs) =
            (widen(isa, lhs.subcols(first, depth), left), widen(isa, rhs.subrows(first, depth), right));
        let sums = MatMut::from_row_major_slice_mut(sums, lhs.nrows(), rhs.ncols());
        matmul(sums, if first == 0 { Accum::Replace } else { Accum::Add }, lhs, rhs, 1.0, Par::Seq);
    }
    let out = carve::<T>(&mut scratch, len);
    narrow(isa, sums, out);
    out
}

fn widen<'a, T: Lanes>(isa: Isa, tile: MatRef<T>, buffer: &'a mut [f32]) -> MatRef<'a, f32> {
    if tile.row_stride() == 1 && tile.col_stride() != 1 {
        return widen(isa, tile.transpose(), buffer).transpose();
    }
    let buffer = &mut buffer[..tile.nrows() * tile.ncols()];
    for (row, out) in tile.row_iter().zip(buffer.chunks_exact_mut(tile.ncols())) {
        match row.try_as_row_major() {
            Some(row) => crate::decode::floats::<T>(isa, cast_slice(row.as_slice()), out),
            None => out.iter_mut().zip(row.iter()).for_each(|(out, &element)| *out = element.into()),
        }
    }
    MatRef::from_row_major_slice(buffer, tile.nrows(), tile.ncols())
}

impl Context {
    /// Multiplies `[.., M, K]` by `[.., K, N]`, giving `[.., M, N]`. Needs the `dense` feature.
    ///
    /// Batch axes are matched from the right, and one that is missing or of length 1 is broadcast. An axis of
    /// `lhs` may also be a multiple of that of `rhs`: consecutive matrices then share one, as query heads
    /// share keys. Half-precision sums are kept in `f32` and rounded once. Any strides are read in place.
    ///
    /// faer picks its own instructions, whatever the context's set. On x86-64 with AVX2 it allocates once in each
    /// thread, and elsewhere in each call with large tiles.
    pub fn matmul_dense<T: Element>(
        &mut self,
        lhs: View<T>,
        rhs: View<T>,
        out: &mut [T],
    ) -> Result<(), Error> {
        let (batch, [m, k, n]) = match_shapes(&lhs, &rhs)?;
        Error::check_output(count(&[count(&batch)?, m, n])?, out.len(), "elements")?;
        if out.is_empty() || k == 0 {
            out.fill(T::zeroed());
            return Ok(());
        }

        let (down, across) = (m.div_ceil(TILE), n.div_ceil(TILE));
        let (tiles, out) = (out.len() / (m * n) * down * across, SharedOutput::new(out));
        self.pool.share(tiles, SHARE_FROM / m.min(TILE) / n.min(TILE) / k, &|tiles, scratch| {
            for tile in tiles {
                let (index, row, column) =
                    (tile / across / down, tile / across % down * TILE, tile % across * TILE);
                let lhs = matrix(&lhs, &batch, index).subrows(row, TILE.min(m - row));
                let rhs = matrix(&rhs, &batch, index).subcols(column, TILE.min(n - column));
                for (offset, sums) in
                    T::product(self.isa, lhs, rhs, scratch).chunks_exact(rhs.ncols()).enumerate()
                {
                    // SAFETY: tiles do not overlap, and each is given to one thread.
                    unsafe { out.part((index * m + row + offset) * n + column, sums.len()) }
                        .copy_from_slice(sums);
                }
            }
        })
    }
}

impl<T: Element> View<'_, T> {
    /// The shape that [`Context::matmul_dense`] gives for this times `rhs`.
    pub fn product_shape(&self, rhs: &View<T>) -> Result<Vec<usize>, Error> {
        let ((batch, [m, _, n]), rank) =
            (match_shapes(self, rhs)?, self.shape().len().max(rhs.shape().len()));
        Ok(batch[..rank - 2].iter().rev().copied().chain([m, n]).collect())
    }
}

/// The result's batch axes, innermost first, and `[M, K, N]`.
fn match_shapes<T>(lhs: &View<T>, rhs: &View<T>) -> Result<([usize; MAX_RANK - 2], [usize; 3]), Error> {
    let mismatch = |rule| Error::mismatch(lhs.shape(), rhs.shape(), rule);
    let sides = match (lhs.shape(), rhs.shape()) {
        (&[.., m, k], &[.., depth, n]) if k == depth => [m, k, n],
        _ => return Err(mismatch("a product needs [.., M, K] and [.., K, N]")),
    };
    let mut batch = [1; MAX_RANK - 2];
    for ((len, (left, _)), (right, _)) in batch.iter_mut().zip(batch_axes(lhs)).zip(batch_axes(rhs)) {
        *len = if left == 1 { right } else { left };
        if !len.is_multiple_of(right) {
            return Err(mismatch("a batch axis on the left must be 1, or a multiple of that on the right"));
        }
    }
    Ok((batch, sides))
}

/// The lengths and strides of the batch axes, innermost first, and then of as many missing ones as are asked for.
fn batch_axes<T>(view: &View<T>) -> impl Iterator<Item = (usize, isize)> {
    let axes = view.shape().iter().copied().zip(view.strides().iter().copied());
    axes.rev().skip(2).chain(std::iter::repeat((1, 0)))
}

/// The matrix of a view, which is not empty, that goes into result number `index`.
fn matrix<'a, T>(view: &View<'a, T>, batch: &[usize], mut index: usize) -> MatRef<'a, T> {
    let mut offset = 0;
    for (&results, (len, stride)) in batch.iter().zip(batch_axes(view)) {
        offset += (index % results / (results / len)) as isize * stride;
        index /= results;
    }
    let (shape, strides, last) = (view.shape(), view.strides(), view.shape().len() - 1);
    // SAFETY: each batch index is below its axis's length, and every index of a view leads into its data,
    // which is borrowed for `'a`.
    unsafe {
        MatRef::from_raw_parts(
            view.as_ptr().offset(offset),
            shape[last - 1],
            shape[last],
            strides[last - 1],
            strides[last],
        )
    }
}
