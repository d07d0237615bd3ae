//! The forms and limits of a job's inputs, which a client, a console and an agent all check.

use crate::{ErrorCode, Fault, files, job::JobSpec};

/// A job's variables.
pub const MAX_VARIABLES: usize = 256;
/// A variable's or a secret's name.
pub const MAX_NAME_BYTES: usize = 128;
/// One variable's value.
pub const MAX_VALUE_BYTES: usize = 32 << 10;
/// The names and values of a job's variables together.
pub const MAX_ENV_BYTES: usize = 256 << 10;
/// A job's secrets.
pub const MAX_SECRETS: usize = 32;
/// A job's artifact patterns.
pub const MAX_PATTERNS: usize = 64;
/// A revision, a repository's URL or an artifact pattern.
pub const MAX_TEXT_BYTES: usize = 512;
/// A command's `retries`.
pub const MAX_RETRIES: u8 = 10;

impl JobSpec {
    /// Refuses inputs that are malformed or past a limit. A refusal's `field` names the input.
    pub fn check_inputs(&self) -> Result<(), Fault> {
        let about = |field: &'static str| move |fault: Fault| fault.with("field", field);
        self.check_env().map_err(about("env"))?;
        self.check_secrets().map_err(about("secrets"))?;
        self.directory().map_err(about("cwd"))?;
        self.check_revision().map_err(about("ref"))?;
        self.repo_url().map_or(Ok(()), check_repo_url).map_err(about("repo"))?;
        self.check_patterns().map_err(about("artifacts"))?;
        self.check_retries().map_err(about("retries"))?;
        self.check_channel()
    }

    /// Whether the job needs a client on a channel, for its input or its terminal.
    pub fn has_channel(&self) -> bool {
        self.stdin || self.terminal.is_some()
    }

    /// Its [`repo`](Self::repo), if that is a URL and not a name.
    pub fn repo_url(&self) -> Option<&str> {
        self.repo.as_deref().filter(|repo| is_repo_url(repo))
    }

    /// Its [`cwd`](Self::cwd) as a clean path, or `None` for the top of the job's folder.
    pub fn directory(&self) -> Result<Option<String>, Fault> {
        self.cwd.as_deref().map_or(Ok(None), clean_path)
    }

    fn check_env(&self) -> Result<(), Fault> {
        let bytes: usize = self.env.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.env.len() > MAX_VARIABLES || bytes > MAX_ENV_BYTES {
            let kib = MAX_ENV_BYTES >> 10;
            return Err(too_large(format!(
                "a job may have {MAX_VARIABLES} variables of {kib} KiB"
            )));
        }
        for (name, value) in &self.env {
            check_name(name)?;
            if value.len() > MAX_VALUE_BYTES {
                return Err(too_large(format!("{name} is over {} KiB", MAX_VALUE_BYTES >> 10)));
            } else if value.contains('\0') {
                return Err(invalid(format!("{name} cannot hold a NUL character")));
            }
        }
        Ok(())
    }

    fn check_secrets(&self) -> Result<(), Fault> {
        if self.secrets.len() > MAX_SECRETS {
            return Err(too_large(format!("a job may have at most {MAX_SECRETS} secrets")));
        }
        self.secrets.iter().try_for_each(|name| check_name(name))?;
        match self.secrets.iter().find(|name| self.env.contains_key(*name)) {
            Some(name) => Err(invalid(format!("{name} is given as a variable and as a secret"))),
            None => Ok(()),
        }
    }

    fn check_revision(&self) -> Result<(), Fault> {
        let Some(revision) = &self.revision else { return Ok(()) };
        // Git would read these as an option or as a refspec.
        let is_revision = !revision.starts_with(['-', '+', '^']) && !revision.contains([':', '*']);
        if self.repo.is_none() {
            Err(invalid("a `ref` needs a `repo`".into()))
        } else if is_revision && is_one_word(revision) {
            Ok(())
        } else {
            Err(invalid("a `ref` is a commit's id, a branch or a tag".into()))
        }
    }

    fn check_patterns(&self) -> Result<(), Fault> {
        if self.artifacts.len() > MAX_PATTERNS
            || self.artifacts.iter().any(|pattern| pattern.len() > MAX_TEXT_BYTES)
        {
            return Err(too_large(format!(
                "a job may have {MAX_PATTERNS} artifact patterns of {MAX_TEXT_BYTES} bytes each"
            )));
        }
        self.artifacts.iter().try_for_each(|pattern| clean_path(pattern).map(drop))
    }

    fn check_channel(&self) -> Result<(), Fault> {
        let refusal = if !self.has_channel() {
            return Ok(());
        } else if self.command.is_empty() {
            "`stdin` and `terminal` are for a command, not a runtime"
        } else if self.retries > 0 {
            "a job's input is not kept, so the job cannot have `retries`"
        } else if self.terminal.is_some() && (self.stdin || self.merge_output) {
            "a `terminal` is the job's input and both of its outputs, so give it alone"
        } else {
            return Ok(());
        };
        Err(invalid(refusal.into()))
    }

    fn check_retries(&self) -> Result<(), Fault> {
        if self.retries > MAX_RETRIES {
            Err(invalid(format!("`retries` may be at most {MAX_RETRIES}")))
        } else if self.retry_unknown && (self.retries == 0 || self.command.is_empty()) {
            Err(invalid("`retryUnknown` goes with a command's `retries`".into()))
        } else {
            Ok(())
        }
    }
}

/// Refuses what cannot be the name of a variable or of a secret.
pub fn check_name(name: &str) -> Result<(), Fault> {
    let is_name = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_name {
        return Ok(());
    }
    // What was given may be a value in the wrong place, so it is not repeated.
    Err(invalid(format!(
        "a name has at most {MAX_NAME_BYTES} letters, digits and _, and starts with no digit"
    )))
}

/// Takes `./`, doubled and trailing slashes out of a path inside a job's folder. `None` is the top.
pub fn clean_path(typed: &str) -> Result<Option<String>, Fault> {
    if typed.is_empty() || typed.starts_with('/') {
        files::check_path(typed)?;
    }
    let parts: Vec<_> = typed.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let path = Some(parts.join("/")).filter(|path| !path.is_empty());
    path.as_deref().map_or(Ok(()), files::check_path).map(|()| path)
}

/// Whether a job's `repo` is a URL, as `SCHEME://…` or as `HOST:OWNER/NAME` or `USER@HOST:NAME`.
pub fn is_repo_url(repo: &str) -> bool {
    repo.split_once(':').is_some_and(|(host, path)| path.contains('/') || host.contains('@'))
}

/// Whether an entry of `policy.repo_urls` allows a URL. An entry is a URL, or the start of one
/// followed by `/*` or `:*`.
pub fn repo_url_matches(pattern: &str, url: &str) -> bool {
    let plain = |url: &str| url.trim_end_matches('/').trim_end_matches(".git").to_ascii_lowercase();
    let pattern = pattern.trim();
    match pattern.strip_suffix('*') {
        // Any other end could be in the middle of a host's name.
        Some(start) => {
            start.ends_with(['/', ':']) && plain(url).starts_with(&start.to_ascii_lowercase())
        }
        None => plain(pattern) == plain(url),
    }
}

fn check_repo_url(url: &str) -> Result<(), Fault> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("ssh", url));
    let user = rest.split('/').next().unwrap_or_default().rsplit_once('@').map(|(user, _)| user);
    if user.is_some_and(|user| scheme != "ssh" || user.contains(':')) {
        let advice = "let the machine's git or ssh sign in";
        return Err(invalid(format!("a job's URL is stored, so it cannot hold a login; {advice}")));
    }
    let is_plain = is_one_word(url)
        && ["https", "http", "ssh", "git", "file"].contains(&scheme)
        && !rest.starts_with('-')
        && !rest.contains(['?', '#', '\\'])
        && !rest.contains("::")
        // A server would follow these out of what the policy allows.
        && !rest.split(['/', ':']).any(|part| part == "..")
        && !["%2e", "%2f", "%5c"].iter().any(|it| rest.to_ascii_lowercase().contains(it));
    if is_plain { Ok(()) } else { Err(invalid("that is not a plain https, ssh or git URL".into())) }
}

fn is_one_word(text: &str) -> bool {
    (1..=MAX_TEXT_BYTES).contains(&text.len())
        && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}

fn invalid(message: String) -> Fault {
    Fault::new(ErrorCode::Invalid, message)
}

fn too_large(message: String) -> Fault {
    Fault::new(ErrorCode::TooLarge, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn refused_field(spec: Value) -> Option<Value> {
        let spec: JobSpec = serde_json::from_value(spec).unwrap();
        spec.check_inputs().err().map(|fault| fault.details["field"].clone())
    }

    #[test]
    fn each_malformed_input_is_refused_by_its_name() {
        for (field, value) in [
            ("env", json!({ "A-B": "1" })),
            ("env", json!({ "A": "x".repeat(MAX_VALUE_BYTES + 1) })),
            ("secrets", json!(["1A"])),
            ("cwd", json!("/etc")),
            ("cwd", json!("a/../..")),
            ("ref", json!("--upload-pack=x")),
            ("ref", json!("main:refs/heads/x")),
            ("repo", json!("https://user:pass@host/a/b")),
            ("repo", json!("https://token@host/a/b")),
            ("repo", json!("https://host/acme/../other/b")),
            ("repo", json!("https://host/acme/%2E%2E/b")),
            ("repo", json!("ext::sh/x")),
            ("repo", json!("-oProxyCommand=x:a/b")),
            ("artifacts", json!(["../*"])),
            ("retries", json!(11)),
        ] {
            let mut spec = json!({ "command": ["true"], "repo": "app" });
            spec[field] = value;
            assert_eq!(refused_field(spec.clone()), Some(field.into()), "{spec}");
        }
    }

    #[test]
    fn inputs_are_taken_as_people_type_them() {
        for repo in ["app", "https://host/a/b.git", "git@host:a/b.git", "ssh://git@host:2222/a"] {
            let spec =
                json!({ "repo": repo, "ref": "v1.2~1", "cwd": "./web/", "artifacts": ["."] });
            assert_eq!(refused_field(spec), None, "{repo}");
        }
        assert_eq!(clean_path("./a//b/"), Ok(Some("a/b".into())));
        assert_eq!(clean_path("."), Ok(None));
    }

    #[test]
    fn a_url_pattern_ends_at_a_whole_name() {
        for (pattern, url, is_allowed) in [
            ("https://host/acme/*", "https://Host/acme/app.git", true),
            ("https://host/acme/app", "https://host/acme/app.git/", true),
            ("git@host:*", "git@host:acme/app", true),
            ("https://host/acme/*", "https://host/acme-other/app", false),
            ("https://host/acme/app", "https://host/acme/apple", false),
            ("https://host*", "https://host.other/app", false),
            ("*", "https://host/app", false),
        ] {
            assert_eq!(repo_url_matches(pattern, url), is_allowed, "{pattern} {url}");
        }
    }
}
