//! Rewrites `crates/kernels/tests/fixtures`. From this folder:
//! `cargo run --release --example record LLAMA_CPP_BIN_DIR`, where
//! llama.cpp is f5e6915, built on x86-64 with its default flags.

mod ggml;
#[path = "../../../crates/kernels/tests/common/inputs.rs"]
mod inputs;

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use blockquant::{Format, Search};
use candle_core::quantized::k_quants::*;
use inputs::{ROW_LEN, cases, error, hash, hash_floats, random_bytes, where_ggml_is_defined};

fn main() -> Result<()> {
    let llama_cpp = std::env::args().nth(1).context("give llama.cpp's build/bin folder")?;
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/kernels/tests/fixtures");
    std::fs::write(fixtures.join("ggml.txt"), record_ggml(&ggml::Ggml::load(llama_cpp.as_ref())?)?)?;
    std::fs::write(fixtures.join("candle.txt"), record_candle()?)?;
    Ok(())
}

fn record_ggml(ggml: &ggml::Ggml) -> Result<String> {
    let mut lines = String::from(
        "# Hashes and errors of what ggml (llama.cpp f5e6915) returns. Made by tools/kernel-fixtures.\n",
    );
    for &format in Format::ALL {
        if let Some(decode) = ggml.decoder(format) {
            let mut values = vec![0.0; 1 << 18];
            decode(&random_bytes(format.bytes_for(values.len())?), &mut values);
            writeln!(lines, "decode {format} {}", hash_floats(&values))?;
        }
        for case in cases() {
            let weightings = [("plain", None), ("weighted", Some(&case.importance[..]))];
            for (weighting, importance) in &weightings[..1 + usize::from(format.uses_importance())] {
                if importance.is_none() && matches!(format, Format::IQ1_S | Format::IQ2_XXS | Format::IQ2_XS)
                {
                    continue;
                }
                let (values, name) = (where_ggml_is_defined(format.name(), &case.values), case.name);
                let mut bytes = vec![0; format.bytes_for(values.len())?];
                if format.supports(Search::Ggml) {
                    ggml.encoder(format)?(&values, ROW_LEN, *importance, &mut bytes);
                    writeln!(lines, "encode {format} {weighting} {name} {}", hash(&bytes))?;
                } else if name == "ordinary" {
                    let mut decoded = values.clone();
                    ggml.encoder(format)?(&values, ROW_LEN, *importance, &mut bytes);
                    ggml.decoder(format).context("no decoder")?(&bytes, &mut decoded);
                    writeln!(
                        lines,
                        "error {format} {weighting} {name} {:.6e}",
                        error(&values, &decoded, *importance)
                    )?;
                }
            }
        }
    }
    Ok(lines)
}

fn record_candle() -> Result<String> {
    let mut lines = String::from(
        "# Hashes and errors of candle-core 0.11.1's encoders. Made by tools/kernel-fixtures.\n",
    );
    formula::<BlockQ4_0>(Format::Q4_0, &mut lines)?;
    formula::<BlockQ4_1>(Format::Q4_1, &mut lines)?;
    formula::<BlockQ5_0>(Format::Q5_0, &mut lines)?;
    formula::<BlockQ5_1>(Format::Q5_1, &mut lines)?;
    formula::<BlockQ8_0>(Format::Q8_0, &mut lines)?;
    formula::<BlockQ8_1>(Format::Q8_1, &mut lines)?;
    search::<BlockQ2K>(Format::Q2_K, &mut lines)?;
    search::<BlockQ3K>(Format::Q3_K, &mut lines)?;
    search::<BlockQ4K>(Format::Q4_K, &mut lines)?;
    search::<BlockQ5K>(Format::Q5_K, &mut lines)?;
    search::<BlockQ6K>(Format::Q6_K, &mut lines)?;
    Ok(lines)
}

fn blocks<B: GgmlType>(values: &[f32], importance: Option<&[f32]>) -> Vec<B> {
    let mut blocks = vec![B::zeros(); values.len() / B::BLCK_SIZE];
    match importance {
        Some(columns) => B::from_float_imatrix(values, &mut blocks, columns, ROW_LEN),
        None => B::from_float(values, &mut blocks),
    }
    blocks
}

fn formula<B: GgmlType>(format: Format, lines: &mut String) -> Result<()> {
    for case in &cases()[..2] {
        let blocks = blocks::<B>(&case.values, None);
        // SAFETY: candle's blocks are `repr(C)` numbers without padding.
        let bytes = unsafe { std::slice::from_raw_parts(blocks.as_ptr().cast(), size_of_val(&blocks[..])) };
        writeln!(lines, "encode {format} {} {}", case.name, hash(bytes))?;
    }
    Ok(())
}

fn search<B: GgmlType>(format: Format, lines: &mut String) -> Result<()> {
    for case in &cases()[..2] {
        for (weighting, importance) in [("plain", None), ("weighted", Some(&case.importance[..]))] {
            let mut decoded = vec![0.0; case.values.len()];
            B::to_float(&blocks::<B>(&case.values, importance), &mut decoded);
            writeln!(
                lines,
                "error {format} {weighting} {} {:.6e}",
                case.name,
                error(&case.values, &decoded, importance)
            )?;
        }
    }
    Ok(())
}
