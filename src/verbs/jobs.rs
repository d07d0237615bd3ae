//! `jobs.*`: starting commands, and looking after the caller's own jobs.

use std::time::Duration;

use ac_protocol::{
    ErrorCode, Fault,
    job::{self, Job, JobAnswer, JobRef, JobSpec},
};
use serde::{Deserialize, Serialize};

use super::{Context, Need, Replay, Verb, parse, repos};
use crate::{
    config::EXEC_COMMAND,
    jobs::Admission,
    journal::{Claim, Plan, ReceiptKey},
};

/// Half of what Linux takes for a program's arguments and environment together.
const MAX_SPEC_BYTES: usize = 1 << 20;
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
const DEFAULT_LISTED: u32 = 100;
const MAX_LISTED: u32 = 1000;

pub fn verbs() -> [Verb; 5] {
    let to_start =
        Need::ByInput { offered: vec![EXEC_COMMAND.into()], choose: capability_to_start };
    [
        Verb::new(job::START, to_start, Replay::Job, start),
        Verb::new(job::CANCEL, Need::OwnJobs, Replay::Safe, cancel),
        Verb::new("jobs.get", Need::OwnJobs, Replay::Safe, get),
        Verb::new("jobs.list", Need::OwnJobs, Replay::Safe, list),
        Verb::new("jobs.delete", Need::OwnJobs, Replay::Safe, delete),
    ]
}

#[derive(Deserialize)]
struct ListInput {
    limit: Option<u32>,
}

#[derive(Serialize)]
struct Listing {
    jobs: Vec<Job>,
}

fn capability_to_start(body: &[u8]) -> Result<String, Fault> {
    if body.len() > MAX_SPEC_BYTES {
        let message = format!("a job's description may be at most {MAX_SPEC_BYTES} bytes");
        return Err(Fault::new(ErrorCode::TooLarge, message));
    }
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
    let permission = context.config.policy.permit_command(spec.permission)?;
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
    let admission = Admission {
        claim: context.claim.ok_or_else(|| invalid("only a console starts jobs"))?,
        label: spec.label(),
        repo: spec.repo,
        plan: Plan { command: spec.command, directory, timeout, permission },
    };
    Ok(JobAnswer::new(context.jobs.admit(admission).await?.job()))
}

async fn cancel(context: Context, JobRef { id, .. }: JobRef) -> Result<JobAnswer, Fault> {
    let tombstone = context.claim.map(|claim| Claim {
        key: ReceiptKey { id: id.clone(), ..claim.key },
        digest: None,
        ..claim
    });
    context.jobs.cancel(context.scope, id, tombstone).await.map(JobAnswer::new)
}

async fn get(context: Context, JobRef { id, .. }: JobRef) -> Result<JobAnswer, Fault> {
    Ok(JobAnswer::new(context.jobs.get(context.scope, id).await?.job()))
}

async fn list(context: Context, input: ListInput) -> Result<Listing, Fault> {
    match input.limit.unwrap_or(DEFAULT_LISTED) {
        limit @ ..=MAX_LISTED => {
            Ok(Listing { jobs: context.jobs.list(context.scope, limit).await? })
        }
        _ => Err(invalid(&format!("`limit` may be at most {MAX_LISTED}"))),
    }
}

async fn delete(context: Context, JobRef { id, .. }: JobRef) -> Result<JobAnswer, Fault> {
    context.jobs.delete(context.scope, id).await.map(JobAnswer::new)
}

fn invalid(message: &str) -> Fault {
    Fault::new(ErrorCode::Invalid, message)
}
