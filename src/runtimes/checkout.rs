//! Reading a file that a repository, and so anyone, has written.

use std::{io::Read, path::Path};

use cap_std::{ambient_authority, fs::Dir};

const MAX_FILE_BYTES: u64 = 64 << 10;

/// The start of a file in a checkout. No link is followed out of that, since this is not confined.
pub fn read(directory: &Path, name: &str) -> Option<String> {
    let dir = Dir::open_ambient_dir(directory, ambient_authority()).ok()?;
    let mut bytes = Vec::new();
    crate::os::files::open_regular(&dir, name.as_ref())
        .ok()?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
