//! The checks, the lock and the atomic write that every change to a user's file uses.

use std::{
    io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ac_git::{is_git_internal, is_git_name};
use ac_os::KeyedLocks;
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_verb::{
    Context, PathScope,
    paths::{ResolvedPath, descend},
};
use cap_fs_ext::DirExt;
use cap_std::fs::Metadata;
use tokio::{runtime::Handle, sync::OwnedMutexGuard};

use super::open::{if_present, require_regular};

/// Checks that a resolved path may be changed. `text` is the path as the caller wrote it.
pub fn check_allowed(context: &Context, text: &str, path: &Path) -> Result<(), Fault> {
    let why = if context.config.policy.max_permission() == Permission::ReadOnly {
        "this machine's policy is read_only, so no tool changes a file; its owner can raise \
         `policy.max_permission`"
    } else if Path::new(text).iter().any(is_git_name) || is_git_internal(path) {
        "no tool changes `.git` or a bare repository, since git runs what its settings name; use \
         the `git` tool"
    } else {
        return Ok(());
    };
    Err(Fault::new(ErrorCode::Policy, why))
}

/// Locks a path against changes by other calls. It blocks the thread while it waits.
pub fn lock(path: &Path) -> OwnedMutexGuard<()> {
    static LOCKS: LazyLock<KeyedLocks<PathBuf>> = LazyLock::new(KeyedLocks::default);
    Handle::current().block_on(LOCKS.lock(path.into()))
}

/// As [`ResolvedPath::open`], but creates any missing parent folders.
pub fn create_parents(path_scope: &PathScope, path: &Path) -> io::Result<ResolvedPath> {
    // The caller may not create folders above an allowed path.
    if let Some(above) = path_scope.root_of(path).and_then(Path::parent) {
        above.metadata()?;
    }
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

/// Writes a regular file atomically. With no `mode`, an existing file keeps its mode.
pub fn replace(resolved: &ResolvedPath, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    let old = if_present(resolved.parent.symlink_metadata(&resolved.name))?;
    if let Some(old) = &old {
        require_writable(old)?;
    }
    let mode = mode.or(old.as_ref().map(ac_os::files::mode));
    ac_os::files::replace_in(&resolved.parent, &resolved.name, content, mode, old.as_ref())
}

/// Replaces a file, unless it has changed since it had the metadata `read`.
pub fn replace_unchanged(
    resolved: &ResolvedPath,
    content: &[u8],
    read: &Metadata,
) -> io::Result<()> {
    require_writable(read)?;
    ac_os::files::replace_unchanged_in(&resolved.parent, &resolved.name, content, read)
}

fn require_writable(file: &Metadata) -> io::Result<()> {
    require_regular(file)?;
    // A rename checks only the folder's permissions.
    if file.permissions().readonly() {
        return Err(io::Error::other("it is marked as read-only"));
    }
    Ok(())
}
