//! What a job changed in its working tree, and what its conversation has changed in total.

mod store;

use std::{
    fs,
    io::{self, BufRead, Read},
    path::Path,
};

use ac_config::{Config, Folders, masking};
use ac_git::{Baseline, Git, GitError, GitSandbox, HeldBack, Snapshot};
use ac_journal::{JobFolder, Plan};
use ac_mask::Masker;
use ac_os::{blocking, describe};
use ac_protocol::{
    Fault,
    coding::{Diff, DiffScope},
};
pub use store::SnapshotStore;

use self::store::Start;
use crate::worktrees::WorktreeRecord;

/// The largest patch or artifact. In base64 it must still fit in one answer.
pub const MAX_CONTENT_BYTES: u64 = 32 << 20;
/// How much a job keeps of files that are not committed. In a worktree they are its own work. In a
/// checkout they may be the owner's, and every job there would keep them again.
const MAX_KEPT_OF_WORKTREE: u64 = 64 << 20;
const MAX_KEPT_OF_CHECKOUT: u64 = 8 << 20;

pub struct Changes<'a> {
    pub config: &'a Config,
    pub folders: &'a Folders,
    pub job: &'a JobFolder,
    pub plan: &'a Plan,
}

#[derive(Debug, Clone)]
pub struct Diffs {
    pub total: Diff,
    pub turn: Option<Diff>,
}

/// The room that an ended job's patches and snapshots take. This blocks.
pub fn disk_bytes(job: &JobFolder) -> u64 {
    let patches = [DiffScope::Total, DiffScope::Turn].map(|scope| job.patch(scope).metadata());
    patches.iter().flatten().map(|patch| patch.len()).sum::<u64>() + SnapshotStore::of(job).bytes()
}

impl Changes<'_> {
    /// Records the tree's state before the job. If that fails, the job runs and lacks a patch.
    ///
    /// `is_new` says that its worktree has just been made. `earlier` is its conversation's last turn.
    pub async fn record_baseline(&self, is_new: bool, earlier: Option<JobFolder>) {
        let Some(tree) = self.tree() else { return };
        let record = async {
            let baseline = match self.worktree_base().filter(|_| is_new) {
                Some(base) => base,
                None => self.snapshot(tree).await?.1.baseline(),
            };
            let store = SnapshotStore::of(self.job);
            let write = move || {
                store.write_start(Start::Job, &baseline)?;
                earlier.map_or(Ok(()), |earlier| store.inherit(&SnapshotStore::of(&earlier)))
            };
            Ok::<_, GitError>(blocking(write).await?)
        };
        if let Err(error) = record.await {
            tracing::warn!("cannot note the state of {}: {}", tree.display(), describe(&error));
        }
    }

    /// Computes the diffs and stores them, so that a later call returns the same ones.
    pub async fn diff(&self) -> Option<Diffs> {
        let tree = self.tree()?;
        if let Some(total) = self.job.diff(DiffScope::Total) {
            return Some(Diffs { total, turn: self.job.diff(DiffScope::Turn) });
        }
        let diffs = self.compare(tree).await.unwrap_or_else(|error| [0; 2].map(|_| failed(&error)));
        let [total, turn] = diffs.map(masked);
        let job = self.job.clone();
        let max_kept = match self.plan.workspace.worktree() {
            Some(_) => MAX_KEPT_OF_WORKTREE,
            None => MAX_KEPT_OF_CHECKOUT,
        };
        // The total is written last, since it marks the work as done.
        let stored = [(DiffScope::Turn, turn.clone()), (DiffScope::Total, total.clone())];
        let store = move || {
            let written = stored.iter().try_for_each(|(scope, diff)| job.write_diff(*scope, diff));
            if SnapshotStore::of(&job).trim(max_kept).is_err() {
                let _ = ac_os::files::remove_tree(&job.git_scratch());
            }
            written
        };
        if let Err(error) = blocking(store).await {
            tracing::warn!("{}", describe(&error));
        }
        Some(Diffs { total, turn: Some(turn) })
    }

    fn tree(&self) -> Option<&Path> {
        match self.plan.workspace.worktree() {
            Some(worktree) => Some(worktree.path()),
            None if self.plan.coding().is_some() => self.plan.written_tree(),
            None => None,
        }
    }

    fn worktree_base(&self) -> Option<Baseline> {
        self.plan.workspace.worktree().map(|spec| Baseline::commit(&spec.tree.base))
    }

    /// Returns the diff in total, and that of the turn.
    async fn compare(&self, tree: &Path) -> Result<[Diff; 2], GitError> {
        let (git_sandbox, end) = self.snapshot(tree).await?;
        let git = Git::new(tree, git_sandbox.as_ref());
        let store = SnapshotStore::of(self.job);
        let shown = end.clone();
        let starts = move || {
            store.write_end(&shown)?;
            io::Result::Ok([Start::Job, Start::Conversation].map(|start| store.start(start)))
        };
        let [of_job, of_conversation] = blocking(starts).await?;
        let write = async |scope, from| {
            self.write_patch(git, scope, from, &end).await.unwrap_or_else(|error| failed(&error))
        };
        let turn = write(DiffScope::Turn, of_job.as_ref()).await;
        let of_total = self.worktree_base().or(of_conversation);
        if of_total.is_some() && of_total != of_job {
            let total = write(DiffScope::Total, of_total.as_ref()).await;
            // Git may since have pruned what a checkout had when the conversation began.
            let is_unknown = total.error.is_some() && total.file_count == 0;
            if !is_unknown || self.worktree_base().is_some() {
                return Ok([total, turn]);
            }
        }
        if turn.error.is_none() {
            let [from, to] = [DiffScope::Turn, DiffScope::Total].map(|scope| self.job.patch(scope));
            let link = move || {
                let _ = fs::remove_file(&to);
                fs::hard_link(&from, &to).or_else(|_| fs::copy(from, to).map(drop))
            };
            blocking(link).await?;
        }
        Ok([turn.clone(), turn])
    }

    async fn snapshot(&self, tree: &Path) -> Result<(Option<GitSandbox>, Snapshot), GitError> {
        let scratch = self.job.git_scratch();
        ac_os::files::create_private_dir(&scratch)?;
        let git_sandbox =
            ac_git::load_sandbox(self.config, self.folders, tree, false).await.map_err(refused)?;
        let git_sandbox = git_sandbox.map(|git_sandbox| git_sandbox.with_writable(&scratch));
        let (base, copies) = match self.plan.workspace.worktree() {
            Some(spec) => {
                let record = WorktreeRecord::load(&self.folders.state, spec).map_err(refused)?;
                (&*spec.tree.base, record.map(|it| it.copies()).unwrap_or_default())
            }
            None => ("", Vec::new()),
        };
        let held = HeldBack { base, paths: &copies };
        let snapshot = Git::new(tree, git_sandbox.as_ref()).snapshot(&scratch, held).await?;
        Ok((git_sandbox, snapshot))
    }

    async fn write_patch(
        &self,
        git: Git<'_>,
        scope: DiffScope,
        from: Option<&Baseline>,
        to: &Snapshot,
    ) -> Result<Diff, GitError> {
        let unknown = "git could not read the checkout before the job; see the agent's log";
        let from = from.ok_or_else(|| GitError::Failed(unknown.into()))?;
        let (mut diff, patches) =
            git.compare(&self.job.git_scratch(), from, to, may_have_secret).await?;
        let sizes = patches.iter().map(|patch| patch.metadata().map(|it| it.len()));
        if sizes.sum::<io::Result<u64>>()? > MAX_CONTENT_BYTES {
            diff.error = Some("the patch is over 32 MiB; the changes are on the machine".into());
            return Ok(diff);
        }
        let path = self.job.patch(scope);
        blocking(move || {
            let mut kept = fs::File::create(path)?;
            for patch in patches {
                io::copy(&mut patch.take(MAX_CONTENT_BYTES), &mut kept)?;
            }
            kept.sync_data()
        })
        .await?;
        Ok(diff)
    }
}

fn failed(error: &GitError) -> Diff {
    let mut diff = Diff::default();
    diff.error = Some(describe(error).replace('\n', "; "));
    diff
}

fn masked(mut diff: Diff) -> Diff {
    let secrets = masking::current();
    let paths = diff.files.iter_mut().map(|file| &mut file.path);
    for text in paths.chain(&mut diff.left_out).chain(&mut diff.error) {
        *text = format!("{:.1000}", secrets.mask_text(text));
    }
    diff
}

fn refused(fault: Fault) -> GitError {
    GitError::Failed(fault.message)
}

fn may_have_secret(file: fs::File) -> bool {
    let mut masker = Masker::new(masking::current());
    let mut reader = io::BufReader::new(file);
    while !masker.has_masked() {
        let Ok(chunk) = reader.fill_buf() else { return true };
        if chunk.is_empty() {
            break;
        }
        masker.push(chunk);
        let len = chunk.len();
        reader.consume(len);
    }
    masker.finish_with(&[]);
    masker.has_masked()
}
