//! The verbs around coding jobs. Each that names a job needs the capability that started it.

mod forge;
mod input;
mod listings;
pub mod plan;
mod pull_request;
mod results;
pub mod session;

use std::sync::Arc;

use ac_config::exec_capability;
use ac_jobs::{JobHandle, no_such_job};
use ac_journal::Plan;
use ac_protocol::{ErrorCode, Fault, Id};
use ac_verb::repos;

use crate::{Context, Verb};

pub fn verbs() -> Vec<Verb> {
    [listings::verbs(), pull_request::verbs(), results::verbs(), input::verbs(), session::verbs()]
        .into_iter()
        .flatten()
        .collect()
}

pub fn capability_to_run(context: &Context, runtime: &str) -> Result<String, Fault> {
    let names = ac_runtimes::names(&context.config);
    if names.contains(runtime) {
        return Ok(exec_capability(runtime));
    }
    let names = Vec::from_iter(names).join(", ");
    Err(Fault::new(
        ErrorCode::Unsupported,
        format!("this agent has no runtime named {runtime:.64}; it knows {names}"),
    ))
}

/// The capability that started a job.
pub async fn capability_of(context: Context, job: Id) -> Result<String, Fault> {
    let (_, plan) = find(&context, &job).await?;
    Ok(plan.options.capability.clone())
}

/// The capability that started the job whose `id` the input has.
fn capability_of_named_job<T>(
    context: Context,
    given: ac_verb::Given<T>,
) -> impl Future<Output = Result<String, Fault>> + use<T> {
    let job = given.part::<ac_protocol::job::JobRef>();
    async { capability_of(context, job?.id).await }
}

/// Finds one of the caller's jobs that ran a coding runtime or had a worktree.
async fn find(context: &Context, id: &Id) -> Result<(JobHandle, Arc<Plan>), Fault> {
    let job = context.jobs.get(context.scope.clone(), id.clone()).await?;
    match job.plan.clone() {
        _ if job.is_deleted => Err(no_such_job()),
        Some(plan) => Ok((job, plan)),
        None => Err(Fault::new(
            ErrorCode::Conflict,
            "that job has neither a coding runtime nor a worktree",
        )),
    }
}

/// As [`find`], and checks that the owner has not withdrawn the job's repository since. What is read
/// from the job's folder afterwards has its secrets masked.
async fn find_with_repo(context: &Context, id: &Id) -> Result<(JobHandle, Arc<Plan>), Fault> {
    let (job, plan) = find(context, id).await?;
    if let Some(identity) =
        context.identity.as_ref().filter(|_| !plan.parameters.secrets.is_empty())
    {
        context.jobs.recall_secrets(&identity.key.pairing, id, &plan).await?;
        ac_config::masking::refresh(&context.config);
    }
    if let Some(name) = job.job().repo.filter(|_| plan.checkout().is_some())
        && Some(&*repos::resolve(context, &name).await?.path) != plan.checkout()
    {
        return Err(Fault::new(ErrorCode::NotFound, "the job's repository has moved"));
    }
    Ok((job, plan))
}

fn check_ended(job: &JobHandle) -> Result<(), Fault> {
    if job.job().status.is_final() {
        return Ok(());
    }
    Err(Fault::new(ErrorCode::Conflict, "the job has not ended; wait for it, or cancel it"))
}

fn check_worktree_is_there(plan: &Plan) -> Result<(), Fault> {
    match plan.workspace.worktree().filter(|spec| !spec.path().exists()) {
        Some(spec) => Err(Fault::new(
            ErrorCode::NotFound,
            format!("the job's worktree {} is gone", spec.tree.path),
        )),
        None => Ok(()),
    }
}
