//! Our results against ggml's and candle's for the same inputs. `tools/kernel-fixtures` records theirs.

mod common;

use blockquant::{Format, Search};
use common::inputs::{Case, cases, error, hash, hash_floats, random_bytes, where_ggml_is_defined};
use common::{block_formats, decode, encode, round_trip};

/// The last word of the line that starts with `key`.
fn recorded(fixture: &'static str, key: &str) -> &'static str {
    let value = fixture.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no fixture for {key}"))
}

const GGML: &str = include_str!("fixtures/ggml.txt");
const CANDLE: &str = include_str!("fixtures/candle.txt");

fn weightings(format: Format, case: &Case) -> impl Iterator<Item = (&'static str, Option<&[f32]>)> {
    [("plain", None), ("weighted", Some(&case.importance[..]))]
        .into_iter()
        .take(1 + usize::from(format.uses_importance()))
}

fn in_candle() -> impl Iterator<Item = Format> {
    block_formats().filter(|format| *format <= Format::Q8_K)
}

fn is_direct(format: Format, importance: Option<&[f32]>) -> bool {
    !format.uses_importance()
        || (format.block_len() == 32 && format != Format::IQ4_NL && importance.is_none())
}

#[test]
fn the_ggml_search_writes_ggmls_bytes() {
    for case in cases() {
        for &format in Format::ALL.iter().filter(|format| format.supports(Search::Ggml)) {
            let values = where_ggml_is_defined(format.name(), &case.values);
            for (weighting, importance) in weightings(format, &case) {
                let key = format!("encode {format} {weighting} {}", case.name);
                assert_eq!(
                    hash(&encode(format, Search::Ggml, &values, importance).unwrap()),
                    recorded(GGML, &key),
                    "{key}"
                );
            }
        }
    }
}

#[test]
fn random_bytes_decode_to_ggmls_bits() {
    for format in Format::ALL.iter().filter(|format| ![Format::F32, Format::Q8_1].contains(format)) {
        let bytes = random_bytes(format.bytes_for(1 << 18).unwrap());
        assert_eq!(
            hash_floats(&decode(*format, &bytes)),
            recorded(GGML, &format!("decode {format}")),
            "{format}"
        );
    }
}

#[test]
fn q8_1_decodes_like_q8_0() {
    let with_sums = random_bytes(36 * 99);
    let without = Vec::from_iter(with_sums.chunks(36).flat_map(|block| [&block[..2], &block[4..]].concat()));
    assert_eq!(hash_floats(&decode(Format::Q8_1, &with_sums)), hash_floats(&decode(Format::Q8_0, &without)));
}

#[test]
fn quick_has_candles_direct_formulas() {
    for case in &cases()[..2] {
        for format in in_candle().filter(|format| format.block_len() == 32) {
            let key = format!("encode {format} {}", case.name);
            assert_eq!(
                hash(&encode(format, Search::Quick, &case.values, None).unwrap()),
                recorded(CANDLE, &key),
                "{key}"
            );
        }
    }
}

/// candle has moved on to ggml's -127, so this is the formula itself.
#[test]
fn quick_q8_k_maps_the_peak_to_minus_128() {
    let values = &cases()[1].values;
    let bytes = encode(Format::Q8_K, Search::Quick, values, None).unwrap();
    for (block, x) in bytemuck::cast_slice::<u8, blockquant::BlockQ8_K>(&bytes).iter().zip(values.chunks(256))
    {
        let inverse = -128.0 / x.iter().fold(0.0f32, |peak, &x| if x.abs() > peak.abs() { x } else { peak });
        let codes = Vec::from_iter(x.iter().map(|x| (inverse * x).round().min(127.0) as i8));
        let sums =
            Vec::from_iter(codes.chunks(16).map(|codes| codes.iter().copied().map(i16::from).sum::<i16>()));
        assert_eq!((block.d, block.qs.to_vec(), { block.bsums }.to_vec()), (1.0 / inverse, codes, sums));
    }
}

#[test]
fn quick_searches_are_within_one_percent_of_candles_error() {
    for case in &cases()[..2] {
        for format in in_candle().filter(|format| format.block_len() == 256 && format.uses_importance()) {
            for (weighting, importance) in weightings(format, case) {
                let key = format!("error {format} {weighting} {}", case.name);
                let ours = error(
                    &case.values,
                    &round_trip(format, Search::Quick, &case.values, importance),
                    importance,
                );
                let ratio = ours / recorded(CANDLE, &key).parse::<f64>().unwrap();
                assert!(ratio <= 1.01, "{key}: {ratio}");
            }
        }
    }
}

#[test]
fn best_is_ggml_where_that_is_a_formula_and_has_less_error_elsewhere() {
    let case = &cases()[0];
    let mut ratios = Vec::new();
    for format in block_formats().filter(|format| format.supports(Search::Ggml)) {
        for (weighting, importance) in weightings(format, case) {
            let [ours, theirs] = [Search::Best, Search::Ggml]
                .map(|search| encode(format, search, &case.values, importance).unwrap());
            if is_direct(format, importance) {
                assert!(ours == theirs, "{format}");
                continue;
            }
            let [ours, theirs] =
                [ours, theirs].map(|bytes| error(&case.values, &decode(format, &bytes), importance));
            assert!(ours <= theirs, "{format} {weighting}: {}", ours / theirs);
            ratios.push(ours / theirs);
        }
    }
    assert!(ratios.iter().sum::<f64>() / (ratios.len() as f64) < 0.98, "{ratios:?}");
}

#[test]
fn the_lattice_formats_have_less_error_than_ggmls_and_refuse_its_search() {
    let case = &cases()[0];
    let errors = Vec::from_iter(GGML.lines().filter_map(|line| line.strip_prefix("error ")));
    assert_eq!(errors.len(), 11);
    for line in errors {
        let [format, weighting, _, theirs] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
        let (format, importance) =
            (format.parse().unwrap(), (weighting == "weighted").then_some(&case.importance[..]));
        for (search, most) in [(Search::Best, 1.0), (Search::Quick, 1.05)] {
            let ratio =
                error(&case.values, &round_trip(format, search, &case.values, importance), importance)
                    / theirs.parse::<f64>().unwrap();
            assert!(ratio < most, "{line} with {search}: {ratio}");
        }
        let refusal = encode(format, Search::Ggml, &case.values, importance).unwrap_err();
        assert_eq!(refusal.to_string(), format!("{format} has no ggml search; use best or quick"));
    }
}
