//! Who supplies kernels: we do, under our own names and under Fuel's, and so can a llama.cpp build.

mod draft;
pub(crate) mod fuel;
pub(crate) mod llama;
pub(crate) mod ours;
