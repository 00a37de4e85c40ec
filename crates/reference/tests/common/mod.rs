//! What the tests share.
#![allow(dead_code)]

#[path = "../../../kernels/tests/common/inputs.rs"]
pub mod inputs;

use blockquant_reference::Tensor;

/// Its square overflows, and a loop of this length would never end.
pub const HUGE: usize = 1 << (usize::BITS - 2);

pub fn tensor<T: Copy>(shape: &[usize], data: &[T]) -> Tensor<T> {
    Tensor::new(shape, data.to_vec()).unwrap()
}

pub fn empty(shape: &[usize]) -> Tensor<f32> {
    tensor(shape, &[])
}

pub fn zeros(shape: &[usize]) -> Tensor<f32> {
    tensor(shape, &vec![0.0; shape.iter().product()])
}
