//! Runs a model on text: to [`calibrate`] an importance matrix, to [`evaluate`] what quantizing has cost, and to
//! [`prepare`] a quantization that costs less.
//!
//! ```no_run
//! use blockquant_calibrate::{Progress, Text, evaluate};
//!
//! let found = evaluate(&["model.gguf".into(), "small.gguf".into()], &Text::new("wiki.txt"), &Progress::default())?;
//! println!("{:?}", found.models[1].divergence);
//! # Ok::<(), blockquant_calibrate::Error>(())
//! ```

mod error;
mod evaluate;
mod feedback;
mod imatrix;
mod math;
mod network;
mod prepare;
mod progress;
mod run;
mod sizing;
mod text;
mod threads;
mod tokenizer;

pub use error::Error;
pub use evaluate::{Divergence, Evaluation, Score, evaluate, logits};
pub use imatrix::{Calibration, Coverage, calibrate};
pub use prepare::{Prepared, Refinements, prepare};
pub use progress::Progress;
pub use sizing::Size;
pub use text::Text;
