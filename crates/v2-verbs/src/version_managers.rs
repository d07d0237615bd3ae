//! Where version managers keep programs. They reach a login shell's `PATH`, but not a service's.

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
};

use ac_os::{platform::folder_variable, programs::SearchPath};

/// Of the versions or tools in one folder.
const MAX_ENTRIES: usize = 256;

/// The variable that moves a manager, its usual places in the home folder, and its `bin` folders.
const MANAGERS: [(&str, &[&str], &[&str]); 4] = [
    (
        "FNM_DIR",
        &[".local/share/fnm", ".fnm", "Library/Application Support/fnm"],
        &["aliases/default/bin", "node-versions/*/installation/bin"],
    ),
    ("NVM_DIR", &[".nvm", ".config/nvm"], &["versions/node/*/bin"]),
    ("VOLTA_HOME", &[".volta"], &["bin"]),
    ("ASDF_DATA_DIR", &[".asdf"], &["shims", "installs/*/*/bin"]),
];

/// Every manager's folders, with its newest versions first.
pub fn search_path() -> SearchPath {
    let home = std::env::home_dir();
    let mut folders = Vec::new();
    for (variable, places, patterns) in MANAGERS {
        let usual = places.iter().filter_map(|place| Some(home.as_ref()?.join(place)));
        for root in folder_variable(variable).into_iter().chain(usual) {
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
