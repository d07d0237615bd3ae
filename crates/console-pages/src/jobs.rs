//! The list of jobs.

use ac_console_api::{JobFilter, JobView, Role};
use ac_protocol::{Id, job::Status};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    Page, PageRequest,
    components::{self, PAGE_SIZE, href},
    layout::PageQuery,
};

const STATUSES: [Status; 8] = [
    Status::Pending,
    Status::Queued,
    Status::Running,
    Status::Done,
    Status::Failed,
    Status::Cancelled,
    Status::TimedOut,
    Status::Interrupted,
];

#[derive(Deserialize)]
pub struct Params {
    q: Option<String>,
    status: Option<String>,
    machine: Option<String>,
    before: Option<Id>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let Params { q, status, mut machine, before } = params;
    let status = STATUSES.into_iter().find(|it| Some(it.as_str()) == status.as_deref());
    if let Some(key) = &mut machine
        && let Ok(found) = request.app.machines.get(key.trim().into()).await
    {
        *key = found.name;
    }
    let limit = Some(PAGE_SIZE as u32 + 1);
    let filter = JobFilter {
        q: q.clone(),
        status,
        machine: machine.clone(),
        before: before.clone(),
        limit,
        ..JobFilter::default()
    };
    let (mut jobs, mistake) =
        components::or_mistake(request.app.jobs.list(&request.session.caller, filter).await)?;
    let fields = [
        ("q", q.as_deref()),
        ("status", status.map(Status::as_str)),
        ("machine", machine.as_deref()),
    ];
    let page = |before: Option<&str>| href("jobs", &[&fields[..], &[("before", before)]].concat());
    let next = components::last_of_page(&mut jobs).map(|last| page(Some(last.job.id.as_str())));
    let content = html! {
        div.heading { h1 { "Jobs" } }
        (components::filters("jobs", html! {
            input type="search" name="q" value=[&q] placeholder="Command, prompt, repository or id" aria-label="Search";
            select name="status" aria-label="Status" {
                option value="" { "Any status" }
                @for it in STATUSES { option value=(it) selected[status == Some(it)] { (it.as_str().replace('_', " ")) } }
            }
            (components::filter_field("Machine", "machine", machine.as_deref(), mistake.as_deref()))
        }))
        @if !jobs.is_empty() { div #jobs.card.flush { (table(&jobs)) } }
        @else if before.is_some() || fields.iter().any(|(_, value)| value.is_some()) { (components::empty("No job matches.", html! { a href="jobs" { "Show all jobs" } })) }
        @else { (components::empty("No job has run yet.", components::start_a_job(request.may(Role::Operator)))) }
        (components::pager(before.as_ref().map(|_| page(None)), next))
    };
    request.page("Jobs", "Jobs", content).await
}

pub fn table(jobs: &[JobView]) -> Markup {
    let rows = html! {
        @for view in jobs {
            tr id={ "row-" (view.job.id) } {
                td.main {
                    a.name.clip href={ "job?id=" (view.job.id) } { (title(view)) }
                    div.sub {
                        @if let Some(name) = runtime(view) { (name) " · " }
                        @if let Some(who) = &view.started_by { "by " (who) }
                        @else if let Some(schedule) = &view.job.schedule { "by the schedule " (schedule.name) }
                        @else { "started on the machine" }
                    }
                }
                td data-label="Status" { div { (components::job_status(view)) @if let Some(code) = view.job.exit_code.filter(|&it| it != 0) { div.sub { "exit code " (code) } } } }
                td data-label="Machine" { div { a href={ "machine?id=" (view.machine) } { (view.machine_name) } @if let Some(repo) = &view.job.repo { span.muted { " / " (repo) } } } }
                td.tight data-label="Submitted" { (components::relative_time(view.job.created_at)) }
                td.tight data-label="Took" { (components::duration(view).unwrap_or_default()) }
            }
        }
    };
    components::table(&["Job", "Status", "Machine", "Submitted", "Took"], rows)
}

/// A job's title: its label, without the coding agent before a prompt or the shell before a command.
pub fn title(view: &JobView) -> String {
    let label = &view.job.label;
    let prompt = runtime(view).and_then(|name| label.strip_prefix(name)?.strip_prefix(' '));
    let title = prompt.map_or_else(|| without_shell(label), String::from);
    if title.is_empty() { view.job.id.to_string() } else { title }
}

pub fn runtime(view: &JobView) -> Option<&str> {
    view.job.conversation.as_ref().map(|it| it.runtime.as_str())
}

/// A label quotes the script, and lacks the closing quote if it was cut short.
pub fn without_shell(label: &str) -> String {
    let label = label.trim();
    let script = ["sh -c ", "cmd /C "].into_iter().find_map(|shell| label.strip_prefix(shell));
    match script.and_then(|script| script.strip_prefix('\'')) {
        Some(quoted) => quoted.strip_suffix('\'').unwrap_or(quoted).replace(r"'\''", "'"),
        None => script.unwrap_or(label).into(),
    }
}
