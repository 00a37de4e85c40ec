//! Every way to be refused.

mod common;

use blockquant_reference::{
    Error, Format, Mismatch, Tensor, audit_matmul, audit_qmatmul, dequantize_blocks, dequantize_q4_km_block,
    eval_qmatmul, matmul, matmul_2d, matmul_f32_bf16, permute, transpose_2d, transpose_last_two,
};
use common::{HUGE, empty, tensor, zeros};
use half::bf16;

/// The error that every dense product gives.
fn dense_error(a: &Tensor<f32>, b: &Tensor<f32>) -> Error {
    let error = matmul(a, b).unwrap_err();
    assert_eq!(audit_matmul(a, b).unwrap_err(), error);
    assert_eq!(matmul_f32_bf16(a, &tensor(b.shape(), &vec![bf16::ZERO; b.data().len()])).unwrap_err(), error);
    error
}

/// The error that every quantized product gives.
fn quantized_error(a: &Tensor<f32>, format: Format, bytes: &[u8], n: usize, k: usize) -> Error {
    let error = eval_qmatmul(a, format, bytes, n, k).unwrap_err();
    assert_eq!(audit_qmatmul(a, format, bytes, n, k).unwrap_err(), error);
    error
}

fn shapes(left: &[usize], right: &[usize], mismatch: Mismatch) -> Error {
    Error::Shapes { left: left.to_vec(), right: right.to_vec(), mismatch }
}

#[test]
fn data_must_fill_the_shape() {
    for actual in [0, 5, 7] {
        let error = Error::DataLength { shape: vec![2, 3], expected: 6, actual };
        assert_eq!(Tensor::new(&[2, 3], vec![0; actual]), Err(error));
    }
}

#[test]
fn dense_operands_must_fit_together() {
    let cases: [(&[usize], &[usize], Mismatch); 10] = [
        (&[], &[], Mismatch::UnsupportedRank(2..=8)),
        (&[3], &[3, 1], Mismatch::UnsupportedRank(2..=8)),
        (&[1, 3], &[3], Mismatch::UnsupportedRank(2..=8)),
        (&[1; 9], &[1; 9], Mismatch::UnsupportedRank(2..=8)),
        (&[1, 2, 3], &[3, 4], Mismatch::Rank),
        (&[2, 2, 3], &[1, 3, 4], Mismatch::Batch),
        (&[4, 2, 3], &[2, 3, 4], Mismatch::Batch),
        (&[2, 3, 1, 1], &[3, 2, 1, 1], Mismatch::Batch),
        (&[2, 3], &[2, 3], Mismatch::Inner),
        (&[0, 3], &[2, 0], Mismatch::Inner),
    ];
    for (a, b, mismatch) in cases {
        assert_eq!(dense_error(&zeros(a), &zeros(b)), shapes(a, b, mismatch));
    }
    let error = shapes(&[1; 3], &[1; 3], Mismatch::UnsupportedRank(2..=2));
    assert_eq!(matmul_2d(&zeros(&[1; 3]), &zeros(&[1; 3])), Err(error));
}

#[test]
fn activations_must_fit_the_weights() {
    let cases: [(&[usize], Mismatch); 4] = [
        (&[], Mismatch::UnsupportedRank(2..=8)),
        (&[32], Mismatch::UnsupportedRank(2..=8)),
        (&[1, 1, 1, 1, 1, 1, 1, 1, 32], Mismatch::UnsupportedRank(2..=8)),
        (&[32, 2], Mismatch::Inner),
    ];
    for (a, mismatch) in cases {
        assert_eq!(quantized_error(&zeros(a), Format::Q4_0, &[0; 36], 2, 32), shapes(a, &[2, 32], mismatch));
    }
}

#[test]
fn weights_must_be_whole_rows_of_whole_blocks() {
    let format = Format::Q4_0;
    let byte_length = |actual| Error::ByteLength { format, shape: [2, 32], expected: 36, actual };
    let cases =
        [(18, 16, Error::RowLength { format, k: 16 }), (35, 32, byte_length(35)), (54, 32, byte_length(54))];
    for (len, k, error) in cases {
        assert_eq!(quantized_error(&zeros(&[1, k]), format, &vec![0; len], 2, k), error);
        assert_eq!(dequantize_blocks(format, &vec![0; len], 2, k), Err(error));
    }
    for actual in [0, 143, 288] {
        let error = Error::ByteLength { format: Format::Q4_K, shape: [1, 256], expected: 144, actual };
        assert_eq!(dequantize_q4_km_block(&vec![0; actual]), Err(error));
    }
}

#[test]
fn sizes_must_not_overflow() {
    let overflow = |n, k| Error::Overflow { shape: vec![n, k] };
    assert_eq!(Tensor::<u32>::new(&[HUGE, HUGE], vec![]), Err(overflow(HUGE, HUGE)));
    assert_eq!(dense_error(&empty(&[HUGE, 0]), &empty(&[0, HUGE])), overflow(HUGE, HUGE));
    assert_eq!(quantized_error(&empty(&[HUGE, 0]), Format::Q4_0, &[], HUGE, 0), overflow(HUGE, HUGE));
    assert_eq!(dequantize_blocks(Format::Q4_0, &[], HUGE, HUGE), Err(overflow(HUGE, HUGE)));
    // The elements can be counted, but their bytes would wrap around to none.
    assert_eq!(dequantize_blocks(Format::F32, &[], 1, HUGE), Err(overflow(1, HUGE)));
}

#[test]
#[cfg(target_pointer_width = "64")]
fn results_must_fit_in_memory() {
    // The first is more than a `Vec` can hold, and the second more than any address space.
    for m in [HUGE, 1 << 58] {
        let error = Error::Allocation { shape: vec![m, 1] };
        assert_eq!(dense_error(&empty(&[m, 0]), &empty(&[0, 1])), error);
        assert_eq!(quantized_error(&empty(&[m, 0]), Format::Q4_0, &[], 1, 0), error);
    }
}

#[test]
fn reordering_needs_a_supported_rank() {
    let ones = |rank| zeros(&vec![1; rank]);
    let error = |rank, allowed| Err(Error::Rank { shape: vec![1; rank], allowed });
    for rank in [1, 3] {
        assert_eq!(transpose_2d(&ones(rank)), error(rank, 2..=2));
    }
    for rank in [0, 1, 9] {
        assert_eq!(transpose_last_two(&ones(rank)), error(rank, 2..=8));
    }
    for rank in [0, 9] {
        assert_eq!(permute(&ones(rank), &Vec::from_iter(0..rank)), error(rank, 1..=8));
    }
}

#[test]
fn axes_must_be_a_permutation() {
    for axes in [&[][..], &[0], &[1, 1], &[0, 2], &[usize::MAX, 0], &[0, 1, 0]] {
        assert_eq!(
            permute(&zeros(&[2, 3]), axes),
            Err(Error::Axes { shape: vec![2, 3], axes: axes.to_vec() })
        );
    }
}

#[test]
fn messages_give_the_sizes() {
    assert_eq!(
        dense_error(&zeros(&[2, 3]), &zeros(&[4, 5])).to_string(),
        "cannot multiply [2, 3] by [4, 5]: the inner dimensions differ"
    );
    assert_eq!(
        dequantize_blocks(Format::Q6_K, &[], 1, 32).unwrap_err().to_string(),
        "a row of 32 elements is not a whole number of Q6_K blocks of 256"
    );
}
