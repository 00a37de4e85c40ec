//! Which tensors are written, in what order, and under what names.

use std::collections::{BTreeSet, HashMap};

use blockquant_gguf::Tensor;

use crate::recipe::names::{find_layer, layer};
use crate::{Error, Options};

pub(super) struct Selected {
    pub from: usize,
    /// The input's tensor, under its new name.
    pub tensor: Tensor,
}

pub(super) fn select(tensors: &[Tensor], options: &Options) -> Result<Vec<Selected>, Error> {
    let mut selected =
        Vec::from_iter(tensors.iter().cloned().enumerate().map(|(from, tensor)| Selected { from, tensor }));
    if !options.keep_split {
        selected.sort_by_cached_key(|selected| (layer(&selected.tensor.name), selected.tensor.name.clone()));
    }

    let pruned = BTreeSet::from_iter(options.prune_layers.iter().copied());
    let Some(&first_pruned) = pruned.first() else { return Ok(selected) };
    let layers = layers(&selected);
    if let Some(&absent) = pruned.difference(&layers).next() {
        return Err(Error::NoSuchLayer(absent));
    }
    let (mut numbers, mut next) = (HashMap::new(), 0);
    for &layer in layers.difference(&pruned) {
        let number = if layer < first_pruned { layer } else { next };
        numbers.insert(layer, number);
        next = number + 1;
    }
    selected.retain_mut(|Selected { tensor, .. }| {
        let Some((layer, digits)) = find_layer(&tensor.name) else { return true };
        let Some(number) = numbers.get(&layer) else { return false };
        tensor.name.splice(digits, number.to_string().into_bytes());
        true
    });
    Ok(selected)
}

fn layers(selected: &[Selected]) -> BTreeSet<u32> {
    selected.iter().filter_map(|selected| find_layer(&selected.tensor.name)).map(|(layer, _)| layer).collect()
}

pub(super) fn layer_count(selected: &[Selected]) -> Result<u32, Error> {
    layers(selected).last().map(|last| last.saturating_add(1)).ok_or(Error::AllLayersPruned)
}
