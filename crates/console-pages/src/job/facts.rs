//! What a job's page says about it: its facts, and why it waits or went wrong.

use ac_console_api::{AuditEntry, JobView, MachineState, Outcome};
use ac_protocol::{Id, job::Status};
use bytesize::ByteSize;
use maud::{Markup, html};
use serde_json::Value;

use crate::{activity::pending, components, run, words};

/// Notes that say why the job is waiting, or what went wrong.
pub fn notes(view: &JobView, actions: &[AuditEntry]) -> Markup {
    let job = &view.job;
    let machine = view.machine_label();
    html! {
        div.situation role="status" {
            @if let Some(fault) = job.error.as_ref().filter(|_| job.status != Status::Cancelled) {
                p.note.bad { (components::with_code(&words::refusal(fault))) @if let Some(hint) = fault.details.get("hint").and_then(Value::as_str) { br; (components::with_code(hint)) } }
            }
            @if let Some(next) = &job.continued_by { p.note { "The machine queued " a href={ "job?id=" (next) } { "the next turn" } " for that time." } }
            @if let Some(next) = &job.retried_by { p #retried.note { "It was tried again, as " a href={ "job?id=" (next) } { "the next attempt" } "." } }
            @for warning in &job.warnings { p.note { "Not as asked: " (warning) "." } }
            @if job.masked { p.note { "Secrets were masked in its output, so the output is not exactly what the job wrote." } }
            @if !job.auto_run_files.is_empty() { p.note { "It changed files that tools run by themselves. Read them before you work in its folder: " code { (job.auto_run_files.join(", ")) } } }
            @if view.gaps > 0 { p.note { "Its log is incomplete. It has " (components::counted(view.gaps.into(), "gap")) ", marked where output is missing." } }
            @if job.conversation.as_ref().is_some_and(|it| it.missed_follow_up) { p.note { "It may have ended before its runtime was given a follow-up. Continue it with that." } }
            @if let Some(cancel) = pending::cancel(actions).filter(|_| !job.status.is_final()) {
                p #cancelling.note { (cancel.who) " cancelled this job " (components::relative_time(cancel.at)) ". "
                    @if cancel.outcome == Some(Outcome::Waiting) { "It will stop when " (machine) " hears of that." }
                    @else { "It was told to stop, and is killed if it does not." } }
            }
            @match (view.machine_state, job.status, view.wait_until) {
                (_, status, _) if status.is_final() => {}
                (None, _, until) => p #queued.note {
                    "It waits in the console. "
                    @if let Some(reason) = view.queue.as_ref().and_then(|it| it.reason.as_ref()) { (components::with_code(&words::sentences(reason))) " " }
                    @if let Some(until) = until { "If no machine takes it, it fails " (components::relative_time(until)) "." }
                },
                (Some(MachineState::Offline), ..) if job.preparing.is_some() => p.note { (machine) " is disconnected. It was getting the job ready, and goes on with that when it can." },
                (Some(MachineState::Revoked), ..) => p.note { (machine) " was revoked, so the result will be known only if it is paired again." },
                (Some(MachineState::Offline), _, Some(until)) => p.note { (machine) " is disconnected. The job is waiting for it, and expires " (components::relative_time(until)) "." },
                (Some(MachineState::Offline), Status::Pending, None) => p.note { (machine) " is disconnected. The job is waiting for it." },
                (Some(MachineState::Offline), Status::Running, _) => p.note { (machine) " is disconnected. The job was running when it left, and does not need the connection. Its output will follow." },
                (Some(MachineState::Offline), ..) => p.note { (machine) " is disconnected. The job was sent to it, and its output will follow." },
                _ if job.awaits_reset() => p.note { "It waits for a usage limit to reset, and starts " (components::relative_time(job.starts_at.unwrap_or_default())) "." },
                _ if view.held => p.note { (machine) " is full or draining. The job waits in the console until there is room." },
                _ if job.awaiting_approval => p.note { (machine) " has no sandbox, so this job waits for its owner to run " code { "ac-agent jobs approve " (job.id) } " there." },
                _ => @if let Some(status) = job.ending {
                    p.note { "It has ended as " (status) " on " (machine) ". The rest of its output is on its way." }
                } @else if let Some(step) = job.preparing {
                    p.note { "The job is " (step) "." }
                } @else if let Some(other) = &job.blocked_by {
                    p.note { "It waits for job " a href={ "job?id=" (other) } { (other) } ", which works in the same folder." }
                },
            }
        }
    }
}

pub fn facts(view: &JobView) -> Markup {
    let job = &view.job;
    html! {
        dl.facts {
            div { dt { "Machine" } dd { (components::machine_of(view)) @if let Some(repo) = &job.repo { " / " (repo) }
                @if let Some(commit) = &job.commit { div.sub { "at " code title=(commit) { (format!("{commit:.12}")) } } }
                @if let Some(tree) = &job.worktree { div.sub { (tree.branch) } } } }
            div { dt { @if job.started_at.is_some() { "Started" } @else { "Submitted" } } dd { (components::relative_time(job.started_at.unwrap_or(job.created_at))) @if let Some(who) = &view.started_by { div.sub { "by " (who) } }
                @if let Some((schedule, machine)) = job.schedule.as_ref().zip(view.machine.as_ref()) { div.sub { "by the schedule " a href={ "machine?id=" (machine) "#schedules" } { (schedule.name) } } } } }
            @if let Some(took) = components::duration(view) {
                div { dt { @if job.status.is_final() { "Took" } @else { "Running for" } } dd { (took)
                    @if let Some(signal) = &job.signal { div.sub { "killed by " (signal.name) } } @else if let Some(code) = job.exit_code { div.sub { "exit code " (code) } } } }
            }
            @if let Some(permission) = job.permission {
                div { dt { "Permission" } dd { (words::permission(permission)) @if let Some(sandbox) = &job.sandbox { div.sub { @if sandbox == "none" { "with no sandbox" } @else { "in the sandbox" } } } } }
            }
            @if !job.limits.is_empty() { div { dt { "Limits" } dd { (job.limits) } } }
            @if let Some(usage) = job.usage {
                div { dt { "Peak memory" } dd { (ByteSize(usage.peak_memory_bytes)) div.sub { (format!("{:.2}", usage.cpu_ms as f64 / 1000.0)) " s of CPU time" } } }
            }
            @if let Some(hosts) = job.list_hosts(true) { div { dt { "Hosts reached" } dd { (hosts) } } }
            @if let Some(hosts) = job.list_hosts(false) { div { dt { "Hosts refused" } dd { (hosts) } } }
            @if let Some(agent) = &view.agent {
                div { dt { "Agent" } dd { a href=(components::href("agents", &[("agent", Some(agent.as_str())), ("machine", view.machine.as_ref().map(Id::as_str))])) { (agent) } } }
            }
            @if let Some(conversation) = &job.conversation {
                div { dt { "Coding agent" } dd { (conversation.runtime) @if let Some(model) = &conversation.model { div.sub { (model) } } } }
                div { dt { "Cost" } dd { (components::cost(&conversation.usage)) div.sub { (components::counted(conversation.usage.tokens(), "token")) } } }
            }
            div { dt { "Id" } dd { code { (job.id) }
                @if let Some(earlier) = &job.retry_of { div.sub { "follows " a href={ "job?id=" (earlier) } { "an attempt that failed" } } }
                @if let Some(run) = run::of(view) { div.sub { "part of " a href={ "run?id=" (run) } { "a run on many machines" } } }
                @if let Some(earlier) = job.conversation.as_ref().and_then(|it| it.continues.as_ref()) { div.sub { "continues " a href={ "job?id=" (earlier) } { (earlier) } } } } }
        }
    }
}
