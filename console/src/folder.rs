use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{ConsoleError, secret};

pub(crate) const DATABASE: &str = "console.db";
pub(crate) const LOGS: &str = "logs";
/// What a backup needs besides those two.
pub(crate) const SECRETS: [&str; 3] = [TOKEN_FILE, "cert.pem", "key.pem"];
const LOCK_FILE: &str = "console.lock";
const ADDRESS_FILE: &str = "address.json";
const TOKEN_FILE: &str = "operator-token";
/// A command that looks for the console holds its lock for a moment.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// The console's data folder, locked for as long as this lives.
pub(crate) struct Folder {
    dir: PathBuf,
    _lock: File,
}

/// Where a running console can be reached from its own machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    /// The SHA-256 of its certificate, when it serves TLS.
    pub fingerprint: Option<String>,
    pub pid: u32,
}

/// A console on this machine, and the operator's token for it.
pub struct LocalConsole {
    pub address: Address,
    pub token: String,
}

impl LocalConsole {
    /// Finds the console that serves a data folder, if one does right now.
    pub fn find(dir: &Path) -> io::Result<Option<Self>> {
        let find = || {
            // A dead console's port may be anyone's by now, and must not be sent the token.
            if File::open(dir.join(LOCK_FILE))?.try_lock_shared().is_ok() {
                return Ok(None);
            }
            let address = serde_json::from_slice(&fs::read(dir.join(ADDRESS_FILE))?)?;
            Ok(Some(Self { address, token: read_token(dir)? }))
        };
        find().or_else(
            |error: io::Error| {
                if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) }
            },
        )
    }
}

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self, ConsoleError> {
        ac_os::files::create_private_dir(&dir.join(LOGS))
            .map_err(ConsoleError::io("create", dir))?;
        let path = dir.join(LOCK_FILE);
        let lock = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .map_err(ConsoleError::io("open", &path))?;
        for _ in 0..LOCK_ATTEMPTS {
            match lock.try_lock() {
                Ok(()) => {
                    let _ = fs::remove_file(dir.join(ADDRESS_FILE));
                    return Ok(Self { dir: dir.to_owned(), _lock: lock });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY),
                Err(TryLockError::Error(error)) => {
                    return Err(ConsoleError::io("lock", &path)(error));
                }
            }
        }
        let holder = match LocalConsole::find(dir) {
            Ok(Some(LocalConsole { address, .. })) => {
                format!("the console at {} (pid {})", address.url, address.pid)
            }
            _ => "another console".into(),
        };
        Err(ConsoleError::Held { dir: dir.to_owned(), holder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn logs(&self) -> PathBuf {
        self.path(LOGS)
    }

    /// The operator's token, made at the first start. Deleting its file makes a new one.
    pub fn operator_token(&self) -> Result<String, ConsoleError> {
        match read_token(&self.dir) {
            Ok(token) if !token.is_empty() => Ok(token),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(ConsoleError::io("read", &self.path(TOKEN_FILE))(error))
            }
            _ => {
                let token = secret::generate("aco");
                self.write(TOKEN_FILE, format!("{token}\n").as_bytes()).map(|()| token)
            }
        }
    }

    pub fn publish(&self, address: &Address) -> Result<(), ConsoleError> {
        self.write(ADDRESS_FILE, serde_json::json!(address).to_string().as_bytes())
    }

    /// Replaces a file atomically. Only the owner can read it.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<(), ConsoleError> {
        let path = self.path(name);
        ac_os::files::replace(&path, content).map_err(ConsoleError::io("write", &path))
    }
}

fn read_token(dir: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(dir.join(TOKEN_FILE))?.trim_start_matches('\u{feff}').trim().to_owned())
}
