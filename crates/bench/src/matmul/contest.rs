//! Times every contender on one case, and checks that they work out the same product.

use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use blockquant::{Context, Format, Matrix, Route, View};

use super::case::{Case, Shape};
use super::peer::{Graph, Peer, Tensors};
use crate::timing::fastest_within;

const ROUNDS: usize = 3;

/// Speeds in operations a second. Those of absent peers are zero.
pub struct Outcome {
    pub format: Format,
    pub shape: Shape,
    pub batch: usize,
    pub threads: usize,
    pub int8: f64,
    pub int8_borrowed: f64,
    pub f32: f64,
    pub llama: f64,
    pub ik: f64,
    pub candle: f64,
    /// The int8 route's error, as a multiple of llama.cpp's.
    pub error: f64,
}

pub struct Contest<'a> {
    case: &'a Case,
    borrowed: Vec<Matrix<'a>>,
    prepared: Vec<Matrix<'a>>,
    /// Each peer's weights, plain and repacked.
    llama: Vec<Tensors<'a>>,
    ik: Vec<Tensors<'a>>,
    candle: Option<&'a Path>,
}

impl<'a> Contest<'a> {
    pub fn new(
        case: &'a Case,
        llama: Option<&'a Peer>,
        ik: Option<&'a Peer>,
        candle: Option<&'a Path>,
    ) -> anyhow::Result<Self> {
        let matrix =
            |copy| Matrix::new(case.format, case.weights(copy), [case.shape.rows, case.shape.columns]);
        let (borrowed, mut context) =
            ((0..case.copies).map(matrix).collect::<Result<Vec<_>, _>>()?, Context::new());
        let prepared = borrowed.iter().map(|matrix| context.prepare(matrix)).collect::<Result<_, _>>()?;
        let modes = |peer: Option<&'a Peer>| {
            [false, true].iter().filter_map(|&repack| peer?.weights(case, repack)).collect()
        };
        Ok(Self { case, borrowed, prepared, llama: modes(llama), ik: modes(ik), candle })
    }

    pub fn run(&self, batch: usize, threads: usize) -> anyhow::Result<Outcome> {
        let Case { format, shape, .. } = *self.case;
        let (layers, activations) = (self.case.layers(batch), self.case.activations(batch));
        let (view, context) = (
            View::new(&activations, &[batch, shape.columns])?,
            RefCell::new(Context::with_threads(threads)?),
        );
        let ours =
            [(&self.prepared, Route::F32), (&self.prepared, Route::Int8), (&self.borrowed, Route::Int8)];
        let mut ours = ours.map(|(matrices, route)| {
            // Each layer has an output of its own, as in the peers' graphs.
            Ours {
                context: &context,
                view,
                matrices,
                route,
                outs: vec![vec![0.0; batch * shape.rows]; layers],
            }
        });
        let [llama, ik] = [&self.llama, &self.ik].map(|modes| {
            Vec::from_iter(
                modes.iter().map(|weights| weights.graph(layers, &activations, shape.columns, threads)),
            )
        });

        // They take turns, so that a slow spell of the machine does not fall on one alone.
        let (mut speeds, operations) = ([0f64; 5], (layers * self.case.operations(batch)) as f64);
        for _ in 0..ROUNDS {
            let mut time = |index: usize, work: &mut dyn FnMut()| {
                // Until then, the last contender's threads may still be spinning.
                std::thread::sleep(Duration::from_millis(if threads > 1 { 20 } else { 0 }));
                speeds[index] = speeds[index].max(operations / fastest_within(0.03, work));
            };
            ours.iter_mut().enumerate().for_each(|(index, ours)| time(index, &mut || ours.run()));
            llama.iter().for_each(|graph| time(3, &mut || graph.run()));
            ik.iter().for_each(|graph| time(4, &mut || graph.run()));
        }

        let [exact, rounded, _] = ours.map(|mut ours| ours.outs.swap_remove(0));
        let errors = |graphs: &[Graph]| {
            Vec::from_iter(graphs.iter().map(|graph| relative_error(&graph.result(), &exact)))
        };
        let (llama_errors, agrees) =
            (errors(&llama), |errors: &[f64]| errors.iter().all(|&error| error < 0.1));
        ensure!(agrees(&llama_errors), "{format} {shape}: llama.cpp is off by {llama_errors:?}");
        if !agrees(&errors(&ik)) {
            eprintln!(
                "{format} {shape}, batch {batch}: ik_llama.cpp's product is wrong; its speed counts all the same"
            );
        }
        let error = relative_error(&rounded, &exact) / llama_errors.into_iter().fold(f64::INFINITY, f64::min);
        let ([f32, int8, int8_borrowed, llama, ik], candle) = (speeds, self.candle(batch, threads)?);
        Ok(Outcome { format, shape, batch, threads, int8, int8_borrowed, f32, llama, ik, candle, error })
    }

    fn candle(&self, batch: usize, threads: usize) -> anyhow::Result<f64> {
        let Some(program) = self.candle else { return Ok(0.0) };
        let Case { format, shape, matrix_bytes, .. } = *self.case;
        let output = Command::new(program)
            .args([format.name(), &format!("{}x{}", shape.columns, shape.rows)])
            .args([self.case.layers(batch) * matrix_bytes, batch].map(|number| number.to_string()))
            .envs(["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"].map(|name| (name, threads.to_string())))
            .output()?;
        ensure!(output.status.success(), "candle: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    }
}

struct Ours<'a> {
    context: &'a RefCell<Context>,
    view: View<'a, f32>,
    matrices: &'a [Matrix<'a>],
    route: Route,
    outs: Vec<Vec<f32>>,
}

impl Ours<'_> {
    fn run(&mut self) {
        for (matrix, out) in self.matrices.iter().zip(&mut self.outs) {
            self.context.borrow_mut().matmul(self.view, matrix, self.route, out).expect("the shapes match");
        }
    }
}

fn relative_error(found: &[f32], exact: &[f32]) -> f64 {
    let squares =
        |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>();
    (squares(&mut found.iter().zip(exact).map(|(found, exact)| found - exact))
        / squares(&mut exact.iter().copied()))
    .sqrt()
}
