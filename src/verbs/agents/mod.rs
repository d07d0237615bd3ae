//! Named agents: their homes, skills and memory. `docs/skills-and-memory.md` is the manual.

mod bind;
mod home;
mod hooks;
mod launch;
pub mod memory;
mod order;
mod projection;
mod skills;

pub use home::Home;
pub use launch::outfitter;
pub(super) use order::Order;

use ac_protocol::agents::{BIND_SKILLS, LIST_SKILLS};
use ac_verb::Role;

use super::{Need, Replay, Verb, repos};

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new(LIST_SKILLS, Need::Capability(repos::READ.into()), Replay::Safe, skills::list)
            .for_role(Role::Viewer)
            .about(
                "Lists the [skills](skills-and-memory.md) in the repositories' `.agents/skills`.",
            ),
        Verb::new(BIND_SKILLS, Need::Console, Replay::Safe, bind::bind)
            .changing()
            .with_console_only_fields(&["agents"])
            .about("Replaces the skills of all the console's named agents."),
    ]
}
