//! Named agents: a console's saved settings for a runtime, with skills and a memory on each machine.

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
