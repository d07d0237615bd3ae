//! The list of jobs.

use ac_console::services::jobs::MAX_CANCELLED_AT_ONCE;
use ac_console_api::{JobFilter, JobView, Role};
use ac_console_store::Result;
use ac_protocol::{Id, job::Status};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Page, PageRequest,
    actions::Action,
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
    label: Option<String>,
    before: Option<Id>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let Params { q, status, mut machine, label, before } = params;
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
        label: label.clone(),
        before: before.clone(),
        limit,
        ..JobFilter::default()
    };
    let (mut jobs, mistake) = components::or_mistake(
        request.app.jobs.list(&request.session.caller, filter.clone()).await,
    )?;
    let fields = [
        ("q", q.as_deref()),
        ("status", status.map(Status::as_str)),
        ("machine", machine.as_deref()),
        ("label", label.as_deref()),
    ];
    let is_filtered = fields.iter().any(|(_, value)| value.is_some());
    let may_cancel = is_filtered && !jobs.is_empty() && request.may(Role::Operator);
    let cancel = if may_cancel { cancel_matching(&request, filter).await? } else { None };
    let page = |before: Option<&str>| href("jobs", &[&fields[..], &[("before", before)]].concat());
    let next = components::last_of_page(&mut jobs).map(|last| page(Some(last.job.id.as_str())));
    let content = html! {
        div.heading { h1 { "Jobs" } @if let Some(cancel) = cancel { div.actions { (cancel) } } }
        (components::filters("jobs", html! {
            input type="search" name="q" value=[&q] placeholder="Command, prompt, repository or id" aria-label="Search";
            select name="status" aria-label="Status" {
                option value="" { "Any status" }
                @for it in STATUSES { option value=(it) selected[status == Some(it)] { (it.as_str().replace('_', " ")) } }
            }
            (components::filter_field("Machine", "machine", machine.as_deref(), mistake.as_deref()))
            (components::filter_field("Started by label", "label", label.as_deref(), None))
        }))
        @if !jobs.is_empty() { div #jobs.card.flush { (table(&jobs)) } }
        @else if before.is_some() || is_filtered { (components::empty("No job matches.", html! { a href="jobs" { "Show all jobs" } })) }
        @else { (components::empty("No job has run yet.", components::start_a_job(request.may(Role::Operator)))) }
        (components::pager(before.as_ref().map(|_| page(None)), next))
    };
    request.page("Jobs", "Jobs", content).await
}

/// A button for the unfinished jobs that match. It names each, so that it spares one that comes later.
async fn cancel_matching(request: &PageRequest, filter: JobFilter) -> Result<Option<Markup>> {
    let limit = Some(MAX_CANCELLED_AT_ONCE as u32);
    let filter = JobFilter { unfinished: true, before: None, limit, ..filter };
    let views = request.app.jobs.list(&request.session.caller, filter).await?;
    let jobs = Vec::from_iter(views.iter().map(|view| &view.job.id));
    let count = components::counted(jobs.len() as u64, "unfinished job");
    let action = Action::new("cancellations").id("cancel-matching").body(json!({ "jobs": jobs }));
    let action = action.confirm(format!("Cancel {count}?")).done(format!("Cancelled {count}."));
    Ok((!jobs.is_empty()).then(|| action.button(&format!("Cancel {count}"), "danger")))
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
                td data-label="Machine" { div { (components::machine_of(view)) @if let Some(repo) = &view.job.repo { span.muted { " / " (repo) } } } }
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
