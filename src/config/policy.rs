use std::collections::BTreeMap;

use ac_protocol::{ErrorCode, Fault, job::Permission};
use serde::{Deserialize, de::IgnoredAny};

use super::settings::Parsed;

/// The capability to run any program.
pub const EXEC_COMMAND: &str = "agent.exec.command";

/// The capability to run Claude Code.
pub const EXEC_CLAUDE: &str = "agent.exec.claude";

/// What a machine allows before its owner has said anything: the legacy verbs and the runtimes.
const DEFAULT_CAPABILITIES: [&str; 16] = [
    "agent.desktop.open",
    "agent.exec.claude",
    "agent.exec.codex",
    "agent.exec.deepseek-harness",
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

/// `[policy]`: the owner's ceiling on what any console may do.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    allow: Vec<Parsed<Capability>>,
    deny: Vec<Parsed<Capability>>,
    max_permission: Option<Parsed<Permission>>,
    /// A console may move this machine to an older release.
    pub allow_downgrade: bool,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
    /// The file has been changed since, perhaps to restrict something, and cannot be read.
    #[serde(skip)]
    pub(super) unreadable: bool,
}

/// A capability's name, in lower case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Capability(pub String);

impl Policy {
    /// Refuses a capability that the owner has not allowed.
    pub fn check(&self, capability: &str) -> Result<(), Fault> {
        if self.unreadable {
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
        let listed = |list: &[Parsed<Capability>]| list.iter().any(|entry| entry.0.0 == capability);
        let remedy = if listed(&self.deny) {
            "remove it from `deny`"
        } else if listed(&self.allow) || DEFAULT_CAPABILITIES.contains(&capability) {
            return Ok(());
        } else {
            "add it to `allow`"
        };
        let message = format!(
            "this machine's policy does not allow {capability}; \
             its owner can {remedy} under [policy] in agent.toml"
        );
        Err(Fault::new(ErrorCode::Policy, message).with("capability", capability))
    }

    /// The most that a job may be permitted.
    pub fn ceiling(&self) -> Permission {
        self.max_permission.as_ref().map_or(Permission::WorkspaceWrite, |permission| permission.0)
    }

    /// The ceiling on `exec.claude`, which for the REST pairing is none until the owner sets one.
    pub fn claude_ceiling(&self, rest_pairing: bool) -> Permission {
        if rest_pairing && self.max_permission.is_none() {
            Permission::FullAccess
        } else {
            self.ceiling()
        }
    }

    /// The permission that a command gets, if this machine can run it so.
    pub fn permit_command(&self, asked: Option<Permission>) -> Result<Permission, Fault> {
        self.check(EXEC_COMMAND)?;
        let permission = asked.unwrap_or(Permission::FullAccess).min(self.ceiling());
        if permission == Permission::FullAccess {
            return Ok(permission);
        }
        let remedy = if self.ceiling() == Permission::FullAccess {
            "ask for full_access"
        } else {
            "the machine's owner can set max_permission = \"full_access\" under [policy] in agent.toml"
        };
        let message = format!(
            "this agent has no sandbox to hold a command to {permission}, so it was not run; {remedy}"
        );
        Err(Fault::new(ErrorCode::Unenforceable, message).with("permission", permission.as_str()))
    }

    pub fn unknown_key(&self) -> Option<&str> {
        self.unknown.keys().next().map(String::as_str)
    }
}

impl std::str::FromStr for Capability {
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
