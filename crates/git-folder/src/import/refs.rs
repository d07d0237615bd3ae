//! Brings back the refs that a job has moved.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use ac_os::files;

use super::{Import, layer::Layer};
use crate::{git::Git, layout};

const STORES: [&str; 3] = ["refs", "packed-refs", "reftable"];
const BRANCHES: &str = "refs/heads/";
/// These change what other commits appear to hold.
const REPLACEMENTS: &str = "refs/replace/";

/// Each ref's object, by the ref's name.
type Refs = BTreeMap<String, String>;

impl Import<'_> {
    /// Returns the names of the refs that it has changed.
    pub(super) fn refs(
        &mut self,
        common: &Layer,
        own: &Layer,
        is_linked: bool,
    ) -> io::Result<Vec<String>> {
        if !STORES.iter().any(|store| common.below(store.as_ref()).is_changed()) {
            return Ok(Vec::new());
        }
        let scope = self.scope;
        let git = || Git::new(scope, &common.real);
        let view = self.job_view(common, own)?;
        let in_view = || {
            Git::new(scope, &view).variable("GIT_OBJECT_DIRECTORY", &common.real.join("objects"))
        };
        let (jobs, owners) = (list(in_view())?, list(git())?);
        let head = layout::read_line(&view.join("HEAD")).unwrap_or_default();
        let mut updates = Vec::new();
        for name in jobs.keys().chain(owners.keys()).collect::<BTreeSet<_>>() {
            let (new, old) = (jobs.get(name), owners.get(name));
            if new == old || name.starts_with(REPLACEMENTS) {
                continue;
            }
            let is_own = !is_linked
                || self.checkout.branch.as_ref() == Some(name) && new.is_some()
                || name.starts_with(BRANCHES) && old.is_none();
            let is_ancestor =
                |a: &String, b: &String| git().run(&["merge-base", "--is-ancestor", a, b]).is_ok();
            let layer = common.below(name.as_ref());
            let is_safe = match (new, old) {
                // The job has only packed it, and the owner has deleted it since.
                (_, None)
                    if layer.is_changed() && !layer.upper.is_file() && !layer.upper.is_dir() =>
                {
                    false
                }
                _ if !self.has_owner_moved(common, name) => true,
                (Some(new), Some(old)) => is_ancestor(old, new),
                // Unless the job has written it, the owner has deleted it.
                (new, _) => new.is_some() && layer.is_changed(),
            };
            if is_own && is_safe {
                updates.push((name.clone(), new, old));
            } else if let Some((branch, new)) = name.strip_prefix(BRANCHES).zip(new)
                && old.is_some_and(|old| !is_ancestor(new, old))
                && (is_own || head.strip_prefix("ref: ") == Some(name))
            {
                let spare = format!("{}{branch}", self.spare_prefix);
                let why = if is_own {
                    "moved while the job ran"
                } else {
                    "is not this worktree's branch"
                };
                self.findings.note(format!(
                    "{branch} {why}, so the job's commits are on the branch {spare}"
                ));
                let spare = format!("{BRANCHES}{spare}");
                if !is_own {
                    fs::write(own.upper.join("HEAD"), format!("ref: {spare}\n")).ok();
                }
                updates.push((spare.clone(), Some(new), owners.get(&spare)));
            } else if !is_own && name.starts_with(BRANCHES) {
                let branch = &name[BRANCHES.len()..];
                self.findings.note(format!(
                    "{branch} was left as it is: a worktree's job can move only its own branch"
                ));
            }
        }
        // A ref must never lead to an object that is missing.
        let tips: String = updates.iter().filter_map(|it| it.1).flat_map(|it| [it, "\n"]).collect();
        if !tips.is_empty() {
            let reach = [
                "rev-list",
                "--objects",
                "--quiet",
                "--missing=allow-promisor",
                "--stdin",
                "--not",
                "--all",
            ];
            git().run_on(&reach, &tips)?;
        }
        // Deletions come first, since a deleted ref's name may now be a folder of others.
        let (mut deletions, mut changes) = (String::new(), String::new());
        for (name, new, old) in &updates {
            let old = old.map_or("", String::as_str);
            match new {
                None => deletions += &format!("delete {name}\0{old}\0"),
                Some(new) if old.is_empty() => changes += &format!("create {name}\0{new}\0"),
                Some(new) => changes += &format!("update {name}\0{new}\0{old}\0"),
            }
        }
        let logs: Vec<_> =
            updates.iter().map(|it| common.below(&Path::new("logs").join(&it.0))).collect();
        let logs: Vec<_> = logs
            .iter()
            .filter(|it| it.upper.is_file() && !scope.has_owner_changed(&it.real))
            .collect();
        for commands in [deletions, changes].iter().filter(|it| !it.is_empty()) {
            git().run_on(&["update-ref", "-m", "job", "--no-deref", "--stdin", "-z"], commands)?;
        }
        // The stash's entries are lines of its log.
        logs.iter().try_for_each(|log| log.apply())?;
        // In this format, the file `HEAD` is only a stub.
        if common.below("reftable".as_ref()).is_changed() {
            if is_linked {
                own.below("reftable".as_ref()).apply()?;
            } else if let Ok(branch) = in_view().run(&["symbolic-ref", "HEAD"]) {
                git().run(&["symbolic-ref", "HEAD", branch.trim()])?;
            } else {
                git().run(&[
                    "update-ref",
                    "--no-deref",
                    "HEAD",
                    in_view().run(&["rev-parse", "HEAD"])?.trim(),
                ])?;
            }
        }
        Ok(updates.into_iter().map(|it| it.0).collect())
    }

    /// Makes a git folder with the refs as the job saw them, for git itself to read.
    fn job_view(&self, common: &Layer, own: &Layer) -> io::Result<std::path::PathBuf> {
        let view = self.scratch.join("view");
        files::remove_tree(&view)?;
        fs::create_dir_all(&view)?;
        for store in STORES {
            common.below(store.as_ref()).copy_merged(&view.join(store))?;
        }
        own.below("HEAD".as_ref()).copy_merged(&view.join("HEAD"))?;
        fs::copy(common.real.join("config"), view.join("config"))?;
        Ok(view)
    }

    /// Whether the file that now holds a ref, or would, has changed since the job began.
    fn has_owner_moved(&self, common: &Layer, name: &str) -> bool {
        let files = [name, "reftable/tables.list", "packed-refs"].map(|it| common.real.join(it));
        files
            .iter()
            .find(|file| file.is_file())
            .is_some_and(|file| self.scope.has_owner_changed(file))
    }
}

/// Lists the refs that are not symbolic.
fn list(git: Git) -> io::Result<Refs> {
    let listed = git.run(&["for-each-ref", "--format=%(refname) %(objectname)%(symref)"])?;
    let refs = listed.lines().filter_map(|line| line.split_once(' '));
    Ok(refs
        .filter(|(_, object)| !object.contains('/'))
        .map(|(a, b)| (a.into(), b.into()))
        .collect())
}
