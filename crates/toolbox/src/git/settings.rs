//! The settings that git runs with.
//!
//! Git is kept from the owner's files, and is handed what is harmless in them. It cannot be kept
//! from the repository's, so each key there must be harmless or be overridden.

use std::path::Path;

use ac_git::Git;
use ac_os::{blocking, files::NULL_DEVICE};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::real;
use ac_verb::{invalid, paths::PathScope};

use super::{
    checkout::Checkout,
    keys::{Kind, PINNED, kind_of},
    refusal,
    run::{Setting, ask},
};

/// An older git ignores the variables that keep it from the owner's files.
const OLDEST_GIT: [u32; 2] = [2, 32];
const MAX_LISTING_BYTES: usize = 1 << 20;

pub struct Settings {
    owners: Vec<Setting>,
    own: Vec<Setting>,
    /// Those of the repositories inside the working tree.
    nested: Vec<Setting>,
}

impl Settings {
    pub async fn read(
        checkout: &Checkout,
        nested: &[Checkout],
        path_scope: PathScope,
    ) -> Result<Self, Fault> {
        check_version(&checkout.top).await?;
        let own = vetted(checkout).await?;
        let mut settings =
            Self { owners: owners(checkout, path_scope).await?, own, nested: Vec::new() };
        for checkout in nested {
            settings.nested.extend(vetted(checkout).await?);
        }
        Ok(settings)
    }

    /// What to lay over the repository's file. `signs_in` adds the owner's way to reach remotes.
    pub fn overrides(&self, signs_in: bool) -> Vec<Setting> {
        let disarmed =
            self.own.iter().chain(&self.nested).filter_map(|(key, _)| match kind_of(key) {
                Kind::Program => Some((key.clone(), String::new())),
                Kind::File => Some((key.clone(), NULL_DEVICE.into())),
                _ => None,
            });
        let handed_on = self.owners.iter().filter(|(key, _)| match kind_of(key) {
            Kind::Harmless => self.own.iter().all(|(own, _)| own != key),
            Kind::File => true,
            Kind::Transport => signs_in,
            Kind::Unused | Kind::Program | Kind::Unknown => false,
        });
        let pinned = PINNED.map(|(key, value)| (key.into(), value.into()));
        disarmed.chain(handed_on.cloned()).chain(pinned).collect()
    }

    /// Git takes any word that is not a remote's name for a URL.
    pub fn check_remote(&self, named: Option<&str>) -> Result<(), Fault> {
        if let Some((key, _)) = self.own.iter().find(|(key, _)| kind_of(key) == Kind::Transport) {
            return Err(refusal(format!(
                "the repository's own config sets {}, and only the owner's global config may say how a remote is reached",
                shown(key)
            )));
        }
        match named {
            Some(name) if self.own.iter().all(|it| it.0 != format!("remote.{name}.url")) => {
                Err(invalid(format!("{name:.80} is not the name of a configured remote")))
            }
            _ => Ok(()),
        }
    }
}

/// A repository's own settings, unless one of them cannot be made safe.
async fn vetted(checkout: &Checkout) -> Result<Vec<Setting>, Fault> {
    let Checkout { top, git_dir, common_dir } = checkout;
    let mut settings = Vec::new();
    for file in [common_dir.join("config"), git_dir.join("config.worktree")] {
        if file.exists() {
            let file = file.to_string_lossy();
            let args = ["config", "--list", "--null", "--no-includes", "--file", &file];
            settings.extend(inquire(top, None, &args).await?.split_terminator('\0').map(parse));
        }
    }
    let mut documented = None;
    for (key, value) in settings.iter().filter(|(key, _)| kind_of(key) == Kind::Unknown) {
        // A submodule has this, pointing at its own folder.
        if key == "core.worktree" && real(&git_dir.join(value)) == *top {
            continue;
        }
        // Other tools keep sections here too, which mean nothing to git.
        let known = match &documented {
            Some(known) => known,
            None => documented.insert(inquire(top, None, &["help", "--config"]).await?),
        };
        let section = |key: &str| key.split('.').next().map(str::to_lowercase);
        if known.lines().any(|line| section(line) == section(key)) || !known.contains("core.") {
            return Err(refusal(format!(
                "the config of {} sets {}, which could run a program or open another file; the machine's owner can remove it",
                top.display(),
                shown(key)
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

/// Read in the repository, since an `includeIf` can give it an identity of its own.
async fn owners(checkout: &Checkout, path_scope: PathScope) -> Result<Vec<Setting>, Fault> {
    let args = ["config", "--list", "--null", "--show-scope", "--show-origin"];
    let listed = inquire(&checkout.top, Some(&checkout.git_dir), &args).await?;
    let top = checkout.top.clone();
    let sift = move || {
        let fields: Vec<_> = listed.split_terminator('\0').collect();
        let entries = fields.as_chunks().0.iter().filter_map(|&[scope, origin, entry]| {
            let setting = parse(entry);
            // A file that the caller can write does not speak for the owner.
            let file = origin.strip_prefix("file:").map(|file| real(&top.join(file)));
            let is_trusted = kind_of(&setting.0) == Kind::Harmless
                || !file.is_some_and(|file| path_scope.allows(&file));
            (is_trusted && !["local", "worktree"].contains(&scope)).then_some(setting)
        });
        entries.collect()
    };
    Ok(blocking(sift).await)
}

async fn check_version(dir: &Path) -> Result<(), Fault> {
    let said = inquire(dir, None, &["version"]).await?;
    let numbers = said.split([' ', '.']).filter_map(|it| it.parse::<u32>().ok());
    if numbers.take(2).ge(OLDEST_GIT) {
        return Ok(());
    }
    let [major, minor] = OLDEST_GIT;
    let message =
        format!("this tool needs git {major}.{minor} or later, and found {}", said.trim());
    Err(Fault::new(ErrorCode::Failed, message))
}

/// For commands that run nothing, whoever wrote the config.
async fn inquire(dir: &Path, git_dir: Option<&Path>, args: &[&str]) -> Result<String, Fault> {
    let variables = [("GIT_DIR", git_dir.unwrap_or(NULL_DEVICE.as_ref()).to_owned())];
    let mut command = Git::new(dir, None).with(&[], &variables).command(args);
    command.env_remove("GIT_CONFIG");
    Ok(ask(command, MAX_LISTING_BYTES).await?.text())
}

fn parse(entry: &str) -> Setting {
    let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
    (key.into(), value.into())
}

/// A subsection can be a URL with a password in it.
fn shown(key: &str) -> String {
    match (key.split_once('.'), key.rsplit_once('.')) {
        (Some((section, rest)), Some((_, name))) if rest != name => format!("{section}.*.{name}"),
        _ => key.into(),
    }
}
