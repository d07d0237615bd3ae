//! Decides whether git must run in the sandbox in a checkout, and with which rules.

use std::path::{Path, PathBuf};

use ac_config::{Config, Folders, masking};
use ac_os::{blocking, confine::Rules, describe};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::PathPolicy;

use crate::{Setting, TaintedRepos};

/// How git runs in a tainted checkout.
#[derive(Debug)]
pub struct GitSandbox {
    pub(super) rules: Rules,
    /// The private bare repository through which fetches and pushes go.
    pub(super) mirror: PathBuf,
    /// The fetch settings from before the checkout was tainted.
    pub(super) trusted: Vec<Setting>,
}

impl GitSandbox {
    /// Lets git write in one more folder, which must exist.
    pub fn with_writable(mut self, folder: &Path) -> Self {
        self.rules.writable.push(ac_os::paths::real_path(folder));
        self
    }
}

/// Runs [`sandbox_for`] on a blocking thread.
pub async fn load_sandbox(
    config: &Config,
    folders: &Folders,
    checkout: &Path,
    writes: bool,
) -> Result<Option<GitSandbox>, Fault> {
    let config = config.clone();
    let folders = folders.clone();
    let checkout = checkout.to_owned();
    blocking(move || sandbox_for(&config, &folders, &checkout, writes)).await
}

/// Returns the sandbox that git needs in a checkout, or `None` if the checkout is not tainted.
pub fn sandbox_for(
    config: &Config,
    folders: &Folders,
    checkout: &Path,
    writes: bool,
) -> Result<Option<GitSandbox>, Fault> {
    let tainted = TaintedRepos::load(&folders.state)
        .map_err(|error| Fault::new(ErrorCode::Internal, describe(&error)))?;
    if tainted.is_empty() || !tainted.reaches(&ac_sandbox::real_checkout_paths(checkout)) {
        return Ok(None);
    }
    let path_policy = PathPolicy::new(config, folders);
    let mut rules = path_policy.rules(masking::secret_variables(config));
    if writes {
        rules.writable = path_policy.writable(Some(checkout))?;
    } else {
        rules.network = false;
    }
    Ok(Some(tainted.sandbox(checkout, rules)))
}
