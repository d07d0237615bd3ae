//! `jobs.start`: from what a caller asks for to a plan, with every name resolved.

use std::time::Duration;

use ac_protocol::{
    Fault, Id,
    job::{self, JobAnswer, JobSpec, Permission},
};
use futures_util::FutureExt;

use super::{
    Context, Need, Replay, Restraints, Verb,
    coding::assign,
    invalid, parse,
    plans::{check_workspace, label, lowered, place},
};
use crate::{
    config::{BUILT_IN_RUNTIMES, EXEC_COMMAND, exec_capability},
    jobs::Admission,
    journal::{Plan, Work},
};

const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn verbs() -> Vec<Verb> {
    let offered =
        BUILT_IN_RUNTIMES.map(exec_capability).into_iter().chain([EXEC_COMMAND.into()]).collect();
    let need = Need::ByInput { offered, choose: |body, context| capability(body, context).boxed() };
    vec![Verb::new(job::START, need, Replay::Job, start).destructive()
        .with_features(JobSpec::FEATURES)
        // A named agent's job reads and writes its memory, and a plugin sees the jobs in its name.
        .with_console_only_fields(&["agent"])
        .about("Starts a command or a [coding runtime](runtimes.md) as a job, which takes the request's id.")]
}

/// Refuses an input that `jobs.start` would not read whole.
pub fn check_job(body: &[u8]) -> Result<(), Fault> {
    verbs().iter().try_for_each(|verb| verb.input.check(body).map(drop))?;
    let spec: JobSpec = parse(body)?;
    if spec.command.is_empty() { Ok(()) } else { check_command(&spec) }
}

async fn capability(body: &[u8], context: &Context) -> Result<String, Fault> {
    let spec: JobSpec = parse(body)?;
    match (&spec.command[..], &spec.runtime, &spec.continues) {
        ([_, ..], None, None) => Ok(EXEC_COMMAND.into()),
        ([], _, Some(earlier)) => super::coding::capability_of(context, earlier).await,
        ([], Some(runtime), None) => super::coding::capability_to_run(context, runtime),
        _ => Err(invalid("give either `command`, with the program first, or `runtime`")),
    }
}

async fn start(context: Context, mut spec: JobSpec) -> Result<JobAnswer, Fault> {
    let claim = context.claim.clone().ok_or_else(|| invalid("only a console starts jobs"))?;
    let timeout = spec.timeout_ms.map(Duration::from_millis);
    if timeout.is_some_and(|timeout| timeout.is_zero() || timeout > MAX_TIMEOUT) {
        return Err(invalid("a timeout must be between 1 ms and 365 days"));
    }
    let mut plan = match &spec.command[..] {
        [] => assign::plan(&context, &mut spec, &claim.key.id).await?,
        _ => plan_command(&context, &spec, &claim.key.id).await?,
    };
    plan.timeout = context.config.policy.lower_timeout(timeout.unwrap_or(plan.timeout));
    check_workspace(&context, &Restraints::of(&plan), plan.place.working_tree())?;
    let warnings = lowered(&plan, spec.permission, timeout);
    let admission = Admission { claim, label: label(&spec), repo: spec.repo, plan, warnings };
    Ok(JobAnswer::new(context.jobs.admit(admission).await?.job()))
}

fn check_command(spec: &JobSpec) -> Result<(), Fault> {
    // A caller would count on a budget or a denial that nothing enforces.
    let for_runtimes = [
        ("prompt", spec.prompt.is_some()),
        ("systemPrompt", spec.system_prompt.is_some()),
        ("model", spec.model.is_some()),
        ("effort", spec.effort.is_some()),
        ("report", spec.report.is_some()),
        ("agent", spec.agent.is_some()),
        ("approvals", spec.approvals.is_some()),
        ("budget", spec.budget != Default::default()),
        ("retries", spec.retries > 0),
        ("session", spec.session.is_some()),
    ];
    if let Some((field, _)) = for_runtimes.iter().find(|(_, is_given)| *is_given) {
        return Err(invalid(format!("`{field}` is for a runtime, not a command")));
    }
    Ok(())
}

async fn plan_command(context: &Context, spec: &JobSpec, id: &Id) -> Result<Plan, Fault> {
    let asked = spec.permission.unwrap_or(Permission::FullAccess);
    let Restraints { permission, confinement, hidden } =
        context.restraints(&Work::Command, asked).await?;
    if spec.command.iter().any(|word| word.contains('\0')) {
        return Err(invalid("a command cannot hold a NUL character"));
    }

    check_command(spec)?;
    Ok(Plan {
        work: Work::Command,
        command: spec.command.clone(),
        input: None,
        place: place(context, spec, id).await?,
        timeout: context.config.jobs.default_timeout,
        permission,
        confinement,
        hidden,
        merges_output: spec.merge_output,
    })
}
