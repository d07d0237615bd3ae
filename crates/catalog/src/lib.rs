//! What a verb declares about itself. The agent makes these declarations, and the console decides
//! by the same ones, so neither keeps a list of verbs' names.

mod input;
mod role;

use std::collections::{BTreeMap, BTreeSet};

use ac_protocol::{Blob, ErrorCode, Fault};
pub use input::{InputSchema, alternatives};
pub use role::Role;

/// The name of a verb that an extension has added is the extension's, this, and its tool's.
pub const EXTENSION_SEPARATOR: char = ':';

#[derive(Clone)]
pub struct Declaration {
    pub name: String,
    /// Its name in MCP, and nowhere else.
    pub tool: String,
    /// The least role that a console asks of whoever calls it.
    pub role: Role,
    pub has_side_effects: bool,
    pub starts_job: bool,
    /// Its answer waits for a job, which costs the machine nothing meanwhile.
    pub waits: bool,

    pub input: InputSchema,
    /// The fields of its input that no plugin may give.
    pub console_only_fields: &'static [&'static str],
    /// The fields of its input that not every agent knows, each with the feature that it needs.
    pub features: &'static [(&'static str, &'static str)],
    pub defer: Option<Defer>,
}

/// Gives the request that a call with this input will make later, as a schedule does.
pub type Defer = fn(&[u8]) -> Result<Deferred, Fault>;

pub struct Deferred {
    pub verb: String,
    pub body: Blob,
}

/// The declarations that a console goes by.
pub struct Catalog {
    built_in: BTreeMap<String, Declaration>,
    /// Stands for every verb that an extension adds.
    extension: Declaration,
    /// Stands for every other name, and assumes the worst.
    unknown: Declaration,
}

/// What one request needs, with any request that it will make later.
#[derive(Debug, PartialEq, Eq)]
pub struct Requirements {
    pub role: Role,
    /// It gives a field that no plugin may.
    pub is_console_only: bool,
    /// Those that the agent must have.
    pub features: BTreeSet<String>,
}

impl Catalog {
    pub fn new(built_in: impl IntoIterator<Item = Declaration>, extension: Declaration) -> Self {
        let built_in = built_in.into_iter().map(|verb| (verb.name.clone(), verb)).collect();
        let unknown = Declaration { role: Role::Owner, ..extension.clone() };
        Self { built_in, extension, unknown }
    }

    /// The declaration that a name stands for.
    pub fn resolve(&self, name: &str) -> &Declaration {
        match self.built_in.get(name) {
            Some(verb) => verb,
            None if name.contains(EXTENSION_SEPARATOR) => &self.extension,
            None => &self.unknown,
        }
    }

    pub fn knows(&self, name: &str) -> bool {
        !std::ptr::eq(self.resolve(name), &self.unknown)
    }

    pub fn built_in(&self) -> impl Iterator<Item = &Declaration> {
        self.built_in.values()
    }

    /// Works out what a request needs. It refuses a field that a verb with side effects lacks.
    pub fn requirements(&self, name: &str, body: &[u8]) -> Result<Requirements, Fault> {
        let mut needs = self.own_requirements(name, body)?;
        if let Some(defer) = self.resolve(name).defer {
            let later = defer(body)?;
            let later = self.own_requirements(&later.verb, &later.body)?;
            needs.role = needs.role.max(later.role);
            needs.is_console_only |= later.is_console_only;
            needs.features.extend(later.features);
        }
        Ok(needs)
    }

    fn own_requirements(&self, name: &str, body: &[u8]) -> Result<Requirements, Fault> {
        if let Some(verb) = self.built_in().find(|verb| verb.tool == name && verb.name != name) {
            return Err(tool_name_refusal(&verb.tool, &verb.name));
        }
        let verb = self.resolve(name);
        let mut given = BTreeSet::new();
        if verb.has_side_effects || !verb.features.is_empty() {
            given = verb.input.check(body)?;
        }
        let features = verb.features.iter().filter(|(field, _)| given.contains(*field));
        Ok(Requirements {
            role: verb.role,
            is_console_only: verb.console_only_fields.iter().any(|field| given.contains(*field)),
            features: features.map(|&(_, feature)| feature.into()).collect(),
        })
    }
}

/// The refusal for a verb that was called by its MCP name outside MCP.
pub fn tool_name_refusal(tool: &str, name: &str) -> Fault {
    Fault::new(ErrorCode::UnknownVerb, format!("{tool} is a name for MCP only; call it {name}"))
}
