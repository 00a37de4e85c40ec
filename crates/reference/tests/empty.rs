//! Dimensions of zero, next to ones too large to multiply or to loop over.

mod common;

use blockquant_reference::{
    Format, audit_matmul, audit_qmatmul, dequantize_blocks, eval_qmatmul, matmul, permute, transpose_2d,
    transpose_last_two,
};
use common::{HUGE, empty, zeros};

#[test]
fn a_sum_of_no_terms_is_zero() {
    assert_eq!(matmul(&empty(&[2, 3, 0]), &empty(&[2, 0, 4])).unwrap(), zeros(&[2, 3, 4]));
    assert_eq!(eval_qmatmul(&empty(&[2, 3, 0]), Format::Q4_K, &[], 4, 0).unwrap(), zeros(&[2, 3, 4]));
}

#[test]
fn empty_products_return_at_once() {
    let cases: [[&[usize]; 3]; 5] = [
        [&[HUGE, 0], &[0, 0], &[HUGE, 0]],
        [&[0, 0], &[0, HUGE], &[0, HUGE]],
        [&[0, HUGE], &[HUGE, 0], &[0, 0]],
        [&[0, HUGE, HUGE], &[0, HUGE, HUGE], &[0, HUGE, HUGE]],
        [&[HUGE, HUGE, HUGE, 0], &[HUGE, HUGE, 0, 0], &[HUGE, HUGE, HUGE, 0]],
    ];
    for [a, b, result] in cases.map(|shapes| shapes.map(empty)) {
        assert_eq!(matmul(&a, &b).unwrap(), result);
        assert_eq!(audit_matmul(&a, &b).unwrap().magnitude.shape(), result.shape());
    }
}

#[test]
fn empty_weights_return_at_once() {
    for &format in Format::ALL {
        for [n, k] in [[0, 0], [HUGE, 0], [0, HUGE]] {
            assert_eq!(dequantize_blocks(format, &[], n, k).unwrap(), empty(&[n, k]));
            let (a, shape) = (empty(&[HUGE, HUGE, 0, k]), [HUGE, HUGE, 0, n]);
            assert_eq!(eval_qmatmul(&a, format, &[], n, k).unwrap(), empty(&shape));
            assert_eq!(audit_qmatmul(&a, format, &[], n, k).unwrap().product.shape(), shape);
        }
    }
}

#[test]
fn empty_tensors_are_reordered_at_once() {
    assert_eq!(transpose_2d(&empty(&[HUGE, 0])).unwrap(), empty(&[0, HUGE]));
    assert_eq!(transpose_last_two(&empty(&[HUGE, 0, HUGE])).unwrap(), empty(&[HUGE, HUGE, 0]));
    assert_eq!(permute(&empty(&[0, HUGE, HUGE]), &[1, 2, 0]).unwrap(), empty(&[HUGE, HUGE, 0]));
}
