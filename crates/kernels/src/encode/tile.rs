//! The encoding loop. It works on tiles, in which each SIMD lane holds one whole block.
//!
//! A search is then the scalar method with vectors for numbers. It needs no horizontal sums, and each
//! lane adds in scalar order, so the bytes do not depend on the number of lanes.

use std::marker::PhantomData;

use super::feedback::Grid;
use super::{Importance, Job, Packer, Source};
use crate::layout::Layout;
use crate::simd::{F32s, Kernel, MAX_LANES, Simd};
use crate::{Error, Format, Isa};

/// `LANES` blocks of `G` groups of `N` weights. The fields are those of [`Layout`]'s formula.
pub(crate) struct Tile<S: Simd, const N: usize, const G: usize> {
    pub s: S,
    pub x: [[F32s<S>; N]; G],
    pub has_importance: bool,
    /// Starts as the importance, if there is any; a search turns it into the weight of each error.
    pub weights: [[F32s<S>; N]; G],
    /// The mean square of each block's row. Set for one-group formats that have importance.
    pub row_mean_square: F32s<S>,
    pub d: F32s<S>,
    /// The minimum of a one-group block, or the factor by which `mins` are subtracted.
    pub min: F32s<S>,
    pub scales: [F32s<S>; G],
    pub mins: [F32s<S>; G],
    /// The codes as they are stored. Packing drops any fraction.
    pub codes: [[F32s<S>; N]; G],
}

impl<S: Simd, const N: usize, const G: usize> Tile<S, N, G> {
    #[inline(always)]
    pub(super) fn new(s: S) -> Self {
        let zero = F32s::splat(s, 0.0);
        Self {
            s,
            x: [[zero; N]; G],
            has_importance: false,
            weights: [[zero; N]; G],
            row_mean_square: zero,
            d: zero,
            min: zero,
            scales: [zero; G],
            mins: [zero; G],
            codes: [[zero; N]; G],
        }
    }

    /// Takes `count` blocks from value `first` on, if they are below a format's limit.
    #[inline(always)]
    pub(super) fn load(
        &mut self,
        source: Source,
        importance: Option<&Importance>,
        first: usize,
        count: usize,
        (format, limit): (Format, f32),
    ) -> Result<(), Error> {
        let values = first..first + count * N * G;
        if !source.slice(values.clone()).transpose_into(
            self.s,
            N * G,
            count,
            limit,
            self.x.as_flattened_mut(),
        ) {
            return Err(source.blame(format, limit, values));
        }
        self.has_importance = importance.is_some();
        if let Some(importance) = importance {
            let columns = Source::of(importance.of(first, values.len()));
            columns.transpose_into(self.s, N * G, count, f32::INFINITY, self.weights.as_flattened_mut());
        }
        Ok(())
    }
}

pub(crate) fn blocks<B: Layout<N, G>, const N: usize, const G: usize>(
    isa: Isa,
    job: Job,
) -> Result<(), Error> {
    isa.run(Blocks::<B, N, G>(job, PhantomData))
}

struct Blocks<'a, B, const N: usize, const G: usize>(Job<'a>, PhantomData<B>);

impl<B: Layout<N, G>, const N: usize, const G: usize> Kernel for Blocks<'_, B, N, G> {
    type Output = Result<(), Error>;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) -> Self::Output {
        let Job { source, search, importance, feedback, out } = self.0;
        let mut tile = Tile::new(s);
        let mut rows = RowMeanSquares { first_row: usize::MAX, values: [0.0; MAX_LANES] };
        let block_len = N * G;

        for (index, blocks) in bytemuck::cast_slice_mut::<u8, B>(out).chunks_mut(S::LANES).enumerate() {
            let (first, count) = (index * S::LANES * block_len, blocks.len());
            tile.load(source, importance, first, count, (B::FORMAT, B::LIMIT))?;
            if G == 1
                && B::USES_IMPORTANCE
                && let Some(importance) = importance
            {
                tile.row_mean_square =
                    rows.of_blocks::<S, B, N, G>(s, source, importance.row_len, first, count)?;
            }
            B::search(&mut tile, search);
            if const { B::TAKES_FEEDBACK }
                && let Some(feedback) = feedback
            {
                feedback.settle(&mut tile, const { grid::<B, N, G>() });
            }

            let mut packer = Packer::new(s, blocks);
            B::pack_codes(&tile, &mut packer);
            B::pack_scales(&tile, search, &mut packer);
            if let Some(lane) = packer.first_overflow() {
                let start = first + lane * block_len;
                return Err(source.blame(B::FORMAT, B::LIMIT, start..start + block_len));
            }
        }
        Ok(())
    }
}

const fn grid<B: Layout<N, G>, const N: usize, const G: usize>() -> Grid {
    let zero = B::ZERO as f32;
    let codes =
        if B::BITS == 8 { (-127.0, 127.0, 0.0) } else { (-zero, ((1 << B::BITS) - 1) as f32 - zero, zero) };
    Grid { codes, is_curved: B::VALUES.is_some(), is_affine: B::AFFINE, scale: B::SCALE_BOUND }
}

/// The mean squares of `LANES` rows, which are summed together: alone, a row's sum would be one long
/// chain of dependent additions.
struct RowMeanSquares {
    first_row: usize,
    values: [f32; MAX_LANES],
}

impl RowMeanSquares {
    /// The mean square of the row of each of `count` blocks, from value `first` on.
    #[inline(always)]
    fn of_blocks<S: Simd, B: Layout<N, G>, const N: usize, const G: usize>(
        &mut self,
        s: S,
        source: Source,
        row_len: usize,
        first: usize,
        count: usize,
    ) -> Result<F32s<S>, Error> {
        let (mut row, mut column) = (first / row_len, first % row_len);
        let mut lanes = [0.0f32; MAX_LANES];
        for lane in &mut lanes[..count] {
            if !(self.first_row..self.first_row.saturating_add(S::LANES)).contains(&row) {
                self.sum_rows::<S, B, N, G>(s, source, row_len, row)?;
            }
            *lane = self.values[row - self.first_row];
            (row, column) = if column + N < row_len { (row, column + N) } else { (row + 1, 0) };
        }
        Ok(F32s::load(s, bytemuck::bytes_of(&lanes)))
    }

    #[inline(always)]
    fn sum_rows<S: Simd, B: Layout<N, G>, const N: usize, const G: usize>(
        &mut self,
        s: S,
        source: Source,
        row_len: usize,
        first_row: usize,
    ) -> Result<(), Error> {
        let count = (source.len() / row_len - first_row).min(S::LANES);
        let (mut sum, mut x) = (F32s::splat(s, 0.0), [F32s::splat(s, 0.0); N]);
        for first in (first_row * row_len..).step_by(N).take(row_len / N) {
            if !source.slice(first..source.len()).transpose_into(s, row_len, count, B::LIMIT, &mut x) {
                return Err(source.blame(B::FORMAT, B::LIMIT, first..first + N));
            }
            for x in x {
                sum += x * x;
            }
        }
        (sum / row_len as f32).store(bytemuck::bytes_of_mut(&mut self.values));
        self.first_row = first_row;
        Ok(())
    }
}
