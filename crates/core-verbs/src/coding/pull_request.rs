//! `jobs.publish`: committing a job's worktree, pushing its branch, and opening a pull request.

use std::{fs, path::PathBuf, sync::Arc};

use ac_git::{Git, HeldBack, forge_name, load_sandbox};
use ac_jobs::{worktrees, worktrees::WorktreeRecord};
use ac_journal::WorktreeSpec;
use ac_os::KeyedLocks;
use ac_protocol::{ErrorCode, Fault, Id, coding};
use ac_verb::{Idempotency, Requirement, gh, invalid, programs::GH, repos::git_fault};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{check_ended, check_worktree_is_there, find_with_repo};
use crate::{Context, Verb};

const MAX_TITLE_CHARS: usize = 256;
const USUAL_TITLE_CHARS: usize = 72;
const MAX_BODY_BYTES: usize = 64 << 10;

pub fn verbs() -> Vec<Verb> {
    let locks = Arc::new(KeyedLocks::default());
    let publish = move |context, input| publish(context, input, locks.clone());
    vec![Verb::new(coding::PUBLISH, Requirement::Capability("agent.git.publish".into()), Idempotency::Recorded, publish).about(
        "Commits an ended job's worktree, pushes its own branch to `origin`, never by force, and opens a pull request with `gh`.",
    )]
}

#[derive(Deserialize, JsonSchema)]
struct Input {
    id: Id,
    /// One line, which is the commit's message too. By default it is the start of the worktree's first prompt.
    title: Option<String>,
    /// At most 64 KiB. By default it is the job's final answer.
    body: Option<String>,
    /// The branch to merge into. By default it is the one that the worktree began from.
    base: Option<String>,
    #[serde(default)]
    draft: bool,
}

#[derive(Serialize, JsonSchema)]
struct Published {
    branch: String,
    commit: String,
    /// The pull request's.
    url: String,
    /// False if the branch had one already, which now has the new commits.
    created: bool,
}

async fn publish(
    context: Context,
    input: Input,
    locks: Arc<KeyedLocks<PathBuf>>,
) -> Result<Published, Fault> {
    let (job, plan) = find_with_repo(&context, &input.id).await?;
    let spec = plan
        .workspace
        .worktree()
        .ok_or_else(|| conflict("only a job with a worktree has a branch of its own to publish"))?;
    check_ended(&job)?;
    check_worktree_is_there(&plan)?;
    let job = job.job();
    let title = input.title.clone().unwrap_or_else(|| {
        format!("{:.USUAL_TITLE_CHARS$}", spec.purpose.trim()).trim_end().into()
    });
    let body = input.body.clone().or(job.conversation.and_then(|it| it.answer)).unwrap_or_default();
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
    let program = GH.locate()?;
    let _lock = locks.lock(spec.path().into()).await;
    let worktree_lock = worktrees::lock(spec).await;
    if let Some(other) =
        context.jobs.job_in_worktree(spec.path().into()).await?.filter(|id| *id != job.id)
    {
        return Err(conflict(&format!("job {other} is working in that worktree")));
    }

    let git_sandbox =
        load_sandbox(&context.config, &context.folders, &spec.checkout, false).await?;
    let checkout = Git::new(&spec.checkout, git_sandbox.as_ref());
    let branch = spec.tree.branch.clone();
    let origin = checkout.origin().await.map_err(git_fault)?;
    commit(&context, spec, &title).await?;
    let commit = checkout.sign_commits(&branch, &spec.tree.base).await.map_err(git_fault)?;
    drop(worktree_lock);
    checkout.push(&commit, &branch).await.map_err(git_fault)?;

    // Outside the checkout, gh runs no git there, and so none of what a job has named in its settings.
    let scratch = tempfile::tempdir().map_err(gh::cannot_start)?;
    fs::write(scratch.path().join("body.md"), body).map_err(gh::cannot_start)?;
    let mut command = gh::command(&program, scratch.path());
    command.args([
        "pr",
        "create",
        "--head",
        &branch,
        &format!("--title={title}"),
        "--body-file",
        "body.md",
    ]);
    command.args(
        input.base.as_ref().or(spec.base_branch.as_ref()).map(|base| format!("--base={base}")),
    );
    command
        .args(forge_name(&origin).map(|name| format!("--repo={name}")))
        .args(input.draft.then_some("--draft"));
    let ran = gh::finish(command, gh::PLAIN).await?;
    let stdout = ran.stdout.text();
    let stderr = ran.stderr.text();
    let created = ran.status.success();
    let url = if created {
        Some(&*stdout)
    } else {
        stderr.split_once("already exists:").map(|(_, url)| url)
    };
    match url {
        Some(url) => Ok(Published { branch, commit, url: url.trim().into(), created }),
        None => {
            let message = format!(
                "{branch} is pushed, but gh opened no pull request: {:.1000}",
                stderr.trim()
            );
            Err(Fault::new(ErrorCode::Failed, message).with("branch", branch))
        }
    }
}

/// Commits what the job has left uncommitted.
async fn commit(context: &Context, spec: &WorktreeSpec, message: &str) -> Result<(), Fault> {
    let git_sandbox = load_sandbox(&context.config, &context.folders, spec.path(), true).await?;
    let git = Git::new(spec.path(), git_sandbox.as_ref());
    if git.head().await.map_err(git_fault)?.1.as_ref() != Some(&spec.tree.branch) {
        return Err(conflict(&format!(
            "the worktree is no longer on its own branch, {}",
            spec.tree.branch
        )));
    }
    let copies = WorktreeRecord::load(&context.folders.state, spec)?
        .map(|record| record.copies())
        .unwrap_or_default();
    git.commit_all(message, HeldBack { base: &spec.tree.base, paths: &copies })
        .await
        .map_err(git_fault)?;
    let (commit, _) = git.head().await.map_err(git_fault)?;
    if commit == spec.tree.base { Err(conflict("the job has changed nothing")) } else { Ok(()) }
}

fn conflict(message: &str) -> Fault {
    Fault::new(ErrorCode::Conflict, message)
}
