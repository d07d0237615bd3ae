//! What git keeps where.

use std::{
    ffi::OsStr,
    fs,
    io::Read,
    path::{Component, Path, PathBuf},
};

/// Each of these names a program, or leads git to other settings. `info` can hide a file from
/// `git status`, and choose its filter.
const SETTINGS: [&str; 10] = [
    "branches",
    "commondir",
    "config",
    "config.worktree",
    "gitdir",
    "hooks",
    "info",
    "objects/info/alternates",
    "objects/info/http-alternates",
    "remotes",
];
pub const CONFIGS: [&str; 2] = ["config", "config.worktree"];
const DATA_AMONG_SETTINGS: [&str; 2] = ["info/refs", "info/sparse-checkout"];
/// The folders that hold the git folders of submodules and of linked worktrees.
pub const NESTS: [&str; 2] = ["modules", "worktrees"];
/// A file that names a folder is one line.
const MAX_POINTER_BYTES: u64 = 8 << 10;

/// Whether a path, relative to a git folder, is one of its settings or is among them.
pub fn is_setting(path: &Path) -> bool {
    let path = path.to_string_lossy().to_lowercase();
    SETTINGS.iter().any(|setting| Path::new(&path).starts_with(setting))
        && !DATA_AMONG_SETTINGS.iter().any(|data| path.starts_with(data))
}

/// Whether git could run a file of this name as a hook. All of its hooks but one have a dash.
pub fn is_hook_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    // The second is in the git folder of a submodule that is named `hooks`.
    name == "update" || name.contains('-') && !name.contains('.') && name != "packed-refs"
}

/// Whether a file holds only what a branch does. As a config or a hook, that does nothing.
pub fn is_object_id(content: &[u8]) -> bool {
    let id = content.strip_suffix(b"\n").unwrap_or(content);
    matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit)
}

/// Takes the `.` and `..` out of an absolute path, without looking at the disk.
pub fn normalize(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}

/// The file by which the git folder of a submodule or a worktree is known, if a folder is one.
pub fn marker(folder: &Path) -> Option<PathBuf> {
    ["commondir", "config"].map(|name| folder.join(name)).into_iter().find(|file| file.is_file())
}

/// Whether a path, relative to a git folder, is where git keeps other git folders.
pub fn is_nested(path: &Path) -> bool {
    let first = path.iter().next().unwrap_or_default();
    NESTS.iter().any(|nest| first.eq_ignore_ascii_case(nest))
}

/// The git folders of a repository's submodules and worktrees, without those that they have.
pub fn nested(git_dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for nest in NESTS {
        let mut walk =
            walkdir::WalkDir::new(git_dir.join(nest)).follow_root_links(false).into_iter();
        while let Some(entry) = walk.next() {
            let Some(entry) = entry.ok().filter(|it| it.file_type().is_dir()) else { continue };
            if entry.depth() > 0 && marker(entry.path()).is_some() {
                walk.skip_current_dir();
                found.push(entry.into_path());
            }
        }
    }
    found
}

/// A git folder, and those of its submodules and worktrees at any depth, outermost first.
pub fn within(git_dir: &Path) -> Vec<PathBuf> {
    let mut found = vec![git_dir.to_owned()];
    let mut visited = 0;
    while let Some(git_dir) = found.get(visited) {
        found.extend(nested(git_dir));
        visited += 1;
    }
    found
}

/// Reads a small text file, such as `HEAD`.
pub fn read_line(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MAX_POINTER_BYTES)?;
    Some(fs::read_to_string(path).ok()?.trim_end().to_owned())
}

/// Whether a path can make its folder a repository, or is among the settings of one.
pub fn is_part_of_repository(path: &Path) -> bool {
    let is = |name: &str| path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(name));
    is("HEAD")
        || ["commondir", "config", "config.worktree", "hooks"].into_iter().any(is)
            && path.with_file_name("HEAD").symlink_metadata().is_ok()
}

/// Whether git could take a file for a repository's `HEAD`.
pub fn is_head(path: &Path) -> bool {
    const MIN_DIGITS: usize = 40;
    let mut start = Vec::new();
    let is_read = path.is_file()
        && fs::File::open(path)
            .and_then(|it| it.take(MAX_POINTER_BYTES).read_to_end(&mut start))
            .is_ok();
    let is_symbolic =
        start.strip_prefix(b"ref:").is_some_and(|it| it.trim_ascii().starts_with(b"refs/"));
    let is_commit = start.get(..MIN_DIGITS).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
    is_read && (is_symbolic || is_commit)
        || fs::read_link(path).is_ok_and(|it| it.starts_with("refs"))
}

/// The real path that a `.git`, `gitdir` or `commondir` leads to, as a file or as a link.
pub fn follow(pointer: &Path) -> Option<PathBuf> {
    if pointer.is_dir() {
        return pointer.canonicalize().ok();
    }
    let text = read_line(pointer)?;
    pointer.parent()?.join(text.strip_prefix("gitdir: ").unwrap_or(&text)).canonicalize().ok()
}

/// Whether a relative path stays below its start, and out of every git folder.
pub fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(name) if !is_git_name(name)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_told_from_data_in_any_letter_case() {
        for path in
            ["config", "CONFIG", "hooks/pre-commit", "info/attributes", "objects/info/alternates"]
        {
            assert!(is_setting(path.as_ref()), "{path}");
        }
        for path in
            ["config.lock", "index", "refs/heads/config", "info/refs.lock", "objects/info/packs"]
        {
            assert!(!is_setting(path.as_ref()), "{path}");
        }
    }
}
