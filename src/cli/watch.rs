//! Showing a job at a terminal, the same whether it is read from a console or from the machine.

use std::io::{self, Write};

use ac_protocol::{
    ErrorCode,
    job::{Event, Job, Status},
};

use super::output::{self, Closed};

/// The job was refused or interrupted, or its result could not be fetched.
pub const NO_RESULT: u8 = 125;
/// As from `timeout`.
const TIMED_OUT: u8 = 124;
/// As from a shell.
const NOT_STARTED: u8 = 127;
/// As after Ctrl-C.
pub const CANCELLED: u8 = 130;

pub const COLUMNS: [&str; 5] = ["JOB", "STATUS", "EXIT", "CREATED", "COMMAND"];

/// Passes output through untouched, and says where some is missing.
pub fn show_event(kind: &[u8], data: &[u8]) -> Result<(), Closed> {
    match str::from_utf8(kind) {
        Ok(Event::STDOUT) => {
            let mut stdout = io::stdout().lock();
            stdout.write_all(data).and_then(|()| stdout.flush())?;
        }
        Ok(Event::STDERR) => io::stderr().write_all(data)?,
        Ok(Event::GAP) => note!("gap in the output: {}", String::from_utf8_lossy(data)),
        Ok(Event::NOTICE) => note!("{}", String::from_utf8_lossy(data)),
        _ => {}
    }
    Ok(())
}

/// Says how a job ended, unless its exit code says it all, and gives the code to exit with.
pub fn conclude(job: &Job) -> u8 {
    let Job { id, status, exit_code, signal, error, .. } = job;
    match (status, error, signal) {
        (Status::Cancelled, ..) => note!("job {id} was cancelled"),
        (Status::TimedOut, ..) => note!("job {id} timed out"),
        (_, None, Some(signal)) => note!("job {id} was killed by {}", signal.name),
        _ => {}
    }
    if let Some(fault) = error.as_ref().filter(|_| *status != Status::Cancelled) {
        note!("job {id} {status}: {fault}");
    }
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
    let facts = [
        ("job", Some(job.id.to_string())),
        ("command", Some(job.label.clone())),
        ("status", Some(status(job))),
        ("exit", exit(job)),
        ("error", job.error.as_ref().map(ToString::to_string)),
        ("repo", job.repo.clone()),
        ("permission", job.permission.map(|permission| permission.to_string())),
        ("sandbox", job.sandbox.clone()),
        ("masked", job.masked.then(|| "secrets in its output".into())),
        ("plugin", Some(job.plugin.to_string())),
        ("created", Some(output::time(job.created_at))),
        ("started", job.started_at.map(output::time)),
        ("ended", job.ended_at.map(output::time)),
    ];
    facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?]))
}

fn status(job: &Job) -> String {
    if job.awaiting_approval { "needs approval".into() } else { job.status.to_string() }
}

fn exit(job: &Job) -> Option<String> {
    job.exit_code.map(|code| code.to_string()).or_else(|| Some(job.signal.as_ref()?.name.clone()))
}
