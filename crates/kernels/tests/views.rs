//! Views, their copies and their dense products against the oracle.

mod common;

use std::fmt::Debug;

use blockquant::{Context, Element, View, bf16, f16};
use blockquant_reference::{self as oracle, Tensor};
use bytemuck::Pod;
use common::inputs::Random;
use common::products::contexts;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn shuffled(random: &mut Random, rank: usize) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..rank);
    (1..rank).for_each(|axis| axes.swap(axis, random.below(axis + 1)));
    axes
}

fn copied<T: Pod + Send + Sync>(context: &mut Context, view: View<T>) -> Vec<T> {
    let mut out = vec![T::zeroed(); view.len()];
    context.copy(view, &mut out).unwrap();
    out
}

/// The oracle permutes positions, and elements of each size must follow them.
fn check_permutation(shape: &[usize], axes: &[usize]) {
    fn follow<T: Pod + Send + Sync + PartialEq>(
        shape: &[usize],
        axes: &[usize],
        positions: &[u32],
        make: fn(u64) -> T,
    ) {
        let data = Vec::from_iter((0..positions.len()).map(|position| make(Random(position as u64).bits())));
        let expected = Vec::from_iter(positions.iter().map(|&position| data[position as usize]));
        for mut context in contexts(3) {
            let found = copied(&mut context, View::new(&data, shape).unwrap().permute(axes).unwrap());
            assert!(found == expected, "{shape:?} by {axes:?}, {} bytes each, {context:?}", size_of::<T>());
        }
    }
    let positions = Tensor::new(shape, (0..shape.iter().product::<usize>() as u32).collect()).unwrap();
    let positions = oracle::permute(&positions, axes).unwrap().into_data();
    follow(shape, axes, &positions, |bits| bits as u8);
    follow(shape, axes, &positions, |bits| bits as u16);
    follow(shape, axes, &positions, |bits| bits as u32);
    follow(shape, axes, &positions, |bits| bits);
    follow(shape, axes, &positions, |bits| [bits as u8, (bits >> 8) as u8, (bits >> 16) as u8]);
}

/// `shape` over `data` in some order of axes, some of them backwards.
fn scrambled<'a, T>(data: &'a [T], shape: &[usize], random: &mut Random) -> View<'a, T> {
    let axes = shuffled(random, shape.len());
    let mut stored = shape.to_vec();
    axes.iter().zip(shape).for_each(|(&axis, &len)| stored[axis] = len);
    let view = View::new(data, &stored).unwrap().permute(&axes).unwrap();
    (0..shape.len())
        .fold(view, |view, axis| if random.below(5) == 0 { view.reverse(axis).unwrap() } else { view })
}

/// `summed_in` and `stored_in` are the bits of precision of the sums and of the results.
fn check_dense<T>(
    batch: &[[usize; 2]],
    [m, k, n]: [usize; 3],
    seed: u64,
    make: fn(f32) -> T,
    [summed_in, stored_in]: [i32; 2],
) where
    T: Element + oracle::Float + Into<f64> + Debug + PartialEq,
{
    let (random, context) = (&mut Random(seed), &mut Context::new());
    let shape =
        |side: usize, matrix: [usize; 2]| Vec::from_iter(batch.iter().map(|axis| axis[side]).chain(matrix));
    let shapes = [shape(0, [m, k]), shape(1, [k, n])];
    let data = shapes
        .each_ref()
        .map(|shape| Vec::from_iter((0..shape.iter().product()).map(|_: usize| make(random.bell()))));
    let views = [0, 1].map(|side| scrambled(&data[side], &shapes[side], random));

    // The oracle needs every repeated matrix spelled out.
    let results = Vec::from_iter(batch.iter().map(|&[left, right]| if left == 1 { right } else { left }));
    let [lhs, rhs] = views.map(|view| {
        let (mut values, mut shape) = (copied(context, view), view.shape().to_vec());
        for (axis, &len) in results.iter().enumerate() {
            let (inner, times) =
                (shape[axis + 1..].iter().product::<usize>().max(1), len / shape[axis].max(1));
            (values, shape[axis]) = (values.chunks(inner).flat_map(|part| part.repeat(times)).collect(), len);
        }
        Tensor::new(&shape, values).unwrap()
    });
    let audit = oracle::audit_matmul(&lhs, &rhs).unwrap();

    let product = |mut context: Context| {
        let mut out = vec![make(9.0); audit.product.data().len()];
        context.matmul_dense(views[0], views[1], &mut out).unwrap();
        out
    };
    let alone = product(Context::new());
    assert!(contexts(3).all(|context| product(context) == alone));
    for ((&found, exact), magnitude) in alone.iter().zip(audit.product.data()).zip(audit.magnitude.data()) {
        // The audit's own sum has as much error as one in `f64`, and `f16` has subnormals below 2⁻¹⁴.
        let bound = 2.0 * k as f64 * magnitude / 2f64.powi(summed_in)
            + exact.abs().max(6.2e-5) / 2f64.powi(stored_in);
        assert!((found.into() - exact).abs() <= bound, "{views:?}: {found:?}, not {exact}");
    }
}

fn check_dense_types(batch: &[[usize; 2]], sizes: [usize; 3], seed: u64) {
    check_dense(batch, sizes, seed, |value| value, [24, 24]);
    check_dense(batch, sizes, seed, f64::from, [53, 53]);
    check_dense(batch, sizes, seed, f16::from_f32, [24, 11]);
    check_dense(batch, sizes, seed, bf16::from_f32, [24, 8]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(150) })]

    #[test]
    fn any_permutation_is_the_oracles(rank in 1..=8usize, seed: u64) {
        let random = &mut Random(seed);
        let longest = [0, 3000, 200, 40, 14, 8, 6, 5, 4][rank];
        let shape = Vec::from_iter((0..rank).map(|_| random.below(longest) + usize::from(random.below(20) > 0)));
        check_permutation(&shape, &shuffled(random, rank));
    }

    #[test]
    fn any_strides_are_followed_or_refused(axes in prop::collection::vec((0..20usize, -30..30isize), 0..4), offset in 0..1000usize) {
        let (data, (shape, strides)): (Vec<u32>, (Vec<_>, Vec<_>)) = ((0..1000).collect(), axes.iter().copied().unzip());
        let places = axes.iter().fold(vec![offset as isize], |outer, &(len, stride)| {
            outer.iter().flat_map(|start| (0..len as isize).map(move |index| start + index * stride)).collect()
        });
        let view = View::strided(&data, offset, &shape, &strides);
        prop_assert_eq!(view.is_ok(), places.iter().all(|place| (0..1000).contains(place)));
        if let Ok(view) = view {
            let expected = Vec::from_iter(places.iter().map(|&place| place as u32));
            prop_assert!(view.as_slice().is_none_or(|elements| elements == expected));
            prop_assert_eq!(copied(&mut Context::new(), view), expected);
        }
    }

    #[test]
    fn any_dense_product_is_near_the_oracles(
        batch in prop::collection::vec(prop::sample::select(&[[2, 2], [1, 3], [3, 1], [4, 2], [1, 1], [2, 2], [6, 2], [0, 0]]), 0..3),
        sizes in [0..20usize, 0..40, 0..20],
        seed: u64,
    ) {
        check_dense_types(&batch, sizes, seed);
    }
}

#[test]
fn copies_of_many_tiles_are_the_oracles() {
    check_permutation(&[515, 700], &[1, 0]);
    check_permutation(&[3, 130, 5, 70], &[2, 0, 3, 1]);
    check_permutation(&[3, 130, 5, 70], &[0, 2, 1, 3]);
    check_permutation(&[50_000, 3], &[1, 0]);
    check_permutation(&[3, 50_000], &[1, 0]);
    check_permutation(&[3001, 7, 4], &[0, 2, 1]);
    check_permutation(&[70, 301, 5], &[2, 1, 0]);
    check_permutation(&[35, 9, 67], &[1, 2, 0]);
    // Inner rows of each size that has its own way to move.
    for len in [2, 3, 7, 13, 29, 61, 200, 1100] {
        check_permutation(&[11, 9000 / len, len], &[1, 0, 2]);
    }
}

#[test]
fn outputs_that_go_past_the_caches_are_right() {
    let (rows, columns) = (2051, 2049);
    let data =
        Tensor::new(&[rows, columns], (0..rows * columns).map(|index| index as f32).collect()).unwrap();
    let (view, mut context) =
        (View::new(data.data(), data.shape()).unwrap(), Context::with_threads(2).unwrap());
    assert!(
        copied(&mut context, view.transpose().unwrap()) == oracle::transpose_2d(&data).unwrap().into_data()
    );
    let expected = Vec::from_iter(data.data().chunks(columns).rev().flatten().copied());
    assert!(copied(&mut context, view.reverse(0).unwrap()) == expected);
}

#[test]
fn dense_products_of_many_tiles_are_right() {
    check_dense_types(&[[2, 1]], [260, 30, 270], 1);
    check_dense_types(&[], [5, 600, 7], 2);
    for seed in 0..4 {
        check_dense_types(&[], [2, 70, 1100], seed);
        check_dense_types(&[], [70, 2100, 1], seed);
    }
    // Some of these layouts let the matrices that share one be joined.
    for seed in 0..40 {
        check_dense_types(&[[3, 1], [4, 1 + seed as usize % 2]], [1 + seed as usize % 3, 5, 6], seed);
    }
}

#[test]
fn dense_operands_may_repeat_their_rows_or_columns() {
    let (values, mut out) = (Vec::from_iter((0..100).map(|index| index as f32)), vec![0.0; 100 * 100]);
    let rows = View::new(&values, &[1, 100]).unwrap().broadcast(&[100, 100]).unwrap();
    Context::new().matmul_dense(rows, rows.transpose().unwrap(), &mut out).unwrap();
    assert!(out.iter().all(|&sum| sum == 328_350.0));
    Context::new().matmul_dense(rows.transpose().unwrap(), rows, &mut out).unwrap();
    assert!(out.iter().enumerate().all(|(index, &sum)| sum == (100 * (index / 100) * (index % 100)) as f32));
}

#[test]
fn views_are_sliced_reversed_and_broadcast() {
    let (view, context) = (View::new(&[1, 2, 3, 4, 5, 6u8], &[2, 3]).unwrap(), &mut Context::new());
    assert_eq!(copied(context, view.slice(1, 1..3).unwrap().reverse(0).unwrap()), [5, 6, 2, 3]);
    assert_eq!(
        copied(context, view.slice(1, 2..3).unwrap().broadcast(&[2, 2, 2]).unwrap()),
        [3, 3, 6, 6, 3, 3, 6, 6]
    );
    assert_eq!(view.slice(0, 1..2).unwrap().as_slice(), Some(&[4, 5, 6][..]));
    assert!(view.reverse(1).unwrap().slice(1, 3..3).unwrap().is_empty());
}

#[test]
fn bad_shapes_are_named() {
    let (data, mut context) = ([0f32; 24], Context::new());
    let view = |shape: &[usize]| View::new(&data, shape).unwrap();
    let cases = [
        (View::new(&data, &[5, 5]).map(drop), "[5, 5] has 25 elements, but the data has 24"),
        (View::new(&data, &[1; 9]).map(drop), "more than 8 axes"),
        (View::new(&data, &[usize::MAX, 0, 2]).map(drop), "too large"),
        (
            View::strided(&data, 0, &[3, 3], &[isize::MAX, isize::MIN]).map(drop),
            "reaches outside the 24 elements",
        ),
        (View::strided(&data, 0, &[3, 3], &[1]).map(drop), "needs 2 strides"),
        (view(&[4, 6]).permute(&[0, 0]).map(drop), "[4, 6] needs each of its axes once, not [0, 0]"),
        (view(&[24]).transpose().map(drop), "fewer than two axes"),
        (view(&[4, 6]).slice(0, 2..5).map(drop), "no range 2..5 on axis 0"),
        (view(&[4, 6]).reverse(2).map(drop), "no axis 2"),
        (view(&[4, 6]).broadcast(&[8, 6]).map(drop), "[4, 6] and [8, 6]"),
        (context.copy(view(&[24]), &mut [0.0; 3]), "room for 3 elements"),
        (context.matmul_dense(view(&[4, 6]), view(&[4, 6]), &mut []), "[4, 6] and [4, 6]"),
        (context.matmul_dense(view(&[24]), view(&[24, 1]), &mut []), "[24] and [24, 1]"),
        (context.matmul_dense(view(&[3, 2, 4]), view(&[2, 4, 3]), &mut []), "[3, 2, 4] and [2, 4, 3]"),
        (context.matmul_dense(view(&[4, 6]), view(&[2, 6, 2]), &mut []), "the result has 16"),
    ];
    for (result, expected) in cases {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
