//! What a named agent adds to a job.

use std::{path::PathBuf, sync::Arc};

use ac_config::Config;
use ac_journal::{Plan, Principal};
use ac_os::{environment::Variables, tree::JobTag};
use ac_runtimes::ExtraDirs;

/// A job that runs as a named agent.
pub struct AgentJob<'a> {
    pub config: Arc<Config>,
    pub pairing: &'a Principal,
    pub tag: JobTag,
    pub plan: &'a Plan,
    pub spec: &'a ac_journal::AgentSpec,
    pub is_scheduled: bool,
}

#[derive(Default)]
pub struct LaunchExtras {
    /// Text to append to the job's system prompt.
    pub instructions: String,
    /// Exceptions to what the sandbox hides. No job may be able to redirect these paths.
    pub readable: Vec<PathBuf>,
    pub variables: Variables,
    /// Warnings for the job's caller.
    pub notices: Vec<String>,
    pub extra_dirs: ExtraDirs,
}
