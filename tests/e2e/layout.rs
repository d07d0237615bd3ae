//! The rules of the source's layout that Cargo cannot enforce by itself.

use std::{fs, path::Path};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const MAX_LINES_PER_CRATE: usize = 15_000;

/// The path and the text of each Rust file below a folder.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let paths =
        walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().path().to_owned());
    let rust = paths.filter(|path| path.extension().is_some_and(|it| it == "rs"));
    rust.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

/// The `src` folder of the binary and of each library.
fn source_folders() -> Vec<std::path::PathBuf> {
    let crates = fs::read_dir(Path::new(ROOT).join("crates")).unwrap();
    let crates = crates.map(|entry| entry.unwrap().path()).chain([ROOT.into()]);
    crates.map(|folder| folder.join("src")).collect()
}

#[test]
fn only_the_os_crate_knows_the_operating_system() {
    let words =
        ["unsafe {", "target_os", "cfg(unix)", "cfg(windows)", "os::unix", "rustix", "\"/proc"];
    for folder in source_folders().iter().filter(|folder| !folder.ends_with("os/src")) {
        for (path, text) in sources(folder) {
            for word in words {
                assert!(!text.contains(word), "{path} has {word}");
            }
        }
    }
}

#[test]
fn no_crate_is_too_large_to_read() {
    for folder in source_folders() {
        let lines: usize = sources(&folder).iter().map(|(_, text)| text.lines().count()).sum();
        assert!(lines <= MAX_LINES_PER_CRATE, "{} has {lines} lines", folder.display());
    }
}
