//! Kernel contracts that are enforced.
//!
//! A contract, in the [`fkc`] format, says what a kernel takes and promises. A [`Registry`] binds contracts to code,
//! [plans](Registry::plan) the cheapest kernel that meets a [`Request`], and [judges](Registry::judge) whether each
//! keeps its promises on this machine.
//!
//! ```
//! use blockquant::{Context, Format, View};
//! use blockquant_contracts::fkc::Operation;
//! use blockquant_contracts::{Operand, Registry, Request};
//!
//! let (registry, mut context) = (Registry::with_saved_profile(), Context::new());
//! let (activations, weights) = ([1f32; 2 * 256], [0u8; 8 * 144]);
//! let inputs = [View::new(&activations, &[2, 256])?.into(), Operand::stored(Format::Q4_K, &weights, &[8, 256])?];
//!
//! let request = Request { max_relative: Some(1e-4), ..Request::new(Operation::QMatMul) };
//! let mut plan = registry.plan(&context, &request, &inputs)?;
//! assert!(plan.to_string().contains("qmatmul.Q4_K.int8: dropped"));
//!
//! let mut out = vec![1f32; plan.output_len()];
//! plan.run(&mut context, &inputs, &mut out)?;
//! assert_eq!(out, [0.0; 2 * 8]);
//! # Ok::<(), blockquant_contracts::Error>(())
//! ```

mod dispatch;
mod error;
pub mod fkc;
pub mod judge;
mod key;
mod providers;
mod samples;
mod signature;

pub use dispatch::operand::{Call, Element, Kernel, Operand, Out};
pub use dispatch::plan::Plan;
pub use dispatch::planner::{Candidate, Estimate, Request};
pub use dispatch::registry::{Binding, Registry};
pub use error::{Error, KernelError};
pub use key::{Key, Type};

/// Has `cargo test` run the manual's examples.
#[cfg(doctest)]
#[doc = concat!(include_str!("../../../docs/rust.md"), include_str!("../../../docs/contracts.md"))]
struct Manual;
