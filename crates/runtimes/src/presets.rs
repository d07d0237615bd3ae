//! The built-in runtimes: how to start each, and which files and variables it needs.

use std::time::Duration;

use crate::{
    protocols::Protocol,
    transcripts::{Transcripts, tables},
};

pub struct Preset {
    pub name: &'static str,
    pub protocol: Protocol,
    /// The program's arguments, unless the owner gives a command.
    pub args: Option<&'static [&'static str]>,
    /// What the owner runs to log it in.
    pub login: &'static str,
    /// The arguments that open a session in a terminal. The session's id follows them.
    pub resume: &'static [&'static str],
    /// The provider of a login that names none.
    pub provider: &'static str,
    /// The instruction files that it reads by itself, whatever it is told of a repository's settings.
    pub reads: &'static [&'static str],
    /// The secret variables that it keeps when confined, as placeholders.
    pub variables: &'static [&'static str],
    pub dirs: &'static [RuntimeDir],
    /// How long it will wait for an approval.
    pub max_approval_wait: Duration,
}

/// A runtime's own folder. A confined runtime gets a new one, which has only what is listed here.
/// Each list is of words.
pub struct RuntimeDir {
    /// The folder is `$variable/below` or, if the variable is unset, `~/default/below`.
    pub variable: &'static str,
    pub default: &'static str,
    pub below: &'static str,
    /// These are copied, with placeholders for their secrets.
    pub settings: &'static str,
    pub logins: &'static [Login],
    /// These are copied as they are.
    pub copied: &'static str,
    /// The job reads the owner's own, as it does the instructions and scripts at the top.
    pub shown: &'static str,
    pub transcripts: Option<Transcripts>,
}

/// A file of keys and tokens, which is copied as the settings are.
pub struct Login {
    pub file: &'static str,
    /// What the runtime holds for the whole of a refresh, and what it holds only while it saves.
    pub refresh_locks: &'static [LockName],
    pub save_locks: &'static [LockName],
}

pub enum LockName {
    File(&'static str),
    /// With the seconds after which it is stale.
    Folder(&'static str, u64),
    /// The same, beside the runtime's folder and named after it.
    Beside(u64),
}

const PROVIDER_KEYS: &[&str] = &["*_API_KEY"];
const EMPTY_DIR: RuntimeDir = RuntimeDir {
    variable: "",
    default: "",
    below: "",
    settings: "",
    logins: &[],
    copied: "",
    shown: "",
    transcripts: None,
};

/// For an ACP runtime that is defined only in `agent.toml`.
pub const ANY_ACP: Preset = Preset {
    name: "",
    protocol: Protocol::Acp,
    args: None,
    login: "",
    resume: &[],
    provider: "",
    reads: &[],
    variables: PROVIDER_KEYS,
    dirs: &[],
    max_approval_wait: Duration::MAX,
};

pub static PRESETS: [Preset; 6] = [
    Preset {
        name: "claude",
        protocol: Protocol::Claude,
        args: Some(&[]),
        login: "claude auth login",
        resume: &["--resume"],
        provider: "anthropic",
        reads: &["CLAUDE.md"],
        variables: &["ANTHROPIC_*", "CLAUDE_*"],
        dirs: &[RuntimeDir {
            variable: "CLAUDE_CONFIG_DIR",
            default: ".claude",
            settings: ".claude.json remote-settings.json settings.json",
            logins: &[Login {
                file: ".credentials.json",
                refresh_locks: &[LockName::Folder(".oauth_refresh.lock", 60), LockName::Beside(60)],
                save_locks: &[LockName::Folder(".storage-write.lock", 15)],
            }],
            copied: "policy-limits.json",
            shown: "agents bin commands hooks local output-styles plugins/cache \
                plugins/installed_plugins.json plugins/known_marketplaces.json plugins/marketplaces \
                rules scripts skills",
            transcripts: Some(Transcripts::Claude),
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "codex",
        protocol: Protocol::Codex,
        args: Some(&["app-server"]),
        login: "codex login",
        // A job's session has Codex's own sandbox turned off, and would be resumed so.
        resume: &["resume", "--sandbox=workspace-write", "--ask-for-approval=on-request"],
        provider: "openai",
        variables: &["*_API_KEY", "CODEX_*"],
        dirs: &[RuntimeDir {
            variable: "CODEX_HOME",
            default: ".codex",
            settings: "config.toml hooks.json",
            logins: &[
                Login {
                    file: "auth.json",
                    refresh_locks: &[],
                    save_locks: &[LockName::File("auth.lock"), LockName::File("auth.json.lock")],
                },
                unlocked(".credentials.json"),
            ],
            copied: "installation_id models_cache.json",
            shown: "agents bin hooks packages plugins/cache prompts rules scripts skills",
            transcripts: Some(Transcripts::Codex),
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "gemini",
        protocol: Protocol::Gemini,
        args: Some(&["--acp"]),
        login: "gemini",
        resume: &["--resume"],
        provider: "google",
        dirs: &[RuntimeDir {
            variable: "GEMINI_CLI_HOME",
            below: ".gemini",
            settings: ".env settings.json",
            logins: &[unlocked("oauth_creds.json"), unlocked("mcp-oauth-tokens.json")],
            copied: "google_accounts.json installation_id",
            shown: "agents commands hooks policies skills",
            transcripts: Some(Transcripts::Gemini),
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "hermes",
        protocol: Protocol::Hermes,
        args: Some(&["acp"]),
        login: "hermes model",
        resume: &["--resume"],
        // After a minute without an answer, it silently assumes a denial.
        max_approval_wait: Duration::from_secs(58),
        reads: &["AGENTS.md"],
        dirs: &[RuntimeDir {
            variable: "HERMES_HOME",
            default: ".hermes",
            settings: ".env config.yaml",
            logins: &[Login {
                file: "auth.json",
                refresh_locks: &[LockName::File("auth.lock")],
                save_locks: &[],
            }],
            shown: "bin hermes-agent hooks memories node plugins skills",
            transcripts: Some(Transcripts::Database(&tables::HERMES)),
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "kimi",
        args: Some(&["acp"]),
        login: "kimi login",
        resume: &["--session"],
        provider: "kimi",
        reads: &["AGENTS.md"],
        dirs: &[RuntimeDir {
            variable: "KIMI_CODE_HOME",
            default: ".kimi-code",
            settings: "config.toml mcp.json",
            logins: &[Login {
                file: "credentials/kimi-code.json",
                refresh_locks: &[LockName::Folder("oauth/kimi-code.lock", 5)],
                save_locks: &[],
            }],
            copied: "device_id region",
            shown: "agents bin hooks skills",
            transcripts: Some(Transcripts::Kimi),
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "opencode",
        protocol: Protocol::OpenCode,
        args: Some(&["serve"]),
        login: "opencode auth login",
        resume: &["--session"],
        variables: &["*_API_KEY", "OPENCODE_*"],
        dirs: &[
            RuntimeDir {
                variable: "XDG_DATA_HOME",
                default: ".local/share",
                below: "opencode",
                logins: &[unlocked("auth.json"), unlocked("mcp-auth.json")],
                transcripts: Some(Transcripts::Database(&tables::OPENCODE)),
                ..EMPTY_DIR
            },
            RuntimeDir {
                variable: "XDG_STATE_HOME",
                default: ".local/state",
                below: "opencode",
                copied: "model.json",
                ..EMPTY_DIR
            },
            RuntimeDir {
                variable: "XDG_CONFIG_HOME",
                default: ".config",
                below: "opencode",
                settings: "config.json opencode.json opencode.jsonc",
                copied: "package-lock.json package.json",
                shown: "agent agents command commands node_modules plugin plugins prompts skill \
                    skills tool tools",
                ..EMPTY_DIR
            },
        ],
        ..ANY_ACP
    },
];

const fn unlocked(file: &'static str) -> Login {
    Login { file, refresh_locks: &[], save_locks: &[] }
}

pub fn named(name: &str) -> &'static Preset {
    PRESETS.iter().find(|preset| preset.name == name).unwrap_or(&ANY_ACP)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_settings_know_the_same_runtimes() {
        assert_eq!(super::PRESETS.each_ref().map(|it| it.name), ac_config::BUILT_IN_RUNTIMES);
    }
}
