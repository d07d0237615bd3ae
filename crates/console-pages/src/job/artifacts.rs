//! The files that a job has left, each as a download.

use ac_console_store::{Error, JobRow, Result};
use ac_protocol::{
    Id,
    files::{Entry, EntryKind},
};
use bytesize::ByteSize;
use maud::{Markup, html};

use crate::{
    PageRequest,
    components::{self, href},
    words,
};

/// The command line downloads any number.
const MAX_LISTED: usize = 200;
/// A longer list is folded, so that it does not push the log off the screen.
const MAX_UNFOLDED: u64 = 10;

pub async fn section(request: &PageRequest, row: &JobRow) -> Result<Markup> {
    let job = &row.view.job;
    let Some(summary) = &job.artifacts else { return Ok(html! {}) };
    let (entries, refusal) = match request.app.files.artifacts(row).await {
        Ok(list) => (list.entries, None),
        Err(Error::Refused(fault)) => (Vec::new(), Some(words::refusal(&fault))),
        Err(error) => return Err(error),
    };
    let exact = if job.retried_by.is_some() { " --this-attempt" } else { "" };
    let list = html! {
        ul { @for entry in entries.iter().take(MAX_LISTED) { li { (item(&job.id, entry)) } } }
        @if entries.len() > MAX_LISTED { p.muted { "Only the first " (MAX_LISTED) " are listed." } }
    };
    Ok(html! {
        section id={ "artifacts-" (job.id) } .card.stack.artifacts aria-label="Artifacts" {
            div.heading { h2 { "Artifacts" } p.muted { (summary) } }
            @for note in summary.notes().map(|it| words::sentences(&it)).chain(refusal) { p.note { (note) } }
            @if summary.count > MAX_UNFOLDED && !entries.is_empty() { details { summary { "Show the files" } (list) } }
            @else if !entries.is_empty() { (list) }
            @if !entries.is_empty() {
                p.muted { "This downloads them all, with their paths and run bits:" }
                (components::command(&format!("ac-agent console artifacts {}{exact} --download .", job.id)))
            }
        }
    })
}

fn item(job: &Id, Entry { path, kind, .. }: &Entry) -> Markup {
    html! {
        @match kind {
            EntryKind::File { blob, .. } => {
                a href=(href(&format!("api/jobs/{job}/artifacts/{blob}"), &[("name", path.rsplit('/').next())])) { (path) }
                span.muted { (ByteSize(blob.size)) }
            }
            EntryKind::Link { target } => { span { (path) } span.muted { "a link to " (target) } }
            EntryKind::Folder => { span { (path) } span.muted { "an empty folder" } }
        }
    }
}
