//! Starting git for a caller: its environment, its sandbox and its limits.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use ac_git::{Git, GitError};
use ac_os::{
    blocking, confine,
    confine::Rules,
    environment,
    files::NULL_DEVICE,
    run::{Captured, Finished, Limits, RunError},
};
use ac_protocol::{ErrorCode, Fault};
use ac_verb::repos::git_fault;

use super::{checkout::Checkout, refusal};

const INQUIRY_TIMEOUT: Duration = Duration::from_secs(30);
/// The names of about a million tracked files.
const MAX_INDEX_LISTING_BYTES: usize = 64 << 20;
/// A path would run that repository's hooks, and any other scheme runs a helper of its name.
const PROTOCOLS: &str = "https:http:ssh:git";
/// The beginnings of those of the owner's `GIT_` variables that git still gets.
const KEPT_VARIABLES: [&str; 5] =
    ["GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL_"];

/// The whole output of a command that a check rests on. A part of it would not do.
pub type Setting = (String, String);

pub struct Runner {
    pub checkout: Checkout,
    pub settings: Vec<Setting>,
    pub is_networked: bool,
    /// `None` where git runs outside the sandbox.
    pub rules: Option<Rules>,
}

impl Runner {
    pub async fn command(&self, folder: &Path, args: &[&str]) -> Result<Command, Fault> {
        let variables = [
            ("GIT_DIR", self.checkout.git_dir.clone()),
            ("GIT_WORK_TREE", self.checkout.top.clone()),
            ("GIT_CONFIG_GLOBAL", NULL_DEVICE.into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("GIT_ALLOW_PROTOCOL", if self.is_networked { PROTOCOLS } else { "none" }.into()),
            // Git knows these two words, and starts nothing for them.
            ("GIT_EDITOR", ":".into()),
            ("GIT_SEQUENCE_EDITOR", ":".into()),
            ("GIT_PAGER", "cat".into()),
        ];
        let git = Git::new(folder, None).with(&self.settings, &variables);
        let mut command = git.command(args);
        let login = environment::login();
        let is_ours = |name: &str| {
            variables.iter().any(|it| it.0 == name)
                || ["GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"]
                    .iter()
                    .chain(&["GIT_TERMINAL_PROMPT", "GIT_ASKPASS", "GIT_OPTIONAL_LOCKS"])
                    .chain(&KEPT_VARIABLES)
                    .any(|start| name.starts_with(start))
        };
        for name in environment::whole(login).into_keys() {
            if name.starts_with("GIT_") && !is_ours(&name) {
                command.env_remove(name);
            }
        }
        let Some(rules) = self.rules.clone() else { return Ok(command) };
        blocking(move || confine::apply(command, &rules)).await.map_err(|error| {
            Fault::new(ErrorCode::Failed, format!("git cannot be confined: {error}"))
        })
    }

    /// `grep`, `rm` and others open a tracked path by name, even if its folder is now a link.
    pub async fn check_tracked_folders(&self) -> Result<(), Fault> {
        let top = self.checkout.top.clone();
        let command = self.command(&top, &["ls-files", "-z"]).await?;
        let listed = ask(command, MAX_INDEX_LISTING_BYTES).await?;
        blocking(move || {
            let names = listed.text();
            let paths = names.split_terminator('\0').map(Path::new);
            let folders: HashSet<_> = paths.flat_map(|it| it.ancestors().skip(1)).collect();
            // A name that is not UTF-8 cannot be looked up from this listing.
            let is_suspect = |it: &&Path| {
                top.join(it).is_symlink() || it.to_string_lossy().contains('\u{fffd}')
            };
            match folders.into_iter().find(is_suspect).map(PathBuf::from) {
                Some(link) => Err(refusal(format!(
                    "{} has tracked files, and may now be a link; `add --all` or `reset --hard` settles that",
                    link.display()
                ))),
                None => Ok(()),
            }
        })
        .await
    }
}

pub async fn finish(command: Command, limits: Limits) -> Result<Finished, Fault> {
    ac_os::run::run(command, limits).await.map_err(|error| match error {
        RunError::Timeout(limit) => git_fault(GitError::Timeout(limit)),
        RunError::Start(error) => git_fault(error.into()),
    })
}

pub async fn ask(command: Command, output_bytes: usize) -> Result<Captured, Fault> {
    let ran = finish(command, Limits { time: INQUIRY_TIMEOUT, output_bytes }).await?;
    let why = match ran.status.success() {
        true if !ran.stdout.truncated => return Ok(ran.stdout),
        true => "its settings or its index are too large".into(),
        false => format!("{:.500}", ran.stderr.text().trim_end()),
    };
    Err(Fault::new(ErrorCode::Failed, format!("cannot check the repository: {why}")))
}
