//! Error feedback within a block.

mod common;

use blockquant::{Error, Feedback, Format, Search};
use common::inputs::{Random, odd};
use common::{block_formats, decode, round_trip};

const CARRY: f32 = 0.9;

/// Settles the columns from the last to the first, each making up for the one before.
fn backwards(format: Format) -> Result<Feedback, Error> {
    let order = Vec::from_iter((0..format.block_len()).rev());
    let carry = |later, earlier| if later == earlier + 1 { CARRY } else { 0.0 };
    Feedback::new(format, &order, carry, &vec![1.0; order.len()])
}

fn encode(format: Format, values: &[f32]) -> Result<Vec<f32>, Error> {
    let mut bytes = vec![0; format.bytes_for(values.len())?];
    backwards(format)?.encode(values, &mut bytes).map(|()| decode(format, &bytes))
}

fn formats() -> Vec<Format> {
    block_formats().filter(|&format| Feedback::group_len(format).is_some()).collect()
}

#[test]
fn it_lowers_the_cost_that_it_is_given() {
    assert_eq!(formats().len(), 12);
    for format in formats() {
        let (values, len) = (Random(1).weights(37 * 256), format.block_len());
        let cost = |decoded: Vec<f32>| {
            let errors = Vec::from_iter(values.iter().zip(decoded).map(|(value, decoded)| value - decoded));
            let carried = |index: usize| if index % len == len - 1 { 0.0 } else { CARRY * errors[index + 1] };
            (0..errors.len()).map(|index| (errors[index] + carried(index)).powi(2)).sum::<f32>()
        };
        let plain = cost(round_trip(format, Search::Best, &values, Some(&vec![1.0; len])));
        let fed = cost(encode(format, &values).unwrap());
        assert!(fed < 0.9 * plain, "{format}: {fed} against {plain}");
    }
}

#[test]
fn odd_weights_give_finite_blocks_or_an_overflow() {
    for format in formats() {
        for seed in 0..50 {
            match encode(format, &odd(&mut Random(seed), 256, 16)) {
                Ok(decoded) => assert!(decoded.iter().all(|value| value.is_finite()), "{format}, {seed}"),
                Err(error) => assert!(matches!(error, Error::Overflow { .. }), "{format}: {error}"),
            }
        }
    }
}

#[test]
fn other_formats_and_broken_orders_are_refused() {
    assert_eq!(backwards(Format::IQ2_S).unwrap_err(), Error::NoFeedback(Format::IQ2_S));
    let across_groups = Vec::from_iter((0..256).map(|place| place % 8 * 32 + place / 8));
    for order in [across_groups, vec![0; 256], (0..255).collect(), (1..257).collect()] {
        assert!(Feedback::new(Format::Q4_K, &order, |_, _| 0.0, &[1.0; 256]).is_err());
    }
}
