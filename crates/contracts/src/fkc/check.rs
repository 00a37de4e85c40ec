//! The errors of a contract that contradicts itself.

use super::problem::Findings;
use super::problem::ProblemKind::*;
use super::rules::{DtypeRule, ShapeRule};
use super::{
    Contiguous, Contract, CostClass, Determinism, Family, Fdx, Flag, Granularity, Layout, Operation,
};
use super::{Provenance, Strategy};

const MAX_OPERANDS: usize = 16;

pub(super) fn coherence(contract: &Contract, findings: &mut Findings) {
    let (inputs, outputs) = (&contract.accept.inputs, &contract.returns.outputs);
    for (path, count) in [("accept.inputs", inputs.len()), ("return.outputs", outputs.len())] {
        if !(1..=MAX_OPERANDS).contains(&count) {
            return findings.error(BadField, path, format!("`{path}` needs 1 to {MAX_OPERANDS} operands"));
        }
    }
    operation(contract, findings);
    operands(contract, findings);
    results(contract, findings);
    strategy(contract, findings);
    promises(contract, findings);
}

fn operation(contract: &Contract, findings: &mut Findings) {
    let (path, name) = match (&contract.op_kind, &contract.fused_op) {
        (Some(name), None) => ("op_kind", name),
        (None, Some(name)) => ("fused_op", name),
        _ => {
            return findings.error(
                UnknownOperation,
                "op_kind",
                "give exactly one of `op_kind` and `fused_op`",
            );
        }
    };
    if !contract.registrable {
        return;
    }
    let operation = match (name.parse(), path) {
        (Ok(Operation::QMatMul), _) => Operation::QMatMul,
        (Ok(operation), "op_kind") => operation,
        (Ok(_), _) => return findings.error(UnknownOperation, path, "the only fused operation is QMATMUL"),
        (Err(cause), _) => return findings.error(UnknownOperation, path, cause),
    };
    if let Some(variant) = contract.accept.op_params.as_ref().map(|parameters| &parameters.variant)
        && variant.parse() != Ok(operation)
        && !(path == "op_kind" && variant.eq_ignore_ascii_case("None"))
    {
        let message = format!("`{path}: {name}` needs the variant {operation}, not {variant:?}");
        findings.error(BadOpParamsVariant, "accept.op_params.variant", message);
    }
}

fn operands(contract: &Contract, findings: &mut Findings) {
    let inputs = &contract.accept.inputs;
    let fanout = inputs.iter().find(|input| input.dtypes.len() > 1);
    for (index, input) in inputs.iter().enumerate() {
        let at = |field: &str| format!("accept.inputs.{index}.{field}");
        if contract.input(&input.name) != Some(index) {
            findings.error(
                DuplicateName,
                at("name"),
                format!("an earlier operand is called `{}`", input.name),
            );
        }
        let mut dtypes = input.dtypes.iter().enumerate();
        if input.dtypes.is_empty() || dtypes.any(|(index, dtype)| input.dtypes[..index].contains(dtype)) {
            findings.error(BadField, at("dtypes"), "give at least one dtype, and each only once");
        }
        if let Some(first) = fanout.filter(|first| input.dtypes.len() > 1 && first.dtypes != input.dtypes) {
            let message = format!("`{}` and `{}` list different dtypes", first.name, input.name);
            findings.error(FanoutDtypeMismatch, at("dtypes"), message);
        }
        if let Some(cause) = incoherence(&input.layout) {
            findings.error(LayoutIncoherent, at("layout"), cause);
        }
        quantization(contract, input.fdx.as_ref(), &at("fdx.quant"), findings);
    }
}

fn incoherence(layout: &Layout) -> Option<&'static str> {
    let needs_strides = [layout.broadcast_stride0, layout.reverse_strides].contains(&Flag::Accepted);
    match (layout.contiguous, layout.strided) {
        (Contiguous::NotApplicable, Flag::Rejected) => Some("no layout is accepted"),
        (Contiguous::Required, Flag::Accepted) => Some("contiguous is required, yet strided is accepted"),
        (_, Flag::Rejected) if needs_strides => {
            Some("broadcast or reversed strides need `strided: accepted`")
        }
        _ => None,
    }
}

fn quantization(contract: &Contract, fdx: Option<&Fdx>, path: &str, findings: &mut Findings) {
    let Some(quant) = fdx.and_then(|fdx| fdx.quant.as_ref()) else { return };
    let (at, in_blocks) = (|field: &str| format!("{path}.{field}"), quant.family == Family::GgmlBlock);
    if in_blocks != quant.ggml_dtype.is_some() {
        findings.error(
            QuantIncoherent,
            at("ggml_dtype"),
            "GGML_BLOCK, and no other family, needs a `ggml_dtype`",
        );
    }
    match quant.granularity {
        Some(_) if in_blocks => {
            findings.error(
                QuantIncoherent,
                at("granularity"),
                "GGML_BLOCK takes its granularity from its format",
            );
        }
        Some(Granularity::PerBlock) if quant.family != Family::Mx => {
            findings.error(QuantIncoherent, at("granularity"), "only MX has the granularity PerBlock");
        }
        _ => {}
    }
    let message = match &quant.scale_operand {
        Some(name) if in_blocks => {
            format!("GGML blocks hold their scales, so `{name}` would be a second place")
        }
        Some(name) if contract.input(name).is_none() => {
            format!("there is no input `{name}` to hold the scales")
        }
        _ => return,
    };
    findings.error(ScaleDoubleDeclared, at("scale_operand"), message);
}

fn results(contract: &Contract, findings: &mut Findings) {
    for (index, output) in contract.returns.outputs.iter().enumerate() {
        let at = |field: &str| format!("return.outputs.{index}.{field}");
        let mut roles = match &output.shape_rule {
            ShapeRule::SameAs(role) | ShapeRule::FromOperand(role) => vec![("shape_rule", role)],
            ShapeRule::MatMul(left, right) => vec![("shape_rule", left), ("shape_rule", right)],
            ShapeRule::Count(_) => Vec::new(),
        };
        if let DtypeRule::Passthrough(role) | DtypeRule::Dequant(role) = &output.dtype_rule {
            roles.push(("dtype_rule", role));
        }
        for (field, role) in roles.into_iter().filter(|(_, role)| contract.input(role).is_none()) {
            findings.error(UnknownRole, at(field), format!("there is no input `{role}`"));
        }
        quantization(contract, output.fdx.as_ref(), &at("fdx.quant"), findings);
    }
}

fn strategy(contract: &Contract, findings: &mut Findings) {
    let strided = contract.accept.inputs.iter().any(|input| input.layout.strided == Flag::Accepted);
    if let Some(strategy) = contract.caps.awkward_layout_strategy
        && strided == (strategy == Strategy::RequiresContiguous)
    {
        let message =
            format!("it is {strategy}, yet {} input accepts strides", if strided { "an" } else { "no" });
        findings.error(AwkwardStrategyIncoherent, "caps.awkward_layout_strategy", message);
    }
}

fn promises(
    Contract { cost, precision, determinism, kernel_revision_hash, .. }: &Contract,
    findings: &mut Findings,
) {
    let has_formula = cost.flops.is_some() || cost.bytes_moved.is_some();
    match cost.provenance {
        None => {
            findings.error(CostProvenanceMissing, "cost.provenance", "say `declared` or `judge_measured`")
        }
        Some(Provenance::Declared) if !has_formula && cost.class != CostClass::Free => {
            findings.error(PlaceholderCost, "cost", "a declared cost needs `flops` or `bytes_moved`");
        }
        _ => {}
    }
    for (field, bound) in [("max_relative", precision.max_relative), ("max_absolute", precision.max_absolute)]
    {
        if bound.is_some_and(|bound| bound < 0.0) {
            findings.error(PrecisionIncoherent, format!("precision.{field}"), "a bound cannot be negative");
        }
    }
    if *determinism == Determinism::Nondeterministic
        && (precision.bit_stable_on_same_hardware || !precision.audited)
    {
        let message = "a nondeterministic kernel needs `audited: true`, and cannot be bit-stable";
        findings.error(PrecisionIncoherent, "determinism", message);
    }
    if let Some(hash) = kernel_revision_hash
        && !hash.eq_ignore_ascii_case("auto")
        && u64::from_str_radix(hash.trim_start_matches("0x"), 16).is_err()
    {
        findings.error(
            BadField,
            "kernel_revision_hash",
            "it must be `auto` or a hexadecimal number of 64 bits",
        );
    }
}
