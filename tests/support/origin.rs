//! A repository to clone from and to pull from.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::Home;

/// A repository for clones in a home's `repos` to pull from.
pub struct Origin<'a> {
    home: &'a Home,
    path: PathBuf,
}

impl<'a> Origin<'a> {
    pub fn new(home: &'a Home) -> Self {
        home.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
        let origin = Self { home, path: home.path("origin") };
        origin.git(&home.path(""), "init -q -b trunk origin");
        origin.commit();
        origin
    }

    pub fn clone_as(&self, name: &str) -> PathBuf {
        self.git(&self.home.path(""), &format!("clone -q origin repos/{name}"));
        self.home.path(&format!("repos/{name}"))
    }

    pub fn commit(&self) -> String {
        self.commit_in(&self.path)
    }

    pub fn commit_in(&self, repo: &Path) -> String {
        fs::write(repo.join("file"), fastrand::u64(..).to_string()).unwrap();
        self.git(repo, "add file");
        self.git(repo, "commit -q -m change");
        self.git(repo, "rev-parse HEAD")
    }

    pub fn git(&self, repo: &Path, args: &str) -> String {
        self.home
            .start(self.home.program("git").current_dir(repo).args(args.split(' ')))
            .finish()
            .ok()
            .out()
            .trim()
            .into()
    }
}
