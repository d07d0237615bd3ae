//! Private, durable and reserved files.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, Metadata},
};

pub use super::walk::Outcome;
use super::{
    sys::files as sys,
    walk::{Action, walk},
};

/// A path that is always empty, and under which nobody can create a file.
pub const NULL_DEVICE: &str = sys::NULL_DEVICE;

/// Creates a folder and its missing parents, accessible only to the owner.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    sys::create_private_dir(path)
}

/// Restricts an existing folder to its owner.
pub fn make_private(dir: &Path) -> io::Result<()> {
    if is_private(dir)? { Ok(()) } else { sys::make_private(dir) }
}

/// Whether a file or folder is this user's, and closed to all others but the administrators.
pub fn is_private(path: &Path) -> io::Result<bool> {
    sys::is_private(path)
}

/// Replaces a file atomically and durably. Only the owner can read the new one.
pub fn replace(path: &Path, mut content: &[u8]) -> io::Result<()> {
    replace_from(path, &mut content)
}

/// The same, for content that is too large to hold.
pub fn replace_from(path: &Path, content: &mut impl io::Read) -> io::Result<()> {
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_private_dir(dir)?;
    let mut file = tempfile::Builder::new().make_in(dir, sys::create_private_file)?;
    io::copy(content, &mut file)?;
    file.as_file().sync_all()?;
    sys::rename(file.path(), path)?;
    file.disable_cleanup(true);
    sync_dir(dir)
}

/// Takes an exclusive lock, waiting for other processes, which hold it only briefly. Dropping the
/// file releases it.
pub fn lock(path: &Path) -> io::Result<File> {
    if let Some(dir) = path.parent() {
        create_private_dir(dir)?;
    }
    let file = open_lock(path)?;
    file.lock()?;
    Ok(file)
}

/// Opens or creates a file to lock. It must hold no data: on Windows, a lock also stops readers.
pub fn open_lock(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

/// Opens a file for reading, and returns whether some process has it open for writing.
///
/// If none has, writers are blocked until the file is dropped, so drop it soon. macOS cannot tell,
/// and always returns `false`.
pub fn open_excluding_writers(path: &Path) -> io::Result<(File, bool)> {
    sys::open_excluding_writers(path)
}

/// Whether this user's permissions let them change a file, or add to a folder.
pub fn may_write(path: &Path) -> bool {
    sys::may_write(path)
}

/// Opens a regular file in a folder that a job can write. It follows no link out of the folder, and
/// does not block on a pipe.
pub fn open_regular(dir: &Dir, path: &Path) -> io::Result<cap_std::fs::File> {
    let mut options = cap_std::fs::OpenOptions::new();
    #[cfg(unix)]
    cap_std::fs::OpenOptionsExt::custom_flags(
        &mut options,
        rustix::fs::OFlags::NONBLOCK.bits().cast_signed(),
    );
    let file = dir.open_with(path, options.read(true))?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a plain file"))
    }
}

/// Replaces a file in an open folder atomically and durably.
///
/// With no `mode` the file gets the user's default. It keeps the extended attributes of `old`, and its
/// owner where that is allowed.
pub fn replace_in(
    dir: &Dir,
    name: &OsStr,
    content: &[u8],
    mode: Option<u32>,
    old: Option<&Metadata>,
) -> io::Result<()> {
    replace_if(dir, name, content, mode, old, || Ok(()))
}

/// Like [`replace_in`], for content derived from the file when its metadata was `read`.
///
/// It fails if another program has changed the file since, which it checks just before the rename.
pub fn replace_unchanged_in(
    dir: &Dir,
    name: &OsStr,
    content: &[u8],
    read: &Metadata,
) -> io::Result<()> {
    let version = |file: &Metadata| (file.len(), file.modified().ok());
    replace_if(dir, name, content, Some(mode(read)), Some(read), || {
        if version(&dir.symlink_metadata(name)?) == version(read) {
            return Ok(());
        }
        Err(io::Error::other("another program changed it meanwhile; try again"))
    })
}

fn replace_if(
    dir: &Dir,
    name: &OsStr,
    content: &[u8],
    mode: Option<u32>,
    old: Option<&Metadata>,
    check: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let temporary = format!(".ac-agent-{}.tmp", hex::encode(super::random::<8>()));
    let mut file = sys::create_in(dir, &temporary, mode.is_some())?;
    let finish = || {
        file.write_all(content)?;
        #[cfg(unix)]
        if let Some(Ok(old)) = old.map(|_| open_regular(dir, name.as_ref())) {
            sys::copy_attributes(&old.into_std(), &file)?;
        }
        if let Some(mode) = mode {
            sys::set_owner_and_mode(&file, mode, old)?;
        }
        file.sync_all()?;
        drop(file);
        check()?;
        sys::rename_in(dir, &temporary, name)
    };
    finish().inspect_err(|_| drop(dir.remove_file(&temporary)))?;
    sync_open_dir(dir)
}

/// A file's permission bits. Windows has only `0o444` and `0o666`.
pub fn mode(file: &Metadata) -> u32 {
    sys::mode(file)
}

/// Gives an open file these permission bits, as far as the system has them.
pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    sys::set_owner_and_mode(file, mode, None)
}

/// Opens a folder so that its mode and its times can be set. Windows gives `None`.
pub fn open_for_attributes(dir: &Dir) -> io::Result<Option<File>> {
    cfg!(unix).then(|| Ok(dir.open(".")?.into_std())).transpose()
}

/// Whether a file's owner may run it. No file says so on Windows.
pub fn is_executable(file: &Metadata) -> bool {
    mode(file) & 0o100 != 0
}

/// Creates a file in an open folder, with the user's default permissions for a program or for data.
pub fn create_new_in(dir: &Dir, name: &str, is_executable: bool) -> io::Result<File> {
    let mut options = cap_std::fs::OpenOptions::new();
    cfg_select! {
        unix => {
            cap_std::fs::OpenOptionsExt::mode(&mut options, if is_executable { 0o777 } else { 0o666 });
        }
        _ => { let _ = is_executable; }
    }
    Ok(dir.open_with(name, options.write(true).create_new(true))?.into_std())
}

/// Like [`sync_dir`], for an open folder.
pub fn sync_open_dir(dir: &Dir) -> io::Result<()> {
    sys::sync_open_dir(dir)
}

/// The folder that exposes processes' memory and environments as files, if there is one.
pub fn process_folder() -> Option<PathBuf> {
    cfg!(target_os = "linux").then(|| "/proc".into())
}

/// Fsyncs a folder, so that its entries survive a power cut.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    sys::sync_dir(dir)
}

/// Preallocates disk space past a file's end, without changing its length.
///
/// On a file system that cannot, this does nothing, and a full disk shows when writing.
pub fn reserve(file: &File, offset: u64, len: u64) -> io::Result<()> {
    sys::reserve(file, offset, len)
}

/// Writes all the bytes at a position.
pub fn write_at(file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
    sys::write_at(file, bytes, position)
}

/// The bytes that this user may still write on a folder's disk.
pub fn free_space(dir: &Path) -> io::Result<u64> {
    sys::free_space(dir)
}

/// Whether the error means that a disk or a quota is full.
pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Identifies a file. The text stays the same after a rename, and differs for a copy.
pub fn identity(path: &Path) -> io::Result<String> {
    sys::identity(path)
}

/// Whether two texts that end in an [`identity`] may refer to the same file.
///
/// An unknown birth time is written as 0, and then only the inode numbers are compared.
pub fn is_same_identity(a: &str, b: &str) -> bool {
    let number = |identity| str::rsplit_once(identity, '-').map(|(number, _)| number);
    if is_exact_identity(a) && is_exact_identity(b) { a == b } else { number(a) == number(b) }
}

/// Whether an [`identity`] includes a birth time.
pub fn is_exact_identity(identity: &str) -> bool {
    !identity.ends_with("-0")
}

/// Removes whatever is at a path, at any depth, even where a job made parts of it read-only.
///
/// It follows no link and enters no other mount. If an entry cannot be removed, all the others are,
/// and the error names that entry.
pub fn remove_tree(dir: &Path) -> io::Result<()> {
    #[cfg(windows)]
    #[expect(clippy::disallowed_methods, reason = "here it does not recurse, and takes any name")]
    if std::fs::remove_dir_all(dir).is_ok() {
        return Ok(());
    }
    walk_from_parent(dir, Action::ForceRemove)?.result
}

/// Like [`remove_tree`] for the entry `path` of an open folder, but changes no permissions.
pub fn remove_tree_in(parent: &Dir, path: &Path) -> io::Result<()> {
    walk(parent, path, Action::Remove)?.result
}

/// Adds up the disk space of a tree. The outcome says if a part could not be read.
pub fn measure_tree(dir: &Path) -> io::Result<Outcome> {
    walk_from_parent(dir, Action::Measure)
}

/// A temporary folder for another program to write in. Dropping it calls [`remove_tree`].
pub struct TempDir(PathBuf);

impl TempDir {
    pub fn new() -> io::Result<Self> {
        Ok(Self(tempfile::tempdir()?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.0) {
            tracing::warn!("cannot remove a temporary folder: {error}");
        }
    }
}

/// A path that does not exist counts as an empty tree.
fn walk_from_parent(path: &Path, action: Action) -> io::Result<Outcome> {
    let path = std::path::absolute(path)?;
    let parent = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let parent = Dir::open_ambient_dir(parent, ambient_authority());
    match parent.and_then(|parent| walk(&parent, &path, action)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(Outcome { bytes: 0, result: Ok(()) })
        }
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_replaced_file_is_private_and_has_a_new_identity() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a").join("b").join("file");
        replace(&path, b"old").unwrap();
        let before = identity(&path).unwrap();
        replace(&path, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_ne!(identity(&path).unwrap(), before);
        assert!(path.ancestors().take(3).all(|path| is_private(path).unwrap()));
        assert!(!is_private(dir.path().ancestors().last().unwrap()).unwrap());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn an_identity_has_the_birth_time_that_the_kernel_knows_whatever_the_c_library() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut stat = std::process::Command::new("stat");
        let seconds = stat.args(["-c", "%W"]).arg(file.path()).output().unwrap().stdout;
        let identity = identity(file.path()).unwrap();
        let millis: i64 = identity.rsplit_once('-').unwrap().1.parse().unwrap();
        assert_eq!(format!("{}\n", millis / 1000).into_bytes(), seconds);
    }

    #[test]
    fn an_unknown_birth_time_does_not_make_a_file_look_copied() {
        assert!(
            is_same_identity("host/7-100", "host/7-0")
                && is_same_identity("host/7-0", "host/7-100")
        );
        assert!(!is_same_identity("host/7-100", "host/7-200"));
        assert!(
            !is_same_identity("host/7-0", "host/8-100")
                && !is_same_identity("other/7-0", "host/7-0")
        );
    }

    #[test]
    fn reserving_keeps_the_content_and_the_length() {
        let file = tempfile::tempfile().unwrap();
        write_at(&file, b"content", 3).unwrap();
        reserve(&file, 10, 1 << 20).unwrap();
        reserve(&file, 0, 1).unwrap();
        assert_eq!(file.metadata().unwrap().len(), 10);
    }

    #[test]
    fn a_tree_with_read_only_parts_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("top").join("inner").join("file");
        replace(&file, b"").unwrap();
        for path in file.ancestors().take(2) {
            let mut permissions = path.metadata().unwrap().permissions();
            permissions.set_readonly(true);
            fs::set_permissions(path, permissions).unwrap();
        }
        remove_tree(&dir.path().join("top")).unwrap();
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn folders_of_several_batches_are_measured_and_removed_whole() {
        let dir = TempDir::new().unwrap();
        let top = dir.path().join("top");
        for number in 0..81 {
            let folder = top.join((number / 9).to_string());
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(number.to_string()), crate::random::<65_536>()).unwrap();
        }
        let measured = measure_tree(&top).unwrap();
        measured.result.unwrap();
        assert_eq!(measured.bytes / 65_536, 81);
        remove_tree(&top).unwrap();
        assert!(!top.exists());
        remove_tree(&top.join("missing")).unwrap();
    }

    #[cfg(unix)]
    #[test]
    fn links_are_removed_and_their_targets_stay() {
        let dir = TempDir::new().unwrap();
        let [kept, top, link] = ["kept", "top", "link"].map(|name| dir.path().join(name));
        replace(&kept.join("file"), b"").unwrap();
        fs::create_dir(&top).unwrap();
        for link in [&link, &top.join("link")] {
            std::os::unix::fs::symlink(&kept, link).unwrap();
        }
        remove_tree(&top).unwrap();
        remove_tree(&link).unwrap();
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
        assert!(kept.join("file").exists());
    }
}
