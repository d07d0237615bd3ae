//! Private, durable and reserved files.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt},
    path::Path,
};

use rustix::{fs::FallocateFlags, io::Errno};

/// Creates a folder and its missing parents for the owner alone.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Closes a folder that may have been made by something else to all but its owner.
pub fn make_private(dir: &Path) -> io::Result<()> {
    fs::set_permissions(dir, Permissions::from_mode(0o700))
}

/// Replaces a file, so that a crash leaves the old content or the new. Only the owner can read it.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private_dir(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_dir(dir)
}

/// Waits for a lock that other processes hold only briefly. It is released when the file is dropped.
pub fn lock(path: &Path) -> io::Result<File> {
    path.parent().map(create_private_dir).transpose()?;
    let file = File::options().append(true).create(true).open(path)?;
    file.lock()?;
    Ok(file)
}

/// Makes a folder's entries survive a power cut.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

/// Sets disk space aside past a file's end, without changing its length.
///
/// On a file system that cannot, this does nothing, and a full disk shows when writing.
pub fn reserve(file: &File, offset: u64, len: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, offset, len) {
        Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Writes all the bytes at a position.
pub fn write_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
    file.write_all_at(bytes, position)
}

/// The bytes that this user may still write on a folder's disk.
pub fn free_space(dir: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(dir)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Whether freeing disk space would cure the error.
pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Text that stays the same when a file is renamed, and differs for a copy of it.
pub fn identity(path: &Path) -> io::Result<String> {
    // The device number is left out because it can change at a reboot.
    let metadata = fs::metadata(path)?;
    let born = metadata.created().map_or(0, ac_protocol::timestamp);
    Ok(format!("{}-{born}", metadata.ino()))
}

/// Removes a folder, if it exists, even where a job made parts of it read-only.
pub fn remove_tree(dir: &Path) -> io::Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mut pending = vec![dir.to_owned()];
            while let Some(dir) = pending.pop() {
                make_private(&dir)?;
                for entry in fs::read_dir(dir)? {
                    let entry = entry?;
                    pending.extend(entry.file_type()?.is_dir().then(|| entry.path()));
                }
            }
            fs::remove_dir_all(dir)
        }
        result => result,
    }
}

pub fn is_private(path: &Path) -> io::Result<bool> {
    Ok(fs::metadata(path)?.mode() & 0o077 == 0)
}
