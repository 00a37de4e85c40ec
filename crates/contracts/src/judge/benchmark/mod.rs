//! Races: several contenders at one job, in one run.

mod codecs;
mod copies;
mod dispatch;
mod files;
mod others;
mod products;
mod table;

use std::sync::Arc;

use blockquant::{Context, Format};
use fastrand::Rng;
pub use files::Files;
pub use table::{Entry, Mean, Race, Role, Table};

use super::tensor::{Style, Tensor};
use super::timing::fastest;
use super::{Bench, Part};
use crate::dispatch::registry::Origin;
use crate::fkc::Operation;
use crate::key::CPU;
use crate::signature::Signature;
use crate::{Binding, Error, Key, Operand, Type};

fn key(operation: Operation, inputs: &[Type], output: Type) -> Key {
    Key::new(operation, inputs.into(), output, CPU).expect("the operation has such operands")
}

fn inputs(call: &Signature) -> Result<Vec<Tensor>, Error> {
    Tensor::inputs(call, Style::Ordinary, &mut Rng::with_seed(1))
}

impl Bench<'_> {
    pub(super) fn race(&mut self, part: Part) -> Result<(), Error> {
        (self.on_step)(&format!("Timing {part}"));
        let tables = match part {
            Part::Audit => Vec::new(),
            Part::Files => vec![self.files()?],
            Part::Convert => vec![self.convert()?],
            Part::Dispatch => vec![self.dispatch()?],
            Part::Encode => vec![self.encoding()?],
            Part::Decode => vec![self.decoding()?],
            Part::Products => vec![self.products()?],
            Part::Others => vec![self.indexed()?, self.dense()?, self.single_rows()?],
            Part::Copies => vec![self.copies()?],
        };
        self.report.tables.extend(tables.into_iter().filter(|table| !table.races.is_empty()));
        Ok(())
    }

    fn formats(&self) -> Vec<Format> {
        Format::ALL.iter().copied().filter(|&format| self.options.has_format(Some(format))).collect()
    }

    fn thread_counts(&self) -> Vec<usize> {
        self.options.threads.iter().map(|count| count.get()).collect()
    }

    /// The peers' kernels for a key, and then the others but for the oracle's.
    fn contenders(&self, key: &Key) -> Vec<&Arc<Binding>> {
        let bindings = self.registry.bindings.get(key).into_iter().flatten();
        let mut bindings = Vec::from_iter(bindings.filter(|binding| binding.origin != Origin::Oracle));
        bindings.sort_by_key(|binding| binding.origin != Origin::Peer);
        bindings
    }

    /// Every contender under a key, on one call.
    fn entries(
        &self,
        key: &Key,
        call: &Signature,
        inputs: &[Tensor],
        threads: usize,
    ) -> Result<Vec<Entry>, Error> {
        let (operands, mut result) = (Tensor::operands(inputs)?, Tensor::zeros(&call.output)?);
        let (mut context, mut entries) = (Context::with_threads(threads)?, Vec::new());
        for binding in self.contenders(key).into_iter().filter(|binding| binding.origin.follows_isa()) {
            let seconds = self.time(binding, &mut context, (call, &operands), &mut result, 0.2)?;
            entries.extend(seconds.map(|seconds| Entry::of(binding, seconds)));
        }
        Ok(entries)
    }

    /// The seconds that a kernel takes for some operands, unless its contract does not take them.
    fn time(
        &self,
        binding: &Arc<Binding>,
        context: &mut Context,
        (call, operands): (&Signature, &[Operand]),
        result: &mut Tensor,
        budget: f64,
    ) -> Result<Option<f64>, Error> {
        let Ok(mut plan) = self.registry.fit(self.sets[0], binding, call, operands, false) else {
            return Ok(None);
        };
        fastest(budget, || plan.run_bytes(context, operands, result.bytes_mut())).map(Some)
    }
}

impl Entry {
    /// A kernel of ours goes by the last part of its name.
    fn of(binding: &Binding, seconds: f64) -> Self {
        let contract = &binding.contract;
        match binding.origin {
            Origin::Peer => Self::new(&contract.kernel_source, Role::Peer, seconds),
            Origin::Outside => Self::new(&contract.kernel, Role::Ours, seconds),
            _ => Self::new(contract.kernel.rsplit('.').next().unwrap_or_default(), Role::Ours, seconds),
        }
    }
}
