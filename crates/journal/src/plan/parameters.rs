//! What a caller gives a job besides its program, and what it wants back.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use ac_config::Policy;
use ac_protocol::{Fault, channel::TerminalSpec, files::BlobRef};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Parameters {
    pub variables: BTreeMap<String, String>,
    /// Only their names. The values are fetched at the launch, and never stored.
    pub secrets: BTreeSet<String>,
    /// Where the program starts, from the top of the workspace.
    pub directory: Option<String>,
    /// What the job's own folder is a clean checkout of.
    pub source: Option<Source>,
    /// The manifest of the files to unpack.
    pub files: Option<BlobRef>,
    pub artifacts: Vec<String>,
    /// How many more attempts may follow a command's failure.
    pub retries: u8,
    pub retry_unknown: bool,
    /// A client sends the program's input.
    pub stdin: bool,
    pub terminal: Option<TerminalSpec>,
    /// The job works in an earlier command's worktree, which has been set up.
    pub is_set_up: bool,
}

/// A commit to check out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub origin: Origin,
    pub revision: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// One of the owner's.
    Checkout(PathBuf),
    Url(String),
}

impl Parameters {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn origin(&self) -> Option<&Origin> {
        self.source.as_ref().map(|source| &source.origin)
    }

    /// Refuses the variables, secrets and URL that the machine's policy does not allow.
    pub fn check(&self, policy: &Policy, is_runtime: bool) -> Result<(), Fault> {
        for name in self.variables.keys().chain(&self.secrets) {
            policy.check_variable(name, is_runtime)?;
        }
        match self.origin() {
            Some(Origin::Url(url)) => policy.check_repo_url(url),
            Some(Origin::Checkout(_)) | None => Ok(()),
        }
    }
}
