//! What every change to a user's file goes through.

use std::{
    io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ac_git::{is_git_name, is_gits};
use ac_os::KeyedLocks;
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_verb::{
    Context, PathScope,
    paths::{ResolvedPath, descend},
};
use cap_fs_ext::DirExt;
use cap_std::fs::Metadata;
use tokio::{runtime::Handle, sync::OwnedMutexGuard};

use super::open::{if_present, require_plain};

/// Refuses a change at a resolved path, which the caller spelled as `text`.
pub fn permit(context: &Context, text: &str, path: &Path) -> Result<(), Fault> {
    let why = if context.config.policy.ceiling() == Permission::ReadOnly {
        "this machine's policy is read_only, so no tool changes a file; its owner can raise \
         `policy.max_permission`"
    } else if Path::new(text).iter().any(is_git_name) || is_gits(path) {
        "no tool changes `.git` or a bare repository, since git runs what its settings name; use \
         the `git` tool"
    } else {
        return Ok(());
    };
    Err(Fault::new(ErrorCode::Policy, why))
}

/// Waits, on a blocking thread, until no other call is changing the file.
pub fn turn(path: &Path) -> OwnedMutexGuard<()> {
    static TURNS: LazyLock<KeyedLocks<PathBuf>> = LazyLock::new(KeyedLocks::default);
    Handle::current().block_on(TURNS.lock(path.into()))
}

/// As [`ResolvedPath::open`], making the folders that are missing.
pub fn make_way(path_scope: &PathScope, path: &Path) -> io::Result<ResolvedPath> {
    // Those above an allowed path are not the caller's to make.
    path_scope.root_of(path).and_then(Path::parent).map(Path::metadata).transpose()?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let parent = descend(folder, |dir, name| {
        if let Some(next) = if_present(dir.open_dir_nofollow(name))? {
            return Ok(next);
        }
        match dir.create_dir(name) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => ac_os::files::sync_open_dir(&dir)?,
        }
        dir.open_dir_nofollow(name)
    })?;
    Ok(ResolvedPath { parent, name: name.into(), path: path.into() })
}

/// Writes a plain file atomically. With no `mode`, one that exists keeps its own.
pub fn replace(spot: &ResolvedPath, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    let old = if_present(spot.parent.symlink_metadata(&spot.name))?;
    old.as_ref().map(require_writable).transpose()?;
    let mode = mode.or(old.as_ref().map(ac_os::files::mode));
    ac_os::files::replace_in(&spot.parent, &spot.name, content, mode, old.as_ref())
}

/// Writes what was made from the file as it was at `read`, unless it has changed since.
pub fn replace_unchanged(spot: &ResolvedPath, content: &[u8], read: &Metadata) -> io::Result<()> {
    require_writable(read)?;
    ac_os::files::replace_unchanged_in(&spot.parent, &spot.name, content, read)
}

fn require_writable(file: &Metadata) -> io::Result<()> {
    require_plain(file)?;
    // A rename asks only the folder.
    if file.permissions().readonly() {
        return Err(io::Error::other("it is marked as read-only"));
    }
    Ok(())
}
