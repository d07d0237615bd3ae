//! The variables that the owner sets for named agents under `[agents]`, and the rules for those that
//! a caller sends with any job.

use ac_os::environment::Variables;
use ac_protocol::{ErrorCode, Fault};
use serde::Deserialize;

use crate::{Policy, masking};

const MAX_VARIABLES: usize = 32;
const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 4096;

/// Names that choose which code a runtime loads, where it keeps its login, or where its requests
/// go. No policy lets a caller set these. A `*` stands for any start or end.
const RESERVED: &str = "AC_* ANTHROPIC_* AWS_* AZURE_* BASH* BUN_* CLAUDE* CLOUD_ML_* CODEX_* \
    COMSPEC DEEPSEEK_* DSH_* DYLD_* ENV GCONV_PATH GEMINI_* GIT_* GLIBC_* GOOGLE_* HERMES_* HOME \
    HOSTALIASES KIMI_* LD_* NODE_EXTRA_* NODE_OPTIONS NODE_PATH NODE_TLS_* OPENAI_* OPENCODE* \
    OPENSSL_* OTEL_* PATH PATHEXT PYTHON* SHELL SSH_* SSL* TEMP TMP TMPDIR USERPROFILE XDG_* \
    ZDOTDIR *APPDATA *_API_BASE *_BASE_URL *_CA_BUNDLE *_PROXY";

/// Names that make a command run other code than it names. A caller may set one only if the policy
/// has its whole name.
const LOADING: &str = "BASH_ENV BASH_FUNC* COMSPEC DYLD_* GCONV_PATH GLIBC_* HOME LD_* PATH PATHEXT \
    SHELL ZDOTDIR";
/// The agent's own variables.
const OWN: &str = "AC_*";
/// In `policy.variables`: any name that a command may have without being listed.
const ANY: &str = "*";

/// What the owner gives one of the console's named agents on this machine.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct LocalAgentSettings {
    /// Set for its jobs, over `[env]`. These may be secrets.
    #[serde(deserialize_with = "crate::settings::variables")]
    pub env: Variables,
}

/// Refuses the variables that no caller may give a named agent, whatever the policy says.
pub fn check_agent_variables(variables: &Variables) -> Result<(), Fault> {
    let invalid = |message: String| Err(Fault::new(ErrorCode::Invalid, message));
    if variables.len() > MAX_VARIABLES {
        return invalid(format!("a named agent may have at most {MAX_VARIABLES} variables"));
    }
    for (name, value) in variables {
        let is_name = name.len() <= MAX_NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let problem = if !is_name {
            return invalid(format!(
                "a variable's name has at most {MAX_NAME_BYTES} letters, digits and _, and starts with a letter"
            ));
        } else if value.len() > MAX_VALUE_BYTES || value.contains('\0') {
            return invalid(format!("{name} may have {MAX_VALUE_BYTES} bytes, and no NUL"));
        } else if masking::is_secret_name(name)
            || ac_mask::resembles_credential(&Default::default(), value)
        {
            "looks like a secret, which a console must not hold"
        } else if is_among(RESERVED, name) {
            "could change what a runtime loads or where it sends its key"
        } else {
            continue;
        };
        return invalid(format!(
            "{name} {problem}; the machine's owner can set it under [agents.NAME.env] in agent.toml"
        ));
    }
    Ok(())
}

impl Policy {
    /// The patterns of the names that a caller may set.
    pub fn variables(&self) -> Vec<&str> {
        self.variables.as_ref().map_or(vec![ANY], |all| all.iter().map(|it| it.trim()).collect())
    }

    /// Refuses the variables that the owner does not let a caller give a named agent.
    pub fn check_variables(&self, variables: &Variables) -> Result<(), Fault> {
        check_agent_variables(variables)?;
        variables.keys().try_for_each(|name| self.check_variable(name, true))
    }

    /// Refuses a variable or a secret that the owner does not let a caller give a job.
    ///
    /// A command could set most names by itself, so it gets those by default. A runtime holds the
    /// owner's login, and gets only the names that the owner has listed.
    pub fn check_variable(&self, name: &str, is_runtime: bool) -> Result<(), Fault> {
        let is_allowed = |pattern: &str| match is_runtime {
            true => allows(pattern, name),
            false if is_among(LOADING, name) => pattern == name,
            false => pattern == ANY || allows(pattern, name),
        };
        let message = if is_among(if is_runtime { RESERVED } else { OWN }, name) {
            format!(
                "no caller may set {name}; the machine's owner can set it under [env] in agent.toml"
            )
        } else if self.variables().into_iter().any(is_allowed) {
            return Ok(());
        } else {
            format!(
                "the machine's policy does not let a console set {name}; its owner can run `ac-agent policy set variables --add {name}`"
            )
        };
        Err(Fault::new(ErrorCode::Policy, message))
    }
}

/// A lone `*` allows a runtime nothing, since no list of reserved names can be complete.
fn allows(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => !start.is_empty() && name.starts_with(start),
        None => pattern == name,
    }
}

/// Case is ignored, as it is by Windows and by most readers of proxy variables.
fn is_among(patterns: &str, name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    patterns.split_whitespace().any(|pattern| {
        pattern.strip_prefix('*').map_or_else(|| allows(pattern, &name), |end| name.ends_with(end))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(allowed: &[&str], name: &str, value: &str) -> Result<(), ErrorCode> {
        let policy = Policy::deserialize(serde_json::json!({ "variables": allowed })).unwrap();
        policy.check_variables(&[(name.into(), value.into())].into()).map_err(|it| it.code)
    }

    #[test]
    fn only_the_names_that_the_owner_lists_can_be_set() {
        assert_eq!(check(&["TEAM"], "TEAM", "web"), Ok(()));
        assert_eq!(check(&["APP_*"], "APP_MODE", ""), Ok(()));
        for allowed in [&[][..], &["*"], &["TEAMS"], &["team"]] {
            assert_eq!(check(allowed, "TEAM", "web"), Err(ErrorCode::Policy), "{allowed:?}");
        }
    }

    #[test]
    fn no_policy_lets_a_caller_load_code_redirect_a_key_or_send_a_secret() {
        let reserved = "LD_PRELOAD Path https_proxy ANTHROPIC_BASE_URL MISTRAL_BASE_URL \
                        NODE_OPTIONS AC_AGENT_MEMORY CODEX_HOME DEPLOY_TOKEN A=B";
        for name in reserved.split(' ') {
            assert_eq!(check(&[name], name, "x"), Err(ErrorCode::Invalid), "{name}");
        }
        let token = format!("ghp_{}", "a".repeat(36));
        for value in ["postgres://app:hunter22@db/app", &token, "a\0"] {
            assert_eq!(check(&["DB"], "DB", value), Err(ErrorCode::Invalid), "{value}");
        }
    }

    #[test]
    fn a_command_gets_ordinary_names_by_default_and_a_runtime_only_listed_ones() {
        let policy = |text: &str| toml_edit::de::from_str::<Policy>(text).unwrap();
        for (settings, name, for_command, for_runtime) in [
            ("", "RUST_LOG", true, false),
            ("", "AWS_SECRET_ACCESS_KEY", true, false),
            ("", "LD_PRELOAD", false, false),
            ("", "Path", false, false),
            ("variables = ['*', 'PATH']", "PATH", true, false),
            ("variables = ['LD_*']", "LD_PRELOAD", false, false),
            ("variables = ['APP_*']", "APP_MODE", true, true),
            ("variables = ['APP_*']", "RUST_LOG", false, false),
            ("variables = []", "RUST_LOG", false, false),
            ("variables = ['AC_CONSOLE_URL']", "AC_CONSOLE_URL", false, false),
        ] {
            let allowed = [false, true].map(|it| policy(settings).check_variable(name, it).is_ok());
            assert_eq!(allowed, [for_command, for_runtime], "{settings} {name}");
        }
    }
}
