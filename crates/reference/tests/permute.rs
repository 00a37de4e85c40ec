//! Transposes and permutations.

mod common;

use blockquant_reference::{permute, transpose_2d, transpose_last_two};
use common::inputs::Random;
use common::tensor;
use half::f16;

#[test]
fn a_transpose_turns_rows_into_columns() {
    let x = tensor(&[2, 3], &[1., 2., 3., 4., 5., 6.]);
    let expected = tensor(&[3, 2], &[1., 4., 2., 5., 3., 6.]);
    assert_eq!(transpose_2d::<f32>(&x).unwrap(), expected);
    assert_eq!(transpose_last_two(&x).unwrap(), expected);
}

#[test]
fn batches_stay_in_place() {
    let x = tensor(&[2, 2, 3], &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].map(f64::from));
    let expected = tensor(&[2, 3, 2], &[0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11].map(f64::from));
    assert_eq!(transpose_last_two(&x).unwrap(), expected);
}

#[test]
fn a_transpose_keeps_signalling_nans_and_negative_zero() {
    let x = tensor(&[2, 2], &[0x7c01, 0x8000, 0xfd55, 0x0001].map(f16::from_bits));
    let bits = Vec::from_iter(transpose_2d(&x).unwrap().into_data().into_iter().map(f16::to_bits));
    assert_eq!(bits, [0x7c01, 0xfd55, 0x8000, 0x0001]);
}

#[test]
fn axes_name_where_each_axis_comes_from() {
    let x = tensor(&[2, 2, 3], &Vec::from_iter(0u32..12));
    assert_eq!(permute(&x, &[2, 0, 1]).unwrap(), tensor(&[3, 2, 2], &[0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]));
}

#[test]
fn the_inverse_permutation_restores_every_rank() {
    let random = &mut Random(1);
    for rank in (1..=8).cycle().take(80) {
        let shape = Vec::from_iter((0..rank).map(|_| 1 + random.below(3)));
        let x = tensor(&shape, &Vec::from_iter(0..shape.iter().product::<usize>()));
        let (mut axes, mut inverse) = (Vec::from_iter(0..rank), Vec::from_iter(0..rank));
        axes.sort_by_cached_key(|_| random.bits());
        inverse.sort_by_key(|&axis| axes[axis]);
        assert_eq!(permute(&permute(&x, &axes).unwrap(), &inverse).unwrap(), x, "{shape:?} {axes:?}");
    }
}
