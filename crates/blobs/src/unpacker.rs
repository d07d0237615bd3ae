//! Writes a manifest's entries into a folder.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use ac_os::{files, metadata};
use ac_protocol::files::{BlobRef, Entry, EntryKind};
use cap_std::{ambient_authority, fs::Dir};

use crate::{
    hashing::{self, Hashing},
    paths,
};

/// It passes through no link, and replaces a file by renaming. So it changes nothing outside its
/// folder, not even through a hard link.
pub struct Unpacker {
    root: Dir,
}

/// A file that appears at its path only once it is whole and checked.
pub struct NewFile {
    blob: BlobRef,
    file: Hashing<File>,
    draft: Draft,
}

/// An entry under a temporary name, which is removed unless it is renamed.
struct Draft {
    dir: Dir,
    temporary: String,
    name: OsString,
}

impl Unpacker {
    /// The folder must exist.
    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self { root: Dir::open_ambient_dir(folder, ambient_authority())? })
    }

    /// Makes a link or a folder. For a file, it returns what the content must be written to.
    pub fn begin(&self, Entry { path, kind, .. }: &Entry) -> io::Result<Option<NewFile>> {
        let (dir, name) = paths::open_parent(&self.root, path.as_ref(), true)?;
        match kind {
            EntryKind::Folder => paths::enter(&dir, name, true).map(|_| None),
            EntryKind::Link { target } => {
                let draft = Draft::new(dir, name.into());
                metadata::link(&draft.dir, draft.temporary.as_ref(), target.as_ref())?;
                draft.rename().map(|()| None)
            }
            &EntryKind::File { blob, executable } => {
                let draft = Draft::new(dir, name.into());
                let file = files::create_new_in(&draft.dir, &draft.temporary, executable)?;
                Ok(Some(NewFile { blob, file: Hashing::new(file), draft }))
            }
        }
    }
}

impl NewFile {
    pub fn blob(&self) -> BlobRef {
        self.blob
    }

    /// How many bytes it has so far.
    pub fn offset(&self) -> u64 {
        self.file.size()
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.offset() + bytes.len() as u64 > self.blob.size {
            return Err(hashing::mismatch());
        }
        self.file.write_all(bytes)
    }

    pub fn copy_from(mut self, content: impl Read) -> io::Result<()> {
        self.file.copy_from(content)?;
        self.finish()
    }

    pub fn finish(self) -> io::Result<()> {
        let Self { blob, file, draft } = self;
        let found = file.blob();
        drop(file);
        hashing::check(found, blob).and_then(|()| draft.rename())
    }
}

impl Draft {
    fn new(dir: Dir, name: OsString) -> Self {
        Self {
            dir,
            temporary: format!(".ac-agent-{}.tmp", hex::encode(ac_os::random::<8>())),
            name,
        }
    }

    fn rename(self) -> io::Result<()> {
        self.dir.rename(&self.temporary, &self.dir, &self.name)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.dir.remove_file(&self.temporary);
    }
}
