//! Matching an imatrix to a model.

use std::collections::HashSet;

use blockquant::Format;
use blockquant_gguf::{Entry, Imatrix, Tensor};
use bstr::{BString, ByteSlice};

use crate::recipe::names::{Role, layer};
use crate::{Error, Options};

/// The longest row that can have importance. Such rows are held whole, so this bounds the memory.
pub const MAX_WEIGHTED_ROW: u64 = 1 << 21;

pub(crate) fn open(options: &Options) -> Result<Option<Imatrix>, Error> {
    if !options.include_weights.is_empty() && !options.exclude_weights.is_empty() {
        return Err(Error::IncludeAndExclude);
    }
    Ok(options.imatrix.as_ref().map(Imatrix::open).transpose()?)
}

pub(super) fn is_same(a: &Options, b: &Options) -> bool {
    (&a.imatrix, &a.include_weights, &a.exclude_weights)
        == (&b.imatrix, &b.include_weights, &b.exclude_weights)
}

/// The imatrix with only the entries that the options keep; `None` if that leaves none.
pub(crate) fn fit(
    imatrix: Option<Imatrix>,
    options: &Options,
    tensors: &[Tensor],
) -> Result<Option<Imatrix>, Error> {
    let (include, exclude) = (&options.include_weights, &options.exclude_weights);
    let Some(mut imatrix) = imatrix else { return Ok(None) };
    if strangers(&imatrix, tensors).len() == imatrix.entries.len()
        && let Some((entry, Entry { shape, .. })) = imatrix.entries.pop_first()
    {
        return Err(Error::ForeignImatrix { entry, shape });
    }
    let contains_any = |name: &BString, parts: &[String]| parts.iter().any(|part| name.contains_str(part));
    imatrix.entries.retain(|name, _| {
        (include.is_empty() || contains_any(name, include)) && !contains_any(name, exclude)
    });
    let last_layer = tensors.iter().filter_map(|tensor| layer(&tensor.name)).max();
    if let Some((entry, Entry { shape, .. })) =
        imatrix.entries.iter().find(|(name, _)| layer(name) > last_layer)
    {
        return Err(Error::ForeignImatrix { entry: entry.clone(), shape: shape.clone() });
    }
    Ok(Some(imatrix).filter(|imatrix| !imatrix.entries.is_empty()))
}

/// The entries for which the model has no tensor.
fn strangers<'a>(imatrix: &'a Imatrix, tensors: &[Tensor]) -> Vec<&'a BString> {
    let names: HashSet<_> = tensors.iter().map(|tensor| &tensor.name).collect();
    imatrix.entries.keys().filter(|name| !names.contains(name)).collect()
}

pub(crate) fn notes(options: &Options, imatrix: Option<&Imatrix>, tensors: &[Tensor]) -> Vec<String> {
    let filtered = !options.include_weights.is_empty() || !options.exclude_weights.is_empty();
    match imatrix.map(|imatrix| strangers(imatrix, tensors)).as_deref() {
        None if filtered => {
            vec!["no imatrix entry is left after --include-weights or --exclude-weights".into()]
        }
        Some(all @ [first, ..]) => {
            vec![format!("{} imatrix entries, such as {first:?}, match no tensor", all.len())]
        }
        _ => Vec::new(),
    }
}

/// The entry with which `tensor` is encoded to `format`.
pub(crate) fn entry(
    imatrix: &Imatrix,
    tensor: &Tensor,
    format: Format,
    notes: &mut Vec<String>,
) -> Result<Option<Entry>, Error> {
    let Some(entry) = imatrix.entries.get(&tensor.name) else { return Ok(None) };
    let (row_len, name) = (tensor.dim(0), || tensor.name.clone());
    let needed = row_len * tensor.dim(2) * tensor.dim(3);
    if entry.elements() != needed || (entry.shape.len() > 1 && entry.shape[0] != row_len) {
        // Some tools record an embedding by token rather than by column.
        if Role::of(&tensor.name.to_str_lossy()) == Role::Embedding {
            notes.push(format!(
                "the imatrix entry of {:?} has the shape {:?} and is not used",
                tensor.name, entry.shape
            ));
            return Ok(None);
        }
        return Err(Error::ImatrixShape {
            tensor: name(),
            shape: tensor.shape.clone(),
            needed,
            entry: entry.shape.clone(),
        });
    }
    if format.uses_importance() && row_len > MAX_WEIGHTED_ROW {
        return Err(Error::RowTooLong { tensor: name(), row_len });
    }
    Ok(format.uses_importance().then(|| entry.clone()))
}
