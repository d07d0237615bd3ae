//! The home page: what needs the user first, and then what is going on.

use ac_console::services::machines::MachineCounts;
use ac_console_api::{ConversationFilter, JobFilter, JobView, Role};
use ac_console_store::{Result, now};
use ac_protocol::job::Status;
use maud::{Markup, html};

use crate::{
    Page, PageRequest,
    activity::pending,
    components::{self, counted},
    conversations,
    job::approvals,
    jobs, machines,
};

const MAX_ASKING_JOBS: u32 = 100;
const MAX_ROWS: usize = 5;
/// Finished conversations and commands are looked for among this many of the latest.
const MAX_SEARCHED: usize = 50;
/// Older failures and finished work are left to their own pages.
const RECENT_MILLIS: i64 = 3 * 24 * 3600 * 1000;

pub async fn show(request: PageRequest) -> Page {
    let PageRequest { app, session, .. } = &request;
    let MachineCounts { total, online } = app.machines.count().await?;
    let filter = JobFilter {
        waiting: true,
        mine: true,
        limit: Some(MAX_ASKING_JOBS),
        ..JobFilter::default()
    };
    let mut asking = Vec::new();
    for view in app.jobs.list(&session.caller, filter).await?.into_iter().rev() {
        let actions = pending::of_job(app, &view).await?;
        asking.push((approvals::render(&request, &view, &actions).await?, view));
    }
    let failed =
        latest(&request, &[Status::Failed, Status::TimedOut, Status::Interrupted], MAX_ROWS)
            .await?;
    let statuses = [Status::Running, Status::Queued, Status::Pending];
    let mut unfinished = latest(&request, &statuses, MAX_ROWS + asking.len()).await?;
    unfinished.retain(|it| asking.iter().all(|(_, shown)| shown.job.id != it.job.id));
    unfinished.truncate(MAX_ROWS);
    let mut commands = latest(&request, &[Status::Done], MAX_SEARCHED).await?;
    commands.retain(|it| it.conversation_id.is_none());
    commands.truncate(MAX_ROWS);
    let filter = ConversationFilter {
        mine: true,
        limit: Some(MAX_SEARCHED as u32),
        ..ConversationFilter::default()
    };
    let mut finished = app.conversations.list(&session.caller, filter).await?;
    finished.retain(|it| it.status == Status::Done && now() - it.updated_at < RECENT_MILLIS);
    finished.truncate(MAX_ROWS);
    let is_quiet =
        failed.is_empty() && unfinished.is_empty() && commands.is_empty() && finished.is_empty();

    let content = html! {
        div.heading {
            h1 { "Home" }
            @if total > 0 { a href="machines" { (components::number(online as u64)) " of " (counted(total.into(), "machine")) " online" } }
        }
        @if total == 0 { (machines::first(&request)) }
        @if !asking.is_empty() {
            section #approvals data-pace="quick" {
                h2.section-title { "Waiting for your answer" }
                @for (forms, view) in &asking {
                    div.card id={ "job-" (view.job.id) } {
                        a.name.label href={ "job?id=" (view.job.id) } { (jobs::title(view)) }
                        div.sub { @if let Some(name) = jobs::runtime(view) { (name) " on " } (view.machine_label()) @if let Some(repo) = &view.job.repo { " / " (repo) } }
                        (forms)
                    }
                }
            }
        } @else if total > 0 {
            @if is_quiet { (components::empty("Nothing needs you.", html! { "Approvals, failures and finished work show here. " @if request.may(Role::Operator) { a href="new" { "Start a job" } "." } })) }
            @else { p #calm.muted { "Nothing is waiting for your answer." } }
        }
        (jobs_section("failed", "Failed", &failed))
        (section("to-review", "Finished conversations", "conversations", (!finished.is_empty()).then(|| conversations::table(&finished))))
        (jobs_section("unfinished", "In progress", &unfinished))
        (jobs_section("commands", "Finished commands", &commands))
    };
    request.page("Home", "Home", content).await
}

/// The newest jobs that have any of these statuses, and did not end long ago.
async fn latest(request: &PageRequest, statuses: &[Status], limit: usize) -> Result<Vec<JobView>> {
    let mut found = Vec::new();
    for &status in statuses {
        let filter = JobFilter {
            status: Some(status),
            mine: true,
            limit: Some(limit as u32),
            ..JobFilter::default()
        };
        found.extend(request.app.jobs.list(&request.session.caller, filter).await?);
    }
    found.retain(|it| it.job.ended_at.is_none_or(|at| now().saturating_sub(at) < RECENT_MILLIS));
    found.sort_by_key(|it| std::cmp::Reverse(it.job.created_at));
    found.truncate(limit);
    Ok(found)
}

/// Its link leads to a list that has all of these jobs, which a filter can do only for one status.
fn jobs_section(id: &str, title: &str, shown: &[JobView]) -> Markup {
    let Some(status) = shown.first().map(|it| it.job.status) else { return html! {} };
    let shared = shown.iter().all(|it| it.job.status == status).then_some(status.as_str());
    section(id, title, &components::href("jobs", &[("status", shared)]), Some(jobs::table(shown)))
}

fn section(id: &str, title: &str, all: &str, table: Option<Markup>) -> Markup {
    html! {
        @if let Some(table) = table {
            section id=(id) {
                div.heading.section-title { h2 { (title) } a href=(all) aria-label={ "See all: " (title) } { "See all" } }
                div.card.flush { (table) }
            }
        }
    }
}
