//! What a contract means: the keys that it serves, and its terms for one call.

use super::rules::{Constraint, DtypeRule, ShapeRule};
use super::{Contract, Dtype, Fdx, Formula, Operation, Parameter};
use crate::signature::{Form, Signature, product_shape};
use crate::{Key, Type};

const MAX_DTYPES: usize = 32;
/// Of what each contract of a bundle, or each of its dtypes, gets a copy of.
pub(super) const MAX_NAME: usize = 256;

impl Contract {
    /// The position of the input with this role.
    pub(crate) fn input(&self, role: &str) -> Option<usize> {
        self.accept.inputs.iter().position(|input| input.name == role)
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.accept.op_params.as_ref()?.fields.get(name)
    }

    pub(super) fn declared_operation(&self) -> Option<Operation> {
        self.op_kind.as_ref().or(self.fused_op.as_ref())?.parse().ok()
    }

    /// The keys that it serves, one for each dtype, or why it serves none.
    pub fn keys(&self) -> Result<Vec<Key>, String> {
        let declared = self.declared_operation().ok_or("its operation is unknown")?;
        let (inputs, [output]) = (&self.accept.inputs, &self.returns.outputs[..]) else {
            return Err("every operation has one output".into());
        };
        if self.caps.in_place
            || output.aliasing.as_ref().is_some_and(|rule| !rule.eq_ignore_ascii_case("none"))
        {
            return Err("no operation overwrites an input".into());
        }
        let kind = |fdx: &Option<Fdx>, dtype: Dtype| {
            let format = fdx.as_ref().and_then(|fdx| fdx.quant.as_ref()?.ggml_dtype);
            format.map_or(Type::Plain(dtype), |format| format.0.into())
        };
        let key = |variant: usize| {
            let dtype = |index: usize| {
                let dtypes = &inputs[index].dtypes;
                dtypes.get(variant).or(dtypes.first()).copied().ok_or("an input has no dtype")
            };
            let result = match &output.dtype_rule {
                DtypeRule::Fixed(dtype) => *dtype,
                DtypeRule::Passthrough(role) => {
                    dtype(self.input(role).ok_or("its dtype rule names no input")?)?
                }
                DtypeRule::Dequant(_) => Dtype::F32,
                DtypeRule::Cast(_) => return Err("no operation casts".into()),
            };
            let inputs = (0..inputs.len()).map(|index| Ok(kind(&inputs[index].fdx, dtype(index)?)));
            let (inputs, output) = (inputs.collect::<Result<Vec<_>, String>>()?, kind(&output.fdx, result));
            // FKC itself has no word for these two, so bundles call both QMatMul.
            let operation = match (declared, &inputs[..], output) {
                (Operation::QMatMul, _, Type::Blocks(_)) => Operation::Quantize,
                (Operation::QMatMul, [_], _) => Operation::Dequantize,
                _ => declared,
            };
            Key::new(operation, inputs, output, &self.backend)
        };
        let variants = inputs.iter().map(|input| input.dtypes.len()).max().unwrap_or(0).max(1);
        if variants > MAX_DTYPES || self.backend.len() > MAX_NAME {
            return Err(format!(
                "an input may have {MAX_DTYPES} dtypes, and a back end's name {MAX_NAME} bytes"
            ));
        }
        (0..variants).map(key).collect()
    }
}

/// A contract, and a call under one of its keys.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub contract: &'a Contract,
    pub call: &'a Signature,
}

impl Terms<'_> {
    fn form(&self, role: &str) -> Option<&Form> {
        match self.contract.input(role) {
            Some(index) => Some(&self.call.inputs[index]),
            None => (self.contract.returns.outputs[0].name == role).then_some(&self.call.output),
        }
    }

    /// A bare `dim` or `rank` is that of input number `own`.
    pub fn evaluate(&self, formula: &Formula, own: usize) -> Result<f64, String> {
        formula.evaluate(&|name, index| self.lookup(name, index, own).map(|size| size as f64))
    }

    fn lookup(&self, name: &str, index: Option<isize>, own: usize) -> Option<usize> {
        let (form, property) = match name.split_once('.') {
            Some((role, property)) => (self.form(role)?, property),
            None if ["dim", "rank"].contains(&name) => (&self.call.inputs[own], name),
            None => return self.size(name).filter(|_| index.is_none()),
        };
        match (property, index) {
            ("dim", Some(index @ 0..)) => form.shape.get(index as usize).copied(),
            ("dim", Some(index)) => form.shape.get(form.shape.len().checked_add_signed(index)?).copied(),
            ("rank", None) => Some(form.shape.len()),
            ("len", None) => Some(form.len()),
            ("bytes", None) => Some(form.bytes()),
            _ => None,
        }
    }

    fn size(&self, name: &str) -> Option<usize> {
        let output = &self.call.output;
        let sizes = self.call.product().or_else(|| {
            // With a parameter `k`, a contract sees even its single operand as `n` rows of `k`.
            let (&k, rows) = output.shape.split_last().filter(|_| self.contract.parameter("k").is_some())?;
            Some([1, 1, rows.iter().product(), k])
        });
        match (name, sizes) {
            ("dtype_bytes", _) => Some(output.kind.dtype().size()),
            ("n_per_row", None) => self.call.inputs.get(1).map(Form::len),
            ("n", None) => Some(output.len()),
            (_, sizes) => Some(sizes?[["batch", "m", "n", "k"].iter().position(|&known| known == name)?]),
        }
    }

    /// Checks the inputs' ranks and constraints.
    pub fn check_inputs(&self) -> Result<(), String> {
        for (index, (input, form)) in self.contract.accept.inputs.iter().zip(&self.call.inputs).enumerate() {
            // FKC gives blocks the rank of their bytes, which are flat whatever their shape.
            let flat = matches!(form.kind, Type::Blocks(_)) && input.rank.0 == (1..=1);
            let refusal =
                |rule: String| format!("`{}` has the shape {:?}, but needs {rule}", input.name, form.shape);
            if !flat && !input.rank.0.contains(&form.shape.len()) {
                return Err(refusal(format!("the rank {}", input.rank)));
            }
            for (text, constraint) in input.shape_constraint.iter().flat_map(|constraints| &constraints.0) {
                if !self.holds(constraint, index).map_err(|cause| format!("in {text:?}, {cause}"))? {
                    return Err(refusal(text.clone()));
                }
            }
        }
        Ok(())
    }

    fn holds(&self, constraint: &Constraint, own: usize) -> Result<bool, String> {
        let (shape, value) = (&self.call.inputs[own].shape, |formula| self.evaluate(formula, own));
        let other =
            |role: &str| self.form(role).map(|form| &form.shape).ok_or(format!("`{role}` is not defined"));
        Ok(match constraint {
            Constraint::SameAs(role) => shape == other(role)?,
            Constraint::SameRank(role) => shape.len() == other(role)?.len(),
            Constraint::BroadcastTo(role) => {
                let to = other(role)?;
                let fits = |(&from, &to): (&usize, &usize)| from == 1 || from == to;
                shape.len() <= to.len() && shape.iter().rev().zip(to.iter().rev()).all(fits)
            }
            Constraint::LastDimEq(role) => match self.size(role).filter(|_| self.form(role).is_none()) {
                Some(size) => shape.last() == Some(&size),
                None => shape.last() == other(role)?.last(),
            },
            Constraint::Rank(rank) => rank.0.contains(&shape.len()),
            Constraint::Equal(a, b) => value(a)? == value(b)?,
            Constraint::Divisible(a, b) => {
                let dividend = value(a)?;
                dividend == 0.0 || dividend % value(b)? == 0.0
            }
            Constraint::AtLeast(a, b) => value(a)? >= value(b)?,
            Constraint::Comment => true,
        })
    }

    /// Checks that the shape rule gives the shape of the operation's result.
    pub fn check_output(&self) -> Result<(), String> {
        let (rule, output) = (&self.contract.returns.outputs[0].shape_rule, &self.call.output);
        let shape = |role: &str| self.form(role).map(|form| &form.shape[..]);
        let agrees = match rule {
            ShapeRule::SameAs(role) => shape(role) == Some(&output.shape),
            ShapeRule::MatMul(left, right) => shape(left)
                .zip(shape(right))
                .and_then(|(left, right)| product_shape(left, right))
                .is_some_and(|shape| shape == output.shape),
            ShapeRule::FromOperand(_) => true,
            ShapeRule::Count(count) => {
                let (blocks, elements) = (output.len() / output.kind.block_len(), output.elements());
                [blocks as f64, elements as f64].contains(&self.evaluate(count, 0)?)
            }
        };
        if agrees {
            Ok(())
        } else {
            Err(format!("{rule} does not give the result's shape, {:?}", output.shape))
        }
    }

    /// The bound on the relative error of this call.
    pub fn max_relative(&self) -> Option<f64> {
        let precision = &self.contract.precision;
        let at_size = precision.max_relative_at.as_ref().and_then(|formula| self.evaluate(formula, 0).ok());
        [precision.max_relative, at_size].into_iter().flatten().reduce(f64::min)
    }

    /// The flops and the bytes that the contract declares, as far as they can be known.
    pub fn work(&self) -> [Option<f64>; 2] {
        [&self.contract.cost.flops, &self.contract.cost.bytes_moved].map(|formula| self.amount(formula))
    }

    pub fn amount(&self, formula: &Option<Formula>) -> Option<f64> {
        self.evaluate(formula.as_ref()?, 0).ok().filter(|&value| value >= 0.0)
    }
}
