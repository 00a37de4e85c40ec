//! Weights that are plain floats. For a few tokens, lanes run along the rows, which saves transposing them.

use std::hint::black_box;

use bytemuck::cast_slice;

use super::panels::{Ahead, PREFETCH, Rows};
use super::tile::{FEW, Strip};
use super::{PANELS, SPAN};
use crate::formats::Lanes;
use crate::simd::{F32s, Fma, MAX_LANES, Simd};

/// Writes a span of some rows as panel number `panel` of `weights`, which has a whole number of squares.
pub(super) fn widen<S: Simd, T: Lanes>(
    s: S,
    rows: Rows,
    ahead: Ahead,
    weights: &mut [Strip<S>],
    panel: usize,
) {
    s.enter(
        #[inline(always)]
        move || {
            for (index, weights) in weights.chunks_exact_mut(S::LANES).enumerate() {
                ahead.fetch(index, S::LANES * S::LANES * size_of::<T>());
                let bytes = &rows.bytes[index * S::LANES * size_of::<T>()..];
                let mut square = [F32s::splat(s, 0.0).1; MAX_LANES];
                for row in 0..S::LANES {
                    square[row] = T::load(s, &bytes[row * rows.stride..]).1;
                }
                s.transpose(&mut square);
                for column in 0..S::LANES {
                    weights[column][panel % PANELS] = square[column];
                }
            }
        },
    );
}

/// The product of one row and one token, whose spans start `stride` values apart.
pub(super) fn one_by_one<F: Fma, W: Lanes>(f: F, row: &[u8], token: &[f32], stride: usize) -> f32 {
    f.enter(
        #[inline(always)]
        move || along::<F, W, 1, 1, 4>(f, [row], [token], stride)[0][0],
    )
}

/// For each of a few tokens, its products with a few rows. What follows each row is fetched.
pub(super) fn few_by_few<F: Fma, W: Lanes>(
    f: F,
    rows: [&[u8]; FEW],
    tokens: [&[f32]; FEW],
    stride: usize,
) -> [[f32; FEW]; FEW] {
    f.enter(
        #[inline(always)]
        move || {
            if const { F::Simd::REGISTERS >= 32 } {
                return along::<F, W, FEW, FEW, 1>(f, rows, tokens, stride);
            }
            let mut products = [[0.0; FEW]; FEW];
            for (pair, &rows) in rows.as_chunks().0.iter().enumerate() {
                for (products, found) in
                    products.iter_mut().zip(along::<F, W, 2, FEW, 1>(f, rows, tokens, stride))
                {
                    products.as_chunks_mut().0[pair] = found;
                }
            }
            products
        },
    )
}

/// `R` rows by `T` tokens, with `C` sums for each product to hide the latency of adding.
#[inline(always)]
fn along<F: Fma, W: Lanes, const R: usize, const T: usize, const C: usize>(
    f: F,
    rows: [&[u8]; R],
    tokens: [&[f32]; T],
    stride: usize,
) -> [[f32; R]; T] {
    let (s, size, run) = (f.simd(), size_of::<W>(), C * F::Simd::LANES);
    let (zero, columns) = (F32s::splat(s, 0.0), rows[0].len() / size);
    let (whole, mut totals) = (columns - columns % run, [zero.1; MAX_LANES]);
    if whole < columns {
        let rows = rows.map(|row| padded::<u8, { 16 * MAX_LANES }>(&row[whole * size..]));
        let tokens = tokens.map(|token| {
            padded::<f32, { 4 * MAX_LANES }>(
                &token[whole / SPAN * stride + whole % SPAN..][..columns - whole],
            )
        });
        let mut sums = [[[zero; R]; T]; C];
        accumulate::<F, W, R, T, C>(
            f,
            rows.each_ref().map(|row| &row[..]),
            tokens.each_ref().map(|token| &token[..]),
            &mut sums,
        );
        add_sums(&sums, &mut totals);
    }
    for span in 0..whole.div_ceil(SPAN) {
        let len = SPAN.min(whole - span * SPAN);
        let rows = skip(rows, span * SPAN * size, len * size);
        let (tokens, mut sums) = (skip(tokens, span * stride, len), [[[zero; R]; T]; C]);
        for step in 0..len / run {
            for row in rows {
                Ahead(row.as_ptr().wrapping_add(PREFETCH / R)).fetch(step, run * size);
            }
            accumulate::<F, W, R, T, C>(
                f,
                skip(rows, step * run * size, run * size),
                skip(tokens, step * run, run),
                &mut sums,
            );
        }
        // The totals stay in memory, so that the sums have the registers.
        add_sums(&sums, if R * T > 1 { black_box(&mut totals) } else { &mut totals });
    }
    let mut products = [[0.0; R]; T];
    for (products, totals) in products.as_flattened_mut().iter_mut().zip(totals) {
        *products = F32s(s, totals).sum();
    }
    products
}

#[inline(always)]
fn add_sums<S: Simd, const R: usize, const T: usize, const C: usize>(
    sums: &[[[F32s<S>; R]; T]; C],
    totals: &mut [S::Floats; MAX_LANES],
) {
    for (index, total) in totals[..R * T].iter_mut().enumerate() {
        let mut sum = sums[0][index / R][index % R];
        for chain in &sums[1..] {
            sum += chain[index / R][index % R];
        }
        *total = (sum + F32s(sum.0, *total)).1;
    }
}

#[inline(always)]
fn accumulate<F: Fma, W: Lanes, const R: usize, const T: usize, const C: usize>(
    f: F,
    rows: [&[u8]; R],
    tokens: [&[f32]; T],
    sums: &mut [[[F32s<F::Simd>; R]; T]; C],
) {
    for (chain, sums) in sums.iter_mut().enumerate() {
        let first = chain * F::Simd::LANES;
        for t in 0..T {
            let values = F32s::load(f.simd(), cast_slice(&tokens[t][first..]));
            for r in 0..R {
                sums[t][r].1 =
                    f.fma(W::load(f.simd(), &rows[r][first * size_of::<W>()..]).1, values.1, sums[t][r].1);
            }
        }
    }
}

#[inline(always)]
fn skip<I, const N: usize>(mut slices: [&[I]; N], first: usize, len: usize) -> [&[I]; N] {
    for slice in &mut slices {
        *slice = &slice[first..first + len];
    }
    slices
}

fn padded<I: Copy + Default, const N: usize>(items: &[I]) -> [I; N] {
    let mut padded = [I::default(); N];
    padded[..items.len()].copy_from_slice(items);
    padded
}
