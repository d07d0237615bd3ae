//! The plan of a coding job, new or continued, and the place of a command in a conversation.

use std::sync::Arc;

use ac_config::Confinement;
use ac_journal::{AfterLimit, CodingSpec, JobOptions, JobRecord, Plan};
use ac_protocol::{
    Fault, Id,
    coding::{Approvals, Report},
    job::{Job, JobSpec, Permission},
};
use ac_runtimes::Runtime;
use ac_verb::{JobPolicy, invalid};

use super::{check_ended, check_worktree_is_there, find_with_repo};
use crate::{Context, parameters, start};

const MAX_RETRIES: u8 = 2;
const MAX_NAME_BYTES: usize = 128;
const MAX_KEY_BYTES: usize = 256;

/// Plans a coding job. For a continuation, `spec` is filled in from the earlier job.
pub async fn for_runtime(context: &Context, spec: &mut JobSpec, id: &Id) -> Result<Plan, Fault> {
    let config = &context.config;
    check(spec)?;
    config.policy.check_prompt(
        &[&spec.system_prompt, &spec.prompt].map(|it| it.as_deref().unwrap_or_default()).concat(),
    )?;
    let mut is_unchecked = spec.session.is_some();
    let earlier = match spec.continues.clone() {
        Some(earlier) => {
            let (job, plan) = find_with_repo(context, &earlier).await?;
            inherit(spec, &job.job(), &plan)?;
            check_ended(&job)?;
            let never_opened = job.job().conversation.is_none_or(|it| it.session.is_none());
            is_unchecked = never_opened && plan.coding().is_some_and(|it| it.is_unchecked);
            // A job that never started has not made its worktree yet.
            if job.job().started_at.is_some() {
                check_worktree_is_there(&plan)?;
            }
            Some(plan)
        }
        None => None,
    };
    let runtime = Runtime::find(config, spec.runtime.as_deref().unwrap_or_default())?;
    // A daily budget becomes the job's own at its launch.
    let mut budget = spec.budget;
    budget.micro_usd =
        budget.micro_usd.or(spec.agent_settings.as_ref().and_then(|it| it.daily_micro_usd));
    runtime.check_budget(budget, spec.model.as_deref(), &config.scans.models)?;
    let agent = match spec.agent.clone() {
        Some(agent) => {
            Some(ac_named_agents::resolve(agent, &ac_verb::repos::catalog(context).await?)?)
        }
        None => None,
    };
    let mut coding = CodingSpec {
        runtime: runtime.name,
        system_prompt: spec.system_prompt.clone().unwrap_or_default(),
        model: spec.model.clone(),
        effort: spec.effort.clone(),
        approvals: Approvals::Ask,
        report: spec.report.clone(),
        continues: spec.continues.clone(),
        session: spec.session.clone(),
        is_unchecked,
        has_instructions: false,
        retries: spec.retries,
        budget: spec.budget,
        agent,
        agent_settings: spec.agent_settings.clone().unwrap_or_default(),
        session_key: spec.session_key.clone(),
        after_limit: spec
            .continue_after_limit
            .filter(|&times| times > 0)
            .map(|allowed| AfterLimit { allowed, used: 0 }),
    };
    if coding.agent.is_none() && !coding.agent_settings.is_empty() {
        return Err(invalid("`agentSettings` go with an `agent`"));
    }
    config.policy.check_variables(&coding.agent_settings.variables)?;
    // A worktree is asked for in order to be written in, and is nobody else's.
    let usual = if spec.worktree { Permission::WorkspaceWrite } else { Permission::ReadOnly };
    let asked = spec.permission.unwrap_or(usual);
    let JobPolicy { permission, confinement, hidden } =
        context.job_policy(&JobOptions::coding(coding.clone()), asked).await?;
    let before = earlier.as_ref().and_then(|it| Some((it.coding()?.approvals, it.confinement)));
    coding.approvals = spec.approvals.unwrap_or(usual_approvals(before, confinement));
    coding.has_instructions = earlier.as_ref().is_some_and(|plan| {
        plan.permission == permission
            && plan.coding().is_some_and(|it| it.system_prompt == coding.system_prompt)
    });
    let continued = earlier.as_ref().zip(spec.continues.as_ref());
    let part_of = continued.and_then(|(plan, job)| plan.conversation(job)).cloned();
    let ((workspace, source), timeout) = match earlier {
        Some(plan) => ((plan.workspace.clone(), plan.parameters.source.clone()), plan.timeout),
        None => (start::workspace(context, spec, id).await?, config.jobs.default_timeout),
    };
    let options = JobOptions::coding(coding);
    Ok(Plan {
        options,
        command: runtime.command,
        input: spec.prompt.clone(),
        workspace,
        timeout,
        permission,
        confinement,
        hidden,
        merges_output: false,
        limits: spec.limits,
        part_of,
        parameters: parameters::of(spec, source)?,
    })
}

/// Finds a plan, and the id of the conversation that has this job if there is one, for a command that
/// is to run in its folder. `spec` gets that job's repository.
pub async fn folder_of(
    context: &Context,
    spec: &mut JobSpec,
    member: &Id,
) -> Result<(Arc<Plan>, Option<Id>), Fault> {
    // Retention may have deleted the first job, by which a console names the conversation.
    let (scope, first) = (context.scope.clone(), member.clone());
    let jobs = context.journal.read(move |db| db.jobs_of_conversation(&scope, &first)).await?;
    let knows_folder = |it: &&JobRecord| it.plan.as_ref().and_then(Plan::retained).is_some();
    let member = jobs.iter().find(knows_folder).map_or(member, |it| &it.job.id);
    let (job, plan) = find_with_repo(context, member).await?;
    let job = job.job();
    let conversation = plan.conversation(member).cloned();
    if spec.worktree || spec.revision.is_some() || spec.repo.is_some() && spec.repo != job.repo {
        return Err(invalid("a command in another job's folder keeps its repository and worktree"));
    }
    if job.started_at.is_some() {
        check_worktree_is_there(&plan)?;
    }
    spec.repo = job.repo;
    Ok((plan, conversation))
}

/// The approvals of a job that asks for none. A turn keeps those of the turn `before`, except that
/// leaving the sandbox ends an `auto`, which is the default only there.
fn usual_approvals(before: Option<(Approvals, Confinement)>, now: Confinement) -> Approvals {
    match before {
        Some((Approvals::Auto, Confinement::Sandbox)) | None => match now {
            Confinement::Sandbox => Approvals::Auto,
            _ => Approvals::Ask,
        },
        Some((approvals, _)) => approvals,
    }
}

fn check(spec: &JobSpec) -> Result<(), Fault> {
    // These are the only words of a caller's that become arguments.
    let is_name = |name: &Option<String>, marks: &str| {
        name.iter().all(|name| {
            name.len() <= MAX_NAME_BYTES
                && name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        })
    };
    let refusal = if spec.prompt.as_deref().is_none_or(|prompt| prompt.trim().is_empty()) {
        "a runtime needs a `prompt` that is not empty"
    } else if !is_name(&spec.model, "._-:/@[]") {
        "a `model` has at most 128 letters, digits and any of ._-:/@[]"
    } else if !is_name(&spec.effort, "_-") {
        "an `effort` is a word, such as low or high"
    } else if !is_name(&spec.session, "._-:") {
        "a `session` is one of the ids that sessions.list gives"
    } else if spec.session.is_some()
        && (spec.repo.is_none() || spec.worktree || spec.continues.is_some())
    {
        "a `session` needs its `repo`, and goes with neither `worktree` nor `continues`"
    } else if spec.session.is_some() && (spec.revision.is_some() || spec.repo_url().is_some()) {
        "a `session` is in the owner's checkout, and not in a clean one"
    } else if spec.session_key.as_ref().is_some_and(|key| {
        key.trim().is_empty() || key.len() > MAX_KEY_BYTES || key.contains(char::is_control)
    }) {
        "a `sessionKey` is one line of 1 to 256 bytes"
    } else if spec.session_key.is_some() && (spec.session.is_some() || spec.continues.is_some()) {
        "a `sessionKey` goes with neither `session` nor `continues`"
    } else if spec.in_folder_of.is_some() {
        "`inFolderOf` is for a command; a runtime takes `continues`"
    } else if spec.continue_after_limit > Some(JobSpec::MAX_CONTINUES_AFTER_LIMIT) {
        "`continueAfterLimit` may be at most 10"
    } else if spec.merge_output {
        "`mergeOutput` is for a command, not a runtime"
    } else if spec.retries > MAX_RETRIES {
        "`retries` may be at most 2"
    } else if !spec.report.iter().flatten().all(|kind| Report::OPTIONAL_KINDS.contains(&&**kind)) {
        return Err(invalid(format!(
            "`report` chooses among {}",
            Report::OPTIONAL_KINDS.join(", ")
        )));
    } else {
        return Ok(());
    };
    Err(invalid(refusal))
}

fn inherit(spec: &mut JobSpec, job: &Job, plan: &Plan) -> Result<(), Fault> {
    let earlier = plan.coding().ok_or_else(|| invalid("only a coding job can be continued"))?;
    if *spec.runtime.get_or_insert_with(|| earlier.runtime.clone()) != earlier.runtime
        || spec.repo.is_some() && spec.repo != job.repo
        || spec.worktree && job.worktree.is_none()
    {
        return Err(invalid(
            "a continuation keeps the runtime, repository and worktree of its job",
        ));
    }
    // A higher one passes the same checks as a new job's would.
    spec.permission.get_or_insert(plan.permission);
    let agent = earlier.agent.as_ref().map(|spec| spec.agent.clone());
    spec.agent = spec.agent.take().or(agent.clone());
    // Its session has one agent's memory in it.
    if spec.agent.as_ref().map(|it| &it.name) != agent.as_ref().map(|it| &it.name) {
        return Err(invalid("a continuation keeps the agent of its job"));
    }
    spec.agent_settings.get_or_insert_with(|| earlier.agent_settings.clone());
    spec.session_key.clone_from(&earlier.session_key);
    spec.continue_after_limit =
        spec.continue_after_limit.or(earlier.after_limit.map(|it| it.allowed));
    spec.repo.clone_from(&job.repo);
    spec.session =
        job.conversation.as_ref().and_then(|it| it.session.clone()).or(earlier.session.clone());
    spec.system_prompt.get_or_insert_with(|| earlier.system_prompt.clone());
    spec.model = spec.model.take().or(earlier.model.clone());
    spec.effort = spec.effort.take().or(earlier.effort.clone());
    spec.report = spec.report.take().or(earlier.report.clone());
    spec.limits = spec.limits.or(plan.limits);
    spec.budget.tokens = spec.budget.tokens.or(earlier.budget.tokens);
    spec.budget.micro_usd = spec.budget.micro_usd.or(earlier.budget.micro_usd);
    spec.budget.tool_calls = spec.budget.tool_calls.or(earlier.budget.tool_calls);
    if spec.retries == 0 {
        spec.retries = earlier.retries;
    }
    parameters::inherit(spec, &plan.parameters)
}

#[cfg(test)]
mod tests {
    use super::{
        Approvals::{Ask, Auto, Deny},
        Confinement::{Off, Sandbox},
        usual_approvals,
    };

    #[test]
    fn a_turn_that_leaves_the_sandbox_asks_as_a_new_job_would() {
        for (before, now, expected) in [
            (None, Sandbox, Auto),
            (None, Off, Ask),
            (Some((Auto, Sandbox)), Sandbox, Auto),
            (Some((Auto, Sandbox)), Off, Ask),
            (Some((Deny, Sandbox)), Off, Deny),
            (Some((Auto, Off)), Off, Auto),
            (Some((Ask, Off)), Sandbox, Ask),
        ] {
            assert_eq!(usual_approvals(before, now), expected, "{before:?} {now:?}");
        }
    }
}
