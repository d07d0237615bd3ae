//! The folders in which verbs keep files for one caller alone.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::Principal;

/// The folder that holds every caller's folder.
pub fn root(state: &Path) -> PathBuf {
    state.join("desks")
}

/// The folder that holds the folders of a pairing's plugins.
pub fn of_pairing(state: &Path, pairing: &Principal) -> PathBuf {
    root(state).join(file_name(&pairing.to_string()))
}

/// Hashes an id into a file name, since an id can hold a colon or differ from another only in case.
pub fn file_name(id: &str) -> String {
    hex::encode(&Sha256::digest(id)[..12])
}
