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

/// While one of these lives, in any process, the copy is not deleted.
#[derive(Clone)]
pub struct Trusted {
    pub folder: PathBuf,
    digests: Arc<Digests>,
    _in_use: Arc<File>,
}

impl Trusted {
    pub fn hold(folder: PathBuf, digests: Digests) -> Result<Self, Fault> {
        let hold = || {
            let lock = ac_os::files::open_lock(&lock_of(&folder))?;
            lock.lock_shared().map(|()| lock)
        };
        let lock = hold().map_err(failure("lock", &folder))?;
        Ok(Self { folder, digests: digests.into(), _in_use: lock.into() })
    }

    /// Checks that it still has what was trusted, and makes a server's data folder if that is new.
    pub fn ready(&self, name: &str, data: &Path) -> Result<(), Fault> {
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

/// Deletes the copies in a folder that are neither `kept` nor in use, and says whether any is in use.
pub fn prune(home: &Path, kept: Option<&Path>) -> bool {
    let mut copies = children(home);
    copies.retain(|copy| copy.is_dir() && Some(&**copy) != kept);
    let delete = |copy: &&PathBuf| {
        let lock = lock_of(copy);
        let is_free = ac_os::files::open_lock(&lock).is_ok_and(|file| file.try_lock().is_ok());
        if is_free {
            // What is left now goes the next time.
            let _ = ac_os::files::remove_tree(copy).and_then(|()| std::fs::remove_file(lock));
        }
        is_free
    };
    copies.iter().filter(delete).count() < copies.len()
}

fn lock_of(copy: &Path) -> PathBuf {
    copy.with_extension("lock")
}
