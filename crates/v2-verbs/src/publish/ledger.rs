//! The ledger: the list of the files in a shared mirror that this machine owns. It may delete no
//! others.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use ac_config::{ConfigError, Format, FormatError};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault};
use serde::{Deserialize, Serialize};

use super::{failed, mirror_dir::Names};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// How many earlier mirrors' lists are kept, in case this machine publishes to one again.
const MAX_FORMER_MIRRORS: usize = 8;

/// The loaded ledger. It holds a lock, so only one process on this machine changes the mirror at a
/// time.
pub struct Ledger {
    pub files: OwnedFiles,
    /// There was no ledger of this mirror.
    pub is_new: bool,
    path: PathBuf,
    lock: File,
}

#[derive(Default, Serialize, Deserialize)]
pub struct OwnedFiles {
    /// The mirror that the files are in. A ledger from version 2 does not say.
    dest: Option<String>,
    pub html: Names,
    #[serde(default)]
    pub pdf: Names,
    /// The lists for earlier mirrors, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<OwnedFiles>,
}

impl Ledger {
    pub fn open(state: &Path, dest: &Path) -> Result<Self, Fault> {
        let lock = lock_ledger(state)?;
        let path = state.join("published-ledger.json");
        let dest = dest.display().to_string();
        // The same names in another mirror may be another machine's.
        let is_of_dest = |files: &OwnedFiles| {
            files.dest.as_ref().is_none_or(|held| Path::new(held) == Path::new(&dest))
        };
        let mut latest = load(&path)?;
        let earlier = latest.as_mut().map(|it| std::mem::take(&mut it.former)).unwrap_or_default();
        let (ours, mut former): (Vec<_>, _) =
            latest.into_iter().chain(earlier).partition(is_of_dest);
        former.truncate(MAX_FORMER_MIRRORS);
        let files = ours.into_iter().next();
        let is_new = files.is_none();
        Ok(Self {
            files: OwnedFiles { dest: Some(dest), former, ..files.unwrap_or_default() },
            is_new,
            path,
            lock,
        })
    }

    pub fn save(&self) -> Result<(), Fault> {
        FORMAT.save(&self.path, &self.files).map_err(unusable)
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // Closing the file would not unlock it while a child process that is just starting shares
        // it.
        let _ = self.lock.unlock();
    }
}

fn lock_ledger(state: &Path) -> Result<File, Fault> {
    let path = state.join("publish.lock");
    let file =
        ac_os::files::create_private_dir(state).and_then(|()| ac_os::files::open_lock(&path));
    let file = file.map_err(failed("open", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(Fault::new(ErrorCode::Conflict, "publish already running"))
        }
        Err(TryLockError::Error(error)) => Err(failed("lock", &path)(error)),
    }
}

fn load(path: &Path) -> Result<Option<OwnedFiles>, Fault> {
    match FORMAT.load(path) {
        Err(ConfigError::Stored { source: FormatError::Damaged(_), .. }) => load_unversioned(path),
        loaded => loaded.map_err(unusable),
    }
}

/// Loads a ledger that has only `html` and `pdf` lists. Any other file is renamed, which can only
/// mean less pruning.
fn load_unversioned(path: &Path) -> Result<Option<OwnedFiles>, Fault> {
    let bytes = fs::read(path).map_err(failed("read", path))?;
    let files = serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).ok();
    if files.is_none() {
        let aside = path.with_extension("json.unread");
        fs::rename(path, &aside).map_err(failed("move", path))?;
        tracing::warn!(
            "the publish ledger cannot be read, and is now {}; to prune the files that it named, \
             run `ac-agent publish-adopt`",
            aside.display()
        );
    }
    Ok(files)
}

fn unusable(error: ConfigError) -> Fault {
    Fault::new(ErrorCode::Internal, describe(&error))
}
