//! Finds where version managers keep programs. Those folders are on a login shell's `PATH`, but not
//! on a service's.

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
};

use ac_os::{platform::folder_variable, programs::SearchPath};

/// Of the versions or tools in one folder.
const MAX_ENTRIES: usize = 256;

struct VersionManager {
    /// The variable that overrides its root folder.
    variable: &'static str,
    /// Its default root folders, in the home folder.
    roots: &'static [&'static str],
    /// Its folders of programs, below a root.
    patterns: &'static [&'static str],
}

const MANAGERS: [VersionManager; 4] = [
    VersionManager {
        variable: "FNM_DIR",
        roots: &[".local/share/fnm", ".fnm", "Library/Application Support/fnm"],
        patterns: &["aliases/default/bin", "node-versions/*/installation/bin"],
    },
    VersionManager {
        variable: "NVM_DIR",
        roots: &[".nvm", ".config/nvm"],
        patterns: &["versions/node/*/bin"],
    },
    VersionManager { variable: "VOLTA_HOME", roots: &[".volta"], patterns: &["bin"] },
    VersionManager {
        variable: "ASDF_DATA_DIR",
        roots: &[".asdf"],
        patterns: &["shims", "installs/*/*/bin"],
    },
];

/// Returns every manager's folders, with its newest versions first.
pub fn search_path() -> SearchPath {
    let home = std::env::home_dir();
    let mut folders = Vec::new();
    for VersionManager { variable, roots, patterns } in MANAGERS {
        let defaults = roots.iter().filter_map(|root| Some(home.as_ref()?.join(root)));
        for root in folder_variable(variable).into_iter().chain(defaults) {
            folders.extend(patterns.iter().flat_map(|pattern| expand(&root, pattern)));
        }
    }
    SearchPath(folders)
}

fn expand(root: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern.split('/').fold(vec![root.to_owned()], |folders, segment| match segment {
        "*" => folders.iter().flat_map(|folder| newest_first(folder)).collect(),
        name => folders.iter().map(|folder| folder.join(name)).collect(),
    })
}

fn newest_first(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES).collect();
    entries.sort_by_cached_key(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let numbers: Vec<u64> =
            name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect();
        (Reverse(numbers), name)
    });
    entries.iter().map(fs::DirEntry::path).collect()
}
