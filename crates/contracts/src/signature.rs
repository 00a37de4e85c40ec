//! What each operation takes and gives, whoever's kernel carries it out.

use std::fmt;

use blockquant::View;

use crate::fkc::Operation;
use crate::{Key, Type};

/// An operand without its data. The shape counts values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Form {
    pub kind: Type,
    pub shape: Vec<usize>,
}

impl Form {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.len() / self.kind.block_len() * self.kind.block_bytes()
    }

    /// How many elements of its dtype it takes.
    pub fn elements(&self) -> usize {
        self.bytes() / self.kind.dtype().size()
    }

    /// Checks that rows are whole blocks, and that no size overflows.
    pub fn check(&self) -> Result<(), String> {
        let (Self { kind, shape }, most) = (self, isize::MAX as usize / 8);
        if shape.len() > 8
            || shape
                .iter()
                .try_fold(1usize, |len, &size| len.checked_mul(size.max(1)))
                .is_none_or(|len| len > most)
        {
            return Err(format!("the shape {shape:?} is too large"));
        }
        match shape.last().unwrap_or(&1).is_multiple_of(kind.block_len()) {
            true => Ok(()),
            false => {
                Err(format!("the rows of {shape:?} are not whole {kind} blocks of {}", kind.block_len()))
            }
        }
    }
}

/// A call without its data, whose shapes fit its operation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Signature {
    pub operation: Operation,
    pub inputs: Vec<Form>,
    pub output: Form,
    pub axes: Vec<usize>,
}

impl Signature {
    pub fn new(key: &Key, shapes: Vec<Vec<usize>>, axes: &[usize]) -> Result<Self, String> {
        let inputs = Vec::from_iter(
            key.inputs.iter().zip(&shapes).map(|(&kind, shape)| Form { kind, shape: shape.clone() }),
        );
        inputs.iter().try_for_each(Form::check)?;
        let shape = result_shape(key, &Vec::from_iter(shapes.iter().map(Vec::as_slice)), axes)
            .map_err(|needs| format!("{} needs {needs}, not {shapes:?}", key.operation))?;
        let output = Form { kind: key.output, shape };
        output.check()?;
        Ok(Self { operation: key.operation, inputs, output, axes: axes.into() })
    }

    /// `[batch, m, n, k]`, if this is a product.
    pub fn product(&self) -> Option<[usize; 4]> {
        if ![Operation::QMatMul, Operation::QMatMulIndexed, Operation::MatMul].contains(&self.operation) {
            return None;
        }
        let (&n, rows) = self.output.shape.split_last()?;
        let (&m, batch) = rows.split_last().unwrap_or((&1, &[]));
        Some([batch.iter().product(), m, n, *self.inputs[0].shape.last()?])
    }

    /// The multiplications and additions of a product.
    pub fn flops(&self) -> f64 {
        self.product().map_or(0.0, |sizes| 2.0 * sizes.map(|size| size as f64).iter().product::<f64>())
    }

    /// The bytes of the operands and the result, without experts that cannot be chosen, or the carry of error
    /// feedback, which is the same for any number of blocks.
    pub fn bytes(&self) -> f64 {
        let left_out = match (self.operation, &self.inputs[..]) {
            (Operation::Quantize, [_, _, carry]) => carry.bytes() as f64,
            (_, [_, experts, choices]) => {
                experts.bytes() as f64 * (1.0 - choices.len() as f64 / experts.shape[0] as f64).max(0.0)
            }
            _ => 0.0,
        };
        self.inputs.iter().chain([&self.output]).map(|form| form.bytes() as f64).sum::<f64>() - left_out
    }
}

/// The shape of the result, or what the operands would need.
fn result_shape(key: &Key, shapes: &[&[usize]], axes: &[usize]) -> Result<Vec<usize>, &'static str> {
    use Operation::*;
    match (key.operation, shapes) {
        (Quantize | Dequantize | Contiguize, &[values]) => Ok(values.into()),
        (Quantize, &[values, &[columns]])
            if columns.is_multiple_of(key.output.block_len())
                && values.iter().product::<usize>().is_multiple_of(columns) =>
        {
            Ok(values.into())
        }
        (Quantize, &[values, costs, carry]) => {
            let len = key.output.block_len();
            (costs == [len] && carry == [len; 2])
                .then(|| values.into())
                .ok_or("[.., K], and [B] and [B, B] for blocks of B")
        }
        (Quantize | Dequantize | Contiguize, _) => {
            Err("whole rows of the importance's length, in whole blocks")
        }
        (QMatMul, &[[tokens @ .., k], &[n, columns]]) if *k == columns => Ok([tokens, &[n]].concat()),
        (QMatMul, _) => Err("[.., K] and [N, K]"),
        (QMatMulIndexed, &[[tokens, uses @ .., k], &[_, n, columns], &[choosers, slots]])
            if (*tokens, *k) == (choosers, columns) && (matches!(uses, [] | [1]) || uses == [slots]) =>
        {
            Ok(vec![choosers, slots, n])
        }
        (QMatMulIndexed, _) => Err("[T, K] or [T, S, K], [E, N, K] and [T, S]"),
        (MatMul, _) => product_shape(shapes[0], shapes[1])
            .ok_or("[.., M, K] and [.., K, N], with batch axes on the left of 1 or a multiple of the right"),
        (Permute, &[shape])
            if axes.len() == shape.len() && (0..axes.len()).all(|axis| axes.contains(&axis)) =>
        {
            Ok(axes.iter().map(|&axis| shape[axis]).collect())
        }
        (Permute, _) => Err("each axis once in `axes`"),
        (Transpose, &[[batch @ .., m, n]]) => Ok([batch, &[*n, *m]].concat()),
        (Transpose, _) => Err("two axes"),
    }
}

/// The shape of a dense product, by the rules of [`blockquant::Context::matmul_dense`].
pub(crate) fn product_shape(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let of = |shape: &[usize]| View::strided(&[0f32], 0, shape, &vec![0; shape.len()]).ok();
    of(left)?.product_shape(&of(right)?).ok()
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = self.inputs.iter().map(|Form { kind, shape }| format!("{kind} {shape:?}"));
        write!(f, "{}({})", self.operation, Vec::from_iter(inputs).join(", "))
    }
}

impl Operation {
    /// The input's axis for each of the result's, in a copy.
    pub(crate) fn axes(self, rank: usize, given: &[usize]) -> Vec<usize> {
        let mut axes = if self == Self::Permute { given.into() } else { Vec::from_iter(0..rank) };
        if let (Self::Transpose, [.., rows, columns]) = (self, &mut axes[..]) {
            std::mem::swap(rows, columns);
        }
        axes
    }
}
