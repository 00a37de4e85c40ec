//! The oracle that fast kernels are judged against: matrix products, transposes and GGML block decoding,
//! each written as its definition. It shares no code with the kernels, and makes no attempt to be fast.
//!
//! Every [`Tensor`] is contiguous and row-major, and every result is a new one. Bad input gives an [`Error`],
//! never a panic. Any dimension may be zero.
//!
//! Kernels add in other orders, so their bits differ from the oracle's. An [`Audit`] says how far they may:
//!
//! ```
//! use blockquant_reference::{Format, Tensor, audit_qmatmul, eval_qmatmul};
//!
//! // One row of 32 weights in Q8_0: a scale of 0.5 as an f16, then 32 codes of 3.
//! let weights = [&[0x00, 0x38][..], &[3; 32]].concat();
//! let activations = Tensor::new(&[1, 32], vec![0.1; 32])?;
//!
//! let result = eval_qmatmul(&activations, Format::Q8_0, &weights, 1, 32)?;
//! assert_eq!(result.shape(), [1, 1]);
//!
//! let audit = audit_qmatmul(&activations, Format::Q8_0, &weights, 1, 32)?;
//! let error = (f64::from(result.data()[0]) - audit.product.data()[0]).abs();
//! assert!(error <= 32.0 * f64::from(f32::EPSILON) * audit.magnitude.data()[0]);
//! # Ok::<(), blockquant_reference::Error>(())
//! ```
#![forbid(unsafe_code)]

mod audit;
mod codebooks;
mod dequantize;
mod element;
mod error;
mod fields;
mod float;
mod format;
mod matmul;
mod permute;
mod qmatmul;
mod tensor;

pub use audit::{Audit, audit_matmul, audit_qmatmul};
pub use dequantize::{dequantize_blocks, dequantize_q4_km_block};
pub use error::{Error, Mismatch};
pub use float::Float;
pub use format::Format;
pub use matmul::{matmul, matmul_2d, matmul_f32_bf16};
pub use permute::{permute, transpose_2d, transpose_last_two};
pub use qmatmul::eval_qmatmul;
pub use tensor::Tensor;
