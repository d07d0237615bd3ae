//! Which of the machine's paths are hidden from confined programs, and which they may write.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ac_config::{Config, Folders, Profile, home};
use ac_protocol::{ErrorCode, Fault};

/// The policy's paths, with their links resolved as they are now.
pub struct PathPolicy {
    hidden: Vec<PathBuf>,
    /// Those of the hidden paths that an exception can open.
    openable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
}

impl PathPolicy {
    pub fn new(config: &Config, folders: &Folders) -> Self {
        let usual = Folders::resolve(None, None, Some(Profile::default())).ok();
        let profiles = [folders].into_iter().chain(&usual);
        let mut hidden: Vec<_> = profiles
            .flat_map(|it| [it.config.clone(), it.config_file(), it.state.clone()])
            .collect();
        hidden.extend(Folders::platform_defaults());
        hidden.extend(Folders::console());
        hidden.extend(ac_os::confine::session_folders());
        hidden.extend(config.mask.files().cloned());
        let all_real = |paths: Vec<PathBuf>| Vec::from_iter(paths.iter().map(|path| real(path)));
        let (mut hidden, mut openable) = (all_real(hidden), Vec::new());
        for mut path in config.policy.hidden() {
            let is_default = !config.policy.names_as_hidden(&path);
            // Each job pays for this, and most of these paths do not exist.
            if ac_os::paths::exists_without_links(&path) != Some(false) {
                hidden.extend(linked_files(&path).map(|file| real(&file)));
                path = real(&path);
            }
            openable.extend(is_default.then(|| path.clone()));
            hidden.push(path);
        }
        Self { hidden, openable, writable: all_real(config.policy.writable()) }
    }

    /// Hides further real paths.
    pub fn hiding(mut self, paths: &[PathBuf]) -> Self {
        self.hidden.extend_from_slice(paths);
        self.openable.retain(|path| !paths.contains(path));
        self
    }

    pub(crate) fn openable(&self) -> &[PathBuf] {
        &self.openable
    }

    pub fn into_hidden(self) -> Vec<PathBuf> {
        self.hidden
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// The owner's folders that `workspace_write` in a checkout may change.
    pub fn writable(&self, checkout: Option<&Path>) -> Result<Vec<PathBuf>, Fault> {
        let folders: Vec<_> = checkout.map(real).into_iter().chain(self.writable.clone()).collect();
        folders.iter().try_for_each(|folder| self.check(folder))?;
        Ok(folders)
    }

    /// Why a confined job may not write in a real path, if it may not.
    pub fn why_unwritable(&self, folder: &Path) -> Option<String> {
        if real(&home()).starts_with(folder) {
            return Some("it holds the whole home folder".into());
        }
        let overlaps = |hidden: &&PathBuf| hidden.starts_with(folder) || folder.starts_with(hidden);
        let hidden = self.hidden.iter().find(overlaps)?;
        Some(format!("it overlaps {}, which is hidden from jobs", hidden.display()))
    }

    /// Refuses a real path that a confined job may not write in.
    pub fn check(&self, folder: &Path) -> Result<(), Fault> {
        let Some(reason) = self.why_unwritable(folder) else { return Ok(()) };
        let message = format!(
            "a confined job may not write in {}, because {reason}; use read_only, or another folder",
            folder.display()
        );
        Err(Fault::new(ErrorCode::Policy, message))
    }
}

/// The links to files in a folder. A dotfile manager keeps the real files elsewhere.
fn linked_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|entry| entry.path()).filter(|path| path.is_file())
}

/// The path with its links resolved, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    if ac_os::paths::is_surely_real(path) {
        return path.components().collect();
    }
    match (dunce::canonicalize(path), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (Err(_), Some(parent), Some(name)) => real(parent).join(name),
        _ => path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_resolved_as_far_as_a_path_exists() {
        let dir = tempfile::tempdir().unwrap();
        let top = dunce::canonicalize(dir.path()).unwrap();
        fs::create_dir(top.join("a")).unwrap();
        let mut cases = vec![("a/./", "a"), ("a/../a/new", "a/new"), ("new/x", "new/x")];
        let opened =
            cap_std::fs::Dir::open_ambient_dir(&top, cap_std::ambient_authority()).unwrap();
        // Windows lets few users make links.
        if ac_os::metadata::link(&opened, "link".as_ref(), "a".as_ref()).is_ok() {
            cases.extend([("link", "a"), ("link/new/x", "a/new/x")]);
        }
        for (written, resolved) in cases {
            assert_eq!(real(&top.join(written)), top.join(resolved), "{written}");
        }
    }
}
