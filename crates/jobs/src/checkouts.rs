//! Makes a job's own folder a clean checkout of one commit.
//!
//! A URL is fetched into a mirror in the state folder, so that the next job fetches only what is new.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ac_config::{Config, Folders};
use ac_git::{CheckedOut, Git, GitError, Submodule, load_sandbox};
use ac_journal::{Origin, Source};
use ac_os::{KeyedLocks, blocking, describe, files, paths::real_path, token::TokenHash};
use ac_protocol::{ErrorCode, Fault, inputs::is_repo_url, job::JobSpec};
use tokio::sync::OwnedMutexGuard;

/// Fetching uses the owner's credentials, as a pull does.
const FETCH_CAPABILITY: &str = "agent.git.pull";
/// Is in a checkout until it is complete.
const UNFINISHED: &str = ".ac-agent-unfinished";
/// A mirror's file whose time is that of its last use.
pub const USED: &str = "used";
const MAX_SUBMODULES: usize = 200;

pub fn mirrors_dir(state: &Path) -> PathBuf {
    state.join("mirrors")
}

/// Keeps a mirror from being changed or removed by anyone else.
pub async fn lock_mirror(mirror: &Path) -> OwnedMutexGuard<()> {
    static MIRRORS: LazyLock<KeyedLocks<PathBuf>> = LazyLock::new(KeyedLocks::default);
    MIRRORS.lock(mirror.into()).await
}

/// Why a commit that one of the owner's checkouts lacks may not be fetched, if it may not.
pub fn why_not_fetch(config: &Config) -> Option<String> {
    config.policy.check(FETCH_CAPABILITY).err().map(|fault| fault.message)
}

/// Whether a folder holds a checkout that was completed, whatever has been done in it since.
pub fn is_made(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
        && !folder.join(UNFINISHED).exists()
}

/// Replaces whatever is in a folder.
pub async fn make(
    config: &Config,
    folders: &Folders,
    Source { origin, revision }: &Source,
    folder: &Path,
) -> Result<CheckedOut, Fault> {
    let make = async {
        let own = folder.to_owned();
        blocking(move || {
            empty(&own)?;
            File::create(own.join(UNFINISHED))
        })
        .await?;
        let checked_out = match origin {
            Origin::Checkout(path) => {
                let sandbox = load_sandbox(config, folders, path, false).await;
                let sandbox = sandbox.map_err(|fault| GitError::Failed(fault.message))?;
                let owner = Git::new(path, sandbox.as_ref());
                owner.check_out_copy(revision, folder, why_not_fetch(config)).await?
            }
            Origin::Url(url) => clone(config, &folders.state, url, revision, folder).await?,
        };
        fs::remove_file(folder.join(UNFINISHED))?;
        Ok(checked_out)
    };
    make.await.map_err(|error| cannot_check_out(revision, &error))
}

pub fn cannot_check_out(revision: &str, error: &GitError) -> Fault {
    let cause = match error {
        GitError::Unavailable(cause) if cause.kind() != io::ErrorKind::NotFound => {
            cause.to_string()
        }
        _ => describe(error),
    };
    Fault::new(ErrorCode::SetupFailed, format!("cannot check out {revision}: {cause}"))
}

/// Checks a URL out, and those of its submodules whose URLs the policy allows too.
async fn clone(
    config: &Config,
    state: &Path,
    url: &str,
    revision: &str,
    folder: &Path,
) -> Result<CheckedOut, GitError> {
    let mut top = clone_one(state, url, revision, folder).await?;
    let mut pending = vec![(real_path(folder), top.commit.clone())];
    let mut count = 0;
    while let Some((parent, commit)) = pending.pop() {
        for Submodule { path, url, commit } in Git::new(&parent, None).submodules(&commit).await? {
            count += 1;
            let folder = parent.join(&path);
            if count > MAX_SUBMODULES {
                return Err(GitError::Failed(format!("it has over {MAX_SUBMODULES} submodules")));
            }
            match check_submodule(config, url, &folder) {
                Ok(url) => {
                    let cloned = clone_one(state, &url, &commit, &folder).await;
                    let failed = |error| GitError::Failed(format!("submodule {path}: {error}"));
                    top.notes.extend(cloned.map_err(failed)?.notes);
                    pending.push((folder, commit));
                }
                Err(why) => top.notes.push(format!("the submodule {path} is empty: {why}")),
            }
        }
    }
    Ok(top)
}

/// A commit chooses its submodules' URLs and paths, so they are checked as a caller's would be.
fn check_submodule(config: &Config, url: Option<String>, folder: &Path) -> Result<String, String> {
    let url = url.filter(|url| is_repo_url(url)).ok_or("it has no URL")?;
    let mut spec = JobSpec::default();
    spec.repo = Some(url.clone());
    spec.check_inputs()
        .and_then(|()| config.policy.check_repo_url(&url))
        .map_err(|it| it.message)?;
    let is_empty = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    if is_empty && real_path(folder) == folder { Ok(url) } else { Err("its path is taken".into()) }
}

async fn clone_one(
    state: &Path,
    url: &str,
    revision: &str,
    folder: &Path,
) -> Result<CheckedOut, GitError> {
    let mirror = mirrors_dir(state).join(hex::encode(&TokenHash::of(url).0[..12]));
    let _lock = lock_mirror(&mirror).await;
    let git = Git::new(&mirror, None);
    let attempt = async || {
        files::create_private_dir(&mirror)?;
        fs::write(mirror.join(USED), "")?;
        let commit = git.update_mirror(url, revision).await?;
        git.check_out_mirrored(&commit, folder).await
    };
    match attempt().await {
        // Only a killed git leaves a lock, since no other runs in the mirror.
        Err(GitError::Failed(cause)) if cause.contains(".lock") || !git.is_sound().await => {
            let damaged = [mirror.clone(), folder.join(".git")];
            blocking(move || damaged.iter().try_for_each(|it| files::remove_tree(it))).await?;
            attempt().await
        }
        result => result,
    }
}

fn empty(folder: &Path) -> io::Result<()> {
    files::remove_tree(folder)?;
    files::create_private_dir(folder)
}
