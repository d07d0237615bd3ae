//! Resolves the skills that a named agent is bound to, in the repositories that its caller may use.

use std::collections::{BTreeMap, BTreeSet};

use ac_config::{Config, Folders};
use ac_git::Catalog;
use ac_journal::AgentSpec;
use ac_protocol::{
    ErrorCode, Fault,
    agents::{NamedAgent, SkillRef},
};
use ac_sandbox::PathPolicy;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    skills,
    skills::{Found, SkillError},
};

const MAX_SKILLS: usize = 100;
/// No file system has a longer name.
const MAX_NAME_BYTES: usize = 255;

/// The repositories and paths that the policy currently allows.
pub struct SkillSources {
    catalog: Catalog,
    path_policy: PathPolicy,
}

#[derive(Serialize, JsonSchema)]
pub struct LeftOut {
    #[serde(flatten)]
    pub skill: SkillRef,
    pub problem: String,
}

/// Finds the checkouts of an agent's skills, among those that its caller may use.
pub fn resolve(agent: NamedAgent, catalog: &Catalog) -> Result<AgentSpec, Fault> {
    let is_long = |it: &SkillRef| it.repo.len().max(it.name.len()) > MAX_NAME_BYTES;
    if agent.skills.len() > MAX_SKILLS || agent.skills.iter().any(is_long) {
        return Err(Fault::new(
            ErrorCode::Invalid,
            format!(
                "an agent has at most {MAX_SKILLS} skills, with names of at most {MAX_NAME_BYTES} bytes"
            ),
        ));
    }
    let is_used = |repo: &&ac_git::Repo| agent.skills.iter().any(|skill| skill.repo == repo.name);
    let used = catalog.repos.iter().filter(is_used);
    let checkouts = used.map(|repo| (repo.name.clone(), repo.path.clone())).collect();
    Ok(AgentSpec { format: AgentSpec::FORMAT, agent, checkouts })
}

/// Returns the skills that can be used now, and those that cannot. If two have the same name, the
/// one whose repository sorts first wins.
pub fn find_skills(spec: &AgentSpec, sources: &SkillSources) -> (Vec<Found>, Vec<LeftOut>) {
    let mut found = Vec::new();
    let mut left_out = Vec::new();
    let mut taken = BTreeMap::<String, &String>::new();
    for skill in spec.agent.skills.iter().collect::<BTreeSet<_>>() {
        // They become folders, on a file system that may ignore case.
        let folded = skill.name.to_lowercase();
        match (find(spec, skill, sources), taken.get(&folded)) {
            (Ok(usable), None) => {
                taken.insert(folded, &skill.repo);
                found.push(usable);
            }
            (Ok(_), Some(&repo)) => left_out.push((skill, SkillError::Shared(repo.clone()))),
            (Err(problem), _) => left_out.push((skill, problem)),
        }
    }
    let explain = |(skill, problem): (&SkillRef, SkillError)| LeftOut {
        skill: skill.clone(),
        problem: problem.to_string(),
    };
    (found, left_out.into_iter().map(explain).collect())
}

fn find(spec: &AgentSpec, skill: &SkillRef, sources: &SkillSources) -> Result<Found, SkillError> {
    let checkout = spec.checkouts.get(&skill.repo).filter(|&path| {
        sources.catalog.repos.iter().any(|repo| repo.name == skill.repo && repo.path == *path)
    });
    skills::find(checkout.ok_or(SkillError::NoRepo)?, &skill.name, &sources.path_policy)
}

impl SkillSources {
    pub fn new(config: &Config, folders: &Folders) -> Self {
        Self { catalog: Catalog::scan(config), path_policy: PathPolicy::new(config, folders) }
    }
}
