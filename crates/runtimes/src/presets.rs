//! The built-in runtimes: how to start each, and which files and variables it needs.

use std::time::Duration;

use crate::protocols::Protocol;

pub struct Preset {
    pub name: &'static str,
    pub protocol: Protocol,
    /// The program's arguments, unless the owner gives a command.
    pub args: Option<&'static [&'static str]>,
    /// What the owner runs to log it in.
    pub login: &'static str,
    /// The instruction files that it reads by itself, whatever it is told of a repository's settings.
    pub reads: &'static [&'static str],
    /// The secret variables that it keeps when confined.
    pub variables: &'static [&'static str],
    pub dirs: &'static [RuntimeDir],
    /// How long it will wait for an approval.
    pub max_approval_wait: Duration,
    /// When it is confined, this variable points it to a persistent folder separate from the
    /// owner's.
    pub own_data: Option<&'static str>,
}

/// A runtime's own folder. A confined runtime may read it, but write only what is listed.
/// That never includes its settings, which name programs that the owner's next session would run.
pub struct RuntimeDir {
    /// The folder is `$variable/below` or, if the variable is unset, `~/default/below`.
    pub variable: &'static str,
    pub default: &'static str,
    pub below: &'static str,
    pub folders: &'static [&'static str],
    pub files: &'static [&'static str],
    /// SQLite databases, each with its `-wal` and `-shm` files.
    pub databases: &'static [&'static str],
    /// A file that shows that the runtime has initialised this folder, which it cannot do while
    /// confined.
    pub initialized_marker: Option<&'static str>,
    /// The keys and tokens in these are masked.
    pub logins: &'static [&'static str],
    /// The settings that can name its model's server.
    pub settings: &'static [&'static str],
    /// What it keeps about the owner's other projects. A confined runtime cannot read these.
    pub private: &'static [&'static str],
}

const PROVIDER_KEYS: &[&str] = &["*_API_KEY"];
const EMPTY_DIR: RuntimeDir = RuntimeDir {
    variable: "",
    default: "",
    below: "",
    folders: &[],
    files: &[],
    databases: &[],
    initialized_marker: None,
    logins: &[],
    settings: &[],
    private: &[],
};

/// For an ACP runtime that is defined only in `agent.toml`.
pub const ANY_ACP: Preset = Preset {
    name: "",
    protocol: Protocol::Acp,
    args: None,
    login: "",
    reads: &[],
    variables: PROVIDER_KEYS,
    dirs: &[],
    max_approval_wait: Duration::MAX,
    own_data: None,
};

pub static PRESETS: [Preset; 7] = [
    Preset {
        name: "claude",
        protocol: Protocol::Claude,
        args: Some(&[]),
        login: "claude auth login",
        reads: &["CLAUDE.md"],
        variables: &["ANTHROPIC_*", "CLAUDE_*"],
        dirs: &[RuntimeDir {
            variable: "CLAUDE_CONFIG_DIR",
            default: ".claude",
            folders: &["plans", "tasks", "todos"],
            files: &[".credentials.json"],
            logins: &[".credentials.json"],
            settings: &["settings.json"],
            private: &[
                "backups",
                "debug",
                "file-history",
                "history.jsonl",
                "ide",
                "paste-cache",
                "projects",
                "session-env",
                "shell-snapshots",
            ],
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "codex",
        protocol: Protocol::Codex,
        args: Some(&["app-server"]),
        login: "codex login",
        variables: &["*_API_KEY", "CODEX_*"],
        dirs: &[RuntimeDir {
            variable: "CODEX_HOME",
            default: ".codex",
            folders: &["log", "sessions", "thread-writer-locks", "tmp"],
            files: &["auth.json", "installation_id", "models_cache.json", "session_index.jsonl"],
            initialized_marker: Some("installation_id"),
            logins: &["auth.json", "config.toml"],
            settings: &["config.toml"],
            private: &["archived_sessions", "history.jsonl", "shell_snapshots"],
            ..EMPTY_DIR
        }],
        own_data: Some("CODEX_SQLITE_HOME"),
        ..ANY_ACP
    },
    Preset { name: "deepseek-harness", protocol: Protocol::DeepseekHarness, ..ANY_ACP },
    Preset {
        name: "gemini",
        args: Some(&["--acp"]),
        login: "gemini",
        dirs: &[RuntimeDir {
            variable: "GEMINI_CLI_HOME",
            below: ".gemini",
            folders: &["history", "tmp"],
            files: &[
                "google_accounts.json",
                "installation_id",
                "oauth_creds.json",
                "projects.json",
            ],
            logins: &[".env", "oauth_creds.json"],
            settings: &[".env"],
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "hermes",
        protocol: Protocol::Hermes,
        args: Some(&["acp"]),
        login: "hermes model",
        // After a minute without an answer, it silently assumes a denial.
        max_approval_wait: Duration::from_secs(58),
        reads: &["AGENTS.md"],
        dirs: &[RuntimeDir {
            variable: "HERMES_HOME",
            default: ".hermes",
            folders: &[
                "audio_cache",
                "cache",
                "image_cache",
                "logs",
                "memories",
                "sandboxes",
                "sessions",
            ],
            files: &["auth.json", "auth.lock"],
            databases: &["state.db", "verification_evidence.db"],
            initialized_marker: Some("SOUL.md"),
            logins: &[".env", "auth.json", "config.yaml"],
            settings: &[".env", "config.yaml"],
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "kimi",
        args: Some(&["acp"]),
        login: "kimi login",
        reads: &["AGENTS.md"],
        dirs: &[RuntimeDir {
            variable: "KIMI_SHARE_DIR",
            default: ".kimi",
            folders: &["credentials", "logs", "sessions", "user-history"],
            files: &["kimi.json"],
            logins: &["config.toml", "credentials/kimi-code.json"],
            settings: &["config.toml"],
            ..EMPTY_DIR
        }],
        ..ANY_ACP
    },
    Preset {
        name: "opencode",
        protocol: Protocol::OpenCode,
        args: Some(&["serve"]),
        login: "opencode auth login",
        variables: &["*_API_KEY", "OPENCODE_*"],
        dirs: &[
            RuntimeDir {
                variable: "XDG_DATA_HOME",
                default: ".local/share",
                below: "opencode",
                folders: &["log", "repos", "storage", "tool-output"],
                files: &["auth.json"],
                databases: &["opencode.db"],
                logins: &["auth.json"],
                ..EMPTY_DIR
            },
            RuntimeDir {
                variable: "XDG_STATE_HOME",
                default: ".local/state",
                below: "opencode",
                folders: &["locks"],
                ..EMPTY_DIR
            },
            RuntimeDir {
                variable: "XDG_CONFIG_HOME",
                default: ".config",
                below: "opencode",
                logins: &["opencode.json", "opencode.jsonc"],
                settings: &["opencode.json", "opencode.jsonc"],
                ..EMPTY_DIR
            },
        ],
        ..ANY_ACP
    },
];

#[cfg(test)]
mod tests {
    #[test]
    fn the_settings_know_the_same_runtimes() {
        assert_eq!(super::PRESETS.each_ref().map(|it| it.name), ac_config::BUILT_IN_RUNTIMES);
    }
}
