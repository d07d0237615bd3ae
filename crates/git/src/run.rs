use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use ac_os::{
    confine, environment,
    files::NULL_DEVICE,
    programs,
    run::{Limits, RunError, run},
    thread::blocking,
};

use crate::GitSandbox;

/// For work on the local disk, where a large checkout can take a while.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(60);
/// For a fetch, or a merge that may fetch large files through a filter.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(300);
/// Callers read a few lines; the rest is discarded.
const MAX_OUTPUT_BYTES: usize = 256 << 10;

/// Variables that would point git at another repository than the folder's.
const REDIRECTING_VARIABLES: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
];

/// Runs git in one checkout: with no prompt, no hook, a time limit, and no process left behind.
#[derive(Debug, Clone, Copy)]
pub struct Git<'a> {
    pub(super) dir: &'a Path,
    /// For a checkout that a confined job has been able to write.
    pub(super) guard: Option<&'a GitSandbox>,
    pub(super) settings: &'a [(String, String)],
    pub(super) variables: &'a [(&'static str, PathBuf)],
}

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot run git; check that it is installed and on the agent's PATH")]
    Unavailable(#[from] io::Error),
    #[error("git did not finish within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    /// What git said.
    #[error("{0}")]
    Failed(String),
}

impl<'a> Git<'a> {
    pub fn new(dir: &'a Path, guard: Option<&'a GitSandbox>) -> Self {
        Self { dir, guard, settings: &[], variables: &[] }
    }

    /// With settings that come after those of every file, and with further variables.
    pub fn with(
        self,
        settings: &'a [(String, String)],
        variables: &'a [(&'static str, PathBuf)],
    ) -> Self {
        Self { settings, variables, ..self }
    }

    /// Gives the command's output without its last line break.
    pub async fn local(self, args: &[&str]) -> Result<String, GitError> {
        self.run(args, LOCAL_TIMEOUT).await
    }

    /// As [`local`](Self::local), for a command that may use the network or a whole tree.
    pub async fn networked(self, args: &[&str]) -> Result<String, GitError> {
        self.run(args, NETWORK_TIMEOUT).await
    }

    async fn run(self, args: &[&str], time: Duration) -> Result<String, GitError> {
        let mut command = self.command(args);
        if let Some(rules) = self.guard.map(|guard| guard.rules.clone()) {
            // Drawing the rules up lists folders.
            command = blocking(move || confine::apply(command, &rules)).await.map_err(|error| {
                GitError::Failed(format!(
                    "a confined job has worked here, and git cannot be confined: {error}"
                ))
            })?;
        }
        match run(command, Limits { time, output_bytes: MAX_OUTPUT_BYTES }).await {
            Ok(ran) if ran.status.success() => Ok(ran.stdout.text().trim_end().to_owned()),
            Ok(ran) => Err(GitError::Failed(ran.stderr.text().trim_end().to_owned())),
            Err(RunError::Timeout(limit)) => Err(GitError::Timeout(limit)),
            Err(RunError::Start(error)) => Err(error.into()),
        }
    }

    /// For a caller that confines and runs it itself. The guard is not applied.
    pub fn command(self, args: &[&str]) -> Command {
        let mut command = environment::give(programs::command("git"), &environment::login());
        let checkout = dunce::simplified(self.dir);
        command.arg("-C").arg(checkout);
        for setting in [
            &format!("core.hooksPath={NULL_DEVICE}"),
            "core.fsmonitor=false",
            "maintenance.auto=false",
            "gc.auto=0",
        ] {
            command.args(["-c", setting]);
        }
        // Not arguments, since a URL or a header can hold a password.
        for (index, (key, value)) in self.settings.iter().enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{index}"), key)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
            command.env("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        for variable in REDIRECTING_VARIABLES {
            command.env_remove(variable);
        }
        command
            .args(args)
            .envs(self.variables.iter().cloned())
            // A broken `.git` must not make git act on a repository further up.
            .env("GIT_CEILING_DIRECTORIES", checkout.parent().unwrap_or(checkout))
            .envs([
                ("GIT_TERMINAL_PROMPT", "0"),
                ("GIT_ASKPASS", ""),
                ("SSH_ASKPASS_REQUIRE", "never"),
                ("GCM_INTERACTIVE", "never"),
                ("GIT_OPTIONAL_LOCKS", "0"),
                ("LC_ALL", "C"),
            ]);
        command
    }
}

/// A path as one entry of a list of them, whatever separators it holds.
pub(super) fn quoted(path: &Path) -> PathBuf {
    format!("\"{}\"", path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"")).into()
}
