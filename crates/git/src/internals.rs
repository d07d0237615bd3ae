//! Tells git's internal files, whose settings can name programs, from the files of a working tree.

use std::{ffi::OsStr, path::Path};

use crate::Git;

/// These filters run a program from the `PATH` that reads no settings from the tree.
const KNOWN_FILTERS: [&str; 2] = ["git-lfs ", "\"git-crypt\" "];

impl Git<'_> {
    /// Returns the key of an include or an unknown filter in the repository's config. Either could
    /// make git run a program that a file in the working tree controls. Reading the config runs
    /// nothing.
    pub async fn unsafe_setting(self) -> Option<String> {
        let keys = r"^(include.*\.path|filter\..*\.(clean|smudge|process))$";
        let found = self.local(&["config", "--local", "--get-regexp", keys]).await.ok()?;
        let settings = found.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
        let mut unknown =
            settings.filter(|(_, value)| !KNOWN_FILTERS.iter().any(|it| value.starts_with(it)));
        unknown.next().map(|(key, _)| key.into())
    }
}

/// Whether a real path is in a git folder, or would turn its parent into one if it were created.
pub fn is_git_internal(path: &Path) -> bool {
    path.iter().any(is_git_name)
        || is_git_folder(path, None)
        || path
            .ancestors()
            .any(|it| it.parent().is_some_and(|at| is_git_folder(at, it.file_name())))
}

/// Whether git would treat a folder of any name as a repository, once `new_entry` is added to it.
pub fn is_git_folder(folder: &Path, new_entry: Option<&OsStr>) -> bool {
    let has = |name: &str| {
        new_entry.is_some_and(|it| it.eq_ignore_ascii_case(name)) || folder.join(name).exists()
    };
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

/// Whether some file system treats the name as `.git`.
///
/// NTFS drops a stream name and trailing dots and spaces, and has short names. HFS+ ignores
/// zero-width and directional characters.
pub fn is_git_name(name: &OsStr) -> bool {
    let is_skipped = |c| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name = name.to_string_lossy().replace(is_skipped, "");
    let name = name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']);
    name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("git~1")
}
