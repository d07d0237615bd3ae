use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::Path,
};

use cap_std::fs::{Dir, Metadata, MetadataExt as _, OpenOptions, OpenOptionsExt as _};

pub use super::native::reserve;
use super::native::{make_private_in, mount_id};
use crate::walk::FolderId;

pub const NULL_DEVICE: &str = "/dev/null";
/// The unit of a file's `blocks`.
pub const BLOCK_BYTES: u64 = 512;

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

pub fn make_private(dir: &Path) -> io::Result<()> {
    fs::set_permissions(dir, Permissions::from_mode(0o700))
}

pub fn allow_emptying(parent: &Dir, name: &OsStr) -> io::Result<()> {
    let is_open = parent.symlink_metadata(name)?.mode() & 0o700 == 0o700;
    if is_open { Ok(()) } else { make_private_in(parent, name) }
}

pub fn folder_id(dir: &Dir) -> io::Result<FolderId> {
    let metadata = dir.dir_metadata()?;
    let device = metadata.dev();
    Ok(FolderId { mount: mount_id(dir).unwrap_or(device), device, inode: metadata.ino() })
}

pub fn disk_bytes(file: &Metadata) -> u64 {
    file.blocks().saturating_mul(BLOCK_BYTES)
}

pub fn is_private(path: &Path) -> io::Result<bool> {
    let metadata = fs::metadata(path)?;
    Ok(metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o077 == 0)
}

pub fn open_excluding_writers(path: &Path) -> io::Result<(File, bool)> {
    let file = File::open(path)?;
    let has_writer = !super::native::exclude_writers(&file);
    Ok((file, has_writer))
}

pub fn may_write(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// On macOS, std syncs with `F_FULLFSYNC`, which empties the drive's cache too.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

/// Opens the folder again, since the handle may be `O_PATH`, which cannot be fsynced.
pub fn sync_open_dir(dir: &Dir) -> io::Result<()> {
    dir.open(".")?.sync_all()
}

pub fn create_in(dir: &Dir, name: &str, is_private: bool) -> io::Result<File> {
    let mode = if is_private { 0o600 } else { 0o666 };
    Ok(dir.open_with(name, OpenOptions::new().write(true).create_new(true).mode(mode))?.into_std())
}

pub fn rename_in(dir: &Dir, from: &str, to: &OsStr) -> io::Result<()> {
    dir.rename(from, dir, to)
}

pub fn mode(file: &Metadata) -> u32 {
    file.mode() & 0o777
}

pub fn set_owner_and_mode(file: &File, mode: u32, old: Option<&Metadata>) -> io::Result<()> {
    // Only root can give a file away, and only a member can give it to a group.
    let _ = fchown(file, None, old.map(|old| old.gid()));
    let _ = fchown(file, old.map(|old| old.uid()), None);
    file.set_permissions(Permissions::from_mode(mode))
}

/// Gives a file another's extended attributes. On Linux, those include its ACL.
pub fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
    const ACL: &[u8] = b"system.posix_acl_access";
    /// These vouch for the old content, as set-id bits do.
    const OF_CONTENT: [&[u8]; 3] = [b"security.capability", b"security.evm", b"security.ima"];
    const MAX_BYTES: usize = 64 << 10;

    // The folder's default ACL is only for new files.
    let _ = fremovexattr(to, ACL);
    let [mut names, mut value] = [0; 2].map(|_| vec![0; MAX_BYTES]);
    let Ok(len) = flistxattr(from, &mut names[..]) else { return Ok(()) };
    for name in names[..len].split(|byte| *byte == 0).filter(|it| !OF_CONTENT.contains(it)) {
        let copied = fgetxattr(from, name, &mut value[..])
            .and_then(|len| fsetxattr(to, name, &value[..len], XattrFlags::empty()));
        // Some are only the system's to set. But without its ACL, the mode would let the group in.
        if name == ACL {
            copied?;
        }
    }
    Ok(())
}

pub fn write_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
    file.write_all_at(bytes, position)
}

pub fn free_space(dir: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(dir)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn identity(path: &Path) -> io::Result<String> {
    // The device number is left out because it can change at a reboot.
    let number = fs::metadata(path)?.ino();
    Ok(format!("{number}-{}", super::native::birth_time(path).unwrap_or(0)))
}
