//! The daemon's configuration: `agent.toml` and its policy, the folders of each profile, the
//! console's credential, the tokens of MCP and legacy clients, and the set of secrets to mask.
//!
//! There are no background tasks. [`ConfigFile`] rereads the file when it is used, and an
//! [`Editor`] changes it.

mod agents;
mod ceilings;
mod credential;
mod editor;
mod file;
mod folders;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hosts;

mod keys;
pub mod left_secrets;
pub mod masking;
mod other_profiles;
mod policy;
mod ports;
mod profile;
mod rest_pairing;
mod runtimes;
mod scans;
mod secrets;
mod settings;
mod tokens;
mod update;
mod values;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use agents::{LocalAgentSettings, check_agent_variables};
pub use credential::{Access, ConsoleUrl, Credential, Fingerprint, Trust, is_loopback};
pub use editor::Editor;
pub use file::{ConfigFile, parse_toml};
pub use folders::Folders;
pub use format::{Format, FormatError};
pub use hosts::HostPattern;
pub use keys::POLICY_KEYS;
pub use policy::{
    Capability, Confinement, EXEC_CLAUDE, EXEC_COMMAND, Policy, TOOLS_SHELL, Unconfined,
    tools_capability,
};
pub use profile::Profile;
pub use rest_pairing::{Bearer, RestPairing};
pub use runtimes::{BUILT_IN_RUNTIMES, RuntimeSettings, WorktreeSettings, exec_capability};
pub use scans::{LongPrompt, ModelSettings, PROMPT_BAND};
pub use secrets::{MaskSettings, Webhook};
pub use settings::{Config, JobSettings, Retention};
pub use tokens::{Token, TokenScope, Tokens};
pub use update::{Channel, ReleaseKey, Source, UpdateSettings, parse_version};
pub use values::{expand_home, home, optional_duration};

/// This build, as it names itself to servers.
pub const PRODUCT: &str = concat!("ac-agent/", env!("CARGO_PKG_VERSION"));
/// This build's version. It is sliced from [`PRODUCT`], so that tests can make another release by
/// patching that one string in a binary.
pub const VERSION: &str = PRODUCT.split_at("ac-agent/".len()).1;

/// The hidden subcommand that a job's supervisor runs as.
pub const SUPERVISOR_COMMAND: &str = "supervise";

/// A file that the daemon needs could not be used. The message says what to do.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{} line {line}: {cause}; correct the file, which was left as it is", path.display())]
    Invalid { path: PathBuf, line: usize, cause: String },
    #[error("{} line {line}: {advice}; correct the file, which was left as it is", path.display())]
    Mistyped { path: PathBuf, line: usize, advice: String },
    #[error("another program is writing {}; try again once it has finished", .0.display())]
    BeingWritten(PathBuf),
    #[error("{} was changed meanwhile, and is left as it is now; try again", .0.display())]
    ChangedMeanwhile(PathBuf),
    #[error("cannot use {}", path.display())]
    Stored { path: PathBuf, source: FormatError },
    #[error(
        "cannot decrypt {}, which only the user who paired this machine can, and not over ssh with a key; \
         log in as that user with a password, or delete it and run `ac-agent pair` again", path.display()
    )]
    Sealed { path: PathBuf, source: io::Error },
    #[error(
        "cannot encrypt a credential in this login, as happens on Windows over ssh with a key; \
         log in with a password or at the desktop"
    )]
    Unsealable(#[source] io::Error),
    #[error("{name} must be an absolute path, but is {value:?}")]
    Relative { name: &'static str, value: PathBuf },
    #[error("AC_AGENT_PORT must be a port number, but is {0:?}")]
    Port(String),
    #[error("AC_AGENT_PROFILE: {0}")]
    Profile(String),
    #[error("there is no home folder; set AC_AGENT_CONFIG_DIR and AC_AGENT_STATE_DIR")]
    NoHome,
}

impl ConfigError {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |source| Self::Io { action, path, source }
    }
}

/// The path in an environment variable. Blank counts as unset.
pub fn path_variable(name: &'static str) -> Result<Option<PathBuf>, ConfigError> {
    match std::env::var_os(name).filter(|value| !value.to_string_lossy().trim().is_empty()) {
        Some(value) if Path::new(&value).is_relative() => {
            Err(ConfigError::Relative { name, value: value.into() })
        }
        value => Ok(value.map(PathBuf::from)),
    }
}
