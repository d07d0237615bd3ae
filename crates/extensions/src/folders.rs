//! The folders that extensions keep their files and data in.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Where one caller's conversations with an extension keep their data.
pub fn conversations(caller_dir: &Path, name: &str) -> PathBuf {
    caller_dir.join("extensions").join(name)
}

/// Sorted. A folder that cannot be read has none.
pub fn children(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    Vec::from_iter(entries.map(|entry| entry.path()).collect::<BTreeSet<_>>())
}
