//! The page of who did what.

pub mod pending;
mod sentence;

use ac_console_api::{ActivityKind, AuditEntry, AuditFilter, Outcome};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    Page, PageRequest,
    components::{self, PAGE_SIZE, badge, filter_field, href},
    layout::PageQuery,
    words,
};

/// Each with its name in the address and in the menu.
const KINDS: [(ActivityKind, &str, &str); 5] = [
    (ActivityKind::Jobs, "jobs", "Jobs and schedules"),
    (ActivityKind::Machines, "machines", "Machines"),
    (ActivityKind::Access, "access", "People, tokens and access"),
    (ActivityKind::Waiting, "waiting", "Waiting for a machine"),
    (ActivityKind::Failed, "failed", "Refused or failed"),
];

#[derive(Deserialize)]
pub struct Params {
    who: Option<String>,
    machine: Option<String>,
    kind: Option<String>,
    before: Option<i64>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let Params { who, machine, kind, before } = &params;
    let kind = KINDS.into_iter().find(|(_, name, _)| Some(*name) == kind.as_deref());
    let filter = AuditFilter {
        who: who.clone(),
        machine: machine.as_ref().map(|it| it.trim().into()),
        kind: kind.map(|it| it.0),
        before: *before,
        limit: Some(PAGE_SIZE as u32 + 1),
        job: None,
    };
    let (mut entries, mistake) =
        components::or_mistake(request.app.reporting.audit_entries(filter).await)?;
    let fields =
        [("who", who.as_deref()), ("machine", machine.as_deref()), ("kind", kind.map(|it| it.1))];
    let page =
        |before: Option<&str>| href("activity", &[&fields[..], &[("before", before)]].concat());
    let next = components::last_of_page(&mut entries).map(|last| page(Some(&last.seq.to_string())));
    let content = html! {
        div.heading { h1 { "Activity" } p.muted { "Who did what, and how it turned out" } }
        (components::filters("activity", html! {
            (filter_field("Who", "who", who.as_deref(), None))
            (filter_field("Machine", "machine", machine.as_deref(), mistake.as_deref()))
            select name="kind" aria-label="Kind" {
                option value="" { "Everything" }
                @for (it, name, label) in KINDS { option value=(name) selected[kind.is_some_and(|kind| kind.0 == it)] { (label) } }
            }
        }))
        @if entries.is_empty() { (components::empty("Nothing matches.", html! { a href="activity" { "Show all activity" } })) }
        @else { div #activity.card { (list(&entries)) } }
        (components::pager(before.map(|_| page(None)), next))
    };
    request.page("Activity", "Activity", content).await
}

/// Each entry as a sentence, with its outcome and its time.
pub fn list<'a>(entries: impl IntoIterator<Item = &'a AuditEntry>) -> Markup {
    html! {
        ul.sentences {
            @for entry in entries {
                li id={ "action-" (entry.seq) } {
                    div {
                        (sentence::render(entry))
                        @if let Some(address) = entry.address.as_ref().filter(|_| entry.what == "signed-in") { span.sub { " From " (address) } }
                        @match &entry.outcome {
                            Some(Outcome::Waiting) => { " " (badge("warn", "waiting for the machine")) }
                            Some(Outcome::Failed { code, message }) => div.sub.bad { (components::with_code(&words::failure(code, message))) },
                            Some(Outcome::Done { note: Some(note) }) => div.sub { (note) },
                            _ => {}
                        }
                    }
                    (components::relative_time(entry.at))
                }
            }
        }
    }
}
