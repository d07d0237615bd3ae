//! A checkout's refs in three versions: at the job's start, as the job left them, and the owner's.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use ac_os::files;

use super::{
    Import,
    layer::{Layer, copy_tree},
};
use crate::git::Git;

pub const STASH: &str = "refs/stash";
pub const REF_STORES: [&str; 4] = ["refs", "packed-refs", "reftable", "logs/refs/stash"];

pub struct Three<T> {
    pub base: T,
    pub job: T,
    pub owner: T,
}

/// Each ref's object, by the ref's name.
pub type Refs = BTreeMap<String, String>;

/// Where a checkout is. `commit` is `None` on a branch that has none yet.
#[derive(PartialEq, Eq)]
pub struct Head {
    pub branch: Option<String>,
    pub commit: Option<String>,
}

/// A git folder for git itself to read, whatever the format of its refs.
pub struct View<'a> {
    import: &'a Import<'a>,
    git_dir: PathBuf,
    objects: PathBuf,
}

impl<T> Three<T> {
    pub fn try_map<U>(&self, read: impl Fn(&T) -> io::Result<U>) -> io::Result<Three<U>> {
        Ok(Three { base: read(&self.base)?, job: read(&self.job)?, owner: read(&self.owner)? })
    }
}

impl Import<'_> {
    /// `own` has the checkout's `HEAD`, and `common` its refs.
    pub(super) fn views(&self, common: &Layer, own: &Layer) -> io::Result<Three<View<'_>>> {
        let view = |git_dir| View { import: self, git_dir, objects: common.real.join("objects") };
        let build = |name: &str, has_jobs_changes: bool| {
            let top = self.scratch.join(name);
            files::remove_tree(&top)?;
            fs::create_dir_all(top.join("refs"))?;
            fs::copy(common.real.join("config"), top.join("config"))?;
            let git_dir =
                if own.real == common.real { top.clone() } else { top.join("worktrees/own") };
            let mut parts: Vec<_> =
                REF_STORES.iter().chain(&["HEAD"]).map(|it| (common, &top, *it)).collect();
            if git_dir != top {
                fs::create_dir_all(&git_dir)?;
                fs::write(git_dir.join("commondir"), "../..")?;
                parts.extend(["HEAD", "reftable"].map(|it| (own, &git_dir, it)));
            }
            for (layer, to, part) in parts {
                let (layer, to) = (layer.below(part.as_ref()), to.join(part));
                // The job's list of tables can name one that the owner has added since.
                if part == "reftable" {
                    copy_tree(&layer.real, &to)?;
                }
                self.snapshot.restore(&layer.real, &to)?;
                if has_jobs_changes {
                    Layer { upper: layer.upper, real: to }.apply()?;
                }
            }
            fs::create_dir_all(top.join("refs"))?;
            io::Result::Ok(view(git_dir))
        };
        Ok(Three {
            base: build("base", false)?,
            job: build("job", true)?,
            owner: view(own.real.clone()),
        })
    }
}

impl View<'_> {
    pub fn git(&self) -> Git {
        Git::new(self.import.scope, &self.git_dir).variable("GIT_OBJECT_DIRECTORY", &self.objects)
    }

    /// Leaves out symbolic refs.
    pub fn refs(&self) -> io::Result<Refs> {
        let listed =
            self.git().run(&["for-each-ref", "--format=%(refname) %(objectname)%(symref)"])?;
        let refs = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(refs
            .filter(|(_, object)| !object.contains('/'))
            .map(|(a, b)| (a.into(), b.into()))
            .collect())
    }

    pub fn head(&self, refs: &Refs) -> Head {
        let ask = |args: &[&str]| self.git().run(args).ok().map(|it| it.trim().to_owned());
        let branch = match crate::layout::read_line(&self.git_dir.join("HEAD")) {
            _ if self.git_dir.join("reftable").exists() => {
                ask(&["symbolic-ref", "--quiet", "HEAD"])
            }
            head => head.and_then(|it| Some(it.strip_prefix("ref: ")?.into())),
        };
        let commit = match &branch {
            Some(branch) => refs.get(branch).cloned(),
            None => ask(&["rev-parse", "--quiet", "--verify", "HEAD"]),
        };
        Head { branch, commit }
    }

    /// Each stashed commit and its message, newest first.
    pub fn stashes(&self, refs: &Refs) -> io::Result<Vec<(String, String)>> {
        if !refs.contains_key(STASH) {
            return Ok(Vec::new());
        }
        let list = ["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", STASH, "--"];
        let listed = self.git().run(&list)?;
        Ok(listed
            .lines()
            .filter_map(|it| it.split_once(' '))
            .map(|(a, b)| (a.into(), b.into()))
            .collect())
    }
}

/// The branches that a repository's linked worktrees are on, other than those that `is_left_out` picks.
pub fn checked_out(common: &Path, is_left_out: impl Fn(&Path) -> bool) -> Vec<String> {
    let worktrees = fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten();
    let heads = worktrees.map(|it| it.path()).filter(|it| !is_left_out(it));
    let branch = |it: PathBuf| {
        Some(crate::layout::read_line(&it.join("HEAD"))?.strip_prefix("ref: ")?.into())
    };
    heads.filter_map(branch).collect()
}
