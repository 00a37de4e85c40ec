//! The Judge's report as rows and columns of text, for the terminal and the page alike.

use std::collections::HashMap;

use blockquant_contracts::Registry;
use blockquant_contracts::judge::{Entry, Race, Report, Role, Table, Verdict};

use crate::output::{count, number, scientific};

pub struct Grid<'a> {
    pub title: String,
    /// One that starts with `>` is that of numbers.
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The races that it lists.
    pub races: Option<&'a Table>,
}

impl Grid<'_> {
    fn new(title: impl ToString, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Self {
        let headings = headings.iter().map(ToString::to_string).collect();
        Self { title: title.to_string(), headings, rows: rows.collect(), races: None }
    }
}

pub fn of<'a>(report: &'a Report, registry: &Registry) -> Vec<Grid<'a>> {
    let tables = report.tables.iter().flat_map(|table| [races(table), means(table)]);
    [limits(report), audit(report, registry)]
        .into_iter()
        .chain(tables)
        .filter(|grid| !grid.rows.is_empty())
        .collect()
}

pub fn conclusion(report: &Report) -> Vec<String> {
    let mut lines = Vec::from_iter(report.verdicts.iter().flat_map(|verdict| {
        let (label, isa) =
            (if verdict.peer { "Note" } else { "Broken" }, verdict.isa.as_deref().unwrap_or("every set"));
        verdict.breaches.iter().map(move |breach| format!("{label}: {} on {isa}: {breach}", verdict.kernel))
    }));
    let probes = count(report.verdicts.iter().map(|verdict| verdict.probes).sum(), "probe");
    let (verdicts, sets) = (count(report.verdicts.len(), "verdict"), report.instruction_sets.join(", "));
    lines.push(match report.verdicts.len() {
        0 => format!("Timed with {} on {}", report.instruction_sets[0], report.cpu),
        _ => format!(
            "{verdicts} from {probes} with {sets} on {}: {} broken",
            report.cpu,
            report.broken().count()
        ),
    });
    lines
}

fn limits(report: &Report) -> Grid<'static> {
    let rows = report.limits.iter().map(|limits| {
        let rates = [limits.memory_read, limits.memory_write, limits.cached_copy, limits.fma_peak];
        [limits.threads.to_string()].into_iter().chain(rates.map(|rate| number(rate / 1e9))).collect()
    });
    let headings =
        [">threads", ">memory read, GB/s", ">memory write, GB/s", ">cached copy, GB/s", ">FMA peak, GFLOP/s"];
    Grid::new("The machine's limits", &headings, rows)
}

/// A row for each kernel, whose first verdict is that for its first key on the fastest set.
fn audit(report: &Report, registry: &Registry) -> Grid<'static> {
    let bounds = registry
        .bindings()
        .map(|binding| (&binding.contract().kernel, binding.contract().precision.max_relative));
    let (bounds, mut kernels) = (HashMap::<_, _>::from_iter(bounds), Vec::<Vec<&Verdict>>::new());
    for verdict in &report.verdicts {
        match kernels.iter_mut().rfind(|known| known[0].kernel == verdict.kernel) {
            Some(known) => known.push(verdict),
            None => kernels.push(vec![verdict]),
        }
    }
    let row = |verdicts: Vec<&Verdict>| {
        let (first, errors) = (verdicts[0], || verdicts.iter().map(|verdict| verdict.errors));
        let share = |rate: Option<f64>, limit: Option<f64>| {
            rate.zip(limit).map_or("-".into(), |(rate, limit)| {
                format!("{} ({:.0}%)", number(rate / 1e9), 100.0 * rate / limit)
            })
        };
        let (speed, limits) = (first.speed, report.limits.first());
        let verdict = match verdicts.iter().all(|verdict| verdict.breaches.is_empty()) {
            _ if first.peer => "peer",
            false => "BROKEN",
            true if verdicts.iter().any(|verdict| verdict.probes == 0) => "unknown",
            true => "passed",
        };
        let ulp = errors().filter_map(|errors| errors.ulp).max();
        vec![
            first.kernel.clone(),
            verdict.into(),
            ulp.filter(|&ulp| ulp < 1000)
                .map_or(scientific(ulp.map(|ulp| ulp as f64)), |ulp| ulp.to_string()),
            scientific(errors().filter_map(|errors| errors.absolute).reduce(f64::max)),
            scientific(errors().filter_map(|errors| errors.relative).reduce(f64::max)),
            scientific(bounds.get(&first.kernel).copied().flatten()),
            scientific(first.errors.typical),
            speed.map_or("-".into(), |speed| format!("{:.0}", speed.overhead_ns)),
            share(speed.map(|speed| speed.bytes_per_second), limits.map(|limits| limits.cached_copy)),
            share(speed.and_then(|speed| speed.flops_per_second), limits.map(|limits| limits.fma_peak)),
        ]
    };
    let title = format!(
        "Kernels: the worst errors on any set, then the typical error and the speed on one thread with {}, beside a cached copy and the FMA peak",
        report.instruction_sets[0]
    );
    let headings = [
        "kernel",
        "verdict",
        ">ULP",
        ">absolute",
        ">relative",
        ">bound",
        ">typical",
        ">overhead, ns",
        ">GB/s",
        ">GOP/s",
    ];
    Grid::new(title, &headings, kernels.into_iter().map(row))
}

fn races(table: &Table) -> Grid<'_> {
    type Cell = fn(&Race, &Entry) -> Option<String>;
    let speed: Cell = |race, entry| {
        let peer = race.entries.first().filter(|peer| peer.role == Role::Peer && entry.role == Role::Ours);
        let ratio = peer.map(|peer| format!(" ({:.1}×)", peer.seconds / entry.seconds)).unwrap_or_default();
        Some(format!(
            "{}{}{ratio}",
            if entry.same_bytes == Some(true) { "= " } else { "" },
            number(entry.value)
        ))
    };
    let error: Cell = |_, entry| entry.error.map(|error| format!("{:.3}%", 100.0 * error));
    let memory: Cell = |_, entry| entry.peak_bytes.map(|bytes| (bytes / 1_000_000).to_string());
    let mut entries = Vec::from_iter(
        table.races.iter().flat_map(|race| race.entries.iter().map(move |entry| (race, entry))),
    );
    entries.sort_by_key(|(_, entry)| (entry.role != Role::Peer, entry.role == Role::Limit));
    let mut columns = Vec::<(String, &str, Cell)>::new();
    for (suffix, cell) in [("", speed), (" error", error), (" MB", memory)] {
        for (_, entry) in entries.iter().filter(|(race, entry)| cell(race, entry).is_some()) {
            let heading = format!(">{}{suffix}", entry.name);
            if columns.iter().all(|column| column.0 != heading) {
                columns.push((heading, &entry.name, cell));
            }
        }
    }
    let rows = table.races.iter().map(|race| {
        let cells = columns
            .iter()
            .map(|(_, name, cell)| cell(race, race.entries.iter().find(|entry| entry.name == *name)?));
        [race.case.clone(), race.group.clone()]
            .into_iter()
            .chain(cells.map(|cell| cell.unwrap_or("-".into())))
            .collect()
    });
    let headings =
        Vec::from_iter(["case", "group"].into_iter().chain(columns.iter().map(|column| &column.0[..])));
    let legend = if entries.iter().any(|(_, entry)| entry.same_bytes.is_some()) {
        "; = marks llama.cpp's bytes"
    } else {
        ""
    };
    Grid {
        races: Some(table),
        ..Grid::new(format!("{}, in {}{legend}", table.title, table.unit), &headings, rows)
    }
}

fn means(table: &Table) -> Grid<'static> {
    let rows = table.means.iter().filter(|_| table.unit != "ns").map(|mean| {
        let error = mean.error.map_or("-".into(), |(mean, highest)| format!("{mean:.3} ({highest:.3})"));
        vec![
            mean.group.clone(),
            mean.name.clone(),
            mean.against.clone(),
            format!("{:.2} ({:.2})", mean.speed.0, mean.speed.1),
            error,
        ]
    });
    Grid::new(
        "Geometric means of those ratios",
        &["group", "ours", "against", ">speed (lowest)", ">error (highest)"],
        rows,
    )
}
