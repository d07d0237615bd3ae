//! `jobs.publish`: committing what a job's diff shows, pushing its branch, and opening a pull request.

use std::{path::PathBuf, sync::Arc};

use ac_config::masking;
use ac_git::{
    Git, HeldBack, Snapshot, load_sandbox,
    publish::{Publication, PublishError, PushedBranch, Request},
};
use ac_jobs::{JobHandle, SnapshotStore, worktrees, worktrees::WorktreeRecord};
use ac_journal::WorktreeSpec;
use ac_os::{KeyedLocks, blocking};
use ac_protocol::{ErrorCode, Fault, Id, coding, job::Job};
use ac_verb::{Idempotency, Requirement, invalid, repos::git_fault};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    check_ended, check_worktree_is_there, find_with_repo,
    forge::{self, Opened, PullRequest},
};
use crate::{Context, Verb};

const FEATURES: &[(&str, &str)] = &[("includeUnpushed", "include_unpushed")];
const MAX_TITLE_CHARS: usize = 256;
const USUAL_TITLE_CHARS: usize = 72;
const MAX_BODY_BYTES: usize = 64 << 10;

pub fn verbs() -> Vec<Verb> {
    let locks = Arc::new(KeyedLocks::default());
    let publish = move |context, input| publish(context, input, locks.clone());
    vec![Verb::new(coding::PUBLISH, Requirement::Capability("agent.git.publish".into()), Idempotency::Recorded, publish).with_features(FEATURES).about(
        "Commits what an ended job's diff shows, and pushes its worktree's branch, never by force. On GitHub it opens a pull request with `gh`. Elsewhere it gives the link that opens one.",
    )]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Input {
    id: Id,
    /// One line, which is the commit's message too. By default it is the start of the worktree's first prompt.
    title: Option<String>,
    /// At most 64 KiB. By default it is the job's final answer.
    body: Option<String>,
    /// The branch to merge into. By default it is the one that the worktree began from, or else the remote's default branch.
    base: Option<String>,
    #[serde(default)]
    draft: bool,
    /// Also publish the commits of the machine's owner that the branch has and the remote lacks. Without it, they are a `conflict` that names them.
    include_unpushed: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Published {
    branch: String,
    commit: String,
    /// The branch to merge into.
    base: String,
    /// The pull request's, or with `needsOpening` that of the page which opens one. It is empty if the remote is a folder.
    url: String,
    /// False if the branch had one already, which now has the new commits, and with `needsOpening`.
    created: bool,
    /// The branch is pushed, and a person must open its pull request unless they have done so.
    needs_opening: bool,
    /// Sentences about what else was pushed, and what was not.
    notes: Vec<String>,
}

async fn publish(
    context: Context,
    input: Input,
    locks: Arc<KeyedLocks<PathBuf>>,
) -> Result<Published, Fault> {
    let (handle, plan) = find_with_repo(&context, &input.id).await?;
    let spec = plan
        .workspace
        .worktree()
        .ok_or_else(|| conflict("only a job with a worktree has a branch of its own to publish"))?;
    check_ended(&handle)?;
    check_worktree_is_there(&plan)?;
    let title = input.title.clone().unwrap_or_else(|| usual_title(&spec.purpose));
    let answer = handle.job().conversation.and_then(|it| it.answer);
    let body = input.body.clone().or(answer).unwrap_or_default();
    if title.trim().is_empty()
        || title.chars().count() > MAX_TITLE_CHARS
        || title.contains(char::is_control)
    {
        return Err(invalid("a `title` is one line of at most 256 characters"));
    } else if body.len() > MAX_BODY_BYTES
        || input.base.iter().any(|base| base.contains(char::is_control))
    {
        return Err(invalid("a `body` has at most 64 KiB, and a `base` is a branch's name"));
    }
    let _lock = locks.lock(spec.path().into()).await;
    let (pushed, link, mut notes) = push(&context, &handle, spec, &input, &title).await?;
    let branch = spec.tree.branch.clone();
    let request = PullRequest {
        branch: &branch,
        pushed: &pushed,
        link: link.as_deref(),
        title: &title,
        body: &body,
        is_draft: input.draft,
    };
    let (url, created, needs_opening) = match forge::open(&request).await? {
        Opened::Created(url) => (url, true, false),
        Opened::Existing(url) => (url, false, false),
        Opened::ByHand { url, note } => {
            notes.push(note);
            (url, false, true)
        }
    };
    let secrets = masking::current();
    let notes = notes.iter().map(|note| secrets.mask_text(note)).collect();
    let PushedBranch { commit, base, .. } = pushed;
    Ok(Published { branch, commit, base, url, created, needs_opening, notes })
}

/// Pushes the job's branch. Also returns the last link that the server gave for it, and the notes.
async fn push(
    context: &Context,
    handle: &JobHandle,
    spec: &WorktreeSpec,
    input: &Input,
    title: &str,
) -> Result<(PushedBranch, Option<String>, Vec<String>), Fault> {
    let (config, folders, job) = (&context.config, &context.folders, handle.job());
    let _lock = worktrees::lock(spec).await;
    if let Some(other) =
        context.jobs.job_in_worktree(spec.path().into()).await?.filter(|id| *id != job.id)
    {
        return Err(conflict(&format!("job {other} is working in that worktree")));
    }
    let (_, branch) = Git::new(spec.path(), None).head().await.map_err(git_fault)?;
    if branch.as_ref() != Some(&spec.tree.branch) {
        return Err(conflict(&format!(
            "the worktree is no longer on its own branch; continue the job, and have it run `git \
             checkout -B {}`",
            spec.tree.branch
        )));
    }
    let mut record = WorktreeRecord::load(&folders.state, spec)?
        .ok_or_else(|| conflict("the agent has no record of that worktree"))?;
    let held = HeldBack { base: &spec.tree.base, paths: &record.copies() };
    // A job that never started has no folder.
    let scratch = tempfile::tempdir_in(handle.folder.path()).or_else(|_| tempfile::tempdir());
    let scratch = scratch.map_err(|error| git_fault(error.into()))?;
    let (snapshot, objects) = shown(context, handle, &record, held, scratch.path().into()).await?;
    let owners_sandbox = load_sandbox(config, folders, &spec.checkout, false).await?;
    let earlier = record.published.clone();
    let request = Request {
        checkout: Git::new(&spec.checkout, owners_sandbox.as_ref()),
        tree: &spec.tree,
        snapshot: &snapshot,
        objects: &objects,
        held,
        ended_at: job.ended_at.unwrap_or_default(),
        pushed: &earlier.pushed,
        local_base: spec.base_branch.as_deref(),
        last_base: earlier.base.as_deref(),
        base: input.base.as_deref(),
        title,
        later_title: &input.title.clone().or(title_of_turn(&job)).unwrap_or(title.into()),
        include_unpushed: input.include_unpushed.unwrap_or(false),
    };
    let mut publication = Publication::prepare(request).await.map_err(publish_fault)?;
    let save = async |record: &WorktreeRecord| {
        let (record, state) = (record.clone(), folders.state.clone());
        blocking(move || record.save(&state)).await
    };
    // Recorded first, so that after a crash the agent knows the remote's commit for its own.
    record.published.add(publication.records());
    save(&record).await?;
    let pushed = publication.push().await.map_err(git_fault)?;
    let own_sandbox = load_sandbox(config, folders, spec.path(), true).await?;
    publication.adopt(Git::new(spec.path(), own_sandbox.as_ref()), ac_os::now()).await;
    record.published.add(publication.records());
    record.published.base = Some(pushed.base.clone());
    record.published.link = forge::link_in(&pushed.output).or(earlier.link.clone());
    save(&record).await?;
    Ok((pushed, record.published.link, publication.notes))
}

/// Returns the snapshot that a job's diff shows, and the folder of its objects.
async fn shown(
    context: &Context,
    job: &JobHandle,
    record: &WorktreeRecord,
    held: HeldBack<'_>,
    scratch: PathBuf,
) -> Result<(Snapshot, PathBuf), Fault> {
    let store = SnapshotStore::of(&job.folder);
    let objects = store.objects().to_owned();
    let end = match blocking(move || store.end()).await {
        Some(end) if objects.exists() => return Ok((end, objects)),
        None if record.job != job.job().id => {
            return Err(conflict(&format!(
                "the machine does not know what that job left, and job {} has worked there since; \
                 publish that one",
                record.job
            )));
        }
        end => end,
    };
    // The job's objects were too large to keep, and the worktree has them unless it has changed.
    let path = record.spec.path();
    let sandbox = load_sandbox(&context.config, &context.folders, path, false).await?;
    let sandbox = sandbox.map(|sandbox| sandbox.with_writable(&scratch));
    let now = Git::new(path, sandbox.as_ref()).snapshot(&scratch, held).await.map_err(git_fault)?;
    Ok((end.unwrap_or(now), scratch))
}

fn usual_title(prompt: &str) -> String {
    format!("{:.USUAL_TITLE_CHARS$}", prompt.trim()).trim_end().into()
}

/// The start of a coding job's own prompt. A command, such as the tests, says nothing of the changes.
fn title_of_turn(job: &Job) -> Option<String> {
    let prompt = job.label.strip_prefix(&job.conversation.as_ref()?.runtime)?;
    Some(usual_title(prompt)).filter(|title| !title.is_empty())
}

fn publish_fault(error: PublishError) -> Fault {
    let message = masking::current().mask_text(&error.to_string());
    match error {
        PublishError::Git(error) => git_fault(error),
        PublishError::Refused(_) => conflict(&message),
        PublishError::Unpushed(_) => {
            let advice = "push them first, or run `ac-agent console pr` with --include-unpushed";
            conflict(&format!("{message}. To go on, {advice}")).with("field", "includeUnpushed")
        }
    }
}

fn conflict(message: &str) -> Fault {
    Fault::new(ErrorCode::Conflict, message)
}
