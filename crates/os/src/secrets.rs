//! Secrets in the form that goes into a private file: on Windows, encrypted for this user.

use std::io;

use super::sys::secrets as sys;

/// The text to store. After an error, the secret must not be stored at all.
pub fn seal(secret: &str) -> io::Result<String> {
    sys::seal(secret)
}

/// The secret that [`seal`] was given.
pub fn unseal(stored: &str) -> io::Result<String> {
    sys::unseal(stored)
}
