//! The entry points of the oracle, as kernels like any other.

use blockquant::{Context, bf16, f16};
use blockquant_reference::{self as oracle, Tensor};

use super::fast::{Done, operands};
use crate::dispatch::operand::with_element;
use crate::fkc::{Dtype, Operation};
use crate::{Call, Element, Kernel, KernelError, Operand, Out};

fn tensor<T: Element>(operand: &Operand) -> Result<Tensor<T>, KernelError> {
    Ok(Tensor::new(operand.view::<T>()?.shape(), operand.elements()?.to_vec())?)
}

fn deliver<T: Element>(result: Tensor<T>, out: Out) -> Done {
    let out = Some(out.elements()?).filter(|out| out.len() == result.data().len());
    out.map(|out| out.copy_from_slice(result.data())).ok_or_else(|| "the output has another size".into())
}

/// The oracle's format, and the number and length of the rows.
fn rows(operand: &Operand) -> Result<(oracle::Format, usize, usize), KernelError> {
    let format = oracle::Format::from_code(operand.format()?.code()).ok_or("the oracle lacks this format")?;
    let shape = operand.shape()?;
    let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
    Ok((format, outer.iter().product(), columns))
}

pub(super) fn dequantize(_: &mut Context, call: Call, out: Out) -> Done {
    let [blocks] = operands(call)?;
    let (format, n, k) = rows(blocks)?;
    deliver(oracle::dequantize_blocks(format, blocks.bytes()?, n, k)?, out)
}

pub(super) fn qmatmul(_: &mut Context, call: Call, out: Out) -> Done {
    let [activations, weights] = operands(call)?;
    let ((_, m, depth), (format, n, k)) = (rows(activations)?, rows(weights)?);
    let activations = Tensor::new(&[m, depth], activations.elements()?.to_vec())?;
    deliver(oracle::eval_qmatmul(&activations, format, weights.bytes()?, n, k)?, out)
}

pub(super) fn matmul(_: &mut Context, call: Call, out: Out) -> Done {
    fn of<T: Element + oracle::Float>(left: &Operand, right: &Operand, out: Out) -> Done {
        deliver(oracle::matmul::<T>(&tensor(left)?, &tensor(right)?)?, out)
    }
    let [left, right] = operands(call)?;
    match (left.kind().dtype(), right.kind().dtype()) {
        (Dtype::F32, Dtype::BF16) => deliver(oracle::matmul_f32_bf16(&tensor(left)?, &tensor(right)?)?, out),
        (Dtype::F64, _) => of::<f64>(left, right, out),
        (Dtype::F16, _) => of::<f16>(left, right, out),
        (Dtype::BF16, _) => of::<bf16>(left, right, out),
        _ => of::<f32>(left, right, out),
    }
}

pub(super) fn reorder(operation: Operation) -> impl Kernel {
    move |_: &mut Context, call: Call, out: Out| {
        let [values] = operands(call)?;
        let axes = operation.axes(values.shape()?.len(), call.axes);
        with_element!(out.kind.dtype(), T => deliver(oracle::permute(&tensor::<T>(values)?, &axes)?, out),
            else Err("it cannot copy that dtype".into()))
    }
}
