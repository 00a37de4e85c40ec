//! A context that has seen its operands allocates nothing. The count is global, so this is the only test here.

mod common;

use std::alloc::System;

use blockquant::{Context, Format, Int8Activations, Isa, Route, View, f16};
use common::inputs::Random;
use common::products::Weights;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn a_warm_context_allocates_nothing() {
    let random = &mut Random(1);
    let weights = [Format::Q4_K, Format::IQ3_S, Format::F16, Format::BF16]
        .map(|format| Weights::ordinary(format, [300, 256], random));
    let (values, halves) = (random.activations(256 * 300), vec![f16::ONE; 256 * 300]);
    let (tall, half) = (View::new(&values, &[256, 300]).unwrap(), View::new(&halves, &[256, 300]).unwrap());
    let (choices, strided) = (View::new(&[0; 300], &[300, 1]).unwrap(), tall.transpose().unwrap());
    let (mut out, mut half_out, mut rounded) =
        (vec![0.0; 300 * 300], vec![f16::ZERO; 300 * 300], Int8Activations::default());

    for threads in [1, 2] {
        let mut context = Context::with_threads(threads).unwrap();
        let mut allocations = || {
            let region = Region::new(ALLOCATOR);
            context.quantize(strided, &mut rounded).unwrap();
            for weights in &weights {
                for route in Route::ALL {
                    context.matmul(strided, &weights.matrix(), route, &mut out).unwrap();
                    context.matmul_indexed(strided, &[weights.matrix()], choices, route, &mut out).unwrap();
                }
                context.matmul_int8(&rounded, &weights.matrix(), &mut out).unwrap();
                let row = &weights.bytes[..weights.bytes.len() / 300];
                context.dot(&values[..256], weights.format, row).unwrap();
                context.dot_int8(&rounded, 1, weights.format, row).unwrap();
            }
            // With its other back ends, faer allocates in each call.
            if Isa::available().any(|isa| isa.name() == "avx2") {
                context.matmul_dense(strided, tall, &mut out).unwrap();
                context.matmul_dense(half.transpose().unwrap(), half, &mut half_out).unwrap();
            }
            region.change().allocations + region.change().reallocations
        };
        assert!(allocations() > 0);
        // A helper thread may start late, and faer allocates once in each thread.
        assert!((0..20).any(|_| allocations() == 0), "on {threads} threads");
    }
}
