//! Spending bytes where they spare most damage.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use blockquant::Feedback;
use blockquant::Format::{self, Q8_K};
use blockquant_model::Source;

use super::menu::Menu;
use super::sensitivity::Sensitivity;

/// The share of a format's damage that is left with error feedback.
const WITH_FEEDBACK: f64 = 0.5;

/// One format for one tensor.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub format: Format,
    pub bytes: u64,
    damage: f64,
}

/// Each tensor's offers, from the smallest up, without those that cost more than another and are no better.
pub(crate) fn offers(
    source: &Source,
    menus: &[Menu],
    sensitivities: &HashMap<usize, Sensitivity>,
    treats: impl Fn(usize) -> bool,
) -> Vec<Vec<Offer>> {
    let alignment = source.metadata.alignment().unwrap_or(32);
    let of = |menu: &Menu| {
        let mut offers = Vec::from_iter(menu.errors.iter().map(|&(format, error)| {
            let blocks = source.tensors[menu.tensor].elements() / format.block_len() as u64;
            let left = if treats(menu.tensor) && Feedback::group_len(format).is_some() {
                WITH_FEEDBACK
            } else {
                1.0
            };
            let bytes = (blocks * format.block_bytes() as u64).next_multiple_of(alignment);
            let Sensitivity { per_error, coarse_rounding } = sensitivities[&menu.tensor];
            let of_inputs = if format.block_len() == Q8_K.block_len() {
                coarse_rounding * menu.per_input_error
            } else {
                0.0
            };
            Offer { format, bytes, damage: per_error * (error * left + of_inputs) }
        }));
        offers.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(a.damage.total_cmp(&b.damage)));
        offers.dedup_by(|larger, kept| larger.damage >= kept.damage);
        offers
    };
    menus.iter().map(of).collect()
}

/// From the smallest offers on, takes the step that spares most damage for each byte, for as long as one fits.
pub(crate) fn choose(offers: &[Vec<Offer>], mut spare: u64) -> Vec<Offer> {
    // A gain is positive, so its bits sort as it does.
    let best_step = |tensor: usize, now: usize, spare: u64| {
        let from = offers[tensor][now];
        let fitting =
            offers[tensor].iter().zip(0..).skip(now + 1).filter(|(to, _)| to.bytes - from.bytes <= spare);
        let gain = |to: &Offer| (from.damage - to.damage) / (to.bytes - from.bytes) as f64;
        fitting.map(|(to, next)| (gain(to).to_bits(), Reverse(tensor), next)).max()
    };
    let mut chosen = vec![0; offers.len()];
    let mut steps = BinaryHeap::from_iter((0..offers.len()).filter_map(|tensor| best_step(tensor, 0, spare)));
    while let Some((_, Reverse(tensor), next)) = steps.pop() {
        let bytes = |offer: usize| offers[tensor][offer].bytes;
        if let Some(left) = spare.checked_sub(bytes(next) - bytes(chosen[tensor])) {
            (spare, chosen[tensor]) = (left, next);
        }
        steps.extend(best_step(tensor, chosen[tensor], spare));
    }
    offers.iter().zip(chosen).map(|(offers, chosen)| offers[chosen]).collect()
}
