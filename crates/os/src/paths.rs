//! Where other programs keep their files on each operating system.

use std::{
    env::{self, consts::OS},
    path::{Path, PathBuf},
};

use super::programs::{Found, SearchPath};

/// Where an organisation puts the `CLAUDE.md` that it gives to every user.
pub fn claude_policy_dir() -> &'static Path {
    Path::new(match OS {
        "windows" => r"C:\Program Files\ClaudeCode",
        "macos" => "/Library/Application Support/ClaudeCode",
        _ => "/etc/claude-code",
    })
}

/// The user's own Claude Code folder.
pub fn claude_user_dir() -> PathBuf {
    let chosen = super::environment::variable("CLAUDE_CONFIG_DIR")
        .map(PathBuf::from)
        .filter(|it| it.is_absolute());
    chosen.unwrap_or_else(|| env::home_dir().unwrap_or_else(|| "/".into()).join(".claude"))
}

/// The launcher of WSL. Elsewhere than on Windows, a program of that name is something else.
pub fn wsl() -> Option<PathBuf> {
    if OS != "windows" {
        return None;
    }
    match SearchPath::current().find("wsl")? {
        Found::Program(path) => Some(path),
        Found::Shim(_) => None,
    }
}

/// Resolves a path's links, without the `\\?\` prefix on Windows. On failure it returns the path
/// unchanged.
pub fn real_path(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// Whether a path is absolute, and leads through no link and no `..` as far as it exists.
///
/// This takes one system call, where resolving the path takes one for each of its names. On a system
/// that has no such call, it returns `false`.
pub fn is_surely_real(path: &Path) -> bool {
    exists_without_links(path).is_some()
}

/// Whether a path exists, if it [`is_surely_real`].
pub fn exists_without_links(path: &Path) -> Option<bool> {
    if !path.is_absolute() || path.iter().any(|name| name == "..") {
        return None;
    }
    cfg_select! {
        target_os = "linux" => {
            use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
                Ok(_) => Some(true),
                Err(errno) => (errno == rustix::io::Errno::NOENT).then_some(false),
            }
        }
        _ => None,
    }
}
