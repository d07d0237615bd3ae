//! Where each profile keeps its files.

use std::{ffi::OsString, path::PathBuf};

use ac_os::{host, host::BaseFolders};

use crate::{ConfigError, Profile, path_variable, profile::PROFILES_DIR};

const NAME: &str = "ac-agent";

/// Where one profile keeps its files.
#[derive(Debug, Clone)]
pub struct Folders {
    /// What the owner edits.
    pub config: PathBuf,
    /// What the daemon writes: its credential and its journal.
    pub state: PathBuf,
    pub profile: Profile,
}

impl Folders {
    /// The name of the [`shared`](Self::shared) folder.
    pub const SHARED: &str = "shared";

    /// Finds a profile's folders. A flag gives a folder exactly. Without one, the environment
    /// variable or the platform's convention gives the default profile's, and a named profile's is
    /// below that.
    pub fn resolve(
        config: Option<PathBuf>,
        state: Option<PathBuf>,
        profile: Option<Profile>,
    ) -> Result<Self, ConfigError> {
        let profile = match (profile, std::env::var("AC_AGENT_PROFILE")) {
            (None, Ok(name)) if !name.trim().is_empty() => {
                name.parse().map_err(ConfigError::Profile)?
            }
            (profile, _) => profile.unwrap_or_default(),
        };
        let usual = Self {
            config: choose(config.clone(), "AC_AGENT_CONFIG_DIR", |base| base.config.join(NAME))?,
            state: choose(state.clone(), "AC_AGENT_STATE_DIR", |base| base.state.join(NAME))?,
            profile: Profile::default(),
        };
        let nested = usual.nested(profile);
        Ok(Self {
            config: if config.is_some() { usual.config } else { nested.config },
            state: if state.is_some() { usual.state } else { nested.state },
            profile: nested.profile,
        })
    }

    /// A profile's folders, given the default profile's.
    pub fn nested(&self, profile: Profile) -> Self {
        let below = |dir: &PathBuf| match profile.name() {
            Some(name) => dir.join(PROFILES_DIR).join(name),
            None => dir.clone(),
        };
        Self { config: below(&self.config), state: below(&self.state), profile }
    }

    /// The flags that lead another process to these folders, whatever its environment.
    pub fn flags(&self) -> [OsString; 6] {
        [
            "--profile".into(),
            self.profile.to_string().into(),
            "--config-dir".into(),
            self.config.clone().into(),
            "--state-dir".into(),
            self.state.clone().into(),
        ]
    }

    /// A command for the owner to type, such as `ac-agent --profile work start`.
    pub fn command(&self, words: &str) -> String {
        let profile = self.profile.name().map(|name| format!("--profile {name} "));
        format!("`ac-agent {}{words}`", profile.unwrap_or_default())
    }

    /// Where the reference console keeps its data.
    pub fn console() -> Result<PathBuf, ConfigError> {
        choose(None, "AC_CONSOLE_DIR", |base| base.data.join(NAME).join("console"))
    }

    /// The folders of the daemon that `up` runs, which are separate from every profile's.
    pub fn of_up() -> Result<Self, ConfigError> {
        let dir = Self::console()?.join("agent");
        Ok(Self { config: dir.clone(), state: dir, profile: Profile::default() })
    }

    /// The folders that daemons and consoles use when no flag or variable says otherwise.
    pub fn platform_defaults() -> impl Iterator<Item = PathBuf> {
        host::base_folders()
            .into_iter()
            .flat_map(|base| [base.config, base.state, base.data])
            .map(|dir| dir.join(NAME))
    }

    /// Where a user's agents keep what they have in common. It is in the default profile's state folder,
    /// even if that profile has no agent.
    pub fn shared(&self) -> PathBuf {
        let default = Self::resolve(None, None, Some(Profile::default()));
        default.as_ref().unwrap_or(self).state.join(Self::SHARED)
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
