//! Finds a console that runs on this machine, through the files in its data folder.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use serde::{Deserialize, Serialize};

/// Locked for as long as the console runs.
pub const LOCK_FILE: &str = "console.lock";
/// Holds the running console's [`Address`] as JSON.
pub const ADDRESS_FILE: &str = "address.json";
/// Holds the settings, if the user has written any.
pub const CONFIG_FILE: &str = "console.toml";
/// Holds the first owner's token.
pub const TOKEN_FILE: &str = "operator-token";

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
        let find = || -> io::Result<_> {
            // A dead console's port may be anyone's by now, and must not be sent the token.
            if File::open(dir.join(LOCK_FILE))?.try_lock_shared().is_ok() {
                return Ok(None);
            }
            let address = serde_json::from_slice(&fs::read(dir.join(ADDRESS_FILE))?)?;
            Ok(Some(Self { address, token: read_token(dir)? }))
        };
        match find() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found,
        }
    }
}

/// Reads the first owner's token from a data folder.
pub fn read_token(dir: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(dir.join(TOKEN_FILE))?.trim_start_matches('\u{feff}').trim().to_owned())
}
