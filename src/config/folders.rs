use std::path::PathBuf;

use super::{ConfigError, path_variable};
use crate::os::host::{self, BaseFolders};

const NAME: &str = "ac-agent";

/// Where one agent keeps its files.
#[derive(Debug, Clone)]
pub struct Folders {
    /// What the owner edits.
    pub config: PathBuf,
    /// What the agent writes: its credential and its journal.
    pub state: PathBuf,
}

impl Folders {
    /// Takes each folder from its flag, then its variable, then the platform's convention.
    pub fn resolve(config: Option<PathBuf>, state: Option<PathBuf>) -> Result<Self, ConfigError> {
        Ok(Self {
            config: choose(config, "AC_AGENT_CONFIG_DIR", |base| base.config.join(NAME))?,
            state: choose(state, "AC_AGENT_STATE_DIR", |base| base.state.join(NAME))?,
        })
    }

    /// Where the reference console keeps its data.
    #[cfg(feature = "console")]
    pub fn console() -> Result<PathBuf, ConfigError> {
        choose(None, "AC_CONSOLE_DIR", |base| base.data.join(NAME).join("console"))
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("agent.toml")
    }

    pub fn credential_file(&self) -> PathBuf {
        self.state.join("credential.json")
    }
}

fn choose(
    flag: Option<PathBuf>,
    variable: &'static str,
    default: fn(&BaseFolders) -> PathBuf,
) -> Result<PathBuf, ConfigError> {
    if let Some(path) = flag {
        return std::path::absolute(&path).map_err(ConfigError::io("resolve", &path));
    }
    let platform = || host::base_folders().as_ref().map(default);
    path_variable(variable)?.or_else(platform).ok_or(ConfigError::NoHome)
}
