//! The named agents, and one agent's skills on one machine.

use std::collections::BTreeSet;

use ac_console_api::{Agent, Machine, MachineBindings, Role, skill_path};
use ac_protocol::{Id, agents::SkillRef};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    components::{self, href},
    layout::PageQuery,
    new_job::{self, machine_choices},
    panels::{self, skills},
    settings::name_field,
    words,
};

/// The list is drawn again every few seconds, so only the chosen agent has its whole prompt there.
const MAX_PREVIEW_CHARS: usize = 200;
const USUAL_PERMISSION: &str = "Edit only in a worktree";

#[derive(Deserialize)]
pub struct Params {
    /// The one whose skills are shown, and on which machine.
    agent: Option<Id>,
    machine: Option<String>,
    /// The one that the form changes.
    edit: Option<Id>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let (machines, machine) = machine_choices(&request.app, params.machine, Role::Viewer).await?;
    let agents = request.app.agents.list().await?;
    let bindings = match &machine {
        Some(machine) => Some(request.app.agents.bindings(machine.id.to_string()).await?),
        None => None,
    };
    let find =
        |name: Id| agents.iter().find(|it| it.name.as_str().eq_ignore_ascii_case(name.as_str()));
    let chosen = params.agent.and_then(find);
    let edited = params.edit.and_then(find);
    let may_act = request.may_everywhere(Role::Operator);
    let may_run = request.may(Role::Operator);
    let heads = ["Agent", "Runs", "Permission", "Settings", "Actions"];
    let content = html! {
        div.heading { h1 { "Agents" } p.muted { "A coding agent's settings under a name, with skills and a memory of its own on each machine" } }
        @if agents.is_empty() {
            (components::empty("No agent is saved yet.", html! { @if may_act { "Add one below, and choose it when you start a job." } @else { "An operator of the whole console can add one." } }))
        } @else {
            div #agents.card.flush { (components::table(&heads, html! { @for it in &agents { (row(it, may_run, may_act)) } })) }
        }
        @if let Some(agent) = chosen {
            section #skills.card.stack {
                h2 { "Skills of " (agent.name) @if let Some(machine) = &machine { " on " (machine.name) } }
                @if let Some((machine, bindings)) = machine.as_ref().zip(bindings) {
                    label { "Machine" select data-address="machine" autocomplete="off" { (new_job::machine_options(&machines, Some(machine))) } }
                    (skills_on(agent, machine, &bindings, request.about(machine).may(Role::Operator)))
                } @else { p.muted { "Skills come from a machine's repositories. " a href="machines" { "Add a machine" } "." } }
                @if let Some(prompt) = &agent.system_prompt { details { summary { "Its system prompt" } pre { (prompt) } } }
            }
        }
        @if may_act {
            section #edit.card.stack {
                h2 { @if let Some(agent) = edited { "Edit " (agent.name) } @else { "Add an agent" } }
                (form(&machines, edited))
            }
        }
    };
    request.page("Agents", "Agents", content).await
}

fn row(agent: &Agent, may_run: bool, may_act: bool) -> Markup {
    let name = agent.name.as_str();
    let remove = Action::on(Seen::agent(agent), format!("agents/{name}/remove"))
        .confirm(format!("Remove the agent {name}? Its memory stays on each machine."))
        .done(format!("Removed {name}."));
    html! {
        tr id={ "agent-" (name) } {
            td.main {
                strong { (name) }
                @if let Some(prompt) = &agent.system_prompt { div.sub.clip { (format!("{prompt:.MAX_PREVIEW_CHARS$}")) } }
            }
            td data-label="Runs" { (agent.runtime) @if let Some(model) = &agent.model { div.sub { (model) } } }
            td data-label="Permission" { (agent.permission.map_or(USUAL_PERMISSION, words::permission)) }
            td data-label="Settings" { div { @for (name, value) in agent.describe_settings() { div.sub { (name) ": " (format!("{value:.MAX_PREVIEW_CHARS$}")) } } } }
            td { div.actions {
                @if may_run { a.button.small href=(new_job::href_for(agent)) { "Run" } }
                @if may_act {
                    a.button.small href={ (href("agents", &[("edit", Some(name))])) "#edit" } { "Edit" }
                }
                a.button.small href={ (href("agents", &[("agent", Some(name))])) "#skills" } { "Skills" }
                @if may_act { (remove.button("Remove", "small danger")) }
            } }
        }
    }
}

fn skills_on(
    agent: &Agent,
    machine: &Machine,
    bindings: &MachineBindings,
    may_act: bool,
) -> Markup {
    let bound = bindings.skills_of(&agent.name);
    let change = |body| skills::change(machine).body(body);
    let unbind =
        |skill: &SkillRef| change(json!({ "agent": agent.name, "remove": [skill_path(skill)] }));
    let rows = html! {
        @for skill in bound {
            tr id={ "bound-" (hex::encode(skill_path(skill))) } {
                td.main { strong { (skill_path(skill)) } }
                @if may_act { td { div.actions { (unbind(skill).button("Unbind", "small")) } } }
            }
        }
    };
    let by_name = html! {
        label { "A skill by name"
            input name="add.0" required pattern=".+/.+" data-expects="Give the repository and the skill, such as app/lint." placeholder="REPO/SKILL" autocapitalize="none" spellcheck="false";
        }
        button { "Bind by name" }
    };
    html! {
        div #bound {
            @if bound.is_empty() { p.muted { "Nothing is bound on " (machine.name) "." } }
            @else { (components::table(&["Bound", "Actions"][..1 + usize::from(may_act)], rows)) }
            @if let Some(why) = &bindings.refusal { p.note { (machine.name) " gets an agent's skills only with each job: " (why) } }
            @else if !bindings.delivered && !machine.online { p.note { (machine.name) " will be told when it connects." } }
        }
        h3 { "In the repositories of " (machine.name) }
        div #skill-list data-revision=(json!([machine.online, bound]).to_string()) { (panels::frame(&machine.id, "skills", Some(agent.name.as_str()))) }
        @if may_act { (change(json!({ "agent": agent.name, "add": [] })).form("row", by_name)) }
    }
}

/// Adds an agent, or shows all of one's settings to be changed.
fn form(machines: &[Machine], edited: Option<&Agent>) -> Markup {
    let runtimes = machines.iter().flat_map(|it| &it.profile.offer.runtimes).map(|it| &it.name);
    let settings = edited.map(|it| it.settings.clone()).unwrap_or_default();
    let variables =
        Vec::from_iter(settings.variables.iter().map(|(name, value)| format!("{name}={value}")));
    let dollars = |micro: Option<u64>| micro.map(|it| it as f64 / 1e6);
    let fields = html! {
        div.row {
            @if edited.is_none() { (name_field("Name", "name", true)) }
            label { "Coding agent" input name="runtime" value=[edited.map(|it| &it.runtime)] required data-missing="Name one, such as claude or codex." list="runtimes" placeholder="claude" autocapitalize="none"; }
            label { "Model" input name="model" value=[edited.and_then(|it| it.model.as_ref())] placeholder="Its default" autocapitalize="none"; }
            label { "Permission" select name="permission" {
                option value="" { (USUAL_PERMISSION) }
                (components::permissions(edited.and_then(|it| it.permission)))
            } }
        }
        datalist #runtimes { @for name in BTreeSet::from_iter(runtimes) { option value=(name) {} } }
        label { "System prompt"
            textarea name="systemPrompt" rows="4" placeholder="Added to the coding agent's own" { @if let Some(prompt) = edited.and_then(|it| it.system_prompt.as_ref()) { (prompt) } }
        }
        details open[edited.is_some_and(|it| !it.describe_settings().is_empty())] {
            summary { "Limits and variables" }
            div.stack {
                div.row {
                    label { "Jobs at once" input type="number" name="maxRunning" value=[settings.max_running.map(u32::from)] data-as="number" min="1" placeholder="No limit of its own"; }
                    label { "Queued jobs" input type="number" name="maxQueued" value=[settings.max_queued] data-as="number" min="0" placeholder="No limit of its own"; }
                    label { "Scheduled jobs at once" input type="number" name="maxScheduled" value=[settings.max_scheduled.map(u32::from)] data-as="number" min="1" placeholder="No limit of its own"; }
                }
                div.row {
                    label { "Daily budget in dollars" input type="number" name="dailyMicroUsd" value=[dollars(settings.daily_micro_usd)] data-as="millionths" min="0" step="any" placeholder="None"; }
                    label { "Budget of a job in dollars" input type="number" name="jobMicroUsd" value=[dollars(edited.and_then(|it| it.job_micro_usd))] data-as="millionths" min="0" step="any" placeholder="None"; }
                    (components::continue_after_limit("continueAfterLimit", edited.and_then(|it| it.continue_after_limit)))
                }
                label { "Variables"
                    textarea.mono name="variables" data-as="variables" data-if-edited rows="2" placeholder="NAME=value on each line, and no secrets" autocapitalize="none" spellcheck="false" { (variables.join("\n")) }
                }
            }
        }
        div.actions { button.primary { "Save" } @if edited.is_some() { a.button href="agents" { "Leave it as it is" } } }
    };
    let action = match edited {
        // A value with a line break cannot be typed here, so the variables stay unless they are edited.
        Some(agent) => Action::on(Seen::agent(agent), "agents")
            .body(json!({ "name": agent.name, "replace": true, "variables": settings.variables }))
            .id(format!("edit-{}", agent.name))
            .edits(),
        None => Action::new("agents"),
    };
    action.done("Saved.").form("stack", fields)
}
