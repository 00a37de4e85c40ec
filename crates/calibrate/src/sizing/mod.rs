//! Choosing each tensor's type for the least damage within a size: a [`menu`] of each type's error, times the model's
//! [`sensitivity`] to that tensor, and then the [`budget`].

mod budget;
mod menu;
mod sensitivity;

use std::collections::HashMap;

use blockquant_model::{Decider, MAX_WEIGHTED_ROW, Plan, TensorReport, split_layer};
use menu::Menu;
use rayon::prelude::*;
use sensitivity::PROBE;

use crate::feedback::can_treat;
use crate::network::HEAD;
use crate::run::{Run, spread};
use crate::{Error, Progress};

/// How large the output may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// All its files together.
    Bytes(u64),
    /// Of its tensors, without the headers.
    BitsPerWeight(f64),
}

/// Both programs put a pattern in lower case, and part entries at white space.
pub(crate) fn override_for(name: &str, kind: &str) -> String {
    let escaped = name.chars().map(|letter| match letter {
        'a'..='z' | '0'..='9' | '_' | '\u{80}'.. => letter.to_string(),
        '.' => r"\.".into(),
        _ => format!(r"\x{:02x}", u32::from(letter)),
    });
    format!("^{}$={}", String::from_iter(escaped), kind.to_lowercase())
}

/// The plan with an override for each tensor whose type is free.
pub(crate) fn fit(size: Size, first: &Plan, run: Option<&Run>, progress: &Progress) -> Result<Plan, Error> {
    let (source, imatrix, report, mut options) =
        (first.source(), first.imatrix(), first.report(), first.options().clone());
    let alignment = source.metadata.alignment().unwrap_or(32);
    let padded = |tensor: &TensorReport| tensor.bytes.next_multiple_of(alignment);
    let headers = report.output_bytes.saturating_sub(report.tensors.iter().map(padded).sum());
    let wanted = match size {
        Size::Bytes(bytes) => bytes,
        Size::BitsPerWeight(bits) => {
            headers.saturating_add((bits * report.totals.weights as f64 / 8.0) as u64)
        }
    };
    let is_free = |tensor: &&TensorReport| {
        tensor.decided_by == Decider::Preset
            && tensor.bytes > 0
            && tensor.shape[0] <= MAX_WEIGHTED_ROW
            && tensor.shape[0].is_multiple_of(PROBE.block_len() as u64)
    };
    let free = Vec::from_iter(report.tensors.iter().filter(is_free));
    let fixed = report.output_bytes - free.iter().copied().map(padded).sum::<u64>();

    progress.start("Trying formats", free.len());
    let menus = free
        .par_iter()
        .map(|tensor| Menu::new(source, tensor.source_index, imatrix, options.search, progress));
    let menus: Vec<_> = menus.collect::<Result<_, _>>()?;
    let last_layer =
        report.tensors.iter().filter_map(|tensor| Some(split_layer(&tensor.name)?.0)).max().unwrap_or(0);
    let tied = report.tensors.iter().all(|tensor| tensor.name != HEAD);
    let mut sensitivities = HashMap::from_iter(
        free.iter().map(|tensor| (tensor.source_index, sensitivity::guess(&tensor.name, tied, last_layer))),
    );
    let treats = |tensor: usize| run.is_some() && can_treat(imatrix, &source.tensors[tensor]);
    let least = fixed
        + budget::offers(source, &menus, &sensitivities, treats)
            .iter()
            .map(|offers| offers[0].bytes)
            .sum::<u64>();
    let mut spare = wanted.checked_sub(least).ok_or(Error::TooSmall { wanted, least })?;
    if let Some(Run { network, tokens, text }) = run {
        let errors = menus.iter().flat_map(|menu| {
            menu.errors.iter().filter(|error| error.0 == PROBE).map(|error| (menu.tensor, error.1))
        });
        let tokens = spread(tokens, text.context, sensitivity::TOKENS / text.context);
        sensitivities.extend(sensitivity::measure(
            network,
            imatrix,
            &errors.collect(),
            (&tokens, text),
            progress,
        )?);
    }

    let (offers, given) =
        (budget::offers(source, &menus, &sensitivities, treats), options.tensor_types.len());
    loop {
        options.tensor_types.truncate(given);
        for (tensor, offer) in free.iter().zip(budget::choose(&offers, spare)) {
            options.tensor_types.push(override_for(&tensor.name, offer.format.name()).parse()?);
        }
        // Other types may make more shards, each with a header.
        let plan = first.again(options.clone())?;
        match plan.report().output_bytes.saturating_sub(wanted) {
            0 => return Ok(plan),
            over if spare == 0 => return Err(Error::TooSmall { wanted, least: wanted + over }),
            over => spare = spare.saturating_sub(over),
        }
    }
}
