//! A run on many machines: one row and one result for each.

use ac_console_api::{JobFilter, JobView};
use ac_protocol::{Id, job::Status};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    Page, PageRequest,
    components::{self, PAGE_SIZE, badge, counted, href, number},
    job::{self, command},
    layout::PageQuery,
    words,
};

/// How many of the machines that were skipped are named.
const MAX_SKIPPED_ROWS: usize = 200;

#[derive(Deserialize)]
pub struct Params {
    id: Id,
    status: Option<Status>,
    before: Option<Id>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let Params { id, status, before } = params;
    let (id, outcome, counts) = request.app.jobs.run(id).await?;
    let limit = Some(PAGE_SIZE as u32 + 1);
    let filter = JobFilter {
        run: Some(id.clone()),
        status,
        before: before.clone(),
        limit,
        ..JobFilter::default()
    };
    let mut jobs = request.app.jobs.list(&request.session.caller, filter).await?;
    let page = |status: Option<Status>, before: Option<&str>| {
        href(
            "run",
            &[
                ("id", Some(id.as_str())),
                ("status", status.map(Status::as_str)),
                ("before", before),
            ],
        )
    };
    let next =
        components::last_of_page(&mut jobs).map(|last| page(status, Some(last.job.id.as_str())));
    jobs.sort_by_cached_key(|it| it.machine_label().to_lowercase());

    let input = match jobs.first() {
        Some(view) => {
            request.app.jobs.input(&request.app.jobs.get(view.job.id.clone()).await?).await?
        }
        None => None,
    };
    let is_finished = counts.iter().all(|(status, _)| status.is_final());
    let reached = outcome.jobs.len() as u64;
    let matched = counted(reached + outcome.skipped.len() as u64, "machine");
    let title = format!(
        "{} on {} of {matched}",
        if is_finished { "Ran" } else { "Running" },
        number(reached)
    );
    let rows = html! {
        @for view in &jobs { (row(view)) }
        @if status.is_none() && before.is_none() {
            @for (name, reason) in outcome.skipped.iter().take(MAX_SKIPPED_ROWS) {
                tr id={ "skipped-" (hex::encode(name)) } {
                    td.main { a.name href=(href("machine", &[("id", Some(name))])) { (name) } }
                    td data-label="Status" { (badge("warn", "skipped")) }
                    td data-label="Result" { (words::skipped(reason)) }
                    td {}
                }
            }
        }
    };
    let content = html! {
        div.heading data-pace=[(!is_finished).then_some("quick")] { h1 aria-live="polite" { (title) } }
        @if let Some(input) = input { (command::render(&input.prompt.clone().unwrap_or_else(|| command::as_typed(&input)))) }
        nav.filters aria-label="Results" {
            a.button href=(page(None, None)) aria-current=[status.is_none().then_some("true")] { "All" }
            @for (it, count) in &counts {
                a.button href=(page(Some(*it), None)) aria-current=[(status == Some(*it)).then_some("true")] { (number((*count).into())) " " (components::status(*it)) }
            }
            @if !outcome.skipped.is_empty() { span.count { (number(outcome.skipped.len() as u64)) " " (badge("warn", "skipped")) } }
        }
        @if jobs.is_empty() && (status.is_some() || before.is_some()) {
            (components::empty("No machine has that result now.", html! { a href=(page(None, None)) { "Show all machines" } }))
        } @else {
            div #results.card.flush { (components::table(&["Machine", "Status", "Result", "Took"], rows)) }
        }
        @if outcome.skipped.len() > MAX_SKIPPED_ROWS { p.muted { "Only the first " (MAX_SKIPPED_ROWS) " skipped machines are named." } }
        (components::pager(before.as_ref().map(|_| page(status, None)), next))
    };
    request.page("Jobs", &title, content).await
}

/// The run that a job is a part of, whose id is the job's without the machine's.
pub fn of(view: &JobView) -> Option<&str> {
    view.job.id.as_str().strip_suffix(view.machine.as_ref()?.as_str())?.strip_suffix('.')
}

fn row(view: &JobView) -> Markup {
    html! {
        tr id={ "job-" (view.job.id) } {
            td.main { a.name href={ "job?id=" (view.job.id) } { (view.machine_label()) } }
            td data-label="Status" { (components::job_status(view)) }
            td data-label="Result" { @if let Some(result) = job::result(&view.job) { div { (components::with_code(&result)) } } }
            td.tight data-label="Took" { (components::duration(view).unwrap_or_default()) }
        }
    }
}
