//! Finding programs as a shell would, without a shell.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// The folders that programs are looked for in, in order.
#[derive(Debug, Clone)]
pub struct SearchPath(pub Vec<PathBuf>);

/// What a name stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    Program(PathBuf),
    /// A `.cmd` or `.bat` file, which only a shell could run.
    Shim(PathBuf),
}

impl SearchPath {
    /// The machine's `PATH`. A relative entry is left out, since it would name a project's folder.
    pub fn current() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        Self(std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect())
    }

    /// Where [`current`](Self::current) got its folders: `process` or `registry`.
    pub fn source(&self) -> &'static str {
        "process"
    }

    /// The first match, even if it is a shim and a program comes later: it is what a user would get.
    pub fn find(&self, name: &str) -> Option<Found> {
        self.0.iter().map(|folder| folder.join(name)).find(|path| is_program(path)).map(Found::new)
    }
}

impl Found {
    fn new(path: PathBuf) -> Self {
        let ends_in = |end| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(end));
        if ends_in("cmd") || ends_in("bat") { Self::Shim(path) } else { Self::Program(path) }
    }
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
