//! The link registry, from entry points to code, and the binding table, from keys to alternatives.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use crate::fkc::{Bundle, Checked, Contract, Problem, ProblemKind, Provider};
use crate::judge::{Profile, Verdict};
use crate::providers::{fuel, ours};
use crate::{Error, Kernel, Key};

/// Kernels under their contracts, and what the Judge has found of them.
#[derive(Clone)]
pub struct Registry {
    links: HashMap<String, Arc<dyn Kernel>>,
    pub(crate) bindings: BTreeMap<Key, Vec<Arc<Binding>>>,
    /// By a binding's revision.
    verdicts: HashMap<String, Vec<Verdict>>,
}

/// Whose word a contract is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Ours, which our tests audit.
    Kernels,
    Oracle,
    /// A llama.cpp build, which aborts on some input and has promised nothing.
    Peer,
    Outside,
}

impl Origin {
    /// Whether its kernels may take notice of the context's instruction set.
    pub fn follows_isa(self) -> bool {
        matches!(self, Self::Kernels | Self::Outside)
    }
}

/// A contract, linked to its code, under one key.
pub struct Binding {
    pub(crate) contract: Arc<Contract>,
    pub(crate) key: Key,
    /// A hash of its contract and its key, which ties verdicts to it.
    pub(crate) revision: String,
    pub(crate) origin: Origin,
    pub(crate) kernel: Arc<dyn Kernel>,
}

impl Binding {
    /// What it promises.
    pub fn contract(&self) -> &Contract {
        &self.contract
    }

    /// What it serves.
    pub fn key(&self) -> &Key {
        &self.key
    }
}

impl Registry {
    /// Our kernels and our oracle, with no profile.
    pub fn new() -> Self {
        let mut registry =
            Self { links: HashMap::new(), bindings: BTreeMap::new(), verdicts: HashMap::new() };
        let provider = ours::provider();
        for (contract, kernel, origin) in ours::kernels() {
            registry.add(&provider, contract, kernel, origin);
        }
        registry
    }

    /// [`Registry::new`] with the profile that `blockquant judge` saved, unless that is missing, damaged or stale.
    pub fn with_saved_profile() -> Self {
        let mut registry = Self::new();
        if let Some(profile) = Profile::default_path().and_then(|path| Profile::load(&path).ok()?) {
            registry.adopt(&profile.verdicts);
        }
        registry
    }

    /// Links and binds a contract that was made in code.
    pub(crate) fn add(
        &mut self,
        provider: &Provider,
        contract: Contract,
        kernel: Arc<dyn Kernel>,
        origin: Origin,
    ) {
        self.links.insert(contract.entry_point.clone(), kernel.clone());
        let keys = contract.keys().expect("our contracts have keys");
        self.bind(provider, contract, keys.into_iter().map(|key| (key, kernel.clone())).collect(), origin);
    }

    fn bind(&mut self, provider: &Provider, contract: Contract, kernels: Linked, origin: Origin) {
        let (seed, contract) = (contract.revision(provider), Arc::new(contract));
        for (key, kernel) in kernels {
            let revision =
                format!("{:016x}", XxHash3_64::oneshot_with_seed(seed, key.to_string().as_bytes()));
            let binding = Binding { contract: contract.clone(), key: key.clone(), revision, origin, kernel };
            self.bindings.entry(key).or_default().push(Arc::new(binding));
        }
    }

    /// Gives an entry point its code. For a contract with several dtypes, `NAME_f32` is tried before `NAME`.
    pub fn link(&mut self, entry_point: &str, kernel: impl Kernel + 'static) -> Result<(), Error> {
        if self.resolve(entry_point).is_some() {
            return Err(Error::AlreadyLinked(entry_point.into()));
        }
        self.links.insert(entry_point.into(), Arc::new(kernel));
        Ok(())
    }

    /// The entry point whose code a name stands for: itself, or one of ours for a name in Fuel's bundles.
    pub fn resolve(&self, entry_point: &str) -> Option<&str> {
        let name = fuel::counterpart(entry_point).unwrap_or_else(|| entry_point.into());
        self.links.get_key_value(&name).map(|(name, _)| &name[..])
    }

    fn code(&self, contract: &Contract, key: &Key) -> Option<Arc<dyn Kernel>> {
        let fanned = contract.accept.inputs.iter().position(|input| input.dtypes.len() > 1);
        let suffixed = fanned.map(|input| {
            format!("{}_{}", contract.entry_point, key.inputs[input].to_string().to_lowercase())
        });
        let name = suffixed.iter().chain([&contract.entry_point]).find_map(|name| self.resolve(name))?;
        Some(self.links[name].clone())
    }

    /// Adds the errors that linking would meet. Entry points of a link registry that is not ours are passed over.
    pub fn check_links(&self, checked: &mut Checked) {
        let Some(Bundle { provider, .. }) = &checked.bundle else { return };
        let known = [ours::LINK_REGISTRY, fuel::LINK_REGISTRIES[0], fuel::LINK_REGISTRIES[1]];
        let is_ours = provider.link_registry.as_ref().is_some_and(|name| known.contains(&&name[..]));
        let problems = self.link_bundle(checked, HashSet::new()).1.into_iter();
        checked.errors.extend(problems.filter(|problem| match problem.kind {
            ProblemKind::UnknownEntryPoint => is_ours,
            kind => kind == ProblemKind::DuplicateKernelRef,
        }));
    }

    /// Binds the registrable contracts of a bundle, or none if it has an error.
    ///
    /// They satisfy no request for precision or determinism until [`Registry::judge`] has audited them.
    pub fn register(&mut self, checked: &Checked) -> Result<(), Error> {
        let (Some(bundle), []) = (&checked.bundle, &checked.errors[..]) else {
            return Err(Error::Bundle(checked.errors.clone()));
        };
        let taken =
            self.bindings().map(|binding| (binding.key.clone(), binding.contract.entry_point.clone()));
        let (linked, problems) = self.link_bundle(checked, taken.collect());
        if !problems.is_empty() {
            return Err(Error::Bundle(problems));
        }
        for (index, kernels) in linked {
            self.bind(&bundle.provider, bundle.contracts[index].clone(), kernels, Origin::Outside);
        }
        Ok(())
    }

    fn link_bundle(
        &self,
        checked: &Checked,
        mut taken: HashSet<(Key, String)>,
    ) -> (Vec<(usize, Linked)>, Vec<Problem>) {
        let (mut linked, mut problems) = (Vec::new(), Vec::new());
        let contracts = checked.bundle.iter().flat_map(|bundle| &bundle.contracts).enumerate();
        for (index, contract) in contracts.filter(|(_, contract)| contract.registrable) {
            let entry = &contract.entry_point;
            let link = |key: Key| {
                if !taken.insert((key.clone(), entry.clone())) {
                    return Err((
                        ProblemKind::DuplicateKernelRef,
                        format!("{entry:?} is bound to {key} already"),
                    ));
                }
                let unknown =
                    || (ProblemKind::UnknownEntryPoint, format!("{entry:?} is not in the link registry"));
                self.code(contract, &key).map(|kernel| (key, kernel)).ok_or_else(unknown)
            };
            let keys = contract.keys().map_err(|cause| (ProblemKind::OperationMismatch, cause));
            match keys.and_then(|keys| keys.into_iter().map(link).collect()) {
                Ok(kernels) => linked.push((index, kernels)),
                Err((kind, message)) => problems.push(checked.link_problem(index, kind, message)),
            }
        }
        (linked, problems)
    }

    /// Every binding, by key and then in the order of registration.
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.values().flatten().map(|binding| &**binding)
    }

    /// Takes a profile's verdicts, each of which counts only for the revision that it was made of.
    pub fn use_profile(&mut self, profile: &Profile) -> Result<(), Error> {
        profile.check_fresh().map(|()| self.adopt(&profile.verdicts))
    }

    fn adopt(&mut self, verdicts: &[Verdict]) {
        for verdict in verdicts {
            let known = self.verdicts.entry(verdict.revision.clone()).or_default();
            known.retain(|old| old.isa != verdict.isa);
            known.push(verdict.clone());
        }
    }

    /// What the Judge has found of a binding, on each instruction set.
    pub fn verdicts(&self, binding: &Binding) -> &[Verdict] {
        self.verdicts.get(&binding.revision).map_or(&[], Vec::as_slice)
    }
}

type Linked = Vec<(Key, Arc<dyn Kernel>)>;

impl Bundle {
    /// The contracts of every kernel that we ship.
    pub fn ours() -> Self {
        Self {
            provider: ours::provider(),
            contracts: ours::kernels().into_iter().map(|kernel| kernel.0).collect(),
        }
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("bindings", &self.bindings().count()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}", self.contract.kernel, self.key)
    }
}
