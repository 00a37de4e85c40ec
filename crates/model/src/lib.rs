//! Quantizing a whole model: [`Plan::new`] decides and checks everything, and [`Plan::run`] streams the
//! weights through the encoders. The model is a GGUF file or a Hugging Face checkpoint.
//! [`Plan::dequantize`] goes the other way, and [`compare`] measures what was lost.
//!
//! ```no_run
//! use blockquant_model::{Options, Plan, Progress};
//!
//! let mut options = Options::new("Q4_K_M".parse()?);
//! options.imatrix = Some("imatrix.gguf".into());
//! let plan = Plan::new("model.gguf".as_ref(), Some("out.gguf".as_ref()), options)?;
//! plan.run(&Progress::default())?;
//! println!("{:.2} bits per weight", plan.report().totals.bits_per_weight);
//! # Ok::<(), blockquant_model::Error>(())
//! ```

mod compare;
mod error;
mod fingerprint;
mod inspect;
mod options;
mod overrides;
#[doc(hidden)]
pub mod page;
mod pieces;
mod pipeline;
mod plan;
mod recipe;
mod report;
mod source;
#[doc(hidden)]
pub mod text;

pub use compare::{CompareOptions, Comparison, Distance, Side, TensorDistance, compare};
pub use error::Error;
pub use inspect::{FileSummary, Inspection, TensorSummary, inspect};
pub use options::{Options, Shard};
pub use overrides::{KeyOverride, TypeOverride, parse_tensor_type};
pub use pipeline::Progress;
pub use plan::{Dequantization, MAX_WEIGHTED_ROW, Plan};
pub use recipe::{Decider, Preset};
pub use report::{Fallback, Report, TensorReport, Totals, TypeTotal};
pub use source::{DownloadWatcher, Source};
// Like `page` and `text`, these serve blockquant's other crates.
#[doc(hidden)]
pub use {plan::check_distinct, recipe::names::split_layer, source::pre_tokenizer};
