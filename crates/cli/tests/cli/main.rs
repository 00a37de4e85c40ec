//! The command as users run it, on small synthetic models.

mod faults;
#[path = "../../../kernels/tests/common/inputs.rs"]
mod inputs;
mod models;
mod parity;
#[cfg(unix)]
mod safety;
mod sandbox;
mod usage;
