//! Named agents, and the skills that are bound to them.

use std::{collections::BTreeMap, num::NonZeroU32};

use ac_protocol::{
    Id,
    agents::{AgentSettings, Inventory, NamedAgent, SkillRef},
    coding::Usage,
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
    #[serde(flatten)]
    pub settings: AgentSettings,
    /// What one job may cost, in millionths of a US dollar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_micro_usd: Option<u64>,
    /// How many times in a row a conversation goes on by itself when a provider's limit resets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continue_after_limit: Option<u8>,
}

// It repeats the fields of `AgentSettings`, since serde cannot both flatten and refuse unknown fields.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewAgent {
    pub name: Id,
    pub runtime: String,
    pub model: Option<String>,
    pub system_prompt: Option<String>,
    pub permission: Option<Permission>,
    /// Environment variables that hold no secret. A machine's policy must allow each name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// How many of its jobs may run at once on one machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running: Option<NonZeroU32>,
    /// How many more may wait there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_queued: Option<u32>,
    /// How many of the running ones may come from schedules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_scheduled: Option<NonZeroU32>,
    /// What its jobs may cost in a day (UTC), in millionths of a US dollar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daily_micro_usd: Option<u64>,
    /// What one job may cost, in the same unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_micro_usd: Option<u64>,
    /// How many times in a row a conversation goes on by itself when a provider's limit resets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continue_after_limit: Option<u8>,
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
    /// What its jobs have used today (UTC), on all machines.
    #[serde(default)]
    pub today: Usage,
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
        spec.agent_settings = Some(self.settings.clone()).filter(|it| !it.is_empty());
        spec.budget.micro_usd = spec.budget.micro_usd.or(self.job_micro_usd);
        spec.continue_after_limit = spec.continue_after_limit.or(self.continue_after_limit);
        spec
    }

    /// The permission of its jobs, for people to read.
    pub fn describe_permission(&self) -> String {
        let usual = || "read_only, or workspace_write in a worktree".into();
        self.permission.map_or_else(usual, |it| it.to_string())
    }

    /// Its variables and limits, each as a name and a value for people to read.
    pub fn describe_settings(&self) -> Vec<(&'static str, String)> {
        let AgentSettings { variables, max_running, max_queued, max_scheduled, .. } =
            &self.settings;
        let dollars = |micro: u64| format!("${}", micro as f64 / 1e6);
        let limits = [
            ("jobs at once", max_running.map(|it| it.to_string())),
            ("queued jobs", max_queued.map(|it| it.to_string())),
            ("scheduled jobs at once", max_scheduled.map(|it| it.to_string())),
            ("daily budget", self.settings.daily_micro_usd.map(dollars)),
            ("budget of a job", self.job_micro_usd.map(dollars)),
            (
                "after a limit",
                self.continue_after_limit.map(|it| format!("continues, {it} in a row")),
            ),
        ];
        let variables =
            variables.iter().map(|(name, value)| ("variable", format!("{name}={value}")));
        limits
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .chain(variables)
            .collect()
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
            *text = crate::shortened(text, MAX_LISTED_CHARS);
        }
    }
    inventory
}
