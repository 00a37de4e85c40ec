//! Times every contender on one case, and checks that they work out the same product.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use blockquant::{Context, Format, Matrix, Route, View};

use super::case::{Case, Shape};
use super::peer::{Peer, Tensors};
use crate::timing::fastest_within;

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
        let speed = |work: &mut dyn FnMut()| {
            // Until then, the last contender's threads may still be spinning.
            std::thread::sleep(Duration::from_millis(if threads > 1 { 30 } else { 0 }));
            (layers * self.case.operations(batch)) as f64 / fastest_within(0.1, work)
        };

        let (view, mut context) =
            (View::new(&activations, &[batch, shape.columns])?, Context::with_threads(threads)?);
        let mut ours = |matrices: &[Matrix], route| {
            // Each layer has an output of its own, as in the peers' graphs.
            let mut outs = vec![vec![0.0; batch * shape.rows]; layers];
            let speed = speed(&mut || {
                for (matrix, out) in matrices.iter().zip(&mut outs) {
                    context.matmul(view, matrix, route, out).expect("the shapes match");
                }
            });
            (speed, outs.swap_remove(0))
        };
        let (f32, exact) = ours(&self.prepared, Route::F32);
        let (int8, rounded) = ours(&self.prepared, Route::Int8);
        let (int8_borrowed, _) = ours(&self.borrowed, Route::Int8);

        let theirs = |modes: &[Tensors]| {
            modes.iter().try_fold((0.0, f64::INFINITY), |(best, least): (f64, f64), weights| {
                let graph = weights.graph(layers, &activations, shape.columns, threads);
                let (speed, error) = (speed(&mut || graph.run()), relative_error(&graph.result(), &exact));
                ensure!(error < 0.1, "{format} {shape}, batch {batch}: a peer's product is off by {error}");
                Ok((best.max(speed), least.min(error)))
            })
        };
        let ((llama, llama_error), (ik, _)) = (theirs(&self.llama)?, theirs(&self.ik)?);
        let (error, candle) = (relative_error(&rounded, &exact) / llama_error, self.candle(batch, threads)?);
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

fn relative_error(found: &[f32], exact: &[f32]) -> f64 {
    let squares =
        |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>();
    (squares(&mut found.iter().zip(exact).map(|(found, exact)| found - exact))
        / squares(&mut exact.iter().copied()))
    .sqrt()
}
