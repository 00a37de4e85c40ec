//! Races: several contenders at one job, in one run.

mod codecs;
mod files;
mod others;
mod products;
mod table;

use std::sync::Arc;

use blockquant::{Context, Format};
pub use files::Files;
pub use table::{Entry, Mean, Race, Role, Table};

use super::tensor::Tensor;
use super::timing::fastest;
use super::{Bench, Part};
use crate::dispatch::registry::Origin;
use crate::fkc::Operation;
use crate::signature::{CPU, Signature};
use crate::{Binding, Error, Key, Operand, Type};

fn key(operation: Operation, inputs: &[Type], output: Type) -> Key {
    Key::new(operation, inputs.into(), output, CPU).expect("the operation has such operands")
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
