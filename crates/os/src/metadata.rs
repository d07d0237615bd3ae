//! What the system records about a file, beyond what std gives on every platform.

use std::{
    fs::{self, Metadata},
    io,
    path::Path,
    time::SystemTime,
};

/// When a file's content, name or attributes last changed. Unlike its modification time, no program
/// can set this.
pub fn changed_at(file: &Metadata) -> SystemTime {
    cfg_select! {
        unix => {
            use std::os::unix::fs::MetadataExt;
            let seconds = file.ctime().try_into().unwrap_or(0);
            SystemTime::UNIX_EPOCH + std::time::Duration::new(seconds, file.ctime_nsec() as u32)
        }
        _ => file.modified().unwrap_or(SystemTime::UNIX_EPOCH),
    }
}

/// When the entry at a path was created, if it exists and its file system records that.
pub fn created_at(path: &Path) -> Option<SystemTime> {
    cfg_select! {
        target_os = "linux" => {
            use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
            let file = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME).ok()?;
            let time = Some(file.stx_btime).filter(|_| file.stx_mask & StatxFlags::BTIME.bits() != 0)?;
            Some(SystemTime::UNIX_EPOCH + std::time::Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec))
        }
        _ => path.symlink_metadata().ok()?.created().ok(),
    }
}

/// Whether a folder in an overlay's upper layer hides the folder below it.
pub fn is_opaque(folder: &Path) -> bool {
    cfg_select! {
        target_os = "linux" => {
            let mut value = [0];
            rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
        }
        _ => {
            let _ = folder;
            false
        }
    }
}

/// How many names a file has.
pub fn link_count(file: &Metadata) -> u64 {
    cfg_select! {
        unix => std::os::unix::fs::MetadataExt::nlink(file),
        _ => {
            let _ = file;
            1
        }
    }
}

/// Whether a file belongs to this process's user, where the system says so.
pub fn is_own(file: &Metadata) -> bool {
    cfg_select! {
        unix => std::os::unix::fs::MetadataExt::uid(file) == rustix::process::geteuid().as_raw(),
        _ => {
            let _ = file;
            true
        }
    }
}

/// Whether every user may read a file.
pub fn is_public(file: &Metadata) -> bool {
    mode(file) & 0o004 != 0
}

/// Gives a folder's owner full access to it, unless they have that.
pub fn allow_owner(folder: &Path) -> io::Result<()> {
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || mode(&found) & 0o700 == 0o700 {
        return Ok(());
    }
    let permissions = cfg_select! {
        unix => std::os::unix::fs::PermissionsExt::from_mode(mode(&found) | 0o700),
        _ => found.permissions(),
    };
    fs::set_permissions(folder, permissions)
}

/// Creates a symbolic link inside a folder. Its target may be outside.
pub fn link(dir: &cap_std::fs::Dir, name: &Path, target: &Path) -> io::Result<()> {
    cfg_select! {
        unix => dir.symlink_contents(target, name),
        _ => dir.symlink_file(target, name),
    }
}

fn mode(file: &Metadata) -> u32 {
    cfg_select! {
        unix => std::os::unix::fs::MetadataExt::mode(file),
        _ => if file.permissions().readonly() { 0o555 } else { 0o777 },
    }
}
