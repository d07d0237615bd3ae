//! A command's log. `assets/log.js` keeps a few chunks of its lines in the page at a time.

use ac_console_api::JobView;
use ac_console_store::EXPIRED;
use ac_protocol::Id;
use axum::response::{Html, IntoResponse};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{Page, PageRequest, layout::PageQuery};
use ac_console::services::logs::{
    lines::Line,
    screen::{Colour, Span},
};

const CHUNK_LINES: u64 = 200;

#[derive(Deserialize)]
pub struct Params {
    id: Id,
    /// From 0. By default, and past the end, it is the last.
    chunk: Option<u64>,
}

pub fn frame(view: &JobView) -> Markup {
    let id = &view.job.id;
    html! {
        @if view.log_expired { p.note { "There is no output to show: " (EXPIRED) "." } } @else {
            section #log.log data-job=(id) data-chunk-lines=(CHUNK_LINES) aria-label="Output" {
                div.toolbar {
                    form role="search" {
                        input type="search" placeholder="Search the log" aria-label="Search the log";
                        button value="next" aria-label="Next match" { "↓" }
                        button value="previous" aria-label="Previous match" { "↑" }
                        output {}
                    }
                    button type="button" data-go="top" { "Top" }
                    button type="button" data-go="follow" aria-pressed="true" { "Follow" }
                    a.button href={ "api/jobs/" (id) "/log" } download={ (id) ".log" } { "Download" }
                }
                div.lines tabindex="0" role="region" aria-label="Lines of output" {}
            }
        }
    }
}

pub async fn chunk(
    request: PageRequest,
    PageQuery(Params { id, chunk }): PageQuery<Params>,
) -> Page {
    let row = request.app.jobs.get(id).await?;
    let number =
        move |count: u64| chunk.unwrap_or(u64::MAX).min(count.saturating_sub(1) / CHUNK_LINES);
    let pick = move |count| number(count) * CHUNK_LINES..(number(count) + 1) * CHUNK_LINES;
    let (count, lines) = request.app.logs.lines(&row, pick).await?;
    let has_ended = row.view.job.status.is_final();
    let chunk = html! {
        div data-chunk=(number(count)) data-lines=(count) data-ended[has_ended] {
            @if count == 0 { p.empty { @if has_ended { "It printed nothing." } @else { "No output yet." } } }
            @for Line { number, remark, spans } in &lines {
                div id={ "L" (number) } class=[remark] {
                    a href={ "#L" (number) } tabindex="-1" { (number) }
                    span { @if let Some(kind) = remark { (kind) ": " } @for span in spans { (styled(span)) } }
                }
            }
        }
    };
    Ok(Html(chunk.into_string()).into_response())
}

fn styled(Span { text, style }: &Span) -> Markup {
    let colours = [("fg", style.text), ("bg", style.background)]
        .map(|(part, colour)| colour.map(|Colour(it)| format!("{part}{it}")));
    let marks = [
        ("bold", style.is_bold),
        ("faint", style.is_faint),
        ("italic", style.is_italic),
        ("underlined", style.is_underlined),
    ];
    let classes: Vec<_> = colours
        .into_iter()
        .chain(marks.map(|(name, is_on)| is_on.then(|| name.into())))
        .flatten()
        .collect();
    html! { @if classes.is_empty() { (text) } @else { span class=(classes.join(" ")) { (text) } } }
}
