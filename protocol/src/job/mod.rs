//! Jobs: what starts one, what it emits, and how it ends.

mod spec;

use std::{fmt, str::FromStr};

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::spec::JobSpec;
use crate::{
    Blob, ErrorCode, Fault, Id, Timestamp,
    coding::{Conversation, Diff, Worktree},
    files::Artifacts,
    is_default,
    resources::{ResourceLimits, ResourceUsage},
};

/// The verb that starts a job. It takes a [`JobSpec`] and gives a [`JobAnswer`].
pub const START: &str = "jobs.start";

/// The verb that cancels a job. It takes a [`JobRef`] and gives a [`JobAnswer`].
pub const CANCEL: &str = "jobs.cancel";

/// What a job may touch, from least to most.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    /// It changes nothing.
    ReadOnly,
    /// It changes its own folder.
    WorkspaceWrite,
    /// It acts as the machine's owner.
    FullAccess,
}

/// Where a job is in its life. The set is closed: new causes go in [`Job::error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The console holds it and no machine has answered. An agent never reports this.
    Pending,
    /// The machine has recorded it.
    Queued,
    /// Its supervisor is launched.
    Running,
    /// It exited with 0.
    Done,
    /// It exited with another code, was killed by a signal, or could not start.
    Failed,
    /// It was cancelled.
    Cancelled,
    /// It ran past its timeout.
    TimedOut,
    /// Its outcome cannot be known.
    Interrupted,
}

/// A job as its machine reports it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Job {
    /// The id of the request that started it.
    pub id: Id,
    /// The plugin that started it.
    pub plugin: Id,
    /// Where it is in its life.
    pub status: Status,
    /// When it was accepted.
    pub created_at: Timestamp,
    /// A short line that says what it runs.
    #[new(default)]
    #[serde(default)]
    pub label: String,
    /// `claude` for a job that `exec.claude` started.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The repository that it runs in.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// The commit of its clean checkout, once that is made.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// It reads its input from a channel.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdin: bool,
    /// It runs in a terminal.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminal: bool,
    /// The schedule that started it, if one did.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Box<ScheduleRef>>,
    /// The permission that it got.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission: Option<Permission>,
    /// For `exec.claude`: that permission under Claude Code's name for it.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<String>,
    /// Below `full_access`, what holds it to that: such as `landlock`, or `none`.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    /// What it got in place of what was asked for, such as a lower permission. Each is a sentence.
    #[new(default)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// It cannot be confined, and is queued until the machine's owner approves it.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaiting_approval: bool,
    /// It has left the queue, and its machine is getting something ready for it.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preparing: Option<Preparing>,
    /// It has ended with this status, and still counts as running until the rest of its output is sent.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Status>,
    /// It is queued until this job has stopped writing in the same checkout.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<Id>,
    /// It is queued until this time, when a provider's limit has reset.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starts_at: Option<Timestamp>,
    /// For a later turn of a conversation, or a command in its folder: an earlier job of that
    /// conversation. That is the first, unless the conversation began under release 3.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<Id>,
    /// A provider's limit stopped it, and the machine has queued this job as the next turn.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continued_by: Option<Id>,
    /// For a further attempt: the job whose failure it follows.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<Id>,
    /// It has failed, and this job is the next attempt.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retried_by: Option<Id>,
    /// The named agent that it runs as.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_name: Option<Id>,
    /// For a coding job: how far it has come.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<Box<Conversation>>,
    /// Its own checkout, if it has one.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Box<Worktree>>,
    /// Once a job with a worktree, or a coding job that may write in a repository, has ended.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<Box<Diff>>,
    /// What this job alone changed, where `diff` has its whole conversation.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_diff: Option<Box<Diff>>,
    /// What its artifact patterns collected, once it has ended.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<Box<Artifacts>>,
    /// It has ended, and a secret was masked in its output.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub masked: bool,
    /// The limits that it runs under.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: ResourceLimits,
    /// What it used, once it has ended, if its machine can tell.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<ResourceUsage>,
    /// The hosts that a confined job reached or was refused, once it has ended. At most 100.
    #[new(default)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostAccess>,
    /// Files that the job changed and that tools run by themselves, such as `.envrc`. At most 20.
    #[new(default)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub auto_run_files: Vec<String>,
    /// When it was launched.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// When it ended.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// Its program's exit code, or null when the program has not exited by itself. For a coding job
    /// it is 0 with an answer, and 1 with a failure.
    #[new(default)]
    pub exit_code: Option<i32>,
    /// The signal that ended its program.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<Signal>,
    /// Why it could not run, or why its outcome is unknown.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
}

/// What a machine is getting ready for a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Preparing {
    /// It is fetching or checking out the commit.
    Checkout,
    /// It is fetching the files from the console.
    Files,
    /// It is fetching the secrets from the console.
    Secrets,
    /// A step from a later version.
    #[serde(other)]
    Other,
}

/// A host that a confined job reached or was refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct HostAccess {
    /// A name or an address.
    pub host: String,
    /// The port, if the job got as far as naming one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Whether the job was let through.
    pub allowed: bool,
}

/// A schedule on a job's machine, as it was when it started the job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct ScheduleRef {
    /// Its id.
    pub id: Id,
    /// What it is called.
    pub name: String,
}

/// A signal, in the numbering of the job's machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Signal {
    /// Such as 9.
    pub number: i32,
    /// Such as `SIGKILL`.
    pub name: String,
}

/// The input of the verbs that act on one job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct JobRef {
    /// The job.
    pub id: Id,
}

/// The answer of the verbs that act on one job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct JobAnswer {
    /// The job at the time of the answer.
    pub job: Job,
}

/// One entry in a job's stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Event {
    /// `stdout`, `stderr`, `gap`, `notice`, `time`, a coding job's kind, or a later one. A console stores all.
    pub kind: Id,
    /// Raw bytes for output, and UTF-8 text for a gap or a notice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Blob,
}

impl Event {
    /// The kind that carries standard output.
    pub const STDOUT: &str = "stdout";
    /// The kind that carries standard error.
    pub const STDERR: &str = "stderr";
    /// The kind that stands where output is missing.
    pub const GAP: &str = "gap";
    /// The kind that carries a word from the agent about the job.
    pub const NOTICE: &str = "notice";
    /// The kind that dates the events after it, as a decimal [`Timestamp`] by the machine's clock.
    pub const TIME: &str = "time";

    /// The time that an event of the kind [`TIME`](Self::TIME) gives.
    pub fn time(kind: &str, data: &[u8]) -> Option<Timestamp> {
        (kind == Self::TIME).then(|| str::from_utf8(data).ok()?.parse().ok())?
    }

    /// Bytes from standard output.
    pub fn stdout(data: impl Into<Blob>) -> Self {
        Self::new(Id::known(Self::STDOUT), data.into())
    }

    /// Bytes from standard error.
    pub fn stderr(data: impl Into<Blob>) -> Self {
        Self::new(Id::known(Self::STDERR), data.into())
    }

    /// Marks missing output.
    pub fn gap(cause: impl Into<String>) -> Self {
        Self::new(Id::known(Self::GAP), cause.into().into())
    }
}

impl Job {
    /// The most [`hosts`](Self::hosts) that a job lists.
    pub const MAX_HOSTS: usize = 100;
    /// The most [`auto_run_files`](Self::auto_run_files) that a job lists.
    pub const MAX_AUTO_RUN_FILES: usize = 20;

    /// Whether the job has ended in a way that another attempt could mend. A refusal cannot be
    /// mended. A job whose outcome is unknown counts only with `retry_unknown`.
    pub fn can_be_retried(&self, retry_unknown: bool) -> bool {
        let is_setup = self.error.as_ref().is_some_and(|it| it.code == ErrorCode::SetupFailed);
        match self.status {
            Status::Failed => self.started_at.is_some() || is_setup,
            Status::TimedOut => true,
            Status::Interrupted => retry_unknown,
            Status::Pending
            | Status::Queued
            | Status::Running
            | Status::Done
            | Status::Cancelled => false,
        }
    }

    /// When the provider's limit that stopped the job resets, if its runtime said.
    pub fn limit_resets_at(&self) -> Option<Timestamp> {
        let fault = self.error.as_ref().filter(|fault| fault.code == ErrorCode::RateLimited)?;
        fault.details.get("resetsAt")?.as_i64()
    }

    /// Whether the job is a turn that still waits for a provider's limit to reset.
    pub fn awaits_reset(&self) -> bool {
        self.status == Status::Queued && self.starts_at.is_some()
    }

    /// Lists the hosts that the job reached, or those that it was refused, if there are any.
    pub fn list_hosts(&self, allowed: bool) -> Option<String> {
        let hosts = self.hosts.iter().filter(|access| access.allowed == allowed);
        let names: Vec<_> = hosts.map(ToString::to_string).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }
}

impl fmt::Display for HostAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

/// Such as `receiving its files`.
impl fmt::Display for Preparing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Checkout => "checking out its commit",
            Self::Files => "receiving its files",
            Self::Secrets => "receiving its secrets",
            Self::Other => "getting ready",
        })
    }
}

impl Permission {
    /// The name used on the wire.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ReadOnly => "read_only",
            Self::WorkspaceWrite => "workspace_write",
            Self::FullAccess => "full_access",
        }
    }
}

impl FromStr for Permission {
    type Err = Fault;

    /// Reads a name as a person types it: in any case, with `-` or `_`.
    fn from_str(text: &str) -> Result<Self, Fault> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let all = [Self::ReadOnly, Self::WorkspaceWrite, Self::FullAccess];
        all.into_iter().find(|permission| permission.as_str() == name).ok_or_else(|| {
            let message = format!("{text:?} is not read_only, workspace_write or full_access");
            Fault::new(ErrorCode::Invalid, message)
        })
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Status {
    /// Whether the job has ended. An ended job never changes again.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Queued | Self::Running)
    }

    /// The name used on the wire.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
            Self::Interrupted => "interrupted",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
