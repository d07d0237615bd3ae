//! Renders a part of a conversation: its turns and commands, oldest first.

use ac_console_api::{AuditEntry, Outcome, Role};
use ac_console_store::{EXPIRED, Result};
use ac_protocol::{
    Id,
    coding::{self, FollowUp},
    job::{self, Status},
};
use maud::{Markup, html};

use super::{
    Chat, changes_address, entries,
    part::{Part, Piece, Place},
};
use crate::{
    actions::{Action, Seen},
    activity::pending,
    components,
    job::{approvals, artifacts, changes, facts},
    jobs, markdown,
};

const MAX_OUTPUT_LINE_CHARS: usize = 300;

/// Where the page is scrolled to when it opens.
pub enum Landing {
    Start,
    End,
    Turn(Id),
}

pub async fn render(chat: &Chat, part: &Part, landing: Landing) -> Result<Markup> {
    let address =
        |side: &str, Place { job, at }| format!("{}&turn={job}&{side}={at}", chat.address());
    let landing = match landing {
        Landing::Start => "start".into(),
        Landing::End => "end".into(),
        Landing::Turn(id) => format!("turn-{id}"),
    };
    Ok(html! {
        div #thread data-land=(landing) data-start=[part.start().map(|it| address("from", it))] data-has-later[part.later.is_some()] {
            @match part.start().filter(|_| part.has_earlier) {
                Some(start) => p #earlier.more { a.button.small href=(address("until", start)) { "Earlier messages" } },
                None => (chat.about()),
            }
            @for (index, piece) in part.pieces.iter().enumerate() {
                (render_piece(chat, piece, part.later.is_none() && index + 1 == part.pieces.len()).await?)
            }
            @if let Some(later) = part.later.clone() { p #later.more { a.button.small href=(address("from", later)) { "Later messages" } } }
        }
    })
}

async fn render_piece(chat: &Chat, piece: &Piece, is_last: bool) -> Result<Markup> {
    let view = &piece.row.view;
    let job = &view.job;
    let actions = pending::of_job(&chat.request.app, view).await?;
    // The others have places of their own.
    let is_listed = |it: &&AuditEntry| match it.outcome {
        Some(Outcome::Waiting) => ![job::CANCEL, coding::ANSWER, coding::SEND].contains(&&*it.what),
        _ => it.what != job::CANCEL,
    };
    let listed = Vec::from_iter(actions.iter().filter(is_listed).cloned());
    Ok(html! {
        div.turn id={ "turn-" (job.id) } {
            @if piece.is_turn() { (turn(piece)) } @else { (command(piece)) }
            @if piece.transcript.end.is_none() {
                div.waiting { (approvals::render(&chat.request, view, &actions).await?) }
                @for (entry, text) in queued_messages(piece, &actions) {
                    div.said.queued id={ "queued-" (entry.seq) } {
                        span.words { (text) }
                        span.sub { @if entry.outcome == Some(Outcome::Waiting) { "Waiting for " (view.machine_label()) } @else { "Sent. It reads this next." } }
                    }
                }
                (facts::notes(view, &actions))
                (artifacts::section(&chat.request, &piece.row).await?)
                @if is_last || !job.status.is_final() { (pending::section(&listed)) }
                (footer(chat, piece, &actions, is_last))
            }
        }
    })
}

fn turn(Piece { row, input, transcript, .. }: &Piece) -> Markup {
    let job = &row.view.job;
    // The log has no prompt before the turn starts, nor if its caller did not want it there.
    let lacks_prompt = transcript.start == 0 && transcript.count_prompts() == 0;
    let prompt = input.as_ref().and_then(|it| it.prompt.as_deref()).unwrap_or(&job.label);
    html! {
        @if lacks_prompt { div.said { span.unseen { "Prompt: " } span.words { (prompt) } } }
        @if row.view.log_expired {
            p.remark { "Only its answer is left: " (EXPIRED) "." }
            @if let Some(answer) = job.conversation.as_ref().and_then(|it| it.answer.as_ref()) { div.prose { (markdown::render(answer)) } }
        }
        @for entry in &transcript.entries { (entries::render(row, entry)) }
    }
}

fn command(Piece { row, output: (count, lines), .. }: &Piece) -> Markup {
    let lines = Vec::from_iter(lines.iter().map(|line| format!("{line:.MAX_OUTPUT_LINE_CHARS$}")));
    html! {
        div.ran {
            p { code { span aria-hidden="true" { "$ " } (jobs::title(&row.view)) }
                a href={ "job?id=" (row.view.job.id) } { @if *count > lines.len() as u64 { "All " (components::counted(*count, "line")) } @else { "Open its log" } } }
            @if !lines.is_empty() { pre { (lines.join("\n")) } }
        }
    }
}

/// How a turn or a command stands, and what can be done with it.
fn footer(chat: &Chat, piece: &Piece, actions: &[AuditEntry], is_last: bool) -> Markup {
    let view = &piece.row.view;
    let job = &view.job;
    let action = |route: &str| Action::on(Seen::job(view), format!("jobs/{}/{route}", job.id));
    let is_active = chat.active.as_ref().is_some_and(|row| row.seq == piece.row.seq);
    let is_working = job.status == Status::Running && approvals::waiting(view).next().is_none();
    let diff = job.turn_diff.as_ref().map(|it| (it, Some(&job.id)));
    // A machine of an earlier version reports only the total.
    let diff = diff.or(job.diff.as_ref().filter(|_| is_last).map(|it| (it, None)));
    html! {
        @if let Some((diff, of)) = diff.filter(|(it, _)| it.file_count > 0) {
            a.changed href=(changes_address(&chat.conversation.id, of)) { span { "Changed " (changes::counts(diff)) } " " span.go { "Review" } }
        }
        div.ending {
            details {
                summary {
                    @if is_working { span.working-mark { "Working" } } @else if job.status != Status::Done { (components::job_status(view)) } @else { "Done" }
                    @if let Some(took) = components::duration(view).filter(|_| job.status.is_final()) { " · " (took) }
                    @if let Some(code) = job.exit_code.filter(|_| !piece.is_turn()) { " · exit code " (code) }
                    @if let Some(turn) = job.conversation.as_ref().filter(|it| it.usage.requests > 0) { " · " (components::cost(&turn.usage)) }
                    " · " (components::relative_time(job.ended_at.unwrap_or(job.created_at)))
                }
                (facts::facts(view))
            }
            @if chat.request.may(Role::Operator) {
                div.actions {
                    @if job.status.is_final() {
                        @if is_last && view.started_by.is_some() { (action("rerun").opens_job().button("Run again", "small plain")) }
                    } @else if !is_active && pending::cancel(actions).is_none() {
                        (action("cancel").button(if job.awaits_reset() { "Do not continue" } else { "Take back" }, "small"))
                    }
                }
            }
        }
    }
}

/// The follow-ups that the runtime has not been given yet, oldest first.
fn queued_messages<'a>(piece: &Piece, actions: &'a [AuditEntry]) -> Vec<(&'a AuditEntry, String)> {
    let is_sent = |it: &&AuditEntry| {
        it.what == coding::SEND && !matches!(it.outcome, Some(Outcome::Failed { .. }))
    };
    let reports_prompts = piece.input.as_ref().is_none_or(|it| it.report.is_none());
    let given =
        (piece.transcript.start == 0 && reports_prompts && !piece.row.view.job.status.is_final())
            .then(|| piece.transcript.count_prompts().saturating_sub(1));
    let sent = actions.iter().rev().filter(is_sent).enumerate();
    sent.filter(|(index, it)| {
        given.map_or(it.outcome == Some(Outcome::Waiting), |given| *index >= given)
    })
    .map(|(_, entry)| (entry, text_of(&entry.detail)))
    .collect()
}

/// A follow-up's text, from the start of its input, which is all that the audit log keeps.
fn text_of(detail: &str) -> String {
    let parse = |json: &str| serde_json::from_str::<FollowUp>(json).ok().map(|it| it.text);
    // The cut can fall inside an escape, of which the longest is a surrogate pair.
    let mut ends = (0..=detail.len()).rev().take(13);
    let closed = || ends.find_map(|end| parse(&format!("{}…\"}}", detail.get(..end)?)));
    parse(detail).or_else(closed).unwrap_or_else(|| "A message".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follow_up_is_read_wherever_its_input_was_cut() {
        assert_eq!(text_of(r#"{"id":"j","text":"a\nb"}"#), "a\nb");
        assert_eq!(text_of(r#"{"id":"j","text":"café\u00"#), "café…");
        assert_eq!(text_of(r#"{"text":"first"#), "A message");
    }
}
