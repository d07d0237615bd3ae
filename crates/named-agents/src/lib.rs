//! Named agents: saved coding profiles, each with its own folder, skills and memory.
//!
//! A coding job can run as a named agent. [`NamedAgents`] then adds the skills and the memory to
//! the job at its launch. `docs/skills-and-memory.md` is the manual. The only background task sends
//! a finished job's answer to the [`MemoryServices`].

mod agent_dir;
mod extras;
mod hooks;
mod launch;
pub mod memory;
mod skill_dirs;
mod skill_set;
pub mod skills;

pub use agent_dir::{AgentDir, MAX_AGENT_DIRS};
pub use extras::{AgentJob, LaunchExtras};
pub use hooks::{MemoryAnswers, MemoryServices};
pub use launch::NamedAgents;
pub use skill_dirs::SkillDirs;
pub use skill_set::{LeftOut, SkillSources, find_skills, resolve};
