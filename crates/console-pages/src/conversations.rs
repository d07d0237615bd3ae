//! The list of conversations.

use ac_console_api::{ConversationFilter, ConversationView, Role};
use ac_protocol::Id;
use maud::{Markup, html};

use crate::{
    Page, PageRequest,
    components::{self, PAGE_SIZE, href},
    job::changes,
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

pub fn table(conversations: &[ConversationView]) -> Markup {
    let heads = ["Conversation", "Status", "Machine", "Cost", "Pull request", "Updated"];
    components::table(&heads, html! { @for it in conversations { (row(it)) } })
}

fn row(it: &ConversationView) -> Markup {
    html! {
        tr id={ "conversation-" (it.id) } {
            td.main {
                a.name.clip href={ "conversation?id=" (it.id) } { (it.title) }
                div.sub { (components::counted(it.turns.into(), "turn"))
                    @if let Some(total) = it.changes.as_ref().filter(|it| it.file_count > 0) { " · " (changes::line_counts(total.added, total.removed)) }
                    @if let Some(agent) = &it.agent { " · " (agent) } }
            }
            td data-label="Status" { div { (components::status(it.status))
                @if let Some(next) = &it.next_turn { div.sub { "continues " (components::relative_time(next.starts_at)) } } } }
            td data-label="Machine" { div { a href={ "machine?id=" (it.machine) } { (it.machine_name) } @if let Some(repo) = &it.repo { span.muted { " / " (repo) } } } }
            td.tight data-label="Cost" { div { (components::cost(&it.usage)) } }
            td data-label="Pull request" { @if let Some(link) = &it.pull_request { div { (changes::pull_request(link)) } } }
            td.tight data-label="Updated" { (components::relative_time(it.updated_at)) }
        }
    }
}
