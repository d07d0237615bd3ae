//! Preparing secrets for a private file. On Windows they are encrypted for this user.

use std::io;

use super::sys::secrets as sys;

/// Returns the text to store. After an error, the secret must not be stored at all.
pub fn seal(secret: &str) -> io::Result<String> {
    sys::seal(secret)
}

/// Recovers the secret from what [`seal`] returned.
pub fn unseal(stored: &str) -> io::Result<String> {
    sys::unseal(stored)
}
