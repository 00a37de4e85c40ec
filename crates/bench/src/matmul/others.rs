//! The products besides the plain quantized one: indexed, dense, and of single rows.

use blockquant::{Context, Element, Format, Int8Activations, Isa, Matrix, Route, View, bf16, f16};

use super::case::{Case, Random, Shape};
use crate::limits::fma_peak;
use crate::timing::fastest_within;

pub fn run(threads: usize) -> anyhow::Result<()> {
    let context = &mut Context::with_threads(threads)?;
    println!("\nGOP/s on {threads} threads. The FMA peak is {:.0}.", fma_peak(Isa::active(), threads) / 1e9);
    indexed(context)?;
    println!("\n| Dense | f32 | f64 | f16 | bf16 |\n|---|---|---|---|---|");
    for (left, right) in [
        (&[2048, 2048][..], &[2048, 2048][..]),
        (&[1001, 577], &[577, 1003]),
        (&[32, 512, 128], &[8, 128, 512]),
        (&[32, 1, 128], &[8, 128, 4096]),
        (&[4096, 8, 8], &[4096, 8, 8]),
    ] {
        let speeds = [
            dense(context, left, right, |value| value)?,
            dense(context, left, right, f64::from)?,
            dense(context, left, right, f16::from_f32)?,
            dense(context, left, right, bf16::from_f32)?,
        ];
        println!("| {left:?} by {right:?} | {} |", speeds.join(" | "));
    }
    dots(context)
}

fn speed(operations: usize, mut work: impl FnMut() -> Result<(), blockquant::Error>) -> String {
    format!("{:.0}", operations as f64 / 1e9 / fastest_within(0.3, || work().expect("the shapes match")))
}

/// A layer of Qwen3-30B-A3B, with other choices in each call so that the weights come from memory.
fn indexed(context: &mut Context) -> anyhow::Result<()> {
    let (Shape { columns, rows }, count, slots) = ("2048x768".parse()?, 128, 8);
    let case =
        Case::new(Format::Q4_K, Shape { columns, rows }, count * Format::Q4_K.bytes_for(columns * rows)?)?;
    let experts = (0..count).map(|expert| Matrix::new(case.format, case.weights(expert), [rows, columns]));
    let experts = experts.collect::<Result<Vec<_>, _>>()?;
    println!("\n| {slots} of {count} experts in Q4_K, {} | int8 | f32 |\n|---|---|---|", case.shape);
    for tokens in [1, 16, 512] {
        let (values, mut out, mut random) =
            (case.activations(tokens), vec![0.0; tokens * slots * rows], Random(3));
        let (activations, all) = (View::new(&values, &[tokens, columns])?, 512 * slots);
        let choices = Vec::from_iter((0..all).map(|_| random.below(count) as u32));
        let speeds = [Route::Int8, Route::F32].map(|route| {
            speed(case.operations(all), || {
                choices.chunks(tokens * slots).try_for_each(|choices| {
                    context.matmul_indexed(
                        activations,
                        &experts,
                        View::new(choices, &[tokens, slots])?,
                        route,
                        &mut out,
                    )
                })
            })
        });
        println!("| Batch {tokens} | {} |", speeds.join(" | "));
    }
    Ok(())
}

fn dense<T: Element>(
    context: &mut Context,
    left: &[usize],
    right: &[usize],
    make: fn(f32) -> T,
) -> anyhow::Result<String> {
    let data = [left, right]
        .map(|shape| Vec::from_iter(Random(1).activations(shape.iter().product()).into_iter().map(make)));
    let (lhs, rhs, n) = (View::new(&data[0], left)?, View::new(&data[1], right)?, right[right.len() - 1]);
    let mut out = vec![make(0.0); lhs.len() / left[left.len() - 1] * n];
    Ok(speed(2 * lhs.len() * n, || context.matmul_dense(lhs, rhs, &mut out)))
}

fn dots(context: &mut Context) -> anyhow::Result<()> {
    println!("\n| Single rows, one thread | int8 | f32 |\n|---|---|---|");
    for (format, columns) in [(Format::Q4_K, 4096), (Format::Q8_0, 576), (Format::F16, 4096)] {
        let (case, mut rounded) =
            (Case::new(format, Shape { columns, rows: 64 }, 0)?, Int8Activations::default());
        let (values, rows) = (case.activations(1), || case.weights(0).chunks(case.matrix_bytes / 64));
        context.quantize(View::new(&values, &[columns])?, &mut rounded)?;
        let int8 = speed(case.operations(1), || {
            rows().try_for_each(|row| context.dot_int8(&rounded, 0, format, row).map(drop))
        });
        let exact = speed(case.operations(1), || {
            rows().try_for_each(|row| context.dot(&values, format, row).map(drop))
        });
        println!("| {columns} in {format} | {int8} | {exact} |");
    }
    Ok(())
}
