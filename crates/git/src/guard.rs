use std::path::{Path, PathBuf};

use ac_config::{Config, Folders, masking};
use ac_os::{blocking, confine::Rules, describe};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::PathPolicy;

use crate::TaintedRepos;

pub(super) type Settings = Vec<(String, String)>;

/// How git runs in a checkout that a confined job has been able to write.
#[derive(Debug)]
pub struct GitSandbox {
    pub(super) rules: Rules,
    pub(super) mirror: PathBuf,
    pub(super) trusted: Settings,
}

impl GitSandbox {
    /// Lets git write in one more folder, which must exist.
    pub fn lend(mut self, folder: &Path) -> Self {
        self.rules.writable.push(ac_os::paths::real_path(folder));
        self
    }
}

/// As [`guard`], off the thread that serves the link.
pub async fn load_guard(
    config: &Config,
    folders: &Folders,
    checkout: &Path,
    writes: bool,
) -> Result<Option<GitSandbox>, Fault> {
    let config = config.clone();
    let folders = folders.clone();
    let checkout = checkout.to_owned();
    blocking(move || guard_for(&config, &folders, &checkout, writes)).await
}

/// What git needs around it in a checkout, if a confined job has been able to write that.
pub fn guard_for(
    config: &Config,
    folders: &Folders,
    checkout: &Path,
    writes: bool,
) -> Result<Option<GitSandbox>, Fault> {
    let exposure = TaintedRepos::load(&folders.state)
        .map_err(|error| Fault::new(ErrorCode::Internal, describe(&error)))?;
    if exposure.is_empty() || !exposure.reaches(&ac_sandbox::places_of(checkout)) {
        return Ok(None);
    }
    let path_policy = PathPolicy::new(config, folders);
    let mut rules = path_policy.rules(masking::secret_variables(config));
    if writes {
        rules.writable = path_policy.writable(Some(checkout))?;
    } else {
        rules.network = false;
    }
    Ok(Some(exposure.guard(checkout, rules)))
}
