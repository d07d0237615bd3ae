//! A job's terminal, which `assets/terminal.js` runs, and the buttons that lead to one.

use ac_console_api::{INTERACTIVE_SHELL, JobView, Machine, Role};
use ac_console_store::{Error, Result};
use ac_protocol::{ErrorCode, Id, channel, job};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    assets, components,
    job::{facts, result},
    layout::PageQuery,
};

/// The keys that a phone's keyboard lacks, each with its name for `assets/terminal.js`.
const KEYS: [(&str, &str); 7] = [
    ("Esc", "Escape"),
    ("Tab", "Tab"),
    ("Ctrl", "Control"),
    ("←", "Left"),
    ("↓", "Down"),
    ("↑", "Up"),
    ("→", "Right"),
];

#[derive(Deserialize)]
pub struct Params {
    id: Id,
}

pub async fn show(request: PageRequest, PageQuery(Params { id }): PageQuery<Params>) -> Page {
    request.session.caller.require(Role::Operator)?;
    let view = request.app.jobs.get(id).await?.view;
    if !request.about_job(&view).await?.may(Role::Operator) {
        let message = "that takes the role operator on the job's machine";
        return Err(Error::refused(ErrorCode::NotGranted, message).into());
    }
    let job = &view.job;
    let is_waiting = job.started_at.is_none() && !job.status.is_final();
    let title = format!("Terminal on {}", view.machine_label());
    let content = html! {
        @for name in ["xterm.css", "terminal.css"] { link rel="stylesheet" href=(assets::href(name)); }
        script type="module" src=(assets::href("terminal.js")) {}
        div #terminal-of.heading data-job=(job.id) data-machine=[job.started_at.and(view.machine.as_ref())] data-pace=[is_waiting.then_some("quick")] {
            h1 { (title) }
            span role="status" { (components::job_status(&view)) @if let Some(result) = result(job).filter(|_| job.error.is_none()) { " " (result) } }
            div.actions { a.button href={ "job?id=" (job.id) } { @if job.status.is_final() { "Go to the job" } @else { "Detach" } } }
        }
        (facts::notes(&view, &[]))
        section #terminal aria-label="Terminal" {
            p #terminal-status.note hidden { span role="status" {} " " button.small type="button" { "Attach here" } }
            div #screen {}
            div #keys role="group" aria-label="Keys" {
                @for (label, name) in KEYS {
                    button type="button" value=(name) aria-label=[(label.chars().count() == 1).then_some(name)] aria-pressed=[(name == "Control").then_some("false")] { (label) }
                }
                span.muted.wide { "Shift+Esc moves the focus out of the terminal." }
            }
        }
    };
    request.page("Jobs", &title, content).await
}

/// On a job's page: attaches to its terminal, or opens a shell in the worktree that it has left.
pub async fn way_in(request: &PageRequest, view: &JobView) -> Result<Markup> {
    let job = &view.job;
    if job.terminal && (job.started_at.is_some() || !job.status.is_final()) {
        let label = if job.status.is_final() { "Last screen" } else { "Attach" };
        return Ok(html! { a.button.primary href={ "terminal?id=" (job.id) } { (label) } });
    }
    let has_left_one = job.worktree.is_some() && job.status.is_final();
    let Some(machine) = view.machine.as_ref().filter(|_| has_left_one) else { return Ok(html! {}) };
    let machine = request.app.machines.get(machine.to_string()).await?;
    Ok(shell_button(&machine, Some(view), ""))
}

/// Opens a shell, in a job's folder if one is given. It is nothing for a machine that could not give a browser a shell.
pub fn shell_button(machine: &Machine, folder_of: Option<&JobView>, class: &str) -> Markup {
    let offer = &machine.profile.offer;
    let has_terminals =
        offer.features.iter().any(|it| it == channel::FEATURE) && machine.profile.os != "windows";
    if !has_terminals || offer.signature_required || machine.revoked {
        return html! {};
    }
    let mut spec = json!({ "command": INTERACTIVE_SHELL, "terminal": {} });
    let mut label = "Open a shell";
    if let Some(JobView { job, conversation_id, .. }) = folder_of {
        spec["inFolderOf"] = json!(conversation_id.as_ref().unwrap_or(&job.id));
        (spec["repo"], spec["permission"]) = (json!(job.repo), json!(job.permission));
        label = "Open a shell in its folder";
    }
    Action::verb(Seen::machine(machine), &machine.id, job::START, spec)
        .opens_terminal()
        .button(label, class)
}
