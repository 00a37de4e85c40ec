//! The calls that `benchmark.py` times, made from Rust: `baseline FLOATS ROWS COLUMNS THREADS`.

use std::time::Instant;

use blockquant::{Context, Encoder, Format, Matrix, Route, View};
use bytemuck::cast_slice;

/// Prints the seconds of a call, from the fastest of some batches.
fn time(name: &str, mut call: impl FnMut() -> Result<(), blockquant::Error>) -> anyhow::Result<()> {
    let (start, mut count, mut fastest) = (Instant::now(), 1, f64::MAX);
    while start.elapsed().as_secs_f64() < 0.3 {
        let batch = Instant::now();
        (0..count).try_for_each(|_| call())?;
        let seconds = batch.elapsed().as_secs_f64();
        fastest = fastest.min(seconds / f64::from(count));
        count *= if seconds < 0.002 { 2 } else { 1 };
    }
    println!("{name}\t{fastest:e}");
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let [_, path, rows, columns, threads] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: baseline FLOATS ROWS COLUMNS THREADS");
    };
    let (rows, columns, format): (usize, usize, _) = (rows.parse()?, columns.parse()?, Format::Q4_K);
    let (x, mut context) = (
        Vec::from_iter(std::fs::read(path)?.as_chunks().0.iter().copied().map(f32::from_le_bytes)),
        Context::with_threads(threads.parse()?)?,
    );
    let (mut blocks, mut out) = (vec![0; format.bytes_for(x.len())?], vec![0.0; rows * rows.max(columns)]);
    time("quantize", || context.encode(&Encoder::new(format), Format::F32, cast_slice(&x), &mut blocks))?;
    time("dequantize", || context.decode(format, &blocks, &mut out[..x.len()]))?;
    let weights = context.prepare(&Matrix::new(format, &blocks, [rows, columns])?)?;
    for (name, tokens) in [("int8, 1 token", 1), ("int8, 512 tokens", rows.min(512))] {
        let activations = View::new(&x[..tokens * columns], &[tokens, columns])?;
        time(name, || context.matmul(activations, &weights, Route::Int8, &mut out[..tokens * rows]))?;
    }
    let (all, some) = (View::new(&x, &[rows, columns])?, rows.min(1024));
    let part = all.slice(0, 0..some)?;
    time("matmul", || context.matmul_dense(part, part.transpose()?, &mut out[..some * some]))?;
    time("permute", || context.copy(all.transpose()?, &mut out[..x.len()]))
}
