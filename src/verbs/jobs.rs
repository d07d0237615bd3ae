//! `jobs.*`: starting commands, and looking after the caller's own jobs.

use std::{path::Path, time::Duration};

use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{self, Job, JobAnswer, JobRef, JobSpec, Permission},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Context, Need, NoInput, Replay, Verb, claude, invalid, parse, repos};
use crate::{
    config::{Confinement, EXEC_COMMAND},
    jobs::{self, Admission, no_such_job},
    journal::{Claim, Plan, ReceiptKey, Work},
    mask,
    sandbox::Boundary,
};

const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_LISTED: u32 = 1000;

pub fn verbs() -> Vec<Verb> {
    let to_start =
        Need::ByInput { offered: vec![EXEC_COMMAND.into()], choose: capability_to_start };
    vec![
        Verb::new(job::START, to_start, Replay::Job, start)
            .about("Starts a command as a job, which takes the request's id."),
        Verb::new(job::CANCEL, Need::OwnJobs, Replay::Safe, cancel)
            .about("Asks a job to stop. An id that is not known yet is barred from ever starting."),
        Verb::new("jobs.get", Need::OwnJobs, Replay::Safe, get)
            .about("Gives one job. A `claude` job's status is only ever `running`, `done` or `failed`.")
            .get("/v1/jobs/{id}"),
        Verb::new("jobs.list", Need::OwnJobs, Replay::Safe, list)
            .about("Lists the caller's jobs, as `jobs.get` gives them.")
            .get("/v1/jobs"),
        Verb::new("jobs.delete", Need::OwnJobs, Replay::Safe, delete)
            .about("Removes an ended job and its output.").changing(),
        Verb::new("jobs.approve", Need::Owner, Replay::Safe, approve)
            .about("Lets a job that cannot be confined run all the same.").changing(),
        Verb::new("jobs.clear-finished", Need::OwnJobs, Replay::Safe, clear_finished)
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
}

fn capability_to_start(body: &[u8], _: &Context) -> Result<String, Fault> {
    let spec: JobSpec = parse(body)?;
    match (spec.runtime, spec.command.is_empty()) {
        (None, false) => Ok(EXEC_COMMAND.into()),
        (Some(runtime), true) => Err(Fault::new(
            ErrorCode::Unsupported,
            format!("this agent has no runtime named {runtime:.64}"),
        )),
        _ => Err(invalid("give either `command`, with the program first, or `runtime`")),
    }
}

async fn start(context: Context, spec: JobSpec) -> Result<JobAnswer, Fault> {
    let (permission, confinement) = jobs::grant(
        &context.config,
        Work::Command,
        spec.permission.unwrap_or(Permission::FullAccess),
    )?;
    if spec.command.iter().any(|word| word.contains('\0')) {
        return Err(invalid("a command cannot hold a NUL character"));
    }
    let timeout =
        spec.timeout_ms.map_or(context.config.jobs.default_timeout, Duration::from_millis);
    if spec.timeout_ms.is_some() && (timeout.is_zero() || timeout > MAX_TIMEOUT) {
        return Err(invalid("a timeout must be between 1 ms and 365 days"));
    }
    let directory = match &spec.repo {
        Some(name) => Some(repos::resolve(&context, name).await?.path),
        None => None,
    };
    check_workspace(&context, confinement, permission, directory.as_deref())?;
    let admission = Admission {
        claim: context.claim.ok_or_else(|| invalid("only a console starts jobs"))?,
        label: label(&spec),
        repo: spec.repo,
        plan: Plan {
            work: Work::Command,
            command: spec.command,
            input: None,
            directory,
            timeout: context.config.policy.lower_timeout(timeout),
            permission,
            confinement,
        },
    };
    Ok(JobAnswer::new(context.jobs.admit(admission).await?.job()))
}

/// Refuses at once what the launch would.
pub fn check_workspace(
    context: &Context,
    confinement: Confinement,
    permission: Permission,
    checkout: Option<&Path>,
) -> Result<(), Fault> {
    if (confinement, permission) == (Confinement::Sandbox, Permission::WorkspaceWrite)
        && checkout.is_some()
    {
        Boundary::new(&context.config, context.standing.folders()).writable(checkout)?;
    }
    Ok(())
}

/// Masked before it is cut short, or half a secret would show.
pub fn label(spec: &JobSpec) -> String {
    let (secrets, mut masked) = (mask::current(), spec.clone());
    masked
        .command
        .iter_mut()
        .chain(&mut masked.prompt)
        .for_each(|word| *word = secrets.mask_text(word));
    masked.label()
}

async fn approve(context: Context, input: ApproveInput) -> Result<Approved, Fault> {
    let Plan { command, directory, .. } = context.jobs.approve(input.id, !input.dry_run).await?;
    Ok(Approved { command, directory: directory.map(|it| it.display().to_string()) })
}

async fn cancel(context: Context, JobRef { id, .. }: JobRef) -> Result<JobAnswer, Fault> {
    let tombstone = context.claim.map(|claim| Claim {
        key: ReceiptKey { id: id.clone(), ..claim.key },
        digest: None,
        ..claim
    });
    context.jobs.cancel(context.scope, id, tombstone).await.map(JobAnswer::new)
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
    context.jobs.delete(context.scope, id).await.map(JobAnswer::new)
}

async fn clear_finished(context: Context, _: NoInput) -> Result<Cleared, Fault> {
    Ok(Cleared { cleared: context.jobs.clear_finished(context.scope).await? })
}

/// The owner is shown every job as it is.
fn view(context: &Context, job: Job) -> Job {
    if context.claim.is_some() { claude::legacy_view(job) } else { job }
}
