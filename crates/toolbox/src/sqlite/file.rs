//! Opens a caller's database, and makes sure that no other file is opened in its place.
//!
//! SQLite opens files by name. So the names are checked through the folder's handle before and
//! after, SQLite is told to follow no symlink, and the sandbox limits its thread to that folder.

use std::{
    ffi::OsString,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use ac_git::is_git_internal;
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::real;
use ac_verb::paths::{PathScope, ResolvedPath, failure, open_folder};
use cap_fs_ext::MetadataExt;
use cap_std::fs::{Dir, Metadata};
use rusqlite::{Connection, OpenFlags};

use super::{error::SqlError, limits::scratch_folder};

/// The database, and what SQLite keeps beside it.
const SUFFIXES: [&str; 4] = ["", "-journal", "-wal", "-shm"];
/// A journal that ends with these bytes names another file, which SQLite reads and deletes when it
/// rolls back.
const SUPER_JOURNAL_MARK: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];

pub struct Database(ResolvedPath);

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
    Create,
}

impl Database {
    pub fn find(path_scope: &PathScope, text: &str) -> Result<Self, Fault> {
        let path = path_scope.resolve_entry(text)?;
        if is_git_internal(&path) {
            return Err(refusal(&path, "is inside a .git folder or a bare repository"));
        }
        let database = Self(ResolvedPath::open(path.clone()).map_err(failure("open", &path))?);
        for suffix in SUFFIXES {
            let sibling = path.with_file_name(database.name(suffix));
            if !path_scope.allows(&sibling) {
                return Err(refusal(&sibling, "belongs to the database, and is out of reach"));
            }
        }
        database.check_files()?;
        Ok(database)
    }

    pub fn exists(&self) -> bool {
        self.metadata("").is_ok()
    }

    pub fn missing(&self) -> Fault {
        let path = self.0.path.display();
        let message = format!("{path} does not exist; a statement such as CREATE TABLE creates it");
        Fault::new(ErrorCode::NotFound, message)
    }

    pub fn folder(&self) -> &Path {
        self.0.path.parent().unwrap_or(&self.0.path)
    }

    /// Limits the calling thread to what SQLite needs for this database.
    pub fn restrict_thread(&self) -> io::Result<()> {
        // For the modifier `localtime`.
        let readable = ["/etc/localtime", "/usr/share/zoneinfo"].map(|it| real(it.as_ref()));
        ac_os::confine::restrict_thread(&readable, &[self.folder().into(), real(&scratch_folder())])
    }

    /// Opens the database. The path is absolute, so SQLite cannot mistake it for a URI.
    pub fn open(&self, access: Access) -> Result<Connection, Fault> {
        let mode = match access {
            Access::Read => OpenFlags::SQLITE_OPEN_READ_ONLY,
            Access::Write => OpenFlags::SQLITE_OPEN_READ_WRITE,
            Access::Create => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
        };
        let flags = mode | OpenFlags::SQLITE_OPEN_NOFOLLOW | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection =
            Connection::open_with_flags(&self.0.path, flags).map_err(SqlError::from)?;
        let identity = |dir: &Dir| dir.dir_metadata().map(|it| (it.dev(), it.ino())).ok();
        let now = open_folder(self.folder()).ok().and_then(|dir| identity(&dir));
        if now.is_none() || now != identity(&self.0.parent) {
            return Err(refusal(self.folder(), "was moved while the database was being opened"));
        }
        self.check_files()?;
        Ok(connection)
    }

    /// Removes the empty file that a failed first statement has left.
    pub fn remove_if_empty(&self) {
        if self.metadata("").is_ok_and(|file| file.len() == 0) {
            let _ = self.0.parent.remove_file(&self.0.name);
        }
    }

    /// Checks that the database's files are safe to open. It never opens the database itself, since
    /// closing it would drop another connection's locks.
    fn check_files(&self) -> Result<(), Fault> {
        for suffix in SUFFIXES {
            let path = self.0.path.with_file_name(self.name(suffix));
            match self.metadata(suffix) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(failure("open", &path)(error)),
                Ok(file) if !file.is_file() || ac_os::confine::has_other_links(&file) => {
                    return Err(refusal(&path, "is a link, or is not a plain file"));
                }
                Ok(_) if suffix == "-journal" && self.has_super_journal().unwrap_or(false) => {
                    return Err(refusal(&path, "names another file, which SQLite would open"));
                }
                Ok(_) => {}
            }
        }
        Ok(())
    }

    fn has_super_journal(&self) -> io::Result<bool> {
        let mut journal =
            ac_os::files::open_regular(&self.0.parent, self.name("-journal").as_ref())?;
        let mut end = [0; SUPER_JOURNAL_MARK.len()];
        journal.seek(SeekFrom::End(-(end.len() as i64)))?;
        journal.read_exact(&mut end)?;
        Ok(end == SUPER_JOURNAL_MARK)
    }

    fn metadata(&self, suffix: &str) -> io::Result<Metadata> {
        self.0.parent.symlink_metadata(self.name(suffix))
    }

    fn name(&self, suffix: &str) -> OsString {
        let mut name = self.0.name.clone();
        name.push(suffix);
        name
    }
}

fn refusal(path: &Path, why: &str) -> Fault {
    Fault::new(ErrorCode::Policy, format!("{} {why}", path.display()))
}
