//! What holds for any input, on every instruction set.

mod common;

use blockquant::{Encoder, Error, F8_E4M3, Format, Search, bf16, f16};
use common::inputs::{Random, cases, error, hash, odd};
use common::{decode, encode, formats_and_searches, round_trip};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn any_encoder() -> impl Strategy<Value = (Format, Search, bool)> {
    (select(Format::ALL), select(&Search::ALL), any::<bool>())
        .prop_filter("it has no such search", |(format, search, _)| format.supports(*search))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(400) })]

    #[test]
    fn finite_input_gives_finite_output_or_overflow((format, search, weighted) in any_encoder(), seed: u64, exponent in -40..128) {
        let random = &mut Random(seed);
        let (run, scale) = (16 << random.below(5), random.magnitude(exponent, exponent));
        let values = Vec::from_iter(odd(random, 1024, run).iter().map(|value| (value * scale).clamp(f32::MIN, f32::MAX)));
        let importance = Vec::from_iter((0..512).map(|_| random.magnitude(-160, 127)));
        match encode(format, search, &values, weighted.then_some(&importance)) {
            Ok(bytes) => prop_assert!(decode(format, &bytes).iter().all(|value| value.is_finite())),
            Err(Error::Overflow { value, .. }) => prop_assert!(value.abs() > if format == Format::F8_E4M3 { 448.0 } else { 2000.0 }, "{value}"),
            Err(other) => prop_assert!(false, "{other}"),
        }
    }

    #[test]
    fn no_block_loses_more_than_its_formats_bound((format, search, weighted) in any_encoder(), seed: u64, spread in 0..20i32) {
        let random = &mut Random(seed);
        let run = 4 << random.below(7);
        let values = odd(random, 1024, run);
        let importance = Vec::from_iter((0..1024).map(|_| if weighted && format.uses_importance() { random.magnitude(-spread, spread) } else { 1.0 }));
        let (decoded, len) = (round_trip(format, search, &values, weighted.then_some(&importance)), format.block_len());
        for ((values, decoded), importance) in values.chunks(len).zip(decoded.chunks(len)).zip(importance.chunks(len)) {
            let peak = values.iter().fold(1.0 / 128.0, |peak: f32, value| value.abs().max(peak));
            let lost = (error(values, decoded, Some(importance)) / f64::from(importance.iter().sum::<f32>())).sqrt();
            prop_assert!(lost <= f64::from(format.error_bound() * peak) * (1.0 + 1e-6), "{}", lost / f64::from(peak));
        }
    }

    #[test]
    fn rows_can_be_encoded_in_any_batches((format, search, weighted) in any_encoder(), seed: u64, blocks in 1..4usize, rows in 1..20usize) {
        let (random, row_len) = (&mut Random(seed), blocks * format.block_len());
        let (values, importance) = (random.weights(rows * row_len), random.importance(row_len));
        let encode = |values| encode(format, search, values, weighted.then_some(&importance)).unwrap();
        let (first, second) = values.split_at(random.below(rows) * row_len);
        prop_assert_eq!(encode(&values), [encode(first), encode(second)].concat());
    }

    #[test]
    fn half_precision_at_any_alignment_is_its_widening((format, search, weighted) in any_encoder(), seed: u64, offset in 0..4usize) {
        let random = &mut Random(seed);
        let (values, importance) = (random.weights(768), random.importance(256));
        let importance = if weighted { importance } else { vec![0.0; 256] };
        for from in [Format::F32, Format::F16, Format::BF16, Format::F8_E4M3] {
            let narrow = encode(from, search, &values, None).unwrap();
            let expected = encode(format, search, &decode(from, &narrow), Some(&importance)).unwrap();
            for isa in blockquant::Isa::available() {
                let encoder = Encoder::new(format).search(search).isa(isa).importance(&importance).unwrap();
                let (input, mut out) = ([&vec![0; offset][..], &narrow].concat(), vec![0; offset + expected.len()]);
                encoder.encode_bytes(from, &input[offset..], &mut out[offset..]).unwrap();
                prop_assert_eq!(&out[offset..], &expected);
                prop_assert_eq!(decode(format, &out[offset..]), decode(format, &expected));
            }
        }
    }
}

#[test]
fn odd_inputs_give_the_same_bytes_everywhere_and_best_copes_with_them() {
    for case in &cases()[2..] {
        let values = &case.values[..16 * case.importance.len()];
        for (format, search) in formats_and_searches().filter(|&(_, search)| search != Search::Ggml) {
            for importance in [None, Some(&case.importance[..])] {
                let error_of =
                    |search| error(values, &round_trip(format, search, values, importance), importance);
                let ours = error_of(search);
                assert!(ours.is_finite(), "{format} {search} {}", case.name);
                if search == Search::Best && format.supports(Search::Ggml) {
                    let ratio = ours / error_of(Search::Ggml);
                    assert!(ratio < 1.25, "{format} {} {}: {ratio}", case.name, importance.is_some());
                }
            }
        }
    }
}

#[test]
fn every_half_precision_value_widens_exactly() {
    let patterns = Vec::from_iter(0..=u16::MAX);
    for (format, widen) in [
        (Format::F16, (|bits| f16::from_bits(bits).to_f32()) as fn(u16) -> f32),
        (Format::BF16, |bits| bf16::from_bits(bits).to_f32()),
    ] {
        for (&bits, value) in patterns.iter().zip(decode(format, bytemuck::cast_slice(&patterns))) {
            assert!(
                value.to_bits() == widen(bits).to_bits() || (value.is_nan() && widen(bits).is_nan()),
                "{format} {bits:x}"
            );
        }
    }
}

#[test]
fn every_8_bit_float_widens_alike_and_narrows_back() {
    let patterns = Vec::from_iter((0..=u8::MAX).filter(|bits| bits & 0x7f != 0x7f));
    let values = decode(Format::F8_E4M3, &patterns);
    assert!(
        patterns
            .iter()
            .zip(&values)
            .all(|(&bits, value)| f32::from(F8_E4M3(bits)).to_bits() == value.to_bits())
    );
    assert_eq!(encode(Format::F8_E4M3, Search::Best, &values, None), Ok(patterns));
}

/// Outputs this large are streamed past the caches, if they are aligned for that.
#[test]
fn large_outputs_decode_like_small_ones() {
    for (format, extra) in
        [(Format::Q4_K, 256), (Format::Q5_0, 96), (Format::IQ2_S, 256), (Format::F16, 7), (Format::F32, 0)]
    {
        let part = encode(format, Search::Quick, &Random(9).weights(768), None).unwrap();
        let len = (4 << 20) + 2048 + extra;
        let bytes = &part.repeat(len / 768 + 1)[..format.bytes_for(len).unwrap()];
        let expected = decode(format, &part).repeat(len / 768 + 1);
        let mut buffer = vec![0.0; len + 32];
        let line_start = buffer.as_ptr().align_offset(64);
        for (isa, offset) in
            blockquant::Isa::available().flat_map(|isa| [0, 1, 4].map(|offset| (isa, line_start + offset)))
        {
            buffer.fill(7.0);
            format.decode_on(isa, bytes, &mut buffer[offset..][..len]).unwrap();
            assert!(buffer[offset..][..len] == expected[..len], "{format} {isa}");
            assert!(buffer[..offset].iter().chain(&buffer[offset + len..]).all(|&value| value == 7.0));
        }
    }
}

/// ggml would round this column to zero, and models depend on such columns.
#[test]
fn best_keeps_a_small_weight_in_a_dominant_column() {
    let (mut values, mut importance) = (Random(10).weights(256), [1.0; 256]);
    (values[40], values[41], importance[40]) = (0.001, 0.08, 1e9);
    for format in [Format::Q4_0, Format::Q5_0, Format::Q3_K] {
        let kept = round_trip(format, Search::Best, &values, Some(&importance))[40];
        assert!((kept / values[40] - 1.0).abs() < 0.1, "{format}: {kept}");
    }
}

/// Recorded on x86-64, so that another kind of CPU is held to the same bytes. A change to a search changes these.
#[test]
fn our_own_searches_write_the_same_bytes_on_every_cpu() {
    let hashes = [Search::Best, Search::Quick].map(|search| {
        let mut all = Vec::new();
        for (format, case) in
            common::block_formats().flat_map(|format| cases().into_iter().map(move |case| (format, case)))
        {
            for importance in [None, Some(&case.importance[..])] {
                all.extend(encode(format, search, &case.values, importance).unwrap_or_default());
            }
        }
        hash(&all)
    });
    assert_eq!(hashes, ["d1e9e445278dee87", "8e36d1e38cc74279"]);
}
