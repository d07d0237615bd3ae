//! Brings back the refs that a job has moved, and its stashes.

use std::{collections::BTreeSet, io, path::Path};

use super::{
    Import,
    layer::Layer,
    versions::{Refs, STASH, Three, View, checked_out},
};

const BRANCHES: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";
/// These only mirror a remote, so the next fetch makes up for any that is left out.
const REMOTES: &str = "refs/remotes/";
/// These change what other commits appear to hold.
const REPLACEMENTS: &str = "refs/replace/";

/// What becomes of a ref that the job has changed.
#[derive(Debug, PartialEq, Eq)]
enum Decision {
    Apply,
    /// The owner has changed it too.
    Conflict,
    /// It is not the job's to change.
    Forbidden,
}

/// What the job may change in one repository.
struct Rights<'a> {
    /// Set for a job in a linked worktree.
    only_branch: Option<Option<&'a str>>,
    /// The branches of the worktrees that the job cannot write.
    in_use: Vec<String>,
}

impl Rights<'_> {
    fn decide(&self, name: &str, values: &Three<Option<&String>>) -> Decision {
        let is_allowed = match self.only_branch {
            _ if name.starts_with(REPLACEMENTS) => false,
            Some(own) if own == Some(name) => values.job.is_some(),
            Some(_) => name.starts_with(BRANCHES) && values.base.is_none(),
            None => !self.in_use.iter().any(|it| it == name),
        };
        match is_allowed {
            false => Decision::Forbidden,
            true if values.owner == values.base => Decision::Apply,
            true => Decision::Conflict,
        }
    }
}

impl Import<'_> {
    /// Returns the spare branch, if any, that has taken the place of the one that the job is on.
    pub(super) fn refs(
        &self,
        common: &Layer,
        views: &Three<View>,
        refs: &Three<Refs>,
        is_linked: bool,
    ) -> io::Result<Option<String>> {
        let git = || views.owner.git();
        let own_branch = views.base.head(&refs.base).branch;
        let rights = Rights {
            only_branch: is_linked.then_some(own_branch.as_deref()),
            in_use: checked_out(&common.real, |it| self.is_in_workspace(it)),
        };
        let current = views.job.head(&refs.job).branch;
        let (mut updates, mut stand_in) = (Vec::new(), None);
        for name in refs.job.keys().chain(refs.base.keys()).collect::<BTreeSet<_>>() {
            let values = Three {
                base: refs.base.get(name),
                job: refs.job.get(name),
                owner: refs.owner.get(name),
            };
            if name == STASH || values.job == values.base || values.job == values.owner {
                continue;
            }
            let why = match rights.decide(name, &values) {
                Decision::Apply => {
                    updates.push((name.clone(), values.job, values.owner));
                    continue;
                }
                _ if name.starts_with(REMOTES) => continue,
                Decision::Conflict => "moved while the job ran",
                Decision::Forbidden => "is not the job's to change",
            };
            let branch = name.strip_prefix(BRANCHES);
            let is_lost = |tip: &&String| {
                !git().run(&["rev-list", "-1", tip, "--not", "--all"]).is_ok_and(|it| it.is_empty())
            };
            let is_only_in_tag = |tip: &&String| {
                let branches = refs.job.iter().filter(|it| it.0.starts_with(BRANCHES));
                let own = branches.filter(|it| refs.owner.get(it.0) != Some(it.1));
                let mut args = vec!["rev-list", "-1", tip, "--not", "--all"];
                args.extend(own.map(|it| it.1.as_str()));
                git().run(&args).is_ok_and(|it| !it.is_empty())
            };
            if let Some(tag) = name.strip_prefix(TAGS)
                && let Some(tip) = values.job.filter(is_only_in_tag)
            {
                let spare = format!("{}{tag}", self.spare_prefix);
                self.note(format!("the tag {tag} {why}, so its commits have the tag {spare}"));
                updates.push((format!("{TAGS}{spare}"), Some(tip), None));
                continue;
            }
            let is_current = current.as_ref() == Some(name);
            let is_kept_elsewhere = |tip: &String| {
                refs.job.iter().any(|it| it.1 == tip && current.as_ref() == Some(it.0))
            };
            match branch.zip(values.job.filter(is_lost)) {
                Some((branch, tip)) if is_current || !is_kept_elsewhere(tip) => {
                    let spare = format!("{}{branch}", self.spare_prefix);
                    self.note(format!(
                        "{branch} {why}, so the job's commits are on the branch {spare}"
                    ));
                    updates.push((format!("{BRANCHES}{spare}"), Some(tip), None));
                    stand_in = stand_in.or(is_current.then(|| format!("{BRANCHES}{spare}")));
                }
                _ => {
                    self.note(format!("{} {why}, so it was left as it is", branch.unwrap_or(name)))
                }
            }
        }
        self.check_objects(&views.owner, updates.iter().filter_map(|it| it.1))?;
        // Deletions come first, since a deleted ref's name may now be a folder of others.
        let (mut deletions, mut changes) = (String::new(), String::new());
        for (name, new, old) in &updates {
            match (new, old) {
                (None, old) => {
                    deletions += &format!("delete {name}\0{}\0", old.map_or("", |it| it))
                }
                (Some(new), None) => changes += &format!("create {name}\0{new}\0"),
                (Some(new), Some(old)) => changes += &format!("update {name}\0{new}\0{old}\0"),
            }
        }
        for commands in [deletions, changes].iter().filter(|it| !it.is_empty()) {
            git().run_on(&["update-ref", "-m", "job", "--no-deref", "--stdin", "-z"], commands)?;
        }
        let logs = updates.iter().map(|it| common.below(&Path::new("logs").join(&it.0)));
        logs.filter(|log| log.upper.is_file()).try_for_each(|log| log.apply())?;
        self.stashes(views, refs, is_linked)?;
        Ok(stand_in)
    }

    /// A ref must never lead to an object that is missing.
    pub(super) fn check_objects<'t>(
        &self,
        owner: &View,
        tips: impl Iterator<Item = &'t String>,
    ) -> io::Result<()> {
        let tips: String = tips.flat_map(|tip| [tip, "\n"]).collect();
        let reach = [
            "rev-list",
            "--objects",
            "--quiet",
            "--missing=allow-promisor",
            "--stdin",
            "--not",
            "--all",
        ];
        if tips.is_empty() { Ok(()) } else { owner.git().run_on(&reach, &tips).map(drop) }
    }

    /// Adds the entries that the job has made, and removes those that it has dropped.
    fn stashes(&self, views: &Three<View>, refs: &Three<Refs>, is_linked: bool) -> io::Result<()> {
        let git = || views.owner.git();
        let [base, job, owner] = [
            views.base.stashes(&refs.base)?,
            views.job.stashes(&refs.job)?,
            views.owner.stashes(&refs.owner)?,
        ];
        let mut left = owner.len();
        for (index, entry) in owner.iter().enumerate().rev() {
            if !is_linked && base.contains(entry) && !job.contains(entry) {
                git().run(&[
                    "reflog",
                    "delete",
                    "--updateref",
                    "--rewrite",
                    &format!("{STASH}@{{{index}}}"),
                ])?;
                left -= 1;
            }
        }
        if left == 0 && !owner.is_empty() {
            git().run(&["update-ref", "-d", STASH])?;
        }
        let added: Vec<_> =
            job.iter().rev().filter(|it| !base.contains(it) && !owner.contains(it)).collect();
        self.check_objects(&views.owner, added.iter().map(|it| &it.0))?;
        for (commit, message) in added {
            git().run(&["update-ref", "--create-reflog", "-m", message, STASH, commit])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Decision::*, *};

    #[test]
    fn a_ref_changes_only_if_it_is_the_jobs_and_the_owner_has_left_it() {
        let main = Rights { only_branch: None, in_use: vec!["refs/heads/busy".into()] };
        let linked = Rights { only_branch: Some(Some("refs/heads/own")), in_use: Vec::new() };
        for (rights, name, [base, job, owner], decision) in [
            (&main, "heads/a", ["1", "2", "1"], Apply),
            (&main, "heads/a", ["1", "", "1"], Apply),
            (&main, "heads/a", ["1", "2", "0"], Conflict),
            (&main, "heads/a", ["1", "2", ""], Conflict),
            (&main, "heads/busy", ["1", "", "1"], Forbidden),
            (&main, "replace/1", ["", "2", ""], Forbidden),
            (&linked, "heads/own", ["1", "2", "1"], Apply),
            (&linked, "heads/own", ["1", "", "1"], Forbidden),
            (&linked, "heads/new", ["", "2", ""], Apply),
            (&linked, "heads/a", ["1", "2", "1"], Forbidden),
            (&linked, "tags/a", ["", "2", ""], Forbidden),
        ] {
            let values =
                [base, job, owner].map(|it| Some(it.to_owned()).filter(|it| !it.is_empty()));
            let [base, job, owner] = values.each_ref().map(Option::as_ref);
            assert_eq!(
                rights.decide(&format!("refs/{name}"), &Three { base, job, owner }),
                decision,
                "{name}"
            );
        }
    }
}
