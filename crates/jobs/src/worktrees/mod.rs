//! Jobs' own worktrees: naming and making them, and keeping track of them.
//!
//! Each has a record in the state folder, which outlasts its jobs. Nothing without one is removed.

mod copies;
mod gc;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ac_config::{Config, Folders, Format};
use ac_git::{
    BRANCH_PREFIX, Git, NotWork, Repo, WorktreeState, is_valid_name, load_sandbox, publish::Pushed,
};
use ac_journal::{Plan, WorktreeSpec};
use ac_os::{KeyedLocks, blocking, describe};
use ac_protocol::{ErrorCode, Fault, Id, Timestamp, coding::Worktree};
pub(crate) use gc::WorktreeGc;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use crate::checkouts;

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const MAX_ID_CHARS: usize = 20;
const MAX_NOTES: usize = 20;
/// Only the last push to each repository is needed, and those that may have failed since.
const MAX_PUSHES: usize = 500;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorktreeRecord {
    #[serde(rename = "linked")]
    pub spec: WorktreeSpec,
    /// The last job in it, and when that began or ended.
    pub job: Id,
    pub used_at: Timestamp,
    /// The worktree is completely made. Until then it holds nothing of value.
    is_ready: bool,
    /// The owner's files that were copied in, with their hashes. They are not the job's work.
    copies: BTreeMap<String, String>,
    /// What it was made without, for the log of the job that made it.
    #[serde(default)]
    notes: Vec<String>,
    /// The commits that its submodules began at.
    #[serde(default)]
    submodule_commits: Vec<String>,
    #[serde(default)]
    pub published: Published,
}

/// What has been pushed from a worktree.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Published {
    /// The oldest first.
    pub pushed: Vec<Pushed>,
    /// The branch that its pull request merges into.
    pub base: Option<String>,
    /// The link that the server gave for it, which only a push brings.
    pub link: Option<String>,
}

/// Keeps a worktree from being made, removed or entered by a new job, for as long as this is held.
pub async fn lock(spec: &WorktreeSpec) -> OwnedMutexGuard<()> {
    static WORKTREES: LazyLock<KeyedLocks<PathBuf>> = LazyLock::new(KeyedLocks::default);
    WORKTREES.lock(spec.path().into()).await
}

/// Names a new worktree, at a revision or else at the commit that a checkout is on.
pub async fn plan(
    config: &Config,
    folders: &Folders,
    repo: Repo,
    revision: Option<&str>,
    job: &Id,
    purpose: String,
) -> Result<WorktreeSpec, Fault> {
    // Reading a ref runs nothing, so this needs no sandbox.
    let (mut base, mut base_branch) = Git::new(&repo.path, None).head().await.map_err(|error| {
        failed(format!("{} has no commit to branch from: {}", repo.name, describe(&error)))
    })?;
    if let Some(revision) = revision.filter(|it| *it != "HEAD") {
        let sandbox = load_sandbox(config, folders, &repo.path, false).await?;
        let git = Git::new(&repo.path, sandbox.as_ref());
        let commit = git.commit_of(revision, checkouts::why_not_fetch(config)).await;
        base = commit.map_err(|error| checkouts::cannot_check_out(revision, &error))?;
        base_branch = git.branch_named(revision).await;
    }
    let id = job.as_str().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = format!("{id:.MAX_ID_CHARS$}-{}", hex::encode(ac_os::random::<3>()));
    let path = config.worktrees_dir().join(folder_name(&repo.name)).join(&name);
    let tree = Worktree::new(path.to_string_lossy().into(), format!("{BRANCH_PREFIX}{name}"), base);
    Ok(WorktreeSpec { repo: repo.name, checkout: repo.path, base_branch, purpose, tree })
}

/// Makes the worktree unless it is there, and notes that a job uses it. Returns whether it is new.
pub(crate) async fn prepare(
    config: &Config,
    folders: &Folders,
    spec: &WorktreeSpec,
    job: &Id,
) -> Result<bool, Fault> {
    let _lock = lock(spec).await;
    let state = folders.state.clone();
    let own = spec.clone();
    let job = job.clone();
    let record = blocking(move || record_use(&state, own, job)).await?;
    if record.is_ready {
        return Ok(false);
    }
    let made = make(config, folders, record).await;
    if made.is_err()
        && let Err(fault) = abandon(&folders.state, spec).await
    {
        tracing::warn!("cannot clean {} up: {fault}", spec.tree.path);
    }
    made.map(|()| true).map_err(|cause| creation_failed(spec, cause))
}

/// Says what a job's worktree lacks, if that job has made it.
pub(crate) fn notes(state: &Path, plan: &Plan) -> Vec<String> {
    let record =
        plan.workspace.worktree().and_then(|spec| WorktreeRecord::load(state, spec).ok()?);
    record.map(|record| record.notes).unwrap_or_default()
}

async fn make(
    config: &Config,
    folders: &Folders,
    mut record: WorktreeRecord,
) -> Result<(), String> {
    let spec = &record.spec;
    let list_lock = lock_list(spec).await;
    let added = Git::new(&spec.checkout, None).add_worktree(&spec.tree).await;
    drop(list_lock);
    added.map_err(|error| describe(&error))?;
    let own = load_sandbox(config, folders, spec.path(), true).await.map_err(|it| it.message)?;
    let owners =
        load_sandbox(config, folders, &spec.checkout, false).await.map_err(|it| it.message)?;
    let checkout = Git::new(&spec.checkout, owners.as_ref());
    let filled = Git::new(spec.path(), own.as_ref()).fill_worktree(checkout, &spec.tree.base).await;
    let filled = filled.map_err(|error| describe(&error))?;
    let copied = copies::copy_all(config, folders, spec).await?;
    record.is_ready = true;
    record.copies = copied.hashes;
    record.submodule_commits = filled.submodule_commits;
    record.notes = filled.notes.into_iter().chain(copied.notes).take(MAX_NOTES).collect();
    let state = folders.state.clone();
    blocking(move || record.save(&state)).await.map_err(|fault| fault.message)
}

/// Removes all of a worktree that was never completed. The caller must hold its [`lock`].
async fn abandon(state: &Path, spec: &WorktreeSpec) -> Result<(), Fault> {
    let path = spec.path().to_owned();
    blocking(move || ac_os::files::remove_tree(&path)).await.map_err(|it| failed(describe(&it)))?;
    let list_lock = lock_list(spec).await;
    Git::new(&spec.checkout, None).abandon_worktree(&spec.tree).await;
    drop(list_lock);
    fs::remove_file(file(state, spec)).map_err(|error| failed(describe(&error)))
}

impl Published {
    /// Adds commits, or brings their entries up to date.
    pub fn add<'a>(&mut self, commits: impl Iterator<Item = &'a Pushed>) {
        for new in commits {
            self.pushed.retain(|old| old.commit != new.commit);
            self.pushed.push(new.clone());
        }
        self.pushed.drain(..self.pushed.len().saturating_sub(MAX_PUSHES));
    }
}

impl WorktreeRecord {
    /// Loads every record, least recently used first.
    pub fn all(state: &Path) -> Vec<Self> {
        let files = fs::read_dir(state.join("worktrees")).into_iter().flatten().flatten();
        let mut all: Vec<Self> = files.filter_map(|file| FORMAT.load(&file.path()).ok()?).collect();
        all.sort_by_key(|record| record.used_at);
        all
    }

    pub fn load(state: &Path, spec: &WorktreeSpec) -> Result<Option<Self>, Fault> {
        FORMAT.load(&file(state, spec)).map_err(|error| failed(describe(&error)))
    }

    pub fn copies(&self) -> Vec<String> {
        self.copies.keys().cloned().collect()
    }

    pub fn save(&self, state: &Path) -> Result<(), Fault> {
        FORMAT.save(&file(state, &self.spec), self).map_err(|error| failed(describe(&error)))
    }

    /// Finds out whether the worktree holds work that removing it would lose.
    pub async fn worktree_state(
        &self,
        config: &Config,
        folders: &Folders,
    ) -> Result<WorktreeState, Fault> {
        let path = self.spec.path().to_owned();
        let copies = self.copies.clone();
        let is_edited = move || {
            copies
                .iter()
                .any(|(name, copied)| copies::hash(&path, name).is_some_and(|now| now != *copied))
        };
        if blocking(is_edited).await {
            return Ok(WorktreeState::Dirty);
        }
        let git_sandbox = load_sandbox(config, folders, self.spec.path(), false).await?;
        // A push that the worktree has not adopted may have failed.
        let pushed = self.published.pushed.iter().filter(|it| it.adopted_at.is_some());
        let pushed = pushed.flat_map(|it| [&it.commit, &it.head]);
        let bases = self.published.base.iter().chain(&self.spec.base_branch);
        let not_work = NotWork {
            copies: &self.copies(),
            submodule_commits: &pushed.chain(&self.submodule_commits).cloned().collect::<Vec<_>>(),
            merged_into: &bases.map(String::as_str).collect::<Vec<_>>(),
        };
        let worktree_state = Git::new(self.spec.path(), git_sandbox.as_ref())
            .worktree_state(&self.spec.tree, &not_work)
            .await;
        worktree_state.map_err(|error| Fault::new(ErrorCode::Failed, describe(&error)))
    }
}

/// Records that a job uses a worktree, and leaves an empty folder for one that has yet to be made.
fn record_use(state: &Path, spec: WorktreeSpec, job: Id) -> Result<WorktreeRecord, Fault> {
    let known = WorktreeRecord::load(state, &spec)?;
    // A worktree that has files and no record is from an earlier state folder, and may hold work.
    let is_half_made = known.as_ref().is_some_and(|record| !record.is_ready);
    let has_files = fs::read_dir(spec.path()).is_ok_and(|mut entries| entries.next().is_some());
    let is_ready = has_files && !is_half_made;
    let mut record = known.unwrap_or_else(|| WorktreeRecord {
        spec,
        job: job.clone(),
        used_at: 0,
        is_ready,
        copies: BTreeMap::new(),
        notes: Vec::new(),
        submodule_commits: Vec::new(),
        published: Published::default(),
    });
    if record.job != job {
        record.notes.clear();
    }
    record.job = job;
    record.used_at = ac_os::now();
    record.is_ready = is_ready;
    record.save(state)?;
    if !is_ready {
        ac_os::files::remove_tree(record.spec.path())
            .and_then(|()| fs::create_dir_all(record.spec.path()))
            .map_err(|error| creation_failed(&record.spec, error.to_string()))?;
    }
    Ok(record)
}

/// Locks a checkout's list of worktrees, since git fails on an entry that is half written.
async fn lock_list(spec: &WorktreeSpec) -> OwnedMutexGuard<()> {
    static CHECKOUTS: LazyLock<KeyedLocks<PathBuf>> = LazyLock::new(KeyedLocks::default);
    CHECKOUTS.lock(spec.checkout.clone()).await
}

/// Makes a repository's name safe for a folder. Git would split a list of paths at a colon.
fn folder_name(repo: &str) -> String {
    let name = repo.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "-");
    if is_valid_name(&name) { name } else { "-".into() }
}

fn file(state: &Path, spec: &WorktreeSpec) -> PathBuf {
    let name = spec.tree.branch.trim_start_matches(BRANCH_PREFIX);
    state.join("worktrees").join(format!("{name}.json"))
}

fn creation_failed(spec: &WorktreeSpec, cause: String) -> Fault {
    failed(format!("cannot make the worktree {}: {cause}", spec.tree.path))
}

fn failed(message: String) -> Fault {
    Fault::new(ErrorCode::SetupFailed, message)
}
