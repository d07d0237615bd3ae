//! The machine toolbox: small verbs on files, processes and the host, in the shapes that MCP
//! clients know. `docs/toolbox.md` has the guards and their reasons.

mod files;
mod git;
mod host;
mod project;
mod shell;
mod sqlite;

use ac_verb::Verb;

pub fn verbs() -> Vec<Verb> {
    let groups = [files::verbs(), git::verbs(), host::verbs(), shell::verbs(), sqlite::verbs()];
    groups.into_iter().flatten().collect()
}
