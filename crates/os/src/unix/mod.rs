//! What Linux and macOS share.

pub mod family;
pub mod files;
pub mod host;
pub mod inherited;
pub mod ipc;
pub mod process;
pub mod programs;

pub use flavour::tree;

#[cfg(target_os = "linux")]
use crate::linux as flavour;
#[cfg(target_os = "macos")]
use crate::macos as flavour;

/// The file's mode is the protection, since a key store may be locked when a service starts.
pub mod secrets {
    use std::io;

    pub fn seal(secret: &str) -> io::Result<String> {
        Ok(secret.to_owned())
    }

    pub fn unseal(stored: &str) -> io::Result<String> {
        Ok(stored.to_owned())
    }
}
