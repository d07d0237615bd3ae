//! Decides the settings that the `git` tool runs with.
//!
//! Git does not read the owner's config files, and gets only their harmless settings. It always
//! reads the repository's config, so each key there must be harmless or be overridden.

use std::path::Path;

use ac_git::{Git, Setting, parse_setting};
use ac_os::{blocking, files::NULL_DEVICE};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::real;
use ac_verb::{invalid, paths::PathScope};

use super::{
    checkout::Checkout,
    keys::{KeyKind, PINNED, kind_of},
    query, refusal,
};

/// An older git ignores the variables that turn off the global and system config.
const OLDEST_GIT: [u32; 2] = [2, 32];
const MAX_LISTING_BYTES: usize = 1 << 20;

pub struct Settings {
    /// From the system config, the global config and the environment.
    owner: Vec<Setting>,
    repo: Vec<Setting>,
    /// From the repositories nested in the working tree.
    nested: Vec<Setting>,
}

impl Settings {
    pub async fn read(
        checkout: &Checkout,
        nested: &[Checkout],
        path_scope: PathScope,
    ) -> Result<Self, Fault> {
        check_version(&checkout.top).await?;
        let repo = read_repo_settings(checkout).await?;
        let mut settings = Self {
            owner: read_owner_settings(checkout, path_scope).await?,
            repo,
            nested: Vec::new(),
        };
        for checkout in nested {
            settings.nested.extend(read_repo_settings(checkout).await?);
        }
        Ok(settings)
    }

    /// Returns the overrides of the repository's config. `uses_credentials` adds the owner's
    /// transport settings.
    pub fn overrides(&self, uses_credentials: bool, writes: bool) -> Vec<Setting> {
        let disabled =
            self.repo.iter().chain(&self.nested).filter_map(|(key, _)| match kind_of(key) {
                KeyKind::Program => Some((key.clone(), String::new())),
                KeyKind::File => Some((key.clone(), NULL_DEVICE.into())),
                _ => None,
            });
        let inherited = self.owner.iter().filter(|(key, _)| match kind_of(key) {
            KeyKind::Harmless => self.repo.iter().all(|(repo_key, _)| repo_key != key),
            KeyKind::File => true,
            KeyKind::Transport => uses_credentials,
            KeyKind::Unused | KeyKind::Program | KeyKind::Unknown => false,
        });
        let pinned = PINNED.map(|(key, value)| (key.into(), value.into()));
        // No filter runs, so a file that has one must be refused, and not be stored unfiltered.
        let all = self.owner.iter().chain(&self.repo).chain(&self.nested);
        let required = all.filter(|_| writes).filter_map(|(key, program)| {
            let (filter, _) = key.rsplit_once('.').filter(|_| key.starts_with("filter."))?;
            (kind_of(key) == KeyKind::Program && !program.is_empty())
                .then(|| (format!("{filter}.required"), "true".into()))
        });
        disabled.chain(inherited.cloned()).chain(required).chain(pinned).collect()
    }

    /// Checks that a remote command is safe. Git treats any word that is not a remote's name as a
    /// URL.
    pub fn check_remote(&self, named: Option<&str>) -> Result<(), Fault> {
        if let Some((key, _)) = self.repo.iter().find(|(key, _)| kind_of(key) == KeyKind::Transport)
        {
            return Err(refusal(format!(
                "the repository's own config sets {}, and only the owner's global config may say how a remote is reached",
                without_subsection(key)
            )));
        }
        match named {
            Some(name) if self.repo.iter().all(|it| it.0 != format!("remote.{name}.url")) => {
                Err(invalid(format!("{name:.80} is not the name of a configured remote")))
            }
            _ => Ok(()),
        }
    }
}

/// Reads a repository's settings, and fails if one of them cannot be made safe.
async fn read_repo_settings(checkout: &Checkout) -> Result<Vec<Setting>, Fault> {
    let Checkout { top, git_dir, common_dir } = checkout;
    let mut settings = Vec::new();
    for file in [common_dir.join("config"), git_dir.join("config.worktree")] {
        if file.exists() {
            let file = file.to_string_lossy();
            let args = ["config", "--list", "--null", "--no-includes", "--file", &file];
            settings.extend(
                query_unconfined(top, None, &args).await?.split_terminator('\0').map(parse_setting),
            );
        }
    }
    let mut documented = None;
    for (key, value) in settings.iter().filter(|(key, _)| kind_of(key) == KeyKind::Unknown) {
        // A submodule has this, pointing at its own folder.
        if key == "core.worktree" && real(&git_dir.join(value)) == *top {
            continue;
        }
        // Other tools keep sections here too, which mean nothing to git.
        let known = match &documented {
            Some(known) => known,
            None => documented.insert(query_unconfined(top, None, &["help", "--config"]).await?),
        };
        let section = |key: &str| key.split('.').next().map(str::to_lowercase);
        if known.lines().any(|line| section(line) == section(key)) || !known.contains("core.") {
            return Err(refusal(format!(
                "the config of {} sets {}, which could run a program or open another file; the machine's owner can remove it",
                top.display(),
                without_subsection(key)
            )));
        }
    }
    // An override must spell its key exactly.
    if settings.iter().any(|(key, _)| key.contains('\u{fffd}')) {
        return Err(refusal(format!(
            "the config of {} has a key that is not UTF-8",
            top.display()
        )));
    }
    Ok(settings)
}

/// Reads the owner's settings. It runs in the repository, so that `includeIf` applies.
async fn read_owner_settings(
    checkout: &Checkout,
    path_scope: PathScope,
) -> Result<Vec<Setting>, Fault> {
    let args = ["config", "--list", "--null", "--show-scope", "--show-origin"];
    let listed = query_unconfined(&checkout.top, Some(&checkout.git_dir), &args).await?;
    let top = checkout.top.clone();
    let keep_trusted = move || {
        let fields: Vec<_> = listed.split_terminator('\0').collect();
        let entries = fields.as_chunks().0.iter().filter_map(|&[scope, origin, entry]| {
            let setting = parse_setting(entry);
            // A file that the caller can write is trusted only for harmless settings.
            let file = origin.strip_prefix("file:").map(|file| real(&top.join(file)));
            let is_trusted = kind_of(&setting.0) == KeyKind::Harmless
                || !file.is_some_and(|file| path_scope.allows(&file));
            (is_trusted && !["local", "worktree"].contains(&scope)).then_some(setting)
        });
        entries.collect()
    };
    Ok(blocking(keep_trusted).await)
}

async fn check_version(dir: &Path) -> Result<(), Fault> {
    let output = query_unconfined(dir, None, &["version"]).await?;
    let numbers = output.split([' ', '.']).filter_map(|it| it.parse::<u32>().ok());
    if numbers.take(2).ge(OLDEST_GIT) {
        return Ok(());
    }
    let [major, minor] = OLDEST_GIT;
    let message =
        format!("this tool needs git {major}.{minor} or later, and found {}", output.trim());
    Err(Fault::new(ErrorCode::Failed, message))
}

/// Runs a git command that starts no program whoever wrote the config, and so needs no sandbox.
async fn query_unconfined(
    dir: &Path,
    git_dir: Option<&Path>,
    args: &[&str],
) -> Result<String, Fault> {
    let variables = [("GIT_DIR", git_dir.unwrap_or(NULL_DEVICE.as_ref()).to_owned())];
    query(Git::new(dir, None).with_variables(&variables), args, MAX_LISTING_BYTES).await
}

/// Returns a key without its subsection, which can be a URL with a password in it.
fn without_subsection(key: &str) -> String {
    match (key.split_once('.'), key.rsplit_once('.')) {
        (Some((section, rest)), Some((_, name))) if rest != name => format!("{section}.*.{name}"),
        _ => key.into(),
    }
}
