//! The rules of the source tree.

use std::path::Path;

use crate::support::{files, read};

/// Each row may import only from the rows after it.
const ROWS: &[&[&str]] = &[
    &["cli"],
    &["daemon"],
    &["doors"],
    &["scheduler"],
    &["gate"],
    &["verbs"],
    &["service"],
    &["jobs"],
    &["supervisor"],
    &["runtimes"],
    &["journal"],
    &["sandbox", "mask", "git", "net"],
    &["config"],
    &["os"],
    // Only in tests.
    &["fuzz"],
];

/// Each source file's module, path and text.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let in_modules = files(&root).into_iter().filter(|path| path.parent() != Some(&root));
    let describe = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
        (name.split_once('/').unwrap().0.to_owned(), name, read(path))
    };
    in_modules.map(describe).collect()
}

/// The modules that a text reaches through `crate::`, alone or in a group.
fn imports(text: &str) -> Vec<String> {
    let first_word = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut found = Vec::new();
    for rest in text.split("crate::").skip(1) {
        found.push(first_word(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => found.push(first_word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

#[test]
fn a_module_imports_only_from_the_rows_below_it() {
    assert_eq!(imports("use crate::{a::{x, y}, b,}; crate::c::d()"), ["a", "b", "c"]);
    let row = |module: &str| {
        ROWS.iter()
            .position(|row| row.contains(&module))
            .unwrap_or_else(|| panic!("{module} has no row"))
    };
    for (module, path, text) in sources() {
        for import in imports(&text) {
            assert!(import == module || row(&import) > row(&module), "{path} imports {import}");
        }
        assert!(
            !text.contains(
                &"super::".repeat(path.split('/').count() - usize::from(path.ends_with("mod.rs")))
            ),
            "{path} climbs out"
        );
    }
}

#[test]
fn only_the_os_crate_knows_the_operating_system() {
    for (_, path, text) in sources() {
        for word in
            ["unsafe {", "target_os", "cfg(unix)", "cfg(windows)", "os::unix", "rustix", "\"/proc"]
        {
            assert!(!text.contains(word), "{path} has {word}");
        }
    }
}
