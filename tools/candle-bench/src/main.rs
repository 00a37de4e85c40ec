//! `candle-bench FORMAT KxN BYTES BATCH` prints the operations a second of candle's quantized product.
//!
//! candle picks its instructions when it is compiled, so build this with `RUSTFLAGS=-Ctarget-cpu=native`.
#![allow(dead_code)]

#[path = "../../../crates/bench/src/matmul/case.rs"]
mod case;
#[path = "../../../crates/bench/src/timing.rs"]
mod timing;

use anyhow::bail;
use blockquant::Format;
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{Device, Module, Tensor};

fn main() -> anyhow::Result<()> {
    let [_, format, shape, bytes, batch] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: candle-bench FORMAT KxN BYTES BATCH");
    };
    let (case, batch) = (case::Case::new(format.parse()?, shape.parse()?, bytes.parse()?)?, batch.parse()?);
    let kind = match case.format {
        Format::F16 => GgmlDType::F16,
        Format::BF16 => GgmlDType::BF16,
        Format::Q4_0 => GgmlDType::Q4_0,
        Format::Q4_1 => GgmlDType::Q4_1,
        Format::Q5_0 => GgmlDType::Q5_0,
        Format::Q5_1 => GgmlDType::Q5_1,
        Format::Q8_0 => GgmlDType::Q8_0,
        Format::Q2_K => GgmlDType::Q2K,
        Format::Q3_K => GgmlDType::Q3K,
        Format::Q4_K => GgmlDType::Q4K,
        Format::Q5_K => GgmlDType::Q5K,
        Format::Q6_K => GgmlDType::Q6K,
        other => bail!("{other} is not a format for weights"),
    };
    let case::Shape { columns, rows } = case.shape;
    let layer = |copy| {
        QMatMul::from_qtensor(qtensor_from_ggml(kind, case.weights(copy), vec![rows, columns], &Device::Cpu)?)
    };
    let layers = (0..case.copies).map(layer).collect::<Result<Vec<_>, _>>()?;
    let activations = Tensor::from_vec(case.activations(batch), (batch, columns), &Device::Cpu)?;
    let mut run =
        || layers.iter().for_each(|layer| _ = layer.forward(&activations).expect("the shapes match"));
    // The first run may repack the weights.
    run();
    println!("{}", (case.copies * case.operations(batch)) as f64 / timing::fastest_within(0.1, &mut run));
    Ok(())
}
