//! The Judge: it audits each kernel against the oracle, times it, and races it against llama.cpp.

mod audit;
mod benchmark;
mod limits;
mod probe;
mod profile;
mod speed;
mod tensor;
mod timing;
mod truth;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

pub use benchmark::{Entry, Files, Mean, Race, Role, Table};
use blockquant::{Format, Isa};
pub use limits::Limits;
pub use profile::{Breach, Profile, Promise, Verdict};
use serde::Serialize;
pub use speed::Speed;
pub use truth::Errors;

use crate::providers::llama::Build;
use crate::{Binding, Error, Registry};

crate::fkc::words! {
    /// A piece of the Judge's work. Only `audit` gives verdicts; the others give a [`Table`].
    Part {
        Files = "files", Convert = "convert", Audit = "audit", Dispatch = "dispatch", Encode = "encode",
        Decode = "decode", Products = "products", Others = "others", Copies = "copies"
    }
}

/// What to judge. The default is an audit of every kernel on every instruction set up to [`Isa::active`].
#[derive(Clone, Debug)]
pub struct Options {
    /// What to do.
    pub parts: Vec<Part>,
    /// Audit only kernels with one of these in their names, in any letter case, unless there are none.
    pub kernels: Vec<String>,
    /// Only kernels for these formats, unless there are none.
    pub formats: Vec<Format>,
    /// Whether the audit also times each kernel.
    pub timed: bool,
    /// The folder with the libraries of a llama.cpp build, and perhaps that of an ik_llama.cpp build. Their code
    /// is run.
    pub against: Vec<PathBuf>,
    /// The weights of `products`, as `[N, K]`.
    pub shapes: Vec<[NonZero<usize>; 2]>,
    /// The numbers of tokens of `products`.
    pub batches: Vec<NonZero<usize>>,
    /// The numbers of threads of `products`, `others`, `copies` and `files`.
    pub threads: Vec<NonZero<usize>>,
    /// Real weights, and what makes files of them.
    pub files: Files,
}

impl Default for Options {
    fn default() -> Self {
        let count = |count| NonZero::new(count).expect("it is not zero");
        Self {
            parts: vec![Part::Audit],
            kernels: Vec::new(),
            formats: Vec::new(),
            timed: true,
            against: Vec::new(),
            shapes: vec![[2048, 4096].map(count)],
            batches: [1, 16, 512].map(count).into(),
            threads: vec![thread::available_parallelism().unwrap_or(count(1))],
            files: Files::default(),
        }
    }
}

impl Options {
    fn has_format(&self, format: Option<Format>) -> bool {
        self.formats.is_empty() || format.is_some_and(|format| self.formats.contains(&format))
    }

    fn selects(&self, binding: &Binding) -> bool {
        let name = binding.contract.kernel.to_lowercase();
        self.has_format(binding.key.subject().format())
            && (self.kernels.is_empty()
                || self.kernels.iter().any(|text| name.contains(&text.to_lowercase())))
    }
}

/// What the Judge found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The processor.
    pub cpu: String,
    /// The sets that were audited, fastest first. Tables are timed on the first.
    pub instruction_sets: Vec<&'static str>,
    /// What the machine can do on that set, first with one thread.
    pub limits: Vec<Limits>,
    /// One for each kernel, key and instruction set.
    pub verdicts: Vec<Verdict>,
    /// The benchmarks.
    pub tables: Vec<Table>,
}

impl Report {
    /// The verdicts on kernels that broke a promise. Those of llama.cpp made none.
    pub fn broken(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().filter(|verdict| !verdict.peer && !verdict.breaches.is_empty())
    }

    /// What the planner needs of it.
    pub fn profile(&self) -> Profile {
        Profile::new(self.verdicts.iter().filter(|verdict| !verdict.peer).cloned().collect())
    }
}

impl Registry {
    /// Audits and times kernels, and plans by the verdicts from then on. A broken promise is in the report, and
    /// is not an error.
    pub fn judge(&mut self, options: &Options) -> Result<Report, Error> {
        self.judge_watched(options, &|_| ())
    }

    /// [`Registry::judge`], with a call for each step as it starts.
    pub fn judge_watched(
        &mut self,
        options: &Options,
        on_step: &(dyn Fn(&str) + Sync),
    ) -> Result<Report, Error> {
        let (mut registry, mut peers) = (self.clone(), Vec::<Arc<Build>>::new());
        for folder in &options.against {
            let build = Build::load(folder)?;
            if peers.iter().any(|peer| peer.name() == build.name()) {
                return Err(Error::file(
                    folder,
                    format!("one build of {} can be judged at a time", build.name()),
                ));
            }
            build.register(&mut registry)?;
            peers.push(build);
        }
        peers.sort_by_key(|build| build.is_fork);
        let sets = Vec::from_iter(profile::instruction_sets().skip_while(|&isa| isa != Isa::active()));
        let sets = if sets.is_empty() { vec![Isa::active()] } else { sets };
        let instruction_sets = sets.iter().map(|isa| isa.name()).collect();
        let report = Report { cpu: profile::cpu(), instruction_sets, ..Report::default() };
        let mut bench = Bench { registry: &registry, options, peers, sets, on_step, report };
        bench.run()?;
        self.use_profile(&bench.report.profile())?;
        Ok(bench.report)
    }
}

/// One run of the Judge.
struct Bench<'a> {
    /// With the peers' kernels.
    registry: &'a Registry,
    options: &'a Options,
    peers: Vec<Arc<Build>>,
    sets: Vec<Isa>,
    on_step: &'a (dyn Fn(&str) + Sync),
    report: Report,
}

impl Bench<'_> {
    fn run(&mut self) -> Result<(), Error> {
        let mut parts = self.options.parts.clone();
        // Files go first: a child's peak memory starts from that of this process.
        parts.sort();
        parts.dedup();
        self.options.files.check(&parts, &self.peers)?;
        for part in parts {
            match part {
                Part::Audit => self.audit()?,
                _ => self.race(part)?,
            }
        }
        self.report.limits.sort_by_key(|limits| limits.threads);
        Ok(())
    }

    fn limits(&mut self, threads: usize) -> Limits {
        let known = &mut self.report.limits;
        known.iter().find(|limits| limits.threads == threads).copied().unwrap_or_else(|| {
            known.push(Limits::measure(self.sets[0], threads));
            known[known.len() - 1]
        })
    }

    fn sets_of(&self, binding: &Binding) -> &[Isa] {
        if binding.origin.follows_isa() { &self.sets } else { &self.sets[..1] }
    }

    fn audit(&mut self) -> Result<(), Error> {
        const MAX_WORKERS: usize = 8;
        let selected = |bindings: &[Arc<Binding>]| {
            Vec::from_iter(bindings.iter().filter(|binding| self.options.selects(binding)).cloned())
        };
        let groups = Vec::from_iter(
            self.registry
                .bindings
                .values()
                .map(|bindings| selected(bindings))
                .filter(|group| !group.is_empty()),
        );
        if groups.is_empty() {
            return Err(Error::BadOptions("no kernel has those names and formats".into()));
        }
        let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS) {
                scope.spawn(|| {
                    let mut contexts = Vec::new();
                    while let index = next.fetch_add(1, Ordering::Relaxed)
                        && let Some(group) = groups.get(index)
                    {
                        (self.on_step)(&format!("Auditing {}", group[0].key));
                        let verdicts = self.audit_alternatives(group, &mut contexts);
                        results.lock().expect("no worker panics").push((index, verdicts));
                    }
                });
            }
        });
        let mut results = results.into_inner().expect("no worker panics");
        results.sort_by_key(|result| result.0);
        // Timing waits until the other cores are quiet.
        for (group, (_, verdicts)) in groups.iter().zip(results) {
            let mut verdicts = verdicts?;
            if self.options.timed {
                self.limits(1);
                (self.on_step)(&format!("Timing {}", group[0].key));
                self.time_alternatives(group, &mut verdicts)?;
            }
            self.report.verdicts.extend(verdicts.into_iter().flatten());
        }
        Ok(())
    }
}
