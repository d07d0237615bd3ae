use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use ac_config::{Confinement, EXEC_CLAUDE, EXEC_COMMAND, Format, TOOLS_SHELL, exec_capability};
use ac_os::tree::JobTag;
use ac_protocol::{
    Id,
    agents::NamedAgent,
    coding::{Approvals, Budget, Conversation, Worktree},
    job::{JobSpec, Permission},
};
use serde::{Deserialize, Serialize};

use crate::JobFolder;

/// What a job is to run, with every name resolved.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub work: Work,
    pub command: Vec<String>,
    /// What the program reads on stdin, or a runtime's prompt.
    pub input: Option<String>,
    pub place: Workspace,
    pub timeout: Duration,
    pub permission: Permission,
    pub confinement: Confinement,
    /// What its caller may not reach, besides what the policy hides.
    #[serde(default)]
    pub hidden: Vec<PathBuf>,
    /// The program's standard error goes to the pipe of its standard output.
    #[serde(default)]
    pub merges_output: bool,
}

/// A plan as the journal holds it.
///
/// An older release ignores what it does not know, and after a rollback it may be the one to launch
/// the job. So where a plan needs a feature, such a release finds a program that cannot be started.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredPlan {
    #[serde(flatten)]
    plan: Plan,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    withheld: Option<Withheld>,
}

#[derive(Serialize, Deserialize)]
struct Withheld {
    requires: Vec<String>,
    command: Vec<String>,
}

impl From<Plan> for StoredPlan {
    fn from(mut plan: Plan) -> Self {
        let is_asked = plan.merges_output && plan.work == Work::Command;
        let requires = Vec::from_iter(is_asked.then(|| JobSpec::MERGE_OUTPUT.to_owned()));
        let withheld = (!requires.is_empty()).then(|| {
            let refusal = format!("(a job for a later ac-agent, with {})", requires.join(" and "));
            Withheld { command: std::mem::replace(&mut plan.command, vec![refusal]), requires }
        });
        Self { plan, withheld }
    }
}

impl From<StoredPlan> for Plan {
    fn from(StoredPlan { mut plan, withheld }: StoredPlan) -> Self {
        let is_known =
            |needed: &String| JobSpec::FEATURES.iter().any(|(_, feature)| feature == needed);
        if let Some(withheld) = withheld.filter(|it| it.requires.iter().all(is_known)) {
            plan.command = withheld.command;
        }
        plan
    }
}

/// Which rules a job was admitted under.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Work {
    Command,
    Shell,
    /// The agent's own program, with arguments that the owner and no caller has chosen.
    Errand {
        capability: String,
    },
    Claude {
        rest_pairing: bool,
    },
    Runtime(Box<CodingSpec>),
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
    /// A caller named the session, which has yet to be found among the repository's.
    pub is_unchecked: bool,
    /// The session has had this system prompt, at this permission.
    pub is_briefed: bool,
    pub retries: u8,
    pub budget: Budget,
    /// The named agent that the job runs as.
    #[serde(rename = "order", default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentSpec>,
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
    /// A folder that goes when the job ends.
    Scratch,
    /// A folder that lasts as long as some job that worked in it, since sessions go by their folder.
    Kept(JobTag),
    Checkout(PathBuf),
    Worktree(Box<WorktreeSpec>),
    /// A folder in one of its caller's allowed paths.
    Within {
        root: PathBuf,
        directory: PathBuf,
    },
}

/// A worktree, made or yet to be, and where it comes from.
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
    /// What is of use once the job has ended, if anything is.
    pub fn remainder(&self) -> Option<Self> {
        (self.assignment().is_some() || self.place.worktree().is_some()).then(|| Self {
            work: self.work.clone(),
            command: Vec::new(),
            input: None,
            place: self.place.clone(),
            hidden: Vec::new(),
            ..*self
        })
    }

    pub fn assignment(&self) -> Option<&CodingSpec> {
        if let Work::Runtime(assignment) = &self.work { Some(assignment) } else { None }
    }

    /// The working tree that the job may change.
    pub fn written_tree(&self) -> Option<&Path> {
        self.place.working_tree().filter(|_| self.permission > Permission::ReadOnly)
    }
}

impl Work {
    /// The `kind` of a [`Work::Claude`] job.
    pub const CLAUDE: &str = "claude";

    /// The permission mode in which Claude Code keeps to a permission.
    pub fn claude_mode(permission: Permission) -> &'static str {
        match permission {
            Permission::ReadOnly => "plan",
            Permission::WorkspaceWrite => "acceptEdits",
            Permission::FullAccess => "bypassPermissions",
        }
    }

    pub fn runtime(&self) -> Option<&str> {
        match self {
            Self::Command | Self::Shell | Self::Errand { .. } => None,
            Self::Claude { .. } => Some(Self::CLAUDE),
            Self::Runtime(assignment) => Some(&assignment.runtime),
        }
    }

    pub fn capability(&self) -> String {
        match self {
            Self::Command => EXEC_COMMAND.into(),
            Self::Shell => TOOLS_SHELL.into(),
            Self::Errand { capability } => capability.clone(),
            Self::Claude { .. } => EXEC_CLAUDE.into(),
            Self::Runtime(assignment) => exec_capability(&assignment.runtime),
        }
    }
}

impl CodingSpec {
    /// The conversation as it stands before the runtime starts.
    pub fn opening(&self) -> Conversation {
        let mut opening = Conversation::new(self.runtime.clone(), self.approvals);
        (opening.continues, opening.model) = (self.continues.clone(), self.model.clone());
        opening.resumed = (self.continues.is_some() && self.session.is_none()).then_some(false);
        opening
    }
}

impl Workspace {
    pub fn directory(&self, job: &JobFolder) -> PathBuf {
        match self {
            Self::Scratch => job.scratch(),
            Self::Kept(tag) => Self::kept_dir(job.state()).join(tag.to_string()),
            Self::Checkout(path) | Self::Within { directory: path, .. } => path.clone(),
            Self::Worktree(linked) => linked.path().into(),
        }
    }

    /// Where the kept folders are.
    pub fn kept_dir(state: &Path) -> PathBuf {
        state.join("conversations")
    }

    /// The owner's checkout that it is, or comes from.
    pub fn checkout(&self) -> Option<&Path> {
        self.worktree().map(|linked| &*linked.checkout).or(self.working_tree())
    }

    pub fn working_tree(&self) -> Option<&Path> {
        match self {
            Self::Scratch | Self::Kept(_) | Self::Within { .. } => None,
            Self::Checkout(path) => Some(path),
            Self::Worktree(linked) => Some(linked.path()),
        }
    }

    /// The owner's folder that `workspace_write` may change.
    pub fn lent(&self) -> Option<&Path> {
        if let Self::Within { root, .. } = self { Some(root) } else { self.working_tree() }
    }

    pub fn worktree(&self) -> Option<&WorktreeSpec> {
        if let Self::Worktree(linked) = self { Some(linked) } else { None }
    }
}

impl WorktreeSpec {
    pub fn path(&self) -> &Path {
        self.tree.path.as_ref()
    }
}
