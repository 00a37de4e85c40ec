//! Products whose answers can be checked on paper.

mod common;

use std::fmt::Debug;

use blockquant_reference::{
    Float, Format, Tensor, audit_matmul, audit_qmatmul, eval_qmatmul, matmul, matmul_2d, matmul_f32_bf16,
};
use common::tensor;
use half::{bf16, f16};

fn dot<T: Float>(a: &[T], b: &[T]) -> f64 {
    matmul(&tensor(&[1, a.len()], a), &tensor(&[b.len(), 1], b)).unwrap().data()[0].into()
}

fn check_small_product<T: Float + From<i8> + PartialEq + Debug>() {
    let a = tensor(&[2, 3], &[1, 2, 3, 4, -5, 6].map(T::from));
    let b = tensor(&[3, 4], &[1, 0, 2, -1, 0, 1, 3, 2, 1, 1, -4, 5].map(T::from));
    let expected = tensor(&[2, 4], &[4, 5, -4, 18, 10, 1, -31, 16].map(T::from));
    assert_eq!(matmul(&a, &b).unwrap(), expected);
    assert_eq!(matmul_2d(&a, &b).unwrap(), expected);

    let audit = audit_matmul(&a, &b).unwrap();
    assert_eq!(audit.product, tensor(&[2, 4], &Vec::from_iter(expected.data().iter().map(|&x| x.into()))));
    assert_eq!(audit.magnitude, tensor(&[2, 4], &[4, 5, 20, 20, 10, 11, 47, 44].map(f64::from)));
}

#[test]
fn every_type_multiplies_and_audits_a_small_matrix() {
    check_small_product::<f32>();
    check_small_product::<f64>();
    check_small_product::<f16>();
    check_small_product::<bf16>();
}

#[test]
fn each_batch_has_its_own_matrices() {
    for batch in [&[2][..], &[1, 2], &[1, 1, 2, 1, 1, 1]] {
        let matrices = |shape: [usize; 2], data: &[f32]| tensor(&[batch, &shape].concat(), data);
        let a = matrices([3, 2], &[1., 2., 3., 4., 5., 6., 7., 8., 9., 0., 1., 2.]);
        let b = matrices([2, 1], &[10., 1., 1., 100.]);
        assert_eq!(matmul(&a, &b).unwrap(), matrices([3, 1], &[12., 34., 56., 807., 9., 201.]));
    }
}

/// `epsilon` is the gap above 1, so `2 / epsilon` is the first integer that adding 1 does not change.
fn check_rounding<T: Float + From<i8>>(epsilon: T, narrow: fn(f64) -> T) {
    let (one, gap): (T, f64) = (T::from(1), epsilon.into());
    let large = narrow(2.0 / gap);
    assert_eq!(dot(&[large, one, one], &[one; 3]), 2.0 / gap, "each sum rounds");
    assert_eq!(dot(&[one, one, large], &[one; 3]), 2.0 / gap + 2.0, "sums run in order of k");
    // A fused multiply-add would give -epsilon².
    assert_eq!(dot(&[T::from(-1), one + epsilon], &[one, narrow(1.0 - gap)]), 0.0, "each product rounds");
}

#[test]
fn every_step_rounds_to_the_element_type_in_a_fixed_order() {
    check_rounding(f32::EPSILON, |value| value as f32);
    check_rounding(f64::EPSILON, |value| value);
    check_rounding(f16::EPSILON, f16::from_f64);
    check_rounding(bf16::EPSILON, bf16::from_f64);
}

#[test]
fn half_sums_stall_and_overflow_where_the_audit_does_not() {
    assert_eq!(dot(&[bf16::ONE; 3000], &[bf16::ONE; 3000]), 256.0);
    assert_eq!(dot(&[f16::ONE; 3000], &[f16::ONE; 3000]), 2048.0);

    let (a, b) = ([f16::MAX, f16::MAX, f16::MIN], [f16::ONE; 3]);
    assert_eq!(dot(&a, &b), f64::INFINITY);
    let audit = audit_matmul(&tensor(&[1, 3], &a), &tensor(&[3, 1], &b)).unwrap();
    assert_eq!((audit.product.data()[0], audit.magnitude.data()[0]), (65504.0, 3.0 * 65504.0));
}

#[test]
fn sums_start_at_positive_zero_and_skip_no_term() {
    assert!(dot(&[-0.0f32], &[1.0]).is_sign_positive());
    assert!(dot(&[0.0], &[f32::INFINITY]).is_nan());
}

#[test]
fn bf16_weights_leave_the_activations_and_the_sum_in_f32() {
    let a = tensor(&[1, 2], &[1025.0, 1.0]);
    let b = tensor(&[2, 1], &[3.0, 1.0 + 1.0 / 128.0].map(bf16::from_f32));
    assert_eq!(matmul_f32_bf16(&a, &b).unwrap(), tensor(&[1, 1], &[3076.0 + 1.0 / 128.0]));
}

/// Three Q8_0 rows, with a scale of 0.5: `(1, 2, 0..)`, `(-3, 4, 0..)` and `(0.5, 0, 0..)`.
fn q8_0_weights() -> Vec<u8> {
    let block = |codes: [i8; 2]| [&[0x00, 0x38][..], &codes.map(i8::cast_unsigned), &[0; 30]].concat();
    [[2, 4], [-6, 8], [1, 0]].map(block).concat()
}

#[test]
fn quantized_weights_are_transposed_and_serve_every_batch() {
    let rows = [[1.0, 0.0], [0.0, 1.0], [10.0, 1.0], [2.0, -2.0]].map(|row| [&row[..], &[7.0; 30]].concat());
    let product = [1., -3., 0.5, 2., 4., 0., 12., -26., 5., -2., -14., 1.];
    let magnitude = [1., 3., 0.5, 2., 4., 0., 12., 34., 5., 6., 14., 1.];
    for leading in [&[4][..], &[2, 2], &[1, 2, 1, 1, 1, 2, 1]] {
        let a = Tensor::new(&[leading, &[32]].concat(), rows.concat()).unwrap();
        let shape = [leading, &[3]].concat();
        assert_eq!(eval_qmatmul(&a, Format::Q8_0, &q8_0_weights(), 3, 32).unwrap(), tensor(&shape, &product));
        let audit = audit_qmatmul(&a, Format::Q8_0, &q8_0_weights(), 3, 32).unwrap();
        assert_eq!(audit.product, tensor(&shape, &product.map(f64::from)));
        assert_eq!(audit.magnitude, tensor(&shape, &magnitude));
    }
}

#[test]
fn quantized_products_accumulate_in_f32_and_their_audits_in_f64() {
    let a = tensor(&[1, 3], &[16_777_216.0, 1.0, 1.0]);
    let ones = 1f32.to_le_bytes().repeat(3);
    assert_eq!(eval_qmatmul(&a, Format::F32, &ones, 1, 3).unwrap().data(), [16_777_216.0]);
    assert_eq!(audit_qmatmul(&a, Format::F32, &ones, 1, 3).unwrap().product.data(), [16_777_218.0]);
}
