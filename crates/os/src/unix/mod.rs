//! What Linux and macOS share.

pub mod descendants;
pub mod descriptors;
pub mod files;
pub mod host;
pub mod inherited;
pub mod ipc;
pub mod process;
pub mod programs;
pub mod pty;
pub mod terminal;
pub mod usage;

pub use native::tree;

#[cfg(target_os = "linux")]
use crate::linux as native;
#[cfg(target_os = "macos")]
use crate::macos as native;

/// Stores secrets as plain text, protected by the file's mode. A key store may be locked when a
/// service starts.
pub mod secrets {
    use std::io;

    pub fn seal(secret: &str) -> io::Result<String> {
        Ok(secret.to_owned())
    }

    pub fn unseal(stored: &str) -> io::Result<String> {
        Ok(stored.to_owned())
    }
}
