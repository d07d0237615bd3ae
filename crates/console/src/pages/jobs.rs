//! The lists of jobs, and of the approvals that wait in them.

use ac_console_api::{JobFilter, JobView};
use ac_protocol::job::Status;
use maud::{Markup, html};

use super::{
    Page, PageRequest,
    components::{self, PAGE_SIZE, href},
    job,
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
const MAX_APPROVAL_JOBS: u32 = 100;

pub async fn show(request: PageRequest, PageQuery(mut filter): PageQuery<JobFilter>) -> Page {
    if let Some(key) = filter.machine.take() {
        filter.machine = Some(request.app.machines.get(key).await?.name);
    }
    let asked = JobFilter { limit: Some(PAGE_SIZE as u32 + 1), ..filter.clone() };
    let mut jobs = request.app.jobs.list(&request.session.caller, asked).await?;
    let fields = [
        ("q", filter.q.as_deref()),
        ("status", filter.status.map(Status::as_str)),
        ("machine", filter.machine.as_deref()),
    ];
    let page = |before: Option<&str>| href("jobs", &[&fields[..], &[("before", before)]].concat());
    let next = components::last_of_page(&mut jobs).map(|last| page(Some(last.job.id.as_str())));
    let content = html! {
        div.heading { h1 { "Jobs" } }
        form.filters role="search" action="jobs" {
            input type="search" name="q" value=[&filter.q] placeholder="Command, prompt, repository or id" aria-label="Search";
            select name="status" aria-label="Status" {
                option value="" { "Any status" }
                @for status in STATUSES { option value=(status) selected[filter.status == Some(status)] { (status.as_str().replace('_', " ")) } }
            }
            input.short name="machine" value=[&filter.machine] placeholder="Machine" aria-label="Machine" autocapitalize="none";
            button { "Filter" }
        }
        div #jobs data-live {
            @if !jobs.is_empty() { div.card.flush { (table(&jobs)) } }
            @else if fields.iter().any(|(_, value)| value.is_some()) { p.empty { "No job matches." } }
            @else { p.empty { "No job has run yet." } }
            (components::pager(filter.before.as_ref().map(|_| page(None)), next))
        }
    };
    request.page("Jobs", "Jobs", content).await
}

pub async fn approvals(request: PageRequest) -> Page {
    let filter =
        JobFilter { waiting: true, limit: Some(MAX_APPROVAL_JOBS), ..JobFilter::default() };
    let jobs = request.app.jobs.list(&request.session.caller, filter).await?;
    let content = html! {
        div.heading { h1 { "Waiting for an answer" } }
        div #approvals data-live {
            @if jobs.is_empty() { p.empty { "Nothing is waiting." } }
            @for view in jobs.iter().rev() {
                section.card id={ "job-" (view.job.id) } {
                    h2.label { a href={ "job?id=" (view.job.id) } { (title(view)) } }
                    p.sub { (view.machine_name) @if let Some(repo) = &view.job.repo { " / " (repo) } }
                    (job::waiting(&request, view, &[]))
                }
            }
        }
    };
    request.page("Jobs", "Waiting for an answer", content).await
}

pub fn table(jobs: &[JobView]) -> Markup {
    let rows = html! {
        @for view in jobs {
            tr {
                td.main {
                    a.name.clip href={ "job?id=" (view.job.id) } { (title(view)) }
                    div.sub { (view.job.id) @if let Some(who) = &view.started_by { " · " (who) } }
                }
                td data-label="Status" { (components::job_status(view)) }
                td data-label="Machine" { div { a href={ "machine?id=" (view.machine) } { (view.machine_name) } @if let Some(repo) = &view.job.repo { span.muted { " / " (repo) } } } }
                td.tight data-label="Started" { (components::relative_time(view.job.created_at)) }
                td.tight data-label="Took" { (components::duration(view).unwrap_or_default()) }
            }
        }
    };
    components::table(&["Job", "Status", "Machine", "Started", "Took"], rows)
}

/// A job's title: its label, without the shell that the form for a new job puts before a command.
pub fn title(view: &JobView) -> String {
    let title = without_shell(&view.job.label);
    if title.is_empty() { view.job.id.to_string() } else { title }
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
