//! The file operations that differ between operating systems.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

/// On Windows, the folder inherits its parent's permissions.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Makes a folder's entries survive a power cut.
#[cfg(unix)]
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

#[cfg(windows)]
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(dir)?.sync_all()
}

/// Text that stays the same when a file is renamed, and differs for a copy of it.
#[cfg(unix)]
pub fn identity(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    let born = metadata.created().map_or(0, ac_protocol::timestamp);
    Ok(format!("{}-{born}", std::os::unix::fs::MetadataExt::ino(&metadata)))
}

#[cfg(windows)]
pub fn identity(path: &Path) -> io::Result<String> {
    let file = winapi_util::file::information(File::open(path)?)?;
    Ok(format!("{:x}-{:x}", file.volume_serial_number(), file.file_index()))
}
