//! The form that starts a job. Its machine, labels and agent are in the address, and the console works
//! out the rest of the form from those.

use std::collections::BTreeSet;

use ac_console::state::AppState;
use ac_console_api::{Agent, Machine, MachineFilter, Role, Secret, shell_of};
use ac_console_store::{Result, validate_labels};
use ac_protocol::job::{self, Permission};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    components::{self, counted},
    inputs,
    layout::PageQuery,
};

/// How many machines a menu lists. Any other is chosen from its own page.
const MAX_CHOICES: u32 = 100;
const BY_LABELS: &str = "*";
/// The choice of a command in the menu of what to run, and the start of a named agent's.
const COMMAND: &str = "-";
const AGENT: &str = "agent/";

#[derive(Deserialize)]
pub struct Params {
    machine: Option<String>,
    labels: Option<String>,
    all: Option<String>,
    repo: Option<String>,
    /// [`COMMAND`], a runtime's name, or [`AGENT`] and a name.
    run: Option<String>,
}

enum Destination {
    Machine(Box<Machine>),
    Labels { labels: BTreeSet<String>, count: u32, all: bool },
}

enum Program<'a> {
    Command,
    Runtime(&'a str),
    Agent(&'a Agent),
}

/// A link to this page with a named agent chosen.
pub fn href_for(agent: &Agent) -> String {
    components::href("new", &[("run", Some(&format!("{AGENT}{}", agent.name)))])
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    request.session.caller.require(Role::Operator)?;
    let app = &request.app;
    let is_by_labels = params.machine.as_deref() == Some(BY_LABELS);
    let (machines, chosen) =
        machine_choices(app, params.machine.clone().filter(|_| !is_by_labels), Role::Operator)
            .await?;
    let destination = match chosen {
        None => None,
        Some(machine) if !is_by_labels => Some(Destination::Machine(machine.into())),
        Some(_) => Some(by_labels(app, &params).await?),
    };
    let agents = app.agents.list().await?;
    let secrets = app.secrets.list().await?;
    let content = html! {
        div.heading { h1 { "New job" } }
        @if let Some(destination) = &destination { (form(&params, destination, &machines, &agents, &secrets)) }
        @else { (components::empty("There is no machine to run a job on.", html! { a href="machines" { "Add a machine" } })) }
    };
    request.page("Jobs", "New job", content).await
}

/// Machines on which the caller has a role, for a menu, and the one that is named or else the first that is online.
pub async fn machine_choices(
    app: &AppState,
    named: Option<String>,
    role: Role,
) -> Result<(Vec<Machine>, Option<Machine>)> {
    let mut machines = app
        .machines
        .with_role(role, MachineFilter { limit: Some(MAX_CHOICES), ..MachineFilter::default() })
        .await?;
    machines.retain(|machine| !machine.revoked);
    let chosen = match named {
        Some(key) => Some(app.machines.get(key).await?),
        None => machines.iter().min_by_key(|machine| !machine.online).cloned(),
    };
    machines.extend(chosen.clone().filter(|chosen| machines.iter().all(|it| it.id != chosen.id)));
    Ok((machines, chosen))
}

/// The options of a menu of machines.
pub fn machine_options(machines: &[Machine], chosen: Option<&Machine>) -> Markup {
    html! {
        @for it in machines {
            option id={ "choice-" (it.id) } value=(it.id) selected[chosen.is_some_and(|chosen| chosen.id == it.id)] {
                (it.name) @if !it.online { " (" (it.state()) ")" }
            }
        }
    }
}

async fn by_labels(app: &AppState, params: &Params) -> Result<Destination> {
    let typed = params.labels.as_deref().unwrap_or_default().split([',', ' ']);
    // A mistyped label matches nothing here, and is pointed out when the job is submitted.
    let labels =
        validate_labels(typed.clone()).unwrap_or_else(|_| typed.map(String::from).collect());
    let count = app.machines.count_with_labels(labels.clone()).await?;
    Ok(Destination::Labels { labels, count, all: params.all.is_some() })
}

fn form(
    params: &Params,
    destination: &Destination,
    machines: &[Machine],
    agents: &[Agent],
    secrets: &[Secret],
) -> Markup {
    let machine = match destination {
        Destination::Machine(machine) => Some(&**machine),
        Destination::Labels { .. } => None,
    };
    let offered = machine
        .map_or(machines, std::slice::from_ref)
        .iter()
        .flat_map(|it| &it.profile.offer.runtimes);
    let offered = Vec::from_iter(offered);
    let forbids_commands = machine
        .is_some_and(|it| it.profile.offer.forbidden.iter().any(|it| it == "agent.exec.command"));
    let usual = offered.first().filter(|_| forbids_commands).map_or(COMMAND, |it| &it.name);
    let run = params.run.as_deref().unwrap_or(usual);
    let agent = run
        .strip_prefix(AGENT)
        .and_then(|name| agents.iter().find(|it| it.name.as_str().eq_ignore_ascii_case(name)));
    let program = match agent {
        Some(agent) => Program::Agent(agent),
        None if run == COMMAND || run.starts_with(AGENT) => Program::Command,
        None => Program::Runtime(run),
    };
    let runtime = match program {
        Program::Command => None,
        Program::Runtime(name) => Some(name),
        Program::Agent(agent) => Some(agent.runtime.as_str()),
    };
    let mut runtimes = BTreeSet::from_iter(offered.iter().map(|it| it.name.as_str()));
    runtimes.extend(runtime.filter(|_| agent.is_none()));
    let models = offered.iter().filter(|it| Some(&*it.name) == runtime).flat_map(|it| &it.models);
    // The job is a verb's `body`, or a dispatch's `job`.
    let field = |name: &str| format!("{}.{name}", if machine.is_some() { "body" } else { "job" });

    let fields = html! {
        label { "Machine"
            select data-address="machine" {
                (machine_options(machines, machine))
                option value=(BY_LABELS) selected[machine.is_none()] { "Any machine with labels…" }
            }
        }
        fieldset #by-labels.row hidden[machine.is_some()] disabled[machine.is_some()] {
            label { "Labels"
                input name="labels" data-as="list" data-address="labels" value=[&params.labels] placeholder="linux, gpu" autocapitalize="none";
                @if let Destination::Labels { count, .. } = destination { span.hint aria-hidden="true" { (counted((*count).into(), "machine")) } }
            }
            label { "Wait for one, in minutes" input type="number" name="waitMs" data-as="minutes" min="1" placeholder="Only if all are busy" disabled[params.all.is_some()]; }
            label.check { input type="checkbox" name="all" data-address="all" checked[params.all.is_some()]; "On every one that matches" }
        }
        div.row {
            label { "Repository" input name=(field("repo")) data-address="repo" value=[&params.repo] list="repos" placeholder="A name or a URL. None: a scratch folder" autocapitalize="none"; }
            label.check { input type="checkbox" name=(field("worktree")); "In a worktree and branch of its own" }
        }
        @if let Some(machine) = machine { div.unseen id={ "repos-of-" (machine.id) } data-revision=(machine.online) { (crate::panels::frame(&machine.id, "repo-names", None)) } }
        label #program { "Run"
            select data-address="run" {
                option value=(COMMAND) { "A command, in the machine's shell" @if forbids_commands { " (its owner forbids this)" } }
                @for name in runtimes { option id={ "runtime-" (hex::encode(name)) } value=(name) selected[agent.is_none() && runtime == Some(name)] { (name) } }
                @for it in agents {
                    option id={ "agent-" (it.name) } value={ (AGENT) (it.name) } selected[agent.is_some_and(|agent| agent.name == it.name)] { "The agent " (it.name) " (" (it.runtime) ")" }
                }
            }
        }
        fieldset #command hidden[runtime.is_some()] disabled[runtime.is_some()] {
            label { "Command"
                textarea.mono name=(machine.map_or("script", |_| "body.command")) data-as=[machine.map(|it| shell_of(&it.profile.os)[0])] data-draft="command"
                    rows="3" required data-missing="Type a command to run." placeholder="cargo test" autocapitalize="none" spellcheck="false" {}
            }
        }
        fieldset #prompt.stack hidden[runtime.is_none()] disabled[runtime.is_none()] {
            label { "Prompt" textarea name=(field("prompt")) data-draft="prompt" rows="6" required data-missing="Say what it should do." placeholder="What should it do?" {} }
            div.row {
                label { "Model" input name=(field("model")) list="models" placeholder=(agent.and_then(|it| it.model.as_deref()).unwrap_or("Its default")) autocapitalize="none"; }
                label { "Approvals" select name=(field("approvals")) {
                    option value="ask" { "Ask me" }
                    option value="auto" { "Allow all within the permission" }
                    option value="deny" { "Deny all" }
                } }
                (components::continue_after_limit(&field("continueAfterLimit"), None))
            }
            datalist #models { @for model in BTreeSet::from_iter(models) { option value=(model) {} } }
        }
        (inputs::fields(&field, secrets))
        (limits(&field, agent))
        div.actions { button.primary { "Run" } }
    };
    action(destination, &program).id("new-job").opens_job().form("card stack", fields)
}

fn action(destination: &Destination, program: &Program) -> Action {
    let (agent, job) = match program {
        Program::Command => (None, json!({})),
        Program::Runtime(name) => (None, json!({ "runtime": name })),
        Program::Agent(agent) => (Some(&agent.name), json!({})),
    };
    match destination {
        Destination::Machine(machine) => {
            let route = format!("machines/{}/requests", machine.id);
            Action::on(Seen::machine(machine), route)
                .body(json!({ "verb": job::START, "agent": agent, "body": job }))
        }
        Destination::Labels { labels, count, all } => {
            let machines = counted((*count).into(), "machine");
            let question = (*all && labels.is_empty()).then(|| {
                format!("You gave no label, so this runs on every machine. Run it on {machines}?")
            });
            let action = match all {
                true => Action::on(Seen::machines_with(labels.clone(), *count), "dispatches"),
                false => Action::new("dispatches"),
            };
            action.body(json!({ "agent": agent, "job": job })).confirm(question)
        }
    }
}

fn limits(field: &dyn Fn(&str) -> String, agent: Option<&Agent>) -> Markup {
    html! {
        div #permission {
            // Another agent gets another menu, so that an earlier choice does not override its setting.
            label id={ "permission-of-" (agent.map_or("", |it| it.name.as_str())) } { "Permission"
                select name=(field("permission")) {
                    @if agent.is_some() { option value="" { "As the agent has it" } }
                    (components::permissions(agent.is_none().then_some(Permission::WorkspaceWrite)))
                }
            }
        }
        details #limits {
            summary { "Limits" }
            div.row {
                label { "Timeout in minutes" input type="number" name=(field("timeoutMs")) data-as="minutes" min="1" placeholder="The machine's default"; }
                label { "Memory in MiB" input type="number" name=(field("limits.memoryBytes")) data-as="mebibytes" min="1" placeholder="The machine's default"; }
                label { "CPUs" input type="number" name=(field("limits.millicpus")) data-as="thousandths" min="0.01" step="0.01" placeholder="The machine's default"; }
            }
        }
    }
}
