//! How far each tensor of one model is from that of another.

mod html;
mod sums;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use blockquant::Format;
use blockquant_gguf::{Imatrix, Tensor};
use serde::Serialize;
pub use sums::Distance;
use sums::{Pair, Sums};

use crate::plan::importance::{self, Filter};
use crate::source::Source;
use crate::{DownloadWatcher, Error, Totals, pieces};

/// How to compare.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompareOptions {
    /// An importance matrix, for a weighted error.
    pub imatrix: Option<PathBuf>,
    /// How many threads work; by default, one for each processor.
    pub threads: Option<NonZeroUsize>,
    /// Is told how downloads go.
    pub on_download: Option<DownloadWatcher>,
}

/// The differences between two models.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The model that counts as right.
    pub base: Side,
    /// The model that is judged.
    pub other: Side,
    /// Over all the tensors that were compared.
    pub overall: Distance,
    /// The tensors that were not compared, and anything else that the user should know.
    pub notes: Vec<String>,
    /// The worst first: by the weighted error where there is one, and else by the plain one.
    pub tensors: Vec<TensorDistance>,
    #[serde(skip)]
    inputs: Vec<PathBuf>,
}

/// One of the two models.
#[derive(Debug, Serialize)]
pub struct Side {
    /// Where it is.
    pub path: String,
    /// Its tensors, summed.
    #[serde(flatten)]
    pub totals: Totals,
}

/// One tensor of both models.
#[derive(Debug, Serialize)]
pub struct TensorDistance {
    /// Its name.
    pub name: String,
    /// Its dimensions, the row length first.
    pub shape: Vec<u64>,
    /// Its type in the base.
    pub base_type: String,
    /// Its type in the other model.
    #[serde(rename = "type")]
    pub kind: String,
    /// How far the two are apart.
    #[serde(flatten)]
    pub distance: Distance,
}

/// Compares the tensors that have the same name. Each model is anything that
/// [`Plan::new`](crate::Plan::new) reads.
pub fn compare(base: &Path, other: &Path, options: &CompareOptions) -> Result<Comparison, Error> {
    let (imatrix, paths) =
        (options.imatrix.as_ref().map(Imatrix::open_unchecked).transpose()?, [base, other]);
    let sources = [
        Source::open(base, options.on_download.as_ref())?,
        Source::open(other, options.on_download.as_ref())?,
    ];
    let imatrix = importance::fit(imatrix, Filter::default(), &sources[0].tensors)?;
    let mut notes = importance::notes(Filter::default(), imatrix.as_ref(), &sources[0].tensors);

    let mut others = HashMap::<_, _>::from_iter(
        sources[1].tensors.iter().enumerate().map(|(index, tensor)| (&tensor.name, index)),
    );
    let (mut pairs, mut only_base, mut undecodable) = (Vec::new(), Vec::new(), Vec::new());
    for (index, tensor) in sources[0].tensors.iter().enumerate() {
        let Some(twin_index) = others.remove(&tensor.name) else {
            only_base.push(tensor);
            continue;
        };
        let twin = &sources[1].tensors[twin_index];
        if (0..4).any(|axis| tensor.dim(axis) != twin.dim(axis)) {
            return Err(Error::ShapesDiffer {
                tensor: tensor.name.clone(),
                base: tensor.shape.clone(),
                other: twin.shape.clone(),
            });
        }
        let Some(formats) = tensor.kind.format().zip(twin.kind.format()) else {
            undecodable.push(tensor);
            continue;
        };
        let entry =
            imatrix.as_ref().map(|imatrix| importance::entry(imatrix, tensor, Format::Q4_K, &mut notes));
        pairs.push(Pair {
            tensors: [index, twin_index],
            formats: formats.into(),
            importance: entry.transpose()?.flatten(),
        });
    }
    if pairs.is_empty() {
        return Err(Error::Usage("the two models share no tensor that can be decoded".into()));
    }
    let only_other =
        Vec::from_iter(sources[1].tensors.iter().filter(|tensor| others.contains_key(&tensor.name)));
    for (skipped, why) in [
        (only_base, "only in the base"),
        (only_other, "only in the other model"),
        (undecodable, "of a type that cannot be decoded"),
    ] {
        notes.extend(skipped.first().map(|first: &&Tensor| {
            format!("not compared: {} {why}, such as {:?}", skipped.len(), first.name)
        }));
    }

    let sums = sums::measure(&sources, imatrix.as_ref(), &pairs, pieces::thread_count(options.threads))?;
    let mut tensors = Vec::from_iter(pairs.iter().zip(&sums).map(|(pair, sums)| {
        let (tensor, [base_type, kind]) =
            (&sources[0].tensors[pair.tensors[0]], pair.formats.map(|format| format.to_string()));
        TensorDistance {
            name: tensor.name.to_string(),
            shape: tensor.shape.clone(),
            base_type,
            kind,
            distance: sums.distance(),
        }
    }));
    tensors.sort_by(|a, b| b.distance.headline().total_cmp(&a.distance.headline()));
    let [base, other] = [0, 1].map(|side| Side {
        path: paths[side].display().to_string(),
        totals: Totals::of(sources[side].tensors.iter().map(|tensor| (tensor, tensor.bytes().unwrap_or(0)))),
    });
    let inputs = sources.into_iter().flat_map(|source| source.files).chain(options.imatrix.clone()).collect();
    Ok(Comparison {
        base,
        other,
        overall: sums.into_iter().fold(Sums::default(), Sums::and).distance(),
        notes,
        tensors,
        inputs,
    })
}
