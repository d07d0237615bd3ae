//! Named agents, and the skills that are bound to them.

use ac_protocol::{
    Id,
    agents::{Inventory, NamedAgent, SkillRef},
    job::{JobSpec, Permission},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much of a machine's inventory is shown, whatever it sends.
const MAX_LISTED_SKILLS: usize = 1000;
const MAX_LISTED_CHARS: usize = 300;

/// Settings for a coding job, saved under a name.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    /// In lower case.
    pub name: Id,
    pub runtime: String,
    pub model: Option<String>,
    pub system_prompt: Option<String>,
    pub permission: Option<Permission>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewAgent {
    pub name: Id,
    pub runtime: String,
    pub model: Option<String>,
    pub system_prompt: Option<String>,
    pub permission: Option<Permission>,
    /// Replace an agent of this name, and keep its skills.
    #[serde(default)]
    pub replace: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AgentView {
    #[serde(flatten)]
    pub agent: Agent,
    /// The machines on which it has skills, by name.
    pub machines: Vec<SkillsOnMachine>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SkillsOnMachine {
    pub machine_name: String,
    pub skills: Vec<SkillRef>,
}

/// Binds and unbinds an agent's skills, each written `REPO/SKILL`. Removals are applied first.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BindingChange {
    pub agent: Id,
    #[serde(default)]
    pub add: Vec<String>,
    #[serde(default)]
    pub remove: Vec<String>,
}

/// What is bound on one machine.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct MachineBindings {
    /// The agents that have skills on the machine.
    pub agents: Vec<NamedAgent>,
    /// The machine has accepted the current bindings. If not, each job still brings its agent's
    /// skills.
    pub delivered: bool,
    /// Why the machine refuses the bindings.
    pub refusal: Option<String>,
}

impl Agent {
    /// Fills in a job's settings from this agent's. The job's own settings take precedence.
    pub fn apply(&self, mut spec: JobSpec, skills: Vec<SkillRef>) -> JobSpec {
        // A model's name means nothing to another runtime.
        if *spec.runtime.get_or_insert_with(|| self.runtime.clone()) == self.runtime {
            spec.model = spec.model.or_else(|| self.model.clone());
        }
        spec.system_prompt = spec.system_prompt.or_else(|| self.system_prompt.clone());
        spec.permission = spec.permission.or(self.permission);
        spec.agent.insert(NamedAgent::new(self.name.clone())).skills = skills;
        spec
    }
}

impl MachineBindings {
    pub fn skills_of(&self, agent: &Id) -> &[SkillRef] {
        self.agents.iter().find(|it| it.name == *agent).map_or(&[], |it| &it.skills)
    }
}

/// Formats a skill as `REPO/SKILL`.
pub fn skill_path(skill: &SkillRef) -> String {
    format!("{}/{}", skill.repo, skill.name)
}

/// Truncates a machine's list of skills to what can be shown.
pub fn truncate_inventory(mut inventory: Inventory) -> Inventory {
    inventory.truncated |= inventory.skills.len() > MAX_LISTED_SKILLS;
    inventory.skills.truncate(MAX_LISTED_SKILLS);
    for skill in &mut inventory.skills {
        let texts = [&mut skill.id.repo, &mut skill.id.name, &mut skill.description];
        for text in texts.into_iter().chain(&mut skill.problem) {
            if let Some((end, _)) = text.char_indices().nth(MAX_LISTED_CHARS) {
                text.replace_range(end.., "…");
            }
        }
    }
    inventory
}
