//! A comparison as a web page.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Comparison, Distance, Side, TensorDistance};
use crate::Error;
use crate::page::{self, escape, table};
use crate::recipe::names::find_layer;

/// A larger map would be of no use, and slow to draw.
const MAX_CELLS: usize = 100_000;
const TYPE_COLOURS: [&str; 6] = ["#2f6690", "#3a7d5d", "#a8602a", "#7a4f9a", "#9c3d54", "#5b6575"];

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// Pale yellow at 0, and dark red at 1.
fn heat(level: f64) -> String {
    format!("hsl({:.0} 85% {:.0}%)", 52.0 - 60.0 * level, 86.0 - 56.0 * level)
}

impl Comparison {
    /// Writes one self-contained page, with a heat map of the errors and the sizes by type.
    pub fn write_html(&self, path: &Path) -> Result<(), Error> {
        let Distance { relative_rmse, max_error, weighted_error } = self.overall;
        let weighted = weighted_error
            .map(|error| format!(", {} weighted by the imatrix", percent(error)))
            .unwrap_or_default();
        let notes =
            String::from_iter(self.notes.iter().map(|note| format!("<p>Note: {}</p>\n", escape(note))));
        let rows = self.tensors.iter().map(|TensorDistance { name, kind, distance, .. }| {
            let weighted = distance.weighted_error.map(percent).unwrap_or_default();
            [
                name.clone(),
                kind.clone(),
                percent(distance.relative_rmse),
                format!("{:.2e}", distance.max_error),
                weighted,
            ]
        });
        let body = format!(
            "<p>Relative RMSE {}{weighted}. Largest difference {max_error:.2e}.</p>\n{notes}{}<h2>Size</h2>\n{}\
             <h2>Tensors, worst first</h2>\n{}",
            percent(relative_rmse),
            self.heat_map().unwrap_or_default(),
            self.sizes(),
            table(&["Tensor", "Type", ">Relative RMSE", ">Maximum", ">Weighted"], rows),
        );
        let name = |side: &Side| {
            Path::new(&side.path).file_name().map_or(side.path.clone(), |name| name.to_string_lossy().into())
        };
        page::write(
            path,
            &format!("{} compared with {}", name(&self.other), name(&self.base)),
            &body,
            &self.inputs,
        )
    }

    fn heat_map(&self) -> Option<String> {
        let (mut rows, mut layers) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeSet::new());
        for tensor in &self.tensors {
            if let Some((layer, digits)) = find_layer(tensor.name.as_bytes()) {
                let kind =
                    [tensor.name[..digits.start].trim_end_matches("blk."), &tensor.name[digits.end + 1..]]
                        .concat();
                rows.entry(kind).or_default().insert(layer, tensor);
                layers.insert(layer);
            }
        }
        rows.retain(|_, row| row.values().any(|tensor| tensor.distance.max_error > 0.0));
        let errors = rows.values().flat_map(BTreeMap::values).map(|tensor| tensor.distance.headline());
        let errors = errors.filter(|error| error.is_normal());
        let (lowest, highest) = (errors.clone().reduce(f64::min)?, errors.reduce(f64::max)?);
        if rows.len() * layers.len() > MAX_CELLS {
            return None;
        }

        let cell = |tensor: Option<&&TensorDistance>| {
            let Some(TensorDistance { name, kind, distance, .. }) = tensor else { return "<td></td>".into() };
            let error = distance.headline();
            let level = ((error / lowest).ln() / (highest / lowest).ln().max(1e-9)).min(1.0);
            let colour = if error > 0.0 { heat(level) } else { "#e6e9ef".into() };
            format!(
                "<td style=\"background:{colour}\" title=\"{}, {kind}: {}\"></td>",
                escape(name),
                percent(error)
            )
        };
        let top = String::from_iter(layers.iter().map(|layer| format!("<th>{layer}</th>")));
        let lines = String::from_iter(rows.iter().map(|(kind, row)| {
            format!(
                "<tr><th>{}</th>{}</tr>\n",
                escape(kind),
                String::from_iter(layers.iter().map(|layer| cell(row.get(layer))))
            )
        }));
        let measure = if self.overall.weighted_error.is_some() { "Weighted error" } else { "Relative RMSE" };
        let gradient = [0.0, 0.25, 0.5, 0.75, 1.0].map(heat).join(",");
        Some(format!(
            "<h2>{measure} by layer</h2>\n<div class=scroll><table class=map><tr><th>layer</th>{top}</tr>\n{lines}</table></div>\n\
             <p>{}<span class=scale style=\"background:linear-gradient(90deg,{gradient})\"></span>{}, on a logarithmic scale. \
             Tensors that are equal in every layer are not shown.</p>\n",
            percent(lowest),
            percent(highest),
        ))
    }

    fn sizes(&self) -> String {
        let largest = self.base.totals.tensor_bytes.max(self.other.totals.tensor_bytes).max(1) as f64;
        let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
        let kinds = BTreeSet::from_iter(
            [&self.base, &self.other].iter().flat_map(|side| &side.totals.types).map(|total| &total.kind),
        );
        let bar = |label: &str, Side { totals, .. }: &Side| {
            let parts = totals.types.iter().map(|total| {
                let colour =
                    TYPE_COLOURS[kinds.range::<&String, _>(..&total.kind).count() % TYPE_COLOURS.len()];
                let (width, text) = (
                    percent(total.bytes as f64 / largest),
                    format!("{} {}", total.kind, megabytes(total.bytes)),
                );
                format!(
                    "<span style=\"width:{width};background:{colour}\" title=\"{text}\">{}</span>",
                    total.kind
                )
            });
            let (size, bits) = (megabytes(totals.tensor_bytes), totals.bits_per_weight);
            format!(
                "<p>{label}: {size}, {bits:.2} bits per weight</p><div class=bar>{}</div>\n",
                String::from_iter(parts)
            )
        };
        let totals = &self.other.totals;
        let rows = totals.types.iter().map(|total| {
            [
                total.kind.clone(),
                total.tensors.to_string(),
                megabytes(total.bytes),
                percent(total.bytes as f64 / totals.tensor_bytes.max(1) as f64),
            ]
        });
        [
            bar("Base", &self.base),
            bar("Other", &self.other),
            table(&["Type", ">Tensors", ">Size", ">Share"], rows),
        ]
        .concat()
    }
}
