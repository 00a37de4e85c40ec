//! Quantized products, with the weights coming from memory as a model's do.

use std::time::Duration;

use blockquant::{Context, Format, Matrix, Route, View};
use bytemuck::{cast_slice, cast_slice_mut};
use fastrand::Rng;

use super::{Entry, Race, Role, Table, key};
use crate::fkc::Operation;
use crate::judge::audit::{matrices, prepare};
use crate::judge::tensor::{Style, Tensor};
use crate::judge::timing::fastest;
use crate::judge::{Bench, Limits};
use crate::providers::llama::graph::{Graph, Tensors};
use crate::signature::{Form, Signature};
use crate::{Error, Type};

/// Enough weights that none is still cached when its turn comes again.
const BEYOND_CACHES: usize = 256 << 20;
/// Of the smallest matrices, so that their bookkeeping stays small.
const MAX_COPIES: usize = 4096;
const ROUNDS: usize = 3;

/// Copies of one matrix, as each contender holds them.
struct Weights<'a> {
    format: Format,
    borrowed: Vec<Matrix<'a>>,
    prepared: Vec<Matrix<'static>>,
    /// Plain, and repacked where a peer can do that.
    peers: Vec<(&'static str, Tensors<'a>)>,
}

enum Contender<'a> {
    /// Each layer has an output of its own, as in the peers' graphs.
    Ours(&'a [Matrix<'a>], Route, Vec<Tensor>),
    Peer(Graph<'a>),
}

fn signature(format: Format, tokens: usize, [n, k]: [usize; 2]) -> Result<Signature, Error> {
    let key = key(Operation::QMatMul, &[Type::F32, format.into()], Type::F32);
    Signature::new(&key, vec![vec![tokens, k], vec![n, k]], &[]).map_err(Error::BadOptions)
}

impl Bench<'_> {
    pub(super) fn products(&mut self) -> Result<Table, Error> {
        let limits = Vec::from_iter(self.thread_counts().into_iter().map(|threads| self.limits(threads)));
        let mut races = Vec::new();
        for [n, k] in self.options.shapes.iter().map(|shape| shape.map(usize::from)) {
            for format in self.formats().into_iter().filter(|format| k.is_multiple_of(format.block_len())) {
                let asked = !self.options.formats.is_empty() || self.peers.is_empty();
                if !asked && !self.peers.iter().any(|build| build.multiplies(format)) {
                    continue;
                }
                (self.on_step)(&format!("Multiplying {format} {k}×{n}"));
                let matrix =
                    Tensor::inputs(&signature(format, 1, [n, k])?, Style::Ordinary, &mut Rng::with_seed(1))?
                        .swap_remove(1);
                let copies = BEYOND_CACHES.div_ceil(matrix.bytes().len()).min(MAX_COPIES);
                let mut all = Tensor::zeros(&Form { kind: format.into(), shape: vec![copies, n, k] })?;
                all.bytes_mut()
                    .chunks_mut(matrix.bytes().len())
                    .for_each(|copy| copy.copy_from_slice(matrix.bytes()));
                let mut weights = Weights {
                    format,
                    borrowed: matrices(&all)?,
                    prepared: prepare(&mut Context::new(), &all)?,
                    peers: Vec::new(),
                };
                for build in self.peers.iter().filter(|build| build.multiplies(format)) {
                    for repack in [false, true] {
                        weights.peers.extend(
                            build
                                .weights(format, matrix.bytes(), k, copies, repack)?
                                .map(|tensors| (build.name(), tensors)),
                        );
                    }
                }
                for tokens in &self.options.batches {
                    for limits in &limits {
                        races.push(weights.race(tokens.get(), limits)?);
                    }
                }
            }
        }
        Ok(Table::new("Products, with shapes as row length × rows", "GOP/s", races))
    }
}

impl Weights<'_> {
    fn race(&self, tokens: usize, limits: &Limits) -> Result<Race, Error> {
        let (format, [n, k], threads) = (self.format, self.borrowed[0].shape(), limits.threads);
        let call = signature(format, tokens, [n, k])?;
        // Where arithmetic is the limit, fewer layers will do.
        let layers = if tokens <= 16 {
            self.borrowed.len()
        } else {
            ((8e9 / call.flops()) as usize).clamp(1, self.borrowed.len())
        };
        let input = Tensor::inputs(
            &signature(Format::F32, tokens, [1, k])?,
            Style::Ordinary,
            &mut Rng::with_seed(2),
        )?
        .swap_remove(0);
        let activations = View::new(cast_slice(input.bytes()), &[tokens, k])?;
        let mut contenders = Vec::new();
        for (name, tensors) in &self.peers {
            let graph = tensors.graph(layers, cast_slice(input.bytes()), threads)?;
            contenders.push((Entry::new(name, Role::Peer, f64::INFINITY), Contender::Peer(graph)));
        }
        for (name, matrices, route) in [
            ("int8", &self.prepared[..], Route::Int8),
            ("not prepared", &self.borrowed, Route::Int8),
            ("f32", &self.prepared, Route::F32),
        ] {
            let outputs = (0..layers).map(|_| Tensor::zeros(&call.output)).collect::<Result<_, _>>()?;
            contenders.push((
                Entry::new(name, Role::Ours, f64::INFINITY),
                Contender::Ours(matrices, route, outputs),
            ));
        }

        // They take turns, so that a slow spell of the machine does not fall on one alone.
        let mut context = Context::with_threads(threads)?;
        for _ in 0..ROUNDS {
            for (entry, contender) in &mut contenders {
                // Until then, the last contender's threads may still be spinning.
                std::thread::sleep(Duration::from_millis(if threads > 1 { 20 } else { 0 }));
                let seconds = fastest(0.03, || match contender {
                    Contender::Peer(graph) => graph.run(),
                    Contender::Ours(matrices, route, outputs) => {
                        matrices.iter().zip(outputs).try_for_each(|(matrix, out)| {
                            Ok(context.matmul(
                                activations,
                                matrix,
                                *route,
                                cast_slice_mut(out.bytes_mut()),
                            )?)
                        })
                    }
                })?;
                entry.seconds = entry.seconds.min(seconds / layers as f64);
            }
        }

        let mut entries = with_errors(contenders, &call.output)?;
        // A peer counts with the better of its plain and repacked weights.
        entries.dedup_by(|later, kept| {
            let same = later.name == kept.name;
            if same && later.seconds < kept.seconds {
                std::mem::swap(later, kept);
            }
            same
        });
        entries.push(match tokens {
            ..=4 => Entry::new("memory", Role::Limit, format.bytes_for(n * k)? as f64 / limits.memory_read),
            _ => Entry::new("FMA peak", Role::Limit, call.flops() / limits.fma_peak),
        });
        let kind = if format.is_quantized() { "blocks" } else { format.name() };
        let group = format!("{kind}, batch {tokens}, threads {threads}");
        Ok(Race::new(format!("{format} {k}×{n}"), group, Some(call.flops() / 1e9), entries))
    }
}

/// The oracle would take minutes, so errors are measured from the last contender: the audited `f32` route.
fn with_errors(contenders: Vec<(Entry, Contender)>, form: &Form) -> Result<Vec<Entry>, Error> {
    let result = |contender: &Contender| match contender {
        Contender::Ours(.., outputs) => Ok(outputs[0].clone()),
        Contender::Peer(graph) => {
            Tensor::zeros(form).and_then(|mut result| graph.read(result.bytes_mut()).map(|()| result))
        }
    };
    let (exact, last) = (result(&contenders[contenders.len() - 1].1)?, contenders.len() - 1);
    let finish = |(index, (entry, contender)): (usize, (Entry, Contender))| {
        let found = result(&contender)?;
        let pairs = cast_slice::<_, f32>(found.bytes()).iter().zip(cast_slice::<_, f32>(exact.bytes()));
        let (errors, squares) = pairs.fold((0.0, 0.0), |(errors, squares), (found, &exact)| {
            (errors + f64::from(found - exact).powi(2), squares + f64::from(exact).powi(2))
        });
        Ok(Entry { error: (index != last).then(|| f64::sqrt(errors / squares).min(f64::MAX)), ..entry })
    };
    contenders.into_iter().enumerate().map(finish).collect()
}
