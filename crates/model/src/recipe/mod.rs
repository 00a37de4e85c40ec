//! Which type each tensor gets. The decisions are those of llama-quantize f5e6915, held as tables.

mod architecture;
mod choose;
mod exclusions;
mod mixtures;
pub(crate) mod names;
mod presets;
mod rules;

pub(crate) use architecture::Architecture;
pub use choose::Decider;
pub(crate) use choose::{Choice, Chooser, idle_overrides};
pub use presets::Preset;
