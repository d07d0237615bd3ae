//! `run_command`: a line of shell as a job, answered with its output once it has ended.

use std::{path::PathBuf, time::Duration};

use ac_protocol::{
    Blob, Fault,
    job::{JobAnswer, JobSpec, Permission},
};
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::tool;
use crate::{
    config::Confinement,
    jobs::{Admission, JobHandle},
    journal::{Place, Plan, Work},
    os,
    verbs::{
        Context, Replay, Verb, invalid,
        output::{self, Summary},
        plans,
        reach::{Reach, failure, open_folder},
        success,
    },
};

const DEFAULT_TIMEOUT_MS: u64 = 120_000;
const MAX_TIMEOUT_MS: u64 = 600_000;

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("shell", "run_command", Replay::Job, run)
            .concluding::<Summary>(|job| conclude(job).boxed())
            .destructive()
            .about(
                "Runs a line of shell as a job, and gives its exit code and up to 60 KB of output: \
                 the start and the end. `jobs_read` has all of it. Below `full_access` it is \
                 confined, and can write only in the allowed path that holds `cwd`.",
            ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// For bash, or for `sh` on a machine without it. On Windows it is for PowerShell.
    command: String,
    /// An allowed folder. By default it is the first allowed path, or with none a scratch folder.
    cwd: Option<String>,
    /// 120000 by default, and capped at 600000.
    timeout_ms: Option<u64>,
}

async fn run(context: Context, input: Input) -> Result<JobAnswer, Fault> {
    let claim = context.claim.clone().ok_or_else(|| invalid("only a caller starts jobs"))?;
    if input.command.trim().is_empty() || input.command.contains('\0') {
        return Err(invalid("a command cannot be empty or hold a NUL character"));
    }
    let place = Reach::with(&context, move |reach| place(reach, input.cwd.as_deref())).await?;
    let mut restraints = context.restraints(&Work::Shell, Permission::FullAccess).await?;
    // The sandbox cannot lend a folder and hide a part of it, but it can still let it be read.
    if restraints.confinement == Confinement::Sandbox
        && plans::check_workspace(&context, &restraints, place.lent()).is_err()
    {
        restraints.permission = Permission::ReadOnly;
    }
    let timeout = input.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS).clamp(1, MAX_TIMEOUT_MS);
    let plan = Plan {
        work: Work::Shell,
        command: os::programs::shell_line(&input.command),
        input: None,
        place,
        timeout: context.config.policy.lower_timeout(Duration::from_millis(timeout)),
        permission: restraints.permission,
        confinement: restraints.confinement,
        hidden: restraints.hidden,
    };
    let mut spec = JobSpec::default();
    spec.command = vec![input.command];
    let admission = Admission { claim, label: plans::label(&spec), repo: None, plan };
    Ok(JobAnswer::new(context.jobs.admit(admission).await?.job()))
}

fn place(reach: &Reach, cwd: Option<&str>) -> Result<Place, Fault> {
    let first = || reach.allowed.iter().find(|root| reach.allows(root) && root.is_dir()).cloned();
    let chosen: Option<PathBuf> = cwd.map(|cwd| reach.resolve(cwd)).transpose()?;
    let Some(directory) = chosen.or_else(first) else { return Ok(Place::Scratch) };
    open_folder(&directory).map_err(failure("work in", &directory))?;
    // The root and not the folder is lent, since a job could put a link in the folder's place.
    let root = reach.root_of(&directory).unwrap_or(&directory).to_owned();
    Ok(Place::Within { root, directory })
}

async fn conclude(mut job: JobHandle) -> Result<Blob, Fault> {
    output::await_end(&mut job).await;
    success(&Summary::of(&job).await?)
}
