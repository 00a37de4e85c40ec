//! The entry points of the `blockquant` crate's kernels.

use std::borrow::Cow;
use std::cell::RefCell;

use blockquant::{Context, Encoder, Feedback, Int8Activations, Matrix, Route, Search, bf16, f16};

use crate::dispatch::operand::with_element;
use crate::fkc::{Dtype, Operation};
use crate::{Call, Element, Kernel, KernelError, Operand, Out};

pub(super) type Done = Result<(), KernelError>;

/// An outside contract may link to one of our entry points with the wrong operands.
pub(crate) fn operands<'a, const N: usize>(call: Call<'a>) -> Result<&'a [Operand<'a>; N], KernelError> {
    call.inputs.try_into().map_err(|_| format!("it takes {N} operands").into())
}

pub(super) fn dequantize(context: &mut Context, call: Call, out: Out) -> Done {
    let [blocks] = operands(call)?;
    Ok(blocks.format()?.decode_on(context.instruction_set(), blocks.bytes()?, out.elements()?)?)
}

pub(super) fn quantize(search: Search) -> impl Kernel {
    move |context: &mut Context, call: Call, out: Out| {
        let format = out.kind.format().ok_or("the output is not a format")?;
        let mut encoder = Encoder::new(format).search(search).isa(context.instruction_set());
        if let Some(importance) = call.inputs.get(1) {
            encoder = encoder.importance(importance.elements()?)?;
        }
        Ok(encoder.encode_bytes(call.inputs[0].format()?, call.inputs[0].bytes()?, out.bytes)?)
    }
}

pub(super) fn feedback(context: &mut Context, call: Call, out: Out) -> Done {
    let [values, costs, carry] = operands(call)?;
    let (format, costs, carry) = (
        out.kind.format().ok_or("the output is not a format")?,
        costs.elements::<f32>()?,
        carry.elements::<f32>()?,
    );
    let order = Vec::from_iter(0..format.block_len());
    if carry.len() != order.len().pow(2) {
        return Err("`carry` is not a block's length squared".into());
    }
    let feedback =
        Feedback::new(format, &order, |later, earlier| carry[later * order.len() + earlier], costs)?;
    Ok(feedback.isa(context.instruction_set()).encode(values.elements()?, out.bytes)?)
}

/// The matrices of some weights, which are the last two axes.
fn matrices<'a>(
    weights: &Operand<'a>,
    columns: usize,
) -> Result<impl Iterator<Item = Result<Matrix<'a>, blockquant::Error>> + use<'a>, KernelError> {
    let (format, bytes) = (weights.format()?, weights.bytes()?);
    let (count, rows) = weights.describe(|_, shape, _| match *shape {
        [rows, _] => Ok((1, rows)),
        [count, rows, _] => Ok((count, rows)),
        _ => Err("weights have two or three axes"),
    })?;
    let len = bytes.len() / count.max(1);
    Ok((0..count).map(move |index| Matrix::new(format, &bytes[index * len..][..len], [rows, columns])))
}

#[inline]
fn matrix<'a>(weights: &Operand<'a>, activations: &Operand) -> Result<Cow<'a, Matrix<'a>>, KernelError> {
    match *weights {
        Operand::Matrix(matrix) => Ok(Cow::Borrowed(matrix)),
        _ => Ok(Cow::Owned(matrices(weights, activations.row_len())?.next().ok_or("there are no weights")??)),
    }
}

pub(super) fn qmatmul(route: Route) -> impl Kernel {
    move |context: &mut Context, call: Call, out: Out| {
        let [activations, weights] = operands(call)?;
        Ok(context.matmul(activations.view()?, &*matrix(weights, activations)?, route, out.elements()?)?)
    }
}

pub(super) fn indexed(route: Route) -> impl Kernel {
    move |context: &mut Context, call: Call, out: Out| {
        let [activations, experts, choices] = operands(call)?;
        let experts = match *experts {
            Operand::Experts(experts) => Cow::Borrowed(experts),
            _ => matrices(experts, activations.row_len())?.collect::<Result<_, _>>()?,
        };
        Ok(context.matmul_indexed(activations.view()?, &experts, choices.view()?, route, out.elements()?)?)
    }
}

/// Calls `then` with the rounded activations, in memory that the thread keeps.
fn round(
    context: &mut Context,
    activations: &Operand,
    then: impl FnOnce(&mut Context, &Int8Activations) -> Done,
) -> Done {
    thread_local!(static ROUNDED: RefCell<Int8Activations> = RefCell::default());
    ROUNDED.with_borrow_mut(|rounded| {
        context.quantize(activations.view()?, rounded)?;
        then(context, rounded)
    })
}

pub(super) fn rounded(context: &mut Context, call: Call, out: Out) -> Done {
    let [activations, weights] = operands(call)?;
    let weights = matrix(weights, activations)?;
    round(context, activations, |context, rounded| {
        Ok(context.matmul_int8(rounded, &weights, out.elements()?)?)
    })
}

/// Fills the output with the `product` of each token's number and each row of weights.
fn by_rows(call: Call, out: Out, mut product: impl FnMut(usize, &[u8]) -> Result<f32, KernelError>) -> Done {
    let [activations, weights] = operands(call)?;
    let (rows, bytes) = (matrix(weights, activations)?.shape()[0].max(1), weights.bytes()?);
    for (token, out) in out.elements::<f32>()?.chunks_mut(rows).enumerate() {
        for (row, out) in out.iter_mut().enumerate() {
            *out = product(token, &bytes[row * (bytes.len() / rows)..][..bytes.len() / rows])?;
        }
    }
    Ok(())
}

pub(super) fn dot(context: &mut Context, call: Call, out: Out) -> Done {
    let [activations, weights] = operands(call)?;
    let (values, len, format) = (activations.elements::<f32>()?, activations.row_len(), weights.format()?);
    by_rows(call, out, |token, row| {
        let values = values.get(token * len..(token + 1) * len).ok_or("the output has too many rows")?;
        Ok(context.dot(values, format, row)?)
    })
}

pub(super) fn dot_int8(context: &mut Context, call: Call, out: Out) -> Done {
    let [activations, weights] = operands(call)?;
    let format = weights.format()?;
    round(context, activations, |context, rounded| {
        by_rows(call, out, |token, row| Ok(context.dot_int8(rounded, token, format, row)?))
    })
}

pub(super) fn matmul(context: &mut Context, call: Call, out: Out) -> Done {
    fn of<T: Element + blockquant::Element>(context: &mut Context, call: Call, out: Out) -> Done {
        let [left, right] = operands(call)?;
        Ok(context.matmul_dense(left.view::<T>()?, right.view()?, out.elements()?)?)
    }
    match out.kind.dtype() {
        Dtype::F64 => of::<f64>(context, call, out),
        Dtype::F16 => of::<f16>(context, call, out),
        Dtype::BF16 => of::<bf16>(context, call, out),
        _ => of::<f32>(context, call, out),
    }
}

pub(super) fn copy(operation: Operation) -> impl Kernel {
    move |context: &mut Context, call: Call, out: Out| {
        let [values] = operands(call)?;
        with_element!(out.kind.dtype(), T => {
            let view = match operation {
                Operation::Permute => values.view::<T>()?.permute(call.axes)?,
                Operation::Transpose => values.view()?.transpose()?,
                _ => values.view()?,
            };
            Ok(context.copy(view, out.elements()?)?)
        }, else Err("it cannot copy that dtype".into()))
    }
}
