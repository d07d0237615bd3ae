//! `skills.*`: listing the skills in repositories, and giving named agents theirs.

use std::collections::HashSet;

use ac_catalog::Role;
use ac_journal::Principal;
use ac_named_agents::{
    AgentDir, LeftOut, MAX_AGENT_DIRS, SkillDirs, SkillSources, find_skills,
    skills::{Found, inventory},
};
use ac_os::blocking;
use ac_protocol::{
    ErrorCode, Fault, Id,
    agents::{BIND_SKILLS, Bindings, Inventory, LIST_SKILLS},
};
use ac_sandbox::PathPolicy;
use ac_verb::{Idempotency, NoInput, Requirement, invalid, repos};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Context, Verb};

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new(
            LIST_SKILLS,
            Requirement::Capability(repos::READ.into()),
            Idempotency::Safe,
            list,
        )
        .for_role(Role::Viewer)
        .about("Lists the [skills](skills-and-memory.md) in the repositories' `.agents/skills`."),
        Verb::new(BIND_SKILLS, Requirement::Console, Idempotency::Safe, bind)
            .changing()
            .with_console_only_fields(&["agents"])
            .about("Replaces the skills of all the console's named agents."),
    ]
}

#[derive(Serialize, JsonSchema)]
pub struct Bound {
    /// Each agent that was named.
    agents: Vec<Agent>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Agent {
    name: Id,
    /// The names of the skills that it now has.
    linked: Vec<String>,
    /// Those that it lacks, and why.
    left_out: Vec<LeftOut>,
}

pub async fn list(context: Context, _: NoInput) -> Result<Inventory, Fault> {
    let config = context.config.clone();
    let folders = context.folders.clone();
    let repos = repos::catalog(&context).await?.repos;
    Ok(blocking(move || inventory(&repos, &PathPolicy::new(&config, &folders))).await)
}

pub async fn bind(context: Context, bindings: Bindings) -> Result<Bound, Fault> {
    let mut names = HashSet::new();
    if !bindings.agents.iter().all(|agent| names.insert(agent.name.clone())) {
        return Err(invalid("an agent is named twice"));
    } else if bindings.agents.iter().filter(|it| !it.skills.is_empty()).count() > MAX_AGENT_DIRS {
        return Err(invalid(format!("at most {MAX_AGENT_DIRS} agents can have skills")));
    }
    let catalog = repos::catalog(&context).await?;
    let specs = bindings.agents.into_iter().map(|agent| ac_named_agents::resolve(agent, &catalog));
    let specs = specs.collect::<Result<Vec<_>, _>>()?;
    let pairing = context.scope.pairing.clone().unwrap_or_else(Principal::local);
    blocking(move || {
        let now = SkillSources::new(&context.config, &context.folders);
        // One home's failure must not leave the others as they were.
        let mut agents = Vec::new();
        let mut results = Vec::new();
        for home in AgentDir::all_of(&context.folders.state, &pairing) {
            results.extend((!names.contains(&home.name)).then(|| project(&home, &[])));
        }
        for spec in specs {
            let (found, left_out) = find_skills(&spec, &now);
            let name = spec.agent.name;
            results.push(project(&AgentDir::of(&context.folders.state, &pairing, &name), &found));
            let linked = found.into_iter().map(|skill| skill.name).collect();
            agents.push(Agent { name, linked, left_out });
        }
        results.into_iter().collect::<Result<(), _>>().map(|()| Bound { agents })
    })
    .await
}

fn project(home: &AgentDir, skills: &[Found]) -> Result<(), Fault> {
    if skills.is_empty() && !home.exists() {
        return Ok(());
    }
    home.create()?;
    SkillDirs::open(home).and_then(|it| it.switch(skills)).map_err(|error| {
        let message = format!("{} keeps its earlier skills: {}", home.name, error.kind());
        Fault::new(ErrorCode::Failed, message)
    })
}
