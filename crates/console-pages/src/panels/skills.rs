//! Renders the skills that a machine's repositories offer.

use ac_console_api::{Machine, skill_path, truncate_inventory};
use ac_protocol::agents::{Inventory, SkillRef};
use maud::{Markup, html};
use serde_json::json;

use crate::{
    actions::{Action, Seen},
    components::{self, badge},
};

/// The action that changes what is bound on a machine.
pub fn change(machine: &Machine) -> Action {
    Action::on(Seen::machine(machine), format!("machines/{}/skills", machine.id))
}

/// A machine's skills, of which `bound` are the agent's.
pub fn list(
    machine: &Machine,
    inventory: Inventory,
    agent: &str,
    bound: &[SkillRef],
    may_act: bool,
) -> Markup {
    let Inventory { skills, truncated, .. } = truncate_inventory(inventory);
    let is_missing = |id: &&SkillRef| !truncated && skills.iter().all(|it| it.id != **id);
    let missing: Vec<_> = bound.iter().filter(is_missing).map(skill_path).collect();
    let bind = |skill: &SkillRef| {
        change(machine)
            .body(json!({ "agent": agent, "add": [skill_path(skill)] }))
            .button("Bind", "small")
    };
    let rows = html! {
        @for skill in &skills {
            tr id={ "skill-" (hex::encode(skill_path(&skill.id))) } {
                td.main { strong { (skill_path(&skill.id)) } }
                td { (skill.description) @if let Some(problem) = &skill.problem { div.sub.bad { (problem) } } }
                td { div.actions {
                    @if bound.contains(&skill.id) { (badge("good", "bound")) }
                    @else if may_act && skill.problem.is_none() { (bind(&skill.id)) }
                } }
            }
        }
    };
    html! {
        @if skills.is_empty() { p.muted { "None has a " code { ".agents/skills/NAME/SKILL.md" } "." } }
        @else { (components::table(&["Skill", "Description", "Actions"], rows)) }
        @if truncated { p.note { "There are more than these. Bind any other by its name." } }
        @if !missing.is_empty() { p.note { "Bound, but not on the machine: " (missing.join(", ")) } }
    }
}
