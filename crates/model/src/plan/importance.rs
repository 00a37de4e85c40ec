//! Matching an imatrix to a model.

use std::collections::HashSet;

use blockquant::Format;
use blockquant_gguf::{Entry, Imatrix, Tensor};
use bstr::{BString, ByteSlice};

use crate::recipe::names::{Role, layer};
use crate::{Error, Options};

/// The longest row that can have importance. Such rows are held whole, so this bounds the memory.
pub const MAX_WEIGHTED_ROW: u64 = 1 << 21;

/// Which entries are used, by parts of their names.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Filter<'a> {
    include: &'a [String],
    exclude: &'a [String],
}

impl<'a> Filter<'a> {
    pub fn of(options: &'a Options) -> Result<Self, Error> {
        match (&options.include_weights[..], &options.exclude_weights[..]) {
            ([_, ..], [_, ..]) => Err(Error::IncludeAndExclude),
            (include, exclude) => Ok(Self { include, exclude }),
        }
    }
}

/// The imatrix with only the entries that the filter keeps, and their values checked; `None` if that leaves none.
pub(crate) fn fit(
    imatrix: Option<Imatrix>,
    Filter { include, exclude }: Filter,
    tensors: &[Tensor],
) -> Result<Option<Imatrix>, Error> {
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
    // Only what fits the model is ever used, so a file that claims more costs no time.
    let fits = |tensor: &&Tensor| imatrix.entries.get(&tensor.name).is_some_and(|entry| entry.fits(tensor));
    tensors.iter().filter(fits).try_for_each(|tensor| imatrix.check(tensor.name.as_ref()))?;
    Ok(Some(imatrix).filter(|imatrix| !imatrix.entries.is_empty()))
}

/// The entries for which the model has no tensor.
fn strangers<'a>(imatrix: &'a Imatrix, tensors: &[Tensor]) -> Vec<&'a BString> {
    let names: HashSet<_> = tensors.iter().map(|tensor| &tensor.name).collect();
    imatrix.entries.keys().filter(|name| !names.contains(name)).collect()
}

pub(crate) fn notes(filter: Filter, imatrix: Option<&Imatrix>, tensors: &[Tensor]) -> Vec<String> {
    match imatrix.map(|imatrix| strangers(imatrix, tensors)).as_deref() {
        None if filter != Filter::default() => {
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
    if !entry.fits(tensor) {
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
            needed: row_len * tensor.dim(2) * tensor.dim(3),
            entry: entry.shape.clone(),
        });
    }
    if format.uses_importance() && row_len > MAX_WEIGHTED_ROW {
        return Err(Error::RowTooLong { tensor: name(), row_len });
    }
    Ok(format.uses_importance().then(|| entry.clone()))
}
