//! What a job changed in its working tree: since the base in a worktree, and else since its launch.

use std::{
    fs,
    io::{self, BufRead, Read},
    path::Path,
};

use ac_config::{Config, Folders, masking};
use ac_git::{Git, GitError, GitSandbox, HeldBack};
use ac_journal::{JobFolder, Plan};
use ac_mask::Masker;
use ac_os::{blocking, describe};
use ac_protocol::{Fault, coding::Diff};

use crate::worktrees::WorktreeRecord;

/// The largest patch or artifact. In base64 it must still fit in one answer.
pub const MAX_CONTENT_BYTES: u64 = 32 << 20;

pub struct Changes<'a> {
    pub config: &'a Config,
    pub folders: &'a Folders,
    pub job: &'a JobFolder,
    pub plan: &'a Plan,
}

impl Changes<'_> {
    /// Records the tree's state before the job. If that fails, the job runs and has no patch.
    pub async fn record_baseline(&self) {
        let Some(tree) = self.tree() else { return };
        if self.plan.workspace.worktree().is_some() {
            // Its baseline is the commit that it was made from.
            return;
        }
        let note = async {
            let git_sandbox = self.git_sandbox(tree).await?;
            let (baseline, _) = Git::new(tree, git_sandbox.as_ref())
                .snapshot(&self.job.git_scratch(), HeldBack::default())
                .await?;
            Ok::<_, GitError>(fs::write(self.baseline(), baseline)?)
        };
        if let Err(error) = note.await {
            tracing::warn!("cannot note the state of {}: {}", tree.display(), describe(&error));
        }
    }

    /// Computes the diff and stores it, so that a later call returns the same one.
    pub async fn diff(&self) -> Option<Diff> {
        let tree = self.tree()?;
        if let Some(known) = self.job.diff() {
            return Some(known);
        }
        let mut diff = self.compare(tree).await.unwrap_or_else(|error| {
            let mut diff = Diff::default();
            diff.error = Some(describe(&error).replace('\n', "; "));
            diff
        });
        let secrets = masking::current();
        for text in diff
            .files
            .iter_mut()
            .map(|file| &mut file.path)
            .chain(&mut diff.left_out)
            .chain(&mut diff.error)
        {
            *text = format!("{:.1000}", secrets.mask_text(text));
        }
        let job = self.job.clone();
        let stored = diff.clone();
        let store = move || {
            let written = job.write_diff(&stored);
            let _ = ac_os::files::remove_tree(&job.git_scratch());
            written
        };
        if let Err(error) = blocking(store).await {
            tracing::warn!("{}", describe(&error));
        }
        Some(diff)
    }

    fn tree(&self) -> Option<&Path> {
        match self.plan.workspace.worktree() {
            Some(worktree) => Some(worktree.path()),
            None if self.plan.coding().is_some() => self.plan.written_tree(),
            None => None,
        }
    }

    async fn compare(&self, tree: &Path) -> Result<Diff, GitError> {
        let (from, copies) = match self.plan.workspace.worktree() {
            Some(worktree) => {
                let record =
                    WorktreeRecord::load(&self.folders.state, worktree).map_err(refused)?;
                (worktree.tree.base.clone(), record.map(|it| it.copies()).unwrap_or_default())
            }
            None => {
                let unknown = |_| {
                    GitError::Failed(
                        "git could not read the checkout before the job; see the agent's log"
                            .into(),
                    )
                };
                (fs::read_to_string(self.baseline()).map_err(unknown)?, Vec::new())
            }
        };
        let git_sandbox = self.git_sandbox(tree).await?;
        let scratch = self.job.git_scratch();
        let git = Git::new(tree, git_sandbox.as_ref());
        let (to, skipped) =
            git.snapshot(&scratch, HeldBack { base: &from, paths: &copies }).await?;
        let (mut diff, patch) = git.compare(&scratch, [&from, &to], may_have_secret).await?;
        diff.left_out.extend(skipped);
        if patch.metadata()?.len() > MAX_CONTENT_BYTES {
            diff.error = Some("the patch is over 32 MiB; the changes are on the machine".into());
            return Ok(diff);
        }
        let path = self.job.patch();
        blocking(move || {
            let mut kept = fs::File::create(path)?;
            io::copy(&mut patch.take(MAX_CONTENT_BYTES), &mut kept)?;
            kept.sync_data()
        })
        .await?;
        Ok(diff)
    }

    async fn git_sandbox(&self, tree: &Path) -> Result<Option<GitSandbox>, GitError> {
        ac_os::files::create_private_dir(&self.job.git_scratch())?;
        let git_sandbox =
            ac_git::load_sandbox(self.config, self.folders, tree, false).await.map_err(refused)?;
        Ok(git_sandbox.map(|git_sandbox| git_sandbox.with_writable(&self.job.git_scratch())))
    }

    /// The baseline's file. It is outside git's scratch folder, which git's sandbox can write.
    fn baseline(&self) -> std::path::PathBuf {
        self.job.git_scratch().with_extension("baseline")
    }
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
