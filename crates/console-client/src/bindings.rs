//! A named agent's skills on a machine, and the job that they go into.

use ac_console_api::{AgentView, MachineBindings, skill_path};
use ac_protocol::{
    Id,
    agents::SkillRef,
    job::{JobSpec, Permission},
};
use ac_terminal::note;
use anyhow::{Result, ensure};

use crate::client::{Client, escape};

/// Adds a named agent's settings and skills to a job. The console normally does this, but a
/// signature must cover the whole job. The additions are printed, because they come from the
/// console, which a signer does not trust.
pub async fn apply(
    client: &mut Client,
    name: &Id,
    machine: &str,
    spec: JobSpec,
) -> Result<JobSpec> {
    let AgentView { agent, .. } = client.get(&format!("agents/{name}")).await?;
    ensure!(
        agent.name.as_str().eq_ignore_ascii_case(name.as_str()),
        "the console answered for another agent than {name}"
    );
    let bindings: MachineBindings = client.get(&route(machine)).await?;
    let skills = bindings.skills_of(&agent.name);
    let spec = agent.apply(spec, skills.to_vec());
    note!(
        "signing for {}: runtime {}, model {}, permission {}, skills {}",
        agent.name,
        spec.runtime.as_deref().unwrap_or_default(),
        spec.model.as_deref().unwrap_or("the default"),
        spec.permission.unwrap_or(if spec.worktree {
            Permission::WorkspaceWrite
        } else {
            Permission::ReadOnly
        }),
        paths(skills)
    );
    for (name, value) in agent.describe_settings() {
        note!("{name}: {value}");
    }
    for line in spec.system_prompt.as_deref().unwrap_or_default().lines() {
        note!("system prompt: {line}");
    }
    Ok(spec)
}

pub fn paths(skills: &[SkillRef]) -> String {
    match skills {
        [] => "none".into(),
        _ => Vec::from_iter(skills.iter().map(skill_path)).join(", "),
    }
}

pub fn route(machine: &str) -> String {
    format!("machines/{}/skills", escape(machine))
}
