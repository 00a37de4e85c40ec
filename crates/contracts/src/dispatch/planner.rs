//! Choosing a kernel: drop those that miss the request, cost the rest, and take the cheapest.

use std::fmt;
use std::sync::Arc;

use blockquant::{Context, Format, Isa};
use serde::Serialize;

use super::operand::Awkward;
use super::plan::{Plan, Step};
use super::registry::Origin;
use crate::fkc::{CostClass, Determinism, Operation, Terms};
use crate::judge::{Speed, Verdict};
use crate::key::CPU;
use crate::signature::Signature;
use crate::{Binding, Error, Key, Operand, Registry, Type};

/// What is wanted, and how well. Start from [`Request::new`].
///
/// | Operation | Operands | Result |
/// |---|---|---|
/// | `Quantize` | Floats, and perhaps the importance of each column | That shape in `format` |
/// | `Quantize` with [feedback](blockquant::Feedback) | `f32`, and for blocks of `B` the costs `[B]` and the carry `[B, B]` | That shape in `format` |
/// | `Dequantize` | Any format | That shape in `f32` |
/// | `QMatMul` | `f32` `[.., K]`, weights `[N, K]` | `[.., N]` |
/// | `QMatMulIndexed` | `f32` `[T, K]` or `[T, S, K]`, experts `[E, N, K]`, `u32` `[T, S]` | `[T, S, N]` |
/// | `MatMul` | `[.., M, K]`, `[.., K, N]` | `[.., M, N]` |
/// | `Permute`, `Transpose`, `Contiguize` | Numbers | With its axes as in `axes`, the last two swapped, or the same |
#[derive(Clone, Debug)]
pub struct Request {
    /// What to do.
    pub operation: Operation,
    /// What `Quantize` makes.
    pub format: Option<Format>,
    /// For `Permute`: the input's axis for each of the result's.
    pub axes: Vec<usize>,
    /// The kernel must promise at most this [`Errors::ulp`](crate::judge::Errors::ulp).
    pub max_ulp: Option<u64>,
    /// The kernel must promise at most this [`Errors::relative`](crate::judge::Errors::relative).
    pub max_relative: Option<f64>,
    /// The kernel must promise at most this [`Errors::absolute`](crate::judge::Errors::absolute).
    pub max_absolute: Option<f64>,
    /// The Judge must have measured at most this [`Errors::typical`](crate::judge::Errors::typical).
    pub max_typical: Option<f64>,
    /// The kernel must promise this or more.
    pub determinism: Determinism,
    /// Only the kernel of this name will do.
    pub kernel: Option<String>,
    /// Where it must run.
    pub backend: String,
}

impl Request {
    /// An operation on the CPU, at any precision.
    pub fn new(operation: Operation) -> Self {
        Self {
            operation,
            format: None,
            axes: Vec::new(),
            max_ulp: None,
            max_relative: None,
            max_absolute: None,
            max_typical: None,
            determinism: Determinism::Nondeterministic,
            kernel: None,
            backend: CPU.into(),
        }
    }

    /// `Quantize` to a format.
    pub fn quantize(format: Format) -> Self {
        Self { format: Some(format), ..Self::new(Operation::Quantize) }
    }

    fn signature(&self, inputs: &[Operand]) -> Result<(Key, Signature), Error> {
        let kinds = Vec::from_iter(inputs.iter().map(Operand::kind));
        let output = match self.operation {
            Operation::Quantize => {
                self.format.ok_or(Error::BadCall("Quantize needs a format".into()))?.into()
            }
            Operation::Dequantize => Type::F32,
            _ => kinds.first().copied().unwrap_or(Type::F32),
        };
        let key = Key::new(self.operation, kinds, output, &self.backend).map_err(Error::BadCall)?;
        let shapes = inputs.iter().map(Operand::shape).collect::<Result<_, _>>()?;
        Signature::new(&key, shapes, &self.axes).map(|call| (key, call)).map_err(Error::BadCall)
    }

    /// Checks that a kernel is proven to meet this.
    fn admits(&self, binding: &Binding, terms: Terms, verdicts: &[Verdict], isa: Isa) -> Result<(), String> {
        let (contract, verdict) = (terms.contract, verdicts.iter().find(|verdict| verdict.covers(isa)));
        if self.kernel.as_ref().is_some_and(|name| !name.eq_ignore_ascii_case(&contract.kernel)) {
            return Err("another was asked for".into());
        }
        if let Some(breach) = verdicts.iter().flat_map(|verdict| &verdict.breaches).next() {
            return Err(format!("it broke its contract: {breach}"));
        }
        let ulp = |bound: Option<u64>| bound.map(|bound| bound as f64);
        let bounds = [
            ("bound in ULP", ulp(self.max_ulp), ulp(contract.precision.max_ulp)),
            ("relative bound", self.max_relative, terms.max_relative()),
            ("absolute bound", self.max_absolute, contract.precision.max_absolute),
            ("measured typical error", self.max_typical, verdict.and_then(|verdict| verdict.errors.typical)),
        ];
        for (what, wanted, given) in bounds {
            match (wanted, given) {
                (Some(_), None) => return Err(format!("it has no {what}")),
                (Some(wanted), Some(given)) if given > wanted || wanted.is_nan() => {
                    return Err(format!("its {what} is {given:.2e}, above {wanted:.2e}"));
                }
                _ => {}
            }
        }
        if contract.determinism < self.determinism {
            return Err(format!("it is {}, not {}", contract.determinism, self.determinism));
        }
        let demands =
            bounds.iter().any(|bound| bound.1.is_some()) || self.determinism > Determinism::Nondeterministic;
        let trusted = matches!(binding.origin, Origin::Kernels | Origin::Oracle);
        match trusted || !demands || verdict.is_some_and(|verdict| verdict.probes > 0) {
            true => Ok(()),
            false => Err(format!("the Judge has not audited it on {isa}")),
        }
    }
}

/// How long a call should take on one thread, copies included.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Estimate {
    /// Nanoseconds, from the Judge's measurements. Such a kernel goes before any other.
    Measured(f64),
    /// Nanoseconds for the work that the contract declares, at 100 GFLOP/s and 10 GB/s.
    Declared(f64),
    /// Neither measured nor declared. Such a kernel goes last.
    Unknown,
}

impl Estimate {
    fn of(terms: Terms, speed: Option<&Speed>) -> Self {
        let cost = &terms.contract.cost;
        match (speed, terms.work()) {
            (Some(speed), _) => Self::Measured(speed.nanoseconds(terms.call)),
            (None, [None, None]) if cost.class != CostClass::Free => Self::Unknown,
            (None, [flops, bytes]) => {
                let (flops, bytes) =
                    (flops.unwrap_or(terms.call.flops()), bytes.unwrap_or(terms.call.bytes()));
                Self::Declared(terms.amount(&cost.overhead_ns).unwrap_or(0.0) + flops / 100.0 + bytes / 10.0)
            }
        }
    }

    /// A copy adds its time, but does not change how much is known of the kernel.
    fn plus(self, copy: Self) -> Self {
        match (self, copy) {
            (Self::Measured(time), Self::Measured(more) | Self::Declared(more)) => {
                Self::Measured(time + more)
            }
            (Self::Declared(time), Self::Measured(more) | Self::Declared(more)) => {
                Self::Declared(time + more)
            }
            _ => Self::Unknown,
        }
    }
}

/// What the planner made of one kernel.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Candidate {
    /// Its name.
    pub kernel: String,
    /// Its cost, unless it was dropped.
    pub estimate: Option<Estimate>,
    /// Why it was dropped, or else the copies that it needs.
    pub notes: Vec<String>,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.kernel)?;
        match self.estimate {
            Some(Estimate::Measured(time)) => write!(f, "{:.2} µs, measured", time / 1e3),
            Some(Estimate::Declared(time)) => write!(f, "{:.2} µs, declared", time / 1e3),
            Some(Estimate::Unknown) => f.write_str("of unknown cost"),
            None => f.write_str("dropped"),
        }?;
        self.notes.iter().try_for_each(|note| write!(f, ", as {note}"))
    }
}

impl Registry {
    /// The cheapest kernel that meets a request, for operands of these types, shapes and layouts, on the
    /// context's instruction set. Of equals, the first registered wins.
    pub fn plan(&self, context: &Context, request: &Request, inputs: &[Operand]) -> Result<Plan, Error> {
        self.choose(context.instruction_set(), request, inputs, true)
    }

    fn choose(&self, isa: Isa, request: &Request, inputs: &[Operand], may_copy: bool) -> Result<Plan, Error> {
        let (key, call) = request.signature(inputs)?;
        let (mut candidates, mut best) = (Vec::new(), None::<Plan>);
        for binding in self.bindings.get(&key).into_iter().flatten() {
            let terms = Terms { contract: &binding.contract, call: &call };
            let admitted = request.admits(binding, terms, self.verdicts(binding), isa);
            let candidate = match admitted.and_then(|()| self.fit(isa, binding, &call, inputs, may_copy)) {
                Ok(plan) => {
                    let candidate = plan.candidates[0].clone();
                    if best.as_ref().is_none_or(|best| plan.estimate() < best.estimate()) {
                        best = Some(plan);
                    }
                    candidate
                }
                Err(reason) => {
                    Candidate { kernel: binding.contract.kernel.clone(), estimate: None, notes: vec![reason] }
                }
            };
            candidates.push(candidate);
        }
        let Some(mut plan) = best else { return Err(Error::NoKernel { key, candidates }) };
        let rank = |candidate: &Candidate| (candidate.estimate.is_none(), candidate.estimate);
        candidates.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
        plan.candidates = candidates;
        Ok(plan)
    }

    /// The plan for one kernel, if its contract takes the call.
    pub(crate) fn fit(
        &self,
        isa: Isa,
        binding: &Arc<Binding>,
        call: &Signature,
        inputs: &[Operand],
        may_copy: bool,
    ) -> Result<Plan, String> {
        let terms = Terms { contract: &binding.contract, call };
        terms.check_inputs().and_then(|()| terms.check_output())?;
        let verdict = self.verdicts(binding).iter().find(|verdict| verdict.covers(isa));
        let mut estimate = Estimate::of(terms, verdict.and_then(|verdict| verdict.speed.as_ref()));
        let (mut steps, mut notes) = (Vec::new(), Vec::new());
        for (input, operand) in binding.contract.accept.inputs.iter().zip(inputs) {
            let accepted = Awkward::accepted_by(&input.layout);
            let refused = operand.describe(|_, _, layout| layout.without(accepted));
            let reason = || format!("`{}` is {}", input.name, refused.name());
            let copy = match refused {
                Awkward::NONE => None,
                _ if refused == Awkward::PREPARED || !may_copy => return Err(reason()),
                _ => {
                    let exact = Request { max_ulp: Some(0), ..Request::new(Operation::Contiguize) };
                    let copy = self
                        .choose(isa, &exact, &[Step::elements(operand)], false)
                        .map_err(|error| error.to_string())?;
                    notes.push(format!("{}, with a copy by {}", reason(), copy.kernel().kernel));
                    estimate = estimate.plus(copy.estimate());
                    Some(copy)
                }
            };
            steps.push(Step::new(operand, accepted, copy));
        }
        let candidates =
            vec![Candidate { kernel: binding.contract.kernel.clone(), estimate: Some(estimate), notes }];
        Ok(Plan::new(isa, binding.clone(), call.clone(), steps, candidates))
    }
}
