//! Brings a job's git data back from its layer over the owner's git folder.
//!
//! Every step may be repeated after a crash. The owner may have used the repository meanwhile, and
//! none of their work is overwritten.

mod checkout;
mod layer;
mod objects;
mod refs;
mod snapshot;
mod versions;

use std::{cell::RefCell, io, path::Path};

use ac_os::files;
pub use objects::copy_lfs_objects;
pub use snapshot::take_snapshot;

use self::{
    layer::Layer,
    snapshot::Snapshot,
    versions::{REF_STORES, Three, View},
};
use crate::{Findings, GitFolders, Inspection, Scope, layout, repositories::Repositories};

/// Added to the name of a new git folder until it has been checked.
pub const INCOMING: &str = "incoming";

pub struct Import<'a> {
    scope: &'a Scope,
    checkout: &'a GitFolders,
    /// Holds the overlay's `upper`, the snapshot and temporary files.
    scratch: &'a Path,
    snapshot: Snapshot,
    /// Commits that cannot go on their branch are kept on one whose name starts with this.
    spare_prefix: String,
    findings: RefCell<Findings>,
}

impl<'a> Import<'a> {
    /// Returns `None` if the job has written nothing in its git folder. `folder` is the overlay's.
    pub fn open(scope: &'a Scope, folder: &'a Path) -> io::Result<Option<Self>> {
        let upper = folder.join("upper");
        let _ = ac_os::metadata::allow_owner(&upper);
        let is_needed = upper.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        let Some(checkout) = scope.checkout.as_ref().filter(|_| is_needed) else { return Ok(None) };
        let import = Self {
            scope,
            checkout,
            scratch: folder,
            snapshot: Snapshot::load(folder)?,
            spare_prefix: format!("ac/{}/", hex::encode(ac_os::random::<3>())),
            findings: RefCell::default(),
        };
        import.top().make_accessible().map(|()| Some(import))
    }

    /// The sentences for the job's caller.
    pub fn into_notices(self) -> Vec<String> {
        self.findings.into_inner().notices
    }

    /// Brings back the git folders of new submodules and worktrees. Call this before the
    /// [`Inspection`], which checks the `.git` files that lead to them.
    pub fn new_folders(&self) -> io::Result<()> {
        // One with no `HEAD` is only a copy of the config of a submodule that the owner has removed.
        let is_new = |it: &Layer| !it.real.exists() && it.upper.join("HEAD").exists();
        for layer in self.nested().into_iter().filter(is_new) {
            let is_worktree = layer.upper.join("commondir").exists();
            let work_tree =
                layout::read_line(&layer.upper.join("gitdir")).map(|it| layer.real.join(it));
            if is_worktree && !work_tree.is_some_and(|it| it.is_file() && self.scope.contains(&it))
            {
                continue;
            }
            // It is checked beside its final place, since its settings hold relative paths.
            let staged = layer.real.with_added_extension(INCOMING);
            files::remove_tree(&staged)?;
            layer::copy_tree(&layer.upper, &staged)?;
            let findings = &mut self.findings.borrow_mut();
            Inspection { scope: self.scope, was_watched: true, findings }
                .git_folder(&staged, false)?;
            let [from, to] = [&staged, &layer.real].map(|it| self.scope.shown(it).to_string());
            findings.notices.iter_mut().for_each(|notice| *notice = notice.replace(&from, &to));
            Repositories { scope: self.scope, job_settings: None, has_mounts: false }
                .seal_tree(&staged, &layer.real)?;
            std::fs::rename(staged, &layer.real)?;
            files::remove_tree(&layer.upper)?;
        }
        Ok(())
    }

    /// Brings back objects, refs, the index and the state of unfinished operations.
    pub fn data(&self) -> io::Result<()> {
        let top = self.top();
        let own = top.below(self.checkout.own.strip_prefix(&top.real).unwrap_or("".as_ref()));
        let nested = self.nested();
        self.repository(&top, &own, &nested)?;
        let mut submodules = nested.iter().filter(|it| it.real.join("config").is_file());
        submodules.try_for_each(|layer| self.repository(layer, layer, &nested))
    }

    fn note(&self, notice: String) {
        self.findings.borrow_mut().note(notice);
    }

    /// Whether a linked worktree, given its git folder, is one that the job can write.
    fn is_in_workspace(&self, git_dir: &Path) -> bool {
        layout::follow(&git_dir.join("gitdir")).is_some_and(|it| self.scope.contains(&it))
    }

    fn top(&self) -> Layer {
        Layer { upper: self.scratch.join("upper"), real: self.checkout.common.clone() }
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

    fn repository(&self, common: &Layer, own: &Layer, nested: &[Layer]) -> io::Result<()> {
        let is_linked = own.real != common.real;
        if let count @ 1.. = objects::import(self.scope, common, self.scratch)? {
            self.note(format!("left out {count} git objects that were damaged"));
        }
        if !is_linked {
            common.below("shallow".as_ref()).apply_state()?;
        }
        let is_worktree = |it: &&Layer| {
            it.real.parent() == Some(&common.real.join("worktrees"))
                && self.is_in_workspace(&it.real)
        };
        let checkouts: Vec<_> = nested.iter().filter(is_worktree).chain([own]).collect();
        let is_changed = |layer: &Layer, name: &str| layer.below(name.as_ref()).is_changed();
        if !REF_STORES.iter().any(|store| is_changed(common, store))
            && !checkouts.iter().any(|it| is_changed(it, "HEAD") || is_changed(it, "reftable"))
        {
            return checkouts.iter().try_for_each(|it| self.working_state(it, false));
        }
        let refs = self.views(common, own)?.try_map(View::refs)?;
        let heads = |it: &Layer| {
            let Three { base, job, owner } = self.views(common, it)?;
            let owner_head = owner.head(&refs.owner);
            io::Result::Ok((
                owner,
                Three { base: base.head(&refs.base), job: job.head(&refs.job), owner: owner_head },
            ))
        };
        let before = checkouts.iter().map(|it| heads(it)).collect::<io::Result<Vec<_>>>()?;
        let mut stand_in = self.refs(common, &self.views(common, own)?, &refs, is_linked)?;
        // The job's own checkout is last in the list.
        for (layer, (owner, heads)) in checkouts.iter().zip(before).rev() {
            self.checkout_state(layer, &owner, &heads, stand_in.take())?;
        }
        Ok(())
    }
}
