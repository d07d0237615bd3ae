//! Jobs' own worktrees: naming and making them, and keeping track of them.
//!
//! Each has a record in the state folder, which outlasts its jobs. Nothing without one is removed.

mod gc;

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ac_config::{Config, Folders, Format};
use ac_git::{Git, Repo, WorktreeState, is_valid_name, load_sandbox};
use ac_journal::WorktreeSpec;
use ac_os::{KeyedLocks, blocking, describe};
use ac_protocol::{ErrorCode, Fault, Id, Timestamp, coding::Worktree};
use ac_sandbox::PathPolicy;
use cap_std::{ambient_authority, fs::Dir};
pub(crate) use gc::WorktreeGc;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const BRANCH_PREFIX: &str = "ac/";
const MAX_ID_CHARS: usize = 20;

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
}

/// Keeps a worktree from being made, removed or entered by a new job, for as long as this is held.
pub async fn lock(spec: &WorktreeSpec) -> OwnedMutexGuard<()> {
    static WORKTREES: LazyLock<KeyedLocks<PathBuf>> = LazyLock::new(KeyedLocks::default);
    WORKTREES.lock(spec.path().into()).await
}

/// Names a new worktree, at the commit that a checkout is on.
pub async fn plan(
    config: &Config,
    repo: Repo,
    job: &Id,
    purpose: String,
) -> Result<WorktreeSpec, Fault> {
    // Reading a ref runs nothing, so this needs no sandbox.
    let (base, base_branch) = Git::new(&repo.path, None).head().await.map_err(|error| {
        failed(format!("{} has no commit to branch from: {}", repo.name, describe(&error)))
    })?;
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
    let mut record = blocking(move || record_use(&state, own, job)).await?;
    if record.is_ready {
        return Ok(false);
    }
    let list_lock = lock_list(spec).await;
    let added = Git::new(&spec.checkout, None).add_worktree(&spec.tree).await;
    drop(list_lock);
    added.map_err(|error| creation_failed(spec, describe(&error)))?;
    let git_sandbox = load_sandbox(config, folders, spec.path(), true).await?;
    let filled = Git::new(spec.path(), git_sandbox.as_ref()).fill_worktree().await;
    filled.map_err(|error| creation_failed(spec, describe(&error)))?;

    let config = config.clone();
    let folders = folders.clone();
    blocking(move || {
        let spec = &record.spec;
        let path_policy = PathPolicy::new(&config, &folders);
        record.copies.clear();
        for name in config.worktrees.get(&spec.repo).into_iter().flat_map(|it| &it.copy) {
            copy(&path_policy, &spec.checkout, spec.path(), name)
                .map_err(|error| creation_failed(spec, format!("cannot copy {name}: {error}")))?;
            let copied = hash(spec.path(), name).filter(|_| spec.checkout.join(name).exists());
            record.copies.extend(copied.map(|hash| (name.clone(), hash)));
        }
        WorktreeRecord { is_ready: true, ..record }.save(&folders.state).map(|()| true)
    })
    .await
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
            copies.iter().any(|(name, copied)| hash(&path, name).is_some_and(|now| now != *copied))
        };
        if blocking(is_edited).await {
            return Ok(WorktreeState::Dirty);
        }
        let git_sandbox = load_sandbox(config, folders, self.spec.path(), false).await?;
        let worktree_state = Git::new(self.spec.path(), git_sandbox.as_ref())
            .worktree_state(&self.spec.tree, BRANCH_PREFIX, &self.copies())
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
    let copies = known.map(|record| record.copies).unwrap_or_default();
    let record = WorktreeRecord { spec, job, used_at: ac_os::now(), is_ready, copies };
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

/// Copies a file from the checkout, if it exists. It must be regular, since a job could plant a
/// link.
fn copy(path_policy: &PathPolicy, from: &Path, to: &Path, name: &str) -> io::Result<()> {
    let name = Path::new(name);
    let authority = ambient_authority();
    let mut source =
        match ac_os::files::open_regular(&Dir::open_ambient_dir(from, authority)?, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Ok(_) if path_policy.hides(&ac_os::paths::real_path(&from.join(name))) => {
                return Err(io::Error::other("it is hidden from jobs"));
            }
            source => source?,
        };
    let to = Dir::open_ambient_dir(to, authority)?;
    to.create_dir_all(Path::new(".").join(name).parent().unwrap_or(name))?;
    let mut copy = to.create(name)?;
    copy.set_permissions(source.metadata()?.permissions())?;
    io::copy(&mut source, &mut copy).map(drop)
}

fn hash(tree: &Path, name: &str) -> Option<String> {
    let file = ac_os::files::open_regular(
        &Dir::open_ambient_dir(tree, ambient_authority()).ok()?,
        name.as_ref(),
    );
    let mut reader = io::BufReader::new(file.ok()?);
    let mut digest = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf().ok()? {
        digest.update(chunk);
        let len = chunk.len();
        reader.consume(len);
    }
    Some(hex::encode(digest.finalize()))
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
