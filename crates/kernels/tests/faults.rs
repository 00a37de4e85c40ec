//! Inputs on which other quantizers have written NaN, zeros or infinity.

mod common;

use blockquant::{Encoder, Error, Format, Search, bf16};
use common::inputs::{Random, error};
use common::{block_formats, encode, formats_and_searches, round_trip};

const ONES: [f32; 256] = [1.0; 256];

#[test]
fn zeros_decode_to_zero() {
    for (format, search) in formats_and_searches() {
        for (zero, importance) in [(0.0, None), (-0.0, None), (0.0, Some(&ONES[..])), (-0.0, Some(&ONES[..]))]
        {
            assert_eq!(round_trip(format, search, &[zero; 256], importance), [0.0; 256], "{format} {search}");
        }
    }
}

#[test]
fn one_repeated_value_comes_back() {
    for (format, search) in formats_and_searches() {
        for (value, importance) in [0.37f32, -0.37, 900.0, -900.0]
            .into_iter()
            .flat_map(|value| [(value, None), (value, Some(&ONES[..]))])
        {
            for decoded in round_trip(format, search, &[value; 256], importance) {
                // The scales of 4-bit floats have no fraction, or a short one.
                let tolerance = if matches!(format, Format::MXFP4 | Format::NVFP4) { 0.15 } else { 0.01 };
                assert!(
                    (decoded / value - 1.0).abs() < tolerance,
                    "{format} {search}: {value} became {decoded}"
                );
            }
        }
    }
}

#[test]
fn tiny_values_stay_tiny() {
    let sizes = (7..=45).map(|exponent| 10f64.powi(-exponent) as f32);
    let values = Vec::from_iter(
        sizes.flat_map(|size| [[size, -size].repeat(128), vec![size; 256], vec![-size; 256]].concat()),
    );
    for (format, search) in formats_and_searches() {
        for importance in [None, Some(&ONES[..]), Some(&[1e-30; 256][..])] {
            let decoded = round_trip(format, search, &values, importance);
            assert!(decoded.iter().all(|value| value.abs() < 1e-6), "{format} {search}");
        }
    }
}

/// The error as a part of the values' energy.
fn relative_error(values: &[f32], decoded: &[f32]) -> f64 {
    error(values, decoded, None) / error(values, &vec![0.0; values.len()], None)
}

#[test]
fn one_sided_blocks_are_encoded_well() {
    let random = &mut Random(2);
    for sign in [1.0, -1.0] {
        let values = Vec::from_iter((0..1024).map(|_| sign * (1.0 + random.uniform())));
        for (format, search) in formats_and_searches() {
            // The formula of MXFP4 clips these at 1.5, and a ternary one makes them all 2, which loses a seventh.
            let is_fine =
                format.supports(Search::Ggml) && format.bits_per_weight() > 2.6 && format != Format::MXFP4;
            for importance in [None, Some(&ONES[..])] {
                assert!(
                    relative_error(&values, &round_trip(format, search, &values, importance))
                        < if is_fine { 0.02 } else { 0.15 },
                    "{format} {search}"
                );
            }
        }
    }
}

#[test]
fn a_row_of_zero_importance_is_no_importance() {
    let values = Random(3).weights(2048);
    for (format, search) in formats_and_searches() {
        assert!(
            encode(format, search, &values, Some(&[0.0; 512])) == encode(format, search, &values, None),
            "{format} {search}"
        );
    }
}

#[test]
fn groups_of_zero_importance_are_encoded_like_the_rest() {
    let values = Random(4).weights(512 * 8);
    for level in [1e-9, 1.0, 1e9] {
        let mut importance = [level; 512];
        importance[32..64].fill(0.0);
        importance[256..].fill(0.0);
        for (format, search) in formats_and_searches() {
            let even = error(&values, &round_trip(format, search, &values, Some(&[1.0; 512])), None);
            let ratio = error(&values, &round_trip(format, search, &values, Some(&importance)), None) / even;
            assert!(ratio < 1.05, "{format} {search}: {ratio}");
        }
    }
}

#[test]
fn the_scale_of_the_importance_does_not_wreck_the_result() {
    let values = Random(5).weights(2048);
    for (format, search) in formats_and_searches() {
        let unweighted = error(&values, &round_trip(format, search, &values, None), None);
        for level in [1e-45, 1e-38, 1e-30, 1e16, f32::MAX] {
            let ratio =
                error(&values, &round_trip(format, search, &values, Some(&[level; 256])), None) / unweighted;
            assert!(ratio < 1.7, "{format} {search} at {level}: {ratio}");
        }
    }
}

#[test]
fn the_first_nan_or_infinity_is_located() {
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for index in [0, 255, 4097, 256 * 19 - 2] {
            let mut values = Random(6).weights(256 * 19);
            (values[index], values[256 * 19 - 1]) = (bad, bad);
            for (&format, importance) in
                Format::ALL.iter().flat_map(|format| [(format, None), (format, Some(&ONES[..]))])
            {
                assert_eq!(
                    encode(format, Search::Best, &values, importance),
                    Err(Error::NotFinite { index }),
                    "{format}"
                );
            }
        }
    }
}

#[test]
fn bad_importance_is_located() {
    for bad in [f32::NAN, f32::INFINITY, -1.0] {
        let mut importance = ONES;
        importance[70] = bad;
        let refusal = Encoder::new(Format::Q4_K).importance(&importance).unwrap_err();
        assert!(matches!(refusal, Error::BadImportance { column: 70, .. }), "{refusal}");
    }
}

#[test]
fn overflow_is_a_named_error() {
    let overflow = |format, index, value| Error::Overflow { format, index, value };
    let large = bf16::from_f32(1e5);
    assert_eq!(
        Encoder::new(Format::F16).encode(&[bf16::ONE, large], &mut [0; 4]),
        Err(overflow(Format::F16, 1, large.to_f32()))
    );
    assert_eq!(
        encode(Format::BF16, Search::Best, &[f32::MAX], None),
        Err(overflow(Format::BF16, 0, f32::MAX))
    );
    assert!(encode(Format::F16, Search::Best, &[65519.0], None).is_ok());
    assert_eq!(
        encode(Format::Q8_1, Search::Best, &[2100.0; 32], None),
        Err(overflow(Format::Q8_1, 0, 2100.0))
    );

    assert_eq!(encode(Format::F8_E4M3, Search::Best, &[464.0], None), Ok(vec![0x7e]));
    assert_eq!(
        encode(Format::F8_E4M3, Search::Best, &[465.0], None),
        Err(overflow(Format::F8_E4M3, 0, 465.0))
    );
    assert_eq!(encode(Format::NVFP4, Search::Best, &[3e3; 64], None), Err(overflow(Format::NVFP4, 0, 3e3)));

    let mut values = Random(7).weights(256 * 20);
    values[4200] = 6e5;
    assert_eq!(encode(Format::Q4_0, Search::Best, &values, None), Err(overflow(Format::Q4_0, 4200, 6e5)));
    for value in [9e8, -9e8, 1e12, -1e25, f32::MAX] {
        values[4200] = value;
        for (format, search) in
            formats_and_searches().filter(|&(format, _)| !matches!(format, Format::Q8_K | Format::MXFP4))
        {
            for importance in [None, Some(&ONES[..])] {
                assert_eq!(
                    encode(format, search, &values, importance),
                    Err(overflow(format, 4200, value)),
                    "{search}"
                );
            }
        }
    }
}

#[test]
fn a_failure_leaves_no_partial_output() {
    let mut values = Random(8).weights(256 * 40);
    values[256 * 39] = f32::NAN;
    for format in block_formats() {
        let mut out = vec![1; format.bytes_for(values.len()).unwrap()];
        assert!(Encoder::new(format).encode(&values, &mut out).is_err());
        assert!(out.iter().all(|&byte| byte == 0), "{format}");
    }
}
