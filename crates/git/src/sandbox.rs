//! Decides whether git must run in the sandbox in a checkout.
//!
//! No job changes a repository's settings, so most often it need not. But the owner's own settings
//! can name a script in the working tree, and a job that is still running may have made a submodule
//! that has yet to be checked.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use ac_config::{Config, Folders};
use ac_os::blocking;
use ac_protocol::{Fault, job::Permission};
use ac_sandbox::{Request, Sandbox};

use crate::{Git, old_checkouts, parse_setting};

/// These filters run a program from the `PATH` that reads no settings from the tree.
const KNOWN_FILTERS: [&str; 2] = ["git-lfs ", "\"git-crypt\" "];

/// How git runs in a checkout that it cannot trust.
#[derive(Debug)]
pub struct GitSandbox {
    /// `None` on a machine that has no sandbox.
    pub(super) sandbox: Option<Sandbox>,
    /// The report that the owner must deal with before git may use their credentials here.
    pub(super) report: Option<PathBuf>,
}

impl GitSandbox {
    /// Lets git write in a folder of the agent's, which must exist.
    pub fn with_writable(mut self, folder: &Path) -> Self {
        self.sandbox = self.sandbox.map(|sandbox| sandbox.with_private(folder));
        self
    }
}

/// Returns the sandbox that git needs in a checkout, if it needs one.
pub async fn load_sandbox(
    config: &Config,
    folders: &Folders,
    checkout: &Path,
    writes: bool,
) -> Result<Option<GitSandbox>, Fault> {
    let git = Git::new(checkout, None);
    let has_unsafe_setting = !git.unsafe_settings(true).await.is_empty();
    let (config, folders, checkout) = (config.clone(), folders.clone(), checkout.to_owned());
    blocking(move || {
        let report = old_checkouts::blocking_report(&folders.state, &checkout);
        let is_needed = has_unsafe_setting
            || report.is_some()
            || ac_sandbox::is_in_use(&folders.state, &checkout);
        if !is_needed || ac_os::confine::available().is_err() {
            return Ok(report.map(|report| GitSandbox { sandbox: None, report: Some(report) }));
        }
        let permission = if writes { Permission::WorkspaceWrite } else { Permission::ReadOnly };
        let request = Request { permission, workspace: Some(&checkout), hidden: &[] };
        Ok(Some(GitSandbox { sandbox: Some(Sandbox::new(&config, &folders, &request)?), report }))
    })
    .await
}

impl Git<'_> {
    /// Returns the key of an include or an unknown filter in the repository's config. Either could
    /// make git run a program that a file in the working tree controls. Reading the config runs
    /// nothing.
    pub async fn unsafe_setting(self) -> Option<String> {
        self.unsafe_settings(false).await.into_iter().next()
    }

    /// The names of the unknown filters in any config that this git reads.
    pub(crate) async fn unknown_filters(self) -> BTreeSet<String> {
        let keys = self.unsafe_settings(true).await;
        keys.iter()
            .filter_map(|key| Some(key.strip_prefix("filter.")?.rsplit_once('.')?.0.into()))
            .collect()
    }

    /// A tree's attributes can choose a filter of the owner's global config too.
    async fn unsafe_settings(self, with_owners_filters: bool) -> Vec<String> {
        let keys = r"^(include.*\.path|filter\..*\.(clean|smudge|process))$";
        let found =
            self.listing(&["config", "--null", "--show-scope", "--get-regexp", keys], "").await;
        let found = found.unwrap_or_default();
        let fields = Vec::from_iter(found.split_terminator('\0'));
        let unsafe_key = |&[scope, setting]: &[&str; 2]| {
            let (key, value) = parse_setting(setting);
            let counts = scope == "local" || (with_owners_filters && key.starts_with("filter."));
            (counts && !KNOWN_FILTERS.iter().any(|it| value.starts_with(it))).then_some(key)
        };
        fields.as_chunks().0.iter().filter_map(unsafe_key).collect()
    }
}
