//! `[runtimes]` and `[worktrees]` in `agent.toml`. `docs/runtimes.md` and `docs/pull-requests.md`
//! explain each key.

use std::{
    collections::BTreeMap,
    path::{Component, PathBuf},
};

use serde::{Deserialize, Deserializer, de::Error};

use crate::values::AbsolutePath;

/// The runtimes that need no settings.
pub const BUILT_IN_RUNTIMES: [&str; 6] =
    ["claude", "codex", "gemini", "hermes", "kimi", "opencode"];
/// Names that no runtime may have, because other verbs use their capabilities.
const RESERVED: [&str; 2] = ["command", "gh"];
const MAX_NAME_BYTES: usize = 32;

/// The owner's additions to a built-in runtime, or the whole definition of another ACP runtime.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct RuntimeSettings {
    pub command: Vec<String>,
    /// Secret variables that it gets even when confined.
    pub variables: Vec<String>,
    readable: Vec<AbsolutePath>,
    writable: Vec<AbsolutePath>,
}

/// How one repository's new worktrees are set up.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct WorktreeSettings {
    #[serde(deserialize_with = "inner_paths")]
    pub copy: Vec<String>,
    pub setup: Vec<String>,
}

impl RuntimeSettings {
    pub fn readable(&self) -> impl Iterator<Item = PathBuf> {
        self.readable.iter().map(|path| path.0.clone())
    }

    pub fn writable(&self) -> impl Iterator<Item = PathBuf> {
        self.writable.iter().map(|path| path.0.clone())
    }
}

/// The capability to run a runtime.
pub fn exec_capability(runtime: &str) -> String {
    format!("agent.exec.{runtime}")
}

pub(super) fn by_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, RuntimeSettings>, D::Error> {
    let check = |(name, settings): (String, RuntimeSettings)| {
        let name = name.to_ascii_lowercase();
        let is_plain = name.len() <= MAX_NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_plain || RESERVED.contains(&&*name) {
            return Err(D::Error::custom(format!(
                "{name:?} cannot name a runtime; use letters, digits, - and _, and neither command nor gh"
            )));
        }
        if settings.command.is_empty() && !BUILT_IN_RUNTIMES.contains(&&*name) {
            return Err(D::Error::custom(format!(
                "[runtimes.{name}] needs the command of an ACP agent, such as command = [\"{name}\", \"acp\"]"
            )));
        }
        Ok((name, settings))
    };
    BTreeMap::deserialize(deserializer)?.into_iter().map(check).collect()
}

fn inner_paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let paths = Vec::<String>::deserialize(deserializer)?;
    let leaves = |path: &&String| {
        PathBuf::from(path)
            .components()
            .any(|it| !matches!(it, Component::Normal(_) | Component::CurDir))
    };
    match paths.iter().find(leaves) {
        Some(path) => {
            Err(D::Error::custom(format!("{path:?} is not a path inside the repository")))
        }
        None => Ok(paths),
    }
}
