//! What the verbs that start jobs have in common.

use std::{path::Path, time::Duration};

use ac_catalog::InputSchema;
use ac_config::{Confinement, masking};
use ac_journal::Plan;
use ac_protocol::{
    Fault,
    job::{JobSpec, Permission},
};
use ac_sandbox::PathPolicy;

use crate::{Context, JobPolicy, declaration::input_schema, invalid, parse};

/// A job that a verb has planned, and that has yet to be admitted.
#[derive(Debug)]
pub struct NewJob {
    pub plan: Plan,
    pub label: String,
    pub repo: Option<String>,
    /// What the job gets less of than its caller asked for.
    pub warnings: Vec<String>,
}

/// Refuses an input that `jobs.start` would not read whole, or that cannot run with nobody there.
pub fn check_job_spec(body: &[u8]) -> Result<(), Fault> {
    InputSchema::new(input_schema::<JobSpec>).check(body)?;
    let spec: JobSpec = parse(body)?;
    spec.limits.check().map_err(invalid)?;
    spec.check_inputs()?;
    if spec.has_channel() {
        return Err(invalid("a job that starts by itself cannot have `stdin` or a `terminal`"));
    }
    if spec.command.is_empty() { Ok(()) } else { check_command(&spec) }
}

/// Refuses the settings that only a coding runtime has.
pub fn check_command(spec: &JobSpec) -> Result<(), Fault> {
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
        ("session", spec.session.is_some()),
        ("sessionKey", spec.session_key.is_some()),
        ("agentSettings", spec.agent_settings.is_some()),
        ("continueAfterLimit", spec.continue_after_limit.is_some_and(|times| times > 0)),
    ];
    if let Some((field, _)) = for_runtimes.iter().find(|(_, is_given)| *is_given) {
        return Err(invalid(format!("`{field}` is for a runtime, not a command")));
    }
    Ok(())
}

/// Refuses a checkout that the sandbox could not make writable, without waiting for the launch.
pub fn check_workspace(
    context: &Context,
    JobPolicy { permission, confinement, hidden }: &JobPolicy,
    checkout: Option<&Path>,
) -> Result<(), Fault> {
    if (*confinement, *permission) == (Confinement::Sandbox, Permission::WorkspaceWrite)
        && checkout.is_some()
    {
        PathPolicy::new(&context.config, &context.folders).hiding(hidden).writable(checkout)?;
    }
    Ok(())
}

/// Says what a job gets less of than its caller asked for.
pub fn lowered(
    plan: &Plan,
    permission: Option<Permission>,
    timeout: Option<Duration>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(asked) = permission.filter(|&asked| asked > plan.permission) {
        warnings.push(format!(
            "the job has {} and not {asked}, which is more than this machine allows it",
            plan.permission
        ));
    }
    if let Some(asked) = timeout.filter(|&asked| asked > plan.timeout) {
        let [given, asked] = [plan.timeout, asked].map(humantime::format_duration);
        warnings.push(format!(
            "the job's timeout is {given} and not {asked}, which is more than this machine allows"
        ));
    }
    warnings
}

/// Makes a job's label. It is masked before it is cut short, or half a secret would show.
pub fn label(spec: &JobSpec) -> String {
    let secrets = masking::current();
    let mut masked = spec.clone();
    for word in masked.command.iter_mut().chain(&mut masked.prompt) {
        *word = secrets.mask_text(word);
    }
    masked.label()
}

/// Makes the label of a line of shell, which is shown as it was written, as a prompt is.
pub fn script_label(script: String) -> String {
    let mut spec = JobSpec::default();
    spec.prompt = Some(script);
    label(&spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_shows_where_each_argument_ends() {
        for (command, expected) in [
            (&["make", "-j4", "CC=gcc", "src/é.o"][..], "make -j4 CC=gcc src/é.o"),
            (&["sh", "-c", "echo $i; ls"], "sh -c 'echo $i; ls'"),
            (&["echo", "", "it's", "*", "a\nb"], r"echo '' 'it'\''s' '*' 'a b'"),
            (&["login", "--key=***"], "login --key=***"),
        ] {
            let mut spec = JobSpec::default();
            spec.command = command.iter().map(ToString::to_string).collect();
            assert_eq!(label(&spec), expected);
        }
        assert_eq!(script_label("echo 'a b' | wc".into()), "echo 'a b' | wc");
    }
}
