//! What is known of each runtime besides its dialect.

use std::time::Duration;

use crate::protocols::Protocol;

pub struct Preset {
    pub name: &'static str,
    pub dialect: Protocol,
    /// What follows the program, unless the owner gives a command.
    pub args: Option<&'static [&'static str]>,
    /// What the owner runs to log it in.
    pub login: &'static str,
    /// The instruction files that it reads by itself, whatever it is told of a repository's settings.
    pub reads: &'static [&'static str],
    /// The secret variables that it keeps when confined.
    pub variables: &'static [&'static str],
    pub homes: &'static [Home],
    /// How long it will wait for an approval.
    pub patience: Duration,
    /// When it is confined, this variable leads it to a lasting folder apart from the owner's.
    pub own_data: Option<&'static str>,
}

/// A folder of a runtime's own. A confined one may read all of it, and write only what is listed:
/// never its settings, which name programs that the owner's next session would run.
pub struct Home {
    /// It is `below` this variable's folder, or else `below` `default` in the home folder.
    pub variable: &'static str,
    pub default: &'static str,
    pub below: &'static str,
    pub folders: &'static [&'static str],
    pub files: &'static [&'static str],
    /// SQLite's, each with two files beside it.
    pub databases: &'static [&'static str],
    /// Its first start makes this, and other things that a confined one could not.
    pub first_made: Option<&'static str>,
    /// The keys and tokens in these are masked.
    pub logins: &'static [&'static str],
}

const PROVIDER_KEYS: &[&str] = &["*_API_KEY"];
const HOME: Home = Home {
    variable: "",
    default: "",
    below: "",
    folders: &[],
    files: &[],
    databases: &[],
    first_made: None,
    logins: &[],
};

/// For an agent that only `agent.toml` knows.
pub const ANY_ACP: Preset = Preset {
    name: "",
    dialect: Protocol::Acp,
    args: None,
    login: "",
    reads: &[],
    variables: PROVIDER_KEYS,
    homes: &[],
    patience: Duration::MAX,
    own_data: None,
};

pub static PRESETS: [Preset; 7] = [
    Preset {
        name: "claude",
        dialect: Protocol::Claude,
        args: Some(&[]),
        login: "claude auth login",
        reads: &["CLAUDE.md"],
        variables: &["ANTHROPIC_*", "CLAUDE_*"],
        homes: &[Home {
            variable: "CLAUDE_CONFIG_DIR",
            default: ".claude",
            folders: &["plans", "tasks", "todos"],
            files: &[".credentials.json"],
            logins: &[".credentials.json"],
            ..HOME
        }],
        ..ANY_ACP
    },
    Preset {
        name: "codex",
        dialect: Protocol::Codex,
        args: Some(&["app-server"]),
        login: "codex login",
        variables: &["*_API_KEY", "CODEX_*"],
        homes: &[Home {
            variable: "CODEX_HOME",
            default: ".codex",
            folders: &["log", "sessions", "thread-writer-locks", "tmp"],
            files: &["auth.json", "installation_id", "models_cache.json", "session_index.jsonl"],
            first_made: Some("installation_id"),
            logins: &["auth.json", "config.toml"],
            ..HOME
        }],
        own_data: Some("CODEX_SQLITE_HOME"),
        ..ANY_ACP
    },
    Preset { name: "deepseek-harness", dialect: Protocol::DeepseekHarness, ..ANY_ACP },
    Preset {
        name: "gemini",
        args: Some(&["--acp"]),
        login: "gemini",
        homes: &[Home {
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
            ..HOME
        }],
        ..ANY_ACP
    },
    Preset {
        name: "hermes",
        dialect: Protocol::Hermes,
        args: Some(&["acp"]),
        login: "hermes model",
        // After a minute it takes the silence for a denial, and says nothing of that.
        patience: Duration::from_secs(58),
        reads: &["AGENTS.md"],
        homes: &[Home {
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
            first_made: Some("SOUL.md"),
            logins: &[".env", "auth.json", "config.yaml"],
            ..HOME
        }],
        ..ANY_ACP
    },
    Preset {
        name: "kimi",
        args: Some(&["acp"]),
        login: "kimi login",
        reads: &["AGENTS.md"],
        homes: &[Home {
            variable: "KIMI_SHARE_DIR",
            default: ".kimi",
            folders: &["credentials", "logs", "sessions", "user-history"],
            files: &["kimi.json"],
            logins: &["config.toml", "credentials/kimi-code.json"],
            ..HOME
        }],
        ..ANY_ACP
    },
    Preset {
        name: "opencode",
        dialect: Protocol::OpenCode,
        args: Some(&["serve"]),
        login: "opencode auth login",
        variables: &["*_API_KEY", "OPENCODE_*"],
        homes: &[
            Home {
                variable: "XDG_DATA_HOME",
                default: ".local/share",
                below: "opencode",
                folders: &["log", "repos", "storage", "tool-output"],
                files: &["auth.json"],
                databases: &["opencode.db"],
                logins: &["auth.json"],
                ..HOME
            },
            Home {
                variable: "XDG_STATE_HOME",
                default: ".local/state",
                below: "opencode",
                folders: &["locks"],
                ..HOME
            },
            Home {
                variable: "XDG_CONFIG_HOME",
                default: ".config",
                below: "opencode",
                logins: &["opencode.json", "opencode.jsonc"],
                ..HOME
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
