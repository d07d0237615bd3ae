//! What was asked of a machine and has not happened: it still waits, or it was refused.
//!
//! All of this comes from the audit log, so it outlasts a reload and shows in every tab.

use std::collections::HashSet;

use ac_console::state::AppState;
use ac_console_api::{AuditEntry, AuditFilter, JobView, Machine, Outcome};
use ac_console_store::{Result, now};
use ac_protocol::{Id, coding, job};
use maud::{Markup, html};

pub const DRAIN: &str = "machine.drain";
/// How long a refusal stays on its machine's or its job's page.
const REFUSAL_MILLIS: i64 = 3600 * 1000;

/// The latest that was done to a job. Newest first.
pub async fn of_job(app: &AppState, view: &JobView) -> Result<Vec<AuditEntry>> {
    let filter = AuditFilter { job: Some(view.job.id.clone()), ..AuditFilter::default() };
    app.reporting.audit_entries(filter).await
}

/// Lists the entries that wait, and the recent refusals that no later attempt has replaced.
pub fn section(entries: &[AuditEntry]) -> Markup {
    let mut attempted = HashSet::new();
    let is_open = |entry: &&AuditEntry| {
        let subject = &entry.subject;
        let is_latest =
            attempted.insert((entry.what.clone(), subject.name.clone(), subject.approval.clone()));
        match entry.outcome {
            Some(Outcome::Waiting) => true,
            Some(Outcome::Failed { .. }) => is_latest && now() - entry.at < REFUSAL_MILLIS,
            _ => false,
        }
    };
    let open: Vec<_> = entries.iter().filter(|it| it.what != job::START).filter(is_open).collect();
    html! { @if !open.is_empty() { section #pending.card aria-label="Waiting or refused" { (super::list(open)) } } }
}

/// Whether a machine is drained, or will be once it has done what waits for it.
pub fn is_drained(machine: &Machine, entries: &[AuditEntry]) -> bool {
    let waiting =
        entries.iter().find(|it| it.what == DRAIN && it.outcome == Some(Outcome::Waiting));
    waiting.map_or(machine.profile.offer.draining, |it| it.subject.undo != Some(true))
}

/// The cancel that a job was sent, or that is on its way.
pub fn cancel(entries: &[AuditEntry]) -> Option<&AuditEntry> {
    entries.iter().find(|it| it.what == job::CANCEL && !has_failed(it))
}

/// The answer that an approval was given, or that is on its way.
pub fn answer_to<'a>(approval: &Id, entries: &'a [AuditEntry]) -> Option<&'a AuditEntry> {
    let is_for_it =
        |entry: &AuditEntry| entry.subject.approval.as_deref() == Some(approval.as_str());
    entries.iter().find(|it| it.what == coding::ANSWER && is_for_it(it) && !has_failed(it))
}

fn has_failed(entry: &AuditEntry) -> bool {
    matches!(entry.outcome, Some(Outcome::Failed { .. }))
}
