//! Finds the machine's checkouts by name.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use ac_config::Config;

/// The checkouts that requests may name. A name is looked up here and never joined to a path.
pub struct Catalog {
    pub root: PathBuf,
    pub root_missing: bool,
    /// Sorted by name.
    pub repos: Vec<Repo>,
}

#[derive(Debug, Clone)]
pub struct Repo {
    pub name: String,
    pub path: PathBuf,
}

impl Catalog {
    /// Lists the checkouts that the policy allows.
    pub fn scan(config: &Config) -> Self {
        Self::of_names(config, |name| config.policy.allows_repo(name))
    }

    /// What [`scan`](Self::scan) has of one name. It looks into no other folder.
    pub fn scan_for(config: &Config, wanted: &str) -> Self {
        Self::of_names(config, |name| name == wanted && config.policy.allows_repo(name))
    }

    /// Lists the checkouts directly inside the repos root, and the registered ones. A registered
    /// checkout wins if both have the same name.
    pub fn unfiltered(config: &Config) -> Self {
        Self::of_names(config, |_| true)
    }

    fn of_names(config: &Config, is_wanted: impl Fn(&str) -> bool) -> Self {
        let root = config.repos_root();
        let children = children(&root, &is_wanted);
        let root_missing = children.is_err();
        let mut found = children.unwrap_or_default();
        let registered =
            config.registered_repos().filter(|(name, path)| is_wanted(name) && is_checkout(path));
        found.extend(registered.map(|(name, path)| (name.clone(), path.clone())));
        let repos = found.into_iter().map(|(name, path)| Repo { name, path }).collect();
        Self { root, root_missing, repos }
    }

    pub fn find(self, name: &str) -> Option<Repo> {
        self.repos.into_iter().find(|repo| repo.name == name)
    }
}

/// Whether a checkout may be registered under this name. It must fit in a URL and in `REPO/SKILL`.
pub fn is_valid_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_control() || c == '/' || c == '\\';
    !matches!(name, "" | "." | "..") && name == name.trim() && !name.contains(is_forbidden)
}

/// Whether the folder has a `.git` entry: a folder in a clone, a file in a worktree.
pub fn is_checkout(path: &Path) -> bool {
    path.join(".git").exists()
}

fn children(
    root: &Path,
    is_wanted: impl Fn(&str) -> bool,
) -> std::io::Result<BTreeMap<String, PathBuf>> {
    let real_root = fs::canonicalize(root)?;
    let inside =
        |path: &Path| fs::canonicalize(path).is_ok_and(|real| real.starts_with(&real_root));
    Ok(fs::read_dir(root)?
        .flatten()
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
        .filter(|(name, path)| is_wanted(name) && is_checkout(path) && inside(path))
        .collect())
}
