//! `repos.*`: listing checkouts, reading their state, and fetching and fast-forwarding them.

use std::{path::PathBuf, sync::Arc};

use ac_catalog::Role;
use ac_git::{Catalog, Git, GitError, Repo, State};
use ac_os::KeyedLocks;
use ac_protocol::Fault;
use ac_verb::{
    Idempotency, NoInput, Requirement,
    repos::{READ, catalog, git_fault, git_sandbox, resolve},
};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Verb};

const PULL: &str = "agent.git.pull";
/// Listing runs one git for each repository.
const MAX_PARALLEL_GITS: usize = 8;

pub fn verbs() -> Vec<Verb> {
    let pulls = Arc::new(KeyedLocks::default());
    let fetches = pulls.clone();
    let fetch = move |context, input| fetch(context, input, fetches.clone());
    let pull = move |context, input| pull(context, input, pulls.clone());
    vec![
        Verb::new("repos.list", Requirement::Capability(READ.into()), Idempotency::Safe, list)
            .for_role(Role::Viewer)
            .about("Lists the checkouts directly inside `repos_root`, and the registered ones.")
            .get("/v1/repos"),
        Verb::new("repos.status", Requirement::Capability(READ.into()), Idempotency::Safe, status)
            .for_role(Role::Viewer)
            .about("Reads a checkout's state from its local refs, with no fetch.")
            .get("/v1/repos/{name}/status"),
        Verb::new("repos.fetch", Requirement::Capability(PULL.into()), Idempotency::Safe, fetch)
            .changing()
            .about("Fetches, and reads the checkout's state. It changes no file or branch."),
        Verb::new("repos.pull", Requirement::Capability(PULL.into()), Idempotency::Recorded, pull)
            .about("Fetches, and fast-forwards a clean checkout that is on its default branch.")
            .post("/v1/repos/{name}/pull"),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct StatusInput {
    /// One of the names that `repos.list` gives.
    name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PullInput {
    /// One of the names that `repos.list` gives.
    name: String,
    /// Fetch, and say what would happen.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
struct Listing {
    root: String,
    /// Sorted by name.
    repos: Vec<Identity>,
    /// `root missing`, when the root cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: String,
    path: String,
    /// `owner/name`, when `origin` is on GitHub.
    owner_name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Status {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    state: State,
}

#[derive(Serialize, JsonSchema)]
struct Pulled {
    row: Row,
}

#[derive(Serialize, JsonSchema)]
struct Row {
    name: String,
    status: PullStatus,
    reason: Option<Reason>,
    /// What git said, when it failed.
    detail: Option<String>,
    branch: Option<String>,
    /// Commits ahead of the upstream, before the merge.
    ahead: u64,
    /// Commits behind it, before the merge.
    behind: u64,
    /// The commit before.
    from: Option<String>,
    /// The upstream's commit, for `updated` and `would`.
    to: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum PullStatus {
    Updated,
    Would,
    Current,
    Skipped,
    Error,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Reason {
    InProgress,
    Dirty,
    Branch,
    NoUpstream,
    Diverged,
    Ahead,
    NotARepo,
    FetchFailed,
    MergeFailed,
    DryRun,
}

async fn list(context: Context, _: NoInput) -> Result<Listing, Fault> {
    let Catalog { root, root_missing, repos } = catalog(&context).await?;
    let repos = stream::iter(repos).map(identify).buffered(MAX_PARALLEL_GITS).collect().await;
    Ok(Listing {
        root: root.display().to_string(),
        repos,
        reason: root_missing.then_some("root missing"),
    })
}

async fn status(context: Context, input: StatusInput) -> Result<Status, Fault> {
    let repo = resolve(&context, &input.name).await?;
    let git_sandbox = git_sandbox(&context, &repo.path, false).await?;
    let (state, identity) =
        tokio::join!(Git::new(&repo.path, git_sandbox.as_ref()).state(), identify(repo.clone()));
    Ok(Status { identity, state: state.map_err(git_fault)? })
}

async fn fetch(
    context: Context,
    input: StatusInput,
    pulls: Arc<KeyedLocks<PathBuf>>,
) -> Result<Status, Fault> {
    let repo = resolve(&context, &input.name).await?;
    let _lock = pulls.lock(repo.path.clone()).await;
    let git_sandbox = git_sandbox(&context, &repo.path, true).await?;
    let git = Git::new(&repo.path, git_sandbox.as_ref());
    git.fetch().await.map_err(git_fault)?;
    let state = git.state().await.map_err(git_fault)?;
    Ok(Status { identity: identify(repo.clone()).await, state })
}

async fn pull(
    context: Context,
    input: PullInput,
    pulls: Arc<KeyedLocks<PathBuf>>,
) -> Result<Pulled, Fault> {
    let repo = resolve(&context, &input.name).await?;
    let _lock = pulls.lock(repo.path.clone()).await;
    let git_sandbox = git_sandbox(&context, &repo.path, true).await?;
    let git = Git::new(&repo.path, git_sandbox.as_ref());
    let mut state = State::default();
    let (status, reason, detail) = match fast_forward(git, input.dry_run, &mut state).await {
        Ok((status, reason)) => (status, reason, None),
        Err((_, error @ GitError::Unavailable(_))) => return Err(git_fault(error)),
        Err((reason, error)) => (PullStatus::Error, Some(reason), Some(error.to_string())),
    };
    let to = match status {
        PullStatus::Updated | PullStatus::Would => {
            git.local(&["rev-parse", "@{upstream}"]).await.ok()
        }
        PullStatus::Current | PullStatus::Skipped | PullStatus::Error => None,
    };
    let State { branch, ahead, behind, commit: from, .. } = state;
    Ok(Pulled {
        row: Row { name: repo.name, status, reason, detail, branch, ahead, behind, from, to },
    })
}

/// Leaves the last state that it read in `state`.
async fn fast_forward(
    git: Git<'_>,
    dry_run: bool,
    state: &mut State,
) -> Result<(PullStatus, Option<Reason>), (Reason, GitError)> {
    *state = git.state().await.map_err(|error| (Reason::NotARepo, error))?;
    if local_guard(state).is_none() {
        git.fetch().await.map_err(|error| (Reason::FetchFailed, error))?;
        // Someone may have begun to work in the checkout during the fetch, so all is read again.
        *state = git.state().await.map_err(|error| (Reason::NotARepo, error))?;
    }
    Ok(match (local_guard(state), state.ahead, state.behind) {
        (Some(reason), ..) => (PullStatus::Skipped, Some(reason)),
        (None, 1.., 1..) => (PullStatus::Skipped, Some(Reason::Diverged)),
        (None, 1.., 0) => (PullStatus::Skipped, Some(Reason::Ahead)),
        (None, 0, 0) => (PullStatus::Current, None),
        (None, 0, 1..) if dry_run => (PullStatus::Would, Some(Reason::DryRun)),
        (None, 0, 1..) => {
            let merge = ["merge", "--ff-only", "--no-overwrite-ignore", "--quiet", "@{upstream}"];
            git.networked(&merge).await.map_err(|error| (Reason::MergeFailed, error))?;
            (PullStatus::Updated, None)
        }
    })
}

/// The guards that need no fetch.
fn local_guard(state: &State) -> Option<Reason> {
    if state.in_progress {
        Some(Reason::InProgress)
    } else if state.dirty {
        Some(Reason::Dirty)
    } else if state.branch.is_none()
        || (state.default_branch.is_some() && state.branch != state.default_branch)
    {
        Some(Reason::Branch)
    } else if state.upstream.is_none() {
        Some(Reason::NoUpstream)
    } else {
        None
    }
}

async fn identify(Repo { name, path }: Repo) -> Identity {
    // Reading a setting runs nothing, so this needs no guard.
    Identity {
        name,
        owner_name: Git::new(&path, None).owner_name().await,
        path: path.display().to_string(),
    }
}
