//! The console's data folder, and the lock that gives it to one process.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use ac_blobs::BlobStore;
use ac_console_api::local::{
    ADDRESS_FILE, Address, CONFIG_FILE, LOCK_FILE, LocalConsole, TOKEN_FILE, read_token,
};

use ac_protocol::Id;
use rusqlite::OpenFlags;

use crate::{
    Db, OpenError, Result,
    db::{SCHEMA, unusable},
    sql::Connection,
};

pub(crate) const DATABASE: &str = "console.db";
pub(crate) const LOGS: &str = "logs";
pub(crate) const BLOBS: &str = "blobs";
/// The files that a backup needs besides the database, the logs and the blobs. The key of the
/// jobs' secrets is left out, so that a backup does not give those away.
pub(crate) const SECRETS: [&str; 4] = [TOKEN_FILE, CONFIG_FILE, "cert.pem", "key.pem"];
/// The key of the jobs' secrets.
pub const SECRETS_KEY: &str = "secrets.key";
/// The files that must be the same on all replicas.
pub(crate) const KEY_FILES: [&str; 4] = [TOKEN_FILE, SECRETS_KEY, "cert.pem", "key.pem"];
/// The file that marks a replica's folder, and has its id.
pub(crate) const REPLICA: &str = "replica";
const SCRATCH: &str = "scratch";
/// The lock is retried, because a command that looks for the console holds it for a moment.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// The console's data folder, locked for as long as this lives.
pub struct Folder {
    dir: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self, OpenError> {
        ac_os::files::create_private_dir(&dir.join(LOGS)).map_err(OpenError::io("create", dir))?;
        // Its user may have made it, for the config file.
        ac_os::files::make_private(dir).map_err(OpenError::io("restrict", dir))?;
        let path = dir.join(LOCK_FILE);
        let lock = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .map_err(OpenError::io("open", &path))?;
        for _ in 0..LOCK_ATTEMPTS {
            // A dead console's address goes first, or a client could take it for this one's.
            let locked = lock.try_lock_shared().and_then(|()| {
                let _ = fs::remove_file(dir.join(ADDRESS_FILE));
                let _ = lock.unlock();
                lock.try_lock()
            });
            match locked {
                Ok(()) => return Ok(Self { dir: dir.to_owned(), _lock: lock }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY),
                Err(TryLockError::Error(error)) => {
                    return Err(OpenError::io("lock", &path)(error));
                }
            }
        }
        let holder = match LocalConsole::find(dir) {
            Ok(Some(LocalConsole { address, .. })) => {
                format!("the console at {} (pid {})", address.url, address.pid)
            }
            _ => "another console".into(),
        };
        Err(OpenError::Held { dir: dir.to_owned(), holder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn logs(&self) -> PathBuf {
        self.path(LOGS)
    }

    pub fn blobs(&self) -> BlobStore {
        BlobStore::new(self.path(BLOBS))
    }

    /// An empty folder for what a replica needs for a moment.
    pub(crate) fn scratch(&self) -> Result<PathBuf, OpenError> {
        let path = self.path(SCRATCH);
        let _ = ac_os::files::remove_tree(&path);
        ac_os::files::create_private_dir(&path)
            .map_err(OpenError::io("create", &path))
            .map(|()| path)
    }

    /// The id of the console whose SQLite database is here, if one is.
    pub(crate) fn embedded_console(&self) -> Result<Option<Id>, OpenError> {
        if !self.path(DATABASE).exists() {
            return Ok(None);
        }
        Ok(Db::of(Connection::Sqlite(&self.open_read_only()?)).console_id()?)
    }

    pub(crate) fn open_read_only(&self) -> Result<rusqlite::Connection, OpenError> {
        let path = self.path(DATABASE);
        let connection =
            rusqlite::Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        SCHEMA.check(&connection).map_err(unusable(&path)).map(|_| connection)
    }

    /// The operator's token, made at the first start. Deleting its file makes a new one.
    pub fn operator_token(&self) -> Result<String, OpenError> {
        match read_token(&self.dir) {
            Ok(token) if !token.is_empty() => Ok(token),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(OpenError::io("read", &self.path(TOKEN_FILE))(error))
            }
            _ => {
                let token = ac_os::token::generate("aco");
                self.write(TOKEN_FILE, format!("{token}\n").as_bytes()).map(|()| token)
            }
        }
    }

    pub fn publish(&self, address: &Address) -> Result<(), OpenError> {
        self.write(ADDRESS_FILE, serde_json::json!(address).to_string().as_bytes())
    }

    /// Replaces a file atomically. Only the owner can read it.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<(), OpenError> {
        let path = self.path(name);
        ac_os::files::replace(&path, content).map_err(OpenError::io("write", &path))
    }
}
