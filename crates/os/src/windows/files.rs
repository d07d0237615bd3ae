use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::windows::{
        fs::{FileExt, OpenOptionsExt},
        io::{AsRawHandle, HandleOrInvalid, OwnedHandle},
    },
    path::{self, Path},
    ptr::null_mut,
    thread,
    time::{Duration, Instant},
};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata, OpenOptions};
use windows_sys::Win32::{
    Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, GENERIC_WRITE},
    Storage::FileSystem::{
        CREATE_NEW, CreateDirectoryW, CreateFileW, FILE_ALLOCATION_INFO, FILE_ATTRIBUTE_NORMAL,
        FILE_FLAG_BACKUP_SEMANTICS, FILE_READ_ATTRIBUTES, FILE_SHARE_DELETE, FILE_SHARE_READ,
        FileAllocationInfo, GetDiskFreeSpaceExW, READ_CONTROL, SetFileInformationByHandle,
    },
};

use super::{
    check, has_code,
    security::{Access, OwnerOnly},
    wide,
};
use crate::walk::FolderId;

/// Git would take `/dev/null` for a folder on the current drive, which any user can create.
pub const NULL_DEVICE: &str = "NUL";

/// A virus scanner or an indexer holds a file for a moment after it is written.
const RENAME_TIMEOUT: Duration = Duration::from_secs(2);
const RENAME_RETRY: Duration = Duration::from_millis(20);

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let path = path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.is_dir()).collect();
    for dir in missing.into_iter().rev() {
        let name = long_name(dir)?;
        let security = OwnerOnly::folder()?;
        // SAFETY: the name ends in a NUL, and the descriptor outlives the call.
        let created = check(unsafe { CreateDirectoryW(name.as_ptr(), &security.attributes()) });
        created.or_else(|error| if dir.is_dir() { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    let name = long_name(path)?;
    let security = OwnerOnly::file()?;
    // SAFETY: the name ends in a NUL, the descriptor outlives the call, and the handle is new.
    let handle = unsafe {
        HandleOrInvalid::from_raw_handle(CreateFileW(
            name.as_ptr(),
            GENERIC_WRITE,
            FILE_SHARE_READ | FILE_SHARE_DELETE,
            &security.attributes(),
            CREATE_NEW,
            FILE_ATTRIBUTE_NORMAL,
            null_mut(),
        ))
    };
    OwnedHandle::try_from(handle).map(File::from).map_err(|_| io::Error::last_os_error())
}

pub fn make_private(dir: &Path) -> io::Result<()> {
    OwnerOnly::folder()?.apply_to(&fs::canonicalize(dir)?)
}

pub fn is_private(path: &Path) -> io::Result<bool> {
    Access::of(&open(path, READ_CONTROL)?)?.is_private()
}

/// Clears the read-only attribute of a folder and its entries. Git sets it on its objects.
pub fn allow_emptying(parent: &Dir, name: &OsStr) -> io::Result<()> {
    let clear = |dir: &Dir, name: &OsStr| {
        let metadata = dir.symlink_metadata(name)?;
        let mut permissions = metadata.permissions();
        if metadata.is_symlink() || !permissions.readonly() {
            return Ok(());
        }
        permissions.set_readonly(false);
        dir.set_permissions(name, permissions)
    };
    let dir = parent.open_dir_nofollow(name)?;
    for entry in dir.entries()? {
        // Removing it reports the failure, if it matters.
        let _ = clear(&dir, &entry?.file_name());
    }
    clear(parent, name)
}

/// A volume that is mounted in a folder shows as a link, and so is never entered.
pub fn folder_id(dir: &Dir) -> io::Result<FolderId> {
    let folder = winapi_util::file::information(dir.try_clone()?.into_std_file())?;
    let device = folder.volume_serial_number();
    Ok(FolderId { mount: device, device, inode: folder.file_index() })
}

pub fn disk_bytes(file: &Metadata) -> u64 {
    file.len()
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    retry_while_locked(|| fs::rename(from, to))
}

pub fn rename_in(dir: &Dir, from: &str, to: &OsStr) -> io::Result<()> {
    retry_while_locked(|| dir.rename(from, dir, to))
}

/// The file takes its folder's access list.
pub fn create_in(dir: &Dir, name: &str, _is_private: bool) -> io::Result<File> {
    Ok(dir.open_with(name, OpenOptions::new().write(true).create_new(true))?.into_std())
}

pub fn mode(file: &Metadata) -> u32 {
    if file.permissions().readonly() { 0o444 } else { 0o666 }
}

pub fn set_owner_and_mode(file: &File, mode: u32, _old: Option<&Metadata>) -> io::Result<()> {
    let mut permissions = file.metadata()?.permissions();
    permissions.set_readonly(mode & 0o200 == 0);
    file.set_permissions(permissions)
}

/// Does nothing: a handle that was opened for reading cannot be flushed, and NTFS journals renames.
pub fn sync_open_dir(_dir: &Dir) -> io::Result<()> {
    Ok(())
}

fn retry_while_locked(rename: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let deadline = Instant::now() + RENAME_TIMEOUT;
    let is_held = |error: &_| has_code(error, &[ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION]);
    loop {
        match rename() {
            Err(error) if is_held(&error) && Instant::now() < deadline => {
                thread::sleep(RENAME_RETRY);
            }
            result => return result,
        }
    }
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    open(dir, GENERIC_WRITE)?.sync_all()
}

/// The space stays set aside for as long as the file is open.
pub fn reserve(file: &File, offset: u64, len: u64) -> io::Result<()> {
    // Asking for less than the file's length would cut it.
    let size = (offset + len).max(file.metadata()?.len());
    let request = FILE_ALLOCATION_INFO { AllocationSize: size.cast_signed() };
    let input = (&raw const request).cast();
    let bytes = size_of_val(&request) as u32;
    // SAFETY: the handle is open, and the input is this class's structure.
    let reserved = unsafe {
        SetFileInformationByHandle(file.as_raw_handle(), FileAllocationInfo, input, bytes)
    };
    match check(reserved) {
        Err(error) if crate::files::is_disk_full(&error) => Err(error),
        // File systems that cannot reserve differ in how they say so.
        _ => Ok(()),
    }
}

pub fn write_at(file: &File, mut bytes: &[u8], mut position: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.seek_write(bytes, position)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            len => {
                bytes = &bytes[len..];
                position += len as u64;
            }
        }
    }
    Ok(())
}

pub fn free_space(dir: &Path) -> io::Result<u64> {
    // A share's name is accepted only with a final backslash.
    let name = wide(dir.join(""));
    let mut free = 0;
    // SAFETY: the name ends in a NUL, and the other two answers are optional.
    check(unsafe { GetDiskFreeSpaceExW(name.as_ptr(), &mut free, null_mut(), null_mut()) })?;
    Ok(free)
}

pub fn identity(path: &Path) -> io::Result<String> {
    // The creation time is left out because copying can keep it. An index counts its own reuses.
    let file = winapi_util::file::information(open(path, FILE_READ_ATTRIBUTES)?)?;
    Ok(format!("{:x}-{:x}", file.volume_serial_number(), file.file_index()))
}

/// Opens a file or a folder.
fn open(path: &Path, access: u32) -> io::Result<File> {
    File::options().access_mode(access).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

/// The name of something to create, in the form that may pass 260 characters.
fn long_name(path: &Path) -> io::Result<Vec<u16>> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
    Ok(wide(fs::canonicalize(parent)?.join(name)))
}

pub fn open_excluding_writers(path: &Path) -> io::Result<(File, bool)> {
    use windows_sys::Win32::{
        Foundation::ERROR_SHARING_VIOLATION,
        Storage::FileSystem::{FILE_SHARE_DELETE, FILE_SHARE_READ},
    };
    match File::options().read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE).open(path) {
        Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION.cast_signed()) => {
            Ok((File::open(path)?, true))
        }
        file => Ok((file?, false)),
    }
}

pub fn may_write(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| !file.permissions().readonly())
}
