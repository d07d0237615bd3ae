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

use crate::worktrees::Record;

/// In base64 it must still fit in one answer.
pub const MAX_CONTENT_BYTES: u64 = 32 << 20;

pub struct Changes<'a> {
    pub config: &'a Config,
    pub folders: &'a Folders,
    pub job: &'a JobFolder,
    pub plan: &'a Plan,
}

impl Changes<'_> {
    /// Notes how the tree stands before the job. If that fails, the job runs and has no patch.
    pub async fn begin(&self) {
        let Some(tree) = self.tree().filter(|_| self.plan.place.worktree().is_none()) else {
            return;
        };
        let note = async {
            let guard = self.guard(tree)?;
            let (baseline, _) = Git::new(tree, guard.as_ref())
                .snapshot(&self.job.git_scratch(), HeldBack::default())
                .await?;
            Ok::<_, GitError>(fs::write(self.baseline(), baseline)?)
        };
        if let Err(error) = note.await {
            tracing::warn!("cannot note the state of {}: {}", tree.display(), describe(&error));
        }
    }

    /// Works the diff out once, and gives the same one ever after.
    pub async fn conclude(&self) -> Option<Diff> {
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
        let (job, stored) = (self.job.clone(), diff.clone());
        if let Err(error) = blocking(move || {
            (job.write_diff(&stored), ac_os::files::remove_tree(&job.git_scratch())).0
        })
        .await
        {
            tracing::warn!("{}", describe(&error));
        }
        Some(diff)
    }

    fn tree(&self) -> Option<&Path> {
        let place = &self.plan.place;
        place
            .worktree()
            .map(|linked| linked.path())
            .or(self.plan.assignment().and(self.plan.written_tree()))
    }

    async fn compare(&self, tree: &Path) -> Result<Diff, GitError> {
        let (from, copies) = match self.plan.place.worktree() {
            Some(linked) => {
                let record = Record::load(&self.folders.state, linked).map_err(refused)?;
                (linked.tree.base.clone(), record.map(|it| it.copies()).unwrap_or_default())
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
        let (guard, scratch) = (self.guard(tree)?, self.job.git_scratch());
        let git = Git::new(tree, guard.as_ref());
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

    fn guard(&self, tree: &Path) -> Result<Option<GitSandbox>, GitError> {
        ac_os::files::create_private_dir(&self.job.git_scratch())?;
        let guard = ac_git::guard_for(self.config, self.folders, tree, false).map_err(refused)?;
        Ok(guard.map(|guard| guard.lend(&self.job.git_scratch())))
    }

    /// Not in git's own folder, which what runs under the guard can write.
    fn baseline(&self) -> std::path::PathBuf {
        self.job.git_scratch().with_extension("baseline")
    }
}

fn refused(fault: Fault) -> GitError {
    GitError::Failed(fault.message)
}

fn may_have_secret(file: fs::File) -> bool {
    let (mut masker, mut reader) = (Masker::new(masking::current()), io::BufReader::new(file));
    while !masker.has_masked() {
        match reader.fill_buf().map(|chunk| (masker.push(chunk), chunk.len()).1) {
            Ok(0) => break,
            Ok(len) => reader.consume(len),
            Err(_) => return true,
        }
    }
    masker.finish_with(&[]);
    masker.has_masked()
}
