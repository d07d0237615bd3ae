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
mod json;
mod machine;
mod output;
mod plans;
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
mod version_managers;

pub use ac_verb::Deferred;
pub use claude::legacy_view;
pub use context::{Context, desks_of};
pub use desktop::ClaudeDesktop;
pub use extensions::Extensions;
pub use json::count_values;
pub use reach::Reach;
pub use verb::{Call, Need, Replay, Verb, invalid, parse, success, too_large};

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ac_protocol::{ErrorCode, Fault};
use ac_verb::Catalog;
use tokio::sync::watch;

use self::{
    context::{Restraints, desks},
    verb::NoInput,
};
pub use crate::jobs::KeyedLocks;

/// The verbs that this agent has.
pub struct Registry(watch::Sender<Verbs>);

type Verbs = BTreeMap<String, Arc<Verb>>;

impl Registry {
    pub fn built_in() -> Self {
        let families = [
            agents::verbs(),
            claude::verbs(),
            coding::verbs(),
            desktop::verbs(),
            extensions::verbs(),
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
        Self(watch::Sender::new(families.into_iter().flatten().map(by_name).collect()))
    }

    /// Puts these in the place of all that extensions have added, in one step.
    pub fn replace_added(&self, added: impl Iterator<Item = Verb>) {
        self.0.send_modify(|verbs| {
            verbs.retain(|_, verb| !verb.is_added());
            verbs.extend(added.map(by_name));
        });
    }

    /// Tells of each change.
    pub fn subscribe(&self) -> watch::Receiver<Verbs> {
        self.0.subscribe()
    }

    /// Finds a verb by its one name.
    pub fn get(&self, name: &str) -> Result<Arc<Verb>, Fault> {
        let found = self.verbs().get(name).cloned();
        found.ok_or_else(|| match self.by_tool(name) {
            Some(verb) => ac_verb::tool_name_refusal(name, &verb.name),
            None => no_such_verb(),
        })
    }

    /// Finds a verb as an MCP client may name it: by its tool's name too.
    pub fn get_for_mcp(&self, name: &str) -> Result<Arc<Verb>, Fault> {
        self.by_tool(name).map_or_else(|| self.get(name), Ok)
    }

    /// The declarations that a console decides by.
    #[cfg_attr(not(feature = "console"), expect(dead_code))]
    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.all().iter().map(|verb| verb.declaration()), extensions::declaration())
    }

    /// The features that some input needs.
    pub fn features(&self) -> Vec<&'static str> {
        self.verbs().values().flat_map(|verb| verb.features).map(|&(_, feature)| feature).collect()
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

    fn by_tool(&self, tool: &str) -> Option<Arc<Verb>> {
        self.verbs().values().find(|verb| verb.tool == tool).cloned()
    }

    fn verbs(&self) -> watch::Ref<'_, Verbs> {
        self.0.borrow()
    }
}

pub fn no_such_verb() -> Fault {
    Fault::new(ErrorCode::UnknownVerb, "no such verb")
}

fn sorted<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    names.cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

fn by_name(verb: Verb) -> (String, Arc<Verb>) {
    (verb.name.clone(), verb.into())
}
