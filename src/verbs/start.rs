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
    plans::{check_workspace, label, place},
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
    vec![Verb::new(job::START, need, Replay::Job, start).destructive().about(
        "Starts a command or a [coding runtime](runtimes.md) as a job, which takes the request's id.",
    )]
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
    let admission = Admission { claim, label: label(&spec), repo: spec.repo, plan };
    Ok(JobAnswer::new(context.jobs.admit(admission).await?.job()))
}

async fn plan_command(context: &Context, spec: &JobSpec, id: &Id) -> Result<Plan, Fault> {
    let asked = spec.permission.unwrap_or(Permission::FullAccess);
    let Restraints { permission, confinement, hidden } =
        context.restraints(&Work::Command, asked).await?;
    if spec.command.iter().any(|word| word.contains('\0')) {
        return Err(invalid("a command cannot hold a NUL character"));
    }
    if spec.agent.is_some() {
        return Err(invalid("`agent` is for a runtime, not a command"));
    }
    // A caller would count on a budget or a denial that nothing enforces.
    if spec.budget != Default::default()
        || spec.approvals.is_some()
        || spec.retries > 0
        || spec.session.is_some()
    {
        let message =
            "`approvals`, `budget`, `retries` and `session` are for a runtime, not a command";
        return Err(invalid(message));
    }
    Ok(Plan {
        work: Work::Command,
        command: spec.command.clone(),
        input: None,
        place: place(context, spec, id).await?,
        timeout: context.config.jobs.default_timeout,
        permission,
        confinement,
        hidden,
    })
}
