//! The named agents, and one agent's skills on one machine.

use ac_console_api::{Agent, Machine, MachineBindings, Role, skill_path};
use ac_protocol::{Id, agents::SkillRef, job::Permission};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{
    Page, PageRequest,
    components::{self, ActionButton, href},
    layout::PageQuery,
    new_job::machine_choices,
    panels::skills,
    settings::NAME,
};

/// The list is drawn again every few seconds, so only the chosen agent has its whole prompt there.
const MAX_PREVIEW_CHARS: usize = 200;

#[derive(Deserialize)]
pub struct Params {
    agent: Option<Id>,
    machine: Option<String>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let (machines, machine) = machine_choices(&request.app, params.machine).await?;
    let agents = request.app.agents.list().await?;
    let bindings = match &machine {
        Some(machine) => Some(request.app.agents.bindings(machine.id.to_string()).await?),
        None => None,
    };
    let chosen = params.agent.and_then(|name| {
        agents.iter().find(|it| it.name.as_str().eq_ignore_ascii_case(name.as_str()))
    });
    let may_act = request.may(Role::Operator);
    let heads = ["Agent", "Runtime", "Permission", "Limits", "Actions"];
    let content = html! {
        div.heading { h1 { "Agents" } }
        section.card.stack aria-label="Saved agents" {
            p.muted { "An agent is a runtime and its settings under a name. It has skills and a memory of its own on each machine." }
            div #agents data-live {
                @if agents.is_empty() { p.muted { "None yet." } }
                @else { (components::table(&heads, html! { @for it in &agents { (row(it, may_act)) } })) }
            }
        }
        @if let Some(agent) = chosen {
            section #skills.card.stack {
                h2 { "Skills of " (agent.name) }
                @if let Some((machine, bindings)) = machine.as_ref().zip(bindings) {
                    (machine_menu(agent, &machines, machine))
                    (skills_on(agent, machine, &bindings, may_act))
                } @else { p.muted { "There is no machine yet." } }
                @if let Some(prompt) = &agent.system_prompt { details { summary { "Its system prompt" } pre { (prompt) } } }
            }
        }
        @if may_act { section.card.stack { h2 { "Add an agent" } (form(&machines)) } }
    };
    request.page("Agents", "Agents", content).await
}

fn row(agent: &Agent, may_act: bool) -> Markup {
    let name = agent.name.as_str();
    let confirm =
        Some(format!("Remove {name} and its bindings? Its memory stays on each machine."));
    html! {
        tr id={ "agent-" (name) } {
            td.main {
                strong { (name) }
                @if let Some(prompt) = &agent.system_prompt { div.sub.clip { (format!("{prompt:.MAX_PREVIEW_CHARS$}")) } }
            }
            td data-label="Runtime" { (agent.runtime) @if let Some(model) = &agent.model { div.sub { (model) } } }
            td data-label="Permission" { (agent.describe_permission()) }
            td data-label="Limits" { div { @for (name, value) in agent.describe_settings() { div.sub { (name) ": " (format!("{value:.MAX_PREVIEW_CHARS$}")) } } } }
            td { div.actions {
                a.button.small href={ (href("agents", &[("agent", Some(name))])) "#skills" } { "Skills" }
                @if may_act {
                    a.button.small href=(href("new", &[("agent", Some(name))])) { "Run" }
                    (ActionButton { label: "Remove", class: "small danger", path: format!("agents/{name}/remove"), confirm, then: Some("reload"), ..ActionButton::default() })
                }
            } }
        }
    }
}

fn machine_menu(agent: &Agent, machines: &[Machine], chosen: &Machine) -> Markup {
    html! {
        form.row action="agents#skills" {
            input type="hidden" name="agent" value=(agent.name);
            label { "Machine" select name="machine" {
                @for it in machines { option value=(it.id) selected[it.id == chosen.id] { (it.name) @if !it.online { " (offline)" } } }
            } }
            button { "Show" }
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
    let path = skills::route(&machine.id);
    let unbind = |skill: &SkillRef| ActionButton {
        label: "Unbind",
        class: "small",
        path: path.clone(),
        body: json!({ "agent": agent.name, "remove": [skill_path(skill)] }),
        then: Some(skills::REDRAW),
        confirm: None,
    };
    let rows = html! {
        @for skill in bound {
            tr id={ "bound-" (hex::encode(skill_path(skill))) } {
                td.main { strong { (skill_path(skill)) } }
                @if may_act { td { (unbind(skill)) } }
            }
        }
    };
    html! {
        div #bound data-live {
            @if bound.is_empty() { p.muted { "Nothing is bound on " (machine.name) "." } }
            @else { (components::table(&["Bound", "Actions"][..1 + usize::from(may_act)], rows)) }
            @if let Some(why) = &bindings.refusal { p.note { (machine.name) " gets an agent's skills only with each job: " (why) } }
            @else if !bindings.delivered && !machine.online { p.note { (machine.name) " will be told when it connects." } }
        }
        h3 { "In the repositories of " (machine.name) }
        div #skill-list data-panel={ "machine=" (machine.id) "&kind=skills&of=" (agent.name) } {}
        @if may_act {
            form.row data-api=(path) data-body=(json!({ "agent": agent.name, "add": [] }).to_string()) data-then=(skills::REDRAW) {
                label { "A skill by name" input name="add.0" required placeholder="REPO/SKILL" autocapitalize="none" spellcheck="false"; }
                button { "Bind by name" }
                output {}
            }
        }
    }
}

fn form(machines: &[Machine]) -> Markup {
    let runtimes = machines.iter().flat_map(|it| &it.profile.offer.runtimes).map(|it| &it.name);
    html! {
        form.stack data-api="agents" data-then="say:Saved." {
            div.row {
                label { "Name" input name="name" required pattern=(NAME) autocapitalize="none"; }
                label { "Runtime" input name="runtime" required list="runtimes" placeholder="claude" autocomplete="off" autocapitalize="none"; }
                label { "Model" input name="model" placeholder="The runtime's default" autocomplete="off" autocapitalize="none"; }
                label { "Permission" select name="permission" { (components::permissions(Some(Permission::ReadOnly))) } }
            }
            datalist #runtimes { @for name in std::collections::BTreeSet::from_iter(runtimes) { option value=(name) {} } }
            label { "System prompt" textarea name="systemPrompt" rows="4" placeholder="Added to the runtime's own" {} }
            div.row {
                label { "Jobs at once" input type="number" name="maxRunning" data-as="number" min="1" placeholder="No limit of its own"; }
                label { "Queued jobs" input type="number" name="maxQueued" data-as="number" min="0" placeholder="No limit of its own"; }
                label { "Scheduled jobs at once" input type="number" name="maxScheduled" data-as="number" min="1" placeholder="No limit of its own"; }
            }
            div.row {
                label { "Daily budget in dollars" input type="number" name="dailyMicroUsd" data-as="millionths" min="0" step="0.01" placeholder="None"; }
                label { "Budget of a job in dollars" input type="number" name="jobMicroUsd" data-as="millionths" min="0" step="0.01" placeholder="None"; }
                (components::continue_after_limit("continueAfterLimit"))
            }
            label { "Variables" textarea.mono name="variables" data-as="variables" rows="2" placeholder="NAME=value on each line, and no secrets" autocapitalize="none" spellcheck="false" {} }
            label.check { input type="checkbox" name="replace"; "Replace an agent of this name" }
            div.actions { button.primary { "Save" } output {} }
        }
    }
}
