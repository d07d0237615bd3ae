//! The tables of `agent.toml`, and their defaults.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

use ac_os::{environment::Variables, platform, platform::Platform};
use ac_protocol::Codec;
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use crate::{
    ConfigError, MaskSettings, Policy, RuntimeSettings, UpdateSettings, Webhook, WorktreeSettings,
    path_variable, runtimes,
    scans::ScanSettings,
    values::{AbsolutePath, duration, home, positive_duration},
};

const DEFAULT_PORT: u16 = 8788;
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// What `agent.toml` says, with defaults filled in. `docs/configuration.md` explains each key.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub machine: Option<String>,
    pub(super) port: Option<u16>,
    pub mcp_port: Option<u16>,
    bind: Option<String>,
    /// Host names, besides loopback's, that the listener accepts in a request.
    pub allowed_hosts: Vec<String>,
    pub(super) repos_root: Option<AbsolutePath>,
    pub(super) claude_projects_dir: Option<AbsolutePath>,
    pub(super) publish_dir: Option<AbsolutePath>,
    worktrees_dir: Option<AbsolutePath>,
    pub(super) repos: BTreeMap<String, AbsolutePath>,
    pub policy: Policy,
    pub jobs: JobSettings,
    pub retention: Retention,
    pub link: LinkSettings,
    pub update: UpdateSettings,
    pub mask: MaskSettings,
    pub webhooks: Vec<Webhook>,
    /// Set for every job, over the login environment.
    #[serde(deserialize_with = "variables")]
    pub env: Variables,
    /// By the name of a named agent.
    pub agents: BTreeMap<String, crate::LocalAgentSettings>,
    pub scans: ScanSettings,
    #[serde(deserialize_with = "runtimes::by_name")]
    pub runtimes: BTreeMap<String, RuntimeSettings>,
    /// By repository.
    pub worktrees: BTreeMap<String, WorktreeSettings>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct JobSettings {
    pub max_running: NonZeroUsize,
    pub max_queued: usize,
    pub max_per_plugin: Option<NonZeroUsize>,
    pub max_scheduled: NonZeroUsize,
    pub max_starting: NonZeroUsize,
    #[serde(deserialize_with = "duration")]
    pub start_gap: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub startup_timeout: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub first_output_timeout: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub approval_timeout: Duration,
    pub probe_runtimes: bool,
    #[serde(deserialize_with = "positive_duration")]
    pub default_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub cancel_grace: Duration,
    pub max_unacknowledged: ByteSize,
    pub keep_output: ByteSize,
    pub keep_awake: bool,
    pub login_environment: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct Retention {
    #[serde(deserialize_with = "duration")]
    pub job_age: Duration,
    pub max_jobs: u32,
    pub max_disk: ByteSize,
    pub max_cache: ByteSize,
    #[serde(deserialize_with = "duration")]
    pub receipt_age: Duration,
    pub max_receipts: u32,
    #[serde(deserialize_with = "duration")]
    pub worktree_age: Duration,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct LinkSettings {
    #[serde(deserialize_with = "positive_duration")]
    pub heartbeat: Duration,
    #[serde(deserialize_with = "positive_duration")]
    pub max_backoff: Duration,
    #[serde(deserialize_with = "codec")]
    pub codec: Codec,
}

impl Config {
    pub fn machine_name(&self) -> String {
        self.machine.clone().unwrap_or_else(ac_os::host::name)
    }

    /// Where the legacy API listens. It is on loopback, whatever `bind` says.
    pub fn listen_address(&self) -> SocketAddr {
        let address = self.loopback_bind().unwrap_or(Ipv4Addr::LOCALHOST.into());
        SocketAddr::new(address, self.port.unwrap_or(DEFAULT_PORT))
    }

    /// The `bind` that asks for more than loopback, if there is one.
    pub fn ignored_bind(&self) -> Option<&str> {
        self.bind.as_deref().filter(|_| self.loopback_bind().is_none())
    }

    /// The folder whose children are the machine's repositories.
    pub fn repos_root(&self) -> PathBuf {
        self.repos_root.as_ref().map_or_else(|| home().join("repos"), |root| root.0.clone())
    }

    /// The folders that hold the owner's checkouts.
    pub fn checkout_folders(&self) -> Vec<PathBuf> {
        let registered = self.repos.values().map(|path| path.0.clone());
        registered.chain([self.repos_root(), self.worktrees_dir()]).collect()
    }

    /// Where jobs' worktrees go. It is not in the state folder, which `uninstall` may remove.
    pub fn worktrees_dir(&self) -> PathBuf {
        let default = || self.repos_root().join(".ac-worktrees");
        self.worktrees_dir.as_ref().map_or_else(default, |dir| dir.0.clone())
    }

    /// The folder of Claude Code's transcripts.
    pub fn claude_projects_dir(&self) -> PathBuf {
        let default = || home().join(".claude").join("projects");
        self.claude_projects_dir.as_ref().map_or_else(default, |dir| dir.0.clone())
    }

    /// The folder that reports are mirrored to, if this machine has one.
    pub fn publish_dir(&self) -> Option<PathBuf> {
        let default = || default_publish_dir(Platform::current(), platform::folder_variable);
        self.publish_dir.as_ref().map(|dir| dir.0.clone()).or_else(default)
    }

    /// The variables that override the daemon's own for a job that starts now.
    pub fn job_environment(&self) -> Variables {
        ac_os::environment::login().into_iter().chain(self.env.clone()).collect()
    }

    /// Lets the `AC_AGENT_*` variables override the file.
    pub(super) fn apply_environment(&mut self) -> Result<(), ConfigError> {
        for (name, setting) in [
            ("AC_AGENT_REPOS_ROOT", &mut self.repos_root),
            ("AC_AGENT_CLAUDE_PROJECTS_DIR", &mut self.claude_projects_dir),
            ("AC_AGENT_PUBLISH_DIR", &mut self.publish_dir),
        ] {
            if let Some(path) = path_variable(name)? {
                *setting = Some(AbsolutePath(path));
            }
        }
        let port = std::env::var("AC_AGENT_PORT").unwrap_or_default();
        if !port.trim().is_empty() {
            self.port = Some(port.trim().parse().map_err(|_| ConfigError::Port(port))?);
        }
        Ok(())
    }

    fn loopback_bind(&self) -> Option<IpAddr> {
        match self.bind.as_deref()?.trim().trim_matches(['[', ']']) {
            name if name.eq_ignore_ascii_case("localhost") => Some(Ipv4Addr::LOCALHOST.into()),
            address => address.parse().ok().filter(IpAddr::is_loopback),
        }
    }

    /// The checkouts that were registered by name.
    pub fn registered_repos(&self) -> impl Iterator<Item = (&String, &PathBuf)> {
        self.repos.iter().map(|(name, path)| (name, &path.0))
    }
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            max_running: const { NonZeroUsize::new(10).unwrap() },
            max_queued: 128,
            max_per_plugin: None,
            max_scheduled: const { NonZeroUsize::new(4).unwrap() },
            max_starting: const { NonZeroUsize::new(4).unwrap() },
            start_gap: Duration::from_millis(500),
            startup_timeout: Duration::from_secs(120),
            first_output_timeout: Duration::from_secs(300),
            approval_timeout: 8 * HOUR,
            probe_runtimes: true,
            default_timeout: 24 * HOUR,
            cancel_grace: Duration::from_secs(10),
            max_unacknowledged: ByteSize::mib(256),
            keep_output: ByteSize::mib(32),
            keep_awake: true,
            login_environment: true,
        }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            job_age: 7 * DAY,
            max_jobs: 1000,
            max_disk: ByteSize::gib(2),
            max_cache: ByteSize::gib(10),
            receipt_age: 30 * DAY,
            max_receipts: 100_000,
            worktree_age: 7 * DAY,
        }
    }
}

impl Default for LinkSettings {
    fn default() -> Self {
        Self {
            // Well inside the minute after which proxies commonly drop an idle connection.
            heartbeat: Duration::from_secs(15),
            max_backoff: Duration::from_secs(30),
            codec: Codec::default(),
        }
    }
}

fn default_publish_dir(
    platform: Platform,
    variable: impl Fn(&str) -> Option<PathBuf>,
) -> Option<PathBuf> {
    let onedrive = variable("OneDrive").or_else(|| variable("OneDriveConsumer"))?;
    (platform == Platform::Windows).then(|| onedrive.join("Claude-Artifacts"))
}

/// Parses `[env]`. Integers and booleans become text, since few people quote them.
pub(super) fn variables<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Variables, D::Error> {
    let variable = |(name, value): (String, Value)| {
        let value = match value {
            Value::String(text) => text,
            Value::Bool(flag) => flag.to_string(),
            Value::Number(number) if !number.is_f64() => number.to_string(),
            _ => return Err(D::Error::custom(format!("put the value of {name:?} in quotes"))),
        };
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(D::Error::custom(format!("{name:?} cannot be an environment variable")));
        }
        Ok((name, value))
    };
    BTreeMap::deserialize(deserializer)?.into_iter().map(variable).collect()
}

fn codec<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Codec, D::Error> {
    let name = String::deserialize(deserializer)?;
    Codec::from_subprotocol(&format!("ac.v1.{}", name.trim().to_ascii_lowercase()))
        .ok_or_else(|| D::Error::custom(format!("{name:?} is not \"msgpack\" or \"json\"")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_windows_publishes_to_onedrive_by_default() {
        let default = |platform, set: &[&str]| {
            default_publish_dir(platform, |name| set.contains(&name).then(|| name.into()))
        };
        let within = |folder: &str| Some(PathBuf::from(folder).join("Claude-Artifacts"));
        let both = ["OneDriveConsumer", "OneDrive"];
        assert_eq!(default(Platform::Windows, &both), within("OneDrive"));
        assert_eq!(default(Platform::Windows, &both[..1]), within("OneDriveConsumer"));
        assert_eq!(default(Platform::Windows, &[]), None);
        assert_eq!(default(Platform::Linux, &both), None);
    }
}
