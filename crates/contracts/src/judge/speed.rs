//! How long a kernel takes, in a form that the planner can apply to any call.

use std::sync::Arc;

use blockquant::{Context, Isa};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::audit::guarded;
use super::tensor::{Style, Tensor};
use super::timing::fastest;
use super::{Bench, Verdict};
use crate::dispatch::registry::Origin;
use crate::fkc::Operation;
use crate::signature::Signature;
use crate::{Binding, Error, Key};

/// A kernel's speed on one thread, with its operands in the caches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Speed {
    /// The time of the smallest call.
    pub overhead_ns: f64,
    /// Bytes of operands and results. For a product, with one token.
    pub bytes_per_second: f64,
    /// Multiplications and additions of a product, with many tokens.
    pub flops_per_second: Option<f64>,
}

impl Speed {
    pub(crate) fn nanoseconds(&self, call: &Signature) -> f64 {
        let arithmetic = self.flops_per_second.map_or(0.0, |rate| call.flops() / rate);
        self.overhead_ns + 1e9 * arithmetic.max(call.bytes() / self.bytes_per_second)
    }
}

/// Calls that grow, so that a slow kernel can stop early.
type Ladder = Vec<(Signature, Vec<Tensor>)>;

fn ladder(key: &Key, tokens: usize) -> Result<Ladder, Error> {
    let shapes = |[n, k]: [usize; 2]| match key.operation {
        Operation::QMatMul => vec![vec![tokens, k], vec![n, k]],
        Operation::QMatMulIndexed => vec![vec![tokens, k], vec![2, n, k], vec![tokens, 2]],
        Operation::MatMul => vec![vec![tokens, k], vec![k, n]],
        _ => vec![vec![n / 2, k], vec![k]],
    };
    with_inputs([[32, 256], [64, 512], [128, 1024]].map(|size| Signature::sample(key, shapes(size))).into())
}

fn with_inputs(calls: Vec<Signature>) -> Result<Ladder, Error> {
    let fill =
        |call| Tensor::inputs(&call, Style::Ordinary, &mut Rng::with_seed(2)).map(|inputs| (call, inputs));
    calls.into_iter().map(fill).collect()
}

impl Bench<'_> {
    /// Adds the speed to the verdicts on bindings that share a key.
    pub(super) fn time_alternatives(
        &self,
        bindings: &[Arc<Binding>],
        verdicts: &mut [Vec<Verdict>],
    ) -> Result<(), Error> {
        let key = &bindings[0].key;
        let mut samples = Signature::samples(key);
        let is_product = samples[0].product().is_some();
        samples.truncate(2);
        let (smallest, streams) = (with_inputs(samples)?, ladder(key, 1)?);
        let batches = if is_product { ladder(key, 48)? } else { Vec::new() };
        for (binding, verdicts) in bindings.iter().zip(verdicts) {
            for (&isa, verdict) in self.sets_of(binding).iter().zip(verdicts) {
                if verdict.probes == 0
                    || !verdict.breaches.is_empty()
                    || (is_product && binding.origin == Origin::Peer)
                {
                    continue;
                }
                let time = |ladder, enough| self.climb(binding, isa, ladder, enough);
                let (Some((_, overhead)), Some(stream)) = (time(&smallest, 0.0), time(&streams, 5e-5)) else {
                    continue;
                };
                // The overhead is counted apart, but is never most of a call that is this large.
                let busy = |seconds: f64| (seconds - overhead).max(seconds / 2.0);
                verdict.speed = Some(Speed {
                    overhead_ns: 1e9 * overhead,
                    bytes_per_second: stream.0.bytes() / busy(stream.1),
                    flops_per_second: time(&batches, 5e-5)
                        .map(|(call, seconds)| call.flops() / busy(seconds)),
                });
            }
        }
        Ok(())
    }

    /// The first call that takes `enough` seconds, or else the last that the kernel takes, and its time.
    fn climb<'a>(
        &self,
        binding: &Arc<Binding>,
        isa: Isa,
        ladder: &'a Ladder,
        enough: f64,
    ) -> Option<(&'a Signature, f64)> {
        let (mut context, mut last) = (Context::new().isa(isa), None);
        for (call, inputs) in ladder {
            let (operands, mut result) = (Tensor::operands(inputs).ok()?, Tensor::zeros(&call.output).ok()?);
            let Ok(mut plan) = self.registry.fit(isa, binding, call, &operands, false) else { continue };
            let run = || guarded(&mut plan, &mut context, &operands, &mut result).map_err(Error::BadCall)?;
            let seconds = fastest(3e-4, run).ok()?;
            last = Some((call, seconds));
            if seconds >= enough {
                break;
            }
        }
        last
    }
}
