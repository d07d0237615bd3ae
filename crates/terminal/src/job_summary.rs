//! Summaries of a job: its row in a listing, its details, how it ended, and the code to exit with.

use ac_protocol::{
    ErrorCode, Fault,
    coding::{Conversation, Diff, Usage},
    files::Artifacts,
    job::{Job, Status},
};

use crate::{note, output};

/// The job was refused or interrupted, or not all of its result and output could be fetched.
pub const NO_RESULT: u8 = 125;
/// As from `timeout`.
const TIMED_OUT: u8 = 124;
/// As from a shell.
const NOT_STARTED: u8 = 127;
/// As after Ctrl-C.
pub const CANCELLED: u8 = 130;
/// As a shell reports a program whose reader has left.
pub const READER_LEFT: u8 = 141;

pub const COLUMNS: [&str; 5] = ["JOB", "STATUS", "EXIT", "CREATED", "COMMAND"];

/// What a user can do about a refusal.
pub fn advice(fault: &Fault) -> Vec<String> {
    let detail = |name| fault.details.get(name)?.as_str();
    let grant = detail("capability").zip(detail("plugin"));
    let grant = grant.filter(|_| fault.code == ErrorCode::NotGranted).map(|(capability, plugin)| {
        format!(
            "an owner can run `ac-agent console grant MACHINE {capability} --plugin {plugin}`; if the \
             machine's policy forbids it too, run `ac-agent policy allow {capability}` there"
        )
    });
    detail("hint").map(String::from).into_iter().chain(grant).collect()
}

/// Prints how a job ended, unless its exit code says it all.
pub fn print_outcome(job: &Job) {
    let Job { id, status, signal, error, .. } = job;
    match (status, error, signal) {
        (Status::Cancelled, ..) => note!("job {id} was cancelled"),
        (Status::TimedOut, ..) => note!("job {id} timed out"),
        (_, None, Some(signal)) => note!("job {id} was killed by {}", signal.name),
        _ => {}
    }
    if let Some(fault) = error.as_ref().filter(|_| *status != Status::Cancelled) {
        note!("job {id} {status}: {}", fault.message.replace('\n', " | "));
        advice(fault).iter().for_each(|line| note!("{line}"));
    }
    for text in job.artifacts.iter().flat_map(|artifacts| artifacts.notes()) {
        note!("{text}");
    }
    if let Some(next) = &job.retried_by {
        note!("job {id} did not succeed, and job {next} is the next attempt");
    }
    if let Some(next) = &job.continued_by {
        note!("job {next} does so by itself; `ac-agent console cancel {next}` prevents that");
    } else if job.limit_resets_at().is_some() {
        job.warnings.iter().for_each(|warning| note!("{warning}"));
    }
    if job.conversation.as_ref().is_some_and(|it| it.missed_follow_up) {
        note!(
            "the job may have ended before its runtime was given a follow-up; continue it with that"
        );
    }
    if !job.auto_run_files.is_empty() {
        note!(
            "the job changed files that tools run by themselves; read them before you work in its folder: {}",
            job.auto_run_files.join(", ").replace(char::is_control, " ")
        );
    }
    if job.conversation.is_some() || job.worktree.is_some() {
        let spent =
            job.conversation.as_ref().map(|it| &it.usage).filter(|it| it.requests > 0).map(usage);
        let branch = job.worktree.as_ref().map(|tree| format!("branch {}", tree.branch));
        let facts = [Some(format!("job {id}")), spent, job.diff.as_deref().map(diff), branch];
        note!("{}", facts.into_iter().flatten().collect::<Vec<_>>().join("; "));
    }
}

/// Returns the code to exit with after following a job to its end.
pub fn exit_code(Job { status, exit_code, signal, error, .. }: &Job) -> u8 {
    let code = match (status, exit_code, signal) {
        (Status::Done, ..) => Some(0),
        (Status::Cancelled, ..) => Some(CANCELLED),
        (Status::TimedOut, ..) => Some(TIMED_OUT),
        (Status::Failed, Some(code), _) => u8::try_from(*code).ok().filter(|&code| code != 0),
        (Status::Failed, None, Some(signal)) => {
            u8::try_from(signal.number).ok().and_then(|it| it.checked_add(128))
        }
        _ => {
            error.as_ref().filter(|fault| fault.code == ErrorCode::SpawnFailed).map(|_| NOT_STARTED)
        }
    };
    code.unwrap_or(NO_RESULT)
}

/// A job under [`COLUMNS`].
pub fn row(job: &Job) -> [String; 5] {
    [
        job.id.to_string(),
        status(job),
        exit(job).unwrap_or_default(),
        output::time(job.created_at),
        job.label.clone(),
    ]
}

/// Every fact that a job has, as a name and a value.
pub fn details(job: &Job) -> impl Iterator<Item = [String; 2]> {
    let conversation =
        |fact: fn(&Conversation) -> Option<String>| job.conversation.as_deref().and_then(fact);
    let facts = [
        ("job", Some(job.id.to_string())),
        ("command", Some(job.label.clone())),
        ("status", Some(status(job))),
        ("exit", exit(job)),
        ("error", job.error.as_ref().map(ToString::to_string)),
        ("hint", job.error.as_ref().and_then(|it| Some(it.details.get("hint")?.as_str()?.into()))),
        (
            "behind",
            job.blocked_by.as_ref().map(|id| format!("job {id}, which works in the same folder")),
        ),
        ("limit resets", job.limit_resets_at().map(output::time)),
        ("continued by", job.continued_by.as_ref().map(ToString::to_string)),
        ("starts", job.starts_at.filter(|_| job.awaits_reset()).map(output::time)),
        ("retry of", job.retry_of.as_ref().map(ToString::to_string)),
        ("retried by", job.retried_by.as_ref().map(ToString::to_string)),
        ("repo", job.repo.clone()),
        ("commit", job.commit.clone()),
        ("artifacts", job.artifacts.as_deref().map(artifacts)),
        ("worktree", job.worktree.as_ref().map(|tree| tree.path.clone())),
        ("branch", job.worktree.as_ref().map(|tree| tree.branch.clone())),
        ("changes", job.diff.as_deref().map(diff)),
        ("continues", conversation(|it| Some(it.continues.as_ref()?.to_string()))),
        ("model", conversation(|it| it.model.clone())),
        (
            "session",
            conversation(|it| {
                Some(format!(
                    "{}{}",
                    it.session.as_ref()?,
                    if it.resumed == Some(false) { " (started cold)" } else { "" }
                ))
            }),
        ),
        ("approvals", conversation(|it| Some(it.approvals.to_string()))),
        (
            "waiting",
            conversation(|it| {
                it.waiting.first().map(|it| format!("{}: {}", it.id, output::one_line(&it.title)))
            }),
        ),
        ("usage", conversation(|it| Some(usage(&it.usage)))),
        ("answer", conversation(|it| it.answer.as_deref().map(output::one_line))),
        ("permission", job.permission.map(|permission| permission.to_string())),
        ("sandbox", job.sandbox.clone()),
        ("limits", (!job.limits.is_empty()).then(|| job.limits.to_string())),
        ("used", job.usage.map(|usage| usage.to_string())),
        ("hosts reached", job.list_hosts(true)),
        ("hosts refused", job.list_hosts(false)),
        ("auto-run files", (!job.auto_run_files.is_empty()).then(|| job.auto_run_files.join(", "))),
        ("not as asked", (!job.warnings.is_empty()).then(|| job.warnings.join("; "))),
        ("masked", job.masked.then(|| "secrets in its output".into())),
        ("plugin", Some(job.plugin.to_string())),
        ("created", Some(output::time(job.created_at))),
        ("started", job.started_at.map(output::time)),
        ("ended", job.ended_at.map(output::time)),
    ];
    facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?]))
}

/// `~` marks a cost that is partly an estimate from a price list. Neither use with no price nor
/// the lack of any report reads as zero.
pub fn cost(usage: &Usage) -> String {
    let mark = if usage.estimated_micro_usd > 0 { "~" } else { "" };
    let priced = match usage.micro_usd {
        1..100 => format!("{mark}<$0.0001"),
        micro_usd => format!("{mark}${:.4}", micro_usd as f64 / 1e6),
    };
    match usage.unpriced_requests {
        _ if *usage == Usage::default() => "none reported".into(),
        ..=0 => priced,
        count if usage.micro_usd == 0 => format!("{count} unpriced"),
        count => format!("{priced} + {count} unpriced"),
    }
}

pub fn usage(usage: &Usage) -> String {
    let read = usage.tokens().saturating_sub(usage.output_tokens);
    format!("{read} tokens in, {} out ({})", usage.output_tokens, cost(usage))
}

fn artifacts(artifacts: &Artifacts) -> String {
    [artifacts.to_string()].into_iter().chain(artifacts.notes()).collect::<Vec<_>>().join("; ")
}

fn diff(diff: &Diff) -> String {
    match (diff.file_count, &diff.error) {
        (0, Some(error)) => format!("no diff: {error}"),
        _ => changed(diff.file_count, diff.added, diff.removed),
    }
}

pub fn changed(files: u64, added: u64, removed: u64) -> String {
    match files {
        0 => "no changes".into(),
        1 => format!("1 file changed, +{added} -{removed}"),
        _ => format!("{files} files changed, +{added} -{removed}"),
    }
}

fn status(job: &Job) -> String {
    let has_waiting_approval = job.conversation.as_ref().is_some_and(|it| !it.waiting.is_empty());
    if job.awaiting_approval || has_waiting_approval {
        "needs approval".into()
    } else if job.awaits_reset() {
        "awaits a limit".into()
    } else {
        job.status.to_string()
    }
}

fn exit(job: &Job) -> Option<String> {
    job.exit_code.map(|code| code.to_string()).or_else(|| Some(job.signal.as_ref()?.name.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_use_that_is_priced_at_nothing_costs_zero() {
        let shown = |requests, micro_usd, unpriced| {
            let mut usage = Usage::default();
            usage.requests = requests;
            usage.micro_usd = micro_usd;
            usage.unpriced_requests = unpriced;
            cost(&usage)
        };
        assert_eq!(
            [shown(0, 0, 0), shown(2, 0, 2), shown(2, 9, 1), shown(1, 0, 0)],
            ["none reported", "2 unpriced", "<$0.0001 + 1 unpriced", "$0.0000"]
        );
    }
}
