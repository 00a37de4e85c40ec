//! Transpositions and permutations beside `memcpy`.

use blockquant::{Context, View};
use bytemuck::Pod;

use crate::limits::on_threads;
use crate::timing::fastest;

const CASES: &[(&[usize], &[usize])] = &[
    (&[8192, 8192], &[1, 0]),
    (&[4096, 14336], &[1, 0]),
    (&[7001, 9001], &[1, 0]),
    (&[1024, 1024], &[1, 0]),
    (&[64, 1024, 1024], &[0, 2, 1]),
    (&[8, 2048, 32, 128], &[0, 2, 1, 3]),
    (&[8, 2048, 32, 128], &[0, 2, 3, 1]),
    (&[64, 64, 128, 128], &[3, 2, 1, 0]),
    (&[61, 67, 131, 127], &[2, 0, 3, 1]),
    (&[16, 1000, 1000, 3], &[0, 3, 1, 2]),
    (&[16, 3, 1000, 1000], &[0, 2, 3, 1]),
];

pub fn run(threads: &[usize]) -> anyhow::Result<()> {
    println!("\nGB/s of output, and as a share of memcpy's.\n");
    println!("| Shape | Axes | Threads | 2 bytes | 4 bytes | 8 bytes |\n{}|", "|---".repeat(6));
    for &(shape, axes) in CASES {
        for &threads in threads {
            let cells = [time::<u16>, time::<u32>, time::<u64>].map(|time| time(shape, axes, threads));
            let cells = cells.into_iter().collect::<Result<Vec<_>, _>>()?;
            println!("| {shape:?} | {axes:?} | {threads} | {} |", cells.join(" | "));
        }
    }
    Ok(())
}

fn time<T: Pod + Send + Sync + From<u16>>(
    shape: &[usize],
    axes: &[usize],
    threads: usize,
) -> anyhow::Result<String> {
    let source = Vec::from_iter((0..shape.iter().product()).map(|index: usize| T::from(index as u16)));
    let (mut out, part) = (source.clone(), source.len().div_ceil(threads));
    let memcpy =
        on_threads(&mut Vec::from_iter(out.chunks_mut(part).zip(source.chunks(part))), |(to, from)| {
            to.copy_from_slice(from);
        });
    let (view, mut context) = (View::new(&source, shape)?.permute(axes)?, Context::with_threads(threads)?);
    let ours = fastest(7, || context.copy(view, &mut out).expect("the lengths match"));
    Ok(format!("{:.1} ({:.0}%)", size_of_val(&out[..]) as f64 / ours / 1e9, 100.0 * memcpy / ours))
}
