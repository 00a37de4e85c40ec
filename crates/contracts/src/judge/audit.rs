//! Holding kernels to their promises.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use blockquant::{Context, Isa, Matrix};

use super::probe::{Arrangement, Probe};
use super::tensor::Tensor;
use super::truth::{Tally, values};
use super::{Bench, Breach, Errors, Promise, Verdict};
use crate::dispatch::operand::Awkward;
use crate::dispatch::registry::Origin;
use crate::fkc::{Determinism, Operation, Terms};
use crate::{Binding, Error, Operand, Plan, Type};

/// Each probe runs three times, into an output that is full of one of these.
const POISONS: [u8; 3] = [0xa5, 0x5a, 0xc3];

/// For the first two runs, and with several threads for the third.
pub(super) struct Contexts([Context; 2]);

impl Contexts {
    fn new(isa: Isa) -> Result<Self, Error> {
        Ok(Self([Context::new().isa(isa), Context::with_threads(3)?.isa(isa)]))
    }
}

/// The audit of one binding on one instruction set.
struct Audit<'a> {
    binding: &'a Arc<Binding>,
    verdict: Verdict,
    worst: Tally,
}

impl Bench<'_> {
    /// The verdicts on bindings that share a key, for each on each of its instruction sets.
    pub(super) fn audit_alternatives(
        &self,
        bindings: &[Arc<Binding>],
        contexts: &mut Vec<Contexts>,
    ) -> Result<Vec<Vec<Verdict>>, Error> {
        let probes = match Probe::all(&bindings[0].key) {
            // No operand has its dtype, so it stays unaudited.
            Err(Error::BadCall(_)) => Vec::new(),
            probes => probes?,
        };
        for &isa in &self.sets[contexts.len()..] {
            contexts.push(Contexts::new(isa)?);
        }
        let audit = |binding: &Arc<Binding>| {
            let sets = self.sets_of(binding);
            let mut audits = Vec::from_iter(sets.iter().map(|&isa| Audit {
                binding,
                verdict: Verdict::new(binding, isa),
                worst: Tally::default(),
            }));
            // ggml aborts the process on input that it dislikes.
            for probe in probes.iter().filter(|probe| binding.origin != Origin::Peer || probe.is_ordinary()) {
                let mut first = None;
                for (audit, contexts) in audits.iter_mut().zip(&mut *contexts) {
                    if let Some(results) = self.run_probe(audit, probe, contexts)? {
                        audit.check(probe, &results, &mut first, sets[0])?;
                    }
                }
            }
            Ok(audits.into_iter().map(Audit::conclude).collect())
        };
        bindings.iter().map(audit).collect()
    }

    /// The results, unless the contract does not take the probe or the kernel fails.
    fn run_probe(
        &self,
        audit: &mut Audit,
        probe: &Probe,
        contexts: &mut Contexts,
    ) -> Result<Option<Vec<Tensor>>, Error> {
        let (isa, binding) = (contexts.0[0].instruction_set(), audit.binding);
        let mut operands = Tensor::operands(&probe.inputs)?;
        let prepared = if probe.arrangement == Arrangement::Prepared {
            prepare(&mut contexts.0[0], &probe.inputs[1])?
        } else {
            Vec::new()
        };
        let mut others = probe
            .scattered
            .iter()
            .enumerate()
            .map(|(index, input)| Ok((index, input.operand()?)))
            .collect::<Result<Vec<_>, Error>>()?;
        match (binding.key.operation, &prepared[..]) {
            (Operation::QMatMul, [matrix]) => others.push((1, matrix.into())),
            (_, [_, ..]) => others.push((1, Operand::Experts(&prepared))),
            _ => {}
        }
        others.retain(|(index, operand)| {
            let accepted = Awkward::accepted_by(&binding.contract.accept.inputs[*index].layout);
            operand
                .describe(|_, _, layout| layout != Awkward::NONE && layout.without(accepted) == Awkward::NONE)
        });
        others.iter().for_each(|&(index, operand)| operands[index] = operand);
        let plan = self.registry.fit(isa, binding, &probe.call, &operands, false).ok();
        let Some(mut plan) =
            plan.filter(|_| probe.arrangement == Arrangement::Contiguous || !others.is_empty())
        else {
            return Ok(None);
        };

        let mut results = Vec::new();
        for (poison, context) in POISONS.into_iter().zip([0, 0, 1]) {
            let mut result = Tensor::zeros(&probe.call.output)?;
            result.bytes_mut().fill(poison);
            match guarded(&mut plan, &mut contexts.0[context], &operands, &mut result) {
                Ok(Ok(())) => results.push(result),
                Ok(Err(_)) if probe.may_be_refused() => return Ok(None),
                Ok(Err(error)) => {
                    audit.breach(Promise::Completion, probe, format!("it failed with \"{error}\""));
                    return Ok(None);
                }
                Err(message) => {
                    audit.breach(Promise::Completion, probe, format!("it panicked with {message:?}"));
                    *contexts = Contexts::new(isa)?;
                    return Ok(None);
                }
            }
        }
        Ok(Some(results))
    }
}

/// Runs a plan, and gives the message of any panic.
pub(super) fn guarded(
    plan: &mut Plan,
    context: &mut Context,
    operands: &[Operand],
    result: &mut Tensor,
) -> Result<Result<(), Error>, String> {
    catch_unwind(AssertUnwindSafe(|| plan.run_bytes(context, operands, result.bytes_mut()))).map_err(
        |panic| {
            let text = panic.downcast_ref::<&str>().copied();
            text.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or_default().into()
        },
    )
}

/// The matrices that are the last two axes.
pub(super) fn matrices(weights: &Tensor) -> Result<Vec<Matrix<'_>>, Error> {
    let (Some(format), &[.., n, k]) = (weights.form.kind.format(), &weights.form.shape[..]) else {
        return Ok(Vec::new());
    };
    weights
        .bytes()
        .chunks(format.bytes_for(n * k)?)
        .map(|bytes| Ok(Matrix::new(format, bytes, [n, k])?))
        .collect()
}

pub(super) fn prepare(context: &mut Context, weights: &Tensor) -> Result<Vec<Matrix<'static>>, Error> {
    matrices(weights)?.iter().map(|matrix| Ok(context.prepare(matrix)?)).collect()
}

/// Which NaN an operation gives depends on the processor and the compiler, so all are alike.
fn same_bits(a: &Tensor, b: &Tensor) -> Result<bool, Error> {
    let alike = |(a, b): (f64, f64)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    Ok(a.bytes() == b.bytes()
        || (matches!(a.form.kind, Type::Plain(_)) && values(a)?.into_iter().zip(values(b)?).all(alike)))
}

impl Audit<'_> {
    /// Keeps the first breach of each promise.
    fn breach(&mut self, promise: Promise, probe: &Probe, detail: String) {
        if self.verdict.breaches.iter().all(|breach| breach.promise != promise) {
            self.verdict.breaches.push(Breach { promise, detail, probe: probe.to_string() });
        }
    }

    /// `first` keeps the result on the first set, which the others mostly repeat, and its errors.
    fn check(
        &mut self,
        probe: &Probe,
        results: &[Tensor],
        first: &mut Option<(Tensor, Tally)>,
        first_set: Isa,
    ) -> Result<(), Error> {
        self.verdict.probes += 1;
        let size = probe.call.output.kind.dtype().size();
        let unwritten = (0..probe.call.output.elements()).find(|index| {
            results.iter().zip(POISONS).all(|(result, poison)| {
                result.bytes()[index * size..][..size].iter().all(|&byte| byte == poison)
            })
        });
        if let Some(index) = unwritten {
            self.breach(Promise::FullOutput, probe, format!("it left element {index} unwritten"));
            return Ok(());
        }
        let (reference, known) = match first {
            Some(first) => &*first,
            None => first.insert((results[0].clone(), probe.truth.measure(&results[0])?)),
        };
        let determinism = self.binding.contract.determinism;
        if determinism == Determinism::Bitwise && !same_bits(&results[0], reference)? {
            self.breach(Promise::Determinism, probe, format!("it gave other bits than on {first_set}"));
        }
        for (run, result) in results.iter().enumerate() {
            if run > 0 && same_bits(result, &results[0])? {
                continue;
            }
            if run > 0 && determinism != Determinism::Nondeterministic {
                let when = if run == 1 { "when it ran again" } else { "on three threads" };
                self.breach(Promise::Determinism, probe, format!("it gave other bits {when}"));
            }
            let tally =
                if result.bytes() == reference.bytes() { *known } else { probe.truth.measure(result)? };
            self.check_bounds(probe, tally);
        }
        Ok(())
    }

    fn check_bounds(&mut self, probe: &Probe, tally: Tally) {
        let terms = Terms { contract: &self.binding.contract, call: &probe.call };
        let precision = &terms.contract.precision;
        if let Some(bound) = precision.max_ulp.filter(|&bound| tally.ulp > bound) {
            self.breach(Promise::MaxUlp, probe, format!("it was {} ULP off, above {bound}", tally.ulp));
        }
        for (promise, what, found, bound) in [
            (Promise::MaxRelative, "relative", tally.relative, terms.max_relative()),
            (Promise::MaxAbsolute, "absolute", tally.absolute, precision.max_absolute),
        ] {
            if let Some(bound) = bound.filter(|&bound| found > bound) {
                self.breach(promise, probe, format!("its {what} error was {found:.3e}, above {bound:.3e}"));
            }
        }
        let worst = &mut self.worst;
        (worst.ulp, worst.relative, worst.absolute) = (
            worst.ulp.max(tally.ulp),
            worst.relative.max(tally.relative),
            worst.absolute.max(tally.absolute),
        );
        if probe.is_ordinary() {
            (worst.squared_errors, worst.squares) =
                (worst.squared_errors + tally.squared_errors, worst.squares + tally.squares);
        }
    }

    fn conclude(self) -> Verdict {
        let Tally { ulp, relative, absolute, .. } = self.worst;
        let errors = Errors {
            ulp: Some(ulp),
            relative: Some(relative),
            absolute: Some(absolute),
            typical: self.worst.typical(),
        };
        let has_results = self.verdict.probes > 0
            && self.verdict.breaches.iter().all(|breach| breach.promise != Promise::FullOutput);
        Verdict { errors: if has_results { errors } else { Errors::default() }, ..self.verdict }
    }
}
