//! Which files in a shared mirror are this machine's. It may delete no others.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use ac_config::{ConfigError, Format, FormatError};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault};
use serde::{Deserialize, Serialize};

use super::{failed, tree::Names};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// Mirrors that this machine published to before, whose claims are kept in case it returns.
const MAX_FORMER_MIRRORS: usize = 8;

/// Holding the ledger is the turn to change the mirror, among all of this machine's processes.
pub struct Ledger {
    pub claims: Claims,
    /// There was no ledger of this mirror.
    pub is_new: bool,
    path: PathBuf,
    lock: File,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Claims {
    /// The mirror that they are in. A ledger from the legacy agent does not say.
    dest: Option<String>,
    pub html: Names,
    #[serde(default)]
    pub pdf: Names,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<Claims>,
}

impl Ledger {
    pub fn open(state: &Path, dest: &Path) -> Result<Self, Fault> {
        let lock = take_turn(state)?;
        let (path, dest) = (state.join("published-ledger.json"), dest.display().to_string());
        // The same names in another mirror may be another machine's.
        let is_of_dest = |claims: &Claims| {
            claims.dest.as_ref().is_none_or(|held| Path::new(held) == Path::new(&dest))
        };
        let mut latest = load(&path)?;
        let earlier = latest.as_mut().map(|it| std::mem::take(&mut it.former)).unwrap_or_default();
        let (ours, mut former): (Vec<_>, _) =
            latest.into_iter().chain(earlier).partition(is_of_dest);
        former.truncate(MAX_FORMER_MIRRORS);
        let claims = ours.into_iter().next();
        let is_new = claims.is_none();
        Ok(Self {
            claims: Claims { dest: Some(dest), former, ..claims.unwrap_or_default() },
            is_new,
            path,
            lock,
        })
    }

    pub fn save(&self) -> Result<(), Fault> {
        FORMAT.save(&self.path, &self.claims).map_err(unusable)
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // Closing would not do while a child that is just starting shares the file.
        let _ = self.lock.unlock();
    }
}

fn take_turn(state: &Path) -> Result<File, Fault> {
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

fn load(path: &Path) -> Result<Option<Claims>, Fault> {
    match FORMAT.load(path) {
        Err(ConfigError::Stored { source: FormatError::Damaged(_), .. }) => load_unversioned(path),
        loaded => loaded.map_err(unusable),
    }
}

/// Takes plain `html` and `pdf` lists. Anything else is put aside, which can only mean less pruning.
fn load_unversioned(path: &Path) -> Result<Option<Claims>, Fault> {
    let bytes = fs::read(path).map_err(failed("read", path))?;
    let claims = serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).ok();
    if claims.is_none() {
        let aside = path.with_extension("json.unread");
        fs::rename(path, &aside).map_err(failed("move", path))?;
        tracing::warn!(
            "the publish ledger cannot be read, and is now {}; to prune the files that it named, \
             run `ac-agent publish-adopt`",
            aside.display()
        );
    }
    Ok(claims)
}

fn unusable(error: ConfigError) -> Fault {
    Fault::new(ErrorCode::Internal, describe(&error))
}
