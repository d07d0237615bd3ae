//! Listing the machine's runtimes, their sessions, and jobs' worktrees.

use ac_catalog::Role;
use ac_git::WorktreeState;
use ac_jobs::worktrees::WorktreeRecord;
use ac_os::blocking;
use ac_protocol::{
    Fault, Id, Timestamp,
    coding::{Runtimes, Sessions, Worktree},
};
use ac_runtimes::Runtime;
use ac_verb::{Idempotency, NoInput, Requirement, repos};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::capability_to_run;
use crate::{Context, Verb};

pub fn verbs() -> Vec<Verb> {
    let of_the_runtime = |context, given: ac_verb::Given<SessionsInput>| {
        std::future::ready(
            given.whole().and_then(|input| capability_to_run(&context, &input.runtime)),
        )
    };
    vec![
        Verb::new("runtimes.list", Requirement::Console, Idempotency::Safe, list_runtimes)
            .about("Lists the installed coding runtimes, with their versions and models."),
        Verb::by_input("sessions.list", Vec::new(), of_the_runtime, Idempotency::Safe, list_sessions)
            .about("Lists a runtime's newest 200 sessions in a repository, those begun in a terminal included."),
        Verb::new("worktrees.list", Requirement::Capability(repos::READ.into()), Idempotency::Safe, list_worktrees).for_role(Role::Viewer)
            .about("Lists the worktrees that jobs have left, and what would be lost with each."),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct RuntimesInput {
    /// Examine each again first, which can take a minute.
    #[serde(default)]
    refresh: bool,
}

#[derive(Deserialize, JsonSchema)]
struct SessionsInput {
    runtime: String,
    /// One of the names that `repos.list` gives.
    repo: String,
}

#[derive(Serialize, JsonSchema)]
struct Worktrees {
    /// The longest unused first.
    worktrees: Vec<Listed>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Listed {
    repo: String,
    #[serde(flatten)]
    tree: Worktree,
    /// The last job in it.
    job: Id,
    used_at: Timestamp,
    /// Only a `clean` one is ever removed.
    state: State,
    /// Why git cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    Clean,
    Dirty,
    Unmerged,
    Busy,
    Unknown,
}

async fn list_runtimes(context: Context, input: RuntimesInput) -> Result<Runtimes, Fault> {
    if input.refresh {
        context.runtimes.refresh(context.request.config, true).await;
    }
    Ok(Runtimes::new(context.runtimes.now()))
}

async fn list_sessions(context: Context, input: SessionsInput) -> Result<Sessions, Fault> {
    let checkout = repos::resolve(&context, &input.repo).await?.path;
    let runtime = Runtime::find(&context.config, &input.runtime)?;
    Ok(Sessions::new(ac_runtimes::sessions(&runtime, &context.config, &checkout).await?))
}

async fn list_worktrees(context: Context, _: NoInput) -> Result<Worktrees, Fault> {
    let state = context.folders.state.clone();
    let mut worktrees = Vec::new();
    for record in blocking(move || WorktreeRecord::all(&state)).await {
        let path = record.spec.path();
        let is_owner = context.identity.is_none();
        if !path.exists() || !(is_owner || context.config.policy.allows_repo(&record.spec.repo)) {
            continue;
        }
        let is_anothers = context.token.is_some()
            && context.jobs.find(context.scope.clone(), record.job.clone()).await?.is_none();
        if is_anothers {
            continue;
        }
        let (state, error) = match context.jobs.job_in_worktree(path.into()).await? {
            Some(_) => (State::Busy, None),
            None => match record.worktree_state(&context.config, &context.folders).await {
                Ok(WorktreeState::Clean) => (State::Clean, None),
                Ok(WorktreeState::Dirty) => (State::Dirty, None),
                Ok(WorktreeState::Unmerged) => (State::Unmerged, None),
                Err(fault) => (State::Unknown, Some(fault.message)),
            },
        };
        let WorktreeRecord { spec, job, used_at, .. } = record;
        worktrees.push(Listed { repo: spec.repo, tree: spec.tree, job, used_at, state, error });
    }
    Ok(Worktrees { worktrees })
}
