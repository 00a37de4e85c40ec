//! What each operation takes and gives, whoever's kernel carries it out.

use std::fmt;

use blockquant::Format;

use crate::fkc::{Dtype, Operation};

/// What an operand's elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Type {
    /// Numbers.
    Plain(Dtype),
    /// The bytes of a format that is not a dtype.
    Blocks(Format),
}

const FLOAT_FORMATS: [(Format, Dtype); 3] =
    [(Format::F32, Dtype::F32), (Format::F16, Dtype::F16), (Format::BF16, Dtype::BF16)];

impl From<Format> for Type {
    fn from(format: Format) -> Self {
        FLOAT_FORMATS
            .iter()
            .find(|float| float.0 == format)
            .map_or(Self::Blocks(format), |float| Self::Plain(float.1))
    }
}

impl Type {
    pub(crate) const F32: Self = Self::Plain(Dtype::F32);

    /// The format that stores values in this way, if there is one.
    pub fn format(self) -> Option<Format> {
        match self {
            Self::Plain(dtype) => FLOAT_FORMATS.iter().find(|float| float.1 == dtype).map(|float| float.0),
            Self::Blocks(format) => Some(format),
        }
    }

    /// The dtype in memory, which is U8 for blocks.
    pub fn dtype(self) -> Dtype {
        if let Self::Plain(dtype) = self { dtype } else { Dtype::U8 }
    }

    pub(crate) fn block_len(self) -> usize {
        self.format().map_or(1, Format::block_len)
    }

    pub(crate) fn block_bytes(self) -> usize {
        self.format().map_or(self.dtype().size(), Format::block_bytes)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Blocks(format) => format.fmt(f),
        }
    }
}

/// What alternative kernels have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Key {
    /// What they do.
    pub operation: Operation,
    /// What they take.
    pub inputs: Vec<Type>,
    /// What they give.
    pub output: Type,
    /// Where they run, in lower case.
    pub backend: String,
}

pub(crate) const CPU: &str = "cpu";

impl Key {
    /// Checks that the operation has such operands.
    pub(crate) fn new(
        operation: Operation,
        inputs: Vec<Type>,
        output: Type,
        backend: &str,
    ) -> Result<Self, String> {
        use Operation::*;
        let (stored, u32) = (|kind: Type| kind.format().is_some(), Type::Plain(Dtype::U32));
        let fits = match (operation, &inputs[..]) {
            (Quantize, &[values @ Type::Plain(_)] | &[values @ Type::Plain(_), Type::F32]) => {
                stored(values) && stored(output)
            }
            (Dequantize, &[weights]) | (QMatMul, &[Type::F32, weights]) => {
                stored(weights) && output == Type::F32
            }
            (QMatMulIndexed, &[Type::F32, weights, choices]) => {
                stored(weights) && (choices, output) == (u32, Type::F32)
            }
            (MatMul, &[values @ Type::Plain(_), Type::Plain(_)]) => output == values,
            (Permute | Transpose | Contiguize, &[values @ Type::Plain(_)]) => output == values,
            _ => false,
        };
        let key = Self { operation, inputs, output, backend: backend.to_ascii_lowercase() };
        if fits { Ok(key) } else { Err(format!("there is no operation {key}")) }
    }

    /// The type that tells it from the other keys of its operation: that of the weights, if there are any.
    pub fn subject(&self) -> Type {
        if self.operation == Operation::Quantize {
            self.output
        } else {
            self.inputs[self.inputs.len().min(2) - 1]
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = Vec::from_iter(self.inputs.iter().map(Type::to_string)).join(", ");
        write!(f, "{}({inputs}) -> {}", self.operation, self.output)?;
        if self.backend == CPU { Ok(()) } else { write!(f, " on {}", self.backend) }
    }
}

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

    /// The bytes of the operands and the result, without experts that cannot be chosen.
    pub fn bytes(&self) -> f64 {
        let unchosen = match &self.inputs[..] {
            [_, experts, choices] => {
                experts.bytes() as f64 * (1.0 - choices.len() as f64 / experts.shape[0] as f64).max(0.0)
            }
            _ => 0.0,
        };
        self.inputs.iter().chain([&self.output]).map(|form| form.bytes() as f64).sum::<f64>() - unchosen
    }

    /// Small calls that reach the corners of kernels: odd and round sizes, one token and many. The last is
    /// large enough to be shared between threads.
    pub fn samples(key: &Key) -> Vec<Self> {
        let row = |len: usize| len.next_multiple_of(key.subject().block_len());
        let dense = |left: &[usize], right: &[usize]| vec![left.to_vec(), right.to_vec()];
        let shapes = match key.operation {
            Operation::Quantize | Operation::Dequantize => {
                let shapes = [vec![1, row(1)], vec![3, row(93)], vec![2304], vec![2, 2, 512], vec![17, 256]];
                // With a flat input, the importance is that of a third of it.
                shapes.map(|shape| vec![shape.clone(), vec![shape[shape.len() - 1].min(768)]]).into()
            }
            Operation::QMatMul => [
                (&[1][..], 1, 1),
                (&[1], 32, 1024),
                (&[3], 19, 93),
                (&[2, 4], 16, 256),
                (&[23], 35, 288),
                (&[5], 150, 1024),
            ]
            .map(|(tokens, n, k)| vec![[tokens, &[row(k)]].concat(), vec![n, row(k)]])
            .into(),
            Operation::QMatMulIndexed => [(&[1][..], 2, 16, 256), (&[3, 2], 2, 19, 93), (&[13], 3, 40, 512)]
                .map(|(tokens, slots, n, k)| {
                    vec![[tokens, &[row(k)]].concat(), vec![4, n, row(k)], vec![tokens[0], slots]]
                })
                .into(),
            Operation::MatMul => vec![
                dense(&[1, 1], &[1, 1]),
                dense(&[32, 64], &[64, 64]),
                dense(&[7, 300], &[300, 19]),
                dense(&[2, 5, 33], &[2, 33, 9]),
                dense(&[4, 3, 16], &[2, 16, 8]),
                dense(&[270, 20], &[20, 130]),
            ],
            Operation::Permute | Operation::Transpose | Operation::Contiguize => {
                [vec![1, 1], vec![32, 64], vec![37, 19], vec![3, 5, 7, 11], vec![2, 150, 301]]
                    .map(|shape| vec![shape])
                    .into()
            }
        };
        Vec::from_iter(shapes.into_iter().map(|shapes| Self::sample(key, shapes)))
    }

    /// A call with shapes that are known to fit. Spare shapes are dropped, and a permutation reverses the axes.
    pub fn sample(key: &Key, mut shapes: Vec<Vec<usize>>) -> Self {
        shapes.truncate(key.inputs.len());
        let axes = Vec::from_iter((0..shapes[0].len()).rev().filter(|_| key.operation == Operation::Permute));
        Self::new(key, shapes, &axes).expect("the shapes fit the operation")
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
    let ([left @ .., m, k], [right @ .., depth, n]) = (left, right) else { return None };
    let from_end = |axes: &[usize], index: usize| axes.iter().rev().nth(index).copied().unwrap_or(1);
    let batch = (0..left.len().max(right.len())).rev().map(|index| {
        let (left, right) = (from_end(left, index), from_end(right, index));
        Some(if left == 1 { right } else { left }).filter(|len| len.is_multiple_of(right))
    });
    batch.chain([Some(*m), Some(*n).filter(|_| k == depth)]).collect()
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
