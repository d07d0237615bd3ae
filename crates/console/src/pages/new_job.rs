//! The form that starts a job.

use ac_console_api::{Agent, Machine, MachineFilter, Role};
use ac_console_store::Result;
use ac_protocol::job::Permission;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, PageRequest, components, layout::PageQuery};
use crate::state::AppState;

/// How many machines a menu lists. Any other is chosen from its own page.
const MAX_CHOICES: u32 = 100;
const ANY: &str = "*";

#[derive(Deserialize)]
pub struct Params {
    machine: Option<String>,
    repo: Option<String>,
    agent: Option<String>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    request.session.caller.require(Role::Operator)?;
    let is_any = params.machine.as_deref() == Some(ANY);
    let (machines, chosen) =
        machine_choices(&request.app, params.machine.filter(|_| !is_any)).await?;
    let chosen = chosen.filter(|_| !is_any);
    let agents = request.app.agents.list().await?;
    let agent = params
        .agent
        .and_then(|name| agents.iter().find(|it| it.name.as_str().eq_ignore_ascii_case(&name)));
    let permission = agent.map_or(Permission::WorkspaceWrite, permission_of);
    let content = html! {
        div.heading { h1 { "New job" } }
        @if machines.is_empty() { p.empty { "There is no machine yet. " a href="./" { "Add one" } "." } } @else {
            form #new-job.card.stack {
                label { "Machine"
                    select name="machine" {
                        @for it in &machines {
                            option value=(it.id) data-os=(it.profile.os) selected[chosen.as_ref().is_some_and(|chosen| chosen.id == it.id)] {
                                (it.name) @if !it.online { " (offline)" }
                            }
                        }
                        option value=(ANY) selected[is_any] { "Any machine with labels…" }
                    }
                }
                fieldset.row data-when="labels" hidden[!is_any] disabled[!is_any] {
                    label { "Labels" input name="labels" data-as="list" placeholder="linux, gpu" autocapitalize="none"; }
                    label.check { input type="checkbox" name="all"; "On every one that matches" }
                }
                div.row {
                    label { "Repository" input name="job.repo" value=[&params.repo] list="repos" placeholder="None: a scratch folder" autocomplete="off" autocapitalize="none"; }
                    label.check { input type="checkbox" name="job.worktree"; "In a worktree and branch of its own" }
                }
                datalist #repos {}
                label hidden[agents.is_empty()] { "Agent"
                    select name="agent" {
                        option value="" data-permission=(Permission::WorkspaceWrite) { "None" }
                        @for it in &agents {
                            option value=(it.name) data-runtime=(it.runtime) data-model=[&it.model] data-permission=(permission_of(it))
                                selected[agent.is_some_and(|agent| agent.name == it.name)] { (it.name) " (" (it.runtime) ")" }
                        }
                    }
                }
                fieldset data-when="unnamed" { div #offered.stack data-live { (offered(chosen.as_ref(), &machines)) } }
                fieldset.stack data-when="command" {
                    label { "Command" textarea.mono name="script" rows="3" required placeholder="cargo test" autocapitalize="none" spellcheck="false" {} }
                }
                fieldset.stack data-when="runtime" hidden disabled {
                    label { "Prompt" textarea name="job.prompt" rows="6" required placeholder="What should it do?" {} }
                    div.row {
                        label { "Model" input name="job.model" placeholder="The runtime's default" autocomplete="off" autocapitalize="none"; }
                        label { "Approvals" select name="job.approvals" {
                            option value="ask" { "Ask me" }
                            option value="auto" { "Allow all within the permission" }
                            option value="deny" { "Deny all" }
                        } }
                        (components::continue_after_limit("job.continueAfterLimit"))
                    }
                }
                div.row {
                    label { "Permission" select name="job.permission" { (components::permissions(Some(permission))) } }
                    label { "Timeout in minutes" input type="number" name="job.timeoutMs" data-as="minutes" min="1" placeholder="The machine's default"; }
                }
                div.row {
                    label { "Memory limit in MiB" input type="number" name="job.limits.memoryBytes" data-as="mebibytes" min="1" placeholder="The machine's default"; }
                    label { "CPU limit" input type="number" name="job.limits.millicpus" data-as="thousandths" min="0.01" step="0.01" placeholder="The machine's default"; }
                }
                div.actions { button.primary { "Run" } }
                output {}
            }
        }
    };
    request.page("Jobs", "New job", content).await
}

/// Machines for a menu, and the one that is named or else the first that is online.
pub async fn machine_choices(
    app: &AppState,
    named: Option<String>,
) -> Result<(Vec<Machine>, Option<Machine>)> {
    let mut machines = app
        .machines
        .list(MachineFilter { limit: Some(MAX_CHOICES), ..MachineFilter::default() })
        .await?;
    machines.retain(|machine| !machine.revoked);
    let chosen = match named {
        Some(key) => Some(app.machines.get(key).await?),
        None => machines.iter().min_by_key(|machine| !machine.online).cloned(),
    };
    machines.extend(chosen.clone().filter(|chosen| machines.iter().all(|it| it.id != chosen.id)));
    Ok((machines, chosen))
}

fn permission_of(agent: &Agent) -> Permission {
    agent.permission.unwrap_or(Permission::ReadOnly)
}

/// The fields that depend on the chosen machine.
fn offered(chosen: Option<&Machine>, all: &[Machine]) -> Markup {
    let mut runtimes: Vec<_> = chosen
        .map_or(all, std::slice::from_ref)
        .iter()
        .flat_map(|it| &it.profile.offer.runtimes)
        .collect();
    runtimes.sort_by_key(|runtime| &runtime.name);
    runtimes.dedup_by_key(|runtime| &runtime.name);
    let forbids_commands = chosen
        .is_some_and(|it| it.profile.offer.forbidden.iter().any(|it| it == "agent.exec.command"));
    html! {
        label { "Run"
            select name="job.runtime" {
                option value="" { "A command, in the machine's shell" @if forbids_commands { " (its policy forbids this)" } }
                @for (index, runtime) in runtimes.iter().enumerate() { option value=(runtime.name) selected[forbids_commands && index == 0] { (runtime.name) } }
            }
        }
        @for runtime in &runtimes {
            datalist id={ "models-" (runtime.name) } { @for model in &runtime.models { option value=(model) {} } }
        }
    }
}
