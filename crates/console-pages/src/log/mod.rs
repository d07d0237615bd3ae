//! A command's log. `assets/log.js` keeps a few chunks of it in the page at a time.
//!
//! A chunk is a stretch of the lines that are not folded away, so a folded section costs one line
//! however long it is.

mod colours;
mod line;
pub(crate) mod sections;

use ac_console::services::logs::lines::{Drawn, fold_case};
use ac_console_api::JobView;
use ac_console_store::EXPIRED;
use ac_protocol::Id;
use axum::response::{Html, IntoResponse};
use maud::{Markup, html};
use serde::Deserialize;

use self::{
    line::Highlights,
    sections::{Folds, Sections},
};
use crate::{Page, PageRequest, layout::PageQuery};

const CHUNK_LINES: u64 = 200;

#[derive(Deserialize)]
pub struct Params {
    id: Id,
    /// From 0. By default, and past the end, it is the last.
    chunk: Option<u64>,
    /// Choose the chunk that has this line, and open its section.
    line: Option<u64>,
    /// Show this line whole, however long it is.
    whole: Option<u64>,
    /// How many lines the log had when the page was opened.
    seen: Option<u64>,
    #[serde(default)]
    folds: String,
    /// The text to highlight.
    #[serde(default)]
    q: String,
}

pub fn frame(view: &JobView) -> Markup {
    let id = &view.job.id;
    html! {
        @if view.log_expired { p.note { "There is no output to show: " (EXPIRED) "." } } @else {
            section #log.log data-job=(id) aria-label="Output" {
                div.toolbar {
                    form role="search" {
                        input type="search" placeholder="Search the log" aria-label="Search the log" autocapitalize="none" spellcheck="false";
                        button value="next" aria-label="Next match" { "↓" }
                        button value="previous" aria-label="Previous match" { "↑" }
                        output {}
                    }
                    button type="button" data-folds="open" hidden { "Expand all" }
                    button type="button" data-folds="closed" hidden { "Collapse all" }
                    button type="button" data-times aria-pressed="false" title="When each line was printed, in UTC" { "Times" }
                    button type="button" data-go="top" { "Top" }
                    button type="button" data-go="follow" { @if view.job.status.is_final() { "End" } @else { "Follow" } }
                    a.button href={ "api/jobs/" (id) "/log" } download={ (id) ".log" } { "Download" }
                }
                p.note.capped hidden { "This log reached its size limit, so the job's later output was not kept." }
                div.lines tabindex="0" role="region" aria-label="Lines of output" aria-describedby="log-keys" {}
                p #log-keys.keys {
                    "In the log, " kbd { "/" } " searches, " kbd { "n" } " and " kbd { "N" } " go through the matches, "
                    kbd { "j" } " and " kbd { "k" } " choose a line to link to, and " kbd { "Shift" } " makes it a range."
                }
            }
        }
    }
}

pub async fn chunk(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let logs = &request.app.logs;
    let row = request.app.jobs.get(params.id).await?;
    let outline = logs.outline(&row).await?;
    let seen = params.seen.unwrap_or(outline.lines);
    let mut folds = Folds::parse(&params.folds);
    let mut sections = Sections::new(&outline.markers, outline.lines, seen, &folds);
    if let Some(header) = params.line.and_then(|line| sections.open_at(line)) {
        folds.open(header);
    }
    let last = sections.shown_before(u64::MAX).saturating_sub(1) / CHUNK_LINES;
    let with_line = params.line.map(|line| sections.shown_before(line) / CHUNK_LINES);
    let number = with_line.or(params.chunk).unwrap_or(last).min(last);
    let ranges = sections.shown(number * CHUNK_LINES, CHUNK_LINES);

    let has_ended = row.view.job.status.is_final();
    let is_past_reach = ranges.last().is_some_and(|range| range.end <= outline.first_unsettled);
    let is_settled = has_ended || (number < last && is_past_reach);
    let has_sections = !sections.is_empty();
    let highlights = Highlights {
        query: fold_case(&params.q),
        // A machine says whether it masked anything only when the job ends.
        masks: row.view.job.masked || !has_ended,
        whole: params.whole,
    };
    let show = move |line| line::render(&line, &sections, &highlights);
    let Drawn { lines, has_loss } = logs.lines(&row, &outline, ranges, show).await?;
    let chunk = html! {
        div data-chunk=(number) data-unread[has_loss || outline.has_loss] data-last=(last) data-seen=(seen) data-folds=(folds) data-sections[has_sections]
            data-capped[row.position.is_capped] data-settled[is_settled] data-lines=(outline.lines) data-ended[has_ended] {
            @if outline.lines == 0 { p.empty { @if has_ended { "It printed nothing." } @else { "No output yet." } } }
            @for line in lines { (line) }
        }
    };
    Ok(Html(chunk.into_string()).into_response())
}
