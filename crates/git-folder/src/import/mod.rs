//! Brings a job's git data back from its layer over the owner's git folder.
//!
//! Every step may be repeated after a crash. The owner may have used the repository meanwhile, and
//! none of their work is overwritten.

mod layer;
mod objects;
mod refs;

use std::{io, path::Path};

use ac_os::files;

use self::layer::Layer;
use crate::{Findings, GitFolders, Inspection, Scope, layout, state};

/// The folders of operations that have stopped half way.
const OPERATIONS: [&str; 3] = ["rebase-apply", "rebase-merge", "sequencer"];

pub struct Import<'a> {
    pub scope: &'a Scope,
    pub checkout: &'a GitFolders,
    /// The overlay's upper layer.
    pub upper: &'a Path,
    /// A folder for temporary files.
    pub scratch: &'a Path,
    /// Commits that cannot go on their branch are kept on one whose name starts with this.
    pub spare_prefix: &'a str,
    pub findings: &'a mut Findings,
}

impl Import<'_> {
    /// Whether the job has written anything in its git folder.
    pub fn is_needed(&self) -> bool {
        let _ = ac_os::metadata::allow_owner(self.upper);
        self.upper.read_dir().is_ok_and(|mut entries| entries.next().is_some())
    }

    /// Brings back the git folders of new submodules and worktrees. Call this before the
    /// [`Inspection`], which checks the `.git` files that lead to them.
    pub fn new_folders(&mut self) -> io::Result<()> {
        self.top().open_up()?;
        for layer in self.nested().into_iter().filter(|it| !it.real.exists()) {
            let is_worktree = layer.upper.join("commondir").exists();
            let work_tree =
                layout::read_line(&layer.upper.join("gitdir")).map(|it| layer.real.join(it));
            if is_worktree && !work_tree.is_some_and(|it| it.is_file() && self.scope.contains(&it))
            {
                continue;
            }
            // It is checked beside its final place, since its settings hold relative paths.
            let staged = layer.real.with_added_extension("incoming");
            files::remove_tree(&staged)?;
            layer::copy_tree(&layer.upper, &staged)?;
            Inspection { scope: self.scope, was_watched: true, findings: self.findings }
                .git_folder(&staged, false)?;
            std::fs::rename(staged, &layer.real)?;
            files::remove_tree(&layer.upper)?;
        }
        Ok(())
    }

    /// Brings back objects, refs, the index and the state of unfinished operations.
    pub fn data(&mut self) -> io::Result<()> {
        let top = self.top();
        let own = top.below(self.checkout.own.strip_prefix(&top.real).unwrap_or("".as_ref()));
        self.repository(&top, &own, self.checkout.is_linked())?;
        for layer in self.nested().iter().filter(|it| it.real.join("config").is_file()) {
            self.repository(layer, layer, false)?;
        }
        Ok(())
    }

    fn top(&self) -> Layer {
        Layer { upper: self.upper.into(), real: self.checkout.common.clone() }
    }

    /// The git folders inside the checkout's own that the job has changed or made, outermost first.
    fn nested(&self) -> Vec<Layer> {
        let top = self.top();
        let own = self.checkout.own.strip_prefix(&top.real).unwrap_or("".as_ref());
        let nests = |at: &Path| layout::NESTS.map(|nest| at.join(nest));
        let mut pending = Vec::from(nests(own));
        let mut found = Vec::new();
        while let Some(path) = pending.pop() {
            let layer = top.below(&path);
            let is_nest = layout::NESTS.iter().any(|nest| path.ends_with(nest));
            if is_nest || layout::marker(&layer.real).or(layout::marker(&layer.upper)).is_none() {
                pending.extend(layer.folders().iter().map(|name| path.join(name)));
            } else {
                pending.extend(nests(&path).into_iter().filter(|_| layer.real.exists()));
                found.push(layer);
            }
        }
        found
    }

    fn repository(&mut self, common: &Layer, own: &Layer, is_linked: bool) -> io::Result<()> {
        if let count @ 1.. = objects::import(self.scope, common, self.scratch)? {
            self.findings.note(format!("left out {count} git objects that were damaged"));
        }
        if !is_linked {
            common.below("shallow".as_ref()).apply()?;
        }
        let head = layout::read_line(&own.real.join("HEAD")).unwrap_or_default();
        let branch = head.strip_prefix("ref: ").unwrap_or_default();
        let has_owner_moved = self.scope.has_owner_changed(&own.real.join("HEAD"))
            || !branch.is_empty() && self.scope.has_owner_changed(&common.real.join(branch));
        let moved = self.refs(common, own, is_linked)?;
        let has_job_moved = own.upper.join("HEAD").is_file() || moved.iter().any(|it| it == branch);
        // Even `git status` writes the index, and that must not undo what the owner has staged.
        let has_owner_staged = self.scope.has_owner_changed(&own.real.join("index"));
        if has_owner_moved && !moved.iter().any(|it| it == branch)
            || has_owner_staged && !has_job_moved
        {
            if own.upper.join("HEAD").is_file() && own.upper.join("index").is_file() {
                self.findings.note(
                    "the checkout's owner moved its HEAD while the job ran, so the job's HEAD and index were left out"
                        .into(),
                );
            }
            return Ok(());
        }
        let names: Vec<_> = own.names().into_iter().filter(|name| is_state(name)).collect();
        // An index can be split, and cannot be read without its other part.
        for name in names.iter().filter(|name| name.to_string_lossy().starts_with("sharedindex.")) {
            own.below(name).apply()?;
        }
        for what in state::make_safe(self.scope, &own.upper, &own.real)? {
            self.findings.note(format!("left out {what}"));
        }
        names.iter().chain([&"logs/HEAD".into()]).try_for_each(|name| own.below(name).apply())
    }
}

/// Whether an entry of a git folder is part of its checkout's state.
fn is_state(name: &Path) -> bool {
    let text = name.to_string_lossy();
    let is_like_head = text.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    is_like_head && !layout::is_setting(name) && !layout::is_nested(name)
        || text == "index"
        || text.starts_with("sharedindex.")
        || OPERATIONS.contains(&&*text)
}
