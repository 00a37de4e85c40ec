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

/// The side of a tile. Tiles depend only on shapes and strides, and so the results do not depend on the threads.
const TILE: usize = 256;
/// With at most this many rows or columns on one side, a product waits for the other side's memory.
const THIN: usize = 16;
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
    let deepest = TILE * TILE / lhs.nrows().max(rhs.ncols());
    for first in (0..lhs.ncols()).step_by(deepest) {
        let depth = deepest.min(lhs.ncols() - first);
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
    if runs_down(tile) {
        return widen(isa, tile.transpose(), buffer).transpose();
    }
    let (rows, columns) = tile.shape();
    let (buffer, is_one_run) =
        (&mut buffer[..rows * columns], tile.row_stride() == columns as isize || rows == 1);
    if is_one_run && (tile.col_stride() == 1 || columns == 1) {
        // SAFETY: with these strides, the tile's elements are just those from its first on.
        let elements = unsafe { std::slice::from_raw_parts(tile.as_ptr(), buffer.len()) };
        crate::decode::floats::<T>(isa, cast_slice(elements), buffer);
    } else {
        for (row, out) in tile.row_iter().zip(buffer.chunks_exact_mut(columns)) {
            match row.try_as_row_major() {
                Some(row) => crate::decode::floats::<T>(isa, cast_slice(row.as_slice()), out),
                None => out.iter_mut().zip(row.iter()).for_each(|(out, &element)| *out = element.into()),
            }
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

        let (rows, row_stride) = joined_rows(&lhs, &rhs, &batch);
        let left = |index: usize| matrix(&lhs, &batch, index * (rows / m), Some((rows, row_stride)));
        let right = |index: usize| matrix(&rhs, &batch, index * (rows / m), None);
        let count = out.len() / (rows * n);
        let (height, width) = (side(left(0), n, count), side(right(0).transpose(), rows, count));
        let (down, across, out) = (rows.div_ceil(height), n.div_ceil(width), SharedOutput::new(out));
        self.pool.share(count * down * across, SHARE_FROM / height / width / k, &|tiles, scratch| {
            for tile in tiles {
                let (index, row, column) =
                    (tile / across / down, tile / across % down * height, tile % across * width);
                let lhs = left(index).subrows(row, height.min(rows - row));
                let rhs = right(index).subcols(column, width.min(n - column));
                let sums = T::product(self.isa, lhs, rhs, scratch);
                let run = if across == 1 { sums.len() } else { rhs.ncols() };
                for (offset, sums) in sums.chunks_exact(run).enumerate() {
                    // SAFETY: tiles do not overlap, and each is given to one thread.
                    unsafe { out.part((index * rows + row + offset) * n + column, run) }
                        .copy_from_slice(sums);
                }
            }
        })
    }
}

/// Whether a matrix lies column by column.
fn runs_down<T>(matrix: MatRef<T>) -> bool {
    matrix.row_stride() == 1 && matrix.col_stride() != 1
}

/// How many of an operand's rows a tile takes, when each of `count` products has `others` on its other side.
fn side<T>(operand: MatRef<T>, others: usize, count: usize) -> usize {
    let len = operand.nrows();
    let most = match others {
        // Long runs of memory, in whichever direction they go.
        ..=THIN if runs_down(operand) => 4 * TILE,
        ..=THIN if operand.ncols() > TILE => 2 * THIN,
        _ if count * len.div_ceil(TILE) * others.div_ceil(TILE) < 2 => TILE / 2,
        _ => TILE,
    };
    len.div_ceil(len.div_ceil(most)).next_multiple_of(THIN).min(len)
}

/// Consecutive matrices that meet the same one of `rhs` are multiplied as one, as far as their rows are evenly apart.
/// Returns how many rows that has, and their stride.
fn joined_rows<T>(lhs: &View<T>, rhs: &View<T>, batch: &[usize]) -> (usize, isize) {
    let axis = lhs.shape().len() - 2;
    let (mut rows, mut stride) = (lhs.shape()[axis], lhs.strides()[axis]);
    for ((&results, (_, left)), (shared, _)) in batch.iter().zip(batch_axes(lhs)).zip(batch_axes(rhs)) {
        if results > shared && (rows == 1 || stride.checked_mul(rows as isize) == Some(left)) {
            (rows, stride) = (rows * (results / shared), if rows == 1 { left } else { stride });
        } else if results > 1 {
            break;
        }
        if shared > 1 {
            break;
        }
    }
    (rows, stride)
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

/// The matrix of a view, which is not empty, that goes into result number `index`. With the view's [`joined_rows`],
/// `index` must be the first of those that are joined.
fn matrix<'a, T>(
    view: &View<'a, T>,
    batch: &[usize],
    mut index: usize,
    joined: Option<(usize, isize)>,
) -> MatRef<'a, T> {
    let mut offset = 0;
    for (&results, (len, stride)) in batch.iter().zip(batch_axes(view)).filter(|(results, _)| **results > 1) {
        offset += (index % results / (results / len)) as isize * stride;
        index /= results;
    }
    let (shape, strides, last) = (view.shape(), view.strides(), view.shape().len() - 1);
    let (rows, row_stride) = joined.unwrap_or((shape[last - 1], strides[last - 1]));
    // SAFETY: each batch index is below its axis's length, joined rows are those of the next matrices, and every index
    // of a view leads into its data, which is borrowed for `'a`.
    unsafe {
        MatRef::from_raw_parts(view.as_ptr().offset(offset), rows, shape[last], row_stride, strides[last])
    }
}
