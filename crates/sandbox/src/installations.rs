//! Finds the files that the programs in a folder of the `PATH` need.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::real;

/// The usual neighbours of a `bin`.
const PARTS: [&str; 5] = ["include", "lib", "lib64", "libexec", "share"];
/// A folder that has one of these is all one installation: Conda, Java, Go or Maven.
const MARKERS: [&str; 4] = ["conda-meta", "release", "pkg/tool", "bin/m2.conf"];
/// A larger folder is the system's, whose links stay within the system.
const MAX_LINKS: usize = 500;

/// The paths that belong with a folder of the `PATH`. `is_shown` says that a job sees one already.
pub fn of(folder: &Path, home: &Path, is_shown: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let real_folder = real(folder);
    let mut found = vec![folder.to_owned()];
    // Any job there could have planted a link.
    if is_in_checkout(&real_folder, home) {
        return found;
    }
    if !is_shown(&real_folder) {
        found.extend(around(&real_folder, home));
    }
    if real_folder.starts_with("/usr") && !real_folder.starts_with("/usr/local") {
        return found;
    }
    let entries = fs::read_dir(&real_folder).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    for link in links.take(MAX_LINKS).map(|entry| entry.path()) {
        let target = real(&link);
        if is_shown(&target) || !ac_os::programs::is_program(&target) {
            continue;
        }
        found.extend(of_program(&target, home));
        found.push(link);
    }
    found
}

/// The folders that belong with a program, given its real path.
pub fn of_program(program: &Path, home: &Path) -> Vec<PathBuf> {
    let packages = program.ancestors().filter(|it| it.ends_with("node_modules")).last();
    match (packages, program.parent()) {
        (Some(packages), _) => vec![packages.into()],
        (_, Some(parent)) if parent.ends_with("bin") => {
            let mut found = around(parent, home);
            found.retain(|it| !it.join(".git").exists());
            found.into_iter().chain([parent.into()]).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether a path is in a project's repository. A home folder that is one holds only settings, and
/// one with a name like `.pyenv` is a version manager.
pub fn is_in_checkout(path: &Path, home: &Path) -> bool {
    let is_project = |folder: &Path| {
        !home.starts_with(folder)
            && !folder.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
    };
    path.ancestors().any(|folder| is_project(folder) && folder.join(".git").exists())
}

fn around(programs: &Path, home: &Path) -> Vec<PathBuf> {
    let is_named_so = ["bin", "condabin", "sbin"].iter().any(|name| programs.ends_with(name));
    match programs.parent() {
        Some(top) if programs.ends_with("shims") && !home.starts_with(top) => vec![top.into()],
        // Its `share` has every program's data.
        Some(top) if !is_named_so || home.starts_with(top) || top == home.join(".local") => {
            Vec::new()
        }
        // A virtual environment has only a link to its Python.
        Some(top) if top.join("pyvenv.cfg").exists() => {
            let python = real(&programs.join("python3"));
            let base = python.parent().filter(|it| it.ends_with("bin") && !it.starts_with(top));
            let base = base
                .into_iter()
                .flat_map(|it| ["bin", "lib", "lib64"].map(|name| it.with_file_name(name)));
            base.chain([top.into()]).collect()
        }
        Some(top) if MARKERS.iter().any(|marker| top.join(marker).exists()) => vec![top.into()],
        Some(top) => PARTS.map(|part| top.join(part)).into(),
        None => Vec::new(),
    }
}
