//! The flags that say what a token may do.

use std::{collections::BTreeSet, num::NonZeroU32, path::PathBuf};

use ac_config::{Config, TokenScope, expand_home};
use ac_protocol::Timestamp;
use ac_sandbox::real;
use ac_terminal::note;
use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;

/// The word that stands for [`default_scopes`].
const DEFAULT: &str = "default";
/// These use the owner's GitHub login, browser or files, whatever a token's paths are.
const OPT_IN_GROUPS: [&str; 4] = ["desktop", "exec", "publish", "scan"];

#[derive(Args)]
pub struct ScopeArgs {
    /// The groups of tools, single tools or capabilities that the token may use, such as
    /// filesystem,repos_list. `all` is every tool, and `default` leaves out exec_gh, desktop_open,
    /// publish_mirror and the scans [default: default]
    #[arg(long, visible_alias = "scope", value_name = "SCOPE", value_delimiter = ',')]
    scopes: Option<Vec<String>>,
    /// The files and folders that the token may reach [default: the policy's `paths`, or else the
    /// repositories that exist now]
    #[arg(long, visible_alias = "path", value_name = "PATH", value_delimiter = ',')]
    paths: Option<Vec<String>>,
    /// Files and folders that the token may not reach, even inside its paths
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    deny: Option<Vec<String>>,
    /// Let the token start jobs, and see and signal processes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    shell: Option<bool>,
    /// Refuse every call that would change something
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    read_only: Option<bool>,
    /// The most calls that the token may make in a minute, or 0 for no limit
    #[arg(long, visible_alias = "rate", value_name = "N")]
    rpm: Option<u32>,
    /// When the token expires: a duration such as 30d, a date or time such as 2027-01-31, or never
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    /// Let the console's operators of this machine connect clients to the token, by signing in.
    /// Such a client needs no secret
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    oauth: Option<bool>,
}

impl ScopeArgs {
    pub fn apply(self, scope: &mut TokenScope, config: &Config) -> Result<()> {
        let filled = |words: Vec<String>| words.into_iter().filter(|it| !it.trim().is_empty());
        if let Some(scopes) = self.scopes {
            let expand = |word: String| if word == DEFAULT { default_scopes() } else { vec![word] };
            let scopes: Vec<_> =
                filled(scopes).map(|it| it.trim().to_lowercase()).flat_map(expand).collect();
            ensure!(!scopes.is_empty(), "--scopes needs a scope, `default` or `all`");
            scope.scopes = if scopes == ["all"] { Vec::new() } else { known(scopes, config)? };
        }
        let paths = |words| filled(words).map(|it| path(it.trim())).collect::<Result<Vec<_>>>();
        if let Some(allowed) = self.paths {
            scope.allowed_paths = paths(allowed)?.iter().map(|it| real(it)).collect();
        }
        if let Some(denied) = self.deny {
            // Both, so that neither removing a link nor pointing it elsewhere lifts the denial.
            let both = paths(denied)?.into_iter().flat_map(|it| [real(&it), it]);
            scope.denied_paths = both.collect::<BTreeSet<_>>().into_iter().collect();
        }
        scope.shell = self.shell.unwrap_or(scope.shell);
        scope.oauth = self.oauth.unwrap_or(scope.oauth);
        scope.read_only = self.read_only.unwrap_or(scope.read_only);
        scope.max_requests_per_minute =
            self.rpm.map_or(scope.max_requests_per_minute, NonZeroU32::new);
        scope.expires_at = self.expires.as_deref().map_or(Ok(scope.expires_at), expiry)?;
        Ok(())
    }
}

/// The scopes of a new token. They are stored one by one, so that they bind an older release too.
pub fn default_scopes() -> Vec<String> {
    let verbs = crate::verbs::built_in().all();
    let groups = verbs.iter().map(|verb| verb.family()).filter(|it| !OPT_IN_GROUPS.contains(it));
    // Unlike `exec_gh`, `exec_claude` starts a job, which is held to the token's paths.
    let scopes: BTreeSet<_> = groups.chain(["exec_claude", "extensions"]).collect();
    scopes.into_iter().map(String::from).collect()
}

/// Writes the default scopes as one word, if all of them are there.
pub fn abbreviated(scopes: &[String]) -> Vec<String> {
    let default = default_scopes();
    if !default.iter().all(|scope| scopes.contains(scope)) {
        return scopes.to_vec();
    }
    let others = scopes.iter().filter(|scope| !default.contains(scope)).cloned();
    [DEFAULT.to_owned()].into_iter().chain(others).collect()
}

/// Refuses an unknown scope, since a mistyped one would silently allow nothing.
fn known(scopes: Vec<String>, config: &Config) -> Result<Vec<String>> {
    let verbs = crate::verbs::built_in().all();
    let is_known = |scope: &String| {
        verbs.iter().any(|verb| verb.scopes().any(|it| it == scope))
            || config.policy.check(scope).is_ok()
            // The tool of an extension.
            || scope.contains(':')
            || scope == "extensions"
    };
    let Some(unknown) = scopes.iter().find(|scope| !is_known(scope)) else { return Ok(scopes) };
    let groups: BTreeSet<_> = verbs.iter().map(|verb| verb.family()).collect();
    let groups = Vec::from_iter(groups).join(", ");
    bail!("{unknown:?} is not a tool, a capability or one of the groups {groups}")
}

fn path(text: &str) -> Result<PathBuf> {
    let path = expand_home(text.as_ref());
    if !path.exists() {
        note!("{} does not exist yet", path.display());
    }
    Ok(std::path::absolute(path)?.components().collect())
}

fn expiry(text: &str) -> Result<Option<Timestamp>> {
    let text = text.trim();
    let now = ac_os::now();
    if text.eq_ignore_ascii_case("never") {
        return Ok(None);
    }
    let from_now = || {
        let millis = humantime::parse_duration(text).ok()?.as_millis();
        now.checked_add(millis.try_into().ok()?)
    };
    let local = || {
        text.parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .ok()
    };
    let instant = || text.parse().ok().or_else(|| Some(local()?.timestamp()));
    let at = from_now().or_else(|| instant().map(jiff::Timestamp::as_millisecond));
    let at = at.ok_or_else(|| anyhow!("{text:?} is not like 30d, 2027-01-31 or never"))?;
    ensure!(at > now, "{text} has passed already");
    Ok(Some(at))
}
