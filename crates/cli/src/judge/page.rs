//! The Judge's report as a web page.

use std::path::{Path, PathBuf};

use blockquant_contracts::judge::{Race, Report, Role, Table};
use blockquant_model::page::{self, escape};

use super::grids::{self, Grid};
use crate::output::number;

pub fn write(
    path: &Path,
    report: &Report,
    grids: &[Grid],
    inputs: &[PathBuf],
) -> Result<(), blockquant_model::Error> {
    let conclusion =
        String::from_iter(grids::conclusion(report).iter().map(|line| format!("<p>{}</p>\n", escape(line))));
    let section = |grid: &Grid| {
        let (title, table) = (escape(&grid.title), page::table(&grid.headings, grid.rows.iter()));
        let (chart, table) =
            (grid.races.map(chart).unwrap_or_default(), format!("<div class=scroll>{table}</div>"));
        match grid.races.is_some() || grid.rows.len() > 40 {
            true => format!(
                "<h2>{title}</h2>\n{chart}<details><summary>All {} rows</summary>{table}</details>\n",
                grid.rows.len()
            ),
            false => format!("<h2>{title}</h2>\n{table}\n"),
        }
    };
    page::write(
        path,
        "The Judge's report",
        &(conclusion + &String::from_iter(grids.iter().map(section))),
        inputs,
    )
}

/// A panel of bars for each race, to its own scale.
fn chart(table: &Table) -> String {
    let panel = |race: &Race| {
        let longest = race.entries.iter().map(|entry| entry.value).fold(f64::MIN_POSITIVE, f64::max);
        let bars = race.entries.iter().map(|entry| {
            let class = match entry.role {
                Role::Ours => "ours",
                Role::Peer => "peer",
                Role::Limit => "limit",
            };
            let error = entry.error.map(|error| format!("{:.2}%", 100.0 * error)).unwrap_or_default();
            let (name, width, value) = (escape(&entry.name), 100.0 * entry.value / longest, number(entry.value));
            format!("<tr><th>{name}<td class=track><div class={class} style=\"width:{width:.1}%\"></div><td>{value}<td class=error>{error}")
        });
        format!(
            "<table><caption><b>{}</b> {}</caption>{}</table>\n",
            escape(&race.case),
            escape(&race.group),
            String::from_iter(bars)
        )
    };
    let has_errors = table.races.iter().flat_map(|race| &race.entries).any(|entry| entry.error.is_some());
    let legend =
        if has_errors { "<p>Each percentage is an error, as a relative root mean square.</p>" } else { "" };
    format!("{legend}<div class=races>{}</div>\n", String::from_iter(table.races.iter().map(panel)))
}
