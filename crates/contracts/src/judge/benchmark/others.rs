//! Races with no peer: the other products, copies, and the planner's own cost.

use std::hint::black_box;

use blockquant::{Context, Format, Route, View};
use fastrand::Rng;

use super::{Entry, Race, Role, Table, key};
use crate::fkc::{Dtype, Operation};
use crate::judge::Bench;
use crate::judge::audit::matrices;
use crate::judge::limits::on_threads;
use crate::judge::tensor::{Style, Tensor};
use crate::judge::timing::fastest;
use crate::signature::Signature;
use crate::{Error, Key, Operand, Request, Type};

const DENSE: [[&[usize]; 2]; 5] = [
    [&[2048, 2048], &[2048, 2048]],
    [&[1001, 577], &[577, 1003]],
    [&[32, 512, 128], &[8, 128, 512]],
    [&[32, 1, 128], &[8, 128, 4096]],
    [&[4096, 8, 8], &[4096, 8, 8]],
];

/// Shapes and axes.
const PERMUTATIONS: [[&[usize]; 2]; 11] = [
    [&[8192, 8192], &[1, 0]],
    [&[4096, 14336], &[1, 0]],
    [&[7001, 9001], &[1, 0]],
    [&[1024, 1024], &[1, 0]],
    [&[64, 1024, 1024], &[0, 2, 1]],
    [&[8, 2048, 32, 128], &[0, 2, 1, 3]],
    [&[8, 2048, 32, 128], &[0, 2, 3, 1]],
    [&[64, 64, 128, 128], &[3, 2, 1, 0]],
    [&[61, 67, 131, 127], &[2, 0, 3, 1]],
    [&[16, 1000, 1000, 3], &[0, 3, 1, 2]],
    [&[16, 3, 1000, 1000], &[0, 2, 3, 1]],
];

fn inputs(call: &Signature) -> Result<Vec<Tensor>, Error> {
    Tensor::inputs(call, Style::Ordinary, &mut Rng::with_seed(1))
}

impl Bench<'_> {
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

    pub(super) fn copies(&self) -> Result<Table, Error> {
        let mut races = Vec::new();
        for kind in [Dtype::F16, Dtype::F32, Dtype::F64].map(Type::Plain) {
            for [shape, axes] in PERMUTATIONS {
                let key = key(Operation::Permute, &[kind], kind);
                let call = Signature::new(&key, vec![shape.into()], axes).map_err(Error::BadCall)?;
                let (inputs, mut copy) = (inputs(&call)?, Tensor::zeros(&call.output)?);
                for threads in self.thread_counts() {
                    let (mut entries, bytes) =
                        (self.entries(&key, &call, &inputs, threads)?, inputs[0].bytes());
                    let part = bytes.len().div_ceil(threads);
                    let mut parts = Vec::from_iter(copy.bytes_mut().chunks_mut(part).zip(bytes.chunks(part)));
                    entries.push(Entry::new(
                        "memcpy",
                        Role::Limit,
                        on_threads(&mut parts, |(to, from)| to.copy_from_slice(from)),
                    ));
                    let (case, group) =
                        (format!("{shape:?} to axes {axes:?}"), format!("{kind}, threads {threads}"));
                    races.push(Race::new(case, group, Some(bytes.len() as f64 / 1e9), entries));
                }
            }
        }
        Ok(Table::new("Permutations", "GB/s of output", races))
    }

    /// The smallest calls, with operands that are at hand, as they are in an engine.
    pub(super) fn dispatch(&self) -> Result<Table, Error> {
        type Direct<'a> = &'a dyn Fn(&mut Context, &mut [f32]) -> Result<(), blockquant::Error>;
        let (format, values, bytes) = (Format::Q8_0, [1f32; 32], [1u8; 34]);
        let (activations, matrix) =
            (View::new(&values, &[1, 32])?, blockquant::Matrix::new(format, &bytes, [1, 32])?);
        let race = |operation, kernel: &str, operands: &[Operand], direct: Direct| {
            let (mut context, request) =
                (Context::new(), Request { kernel: Some(kernel.into()), ..Request::new(operation) });
            let mut plan = self.registry.plan(&context, &request, operands)?;
            let mut out = vec![0.0; plan.output_len()];
            let entry =
                |name, role, seconds| Entry { value: 1e9 * seconds, ..Entry::new(name, role, seconds) };
            let direct = entry(
                "direct",
                Role::Limit,
                fastest(0.02, || Ok(direct(&mut context, black_box(&mut out))?))?,
            );
            let planned = entry(
                "planned",
                Role::Ours,
                fastest(0.02, || plan.run(&mut context, black_box(operands), &mut out))?,
            );
            Ok::<_, Error>(Race::new(kernel, "one block", None, vec![planned, direct]))
        };
        let races = vec![
            race(
                Operation::Dequantize,
                "dequantize.Q8_0.simd",
                &[Operand::stored(format, &bytes, &[32])?],
                &|_, out| format.decode(black_box(&bytes), out),
            )?,
            race(
                Operation::QMatMul,
                "qmatmul.Q8_0.int8",
                &[activations.into(), (&matrix).into()],
                &|context, out| context.matmul(black_box(activations), &matrix, Route::Int8, out),
            )?,
            race(Operation::Contiguize, "contiguize.tiled", &[activations.into()], &|context, out| {
                context.copy(black_box(activations), out)
            })?,
        ];
        Ok(Table::new("A planned call beside a direct one", "ns", races))
    }
}
