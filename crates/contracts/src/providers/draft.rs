//! What every contract for an operation says. A provider adds its own bounds.

use blockquant::Format;

use crate::Type;
use crate::fkc::*;

pub(super) const FLOATS: [Dtype; 3] = [Dtype::F32, Dtype::F16, Dtype::BF16];
/// The longest sum for which products promise their bounds.
pub(super) const MAX_DEPTH: usize = 1 << 20;

pub(super) fn entry_point(provider: &str, kernel: &str) -> String {
    format!("{provider}::{}", kernel.to_ascii_lowercase().replace('.', "::"))
}

pub(super) fn parsed<T: std::str::FromStr<Err = String>>(text: impl AsRef<str>) -> T {
    text.as_ref().parse().expect("our own contracts are well formed")
}

fn fdx(kind: Type) -> Option<Fdx> {
    let Type::Blocks(format) = kind else { return None };
    let (family, ggml_dtype) = (Family::GgmlBlock, Some(GgmlDtype(format)));
    let quant =
        Quant { family, ggml_dtype, granularity: None, role: Some(QuantRole::Weight), scale_operand: None };
    Some(Fdx { requires_ext: true, sub_byte: None, quant: Some(quant) })
}

/// A contiguous operand, which may start anywhere.
pub(super) fn input(name: &str, kind: Type, rank: &str, constraint: &str) -> Input {
    Input {
        name: name.into(),
        dtypes: vec![kind.dtype()],
        rank: parsed(rank),
        layout: Layout { start_offset: Flag::Accepted, ..Layout::default() },
        shape_constraint: (!constraint.is_empty()).then(|| parsed(constraint)),
        fdx: fdx(kind),
    }
}

/// A contract for a kernel called `JOB.VARIANT`, which promises nothing yet but repeatable bits.
pub(super) fn draft(
    provider: &str,
    operation: Operation,
    kernel: String,
    inputs: Vec<Input>,
    result: Type,
) -> Contract {
    use Operation::*;
    let first = &inputs[0].name;
    let (class, flops, shape_rule) = match operation {
        Quantize => (CostClass::Reduction, None, format!("same_as({first})")),
        Dequantize => (CostClass::CheapElementwise, None, format!("same_as({first})")),
        Contiguize => (CostClass::StridedElementwise, Some("0"), format!("same_as({first})")),
        Permute | Transpose => (CostClass::StridedElementwise, Some("0"), format!("from_params({first})")),
        QMatMul | QMatMulIndexed => {
            (CostClass::GemmLike, Some("2 * batch * m * n * k"), format!("from_params({first})"))
        }
        MatMul => (CostClass::GemmLike, Some("2 * batch * m * n * k"), "matmul(lhs, rhs)".into()),
    };
    let dtype_rule = match operation {
        Permute | Transpose | Contiguize => DtypeRule::Passthrough(first.clone()),
        _ => DtypeRule::Fixed(result.dtype()),
    };
    let output = Output {
        name: "out".into(),
        dtype_rule,
        shape_rule: parsed(shape_rule),
        layout_guarantee: Some("contiguous".into()),
        aliasing: Some("none".into()),
        fdx: fdx(result),
    };
    let bytes =
        String::from_iter(inputs.iter().map(|input| format!("{}.bytes + ", input.name))) + "out.bytes";
    Contract {
        entry_point: entry_point(provider, &kernel),
        kernel,
        op_kind: Some(operation.to_string()),
        fused_op: None,
        registrable: true,
        blurb: String::new(),
        backend: "Cpu".into(),
        kernel_source: provider.into(),
        kernel_revision_hash: Some("auto".into()),
        accept: Accept {
            inputs,
            op_params: Some(Parameters { variant: operation.to_string(), fields: Default::default() }),
        },
        returns: Returns { outputs: vec![output] },
        caps: Capabilities {
            awkward_layout_strategy: Some(Strategy::RequiresContiguous),
            ..Capabilities::default()
        },
        cost: Cost {
            provenance: Some(Provenance::Declared),
            class,
            flops: flops.map(parsed),
            bytes_moved: Some(parsed(bytes)),
            overhead_ns: None,
            memory: Memory::default(),
        },
        precision: Precision { bit_stable_on_same_hardware: true, ..Precision::default() },
        determinism: Determinism::SameHardwareBitwise,
    }
}

pub(super) fn dequantize(provider: &str, format: Format, variant: &str) -> Contract {
    let inputs = vec![input("src", format.into(), "any", "")];
    draft(provider, Operation::Dequantize, format!("dequantize.{format}.{variant}"), inputs, Type::F32)
}

pub(super) fn quantize(provider: &str, format: Format, weighted: bool, variant: &str) -> Contract {
    let whole_blocks = format!("divisible(dim[-1], {})", format.block_len());
    let mut inputs = vec![input("src", Type::F32, "1..=8", &whole_blocks)];
    inputs.extend(
        weighted.then(|| {
            input("imatrix", Type::F32, "1", &format!("{whole_blocks}; divisible(src.len, dim[0])"))
        }),
    );
    let kernel = format!("quantize{}.{format}.{variant}", if weighted { "_imatrix" } else { "" });
    draft(provider, Operation::Quantize, kernel, inputs, format.into())
}

pub(super) fn qmatmul(provider: &str, format: Format, variant: &str) -> Contract {
    let weights = input("w", format.into(), "2", &format!("last_dim_eq=a; capacity_ge({MAX_DEPTH}, k)"));
    let inputs = vec![input("a", Type::F32, "1..=8", ""), weights];
    draft(provider, Operation::QMatMul, format!("qmatmul.{format}.{variant}"), inputs, Type::F32)
}
