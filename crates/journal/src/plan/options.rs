//! The options that a verb chooses for its jobs.

use ac_config::exec_capability;

use super::CodingSpec;

/// The rules that a job is admitted and run under.
///
/// The journal can store only some combinations, and refuses the others. See `stored.rs`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobOptions {
    /// What the machine's policy must allow, both at admission and at launch.
    pub capability: String,
    pub sandbox: SandboxRule,
    /// Where there is no sandbox, the job may wait for the owner's approval and need not be
    /// refused.
    pub can_await_approval: bool,
    /// The job may write in a checkout at the same time as other jobs that have this option.
    pub shares_checkout: bool,
    /// The coding runtime whose login and folders the program can use inside the sandbox.
    pub runtime: Option<String>,
    /// Makes this a coding job, whose supervisor speaks the runtime's protocol.
    pub coding: Option<Box<CodingSpec>>,
    /// Only admission uses this, so it is not stored.
    pub kind: Option<JobKind>,
}

/// When the machine's ceiling and sandbox apply to a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SandboxRule {
    Always,
    /// For the agent's own program, with arguments that the owner has chosen and no caller has.
    Never,
}

/// A class of jobs that callers can tell apart, and that has a limit of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobKind {
    /// Shown as the job's `kind`.
    pub name: &'static str,
    /// Shown as the job's `permissionMode`.
    pub permission_mode: &'static str,
    /// How many such jobs may be queued or running, from all callers together.
    pub max_open: usize,
}

impl JobOptions {
    /// A plain program under the usual rules.
    pub fn new(capability: impl Into<String>) -> Self {
        Self {
            capability: capability.into(),
            sandbox: SandboxRule::Always,
            can_await_approval: true,
            shares_checkout: false,
            runtime: None,
            coding: None,
            kind: None,
        }
    }

    /// A coding job under the usual rules.
    pub fn coding(spec: CodingSpec) -> Self {
        let usual = Self::new(exec_capability(&spec.runtime));
        Self { runtime: Some(spec.runtime.clone()), coding: Some(spec.into()), ..usual }
    }
}
