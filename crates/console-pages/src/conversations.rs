//! The list of conversations, and the part of a job's page that shows the job's conversation.

use ac_console_api::{ConversationDetails, ConversationFilter, ConversationView, Role};
use ac_protocol::{Id, job::Status};
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    components::{self, PAGE_SIZE, href},
    jobs,
    layout::PageQuery,
};

pub async fn show(request: PageRequest, PageQuery(filter): PageQuery<ConversationFilter>) -> Page {
    let asked = ConversationFilter { limit: Some(PAGE_SIZE as u32 + 1), ..filter.clone() };
    let mut found = request.app.conversations.list(&request.session.caller, asked).await?;
    let page = |before: Option<&str>| {
        let agent = filter.agent.as_ref().map(Id::as_str);
        href(
            "conversations",
            &[("machine", filter.machine.as_deref()), ("agent", agent), ("before", before)],
        )
    };
    let next = components::last_of_page(&mut found).map(|last| page(Some(last.id.as_str())));
    let content = html! {
        div.heading { h1 { "Conversations" } }
        @if found.is_empty() { (components::empty("No coding agent has been given a prompt yet.", components::start_a_job(request.may(Role::Operator)))) }
        @else { div #conversations.card.flush { (table(&found)) } }
        (components::pager(filter.before.as_ref().map(|_| page(None)), next))
    };
    request.page("Conversations", "Conversations", content).await
}

#[derive(Deserialize)]
pub struct Params {
    id: Id,
}

/// Gives a conversation one address, which leads to the turn that is running or ran last.
pub async fn open(request: PageRequest, PageQuery(Params { id }): PageQuery<Params>) -> Page {
    let ConversationDetails { conversation, jobs } =
        request.app.conversations.get(&request.session.caller, id).await?;
    let running = jobs.iter().find(|it| it.usage.is_some() && it.status == Status::Running);
    let turn = running.map_or(&conversation.latest_turn, |it| &it.id);
    Ok(Redirect::to(&format!("job?id={turn}")).into_response())
}

/// A conversation's totals and jobs, on the page of its job `shown`.
pub fn overview(
    request: &PageRequest,
    details: &ConversationDetails,
    shown: &Id,
    shell: &str,
) -> Markup {
    let ConversationDetails { conversation, jobs } = details;
    let may_act = request.may(Role::Operator);
    let rows = html! {
        @for job in jobs {
            tr id={ "turn-" (job.id) } {
                td.main { a.name.clip href={ "job?id=" (job.id) } aria-current=[(job.id == *shown).then_some("page")] { (jobs::without_shell(&job.title)) } div.sub { (job.id) } }
                td data-label="Status" { (components::status(job.status)) }
                td.tight data-label="Cost" { @if let Some(usage) = &job.usage { div { (components::cost(usage)) } } }
            }
        }
    };
    html! {
        section #whole.card.stack aria-label="The whole conversation" {
            h2 { "The whole conversation" }
            dl.facts {
                div { dt { "Turns" } dd { (conversation.turns) } }
                div { dt { "Total cost" } dd { (components::cost(&conversation.usage)) } }
                @if let Some(key) = &conversation.session_key { div { dt { "Key" } dd { (key) } } }
                @if conversation.pull_request.is_some() { div { dt { "Pull request" } dd { (pull_request(conversation)) } } }
            }
            @if let Some(next) = &conversation.next_turn {
                div #next-turn.note {
                    p { "A usage limit stopped it. It continues by itself at " (components::rfc3339(next.starts_at)) "." }
                    @if may_act { (Action::on(Seen::conversation(conversation), format!("jobs/{}/cancel", next.job)).button("Do not continue", "small")) }
                }
            }
            @if jobs.len() > 1 { div #turn-list { (components::table(&["Turn or command", "Status", "Cost"], rows)) } }
            @if may_act {
                (next_job(conversation).id("run-here").form("row", html! {
                    label { "Run a command in its folder" input.mono name="job.command" data-as=(shell) required placeholder="cargo test" autocapitalize="none" spellcheck="false"; }
                    button { "Run there" }
                }))
            }
        }
    }
}

/// The action that starts a conversation's next turn or command.
pub fn next_job(conversation: &ConversationView) -> Action {
    let route = format!("conversations/{}/jobs", conversation.id);
    Action::on(Seen::conversation(conversation), route).opens_job()
}

pub fn table(conversations: &[ConversationView]) -> Markup {
    let heads = ["Conversation", "Status", "Machine", "Cost", "Pull request", "Updated"];
    components::table(&heads, html! { @for it in conversations { (row(it)) } })
}

fn row(it: &ConversationView) -> Markup {
    html! {
        tr id={ "conversation-" (it.id) } {
            td.main {
                a.name.clip href={ "conversation?id=" (it.id) } { (it.title) }
                div.sub { (it.id) " · " (components::counted(it.turns.into(), "turn")) @if let Some(agent) = &it.agent { " · " (agent) } }
            }
            td data-label="Status" { div { (components::status(it.status))
                @if let Some(next) = &it.next_turn { div.sub { "continues " (components::relative_time(next.starts_at)) } } } }
            td data-label="Machine" { div { a href={ "machine?id=" (it.machine) } { (it.machine_name) } @if let Some(repo) = &it.repo { span.muted { " / " (repo) } } } }
            td.tight data-label="Cost" { div { (components::cost(&it.usage)) } }
            td data-label="Pull request" { @if it.pull_request.is_some() { div { (pull_request(it)) } } }
            td.tight data-label="Updated" { (components::relative_time(it.updated_at)) }
        }
    }
}

fn pull_request(conversation: &ConversationView) -> Markup {
    html! {
        @if let Some(it) = &conversation.pull_request {
            a href=(it.url) rel="noreferrer" { @if it.needs_opening { "Open one for the pushed branch" } @else { "View it" } }
            @if it.is_behind { div.sub { "lacks the latest changes" } }
        }
    }
}
