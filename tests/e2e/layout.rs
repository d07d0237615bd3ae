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

/// The names of the workspace's crates that a crate depends on, without `ac-`.
fn dependencies(name: &str) -> Vec<String> {
    let manifest = fs::read_to_string(format!("{ROOT}/crates/{name}/Cargo.toml")).unwrap();
    let names =
        manifest.lines().filter_map(|line| line.strip_prefix("ac-")?.split(['.', ' ']).next());
    names.map(String::from).collect()
}

fn depends_on(name: &str, other: &str) -> bool {
    let direct = dependencies(name);
    direct.iter().any(|it| it == other || it != "protocol" && depends_on(it, other))
}

#[test]
fn the_map_lists_every_crate_below_those_that_it_depends_on() {
    let page = fs::read_to_string(format!("{ROOT}/docs/contributing.md")).unwrap();
    let row = |name: &str| {
        let found = page.find(&format!("| `{name}` |")).or(page.find(&format!("| `../{name}` |")));
        found.unwrap_or_else(|| panic!("docs/contributing.md has no row for {name}"))
    };
    for entry in fs::read_dir(format!("{ROOT}/crates")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let own_row = row(&name);
        for dependency in dependencies(&name) {
            assert!(
                row(&dependency) < own_row,
                "{name} depends on {dependency}, which is below it"
            );
        }
    }
}

#[test]
fn the_job_core_and_the_leaves_are_apart_and_so_are_the_console_and_its_client() {
    for leaf in ["toolbox", "v2-verbs", "extensions"] {
        assert!(!depends_on("jobs", leaf) && !depends_on(leaf, "jobs"), "{leaf}");
    }
    assert!(!depends_on("jobs", "mcp") && !depends_on("jobs", "verb"));
    assert!(depends_on("console-client", "console-api"));
    assert!(
        !depends_on("console-client", "console") && !depends_on("console-client", "console-store")
    );
}
