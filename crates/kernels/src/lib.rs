//! GGML block quantization: encode floats into ggml's block formats, decode them, and multiply by them.
//!
//! ```
//! use blockquant::{BlockQ4_K, Format, Search};
//! use bytemuck::Zeroable;
//!
//! let weights: Vec<f32> = (0..512).map(|i| (i as f32).sin()).collect();
//! let mut blocks = [BlockQ4_K::zeroed(); 2];
//! blockquant::encode(&weights, Search::Best, &mut blocks)?;
//!
//! let mut restored = vec![0.0; 512];
//! blockquant::decode(&blocks, &mut restored)?;
//! assert!(weights.iter().zip(&restored).all(|(a, b)| (a - b).abs() < 0.1));
//!
//! // The same from plain bytes, with the format chosen at run time.
//! let format: Format = "q4_k".parse()?;
//! format.decode(bytemuck::cast_slice(&blocks), &mut restored)?;
//! # Ok::<(), blockquant::Error>(())
//! ```
//!
//! [`Encoder`] adds importance. Encoding and decoding run on the calling thread, and give the same bits on
//! every CPU. A [`Context`] holds threads for those, and working memory for products: start at
//! [`Context::matmul`]. Outputs belong to the caller, and the instruction set is chosen at run time ([`Isa`]).

#[cfg(target_endian = "big")]
compile_error!("ggml's blocks are little-endian, and blockquant reads them in place");

mod context;
mod decode;
mod encode;
mod error;
mod format;
mod formats;
mod lattice;
mod layout;
mod matmul;
mod search;
mod simd;
mod view;

pub use context::Context;
pub use encode::{Encoder, Feedback, encode};
pub use error::Error;
pub use format::{Block, Format};
pub use formats::Float;
pub use formats::blocks::*;
pub use half::{bf16, f16};
#[cfg(feature = "dense")]
pub use matmul::Element;
pub use matmul::{Int8Activations, Matrix, Route};
pub use search::Search;
pub use simd::Isa;
pub use view::View;

/// Decodes typed blocks into `out`, which must have exactly the right length.
pub fn decode<B: Block>(blocks: &[B], out: &mut [f32]) -> Result<(), Error> {
    B::FORMAT.decode(bytemuck::cast_slice(blocks), out)
}
