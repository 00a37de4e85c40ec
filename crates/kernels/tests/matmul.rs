//! Quantized products against the oracle, on every instruction set.

mod common;

use blockquant::{Context, Error, Format, Int8Activations, Isa, Matrix, Route, Search, View};
use common::inputs::Random;
use common::products::{Weights, bits, contexts, multiply};
use common::{block_formats, round_trip};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// A length near `len` that the format allows.
fn row_len(format: Format, len: usize) -> usize {
    len.next_multiple_of(format.block_len())
}

/// Whole numbers with a peak of 127 in each 32, times a power of two: rounding leaves them as they are.
fn already_rounded(random: &mut Random, tokens: usize, columns: usize) -> Vec<f32> {
    let mut values = vec![0.0; tokens * columns];
    for unit in values.chunks_mut(columns.max(1)).flat_map(|row| row.chunks_mut(32)) {
        let scale = random.magnitude(-3, 3);
        unit.fill_with(|| (random.below(255) as f32 - 127.0) * scale);
        unit[random.below(unit.len())] = [127.0, -127.0][random.below(2)] * scale;
    }
    values
}

fn check_everywhere(weights: &Weights, activations: &[f32], tokens: usize) {
    for route in Route::ALL {
        let expected = weights.expect(activations, tokens, route);
        for mut context in contexts(1) {
            let found = multiply(&mut context, activations, tokens, &weights.matrix(), route);
            expected.check(&found, (&context, weights.matrix(), tokens, route));
        }
    }
}

fn check_unrounded_everywhere(weights: &Weights, activations: &[f32], tokens: usize) {
    for route in Route::ALL {
        let expected = weights.expect_unrounded(activations, tokens, route);
        for mut context in contexts(1) {
            let found = multiply(&mut context, activations, tokens, &weights.matrix(), route);
            expected.check(&found, (&context, weights.matrix(), tokens, route));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(150) })]

    #[test]
    fn any_shape_is_within_the_bounds(format in select(Format::ALL), tokens in 0..15usize, rows in 0..90usize, len in 0..900usize, seed: u64) {
        let (random, columns) = (&mut Random(seed), row_len(format, len));
        let weights = Weights::ordinary(format, [rows, columns], random);
        check_everywhere(&weights, &random.activations(tokens * columns), tokens);
    }

    #[test]
    fn any_bytes_are_within_the_f32_bound_if_nothing_is_rounded(format in select(Format::ALL), tokens in 1..8usize, rows in 1..70usize, len in 1..600usize, seed: u64) {
        let (random, columns) = (&mut Random(seed), row_len(format, len));
        let weights = Weights::arbitrary(format, [rows, columns], random);
        check_unrounded_everywhere(&weights, &already_rounded(random, tokens, columns), tokens);
    }

    #[test]
    fn preparing_moving_or_striding_changes_no_bit(format in select(Format::ALL), route in select(&Route::ALL), tokens in 1..7usize, rows in 0..70usize, len in 0..600usize, seed: u64) {
        let (random, columns) = (&mut Random(seed), row_len(format, len));
        let (weights, activations) = (Weights::arbitrary(format, [rows, columns], random), random.activations(tokens * columns));
        let (moved, backwards) = ([&[0], &weights.bytes[..]].concat(), Vec::from_iter(activations.iter().rev().copied()));
        let strided = View::new(&backwards, &[tokens, 1, columns])?.reverse(0)?.reverse(2)?;
        for mut context in contexts(1) {
            let expected = bits(&multiply(&mut context, &activations, tokens, &weights.matrix(), route));
            let prepared = context.prepare(&weights.matrix())?;
            prop_assert!(prepared.size() as f64 <= [1.18, 1.041][usize::from(columns % 256 == 0)] * weights.bytes.len() as f64);
            for matrix in [context.prepare(&prepared)?, prepared, Matrix::new(format, &moved[1..], weights.shape)?] {
                let mut out = vec![0.0; tokens * rows];
                context.matmul(strided, &matrix, route, &mut out)?;
                prop_assert_eq!(&bits(&out), &expected);
            }
        }
    }

    #[test]
    fn a_dot_product_is_within_the_bounds(format in select(Format::ALL), tokens in 1..4usize, len in 0..9000usize, seed: u64) {
        let (random, columns) = (&mut Random(seed), row_len(format, len));
        let weights = Weights::ordinary(format, [1, columns], random);
        let (activations, mut rounded) = (already_rounded(random, tokens, columns), Int8Activations::default());
        let expected = Route::ALL.map(|route| weights.expect_unrounded(&activations, tokens, route));
        for mut context in contexts(1) {
            context.quantize(View::new(&activations, &[tokens, columns])?, &mut rounded)?;
            let exact = (0..tokens).map(|token| context.dot(&activations[token * columns..][..columns], format, &weights.bytes));
            expected[0].check(&exact.collect::<Result<Vec<_>, _>>()?, format);
            let int8 = (0..tokens).map(|token| context.dot_int8(&rounded, token, format, &weights.bytes));
            expected[1].check(&int8.collect::<Result<Vec<_>, _>>()?, format);
        }
    }

    #[test]
    fn each_token_meets_the_experts_that_it_chose(format in select(Format::ALL), route in select(&Route::ALL), tokens in 0..12usize, slots in 0..4usize, shared: bool, seed: u64) {
        let random = &mut Random(seed);
        let [rows, columns] = [random.below(70), row_len(format, 1 + random.below(400))];
        let experts = Vec::from_iter((0..1 + random.below(6)).map(|_| Weights::ordinary(format, [rows, columns], random)));
        let choices = Vec::from_iter((0..tokens * slots).map(|_| random.below(experts.len()) as u32));
        let shape = if shared { vec![tokens, columns] } else { vec![tokens, slots, columns] };
        let activations = random.activations(shape.iter().product());
        let expected = Vec::from_iter(choices.iter().enumerate().map(|(position, &expert)| {
            let row = if shared { position / slots } else { position };
            experts[expert as usize].expect(&activations[row * columns..][..columns], 1, route)
        }));
        let matrices = Vec::from_iter(experts.iter().map(Weights::matrix));
        for mut context in contexts(2) {
            let mut out = vec![f32::NAN; choices.len() * rows];
            context.matmul_indexed(View::new(&activations, &shape)?, &matrices, View::new(&choices, &[tokens, slots])?, route, &mut out)?;
            expected.iter().zip(out.chunks(rows.max(1))).for_each(|(expected, found)| expected.check(found, &context));
        }
    }
}

#[test]
fn the_f32_route_uses_exactly_the_decoded_weights() {
    for &format in Format::ALL {
        let [rows, columns] = [19, row_len(format, 280)];
        let weights = Weights::arbitrary(format, [rows, columns], &mut Random(1));
        let identity =
            Vec::from_iter((0..columns * columns).map(|index| f32::from(index % (columns + 1) == 0)));
        let decoded = weights.decoded();
        let expected =
            Vec::from_iter((0..columns * rows).map(|index| decoded[index % rows * columns + index / rows]));
        for mut context in contexts(1) {
            let mut product = |tokens: &[f32]| {
                multiply(&mut context, tokens, tokens.len() / columns, &weights.matrix(), Route::F32)
            };
            assert!(product(&identity) == expected, "{format}");
            assert!(Vec::from_iter(identity.chunks(columns).flat_map(product)) == expected, "{format}");
        }
    }
}

#[test]
fn batches_of_every_kind_are_right() {
    for &format in Format::ALL {
        let (random, columns) = (&mut Random(2), row_len(format, 576));
        let weights = Weights::ordinary(format, [17, columns], random);
        for tokens in [1, 4, 8, 23, 512] {
            check_everywhere(&weights, &random.activations(tokens * columns), tokens);
        }
    }
}

#[test]
fn extreme_codes_do_not_saturate() {
    for format in block_formats() {
        // Every code, scale and minimum at either end of its range; 0x80 is −128 where bytes are signed.
        for (fill, scale_bits) in [(0xff, 0x3b), (0x00, 0x3b), (0x80, 0x3b), (0x7f, 0x3b)] {
            let ordinary = Weights::ordinary(format, [1, format.block_len()], &mut Random(3));
            let mut block = vec![fill; format.block_bytes()];
            for (byte, place) in block.iter_mut().zip(0..) {
                // The high byte of a float scale is the one that can make the block infinite or NaN.
                let mut spoiled = ordinary.bytes.clone();
                spoiled[place - usize::from(place > 0)..=place].fill(0xff);
                if place % 2 == 1 && format.check_finite(&spoiled).is_err() {
                    *byte = scale_bits;
                }
            }
            // These keep their scales elsewhere.
            match format {
                Format::MXFP4 => block[0] = 127,
                Format::IQ1_M => block[55] &= 0x3f,
                _ => {}
            }
            let weights =
                Weights { format, shape: [17, 512], bytes: block.repeat(17 * 512 / format.block_len()) };
            for (tokens, value) in [(1, 127.0), (5, 127.0), (1, -128.0), (5, -128.0)] {
                check_unrounded_everywhere(&weights, &vec![value; tokens * 512], tokens);
            }
        }
    }
}

/// ggml writes such blocks for weights below 2⁻¹²⁵.
#[test]
fn zeros_with_a_huge_exponent_stay_zeros() {
    let weights = Weights { format: Format::MXFP4, shape: [1, 32], bytes: [&[254][..], &[0; 16]].concat() };
    check_everywhere(&weights, &[1.0; 32], 1);
}

#[test]
fn sums_of_activations_beyond_f16_are_right() {
    for format in block_formats() {
        let weights = Weights::ordinary(format, [3, format.block_len()], &mut Random(4));
        check_unrounded_everywhere(&weights, &vec![2100.0; format.block_len()], 1);
    }
}

#[test]
fn tiny_huge_and_zero_activations_are_within_the_bounds() {
    for &format in Format::ALL {
        let weights = Weights::ordinary(format, [5, 256], &mut Random(5));
        for scale in [0.0, 1e-28, 1e30] {
            check_everywhere(
                &weights,
                &Vec::from_iter(Random(6).activations(768).iter().map(|value| value * scale)),
                3,
            );
        }
        for mut context in contexts(1) {
            let subnormal = multiply(&mut context, &[1e-44; 256], 1, &weights.matrix(), Route::Int8);
            assert!(subnormal.iter().all(|value| value.abs() < 1e-37), "{format}");
        }
    }
}

#[test]
fn an_activation_that_is_not_finite_spoils_its_own_row_only() {
    for (&format, bad) in Format::ALL.iter().zip([f32::NAN, f32::INFINITY, f32::NEG_INFINITY].iter().cycle())
    {
        let (weights, mut activations) =
            (Weights::ordinary(format, [5, 512], &mut Random(7)), Random(8).activations(3 * 512));
        activations[512 + 301] = *bad;
        for (mut context, route) in contexts(1).zip([Route::F32; 9]).chain(contexts(1).zip([Route::Int8; 9]))
        {
            let found = multiply(&mut context, &activations, 3, &weights.matrix(), route);
            assert!(
                found.iter().enumerate().all(|(index, value)| value.is_finite() == (index / 5 != 1)),
                "{format} {route}"
            );
        }
    }
}

#[test]
fn results_do_not_depend_on_threads() {
    // The last has so many tokens that they are laid out in two slabs.
    for (format, tokens, shape) in [
        (Format::Q4_K, 1, [1001, 512]),
        (Format::F16, 1, [1001, 300]),
        (Format::BF16, 9, [301, 300]),
        (Format::Q5_0, 257, [131, 96]),
        (Format::Q4_0, 101, [5, 64]),
        (Format::F16, 101, [5, 600]),
        (Format::Q8_0, 8200, [3, 32]),
    ] {
        let (weights, activations) =
            (Weights::ordinary(format, shape, &mut Random(9)), Random(10).activations(tokens * shape[1]));
        for route in Route::ALL {
            let expected = weights.expect(&activations, tokens, route);
            for (mut one, mut seven) in contexts(1).zip(contexts(7)) {
                let (alone, prepared) = (
                    multiply(&mut one, &activations, tokens, &weights.matrix(), route),
                    seven.prepare(&weights.matrix()).unwrap(),
                );
                expected.check(&alone, (format, route));
                assert!(
                    bits(&alone) == bits(&multiply(&mut seven, &activations, tokens, &prepared, route)),
                    "{format} {route}"
                );
            }
        }
    }
}

#[test]
fn int8_results_are_the_same_alone_in_a_batch_and_rounded_beforehand() {
    let (activations, mut rounded) = (Random(11).activations(7 * 768), Int8Activations::default());
    Context::new().quantize(View::new(&activations, &[1, 7, 768]).unwrap(), &mut rounded).unwrap();
    for &format in Format::ALL {
        let weights = Weights::ordinary(format, [37, 768], &mut Random(12));
        for mut context in contexts(1) {
            let mut found = vec![0.0; 7 * 37];
            context.matmul_int8(&rounded, &weights.matrix(), &mut found).unwrap();
            weights.expect(&activations, 7, Route::Int8).check(&found, format);
            if format.is_quantized() {
                let mut product = |tokens: &[f32]| {
                    multiply(&mut context, tokens, tokens.len() / 768, &weights.matrix(), Route::Int8)
                };
                assert!(bits(&product(&activations)) == bits(&found), "{format}");
                assert!(
                    bits(&Vec::from_iter(activations.chunks(768).flat_map(product))) == bits(&found),
                    "{format}"
                );
            }
        }
    }
}

/// ggml rounds activations to Q8_K for K-quants and to Q8_0 or Q8_1 for the rest, and our encoder gives its bytes.
#[test]
fn outliers_hurt_no_more_than_in_ggml() {
    let (tokens, activations) = (16, Random(13).activations(16 * 2048));
    for format in block_formats() {
        let weights = Weights::ordinary(format, [32, 2048], &mut Random(14));
        let exact = weights.audit(&activations, tokens).product;
        let error = |found: Vec<f64>| {
            found.iter().zip(exact.data()).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
        };
        let (companion, share) =
            if format.block_len() == 256 { (Format::Q8_K, 0.6) } else { (Format::Q8_0, 1.005) };
        let theirs = error(
            weights
                .audit(&round_trip(companion, Search::Ggml, &activations, None), tokens)
                .product
                .into_data(),
        );
        let ours = multiply(&mut Context::new(), &activations, tokens, &weights.matrix(), Route::Int8);
        let ours = error(ours.into_iter().map(f64::from).collect());
        assert!(ours <= share * theirs, "{format}: {ours} against {theirs}");
    }
}

#[test]
fn mismatches_name_both_shapes_and_leave_the_output_alone() {
    let (weights, mut context) = (Weights::ordinary(Format::Q4_0, [3, 64], &mut Random(15)), Context::new());
    let (values, mut out, mut rounded) = ([1.0; 192], [7.0; 6], Int8Activations::default());
    let view = |shape: &[usize]| View::new(&values[..shape.iter().product()], shape).unwrap();
    let (matrix, other) = (weights.matrix(), Matrix::new(Format::Q4_0, &weights.bytes, [6, 32]).unwrap());
    let (experts, unlike) = ([matrix.clone(), matrix.clone()], [matrix.clone(), other]);
    let choices = |shape: &[usize]| View::new(&[0u32, 1, 2, 0][..shape.iter().product()], shape).unwrap();
    context.quantize(view(&[2, 96]), &mut rounded).unwrap();
    let cases = [
        (context.matmul(view(&[2, 96]), &matrix, Route::F32, &mut out), "[2, 96] and [3, 64]"),
        (context.matmul(view(&[]), &matrix, Route::F32, &mut out), "[] and [3, 64]"),
        (
            context.matmul(view(&[3, 64]), &matrix, Route::Int8, &mut out),
            "room for 6 values, but the result has 9",
        ),
        (context.matmul_int8(&rounded, &matrix, &mut out), "[2, 96] and [3, 64]"),
        (context.matmul_int8(&Int8Activations::default(), &matrix, &mut out), "[] and [3, 64]"),
        (context.dot(&values[..5], Format::Q4_0, &weights.bytes[..36]).map(drop), "[5] and [1, 64]"),
        (context.dot(&values[..32], Format::Q4_0, &weights.bytes[..19]).map(drop), "19 bytes are not"),
        (context.dot_int8(&rounded, 2, Format::Q4_0, &weights.bytes[..54]).map(drop), "[2, 96] has no row 2"),
        (
            context.matmul_indexed(view(&[2, 64]), &experts, choices(&[1, 2]), Route::F32, &mut out),
            "[2, 64] and [1, 2]",
        ),
        (
            context.matmul_indexed(view(&[1, 3, 64]), &experts, choices(&[1, 2]), Route::F32, &mut out),
            "[1, 3, 64] and [1, 2]",
        ),
        (
            context.matmul_indexed(view(&[1, 32]), &experts, choices(&[1, 2]), Route::F32, &mut out),
            "[1, 32] and [3, 64]",
        ),
        (
            context.matmul_indexed(view(&[1, 64]), &unlike, choices(&[1, 2]), Route::F32, &mut out),
            "[3, 64] and [6, 32]",
        ),
        (context.matmul_indexed(view(&[1, 64]), &[], choices(&[1, 2]), Route::F32, &mut out), "no experts"),
        (
            context.matmul_indexed(view(&[1, 64]), &experts[..1], choices(&[1, 2]), Route::F32, &mut out),
            "choice 1 is expert 1",
        ),
        (
            Matrix::new(Format::Q4_0, &weights.bytes, [4, 64]).map(drop),
            "[4, 64] takes 144 bytes in Q4_0, but the data has 108",
        ),
        (
            Matrix::new(Format::Q4_K, &weights.bytes, [4, 64]).map(drop),
            "64 values are not a whole number of Q4_K blocks",
        ),
        (Matrix::new(Format::F32, &[], [usize::MAX, 2]).map(drop), "too large"),
        (Context::with_threads(5000).map(drop), "the limit is 1024"),
    ];
    for (result, expected) in cases {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(out, [7.0; 6]);
}

#[test]
fn a_matrix_prepared_for_other_registers_is_refused() {
    let weights = Weights::ordinary(Format::Q8_0, [16, 32], &mut Random(16));
    let [mut wide, mut narrow] =
        ["portable16", "portable"].map(|name| Context::new().isa(Isa::at_most(name).unwrap()));
    let (prepared, view) = (wide.prepare(&weights.matrix()).unwrap(), View::new(&[1.0; 32], &[32]).unwrap());
    assert!(matches!(
        narrow.matmul(view, &prepared, Route::F32, &mut [0.0; 16]),
        Err(Error::PreparedElsewhere { .. })
    ));
    assert!(matches!(narrow.prepare(&prepared), Err(Error::PreparedElsewhere { .. })));
}

#[test]
fn huge_empty_operands_cost_nothing() {
    let (mut context, huge, mut rounded) = (Context::new(), 1 << 60, Int8Activations::default());
    let nothing = View::new(&[], &[huge, 0]).unwrap();
    context.matmul(nothing, &Matrix::new(Format::Q4_K, &[], [0, 0]).unwrap(), Route::Int8, &mut []).unwrap();
    context.quantize(nothing, &mut rounded).unwrap();
    assert_eq!(context.dot_int8(&rounded, huge - 1, Format::Q4_K, &[]), Ok(0.0));
    assert_eq!(context.prepare(&Matrix::new(Format::Q4_K, &[], [huge, 0]).unwrap()).unwrap().size(), 0);
    let repeated = View::new(&[1.0], &[]).unwrap().broadcast(&[huge >> 8, 32]).unwrap();
    assert_eq!(context.quantize(repeated, &mut rounded), Err(Error::TooLarge));
}
