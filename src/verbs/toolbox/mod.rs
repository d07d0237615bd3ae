//! The machine toolbox: small verbs on files, processes and the host, in the shapes that MCP
//! clients know. `docs/toolbox.md` has the guards and their reasons.

mod files;
mod git;
mod host;
mod project;
mod shell;
mod sqlite;

use ac_protocol::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Context, Need, Replay, Verb};
use crate::config::tools_capability;

pub fn verbs() -> Vec<Verb> {
    let groups = [files::verbs(), git::verbs(), host::verbs(), shell::verbs(), sqlite::verbs()];
    groups.into_iter().flatten().collect()
}

/// Declares the verb `group.name`, which needs its group's capability and is the tool `name`.
///
/// An output's `text` reaches an MCP client as it is, and its other fields follow as JSON.
pub fn tool<Input, Output, Run>(
    group: &str,
    name: &str,
    replay: Replay,
    run: impl Fn(Context, Input) -> Run + Send + Sync + 'static,
) -> Verb
where
    Input: DeserializeOwned + JsonSchema,
    Output: Serialize + JsonSchema,
    Run: Future<Output = Result<Output, Fault>> + Send + 'static,
{
    let need = Need::Capability(tools_capability(group));
    Verb::new(&format!("{group}.{name}"), need, replay, run).known_as(name)
}

/// The input of a tool that takes nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoArguments {}
