use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use blockquant::Isa;
use blockquant_contracts::fkc::{Bundle, Checked, Contract, Determinism, Problem, Provider};
use blockquant_contracts::{Binding, Registry};
use serde::Serialize;

use crate::output::{self, count, printable, scientific, table};

/// Check, list or export kernel contracts, in the FKC format
#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Check bundles of contracts; an error exits with 1, and a warning does not
    Check {
        /// FKC bundles
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List our kernels, their bounds, and what the saved profile says of them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write the contracts of our kernels as one bundle
    Export {
        /// The file; by default, standard output
        file: Option<PathBuf>,
        /// The same
        #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
        output: Option<PathBuf>,
    },
}

pub fn run(arguments: Arguments, out: &mut impl Write) -> anyhow::Result<()> {
    match arguments {
        Arguments::Check { files, json } => check(&files, json, out),
        Arguments::List { json } => list(json, out),
        Arguments::Export { file, output } => match file.or(output) {
            Some(path) => Ok(blockquant_model::text::publish(&path, Bundle::ours().to_string(), &[])?),
            None => Ok(write!(out, "{}", Bundle::ours())?),
        },
    }
}

#[derive(Serialize)]
struct Kernel<'a> {
    name: &'a str,
    entry_point: &'a str,
    /// Our entry point that does its job.
    resolves_to: Option<&'a str>,
    registrable: bool,
    keys: Vec<String>,
    revision: String,
    max_ulp: Option<u64>,
    max_relative: Option<f64>,
    max_absolute: Option<f64>,
    determinism: Determinism,
    #[serde(flatten)]
    standing: Standing<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Standing<'a> {
    Read { file: &'a str, line: usize },
    Ours { verdict: &'static str },
}

impl<'a> Kernel<'a> {
    fn new(
        contract: &'a Contract,
        provider: &Provider,
        registry: &'a Registry,
        standing: Standing<'a>,
    ) -> Self {
        let precision = &contract.precision;
        Self {
            name: &contract.kernel,
            entry_point: &contract.entry_point,
            resolves_to: registry.resolve(&contract.entry_point),
            registrable: contract.registrable,
            keys: contract.keys().iter().flatten().map(ToString::to_string).collect(),
            revision: format!("{:016x}", contract.revision(provider)),
            max_ulp: precision.max_ulp,
            max_relative: precision.max_relative,
            max_absolute: precision.max_absolute,
            determinism: contract.determinism,
            standing,
        }
    }
}

#[derive(Default, Serialize)]
struct Findings<'a> {
    kernels: Vec<Kernel<'a>>,
    errors: Vec<&'a Problem>,
    warnings: Vec<&'a Problem>,
}

fn check(files: &[PathBuf], json: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let (registry, mut found) = (Registry::new(), Findings::default());
    let mut files = Vec::from_iter(files.iter().map(|path| Checked::read(path)));
    files.iter_mut().for_each(|checked| registry.check_links(checked));
    for checked in &files {
        for Bundle { provider, contracts } in checked.bundle.iter() {
            let place = |index| Standing::Read { file: checked.file(), line: checked.line(index) };
            found.kernels.extend(
                contracts
                    .iter()
                    .enumerate()
                    .map(|(index, contract)| Kernel::new(contract, provider, &registry, place(index))),
            );
        }
        found.errors.extend(&checked.errors);
        found.warnings.extend(&checked.warnings);
    }
    let mut print = || {
        if json {
            return output::json(out, &found);
        }
        for (level, problems) in [("warning", &found.warnings), ("error", &found.errors)] {
            problems
                .iter()
                .try_for_each(|problem| writeln!(out, "{level}: {}", printable(&problem.to_string())))?;
        }
        let (kernels, linked) = (
            count(found.kernels.len(), "kernel"),
            found.kernels.iter().filter(|kernel| kernel.resolves_to.is_some()).count(),
        );
        let (errors, warnings) = (count(found.errors.len(), "error"), count(found.warnings.len(), "warning"));
        writeln!(out, "{kernels}, {linked} linked to ours: {errors}, {warnings}")
    };
    let printed = print().and_then(|()| out.flush());
    ensure!(found.errors.is_empty(), "{}, first {}", count(found.errors.len(), "error"), found.errors[0]);
    Ok(printed?)
}

fn list(json: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let (registry, Bundle { provider, contracts }) = (Registry::with_saved_profile(), Bundle::ours());
    let passed = |binding: &Binding| {
        registry.verdicts(binding).iter().any(|verdict| verdict.covers(Isa::active()) && verdict.probes > 0)
    };
    let broke =
        |binding: &Binding| registry.verdicts(binding).iter().any(|verdict| !verdict.breaches.is_empty());
    let kernels = Vec::from_iter(contracts.iter().map(|contract| {
        let bindings = || registry.bindings().filter(|binding| binding.contract().kernel == contract.kernel);
        let verdict = if bindings().any(broke) {
            "broken"
        } else if bindings().all(passed) {
            "passed"
        } else {
            "unknown"
        };
        Kernel::new(contract, &provider, &registry, Standing::Ours { verdict })
    }));
    if json {
        return Ok(output::json(out, &serde_json::json!({ "kernels": kernels }))?);
    }
    let rows = kernels.iter().map(|kernel| {
        let verdict = if let Standing::Ours { verdict } = kernel.standing { verdict } else { "" };
        let others = if kernel.keys.len() > 1 {
            format!(" and {} more", kernel.keys.len() - 1)
        } else {
            String::new()
        };
        let ulp = kernel.max_ulp.map_or("-".into(), |ulp| ulp.to_string());
        [
            kernel.name.into(),
            kernel.keys[0].clone() + &others,
            ulp,
            scientific(kernel.max_relative),
            kernel.determinism.to_string(),
            verdict.into(),
        ]
    });
    Ok(table(out, ["kernel", "key", ">ULP", ">relative", "determinism", "Judge"], rows)?)
}
