//! Registers a kernel of one's own, has the Judge audit it, and plans with it.

use blockquant::{Context, Format, f16};
use blockquant_contracts::fkc::{Checked, Operation};
use blockquant_contracts::judge::Options;
use blockquant_contracts::{Call, KernelError, Operand, Out, Registry, Request};

fn decode_q8_0(_: &mut Context, call: Call, out: Out) -> Result<(), KernelError> {
    for (block, values) in call.inputs[0].bytes()?.chunks(34).zip(out.elements::<f32>()?.chunks_mut(32)) {
        let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
        for (value, &code) in values.iter_mut().zip(&block[2..]) {
            *value = scale * f32::from(code as i8);
        }
    }
    Ok(())
}

fn main() -> Result<(), blockquant_contracts::Error> {
    let (mut registry, mut context) = (Registry::new(), Context::new());
    registry.link("my_engine::decode_q8_0", decode_q8_0)?;
    registry.register(&Checked::parse("outside.fkc.md", include_str!("outside.fkc.md")))?;

    let blocks = [1; 4 * 34];
    let inputs = [Operand::stored(Format::Q8_0, &blocks, &[128])?];
    let exact = Request { max_ulp: Some(0), ..Request::new(Operation::Dequantize) };
    println!("Before the audit: {}\n", registry.plan(&context, &exact, &inputs)?);

    let options = Options { kernels: vec!["my_".into(), "dequantize.Q8_0".into()], ..Options::default() };
    let report = registry.judge(&options)?;
    let mut plan = registry.plan(&context, &exact, &inputs)?;
    println!("After it, with {} broken promises: {plan}", report.broken().count());
    plan.run(&mut context, &inputs, &mut [0f32; 128])
}
