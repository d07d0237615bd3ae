//! `jobs.*`: looking after the caller's own jobs.

use std::collections::{BTreeMap, BTreeSet};

use ac_catalog::Role;
use ac_jobs::no_such_job;
use ac_journal::{IdempotencyKey, Origin, Parameters, RequestIdentity, Source};
use ac_protocol::{
    Fault, Id,
    files::BlobRef,
    job::{self, Job, JobAnswer, JobRef},
};
use ac_verb::{Idempotency, NoInput, Requirement, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Verb};

const MAX_LISTED: u32 = 1000;

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new(job::CANCEL, Requirement::OwnJobs, Idempotency::Safe, cancel).destructive()
            .about("Asks a job to stop. An id that is not known yet is barred from ever starting."),
        Verb::new("jobs.get", Requirement::OwnJobs, Idempotency::Safe, get).for_role(Role::Viewer)
            .about("Gives one job. A `claude` job's status is only ever `running`, `done` or `failed`.")
            .get("/v1/jobs/{id}"),
        Verb::new("jobs.list", Requirement::OwnJobs, Idempotency::Safe, list).for_role(Role::Viewer)
            .about("Lists the caller's jobs, as `jobs.get` gives them.")
            .get("/v1/jobs"),
        Verb::new("jobs.delete", Requirement::OwnJobs, Idempotency::Safe, delete).destructive()
            .about("Removes an ended job and its output.").changing(),
        Verb::new("jobs.approve", Requirement::Owner, Idempotency::Safe, approve)
            .about("Lets a job that cannot be confined run all the same.").changing(),
        Verb::new("jobs.clear-finished", Requirement::OwnJobs, Idempotency::Safe, clear_finished).destructive()
            .about("Removes every ended job, except those whose results the console still lacks.")
            .post("/v1/jobs/clear-finished").changing(),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct GetInput {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
struct ListInput {
    /// At most 1000, which is the default.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct Listing {
    /// Newest first.
    jobs: Vec<Job>,
}

#[derive(Serialize, JsonSchema)]
struct Cleared {
    /// How many jobs were removed.
    cleared: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ApproveInput {
    id: Id,
    /// Only say what the job would run.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
struct Approved {
    /// Exactly, with nothing masked or cut.
    command: Vec<String>,
    /// Null for a scratch folder.
    directory: Option<String>,
    /// For a coding job: the system prompt, if it has one, and the prompt.
    prompts: Vec<String>,
    /// The variables that its caller has set.
    env: BTreeMap<String, String>,
    /// The names of the console's secrets that it gets as variables.
    secrets: BTreeSet<String>,
    /// Where it starts, from the top of its folder.
    cwd: Option<String>,
    /// What its clean checkout is of, as a repository and a revision.
    checkout: Option<[String; 2]>,
    /// The manifest of the files that it is sent.
    files: Option<BlobRef>,
    /// The patterns of the files that are sent back.
    artifacts: Vec<String>,
    /// Its caller can type into it, or send it input.
    interactive: bool,
}

async fn approve(context: Context, input: ApproveInput) -> Result<Approved, Fault> {
    let plan = context.jobs.approve(input.id, !input.dry_run).await?;
    let system_prompt =
        plan.coding().map(|it| it.system_prompt.clone()).filter(|it| !it.is_empty());
    let Parameters { variables, secrets, directory, source, files, artifacts, .. } =
        plan.parameters.clone();
    let checkout = source.map(|Source { origin, revision }| match origin {
        Origin::Checkout(path) => [path.display().to_string(), revision],
        Origin::Url(url) => [url, revision],
    });
    Ok(Approved {
        env: variables,
        secrets,
        cwd: directory,
        checkout,
        files,
        artifacts,
        interactive: plan.parameters.stdin || plan.parameters.terminal.is_some(),
        directory: plan.workspace.writable_root().map(|it| it.display().to_string()),
        prompts: system_prompt.into_iter().chain(plan.input).collect(),
        command: plan.command,
    })
}

async fn cancel(context: Context, JobRef { id, .. }: JobRef) -> Result<JobAnswer, Fault> {
    // Only a console chooses ids, so only its cancel can overtake the request that it is for.
    let tombstone =
        context.identity.clone().filter(|identity| identity.key.pairing.has_grants()).map(
            |identity| RequestIdentity {
                key: IdempotencyKey { id: id.clone(), ..identity.key },
                digest: None,
                ..identity
            },
        );
    let job = context.jobs.cancel(context.scope.clone(), id, tombstone).await?;
    // The job may have failed just before, and its next attempt is what is to stop.
    let mut next = job.retried_by.clone();
    while let Some(id) = next {
        next = context
            .jobs
            .cancel(context.scope.clone(), id, None)
            .await
            .ok()
            .and_then(|it| it.retried_by);
    }
    Ok(JobAnswer::new(job))
}

async fn get(context: Context, input: GetInput) -> Result<JobAnswer, Fault> {
    let id = input.id.parse().map_err(|_| no_such_job())?;
    let job = context.jobs.get(context.scope.clone(), id).await?;
    if job.is_deleted {
        return Err(no_such_job());
    }
    Ok(JobAnswer::new(view(&context, job.job())))
}

async fn list(context: Context, input: ListInput) -> Result<Listing, Fault> {
    let limit @ ..=MAX_LISTED = input.limit.unwrap_or(MAX_LISTED) else {
        return Err(invalid(format!("`limit` may be at most {MAX_LISTED}")));
    };
    let jobs = context.jobs.list(context.scope.clone(), limit).await?;
    Ok(Listing { jobs: jobs.into_iter().map(|job| view(&context, job)).collect() })
}

async fn delete(context: Context, JobRef { id, .. }: JobRef) -> Result<JobAnswer, Fault> {
    context.jobs.delete(context.request.scope, id).await.map(JobAnswer::new)
}

async fn clear_finished(context: Context, _: NoInput) -> Result<Cleared, Fault> {
    Ok(Cleared { cleared: context.jobs.clear_finished(context.request.scope).await? })
}

/// The owner is shown every job as it is.
fn view(context: &Context, job: Job) -> Job {
    if context.identity.is_some() { (context.remote_job_view)(job) } else { job }
}
