//! Encoding speed and error, on one thread.

use blockquant::{Encoder, Format, Search};

use crate::ggml::Ggml;
use crate::sample::Sample;
use crate::timing::{fastest, summarize};

/// One encoder's results over all samples.
#[derive(Default)]
struct Tally {
    seconds: f64,
    /// Each sample's error as a multiple of ggml's.
    errors: Vec<f64>,
    differs: bool,
}

pub fn run(ggml: &Ggml, samples: &[Sample]) -> anyhow::Result<()> {
    let weights: usize = samples.iter().map(|sample| sample.values.len()).sum();
    println!("\nEncoding {weights} weights from {} tensors, in M weights/s:\n", samples.len());
    println!(
        "| Format | Imatrix | ggml | `ggml` | Same bytes | `best` | Error, mean (worst) | `quick` | Error |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    let (mut direct, mut searched, mut best) = (Vec::new(), Vec::new(), Vec::new());
    for &format in Format::ALL.iter().filter(|format| format.is_quantized()) {
        for weighted in [false, true].into_iter().filter(|&weighted| !weighted || format.uses_importance()) {
            let (peer_seconds, [quick, exact, ours]) = measure(ggml, samples, format, weighted)?;
            let speed = |seconds: f64| weights as f64 / seconds / 1e6;
            let cell =
                |tally: &Tally| format!("{:.0} ({:.1}×)", speed(tally.seconds), peer_seconds / tally.seconds);
            let mean = |tally: &Tally| tally.errors.iter().sum::<f64>() / tally.errors.len() as f64;
            let yes_or_no = |yes| if yes { "yes" } else { "no" };
            println!(
                "| {format} | {} | {:.1} | {} | {} | {} | {:.3} ({:.3}) | {} | {:.3} |",
                yes_or_no(weighted),
                speed(peer_seconds),
                cell(&exact),
                yes_or_no(!exact.differs),
                cell(&ours),
                mean(&ours),
                ours.errors.iter().copied().fold(0.0, f64::max),
                cell(&quick),
                mean(&quick),
            );
            if weighted || (format.uses_importance() && format.block_len() > 32) {
                searched.push(peer_seconds / exact.seconds);
                best.push(peer_seconds / ours.seconds);
            } else {
                direct.push(peer_seconds / ours.seconds);
            }
        }
    }
    println!();
    summarize("Direct formulas", &direct);
    summarize("Searched formats with `ggml`", &searched);
    summarize("Searched formats with `best`", &best);
    Ok(())
}

/// ggml's time, and a tally for each of [`Search::ALL`]. The encoders take turns on each sample.
fn measure(
    ggml: &Ggml,
    samples: &[Sample],
    format: Format,
    weighted: bool,
) -> anyhow::Result<(f64, [Tally; 3])> {
    const RUNS: usize = 3;
    let peer = ggml.encoder(format)?;
    let (mut peer_seconds, mut tallies) = (0.0, <[Tally; 3]>::default());
    for Sample { values, importance } in samples {
        let (row_len, importance) = (importance.len(), weighted.then_some(&importance[..]));
        let mut theirs = vec![0; format.bytes_for(values.len())?];
        let mut ours = theirs.clone();
        peer_seconds += fastest(RUNS, || peer(values, row_len, importance, &mut theirs));
        let peer_error = error(format, &theirs, values, importance)?;
        for (search, tally) in Search::ALL.into_iter().zip(&mut tallies) {
            let mut result = Ok(());
            tally.seconds += fastest(RUNS, || {
                let encoder = Encoder::new(format).search(search);
                let encoder =
                    if let Some(columns) = importance { encoder.importance(columns) } else { Ok(encoder) };
                result = encoder.and_then(|encoder| encoder.encode(values, &mut ours));
            });
            result?;
            tally.errors.push(error(format, &ours, values, importance)? / peer_error);
            tally.differs |= ours != theirs;
        }
    }
    Ok((peer_seconds, tallies))
}

/// The squared error, weighted by the importance if there is any.
fn error(format: Format, bytes: &[u8], values: &[f32], importance: Option<&[f32]>) -> anyhow::Result<f64> {
    let mut decoded = vec![0.0; values.len()];
    format.decode(bytes, &mut decoded)?;
    let weights = importance.unwrap_or(&[1.0]).iter().cycle();
    Ok(values
        .iter()
        .zip(decoded)
        .zip(weights)
        .map(|((&x, y), &weight)| f64::from(weight) * f64::from(x - y).powi(2))
        .sum())
}
