//! Opens and reads files by handle. It follows no symlink, and opens nothing that could block.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Read},
    path::Path,
};

use ac_protocol::Fault;
use ac_verb::paths::{ResolvedPath, failure};
use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, FileType, Metadata, OpenOptions};

/// The largest file that is held in memory whole.
pub const MAX_FILE_BYTES: u64 = 16 << 20;
/// A folder's names are held in memory to be sorted.
pub const MAX_FOLDER_ENTRIES: usize = 200_000;

/// An open regular file.
pub struct RegularFile {
    pub file: File,
    pub metadata: Metadata,
}

impl RegularFile {
    /// Opens a path that the caller's `PathScope` has resolved.
    pub fn open(path: &Path) -> Result<Self, Fault> {
        ResolvedPath::open(path.into())
            .and_then(|resolved| Self::open_resolved(&resolved))
            .map_err(failure("read", path))
    }

    /// Checks the file's type and then opens it, since opening a device can have side effects.
    pub fn open_resolved(resolved: &ResolvedPath) -> io::Result<Self> {
        require_regular(&resolved.parent.symlink_metadata(&resolved.name)?)?;
        Self::open_listed(&resolved.parent, &resolved.name)
    }

    /// Opens an entry that was just listed as a regular file.
    pub fn open_listed(dir: &Dir, name: &OsStr) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).follow(FollowSymlinks::No).nonblock(true);
        let file = dir.open_with(name, &options)?;
        let metadata = file.metadata()?;
        require_regular(&metadata)?;
        Ok(Self { file, metadata })
    }

    pub fn content(&self, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        if self.metadata.len() <= max_bytes {
            content.reserve_exact(self.metadata.len() as usize + 1);
            if (&self.file).take(max_bytes + 1).read_to_end(&mut content)? as u64 <= max_bytes {
                return Ok(content);
            }
        }
        let message = format!(
            "it has more than {max_bytes} bytes; `tail_logs` and `search_logs` read a file of any size"
        );
        Err(io::Error::new(io::ErrorKind::FileTooLarge, message))
    }
}

/// Lists a folder's entries, sorted by name.
pub fn entries(dir: &Dir) -> io::Result<Vec<(OsString, FileType)>> {
    let mut entries = Vec::new();
    for entry in dir.entries()? {
        if entries.len() == MAX_FOLDER_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MAX_FOLDER_ENTRIES} entries")));
        }
        let entry = entry?;
        // Some file systems leave the type out of a listing.
        let kind = match entry.file_type()? {
            kind if kind == FileType::unknown() => {
                entry.metadata().map_or(kind, |it| it.file_type())
            }
            kind => kind,
        };
        entries.push((entry.file_name(), kind));
    }
    entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    Ok(entries)
}

/// Turns a not-found error into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn require_regular(metadata: &Metadata) -> io::Result<()> {
    let what = match metadata.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => "a folder",
        kind if kind.is_symlink() => "a link that leads nowhere, or has just changed",
        _ => "a pipe, a socket or a device",
    };
    Err(io::Error::other(format!("it is {what}, not a plain file")))
}
