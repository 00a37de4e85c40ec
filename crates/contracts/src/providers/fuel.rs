//! The entry points of Fuel's three bundles, and the kernels of ours that do their jobs.

use blockquant::Format;

use super::draft::entry_point;
use crate::fkc::GgmlDtype;

pub(crate) const LINK_REGISTRIES: [&str; 2] =
    ["fuel_quantized::fkc::ENTRY_POINTS", "fuel_reference_backend::fkc::ENTRY_POINTS"];

/// The oracle's code takes any dtype or format, so one entry point of it stands for all.
const REFERENCE: [(&str, &str); 8] = [
    ("ops::matmul", "matmul.F32.oracle"),
    ("ops::matmul_2d", "matmul.F32.oracle"),
    ("ops::transpose_2d", "transpose.oracle"),
    ("ops::transpose_last_two", "transpose.oracle"),
    ("ops::permute", "permute.oracle"),
    ("exec::eval_qmatmul", "qmatmul.Q4_K.oracle"),
    ("exec::dequantize_blocks", "dequantize.Q4_0.oracle"),
    ("exec::dequantize_q4_km_block", "dequantize.Q4_K.oracle"),
];

/// Our entry point for one of Fuel's.
pub(crate) fn counterpart(name: &str) -> Option<String> {
    if let Some(function) = name.strip_prefix("fuel_reference_backend::") {
        return REFERENCE
            .iter()
            .find(|known| known.0 == function)
            .map(|known| entry_point("blockquant", known.1));
    }
    let format = |name: &str| name.parse().ok().map(|GgmlDtype(format): GgmlDtype| -> Format { format });
    let function = name.strip_prefix("fuel_quantized::k_quants::")?;
    // The bundles describe the methods of our `quick` search.
    let kernel = match function.strip_prefix("Block").and_then(|method| method.split_once("::")) {
        Some((block, "from_float")) => format!("quantize.{}.quick", format(block)?),
        Some((block, "from_float_imatrix")) => format!("quantize_imatrix.{}.quick", format(block)?),
        _ => format!("dequantize.{}.simd", format(function.strip_prefix("to_float_")?)?),
    };
    Some(entry_point("blockquant", &kernel))
}
