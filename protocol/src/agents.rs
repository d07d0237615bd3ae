//! Named agents: a console's saved settings for a runtime, with skills and a memory on each machine.

use std::{collections::BTreeMap, num::NonZeroU32};

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Id, is_default};

/// The verb that lists the skills in a machine's repositories. It gives an [`Inventory`].
pub const LIST_SKILLS: &str = "skills.list";

/// The verb that replaces every agent's skills on a machine. It takes [`Bindings`].
pub const BIND_SKILLS: &str = "skills.bind";

/// A named agent, as a machine knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct NamedAgent {
    /// Its name, which says whose memory a job gets.
    pub name: Id,
    /// All the skills that are bound to it.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub skills: Vec<SkillRef>,
}

/// The variables and limits that a named agent's job runs under. The limits count that agent's jobs
/// on one machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentSettings {
    /// Environment variables that hold no secret. The machine's policy must allow each name.
    #[serde(skip_serializing_if = "is_default")]
    pub variables: BTreeMap<String, String>,
    /// How many jobs may run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running: Option<NonZeroU32>,
    /// How many more may wait. Any further job is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_queued: Option<u32>,
    /// How many of the running jobs may come from schedules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_scheduled: Option<NonZeroU32>,
    /// What the jobs may cost in a day (UTC), in millionths of a US dollar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daily_micro_usd: Option<u64>,
}

impl AgentSettings {
    /// Whether it sets nothing.
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

/// Names a skill without a path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct SkillRef {
    /// The repository that has it.
    pub repo: String,
    /// The name of its folder in `.agents/skills`.
    pub name: String,
}

/// A console's whole set of bindings. An agent that is left out has no skills.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Bindings {
    /// Every named agent.
    pub agents: Vec<NamedAgent>,
}

/// The skills that a machine has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Inventory {
    /// Sorted by repository and name.
    pub skills: Vec<Skill>,
    /// There are more than the machine lists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
}

/// One entry of an [`Inventory`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Skill {
    /// Which it is.
    #[serde(flatten)]
    pub id: SkillRef,
    /// From its front matter.
    pub description: String,
    /// Why it cannot be used.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}
