//! `[policy]`: the machine's own rules about what callers may do.

use std::{
    collections::BTreeMap,
    fmt,
    num::{NonZeroU16, NonZeroU32},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use ac_protocol::{
    ErrorCode, Fault, inputs::repo_url_matches, job::Permission, resources::ResourceLimits,
};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, PublicKey};

use crate::{
    HostPattern,
    ports::PortRange,
    values::{AbsolutePath, Parsed, home, optional_duration},
};

/// The capability to run any program.
pub const EXEC_COMMAND: &str = "agent.exec.command";

/// The capability to run Claude Code.
pub const EXEC_CLAUDE: &str = "agent.exec.claude";

/// The capability to run lines of shell, and to see and signal processes.
pub const TOOLS_SHELL: &str = "agent.tools.shell";

/// Outlasts a meeting or a lunch, and not a night.
const DEFAULT_MAX_IDLE: Duration = Duration::from_secs(4 * 3600);

/// The capabilities that are allowed by default: the legacy verbs and the runtimes.
const DEFAULT_CAPABILITIES: [&str; 15] = [
    "agent.desktop.open",
    "agent.exec.claude",
    "agent.exec.codex",
    "agent.exec.gemini",
    "agent.exec.gh",
    "agent.exec.hermes",
    "agent.exec.kimi",
    "agent.exec.opencode",
    "agent.git.pull",
    "agent.git.read",
    "agent.publish.mirror",
    "agent.scan.context-pressure",
    "agent.scan.memory-footprint",
    "agent.scan.subagent-cost",
    "agent.scan.toolchain-inventory",
];

/// Where programs usually keep credentials, below the home folder.
const DEFAULT_HIDDEN: [&str; 42] = [
    ".aws",
    ".azure",
    ".bash_history",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/BraveSoftware",
    ".config/chromium",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/google-chrome",
    ".config/op",
    ".config/opencode",
    ".docker",
    ".gemini",
    ".git-credentials",
    ".gnupg",
    ".hermes/.env",
    ".hermes/auth.json",
    ".hermes/config.yaml",
    ".hermes/hermes-agent/.env",
    ".hermes/sessions",
    ".hermes/state.db",
    ".kimi",
    ".kimi-code",
    ".kube",
    ".local/share/keyrings",
    ".local/share/opencode",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".zsh_history",
    "Library/Application Support/Google/Chrome",
    "Library/Cookies",
    "Library/Keychains",
];

/// The owner's limits on what any caller may do.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    allow: Vec<Parsed<Capability>>,
    deny: Vec<Parsed<Capability>>,
    max_permission: Option<Parsed<Permission>>,
    /// No request may change anything, and every job is `read_only`.
    pub read_only: bool,
    repos: Option<Vec<String>>,
    /// The patterns of the URLs that a job may be cloned from.
    pub repo_urls: Vec<String>,
    trusted_repos: Vec<String>,
    /// The owner's MCP servers and connectors that a coding job below `full_access` may use.
    pub mcp_servers: Vec<String>,
    paths: Option<Vec<AbsolutePath>>,
    readable: Vec<AbsolutePath>,
    writable: Vec<AbsolutePath>,
    hidden: Vec<AbsolutePath>,
    network: Option<bool>,
    /// The only public hosts that a job may reach, if the owner has named any.
    pub hosts: Option<Vec<HostPattern>>,
    /// The loopback and private hosts that a job may reach.
    pub local_network: Vec<HostPattern>,
    forward_ports: Vec<PortRange>,
    unconfined: Option<Parsed<Unconfined>>,
    #[serde(deserialize_with = "optional_duration")]
    max_idle: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    max_timeout: Option<Duration>,
    #[serde(deserialize_with = "crate::ceilings::memory")]
    max_memory: Option<u64>,
    #[serde(rename = "max_cpus", deserialize_with = "crate::ceilings::cpus")]
    max_millicpus: Option<u64>,
    #[serde(deserialize_with = "crate::ceilings::processes")]
    max_processes: Option<u64>,
    max_prompt: Option<ByteSize>,
    pub max_requests_per_minute: Option<NonZeroU32>,
    trusted_keys: Vec<Parsed<TrustedKey>>,
    /// The names of the variables that a caller may set.
    pub(super) variables: Option<Vec<String>>,
    /// A console may move this machine to an older release.
    pub allow_downgrade: bool,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
    /// The file has since gained a mistyped or misplaced key, which may be a restriction.
    #[serde(skip)]
    pub(super) mistyped: bool,
    /// The capabilities of the runtimes under `[runtimes]`, which are allowed like the built-in ones.
    #[serde(skip)]
    pub(super) runtimes: Vec<String>,
}

/// A capability's name, in lower case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Capability(pub String);

/// What happens to a job below `full_access` on a machine that has no sandbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Unconfined {
    Allow,
    #[default]
    Approve,
    Refuse,
}

/// How one job's permission is enforced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Confinement {
    /// The job has `full_access`, so there is nothing to enforce.
    Off,
    Sandbox,
    /// There is no sandbox, and the policy lets the job run without one.
    Waived,
    /// There is no sandbox, and the job runs only after the owner approves it.
    Approval,
}

#[derive(Debug, Clone)]
struct TrustedKey(PublicKey);

/// The capability for one group of the toolbox.
pub fn tools_capability(group: &str) -> String {
    format!("agent.tools.{group}")
}

impl Policy {
    /// Refuses a capability that the owner has not allowed.
    pub fn check(&self, capability: &str) -> Result<(), Fault> {
        if self.mistyped {
            let message = "this machine takes no new work until its owner corrects its agent.toml; \
                           `ac-agent status` there shows the mistake";
            return Err(Fault::new(ErrorCode::Policy, message));
        }
        // An unknown key may be a restriction, mistyped or from a newer version, so fail closed.
        if let Some(key) = self.unknown_key() {
            let message = format!(
                "this machine takes no new work: its agent.toml has the unknown key `{key}` \
                 under [policy], which its owner must correct or remove"
            );
            return Err(Fault::new(ErrorCode::Policy, message).with("key", key));
        }
        if self.capabilities().any(|allowed| allowed == capability) {
            return Ok(());
        }
        let message = format!(
            "this machine's policy does not allow {capability}; its owner can run `ac-agent policy allow {capability}`"
        );
        Err(Fault::new(ErrorCode::Policy, message).with("capability", capability))
    }

    /// The highest permission that a job may have.
    pub fn max_permission(&self) -> Permission {
        if self.read_only {
            return Permission::ReadOnly;
        }
        self.max_permission.as_ref().map_or(Permission::WorkspaceWrite, |permission| permission.0)
    }

    /// Decides how a job's permission would be enforced, or refuses the job. `can_wait` says
    /// whether it may wait for the owner's approval.
    pub fn confinement(
        &self,
        permission: Permission,
        can_wait: bool,
    ) -> Result<Confinement, Fault> {
        if permission == Permission::FullAccess {
            return Ok(Confinement::Off);
        }
        let Err(reason) = ac_os::confine::available() else { return Ok(Confinement::Sandbox) };
        match self.unconfined().unwrap_or_default() {
            Unconfined::Allow if !self.read_only => Ok(Confinement::Waived),
            Unconfined::Allow | Unconfined::Approve if can_wait => Ok(Confinement::Approval),
            _ => {
                let message = format!(
                    "this machine cannot hold a job to {permission} ({reason}), so it was not run; \
                     its owner can run `ac-agent policy set unconfined allow`"
                );
                Err(Fault::new(ErrorCode::Unenforceable, message)
                    .with("permission", permission.as_str()))
            }
        }
    }

    /// The `unconfined` setting, if the owner has set it.
    pub fn unconfined(&self) -> Option<Unconfined> {
        self.unconfined.as_ref().map(|choice| choice.0)
    }

    pub fn allows_repo(&self, name: &str) -> bool {
        self.repos
            .as_ref()
            .is_none_or(|names| names.iter().any(|it| it == name || it.trim() == name))
    }

    /// Refuses a URL that jobs may not be cloned from.
    pub fn check_repo_url(&self, url: &str) -> Result<(), Fault> {
        if self.repo_urls.iter().any(|pattern| repo_url_matches(pattern, url)) {
            return Ok(());
        }
        let message = format!(
            "this machine's policy does not allow cloning {url}; its owner can run `ac-agent policy set repo_urls --add {url}`"
        );
        Err(Fault::new(ErrorCode::Policy, message))
    }

    /// Whether a coding runtime may run the hooks that a repository's own settings name.
    pub fn trusts_repo(&self, name: &str) -> bool {
        self.trusted_repos.iter().any(|it| it == name || it.trim() == name)
    }

    /// The only paths that the toolbox may reach, if the owner has set them.
    pub fn paths(&self) -> Option<Vec<PathBuf>> {
        self.paths.as_ref().map(|paths| paths.iter().map(|path| path.0.clone()).collect())
    }

    pub fn writable(&self) -> Vec<PathBuf> {
        self.writable.iter().map(|path| path.0.clone()).collect()
    }

    pub fn readable(&self) -> Vec<PathBuf> {
        self.readable.iter().map(|path| path.0.clone()).collect()
    }

    /// The usual places of credentials, and the owner's additions.
    pub fn hidden(&self) -> Vec<PathBuf> {
        let home = home();
        let mut hidden = Vec::from(DEFAULT_HIDDEN.map(|path| home.join(path)));
        for AbsolutePath(path) in &self.hidden {
            if !hidden.contains(path) {
                hidden.push(path.clone());
            }
        }
        hidden
    }

    /// Whether the owner has named one of the [`hidden`](Self::hidden) paths. Any other is hidden
    /// only by default, so naming it as readable opens it.
    pub fn names_as_hidden(&self, path: &Path) -> bool {
        self.hidden.iter().any(|it| it.0 == path)
    }

    /// Whether a `workspace_write` job may use the network.
    pub fn network(&self) -> bool {
        self.network.unwrap_or(true)
    }

    /// Refuses a port that the owner has not named for forwarding.
    pub fn check_forward_port(&self, port: NonZeroU16) -> Result<(), Fault> {
        if self.forward_ports.iter().any(|range| range.0.contains(&port)) {
            return Ok(());
        }
        let message = format!(
            "this machine's policy does not allow forwarding port {port}; its owner can run `ac-agent policy set forward_ports --add {port}`"
        );
        Err(Fault::new(ErrorCode::Policy, message))
    }

    /// How long a terminal may be unused, or a job's input be without its client.
    pub fn max_idle(&self) -> Duration {
        self.max_idle.unwrap_or(DEFAULT_MAX_IDLE)
    }

    pub fn lower_timeout(&self, timeout: Duration) -> Duration {
        self.max_timeout.map_or(timeout, |max_permission| timeout.min(max_permission))
    }

    /// The most that one job may use, which are also the limits of a job that names none.
    pub fn ceilings(&self) -> ResourceLimits {
        ResourceLimits::new(self.max_memory, self.max_millicpus, self.max_processes)
    }

    pub fn check_prompt(&self, prompt: &str) -> Result<(), Fault> {
        match self.max_prompt.filter(|limit| prompt.len() as u64 > limit.as_u64()) {
            Some(limit) => Err(Fault::new(
                ErrorCode::TooLarge,
                format!("this machine takes prompts of at most {limit}"),
            )),
            None => Ok(()),
        }
    }

    pub fn trusted_keys(&self) -> impl Iterator<Item = &PublicKey> {
        self.trusted_keys.iter().map(|key| &key.0.0)
    }

    pub fn trusts_key(&self, fingerprint: &str) -> bool {
        self.trusted_keys().any(|key| key.fingerprint(HashAlg::Sha256).to_string() == fingerprint)
    }

    pub fn needs_signatures(&self) -> bool {
        !self.trusted_keys.is_empty()
    }

    pub fn unknown_key(&self) -> Option<&str> {
        self.unknown.keys().next().map(String::as_str)
    }

    /// Every rule's effective value, under its key.
    pub fn summary(&self) -> Value {
        let mut capabilities: Vec<_> = self.capabilities().collect();
        capabilities.sort_unstable();
        capabilities.dedup();
        let keys = self.trusted_keys().map(|key| key.fingerprint(HashAlg::Sha256).to_string());
        let shown = |paths: Vec<PathBuf>| {
            paths.iter().map(|it| it.display().to_string()).collect::<Value>()
        };
        json!({
            "capabilities": capabilities,
            "max_permission": self.max_permission(),
            "read_only": self.read_only,
            "repos": self.repos,
            "repo_urls": self.repo_urls,
            "trusted_repos": self.trusted_repos,
            "mcp_servers": self.mcp_servers,
            "variables": self.variables(),
            "paths": self.paths().map(shown),
            "readable": shown(self.readable()),
            "writable": shown(self.writable()),
            "hidden": shown(self.hidden()),
            "network": self.network(),
            "hosts": self.hosts,
            "local_network": self.local_network,
            "forward_ports": self.forward_ports.iter().map(ToString::to_string).collect::<Value>(),
            "unconfined": self.unconfined().unwrap_or_default().to_string(),
            "max_timeout": self.max_timeout.map(|it| humantime::format_duration(it).to_string()),
            "max_idle": humantime::format_duration(self.max_idle()).to_string(),
            "max_memory": self.max_memory,
            "max_cpus": self.ceilings().cpus(),
            "max_processes": self.max_processes,
            "max_prompt": self.max_prompt.map(|it| it.as_u64()),
            "max_requests_per_minute": self.max_requests_per_minute,
            "trusted_keys": keys.collect::<Value>(),
            "allow_downgrade": self.allow_downgrade,
        })
    }

    fn capabilities(&self) -> impl Iterator<Item = &str> {
        let allowed = self.allow.iter().map(|entry| entry.0.0.as_str());
        let is_denied = |name: &str| self.deny.iter().any(|entry| entry.0.0 == name);
        let runtimes = self.runtimes.iter().map(String::as_str);
        DEFAULT_CAPABILITIES
            .into_iter()
            .chain(runtimes)
            .chain(allowed)
            .filter(move |name| !is_denied(name))
    }
}

impl Confinement {
    /// The value of a job's `sandbox` field.
    pub fn name(self) -> Option<String> {
        match self {
            Self::Off => None,
            Self::Sandbox => ac_os::confine::available().ok().map(|it| it.name().into()),
            Self::Waived | Self::Approval => Some("none".into()),
        }
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        // A pattern such as `agent.*` in `deny` would otherwise deny nothing, silently.
        if !name.starts_with("agent.") || name.parse::<ac_protocol::Id>().is_err() {
            return Err(format!(
                "{text:?} is not the full name of a capability, such as {EXEC_COMMAND}"
            ));
        }
        Ok(Self(name))
    }
}

impl FromStr for Unconfined {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_it = |choice: &Self| choice.to_string().eq_ignore_ascii_case(text.trim());
        let found = [Self::Allow, Self::Approve, Self::Refuse].into_iter().find(is_it);
        found.ok_or_else(|| format!("{text:?} is not allow, approve or refuse"))
    }
}

impl fmt::Display for Unconfined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::Approve => "approve",
            Self::Refuse => "refuse",
        })
    }
}

impl FromStr for TrustedKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = PublicKey::from_openssh(text.trim_start_matches('\u{feff}').trim())
            .map_err(|_| "expected an SSH public key, as the one line of a .pub file")?;
        match key.algorithm() {
            Algorithm::Ed25519
            | Algorithm::SkEd25519
            | Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 }
            | Algorithm::SkEcdsaSha2NistP256 => Ok(Self(key)),
            _ => Err("only Ed25519 and P-256 keys can sign; make one with `ssh-keygen -t ed25519`"),
        }
    }
}
