//! The calls with which kernels are audited.

use std::fmt;

use fastrand::Rng;

use super::tensor::{Style, Tensor};
use super::truth::Truth;
use crate::fkc::Operation;
use crate::signature::{Form, Signature};
use crate::{Error, Key, Operand, Type};

/// How operands lie in memory, for the inputs of a kernel that accepts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrangement {
    Contiguous,
    Offset,
    Strided,
    Reversed,
    Broadcast,
    Prepared,
}

pub(super) struct Probe {
    pub call: Signature,
    pub style: Style,
    pub arrangement: Arrangement,
    pub inputs: Vec<Tensor>,
    /// The same values, so arranged.
    pub scattered: Vec<Scattered>,
    pub truth: Truth,
}

impl Probe {
    /// Every sample with ordinary values, and the smaller ones with every style and arrangement.
    pub fn all(key: &Key) -> Result<Vec<Self>, Error> {
        use Arrangement::*;
        let (calls, mut random, mut probes) = (Signature::samples(key), Rng::with_seed(1), Vec::new());
        for (index, call) in calls.iter().enumerate() {
            let mut cases = vec![(Style::Ordinary, Contiguous)];
            if index + 1 < calls.len() {
                cases.extend(Style::EXTREME.map(|style| (style, Contiguous)));
                cases.extend(
                    [Offset, Strided, Reversed, Broadcast].map(|arrangement| (Style::Ordinary, arrangement)),
                );
            }
            if matches!(key.operation, Operation::QMatMul | Operation::QMatMulIndexed) {
                cases.push((Style::Ordinary, Prepared));
            }
            for (style, arrangement) in cases {
                let mut inputs = Tensor::inputs(call, style, &mut random)?;
                let moved = inputs.iter_mut().filter(|_| ![Contiguous, Prepared].contains(&arrangement));
                let scattered =
                    moved.map(|input| Scattered::new(input, arrangement)).collect::<Result<_, _>>()?;
                let truth = Truth::of(call, &inputs)?;
                probes.push(Self { call: call.clone(), style, arrangement, inputs, scattered, truth });
            }
        }
        Ok(probes)
    }

    pub fn is_ordinary(&self) -> bool {
        (self.style, self.arrangement) == (Style::Ordinary, Arrangement::Contiguous)
    }

    /// Whether its values may be beyond the format, so that an error is a right answer.
    pub fn may_be_refused(&self) -> bool {
        self.call.operation == Operation::Quantize && [Style::Large, Style::Huge].contains(&self.style)
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.call, format!("{:?} and {:?}", self.style, self.arrangement).to_lowercase())
    }
}

/// A tensor's elements, among others that must not be read.
pub(super) struct Scattered {
    memory: Tensor,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<isize>,
}

impl Scattered {
    /// To broadcast, it makes the tensor the same all along its first axis.
    fn new(tensor: &mut Tensor, arrangement: Arrangement) -> Result<Self, Error> {
        let (shape, kind) = (tensor.stored_shape(), tensor.form.kind);
        let (size, len) = (kind.dtype().size(), tensor.form.elements());
        let mut strides =
            Vec::from_iter((0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as isize));
        // The bytes of a row of blocks stay together.
        let axes = shape.len() - usize::from(matches!(kind, Type::Blocks(_)));
        let mut offset = 0;
        match arrangement {
            Arrangement::Offset => offset = kind.block_bytes() / size,
            Arrangement::Strided if axes == shape.len() => {
                (0..axes)
                    .for_each(|axis| strides[axis] = 2 * shape[..axis].iter().product::<usize>() as isize);
            }
            Arrangement::Strided => strides[..axes].iter_mut().for_each(|stride| *stride *= 2),
            Arrangement::Reversed if axes > 0 => (offset, strides[0]) = (len - len / shape[0], -strides[0]),
            Arrangement::Broadcast if axes > 0 => {
                let (first, others) = tensor.bytes_mut().split_at_mut(len / shape[0] * size);
                others.chunks_mut(first.len()).for_each(|other| other.copy_from_slice(first));
                strides[0] = 0;
            }
            _ => {}
        }
        let mut memory = Tensor::zeros(&Form { kind, shape: vec![2 * tensor.form.len()] })?;
        memory.bytes_mut().fill(0xff);
        for (index, element) in tensor.bytes().chunks(size).enumerate() {
            let step = |(place, rest): (isize, usize), (&size, &stride): (&usize, &isize)| {
                (place + (rest % size) as isize * stride, rest / size)
            };
            let (place, _) = shape.iter().zip(&strides).rev().fold((offset as isize, index), step);
            memory.bytes_mut()[place as usize * size..][..size].copy_from_slice(element);
        }
        Ok(Self { memory, offset, shape, strides })
    }

    pub fn operand(&self) -> Result<Operand<'_>, Error> {
        self.memory.strided(self.offset, &self.shape, &self.strides)
    }
}
