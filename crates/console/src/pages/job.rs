//! One job: what it is, what it says, and all that can be done with it.

use ac_console_api::{ConversationView, JobView, MachineState, Role};
use ac_protocol::{
    Id,
    coding::{self, Approval, ApprovalKind, Diff},
    job::Status,
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Page, PageRequest,
    components::{self, ActionButton},
    conversation::Conversation,
    conversations, jobs,
    layout::PageQuery,
    log, markdown,
};

/// A title this long may have been truncated in the job's record. It cannot be allowed from a page
/// that lacks the whole text.
const MAYBE_CUT_BYTES: usize = 1000;

#[derive(Deserialize)]
pub struct Params {
    id: Id,
    /// Show the part of a conversation that ends at this place in its log.
    until: Option<u64>,
}

pub async fn show(
    request: PageRequest,
    PageQuery(Params { id, until }): PageQuery<Params>,
) -> Page {
    let row = request.app.jobs.get(id).await?;
    let view = &row.view;
    let job = &row.view.job;
    let conversation = match job.conversation {
        Some(_) => Some(Conversation::read(&request.app.logs, &row, until).await?),
        None => None,
    };
    let mut whole = None;
    if let Some(id) = view.conversation_id.clone() {
        let details = request.app.conversations.get(&request.session.caller, id).await?;
        let machine = request.app.machines.get(view.machine.to_string()).await?;
        whole = Some((details, if machine.profile.os == "windows" { "cmd" } else { "sh" }));
    }
    let content = html! {
        // A job that has not been accepted yet can turn out to be a conversation.
        div #job data-live data-pace=[(!job.status.is_final()).then_some("quick")] {
            div.heading {
                h1.label.mono[conversation.is_none()] { (jobs::title(view)) }
                span role="status" { (components::job_status(view)) }
                @if request.may(Role::Operator) { div.actions { (actions(view)) } }
            }
            (status_notes(view))
            section.card aria-label="Facts" { (facts(view)) }
            @if let Some(conversation) = &conversation {
                section #conversation.card.conversation aria-label="Conversation" {
                    div #turns { (conversation.render(&job.id)) }
                    div #waiting { (waiting(&request, view, &conversation.approvals)) }
                    @if request.may(Role::Operator) { (reply(view)) }
                }
            } @else {
                (log::frame(view))
            }
            @if let Some((details, shell)) = &whole { (conversations::overview(&request, details, &job.id, shell)) }
            (changes(&request, view, whole.as_ref().map(|(details, _)| &details.conversation)))
        }
    };
    request.page("Jobs", &jobs::title(view), content).await
}

/// The approvals that await an answer. `whole` may have them with their input and nothing cut.
pub fn waiting(request: &PageRequest, view: &JobView, whole: &[Approval]) -> Markup {
    let waiting = view
        .job
        .conversation
        .iter()
        .flat_map(|it| &it.waiting)
        .filter(|_| !view.job.status.is_final());
    html! {
        @for approval in waiting.map(|it| whole.iter().find(|whole| whole.id == it.id).unwrap_or(it)) {
            @let is_question = approval.kind == ApprovalKind::Question;
            form.ask.stack id={ "ask-" (view.job.id) "-" (approval.id) } data-api=(requests(view))
                data-body=(verb(coding::ANSWER, json!({ "id": view.job.id, "approval": approval.id })).to_string()) {
                p { strong { @match approval.kind {
                    ApprovalKind::Question => "It has a question",
                    ApprovalKind::Plan => "It wants to carry out this plan",
                    _ => "It wants to run this",
                } } @if let Some(deadline) = approval.deadline { span.sub { " · denied " (components::relative_time(deadline)) } } }
                @if approval.kind == ApprovalKind::Plan { div.prose { (markdown::render(&approval.title)) } } @else { pre { (approval.title) } }
                @if !approval.input.is_null() { details { summary { "The whole request" } pre { (format!("{:#}", approval.input)) } } }
                @if whole.is_empty() { p { a href={ "job?id=" (view.job.id) "#waiting" } { "See the whole request" } } }
                @if request.may(Role::Operator) && !(whole.is_empty() && approval.title.len() >= MAYBE_CUT_BYTES) {
                    @if is_question { textarea name="body.text" rows="2" aria-label="Your answer" placeholder="Your answer" {} }
                    div.actions {
                        button.primary name="body.allow" value="true" { @if is_question { "Answer" } @else { "Allow" } }
                        button name="body.allow" value="false" { @if is_question { "Decline" } @else { "Deny" } }
                    }
                    @if !is_question { details { summary { "Give a reason" } textarea name="body.text" rows="2" aria-label="The reason for a denial" data-submit="[value=false]" {} } }
                }
                output {}
            }
        }
    }
}

fn actions(view: &JobView) -> Markup {
    let id = &view.job.id;
    html! {
        @if view.job.status.is_final() {
            // The console has no request for a job that its machine started.
            @if view.started_by.is_some() {
                (ActionButton { label: "Run again", path: format!("jobs/{id}/rerun"), then: Some("open"), ..ActionButton::default() })
            }
        } @else {
            (ActionButton { label: "Cancel", class: "danger", path: format!("jobs/{id}/cancel"), ..ActionButton::default() })
        }
    }
}

/// Notes that say why the job is waiting, or what went wrong.
fn status_notes(view: &JobView) -> Markup {
    let job = &view.job;
    let machine = &view.machine_name;
    html! {
        div #situation role="status" {
            @if let Some(fault) = job.error.as_ref().filter(|_| job.status != Status::Cancelled) {
                p.note.bad { (fault.message) @if let Some(hint) = fault.details.get("hint").and_then(Value::as_str) { br; (components::with_code(hint)) } }
            }
            @if let Some(next) = &job.continued_by { p.note { "The machine queued " a href={ "job?id=" (next) } { "the next turn" } " for that time." } }
            @for warning in &job.warnings { p.note { "Not as asked: " (warning) "." } }
            @if job.masked { p.note { "Secrets were masked in its output, so the output is not exactly what the job wrote." } }
            @if !job.auto_run_files.is_empty() { p.note { "It changed files that tools run by themselves. Read them before you work in its folder: " code { (job.auto_run_files.join(", ")) } } }
            @if view.gaps > 0 { p.note { "Its log is incomplete. It has " (components::counted(view.gaps.into(), "gap")) ", marked where output is missing." } }
            @if job.conversation.as_ref().is_some_and(|it| it.missed_follow_up) { p.note { "It may have ended before its runtime was given a follow-up. Continue it with that." } }
            @match (view.machine_state, job.status, view.wait_until) {
                (_, status, _) if status.is_final() => {}
                (MachineState::Revoked, ..) => p.note { (machine) " was revoked, so the result will be known only if it is paired again." },
                (MachineState::Offline, _, Some(until)) => p.note { (machine) " is disconnected. The job is waiting for it, and expires " (components::relative_time(until)) "." },
                (MachineState::Offline, Status::Pending, None) => p.note { (machine) " is disconnected. The job is waiting for it." },
                (MachineState::Offline, Status::Running, _) => p.note { (machine) " is disconnected. The job is still running there, output will follow." },
                (MachineState::Offline, ..) => p.note { (machine) " is disconnected. The job was sent to it, and its output will follow." },
                _ if job.awaits_reset() => p.note { "It waits for a usage limit to reset, and starts " (components::relative_time(job.starts_at.unwrap_or_default())) "." },
                _ if view.held => p.note { (machine) " is full or draining. The job waits in the console until there is room." },
                _ if job.awaiting_approval => p.note { (machine) " cannot confine this job, which waits for " code { "ac-agent jobs approve " (job.id) } " there." },
                _ => @if let Some(other) = &job.blocked_by {
                    p.note { "It waits for job " a href={ "job?id=" (other) } { (other) } ", which works in the same folder." }
                },
            }
        }
    }
}

fn facts(view: &JobView) -> Markup {
    let job = &view.job;
    html! {
        dl.facts {
            div { dt { "Machine" } dd { a href={ "machine?id=" (view.machine) } { (view.machine_name) } @if let Some(repo) = &job.repo { " / " (repo) }
                @if let Some(tree) = &job.worktree { div.sub { (tree.branch) } } } }
            div { dt { "Started" } dd { (components::relative_time(job.created_at)) @if let Some(who) = &view.started_by { div.sub { "by " (who) } }
                @if let Some(schedule) = &job.schedule { div.sub { "by the schedule " a href={ "machine?id=" (view.machine) "#schedules" } { (schedule.name) } } } } }
            @if let Some(took) = components::duration(view) {
                div { dt { "Took" } dd { (took)
                    @if let Some(signal) = &job.signal { div.sub { "killed by " (signal.name) } } @else if let Some(code) = job.exit_code { div.sub { "exit code " (code) } } } }
            }
            @if let Some(permission) = job.permission {
                div { dt { "Permission" } dd { (permission) @if let Some(sandbox) = &job.sandbox { div.sub { "sandbox: " (sandbox) } } } }
            }
            @if !job.limits.is_empty() { div { dt { "Limits" } dd { (job.limits) } } }
            @if let Some(usage) = job.usage { div { dt { "Used" } dd { (usage) } } }
            @if let Some(hosts) = job.list_hosts(true) { div { dt { "Hosts reached" } dd { (hosts) } } }
            @if let Some(hosts) = job.list_hosts(false) { div { dt { "Hosts refused" } dd { (hosts) } } }
            @if let Some(agent) = &view.agent {
                div { dt { "Agent" } dd { a href={ "agents?agent=" (agent) "&machine=" (view.machine) } { (agent) } } }
            }
            @if let Some(conversation) = &job.conversation {
                div { dt { "Runtime" } dd { (conversation.runtime) @if let Some(model) = &conversation.model { div.sub { (model) } } } }
                div { dt { "Cost" } dd { (components::cost(&conversation.usage)) div.sub { (components::counted(conversation.usage.tokens(), "token")) } } }
            }
            div { dt { "Id" } dd { (job.id)
                @if let Some(earlier) = job.conversation.as_ref().and_then(|it| it.continues.as_ref()) { div.sub { "continues " a href={ "job?id=" (earlier) } { (earlier) } } } } }
        }
    }
}

/// The form that sends a follow-up while the job runs, and a continuation afterwards. One form does
/// both, so that typed text survives the job's end.
fn reply(view: &JobView) -> Markup {
    let job = &view.job;
    let (route, body, field, label) =
        match view.conversation_id.as_ref().filter(|_| job.status.is_final()) {
            Some(conversation) => {
                (conversations::jobs_route(conversation), json!({}), "job.prompt", "Continue")
            }
            None => {
                (requests(view), verb(coding::SEND, json!({ "id": job.id })), "body.text", "Send")
            }
        };
    html! {
        form #reply.reply data-api=(route) data-body=(body.to_string()) data-then=(if job.status.is_final() { "open" } else { "say:Sent." }) {
            textarea name=(field) rows="2" required aria-label="Follow-up" placeholder="Tell it more" {}
            button.primary { (label) }
            output {}
            @if job.status.is_final() {
                label #next-permission { "Permission for the next turn"
                    select name="job.permission" { option value="" { "As in the last turn" } (components::permissions(None)) }
                }
            }
        }
    }
}

fn changes(request: &PageRequest, view: &JobView, whole: Option<&ConversationView>) -> Markup {
    let job = &view.job;
    let last = whole.and_then(|it| it.changes.as_ref()).map_or(&job.id, |it| &it.job);
    html! {
        @if let Some(diff) = &job.diff {
            section #changes.card {
                div.heading { h2 { "Changes" } p.muted { (counts(diff)) } }
                @if *last != job.id { p.note { "The conversation has gone on. " a href={ "job?id=" (last) "#changes" } { "See its latest changes" } "." } }
                @if let Some(turn) = job.turn_diff.as_ref().filter(|turn| *turn != diff) {
                    details #turn-changes { summary { "In this turn alone: " (counts(turn)) } (patch(view, turn, "turn-diff")) }
                }
                (patch(view, diff, "diff"))
                @if job.worktree.is_some() && diff.file_count > 0 && *last == job.id && request.may(Role::Operator) {
                    (publish(view, whole))
                }
            }
        }
    }
}

fn counts(diff: &Diff) -> Markup {
    html! { (components::counted(diff.file_count, "file")) " " span.good { "+" (diff.added) } " " span.bad { "−" (diff.removed) } }
}

fn patch(view: &JobView, diff: &Diff, panel: &str) -> Markup {
    html! {
        @if !diff.left_out.is_empty() { p.note { "The patch lacks the content of " (diff.left_out.join(", ")) "." } }
        @if let Some(error) = &diff.error { p.note { (error) } } @else if diff.file_count > 0 {
            div data-panel={ "machine=" (view.machine) "&kind=" (panel) "&of=" (view.job.id) } {}
        }
    }
}

/// The form that pushes what this page shows. A command with a worktree of its own has no
/// conversation.
fn publish(view: &JobView, whole: Option<&ConversationView>) -> Markup {
    let id = &view.job.id;
    let (route, body, prefix) = match whole {
        Some(it) => (format!("conversations/{}/pull-request", it.id), json!({ "shown": id }), ""),
        None => (requests(view), verb(coding::PUBLISH, json!({ "id": id })), "body."),
    };
    let is_open = whole.and_then(|it| it.pull_request.as_ref()).is_some_and(|it| !it.needs_opening);
    html! {
        form #publish.row data-api=(route) data-body=(body.to_string()) data-then="link" {
            label { @if is_open { "Commit message" } @else { "Title" } input name={ (prefix) "title" } placeholder="The start of the first prompt" maxlength="256"; }
            label.check hidden[is_open] { input type="checkbox" name={ (prefix) "draft" }; "Draft" }
            @if whole.is_some() { label.check { input type="checkbox" name="includeUnpushed"; "With the owner's unpushed commits" } }
            button.primary { @if is_open { "Update the pull request" } @else { "Open a pull request" } }
            output {}
        }
    }
}

fn requests(view: &JobView) -> String {
    format!("machines/{}/requests", view.machine)
}

fn verb(name: &str, body: Value) -> Value {
    json!({ "verb": name, "body": body })
}
