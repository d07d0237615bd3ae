//! `run_command`: a line of shell as a job, answered with its output once it has ended.

use std::{path::PathBuf, time::Duration};

use ac_protocol::{
    Blob, Fault,
    job::{JobAnswer, JobSpec, Permission},
};
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{project::project, tool};
use crate::{
    config::{Config, Confinement},
    jobs::{Admission, JobHandle},
    journal::{Place, Plan, Work},
    os,
    sandbox::Boundary,
    verbs::{
        Context, Replay, Verb, invalid,
        output::{self, Summary},
        plans,
        reach::{Reach, failure, open_folder},
        success,
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(600);

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("shell", "run_command", Replay::Job, run)
            .concluding::<Summary>(|job| conclude(job).boxed())
            .destructive()
            .about(
                "Runs a line of shell as a job, and gives its exit code and up to 60 KB of output: \
                 the start and the end. `jobs_read` has all of it. Below `full_access` it is \
                 confined, and can write only in the allowed path that holds `cwd`. If that path is \
                 the home folder or holds something denied, it can write in the project that holds `cwd`.",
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

/// Where a command works.
struct Site {
    place: Place,
    why_read_only: Option<String>,
}

async fn run(context: Context, input: Input) -> Result<JobAnswer, Fault> {
    let claim = context.claim.clone().ok_or_else(|| invalid("only a caller starts jobs"))?;
    if input.command.trim().is_empty() || input.command.contains('\0') {
        return Err(invalid("a command cannot be empty or hold a NUL character"));
    }
    let mut restraints = context.restraints(&Work::Shell, Permission::FullAccess).await?;
    let mut warnings = Vec::from_iter(explain_permission(&context, restraints.permission));
    let writes_confined = restraints.confinement == Confinement::Sandbox
        && restraints.permission == Permission::WorkspaceWrite;
    let own = context.clone();
    let hidden = restraints.hidden.clone();
    let line = input.command.clone();
    let (site, command) = Reach::with(&context, move |reach| {
        let boundary = writes_confined
            .then(|| Boundary::new(&own.config, own.standing.folders()).hiding(&hidden));
        let site = Site::choose(&own.config, reach, input.cwd.as_deref(), boundary.as_ref())?;
        Ok((site, os::programs::shell_line(&line)))
    })
    .await?;
    if let Some(why) = site.why_read_only {
        restraints.permission = Permission::ReadOnly;
        warnings.push(format!(
            "the command is read_only and has no network, since {why}; to write, give a project's folder as `cwd`"
        ));
    }
    let (timeout, lowered) = timeout(&context, input.timeout_ms)?;
    warnings.extend(lowered);
    let plan = Plan {
        work: Work::Shell,
        command,
        input: None,
        place: site.place,
        timeout,
        permission: restraints.permission,
        confinement: restraints.confinement,
        hidden: restraints.hidden,
        merges_output: true,
    };
    let mut spec = JobSpec::default();
    spec.command = vec![input.command];
    let admission = Admission { warnings, claim, label: plans::label(&spec), repo: None, plan };
    Ok(JobAnswer::new(context.jobs.admit(admission).await?.job()))
}

/// Says why a command gets less than the policy's ceiling, or cannot write at all.
fn explain_permission(context: &Context, given: Permission) -> Option<String> {
    let ceiling = context.config.policy.ceiling();
    if given < ceiling {
        Some(format!(
            "the command has {given} and not {ceiling}, which a token gets only if its paths are / with nothing denied"
        ))
    } else if given == Permission::ReadOnly {
        Some("the command is read_only and has no network, since this machine's policy allows no more".into())
    } else {
        None
    }
}

/// Gives the timeout, and says why if that is less than the caller expects.
fn timeout(context: &Context, asked_ms: Option<u64>) -> Result<(Duration, Option<String>), Fault> {
    let asked = asked_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    if asked.is_zero() {
        return Err(invalid("`timeout_ms` must be at least 1"));
    }
    let given = context.config.policy.lower_timeout(asked.min(MAX_TIMEOUT));
    let why = if given == MAX_TIMEOUT {
        "run_command allows no more; `jobs_start` runs longer work"
    } else {
        "this machine's policy.max_timeout allows no more"
    };
    let warning = (given < asked).then(|| {
        let [given, asked] = [given, asked].map(humantime::format_duration);
        format!("the command's timeout is {given} and not {asked}, since {why}")
    });
    Ok((given, warning))
}

impl Site {
    /// `boundary` is given for a command that is to write from inside the sandbox.
    fn choose(
        config: &Config,
        reach: &Reach,
        cwd: Option<&str>,
        boundary: Option<&Boundary>,
    ) -> Result<Self, Fault> {
        let first =
            || reach.allowed.iter().find(|root| reach.allows(root) && root.is_dir()).cloned();
        let chosen: Option<PathBuf> = cwd.map(|cwd| reach.resolve(cwd)).transpose()?;
        let Some(directory) = chosen.or_else(first) else {
            return Ok(Self { place: Place::Scratch, why_read_only: None });
        };
        open_folder(&directory).map_err(failure("work in", &directory))?;
        let mut root = reach.root_of(&directory).unwrap_or(&directory).to_owned();
        let mut why_read_only = None;
        // The sandbox cannot lend a folder and hide a part of it, but it can still let it be read.
        if let Some(boundary) = boundary.filter(|it| it.why_unwritable(&root).is_some()) {
            match project(config, reach, boundary, &root, &directory) {
                Ok(project) => root = project,
                Err(why) => why_read_only = Some(why),
            }
        }
        Ok(Self { place: Place::Within { root, directory }, why_read_only })
    }
}

async fn conclude(mut job: JobHandle) -> Result<Blob, Fault> {
    output::await_end(&mut job).await;
    success(&Summary::of(&job).await?)
}
