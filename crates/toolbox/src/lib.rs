//! The toolbox: the built-in verbs for files, commands, git, SQLite, HTTP and the host.
//!
//! Each is named and shaped as MCP clients expect, and is limited to its caller's allowed paths.
//! `docs/toolbox.md` lists the guards and their reasons. The crate has no background tasks.

mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod git;
mod host;
mod shell;
mod sqlite;
mod writable_root;

use ac_verb::Verb;

pub fn verbs() -> Vec<Verb> {
    let groups = [files::verbs(), git::verbs(), host::verbs(), shell::verbs(), sqlite::verbs()];
    groups.into_iter().flatten().collect()
}
