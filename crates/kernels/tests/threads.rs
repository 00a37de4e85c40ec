//! Conversions on a context's threads, and stopping a call.

mod common;

use std::cell::Cell;

use blockquant::{Context, Encoder, Error, Format, Matrix, Route, Search, View};
use bytemuck::cast_slice;
use common::inputs::Random;

#[test]
fn threads_change_neither_bytes_nor_errors() {
    let (mut context, mut random) = (Context::with_threads(3).unwrap(), Random(5));
    let (mut values, importance) = (random.weights(201 * 768), random.importance(768));
    for &format in Format::ALL {
        let plain = Encoder::new(format).search(Search::Quick);
        for encoder in [plain.clone(), plain.importance(&importance).unwrap()] {
            let [mut alone, mut shared] =
                [0, 1].map(|byte| vec![byte; format.bytes_for(values.len()).unwrap()]);
            encoder.encode(&values, &mut alone).unwrap();
            context.encode(&encoder, Format::F32, cast_slice(&values), &mut shared).unwrap();
            assert!(alone == shared, "{format}");
            let mut decoded = vec![9.0; values.len()];
            context.decode(format, &shared, &mut decoded).unwrap();
            assert!(decoded == common::decode(format, &alone), "{format}");
        }
    }
    (values[9], values[70_001], values[150_000]) = (1e30, f32::NAN, f32::INFINITY);
    let (encoder, mut out) =
        (Encoder::new(Format::Q8_0), vec![1; Format::Q8_0.bytes_for(values.len()).unwrap()]);
    let result = context.encode(&encoder, Format::F32, cast_slice(&values), &mut out);
    assert_eq!(result, Err(Error::NotFinite { index: 70_001 }));
    assert!(out.iter().all(|&byte| byte == 0));
    assert!(context.encode(&encoder, Format::F32, cast_slice(&values), &mut out[1..]).is_err());
    assert!(context.decode(Format::Q8_0, &out, &mut values[1..]).is_err());
}

#[test]
fn an_interrupted_call_ends_early_and_leaves_the_context_usable() {
    thread_local!(static CHANCES: Cell<usize> = const { Cell::new(0) });
    let mut context = Context::new().interrupted_by(|| CHANCES.replace(CHANCES.get().wrapping_sub(1)) == 0);
    let ones = vec![1.0f32; 1 << 20];
    let weights = Matrix::new(Format::F32, cast_slice(&ones), [4096, 256]).unwrap();
    let mut out = vec![0.0; 4 * 4096];
    let mut multiply = |out: &mut [f32]| {
        context.matmul(View::new(&ones[..1024], &[4, 256]).unwrap(), &weights, Route::F32, out)
    };
    CHANCES.set(2);
    assert_eq!(multiply(&mut out), Err(Error::Interrupted));
    assert_eq!((out[0], out[4095]), (256.0, 0.0));
    assert_eq!(multiply(&mut out), Ok(()));
    assert!(out.iter().all(|&sum| sum == 256.0));
}
