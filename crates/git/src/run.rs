//! Builds and runs every git command: its environment, its settings, its sandbox and its limits.

use std::{
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use ac_os::{
    environment,
    files::NULL_DEVICE,
    programs,
    run::{Finished, Limits, RunError, run_on},
    thread::blocking,
};

use ac_sandbox::Sandbox;

use crate::GitSandbox;

/// For work on the local disk, where a large checkout can take a while.
pub const LOCAL_TIMEOUT: Duration = Duration::from_secs(60);
/// For a fetch, or a merge that may fetch large files through a filter.
pub const NETWORK_TIMEOUT: Duration = Duration::from_secs(300);
/// Callers read a few lines; the rest is discarded.
const MAX_OUTPUT_BYTES: usize = 256 << 10;
/// Enough to list the refs or the folders of a very large repository.
const MAX_LISTING_BYTES: usize = 64 << 20;
/// Variables that would point git at another repository, or at another config file.
const REDIRECTING_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
    "GIT_CONFIG",
];
/// The prefixes of the owner's `GIT_` variables that an isolated git still gets.
const KEPT_VARIABLES: [&str; 5] =
    ["GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL_"];
/// The protocols of an isolated git. A local path would run that repository's hooks, and any other
/// scheme would run a helper program of that name.
const REMOTE_PROTOCOLS: &str = "https:http:ssh:git";

/// A config key and its value.
pub type Setting = (String, String);

/// Runs git in one folder, with no prompts and no hooks, within a timeout, leaving no process.
#[derive(Debug, Clone, Copy)]
pub struct Git<'a> {
    pub(crate) dir: &'a Path,
    /// The checkout that `dir` is, or is a submodule of.
    pub(crate) top: &'a Path,
    pub(crate) sandbox: Option<&'a GitSandbox>,
    /// `None` where git runs outside the sandbox.
    confinement: Option<&'a Sandbox>,
    isolation: Option<Isolation<'a>>,
    settings: &'a [Setting],
    variables: &'a [(&'static str, PathBuf)],
    is_offline: bool,
}

/// Pins git to one repository, for a command whose arguments come from a caller.
///
/// Git then ignores the system and global config and most of the owner's `GIT_` variables, and
/// starts no editor or pager.
#[derive(Debug, Clone, Copy)]
pub struct Isolation<'a> {
    pub git_dir: &'a Path,
    pub work_tree: &'a Path,
    pub allows_remotes: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot run git; check that it is installed and on the agent's PATH")]
    Unavailable(#[from] io::Error),
    #[error("git did not finish within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    /// Git's error output, or why the operation was refused.
    #[error("{0}")]
    Failed(String),
}

impl<'a> Git<'a> {
    pub fn new(dir: &'a Path, sandbox: Option<&'a GitSandbox>) -> Self {
        let confinement = sandbox.and_then(|it| it.sandbox.as_ref());
        Self {
            dir,
            top: dir,
            sandbox,
            confinement,
            isolation: None,
            settings: &[],
            variables: &[],
            is_offline: false,
        }
    }

    /// Makes a git that is isolated, and that runs in a sandbox if one is given.
    pub fn isolated(
        dir: &'a Path,
        isolation: Isolation<'a>,
        confinement: Option<&'a Sandbox>,
    ) -> Self {
        Self { confinement, isolation: Some(isolation), ..Self::new(dir, None) }
    }

    /// Sets settings that override those of every config file.
    pub fn with_settings(self, settings: &'a [Setting]) -> Self {
        Self { settings, ..self }
    }

    /// Sets extra environment variables.
    pub fn with_variables(self, variables: &'a [(&'static str, PathBuf)]) -> Self {
        Self { variables, ..self }
    }

    /// The same git in another folder, such as a submodule's.
    pub(crate) fn at(self, dir: &'a Path) -> Self {
        Self { dir, ..self }
    }

    /// Lets git reach no remote. A partial clone would fetch what it lacks from a URL in its config,
    /// which a job has written if it made that repository.
    pub(crate) fn offline(self) -> Self {
        Self { is_offline: true, ..self }
    }

    /// Runs a command that must succeed, and returns its stdout without trailing whitespace.
    pub async fn local(self, args: &[&str]) -> Result<String, GitError> {
        self.stdout(args, LOCAL_TIMEOUT).await
    }

    /// As [`local`](Self::local), with a timeout for the network or for a whole working tree.
    pub async fn networked(self, args: &[&str]) -> Result<String, GitError> {
        self.stdout(args, NETWORK_TIMEOUT).await
    }

    /// Returns the value of a setting, if it has one.
    pub(crate) async fn setting(self, key: &str) -> Option<String> {
        self.local(&["config", "--get", key]).await.ok()
    }

    /// Returns the object that a revision names, if the repository has it.
    pub(crate) async fn resolve(self, revision: &str) -> Option<String> {
        let verify = ["rev-parse", "--quiet", "--verify", "--end-of-options", revision];
        self.offline().local(&verify).await.ok()
    }

    pub(crate) async fn has_commit(self, id: &str) -> bool {
        self.resolve(&format!("{id}^{{commit}}")).await.is_some()
    }

    /// Runs a command that must succeed on some input, and returns the whole of a long output.
    pub(crate) async fn listing(self, args: &[&str], input: &str) -> Result<String, GitError> {
        let mut stdin = Stdio::null();
        if !input.is_empty() {
            let mut file = tempfile::tempfile()?;
            file.write_all(input.as_bytes())?;
            file.rewind()?;
            stdin = file.into();
        }
        let listed = self.checked(args, stdin).await?.stdout;
        if listed.truncated {
            return Err(GitError::Failed(format!("git {} printed too much", args[0])));
        }
        Ok(listed.text())
    }

    /// Runs a command that must succeed, and returns both of its outputs.
    pub(crate) async fn checked(self, args: &[&str], stdin: Stdio) -> Result<Finished, GitError> {
        let limits = Limits { time: NETWORK_TIMEOUT, output_bytes: MAX_LISTING_BYTES };
        succeeded(self.run_on(args, stdin, limits).await?)
    }

    /// Runs a command, and returns its exit status and output whether or not it succeeds.
    pub async fn run(self, args: &[&str], limits: Limits) -> Result<Finished, GitError> {
        self.run_on(args, Stdio::null(), limits).await
    }

    async fn run_on(
        self,
        args: &[&str],
        stdin: Stdio,
        limits: Limits,
    ) -> Result<Finished, GitError> {
        let mut command = self.command(args);
        let Some(sandbox) = self.confinement.cloned() else {
            return Ok(run_on(command, stdin, limits).await?);
        };
        command.current_dir(self.dir);
        let started = blocking(move || sandbox.start(&command)).await;
        let (helper, session) = started
            .map_err(|error| GitError::Failed(format!("git cannot be confined: {error}")))?;
        let ran = run_on(helper, stdin, limits).await;
        let summary = blocking(move || session.finish("")).await;
        match (summary.start_error, summary.git_error) {
            (Some(error), _) => Err(error.into()),
            (_, Some(error)) => Err(GitError::Failed(error)),
            _ => Ok(ran?),
        }
    }

    async fn stdout(self, args: &[&str], time: Duration) -> Result<String, GitError> {
        let finished = self.run(args, Limits { time, output_bytes: MAX_OUTPUT_BYTES }).await?;
        Ok(succeeded(finished)?.stdout.text().trim_end().to_owned())
    }

    fn command(self, args: &[&str]) -> Command {
        let mut command = environment::apply(programs::command("git"), &environment::login());
        for variable in REDIRECTING_VARIABLES {
            command.env_remove(variable);
        }
        if let Some(isolation) = self.isolation {
            isolation.apply(&mut command);
        }
        if self.is_offline {
            command.env("GIT_ALLOW_PROTOCOL", "none");
        }
        // A job can write `refs/replace`, which changes what a diff shows and not what a push sends.
        if self.isolation.is_none() {
            command.env("GIT_NO_REPLACE_OBJECTS", "1");
        }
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
        // These are not arguments, since a URL or a header can hold a password.
        for (index, (key, value)) in self.settings.iter().enumerate() {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key);
            command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
            command.env("GIT_CONFIG_COUNT", (index + 1).to_string());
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

impl From<RunError> for GitError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Timeout(limit) => Self::Timeout(limit),
            RunError::Start(error) => error.into(),
        }
    }
}

impl Isolation<'_> {
    fn apply(self, command: &mut Command) {
        for name in environment::merged(environment::login()).into_keys() {
            let is_kept = KEPT_VARIABLES.iter().any(|prefix| name.starts_with(prefix));
            if name.starts_with("GIT_") && !is_kept {
                command.env_remove(name);
            }
        }
        command.env("GIT_DIR", self.git_dir).env("GIT_WORK_TREE", self.work_tree).envs([
            ("GIT_CONFIG_GLOBAL", NULL_DEVICE),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_ALLOW_PROTOCOL", if self.allows_remotes { REMOTE_PROTOCOLS } else { "none" }),
            // Git treats `:` and `cat` specially, and starts no program for them.
            ("GIT_EDITOR", ":"),
            ("GIT_SEQUENCE_EDITOR", ":"),
            ("GIT_PAGER", "cat"),
        ]);
    }
}

pub(crate) fn succeeded(finished: Finished) -> Result<Finished, GitError> {
    if finished.status.success() {
        return Ok(finished);
    }
    Err(GitError::Failed(finished.stderr.text().trim_end().to_owned()))
}

/// Parses one entry of `git config --list --null`.
pub fn parse_setting(entry: &str) -> Setting {
    let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
    (key.into(), value.into())
}

/// Quotes a path as one entry of a list of paths, whatever separators it holds.
pub(crate) fn quoted(path: &Path) -> PathBuf {
    format!("\"{}\"", path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"")).into()
}
