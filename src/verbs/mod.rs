//! What can be asked of a machine. Each verb is declared once, and every door serves it alike.

pub mod agents;
mod chromium;
mod claude;
mod coding;
mod context;
mod desktop;
pub mod extensions;
mod gh;
mod jobs;
mod locks;
mod machine;
mod output;
mod preflight;
mod programs;
pub mod publish;
mod reach;
pub mod reference;
mod repos;
mod scan;
mod schedules;
mod start;
mod toolbox;
mod verb;

pub use claude::legacy_view;
pub use context::{Context, desks_of};
pub use desktop::ClaudeDesktop;
pub use extensions::Extensions;
pub use locks::KeyedLocks;
pub use reach::Reach;
pub use verb::{Call, Deferred, Need, Replay, Verb, invalid, parse, success, too_large};

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use ac_protocol::{ErrorCode, Fault};

use self::{context::Restraints, verb::NoInput};

/// The verbs that this agent has.
#[derive(Default)]
pub struct Registry(RwLock<BTreeMap<String, Arc<Verb>>>);

impl Registry {
    pub fn built_in() -> Self {
        let registry = Self::default();
        let families = [
            agents::verbs(),
            claude::verbs(),
            coding::verbs(),
            desktop::verbs(),
            gh::verbs(),
            jobs::verbs(),
            machine::verbs(),
            output::verbs(),
            preflight::verbs(),
            publish::verbs(),
            repos::verbs(),
            scan::verbs(),
            schedules::verbs(),
            start::verbs(),
            toolbox::verbs(),
        ];
        for verb in families.into_iter().flatten() {
            registry.add(verb).expect("built-in verbs have distinct names");
        }
        registry
    }

    /// Adds a verb, at any time, unless its name is taken.
    pub fn add(&self, verb: Verb) -> Result<(), Fault> {
        let mut verbs = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if verbs.values().any(|it| it.name == verb.name || it.tool == verb.tool) {
            return Err(Fault::new(
                ErrorCode::Conflict,
                format!("there is already a verb {}", verb.name),
            ));
        }
        verbs.insert(verb.name.clone(), Arc::new(verb));
        Ok(())
    }

    /// Finds a verb by its name, or else by its tool's.
    pub fn get(&self, name: &str) -> Result<Arc<Verb>, Fault> {
        let verbs = self.verbs();
        let by_tool = || verbs.values().find(|verb| verb.tool == name);
        verbs.get(name).or_else(by_tool).cloned().ok_or_else(no_such_verb)
    }

    /// Sorted by name.
    pub fn all(&self) -> Vec<Arc<Verb>> {
        self.verbs().values().cloned().collect()
    }

    /// Every capability that some verb can serve, sorted.
    pub fn capabilities(&self) -> Vec<String> {
        sorted(self.verbs().values().flat_map(|verb| verb.need.capabilities()))
    }

    /// Those that the legacy API has. A route needs its verb's first.
    pub fn legacy_capabilities(&self) -> Vec<String> {
        let verbs = self.verbs();
        sorted(
            verbs
                .values()
                .filter(|verb| verb.route.is_some())
                .filter_map(|verb| verb.need.capabilities().first()),
        )
    }

    fn verbs(&self) -> RwLockReadGuard<'_, BTreeMap<String, Arc<Verb>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn no_such_verb() -> Fault {
    Fault::new(ErrorCode::UnknownVerb, "no such verb")
}

fn sorted<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    names.cloned().collect::<BTreeSet<_>>().into_iter().collect()
}
