//! Warnings: what a coherent contract says, but can hardly mean. It is tried on the Judge's shapes.

use super::problem::Findings;
use super::problem::ProblemKind::*;
use super::rules::{Constraint, ShapeRule};
use super::{Contract, Operation, Terms};
use crate::Key;
use crate::signature::Signature;

/// What GGUF gives its tensors by default.
const GGUF_ALIGNMENT: usize = 32;
const FAST_PATHS: [&str; 3] = ["all_inputs_contiguous", "any_input_strided", "any_input_broadcast"];

pub(super) fn find(contract: &Contract, findings: &mut Findings) {
    hints(contract, findings);
    let path = if contract.fused_op.is_some() { "fused_op" } else { "op_kind" };
    let key = match contract.keys() {
        Ok(mut keys) => keys.swap_remove(0),
        Err(cause) if contract.registrable => {
            return findings.warn(OperationMismatch, path, format!("it cannot be registered: {cause}"));
        }
        Err(_) => return,
    };
    if contract.declared_operation() != Some(key.operation) {
        let message = format!("its operands are those of {}, and it is registered as that", key.operation);
        findings.warn(OperationMismatch, path, message);
    }
    constraints(contract, &key, findings);
    trial(contract, &key, findings);
}

fn hints(contract: &Contract, findings: &mut Findings) {
    for (index, path) in contract.caps.fast_paths.iter().enumerate() {
        if !FAST_PATHS.contains(&&path.when[..]) {
            let message = format!("{:?} is not one of {}", path.when, FAST_PATHS.join(", "));
            findings.warn(SuspectHint, format!("caps.fast_paths.{index}"), message);
        }
    }
    if let Some(bytes) = contract.caps.alignment_bytes.filter(|&bytes| bytes > GGUF_ALIGNMENT) {
        let message = format!("it asks for an alignment of {bytes}, but GGUF gives {GGUF_ALIGNMENT}");
        findings.warn(SuspectHint, "caps.alignment_bytes", message);
    }
    if contract
        .parameter("quant_type")
        .and_then(|field| field.constraint.as_ref())
        .is_some_and(|text| text.contains(','))
    {
        let message = "this lists several formats, but only that in `ggml_dtype` is registered";
        findings.warn(QuantIncoherent, "accept.op_params.fields.quant_type", message);
    }
}

fn constraints(contract: &Contract, key: &Key, findings: &mut Findings) {
    let result = &contract.returns.outputs[0].name;
    for (index, input) in contract.accept.inputs.iter().enumerate() {
        let path = format!("accept.inputs.{index}.shape_constraint");
        if (key.operation, index, &input.shape_constraint) == (Operation::Quantize, 1, &None) {
            findings.warn(
                SuspectConstraint,
                &path,
                "nothing ties the length of the importance to whole blocks",
            );
        }
        for (text, constraint) in input.shape_constraint.iter().flat_map(|constraints| &constraints.0) {
            let mut names = constraint.formulas().into_iter().flat_map(|formula| formula.names());
            let (kind, slip) = match (constraint, constraint.role()) {
                (Constraint::Comment, _) => {
                    (UnparseableShapeConstraint, "has prose, so it is only a comment")
                }
                (_, Some(role)) if contract.input(role).is_none() => (UnknownRole, "does not name an input"),
                (Constraint::LastDimEq(_), _) if key.operation == Operation::MatMul => {
                    (SuspectConstraint, "compares k with n; the inner axes need dim[-1]=RIGHT.dim[-2]")
                }
                _ if names.any(|name| name.split('.').next() == Some(result)) => {
                    (SuspectConstraint, "constrains the output, not this input")
                }
                _ => continue,
            };
            findings.warn(kind, &path, format!("{text:?} {slip}"));
        }
    }
}

/// Evaluates the rules and formulas on the call of the highest rank that the contract takes.
fn trial(contract: &Contract, key: &Key, findings: &mut Findings) {
    let samples = Signature::samples(key);
    let terms = samples.iter().map(|call| Terms { contract, call });
    let Some(terms) = terms
        .clone()
        .filter(|terms| terms.check_inputs().is_ok())
        .max_by_key(|terms| terms.call.inputs[0].shape.len())
    else {
        let cause = terms.filter_map(|terms| terms.check_inputs().err()).next();
        let cause = cause.unwrap_or_else(|| format!("it has no operands for {key}"));
        let message = format!("the Judge has no call that it takes, and cannot audit it: {cause}");
        return findings.warn(SuspectConstraint, "accept.inputs", message);
    };
    let rule = "return.outputs.0.shape_rule";
    if let Err(cause) = terms.check_output() {
        findings.warn(ShapeRuleMismatch, rule, cause);
    } else if matches!(contract.returns.outputs[0].shape_rule, ShapeRule::Count(_))
        && key.output.block_len() > 1
    {
        findings.warn(ShapeRuleMismatch, rule, "this counts blocks, but the dtype is that of bytes");
    }

    let (cost, memory) = (&contract.cost, &contract.cost.memory);
    for (path, formula, least) in [
        ("cost.flops", &cost.flops, terms.call.flops()),
        ("cost.bytes_moved", &cost.bytes_moved, terms.call.bytes()),
        ("cost.overhead_ns", &cost.overhead_ns, 0.0),
        ("cost.memory.device_bytes", &memory.device_bytes, 0.0),
        ("cost.memory.host_bytes", &memory.host_bytes, 0.0),
        ("cost.memory.disk_bytes", &memory.disk_bytes, 0.0),
        ("precision.max_relative_at", &contract.precision.max_relative_at, 0.0),
    ] {
        let Some(formula) = formula else { continue };
        match terms.evaluate(formula, 0) {
            Err(cause) => findings.warn(CostExprEval, path, format!("\"{formula}\" stays unknown: {cause}")),
            Ok(value) if value < least => {
                let message = format!("\"{formula}\" gives {value} for {}, which takes {least}", terms.call);
                findings.warn(CostUnderstated, path, message);
            }
            Ok(_) => {}
        }
    }
}
