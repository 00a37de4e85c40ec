//! The checker, the planner and the Judge, as a user of the crate meets them.

mod checker;
mod judge;
mod planner;

use blockquant::{Context, Encoder, Format};
use blockquant_contracts::fkc::Checked;
use blockquant_contracts::judge::Options;
use blockquant_contracts::{Call, Kernel, KernelError, Out, Registry};

/// A contract for an exact and bitwise decoder of Q8_0, called `my_q8_0`.
const OUTSIDE: &str = include_str!("../../examples/outside.fkc.md");

fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(OUTSIDE.into(), |text: String, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    })
}

fn with_outside(edits: &[(&str, &str)], kernel: impl Kernel + 'static) -> Registry {
    let mut registry = Registry::new();
    registry.link("my_engine::decode_q8_0", kernel).unwrap();
    registry.register(&Checked::parse("outside", &edited(edits))).unwrap();
    registry
}

fn decode(_: &mut Context, call: Call, out: Out) -> Result<(), KernelError> {
    Ok(Format::Q8_0.decode(call.inputs[0].bytes()?, out.elements()?)?)
}

fn only(kernels: &[&str]) -> Options {
    Options { kernels: kernels.iter().map(|&name| name.into()).collect(), timed: false, ..Options::default() }
}

fn wave(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index as f32 * 0.37).sin()).collect()
}

fn blocks(format: Format, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; format.bytes_for(len).unwrap()];
    Encoder::new(format).encode(&wave(len), &mut bytes).unwrap();
    bytes
}

fn bundle(name: &str) -> Checked {
    Checked::read(format!("{}/tests/contracts/bundles/{name}.fkc.md", env!("CARGO_MANIFEST_DIR")).as_ref())
}
