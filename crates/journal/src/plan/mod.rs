//! What a job is to run, and where.

mod options;
mod parameters;
mod stored;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use ac_config::{Confinement, Format};
use ac_os::tree::JobTag;
use ac_protocol::{
    Id,
    agents::{AgentSettings, NamedAgent},
    coding::{Approvals, Budget, Conversation, Worktree},
    job::Permission,
    resources::ResourceLimits,
};
pub use options::{JobKind, JobOptions, SandboxRule};
pub use parameters::{Origin, Parameters, Source};
use serde::{Deserialize, Serialize};
pub(crate) use stored::StoredPlan;

use crate::JobFolder;

/// What a job is to run, with every name resolved.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    #[serde(rename = "work")]
    pub options: JobOptions,
    pub command: Vec<String>,
    /// What the program reads on stdin, or a runtime's prompt.
    pub input: Option<String>,
    #[serde(rename = "place")]
    pub workspace: Workspace,
    pub timeout: Duration,
    pub permission: Permission,
    pub confinement: Confinement,
    /// The paths that are hidden from the job's caller, besides those that the policy hides.
    #[serde(default)]
    pub hidden: Vec<PathBuf>,
    /// The program's standard error goes to the pipe of its standard output.
    #[serde(default)]
    pub merges_output: bool,
    /// What the caller asked for, until admission adds the policy's ceilings.
    #[serde(default, skip_serializing_if = "ResourceLimits::is_empty")]
    pub limits: ResourceLimits,
    /// The first job of the conversation that this job joins, as a turn or as a command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<Id>,
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
}

/// What a coding job carries besides its prompt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CodingSpec {
    pub runtime: String,
    pub system_prompt: String,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub approvals: Approvals,
    pub report: Option<Vec<String>>,
    pub continues: Option<Id>,
    pub session: Option<String>,
    /// A caller named the session, and it must be checked to be one of the repository's.
    pub is_unchecked: bool,
    /// The session has already been given this system prompt, at this permission.
    #[serde(rename = "isBriefed")]
    pub has_instructions: bool,
    pub retries: u8,
    pub budget: Budget,
    /// The named agent that the job runs as.
    #[serde(rename = "order", default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentSpec>,
    #[serde(default, skip_serializing_if = "AgentSettings::is_empty")]
    pub agent_settings: AgentSettings,
    /// The caller's own name for the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_key: Option<String>,
    /// Present if the conversation is to go on by itself when a provider's limit resets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_limit: Option<AfterLimit>,
}

/// How many turns in a row the machine may start by itself, and has started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AfterLimit {
    pub allowed: u8,
    pub used: u8,
}

/// A named agent as a caller asked for it, with the checkouts that this caller may use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentSpec {
    pub format: Format,
    pub agent: NamedAgent,
    /// By the repository's name.
    pub checkouts: BTreeMap<String, PathBuf>,
}

impl AgentSpec {
    pub const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
}

/// Where a job works.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Workspace {
    /// A folder that is removed when the job ends.
    Scratch,
    /// A folder that is kept while any job that used it is, since runtimes find sessions by folder.
    #[serde(rename = "kept")]
    Persistent(JobTag),
    Checkout(PathBuf),
    Worktree(Box<WorktreeSpec>),
    /// A folder in one of the caller's allowed paths.
    #[serde(rename = "within")]
    Path {
        root: PathBuf,
        directory: PathBuf,
    },
}

/// A worktree, which may not exist yet, and the checkout that it comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorktreeSpec {
    pub repo: String,
    pub checkout: PathBuf,
    /// The branch that the checkout was on.
    pub base_branch: Option<String>,
    /// The start of its first job's prompt or command, masked.
    pub purpose: String,
    pub tree: Worktree,
}

impl Plan {
    /// Returns what must be kept after the job's end, to continue it or to use its worktree.
    pub fn retained(&self) -> Option<Self> {
        if self.coding().is_none() && self.workspace.worktree().is_none() {
            return None;
        }
        Some(Self {
            options: self.options.clone(),
            command: Vec::new(),
            input: None,
            workspace: self.workspace.clone(),
            hidden: Vec::new(),
            part_of: self.part_of.clone(),
            parameters: Parameters { files: None, ..self.parameters.clone() },
            ..*self
        })
    }

    pub fn coding(&self) -> Option<&CodingSpec> {
        self.options.coding.as_deref()
    }

    /// Where the job's program starts.
    pub fn directory(&self, job: &JobFolder) -> PathBuf {
        let mut directory = self.workspace.directory(job);
        directory.extend(self.parameters.directory.iter().flat_map(|path| path.split('/')));
        directory
    }

    /// The owner's checkout that the job works in, or that its folder is made from.
    pub fn checkout(&self) -> Option<&Path> {
        match self.parameters.origin() {
            Some(Origin::Checkout(path)) => Some(path),
            Some(Origin::Url(_)) | None => self.workspace.checkout(),
        }
    }

    /// The id of the conversation that the job with this plan and this id belongs to.
    pub fn conversation<'a>(&'a self, job: &'a Id) -> Option<&'a Id> {
        self.part_of.as_ref().or(self.coding().map(|_| job))
    }

    /// The working tree that the job may change.
    pub fn written_tree(&self) -> Option<&Path> {
        self.workspace.working_tree().filter(|_| self.permission > Permission::ReadOnly)
    }
}

impl CodingSpec {
    pub fn agent_name(&self) -> Option<&Id> {
        self.agent.as_ref().map(|spec| &spec.agent.name)
    }

    /// Returns the state of the conversation before the runtime starts.
    pub fn initial_conversation(&self) -> Conversation {
        let mut conversation = Conversation::new(self.runtime.clone(), self.approvals);
        conversation.continues.clone_from(&self.continues);
        conversation.model.clone_from(&self.model);
        if self.continues.is_some() && self.session.is_none() {
            conversation.resumed = Some(false);
        }
        conversation
    }
}

impl Workspace {
    pub fn directory(&self, job: &JobFolder) -> PathBuf {
        match self {
            Self::Scratch => job.scratch(),
            Self::Persistent(tag) => Self::persistent_dir(job.state()).join(tag.to_string()),
            Self::Checkout(path) | Self::Path { directory: path, .. } => path.clone(),
            Self::Worktree(worktree) => worktree.path().into(),
        }
    }

    /// The parent of every [`Workspace::Persistent`] folder.
    pub fn persistent_dir(state: &Path) -> PathBuf {
        state.join("conversations")
    }

    /// The owner's checkout that this workspace is, or is a worktree of.
    pub fn checkout(&self) -> Option<&Path> {
        self.worktree().map(|worktree| &*worktree.checkout).or(self.working_tree())
    }

    pub fn working_tree(&self) -> Option<&Path> {
        match self {
            Self::Scratch | Self::Persistent(_) | Self::Path { .. } => None,
            Self::Checkout(path) => Some(path),
            Self::Worktree(worktree) => Some(worktree.path()),
        }
    }

    /// The owner's folder that `workspace_write` may change.
    pub fn writable_root(&self) -> Option<&Path> {
        if let Self::Path { root, .. } = self { Some(root) } else { self.working_tree() }
    }

    pub fn worktree(&self) -> Option<&WorktreeSpec> {
        if let Self::Worktree(worktree) = self { Some(worktree) } else { None }
    }
}

impl WorktreeSpec {
    pub fn path(&self) -> &Path {
        self.tree.path.as_ref()
    }
}
