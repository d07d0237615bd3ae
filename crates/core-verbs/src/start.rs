//! `jobs.start`: from what a caller asks for to a plan, with every name resolved.

use std::time::Duration;

use ac_config::{BUILT_IN_RUNTIMES, EXEC_COMMAND, exec_capability};
use ac_jobs::worktrees;
use ac_journal::{JobOptions, Origin, Plan, Source, Workspace};
use ac_os::tree::JobTag;
use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{self, JobSpec, Permission},
};
use ac_verb::{
    Idempotency, JobPolicy, NewJob, invalid,
    new_job::{check_command, check_workspace, label, lowered},
    repos,
};

use crate::{Context, Verb, coding::plan, parameters};

const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn verbs() -> Vec<Verb> {
    let offered =
        BUILT_IN_RUNTIMES.map(exec_capability).into_iter().chain([EXEC_COMMAND.into()]).collect();
    let choose = |context, given: ac_verb::Given<JobSpec>| {
        capability(context, given.whole().and_then(Program::of))
    };
    vec![Verb::by_input(job::START, offered, choose, Idempotency::Job, start).destructive()
        .with_features(JobSpec::FEATURES)
        // A plugin sees the jobs in its name, and so would see an agent's memory or a secret.
        .with_console_only_fields(&["agent", "agentSettings", "secrets"])
        .about("Starts a command or a [coding runtime](runtimes.md) as a job, which takes the request's id.")]
}

/// What a job is to run, as far as that decides the capability.
enum Program {
    Command,
    Runtime(String),
    /// The runtime of the job that it continues.
    SameAs(Id),
}

impl Program {
    fn of(spec: &JobSpec) -> Result<Self, Fault> {
        match (&spec.command[..], &spec.runtime, &spec.continues) {
            ([_, ..], None, None) => Ok(Self::Command),
            ([], _, Some(earlier)) => Ok(Self::SameAs(earlier.clone())),
            ([], Some(runtime), None) => Ok(Self::Runtime(runtime.clone())),
            _ => Err(invalid("give either `command`, with the program first, or `runtime`")),
        }
    }
}

async fn capability(context: Context, program: Result<Program, Fault>) -> Result<String, Fault> {
    match program? {
        Program::Command => Ok(EXEC_COMMAND.into()),
        Program::Runtime(name) => crate::coding::capability_to_run(&context, &name),
        Program::SameAs(earlier) => crate::coding::capability_of(context, earlier).await,
    }
}

async fn start(context: Context, mut spec: JobSpec) -> Result<NewJob, Fault> {
    let identity = context.identity.clone().ok_or_else(|| invalid("only a console starts jobs"))?;
    let timeout = spec.timeout_ms.map(Duration::from_millis);
    if timeout.is_some_and(|timeout| timeout.is_zero() || timeout > MAX_TIMEOUT) {
        return Err(invalid("a timeout must be between 1 ms and 365 days"));
    }
    spec.check_inputs()?;
    let mut plan = match &spec.command[..] {
        [] => plan::for_runtime(&context, &mut spec, &identity.key.id).await?,
        _ => plan_command(&context, &mut spec, &identity.key.id).await?,
    };
    plan.timeout = context.config.policy.lower_timeout(timeout.unwrap_or(plan.timeout));
    parameters::check(&context, &plan)?;
    check_workspace(&context, &JobPolicy::of(&plan), plan.workspace.working_tree())?;
    let warnings = lowered(&plan, spec.permission, timeout);
    Ok(NewJob { label: label(&spec), repo: spec.repo, plan, warnings })
}

async fn plan_command(context: &Context, spec: &mut JobSpec, id: &Id) -> Result<Plan, Fault> {
    // In a conversation's folder a command runs what a model wrote, so it is confined by default.
    let usual = match spec.in_folder_of {
        Some(_) => Permission::WorkspaceWrite,
        None => Permission::FullAccess,
    };
    let asked = spec.permission.unwrap_or(usual);
    let JobPolicy { permission, confinement, hidden } =
        context.job_policy(&JobOptions::new(EXEC_COMMAND), asked).await?;
    if spec.command.iter().any(|word| word.contains('\0')) {
        return Err(invalid("a command cannot hold a NUL character"));
    }

    check_command(spec)?;
    let ((workspace, source), part_of) = match spec.in_folder_of.clone() {
        Some(member) => {
            let (plan, conversation) = plan::folder_of(context, spec, &member).await?;
            ((plan.workspace.clone(), plan.parameters.source.clone()), conversation)
        }
        None => (workspace(context, spec, id).await?, None),
    };
    let mut parameters = parameters::of(spec, source)?;
    parameters.is_set_up = spec.in_folder_of.is_some() && part_of.is_none();
    Ok(Plan {
        options: JobOptions::new(EXEC_COMMAND),
        command: spec.command.clone(),
        input: None,
        workspace,
        timeout: context.config.jobs.default_timeout,
        permission,
        confinement,
        hidden,
        merges_output: spec.merge_output,
        limits: spec.limits,
        part_of,
        parameters,
    })
}

/// Where a new job is to work, and what that is to be a clean checkout of.
pub async fn workspace(
    context: &Context,
    spec: &JobSpec,
    id: &Id,
) -> Result<(Workspace, Option<Source>), Fault> {
    let own_folder = match spec.runtime {
        Some(_) => Workspace::Persistent(JobTag::random()),
        None => Workspace::Scratch,
    };
    let revision = spec.revision.clone();
    let name = spec.repo.as_deref().filter(|_| spec.repo_url().is_none());
    let Some(name) = name else {
        if spec.worktree {
            return Err(invalid(
                "a worktree needs a `repo` that is one of the machine's checkouts",
            ));
        }
        let revision = revision.unwrap_or_else(|| "HEAD".into());
        let source =
            spec.repo_url().map(|url| Source { origin: Origin::Url(url.into()), revision });
        return Ok((own_folder, source));
    };
    let repo = repos::resolve(context, name).await.map_err(|fault| match fault.code {
        ErrorCode::NotFound => fault.with("hint", REPO_HINT),
        _ => fault,
    })?;
    if spec.worktree {
        let purpose =
            label(spec).trim_start_matches(spec.runtime.as_deref().unwrap_or_default()).into();
        let (config, folders) = (&context.config, &context.folders);
        let worktree = worktrees::plan(config, folders, repo, revision.as_deref(), id, purpose);
        return Ok((Workspace::Worktree(worktree.await?.into()), None));
    }
    Ok(match revision {
        Some(revision) => {
            (own_folder, Some(Source { origin: Origin::Checkout(repo.path), revision }))
        }
        None => (Workspace::Checkout(repo.path), None),
    })
}

pub const REPO_HINT: &str =
    "`ac-agent repos` on the machine lists and registers them, and policy.repos can hide some";
