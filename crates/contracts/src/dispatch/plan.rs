//! A chosen kernel, ready to be called.

use std::fmt;
use std::sync::Arc;

use blockquant::{Context, Isa};
use bytemuck::cast_slice_mut;

use super::operand::Awkward;
use crate::fkc::Contract;
use crate::signature::Signature;
use crate::{Binding, Call, Candidate, Element, Error, Estimate, Operand, Out, Type};

/// A kernel, and the copies that it needs, for operands like those that it was planned with.
///
/// Keep it and run it many times. It is displayed as the reasons for the choice.
#[derive(Clone, Debug)]
pub struct Plan {
    isa: Isa,
    binding: Arc<Binding>,
    call: Signature,
    output_bytes: usize,
    steps: Vec<Step>,
    /// The chosen one first.
    pub(super) candidates: Vec<Candidate>,
}

/// What one operand must be like, and how it reaches the kernel.
#[derive(Clone, Debug)]
pub(super) struct Step {
    kind: Type,
    stored_shape: Vec<usize>,
    accepted: Awkward,
    copy: Option<(Plan, Vec<u64>)>,
}

impl Step {
    pub fn new(operand: &Operand, accepted: Awkward, copy: Option<Plan>) -> Self {
        // The plan of the copy checks the strides.
        let accepted = if copy.is_some() { Awkward::STRIDES } else { accepted };
        let copy = copy.map(|plan| (plan, Vec::new()));
        operand.describe(|kind, shape, _| Self { kind, stored_shape: shape.into(), accepted, copy })
    }

    /// Blocks are copied as bytes.
    pub fn elements<'a>(operand: &Operand<'a>) -> Operand<'a> {
        if let Operand::Blocks(_, bytes) = *operand { bytes.into() } else { *operand }
    }

    #[inline]
    fn takes(&self, operand: &Operand) -> bool {
        operand.describe(|kind, shape, layout| {
            kind == self.kind
                && shape.iter().eq(&self.stored_shape)
                && layout.without(self.accepted) == Awkward::NONE
        })
    }

    fn pass<'a>(&'a mut self, context: &mut Context, operand: &Operand<'a>) -> Result<Operand<'a>, Error> {
        let Some((plan, buffer)) = &mut self.copy else { return Ok(*operand) };
        let words = plan.output_bytes.div_ceil(8);
        buffer.try_reserve_exact(words - buffer.len()).map_err(|_| blockquant::Error::TooLarge)?;
        buffer.resize(words, 0);
        let bytes = &mut cast_slice_mut(buffer)[..plan.output_bytes];
        plan.run_bytes(context, &[Self::elements(operand)], bytes)?;
        Operand::contiguous(self.kind, bytes, &self.stored_shape)
    }
}

impl Plan {
    pub(super) fn new(
        isa: Isa,
        binding: Arc<Binding>,
        call: Signature,
        steps: Vec<Step>,
        candidates: Vec<Candidate>,
    ) -> Self {
        Self { isa, binding, output_bytes: call.output.bytes(), call, steps, candidates }
    }

    /// The contract of the chosen kernel.
    pub fn kernel(&self) -> &Contract {
        &self.binding.contract
    }

    /// How long a call should take.
    pub fn estimate(&self) -> Estimate {
        self.candidates[0].estimate.unwrap_or(Estimate::Unknown)
    }

    /// Every kernel under the key, from the chosen one to those that were dropped.
    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    /// The shape of the result, which counts values.
    pub fn output_shape(&self) -> &[usize] {
        &self.call.output.shape
    }

    /// How many elements the output must have. Those of blocks are bytes.
    pub fn output_len(&self) -> usize {
        self.call.output.elements()
    }

    /// Checks that the operands, the output and the instruction set are as planned, and runs the kernel.
    #[inline]
    pub fn run<T: Element>(
        &mut self,
        context: &mut Context,
        inputs: &[Operand],
        out: &mut [T],
    ) -> Result<(), Error> {
        if T::DTYPE != self.call.output.kind.dtype() || size_of_val(out) != self.output_bytes {
            let (len, dtype) = (self.output_len(), self.call.output.kind.dtype());
            return Err(Error::BadCall(format!(
                "the output needs {len} of {dtype}, not {} of {}",
                out.len(),
                T::DTYPE
            )));
        }
        self.run_bytes(context, inputs, cast_slice_mut(out))
    }

    pub(crate) fn run_bytes(
        &mut self,
        context: &mut Context,
        inputs: &[Operand],
        bytes: &mut [u8],
    ) -> Result<(), Error> {
        let fits = inputs.len() == self.steps.len()
            && self.steps.iter().zip(inputs).all(|(step, input)| step.takes(input));
        if !fits || context.instruction_set() != self.isa {
            let (call, planned, used) = (&self.call, self.isa, context.instruction_set());
            return Err(Error::BadCall(format!(
                "the plan is for {call} on {planned}, not for {inputs:?} on {used}"
            )));
        }
        let mut copied;
        let inputs = if self.steps.iter().any(|step| step.copy.is_some()) {
            // No operation has more operands.
            copied = [inputs[0]; 3];
            for ((step, input), place) in self.steps.iter_mut().zip(inputs).zip(&mut copied) {
                *place = step.pass(context, input)?;
            }
            &copied[..inputs.len()]
        } else {
            inputs
        };
        let (call, out) =
            (Call { inputs, axes: &self.call.axes }, Out { kind: self.call.output.kind, bytes });
        (self.binding.kernel)(context, call, out)
            .map_err(|cause| Error::Kernel { kernel: self.binding.contract.kernel.clone(), cause })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} takes {}", self.call, self.isa, self.kernel().kernel)?;
        self.candidates.iter().try_for_each(|candidate| write!(f, "\n  {candidate}"))
    }
}
