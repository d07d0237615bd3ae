//! The audit log's page.

use ac_console_api::AuditFilter;
use maud::html;

use super::{
    Page, PageRequest,
    components::{self, PAGE_SIZE, href},
    layout::PageQuery,
};

pub async fn show(
    request: PageRequest,
    PageQuery(AuditFilter { who, before, .. }): PageQuery<AuditFilter>,
) -> Page {
    let filter = AuditFilter { who: who.clone(), before, limit: Some(PAGE_SIZE as u32 + 1) };
    let mut actions = request.app.reporting.audit_entries(filter).await?;
    let page =
        |before: Option<&str>| href("activity", &[("who", who.as_deref()), ("before", before)]);
    let next = components::last_of_page(&mut actions).map(|last| page(Some(&last.seq.to_string())));
    let rows = html! {
        @for action in &actions {
            tr {
                td.main {
                    @if let Some(job) = &action.job { a.name href={ "job?id=" (job) } { (action.what) } } @else { strong { (action.what) } }
                    @if action.detail != "{}" { div.sub.clip { (action.detail) } }
                }
                td data-label="Who" { a href=(href("activity", &[("who", Some(&action.who))])) { (action.who) } }
                td data-label="Machine" { (action.machine_name.as_deref().unwrap_or_default()) }
                td.tight data-label="When" { (components::relative_time(action.at)) }
            }
        }
    };
    let content = html! {
        div.heading {
            h1 { "Activity" }
            @if let Some(who) = &who { a.button href="activity" { "By " (who) " ×" } } @else { p.muted { "Who did what" } }
        }
        div #activity data-live {
            @if actions.is_empty() { p.empty { "Nothing yet." } } @else { div.card.flush { (components::table(&["What", "Who", "Machine", "When"], rows)) } }
            (components::pager(before.map(|_| page(None)), next))
        }
    };
    request.page("Activity", "Activity", content).await
}
