//! The products that have no peer: by chosen experts, dense, and by few rows.

use blockquant::{Context, Format, Route, View};

use super::{Entry, Race, Role, Table, inputs, key};
use crate::fkc::{Dtype, Operation};
use crate::judge::Bench;
use crate::judge::audit::matrices;
use crate::judge::timing::fastest;
use crate::signature::Signature;
use crate::{Error, Type};

const DENSE: [[&[usize]; 2]; 7] = [
    [&[2048, 2048], &[2048, 2048]],
    [&[1001, 577], &[577, 1003]],
    [&[32, 512, 128], &[8, 128, 512]],
    [&[32, 1, 128], &[8, 128, 4096]],
    [&[1, 4096], &[4096, 4096]],
    [&[200, 20_000], &[20_000, 200]],
    [&[4096, 8, 8], &[4096, 8, 8]],
];

impl Bench<'_> {
    /// A layer of Qwen3-30B-A3B, with other choices in each call so that the weights come from memory.
    pub(super) fn indexed(&self) -> Result<Table, Error> {
        let ([all, slots, n, k], mut races) = ([512, 8, 768, 2048], Vec::new());
        let key = key(
            Operation::QMatMulIndexed,
            &[Type::F32, Format::Q4_K.into(), Type::Plain(Dtype::U32)],
            Type::F32,
        );
        let call = Signature::sample(&key, vec![vec![all, k], vec![128, n, k], vec![all, slots]]);
        let inputs = inputs(&call)?;
        let (experts, activations, choices) = (
            matrices(&inputs[1])?,
            bytemuck::cast_slice(inputs[0].bytes()),
            bytemuck::cast_slice(inputs[2].bytes()),
        );
        for threads in self.thread_counts() {
            let mut context = Context::with_threads(threads)?;
            for tokens in [1, 16, all] {
                let mut out = vec![0.0; tokens * slots * n];
                let entry = |route: Route| {
                    let seconds = fastest(0.3, || {
                        activations.chunks(tokens * k).zip(choices.chunks(tokens * slots)).try_for_each(
                            |(activations, choices)| {
                                let (activations, choices) = (
                                    View::new(activations, &[tokens, k])?,
                                    View::new(choices, &[tokens, slots])?,
                                );
                                Ok(context.matmul_indexed(activations, &experts, choices, route, &mut out)?)
                            },
                        )
                    });
                    Ok(Entry::new(route.name(), Role::Ours, seconds?))
                };
                let entries =
                    [Route::Int8, Route::F32].into_iter().map(entry).collect::<Result<_, Error>>()?;
                races.push(Race::new(
                    format!("batch {tokens}"),
                    format!("threads {threads}"),
                    Some(call.flops() / 1e9),
                    entries,
                ));
            }
        }
        Ok(Table::new(format!("{slots} of 128 experts in Q4_K, {k}×{n}"), "GOP/s", races))
    }

    pub(super) fn dense(&mut self) -> Result<Table, Error> {
        let mut races = Vec::new();
        for threads in self.thread_counts() {
            let fma_peak = self.limits(threads).fma_peak;
            for [left, right] in DENSE {
                let (mut entries, mut flops) = (Vec::new(), 0.0);
                for kind in [Dtype::F32, Dtype::F64, Dtype::F16, Dtype::BF16].map(Type::Plain) {
                    let key = key(Operation::MatMul, &[kind; 2], kind);
                    let call = Signature::sample(&key, vec![left.into(), right.into()]);
                    let ours = self.entries(&key, &call, &inputs(&call)?, threads)?.swap_remove(0);
                    entries.push(Entry { name: kind.to_string(), ..ours });
                    flops = call.flops();
                }
                entries.push(Entry::new("FMA peak", Role::Limit, flops / fma_peak));
                races.push(Race::new(
                    format!("{left:?} by {right:?}"),
                    format!("threads {threads}"),
                    Some(flops / 1e9),
                    entries,
                ));
            }
        }
        Ok(Table::new("Dense products", "GOP/s", races))
    }

    pub(super) fn single_rows(&self) -> Result<Table, Error> {
        let race = |(format, k): (Format, usize)| {
            let key = key(Operation::QMatMul, &[Type::F32, format.into()], Type::F32);
            let call = Signature::sample(&key, vec![vec![k], vec![64, k]]);
            Ok(Race::new(
                format!("{format} {k}×64"),
                "threads 1",
                Some(call.flops() / 1e9),
                self.entries(&key, &call, &inputs(&call)?, 1)?,
            ))
        };
        let races = [(Format::Q4_K, 4096), (Format::Q8_0, 576), (Format::F16, 4096)].into_iter().map(race);
        Ok(Table::new(
            "One token by cached weights, whole and row by row",
            "GOP/s",
            races.collect::<Result<_, Error>>()?,
        ))
    }
}
