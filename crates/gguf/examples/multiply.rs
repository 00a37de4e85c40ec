//! Multiplies by a tensor of a GGUF file, straight from the mapped file, by both routes.
//!
//! ```sh
//! cargo run --release --example multiply -- model.gguf blk.0.ffn_up.weight
//! ```

use std::time::Instant;

use anyhow::{Context as _, bail};
use blockquant::{Context, Matrix, Route, View};
use blockquant_gguf::Reader;

const TOKENS: usize = 16;

fn main() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let [path, name] = &arguments[..] else { bail!("usage: multiply FILE TENSOR") };
    let reader = Reader::open(path)?;
    let index = reader.tensors().iter().position(|tensor| tensor.name == name.as_encoded_bytes());
    let index = index.with_context(|| format!("there is no tensor {name:?}"))?;
    let (tensor, extent) = (&reader.tensors()[index], &reader.extents()[index]);
    let format = tensor.kind.format().with_context(|| format!("cannot multiply by {}", tensor.kind))?;

    #[allow(unsafe_code)]
    // SAFETY: as with any mapped model, the file must not change while this runs.
    let file = unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?)? };
    // GGUF lists the length of a row first.
    let (columns, rows) = (tensor.dim(0) as usize, (1..4).map(|axis| tensor.dim(axis) as usize).product());
    let weights = Matrix::new(format, &file[extent.start as usize..extent.end as usize], [rows, columns])?;

    let values = Vec::from_iter((0..TOKENS * columns).map(|index| (index as f32).sin()));
    let (activations, mut out) = (View::new(&values, &[TOKENS, columns])?, vec![0.0; TOKENS * rows]);
    let mut context = Context::with_threads(0)?;
    println!("[{TOKENS}, {columns}] by [{rows}, {columns}] in {format}, on {} threads", context.threads());
    // The first product also reads the file, so it is not timed.
    context.matmul(activations, &weights, Route::F32, &mut out)?;
    for route in Route::ALL {
        let start = Instant::now();
        context.matmul(activations, &weights, route, &mut out)?;
        println!("{route:>4}: {:8.1?}, starting with {:.4?}", start.elapsed(), &out[..out.len().min(4)]);
    }
    Ok(())
}
