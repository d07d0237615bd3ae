//! The verbs that an agent has, by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ac_protocol::{ErrorCode, Fault};
use tokio::sync::watch;

use crate::Verb;

/// A shared table of verbs that take the context `C`. Extensions change it while the agent runs.
#[derive(Clone)]
pub struct Registry<C>(watch::Sender<Verbs<C>>);

type Verbs<C> = BTreeMap<String, Arc<Verb<C>>>;

impl<C> Registry<C> {
    pub fn new(verbs: impl IntoIterator<Item = Verb<C>>) -> Self {
        Self(watch::Sender::new(verbs.into_iter().map(by_name).collect()))
    }

    /// Replaces all the verbs that extensions have added, in one step.
    pub fn replace_added(&self, added: impl IntoIterator<Item = Verb<C>>) {
        self.0.send_modify(|verbs| {
            verbs.retain(|_, verb| !verb.is_added());
            verbs.extend(added.into_iter().map(by_name));
        });
    }

    /// Gives a receiver that wakes at each change.
    pub fn subscribe(&self) -> watch::Receiver<Verbs<C>> {
        self.0.subscribe()
    }

    /// Finds a verb by its name. The name of its MCP tool does not count.
    pub fn get(&self, name: &str) -> Result<Arc<Verb<C>>, Fault> {
        let found = self.verbs().get(name).cloned();
        found.ok_or_else(|| match self.by_tool(name) {
            Some(verb) => ac_catalog::tool_name_refusal(name, &verb.name),
            None => no_such_verb(),
        })
    }

    /// Finds a verb by its name or by the name of its MCP tool.
    pub fn get_for_mcp(&self, name: &str) -> Result<Arc<Verb<C>>, Fault> {
        self.by_tool(name).map_or_else(|| self.get(name), Ok)
    }

    /// Lists the features that the verbs' inputs can need.
    pub fn features(&self) -> Vec<&'static str> {
        self.verbs().values().flat_map(|verb| verb.features).map(|&(_, feature)| feature).collect()
    }

    /// Lists the verbs, sorted by name.
    pub fn all(&self) -> Vec<Arc<Verb<C>>> {
        self.verbs().values().cloned().collect()
    }

    /// Lists every capability that some verb can need, sorted.
    pub fn capabilities(&self) -> Vec<String> {
        sorted(self.verbs().values().flat_map(|verb| verb.need.capabilities()))
    }

    /// Lists the capabilities of version 2's REST API. A route needs the first of its verb's.
    pub fn rest_capabilities(&self) -> Vec<String> {
        let verbs = self.verbs();
        let routed = verbs.values().filter(|verb| verb.route.is_some());
        sorted(routed.filter_map(|verb| verb.need.capabilities().first()))
    }

    fn by_tool(&self, tool: &str) -> Option<Arc<Verb<C>>> {
        self.verbs().values().find(|verb| verb.tool == tool).cloned()
    }

    fn verbs(&self) -> watch::Ref<'_, Verbs<C>> {
        self.0.borrow()
    }
}

pub fn no_such_verb() -> Fault {
    Fault::new(ErrorCode::UnknownVerb, "no such verb")
}

fn sorted<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    names.cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

fn by_name<C>(verb: Verb<C>) -> (String, Arc<Verb<C>>) {
    (verb.name.clone(), verb.into())
}
