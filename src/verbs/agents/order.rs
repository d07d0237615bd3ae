//! A named agent as a caller asked for it, with the repositories that this caller may reach.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use ac_protocol::{
    ErrorCode, Fault,
    agents::{NamedAgent, SkillRef},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::skills::{self, Found, Problem};
use crate::{
    config::{Config, Folders, Format, describe},
    git::Catalog,
    sandbox::Boundary,
    verbs::{Context, invalid, repos},
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const MAX_SKILLS: usize = 100;
/// No file system has a longer name.
const MAX_NAME_BYTES: usize = 255;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub agent: NamedAgent,
    checkouts: BTreeMap<String, PathBuf>,
}

/// What the policy allows just now.
pub struct Surroundings {
    catalog: Catalog,
    boundary: Boundary,
}

#[derive(Serialize, JsonSchema)]
pub struct LeftOut {
    #[serde(flatten)]
    pub skill: SkillRef,
    pub problem: String,
}

impl Order {
    pub async fn new(context: &Context, agent: NamedAgent) -> Result<Self, Fault> {
        let is_long = |it: &SkillRef| it.repo.len().max(it.name.len()) > MAX_NAME_BYTES;
        if agent.skills.len() > MAX_SKILLS || agent.skills.iter().any(is_long) {
            return Err(invalid(format!(
                "an agent has at most {MAX_SKILLS} skills, with names of at most {MAX_NAME_BYTES} bytes"
            )));
        }
        let mut checkouts = BTreeMap::new();
        for name in agent.skills.iter().map(|it| &it.repo).collect::<BTreeSet<_>>() {
            match repos::resolve(context, name).await {
                Ok(repo) => drop(checkouts.insert(repo.name, repo.path)),
                Err(fault) if fault.code == ErrorCode::NotFound => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(Self { agent, checkouts })
    }

    /// For a job's plan.
    pub fn encode(&self) -> Result<Value, Fault> {
        let value = FORMAT.encode(self).and_then(|bytes| serde_json::from_slice(&bytes));
        value.map_err(|error| unusable(&error))
    }

    pub fn decode(value: &Value) -> Result<Self, Fault> {
        FORMAT.decode(value.to_string().as_bytes()).map_err(|error| unusable(&error))
    }

    /// Of two skills with one name, that of the first repository by name stands.
    pub(super) fn find_skills(&self, now: &Surroundings) -> (Vec<Found>, Vec<LeftOut>) {
        let (mut found, mut left_out) = (Vec::new(), Vec::new());
        let mut taken = BTreeMap::<String, &String>::new();
        for skill in self.agent.skills.iter().collect::<BTreeSet<_>>() {
            // They become folders, on a file system that may ignore case.
            let folded = skill.name.to_lowercase();
            match (self.find(skill, now), taken.get(&folded)) {
                (Ok(usable), None) => {
                    taken.insert(folded, &skill.repo);
                    found.push(usable);
                }
                (Ok(_), Some(&repo)) => left_out.push((skill, Problem::Shared(repo.clone()))),
                (Err(problem), _) => left_out.push((skill, problem)),
            }
        }
        let explain = |(skill, problem): (&SkillRef, Problem)| LeftOut {
            skill: skill.clone(),
            problem: problem.to_string(),
        };
        (found, left_out.into_iter().map(explain).collect())
    }

    fn find(&self, skill: &SkillRef, now: &Surroundings) -> Result<Found, Problem> {
        let checkout = self.checkouts.get(&skill.repo).filter(|&path| {
            now.catalog.repos.iter().any(|repo| repo.name == skill.repo && repo.path == *path)
        });
        skills::find(checkout.ok_or(Problem::NoRepo)?, &skill.name, &now.boundary)
    }
}

impl Surroundings {
    pub fn new(config: &Config, folders: &Folders) -> Self {
        Self { catalog: Catalog::scan(config), boundary: Boundary::new(config, folders) }
    }
}

fn unusable(error: &(dyn std::error::Error + 'static)) -> Fault {
    let message = format!("the record of the job's agent cannot be used: {}", describe(error));
    Fault::new(ErrorCode::Internal, message)
}
