//! Brings back one checkout's `HEAD`, its index and its unfinished operations.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use super::{
    Import,
    layer::Layer,
    versions::{Head, Three, View},
};
use crate::{git::Git, index, state};

/// The folders of operations that have stopped half way.
const OPERATIONS: [&str; 3] = ["rebase-apply", "rebase-merge", "sequencer"];

/// Each path's lines of `git ls-files --stage`. A path with a conflict has several.
type Entries = BTreeMap<String, Vec<String>>;

impl Import<'_> {
    /// `heads` are from before any ref was brought back. `stand_in` has replaced the job's branch.
    pub(super) fn checkout_state(
        &self,
        own: &Layer,
        owner: &View,
        heads: &Three<Head>,
        stand_in: Option<String>,
    ) -> io::Result<()> {
        let Three { base, job, .. } = heads;
        let has_owner_moved = heads.owner != *base;
        if has_owner_moved && job != base {
            if heads.owner != *job {
                self.note(
                    "the checkout moved while the job ran, so it stays where its owner has put it"
                        .into(),
                );
            }
            return Ok(());
        }
        match (stand_in.as_ref().or(job.branch.as_ref()), &job.commit) {
            (Some(branch), _) if Some(branch) == base.branch.as_ref() => {}
            (Some(branch), _) if branch.starts_with("refs/heads/") => {
                owner.git().run(&["symbolic-ref", "HEAD", branch])?;
            }
            (None, Some(commit)) if job != base => {
                self.check_objects(owner, [commit].into_iter())?;
                owner.git().run(&["update-ref", "--no-deref", "HEAD", commit])?;
            }
            _ => {}
        }
        if !has_owner_moved {
            own.below("logs/HEAD".as_ref()).apply_state()?;
        }
        self.working_state(own, has_owner_moved)
    }

    /// The part that needs no ref.
    pub(super) fn working_state(&self, own: &Layer, has_owner_moved: bool) -> io::Result<()> {
        for what in state::make_safe(self.scope, &own.upper)? {
            self.note(format!("left out {what}"));
        }
        if index::disable_unsafe(self.scope, &own.upper, &own.real)? {
            self.note(format!("left out the job's index, which {}", index::FAULT));
        }
        let names = own.names();
        // An index can be split, and cannot be read without its other part.
        for name in names.iter().filter(|name| {
            index::is_index(name.as_ref()) && !name.as_os_str().eq_ignore_ascii_case("index")
        }) {
            own.below(name).apply_state()?;
        }
        self.index(&own.below("index".as_ref()), &own.real)?;
        let is_jobs = |it: &Layer| !has_owner_moved && !self.scope.has_owner_changed(&it.real);
        let operations = names.iter().filter(|name| is_operation(name)).map(|name| own.below(name));
        operations.filter(is_jobs).try_for_each(|it| it.apply_state())
    }

    /// Even `git status` writes the index, so what counts is each side's entries.
    fn index(&self, index: &Layer, git_dir: &Path) -> io::Result<()> {
        let base = self.snapshot.file(&index.real);
        if !index.upper.is_file() {
            return Ok(());
        } else if base.and_then(|it| fs::read(it).ok()) == fs::read(&index.real).ok() {
            return index.apply();
        }
        let git = |file: &Path| Git::new(self.scope, git_dir).variable("GIT_INDEX_FILE", file);
        let files = Three { base, job: Some(&*index.upper), owner: Some(&*index.real) };
        let Three { base, job, owner } =
            files.try_map(|it| it.map_or(Ok(Entries::new()), |it| entries(git(it))))?;
        if owner == base {
            return if job == base { Ok(()) } else { index.apply() };
        }
        let mut commands = String::new();
        for path in base.keys().chain(job.keys()).collect::<BTreeSet<_>>() {
            let [base, job, owner] = [&base, &job, &owner].map(|it| it.get(path));
            if job == base || job == owner {
                continue;
            } else if owner != base {
                self.note(format!(
                    "{path} was staged while the job ran, so the job's version of it is not"
                ));
                continue;
            }
            // A mode of 0 removes every stage of the path.
            let object = base.or(job).and_then(|lines| lines.first()?.split(' ').nth(1));
            commands += &format!("0 {}\t{path}\0", object.unwrap_or_default());
            commands.extend(job.into_iter().flatten().map(|line| format!("{line}\t{path}\0")));
        }
        git(&index.real).run_on(&["update-index", "-z", "--index-info"], &commands).map(drop)
    }
}

fn entries(git: Git) -> io::Result<Entries> {
    let mut entries = Entries::new();
    for line in git.run(&["ls-files", "--stage", "-z"])?.split('\0') {
        if let Some((entry, path)) = line.split_once('\t') {
            entries.entry(path.into()).or_default().push(entry.into());
        }
    }
    Ok(entries)
}

/// Whether an entry of a git folder belongs to an operation, as `MERGE_HEAD` does.
fn is_operation(name: &Path) -> bool {
    let text = name.to_string_lossy();
    text.contains('_') && text.bytes().all(|it| it.is_ascii_uppercase() || it == b'_')
        || OPERATIONS.contains(&&*text)
}
