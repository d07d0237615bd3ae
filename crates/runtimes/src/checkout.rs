//! Reading an untrusted file from a repository.

use std::{io::Read, path::Path};

use cap_std::{ambient_authority, fs::Dir};

const MAX_FILE_BYTES: u64 = 64 << 10;

/// The start of a file in a checkout, with a last line that says so if there is more.
///
/// No link is followed out of the checkout, since this is not confined.
pub fn read(directory: &Path, name: &str) -> Option<String> {
    let dir = Dir::open_ambient_dir(directory, ambient_authority()).ok()?;
    let file = ac_os::files::open_regular(&dir, name.as_ref()).ok()?;
    let is_cut = file.metadata().ok()?.len() > MAX_FILE_BYTES;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    let mut text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
    if is_cut {
        text += &format!(
            "\n[That is only the first {} KiB. Read the file for the rest.]",
            MAX_FILE_BYTES >> 10
        );
    }
    Some(text)
}
