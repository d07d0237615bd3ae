//! The copy of an extension's folder that its servers run from, made when the owner trusts it.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_protocol::{ErrorCode, Fault};
use ac_verb::paths::failure;

use crate::{
    folders::children,
    package::{Digests, Package},
};

/// The folder of a package whose files a new data folder starts with.
const SEED: &str = "seed";

/// A handle on a trusted copy. The copy is not deleted while any process holds a handle.
#[derive(Clone)]
pub struct TrustedCopy {
    pub folder: PathBuf,
    digests: Arc<Digests>,
    _in_use: Arc<File>,
}

impl TrustedCopy {
    pub fn hold(folder: PathBuf, digests: Digests) -> Result<Self, Fault> {
        let hold = || {
            let lock = ac_os::files::open_lock(&lock_of(&folder))?;
            lock.lock_shared().map(|()| lock)
        };
        let lock = hold().map_err(failure("lock", &folder))?;
        Ok(Self { folder, digests: digests.into(), _in_use: lock.into() })
    }

    /// Checks that the copy is unchanged since it was trusted, and creates the server's data folder
    /// if it is missing.
    pub fn prepare(&self, name: &str, data: &Path) -> Result<(), Fault> {
        // A server may leave anything where it runs, so only the trusted files are read.
        let package = Package::read_listed(&self.folder, self.digests.keys())?;
        if let Some(path) = package.differences(&self.digests).first() {
            let message = format!(
                "{path} has changed since it was trusted; the machine's owner can run `ac-agent extension enable {name}`"
            );
            return Err(Fault::new(ErrorCode::Policy, message));
        }
        if data.exists() { Ok(()) } else { package.below(SEED).write(data) }
    }
}

/// Deletes the copies in a folder that are neither `kept` nor in use. Returns whether any is in
/// use.
pub fn prune(folder: &Path, kept: Option<&Path>) -> bool {
    let mut copies = children(folder);
    copies.retain(|copy| copy.is_dir() && Some(&**copy) != kept);
    let mut is_any_in_use = false;
    for copy in copies {
        let lock = lock_of(&copy);
        let is_free = ac_os::files::open_lock(&lock).is_ok_and(|file| file.try_lock().is_ok());
        if is_free {
            // A copy that cannot be deleted is retried next time.
            let _ = ac_os::files::remove_tree(&copy).and_then(|()| std::fs::remove_file(lock));
        } else {
            is_any_in_use = true;
        }
    }
    is_any_in_use
}

fn lock_of(copy: &Path) -> PathBuf {
    copy.with_extension("lock")
}
