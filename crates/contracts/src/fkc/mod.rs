//! FKC, the Fuel Kernel Contract format: reading, checking and writing bundles of contracts.

mod check;
mod contract;
mod formula;
mod markdown;
mod problem;
mod rules;
mod slips;
mod terms;
mod vocabulary;
mod yaml;

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use contract::*;
pub use formula::Formula;
use problem::{Fault, Findings};
pub use problem::{Problem, ProblemKind};
pub use rules::{Constraints, DtypeRule, Rank, ShapeRule};
use serde::{Deserialize, Serialize};
use terms::MAX_NAME;
pub(crate) use terms::Terms;
pub use vocabulary::*;

const MAX_BYTES: usize = 16 << 20;
const MAX_SECTIONS: usize = 10_000;
/// Of errors, and of warnings. Further ones are not listed.
const MAX_PROBLEMS: usize = 100_000;

/// A provider's contracts. It is displayed as an FKC file.
#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    /// Whose they are.
    pub provider: Provider,
    /// The contracts, in order.
    pub contracts: Vec<Contract>,
}

#[derive(Serialize, Deserialize)]
struct FrontMatter {
    fkc_version: u64,
    provider: Provider,
}

/// What was read from one file, and what is wrong with it.
#[derive(Clone, Debug, Default)]
pub struct Checked {
    /// The contracts that could be read, unless the front matter could not.
    pub bundle: Option<Bundle>,
    /// What keeps the bundle from being registered.
    pub errors: Vec<Problem>,
    /// What is probably not meant.
    pub warnings: Vec<Problem>,
    file: String,
    /// The line of each contract's entry point.
    entry_lines: Vec<usize>,
}

impl Checked {
    /// Reads and checks a file.
    pub fn read(path: &Path) -> Self {
        let (file, mut bytes) = (path.display().to_string(), Vec::new());
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        let cause = match (read, str::from_utf8(&bytes)) {
            (Ok(_), Ok(text)) => return Self::parse(&file, text),
            (Ok(_), Err(cause)) => {
                format!("the file is not UTF-8 text of at most {MAX_BYTES} bytes: {cause}")
            }
            (Err(cause), _) => cause.to_string(),
        };
        let mut checked = Self { file, ..Self::default() };
        checked.error(None, Fault(ProblemKind::Unreadable, 1, cause));
        checked
    }

    /// Checks the text of a bundle. `file` is what problems call it.
    pub fn parse(file: &str, text: &str) -> Self {
        let mut checked = Self { file: file.into(), ..Self::default() };
        if let Err(fault) = checked.read_bundle(text.strip_prefix('\u{feff}').unwrap_or(text)) {
            checked.error(None, fault);
        }
        checked.warnings.sort_by_key(|problem| problem.line);
        checked.errors.sort_by_key(|problem| problem.line);
        checked
    }

    /// What its problems call the file.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line of the entry point of the contract with this index.
    pub fn line(&self, contract: usize) -> usize {
        self.entry_lines[contract]
    }

    /// A problem with the entry point of the contract with this index.
    pub(crate) fn link_problem(&self, contract: usize, kind: ProblemKind, message: String) -> Problem {
        let kernel = self.bundle.as_ref().map(|bundle| &bundle.contracts[contract].kernel[..]);
        self.problem(kernel, Fault(kind, self.line(contract), message))
    }

    fn problem(&self, kernel: Option<&str>, Fault(kind, line, message): Fault) -> Problem {
        // Each of a kernel's problems repeats its name, which must not multiply the file's size.
        let kernel = kernel.map(|name| name.chars().take(128).collect());
        Problem { kind, file: self.file.clone(), line, kernel, message }
    }

    fn error(&mut self, kernel: Option<&str>, fault: Fault) {
        if self.errors.len() < MAX_PROBLEMS {
            self.errors.push(self.problem(kernel, fault));
        }
    }

    fn warn(&mut self, kernel: Option<&str>, fault: Fault) {
        if self.warnings.len() < MAX_PROBLEMS {
            self.warnings.push(self.problem(kernel, fault));
        }
    }

    fn read_bundle(&mut self, text: &str) -> Result<(), Fault> {
        use ProblemKind::{MalformedFrontMatter, MalformedSection, TooLarge};
        if text.len() > MAX_BYTES {
            return Err(Fault(TooLarge, 1, format!("a bundle may have {MAX_BYTES} bytes")));
        }
        let missing =
            || Fault(MalformedFrontMatter, 1, "a bundle starts with YAML between two `---` lines".into());
        let markdown::FrontMatter { stray, yaml: (first, yaml), rest } =
            markdown::front_matter(text).ok_or_else(missing)?;
        if let Some(line) = stray {
            self.warn(None, Fault(MalformedFrontMatter, line, "text comes before the front matter".into()));
        }
        let front = yaml::read::<FrontMatter>(yaml, first)
            .map_err(|Fault(_, line, message)| Fault(MalformedFrontMatter, line, message))?;
        if front.value.fkc_version != 1 {
            return Err(Fault(
                MalformedFrontMatter,
                front.lines.of("fkc_version"),
                "only version 1 is known".into(),
            ));
        }
        let Provider { name, backend, kernel_source, .. } = &front.value.provider;
        if [name, backend, kernel_source].iter().any(|name| name.len() > MAX_NAME) {
            return Err(Fault(
                TooLarge,
                front.lines.of("provider"),
                format!("a provider's names may have {MAX_NAME} bytes"),
            ));
        }
        self.warn_of_unknown(None, &front);

        let sections = markdown::sections(rest);
        if sections.len() > MAX_SECTIONS {
            return Err(Fault(TooLarge, 1, format!("a bundle may have {MAX_SECTIONS} sections")));
        }
        let (provider, mut contracts, mut names) = (front.value.provider, Vec::new(), HashSet::new());
        for section in &sections {
            let misplaced = |line, message: &str| Err(Fault(MalformedSection, line, message.into()));
            let contract = match (section.heading, &section.blocks[..]) {
                (None, []) if sections.len() > 1 => continue,
                (None, []) => misplaced(rest.0 - 1, "there is no `## ` section"),
                (None, [(line, _), ..]) => {
                    misplaced(line - 1, "an fkc block comes before the first `## ` heading")
                }
                (Some(line), []) => misplaced(line, "the section has no fkc block"),
                (Some(_), [(line, block)]) => yaml::read(block, *line),
                (Some(_), [_, (line, _), ..]) => misplaced(line - 1, "the section has a second fkc block"),
            };
            match contract {
                Ok(document) => contracts.push(self.check_contract(document, section, &provider, &mut names)),
                Err(fault) => self.error(None, fault),
            }
        }
        self.bundle = Some(Bundle { provider, contracts });
        Ok(())
    }

    fn check_contract(
        &mut self,
        mut document: yaml::Document<Contract>,
        section: &markdown::Section,
        provider: &Provider,
        names: &mut HashSet<String>,
    ) -> Contract {
        let Contract { backend, kernel_source, .. } = &mut document.value;
        for (own, inherited) in [(backend, &provider.backend), (kernel_source, &provider.kernel_source)] {
            if own.is_empty() {
                own.clone_from(inherited);
            }
        }
        let (contract, lines, mut findings) = (&document.value, &document.lines, Findings::default());
        let kernel = Some(&contract.kernel[..]);
        if !names.insert(contract.kernel.clone()) {
            findings.error(ProblemKind::DuplicateName, "kernel", "an earlier kernel has this name");
        }
        check::coherence(contract, &mut findings);
        if findings.errors.is_empty() {
            slips::find(contract, &mut findings);
        }
        if section.prose.is_none_or(|(_, prose)| prose != contract.blurb) {
            findings.warn(
                ProblemKind::BlurbMismatch,
                "blurb",
                "the section's first line of prose is not its blurb",
            );
        }
        self.warn_of_unknown(kernel, &document);
        for (kind, path, message) in findings.errors {
            self.error(kernel, Fault(kind, lines.of(&path), message));
        }
        for (kind, path, message) in findings.warnings {
            self.warn(kernel, Fault(kind, lines.of(&path), message));
        }
        self.entry_lines.push(lines.of("entry_point"));
        document.value
    }

    fn warn_of_unknown<T>(&mut self, kernel: Option<&str>, document: &yaml::Document<T>) {
        for path in &document.unknown {
            let message = format!("`{path}` is not a field of FKC, and is ignored");
            self.warn(kernel, Fault(ProblemKind::UnknownField, document.lines.of(path), message));
        }
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn yaml(value: &impl Serialize) -> Result<String, fmt::Error> {
            serde_saphyr::to_string(value).map_err(|_| fmt::Error)
        }
        let one_line = |text: &str| text.replace(char::is_control, " ");
        let front = FrontMatter { fkc_version: 1, provider: self.provider.clone() };
        write!(f, "---\n{}---\n\n# The kernels of {}\n", yaml(&front)?, one_line(&self.provider.name))?;
        self.contracts.iter().try_for_each(|contract| {
            let (name, blurb) = (one_line(&contract.kernel), one_line(&contract.blurb));
            write!(f, "\n## {name}\n\n{blurb}\n\n```fkc\n{}```\n", yaml(contract)?)
        })
    }
}
