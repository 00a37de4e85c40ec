//! The command as users run it, on small synthetic models.

mod calibration;
mod checkpoints;
mod compare;
mod dequantize;
mod faults;
mod hub;
#[path = "../../../kernels/tests/common/inputs.rs"]
mod inputs;
mod judge;
mod limits;
mod models;
mod outputs;
mod parity;
#[cfg(unix)]
mod safety;
mod sandbox;
mod shards;
mod usage;
