//! The environment of the programs that the daemon starts.
//!
//! A service manager gives the daemon very few variables. So the user's login environment is read
//! from their shell once, and overrides the daemon's own in each command.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    process::Command,
    sync::{PoisonError, RwLock},
    time::Duration,
};

use super::run::{Limits, RunError, run};

pub type Variables = BTreeMap<String, String>;

/// Variables that no child inherits. The first two would let it act as the console's operator. The
/// rest are from the service manager, and a child would take them as meant for itself.
const PRIVATE_VARIABLES: [&str; 7] = [
    "AC_CONSOLE_TOKEN",
    "AC_CONSOLE_HEADER_FILE",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
];
/// Variables in which a coding runtime that started the daemon describes its own session. A job's
/// runtime would think itself part of that session, and would not use its own login.
const PARENT_RUNTIME_VARIABLES: [&str; 14] = [
    "CLAUDECODE",
    "CLAUDE_AGENT_SDK_VERSION",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_EXECPATH",
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SSE_PORT",
    "CODEX_SANDBOX",
    "CODEX_SANDBOX_NETWORK_DISABLED",
    "CODEX_THREAD_ID",
    "GEMINI_CLI",
    "OPENCODE",
    "OPENCODE_PID",
];
/// Set while the shell is read, so that a start-up file can skip slow or interactive steps.
const READING_VARIABLE: &str = "AC_AGENT_READING_ENVIRONMENT";
/// Variables that only describe the shell that was read.
const SHELL_VARIABLES: [&str; 6] = ["_", "OLDPWD", "PS1", "PWD", "SHLVL", READING_VARIABLE];
/// Separates the variables from whatever the start-up files print.
const MARK: &str = "ac-agent-environment-follows";
const SHELL_LIMITS: Limits = Limits { time: Duration::from_secs(5), output_bytes: 1 << 20 };

static LOGIN: RwLock<Variables> = RwLock::new(Variables::new());
static LOADING: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("cannot read the login environment from {}", .0.display())]
    Shell(OsString, #[source] RunError),
    #[error("{} did not print its environment; have its start-up files stop early when {READING_VARIABLE} is set", .0.display())]
    Silent(OsString),
}

/// Creates a command with the login environment, and without the daemon's private variables.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    apply(Command::new(program), &login())
}

/// Sets these variables on a command, and removes the daemon's private ones.
pub fn apply(mut command: Command, variables: &Variables) -> Command {
    command.envs(variables);
    for name in removed_variables() {
        command.env_remove(name);
    }
    command
}

/// The login environment as it was last read.
pub fn login() -> Variables {
    LOGIN.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// The complete environment that a program would have after [`apply`].
pub fn merged(variables: Variables) -> Variables {
    let text = |text: OsString| text.to_string_lossy().into_owned();
    let own = env::vars_os().map(|(name, value)| (text(name), text(value)));
    own.chain(variables).filter(|(name, _)| removed_variables().all(|it| it != name)).collect()
}

/// A variable as [`command`] would set it.
pub fn variable(name: &str) -> Option<OsString> {
    let login = LOGIN.read().unwrap_or_else(PoisonError::into_inner);
    login.get(name).map(OsString::from).or_else(|| env::var_os(name))
}

/// Reads the login environment and returns its number of variables. On failure the old one stays.
pub async fn reload() -> Result<usize, LoginError> {
    let _loading = LOADING.write().await;
    let variables = read_login().await?;
    let count = variables.len();
    *LOGIN.write().unwrap_or_else(PoisonError::into_inner) = variables;
    Ok(count)
}

/// Waits for any [`reload`] that has begun.
pub async fn wait_until_loaded() {
    drop(LOADING.read().await);
}

/// Sets or unsets this process's own variables. It must have no other thread yet.
#[expect(unsafe_code, reason = "libraries read the proxy variables from the process")]
pub fn adopt<'a>(variables: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) {
    for (name, value) in variables {
        // SAFETY: with one thread, nothing reads the environment meanwhile.
        unsafe {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
}

fn removed_variables() -> impl Iterator<Item = &'static str> {
    PRIVATE_VARIABLES.into_iter().chain(PARENT_RUNTIME_VARIABLES)
}

async fn read_login() -> Result<Variables, LoginError> {
    if let Some(variables) = super::sys::programs::registry_variables() {
        return Ok(variables);
    }
    let Some(shell) = env::var_os("SHELL").filter(|shell| !shell.is_empty()) else {
        return Ok(Variables::new());
    };
    let mut command = apply(Command::new(&shell), &[(READING_VARIABLE.into(), "1".into())].into());
    // Version managers hook into the files that only an interactive shell reads.
    command.args(["-l", "-i", "-c", &format!("echo {MARK}; exec /usr/bin/env -0")]);
    command.current_dir(env::home_dir().unwrap_or_else(|| "/".into()));
    let ran =
        run(command, SHELL_LIMITS).await.map_err(|it| LoginError::Shell(shell.clone(), it))?;
    let mut variables = parse(&ran.stdout.bytes).ok_or(LoginError::Silent(shell))?;
    if let Some(path) = variables.get_mut("PATH") {
        *path = merge_paths(path, &env::var("PATH").unwrap_or_default());
    }
    Ok(variables)
}

fn parse(output: &[u8]) -> Option<Variables> {
    let mark = format!("{MARK}\n");
    let listing = &output[memchr::memmem::find(output, mark.as_bytes())? + mark.len()..];
    let entries = listing.split(|&byte| byte == 0).filter_map(|entry| str::from_utf8(entry).ok());
    let variables = entries.filter_map(|entry| entry.split_once('='));
    let wanted = variables.filter(|(name, _)| !name.is_empty() && !SHELL_VARIABLES.contains(name));
    Some(wanted.map(|(name, value)| (name.into(), value.into())).collect())
}

/// Appends our `PATH` to the login shell's, because a system's profile often resets it.
fn merge_paths(login: &str, own: &str) -> String {
    let mut folders = Vec::new();
    for folder in login.split(':').chain(own.split(':')) {
        if !folder.is_empty() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders.join(":")
}
