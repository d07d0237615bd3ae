//! Finding programs as a shell would, without a shell.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::sys::programs as sys;

/// The folders that programs are looked for in, in order.
#[derive(Debug, Clone)]
pub struct SearchPath(pub Vec<PathBuf>);

/// The file that a program's name resolves to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    Program(PathBuf),
    /// A `.cmd` or `.bat` file, which only a shell could run.
    Shim(PathBuf),
}

/// The arguments that run a line in a shell: PowerShell on Windows, and elsewhere bash or else
/// `sh`.
pub fn shell_line(line: &str) -> Vec<String> {
    let bash = match SearchPath::current().find("bash") {
        Some(Found::Program(path)) => path.into_os_string().into_string().ok(),
        Some(Found::Shim(_)) | None => None,
    };
    let shell: &[&str] = match &bash {
        _ if cfg!(windows) => &["powershell", "-NoProfile", "-NonInteractive", "-Command"],
        // Bash reads `.bashrc` even with `-c` when the environment says that sshd started it.
        Some(bash) => &[bash, "--norc", "-c"],
        None => &["sh", "-c"],
    };
    shell.iter().chain([&line]).map(ToString::to_string).collect()
}

impl SearchPath {
    /// The machine's `PATH`. A relative entry is left out, since it would name a project's folder.
    pub fn current() -> Self {
        let path = sys::registry_path().or_else(|| super::environment::variable("PATH"));
        Self::of(path.unwrap_or_default())
    }

    pub fn of(path: impl AsRef<std::ffi::OsStr>) -> Self {
        Self(std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect())
    }

    /// Where [`current`](Self::current) got its folders: `process` or `registry`.
    pub fn source(&self) -> &'static str {
        if sys::registry_path().is_some() { "registry" } else { "process" }
    }

    /// Finds the first match, as a shell would, even if it is a shim and a native program comes
    /// later.
    pub fn find(&self, name: &str) -> Option<Found> {
        let names = sys::file_names(name);
        let mut paths = self.0.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        paths.find(|path| is_program(path)).map(Found::new)
    }
}

impl Found {
    fn new(path: PathBuf) -> Self {
        let ends_in = |end| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(end));
        if ends_in("cmd") || ends_in("bat") { Self::Shim(path) } else { Self::Program(path) }
    }
}

pub fn is_program(path: &Path) -> bool {
    sys::is_program(path)
}

/// Creates a command for a native program, found by name even if it was installed after we started.
pub fn command(name: &str) -> Command {
    sys::command(name)
}

/// Creates the command that a user would get by typing `program` in a folder. It may be a shim.
///
/// For a shim, std escapes each argument for `cmd.exe`, and refuses one that it cannot escape.
pub fn as_typed(program: &str, directory: &Path) -> Command {
    sys::as_typed(program, directory)
}
