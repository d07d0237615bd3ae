//! `jobs.wait` and `jobs.read`: a job's end and its output, for callers that get no stream.

use std::{collections::VecDeque, time::Duration};

use ac_jobs::{JobHandle, Snapshot, no_such_job};
use ac_log::Loss;
use ac_protocol::{
    Fault, Id,
    job::{Event, JobAnswer, Status},
};
use ac_verb::{Idempotency, JobSummary, Requirement, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Verb};

/// Clients commonly give a call up after a minute.
const DEFAULT_WAIT_MS: u64 = 50_000;
const MAX_WAIT_MS: u64 = 600_000;
/// About as much as a model can make use of at once.
const PAGE_BYTES: usize = 60_000;

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new("jobs.wait", Requirement::OwnJobs, Idempotency::Safe, wait).waiting().about(
            "Gives a job once it has ended or asks for an approval, or as it is when the time is up.",
        ),
        Verb::new("jobs.read", Requirement::OwnJobs, Idempotency::Safe, read)
            .about("Gives a page of about 60 KB of a job's output, as text."),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WaitInput {
    id: Id,
    /// 50000 by default, and capped at 600000.
    timeout_ms: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadInput {
    id: Id,
    /// 0, or the `nextOffset` of an earlier page.
    #[serde(default)]
    offset: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Page {
    /// Standard output and standard error as they came. Any other event is a line `[kind] data`.
    text: String,
    next_offset: u64,
    /// The job has ended, and this is the last page.
    eof: bool,
    status: Status,
}

/// Waits for a job to end, and gives its result with the start and the end of its output.
pub async fn summarize(mut handle: JobHandle) -> Result<JobSummary, Fault> {
    await_end(&mut handle).await;
    let Snapshot { job, stream_end } = handle.snapshot();
    let mut start = Vec::new();
    let mut end = VecDeque::new();
    let mut total = 0;
    let mut offset = 0;
    while offset < stream_end && !handle.is_deleted {
        let mut batch = handle.read(offset, PAGE_BYTES).await?;
        // These have a field of their own, so that the text is the command's.
        batch.events.retain(|it| {
            it.kind.as_str() != Event::NOTICE
                || job.warnings.iter().all(|text| *it.data != *text.as_bytes())
        });
        let bytes = as_text(&batch.events);
        let (early, late) = bytes.split_at(bytes.len().min(PAGE_BYTES / 2 - start.len()));
        start.extend(early);
        end.extend(late);
        end.drain(..end.len().saturating_sub(PAGE_BYTES / 2));
        total += bytes.len();
        offset = batch.end;
    }
    let omitted_bytes = Some(total - start.len() - end.len()).filter(|&omitted| omitted > 0);
    start.extend(omitted_bytes.map_or("", |_| "\n[…]\n").bytes().chain(end));
    Ok(JobSummary {
        text: String::from_utf8_lossy(&start).into(),
        id: job.id,
        status: job.status,
        exit_code: job.exit_code,
        permission: job.permission,
        warnings: job.warnings,
        omitted_bytes,
        error: job.error,
    })
}

/// Waits until a job has ended, or cannot go on until somebody decides something.
async fn await_end(handle: &mut JobHandle) {
    let is_at_work = |handle: &JobHandle| {
        let job = handle.job();
        let asks = job.conversation.is_some_and(|it| !it.waiting.is_empty());
        !job.status.is_final() && !job.awaiting_approval && !asks
    };
    while is_at_work(handle) && handle.changed().await {}
}

async fn wait(context: Context, input: WaitInput) -> Result<JobAnswer, Fault> {
    let mut handle = existing(context, input.id).await?;
    let limit = Duration::from_millis(input.timeout_ms.unwrap_or(DEFAULT_WAIT_MS).min(MAX_WAIT_MS));
    let _ = tokio::time::timeout(limit, await_end(&mut handle)).await;
    Ok(JobAnswer::new(handle.job()))
}

async fn read(context: Context, ReadInput { id, offset }: ReadInput) -> Result<Page, Fault> {
    let handle = existing(context, id).await?;
    let Snapshot { job, stream_end } = handle.snapshot();
    if offset > stream_end {
        return Err(invalid("the offset is past the end; give 0, or a page's `nextOffset`"));
    }
    let mut bytes = Vec::new();
    let mut next_offset = offset;
    if offset < stream_end {
        let batch = handle.read(offset, PAGE_BYTES).await?;
        if batch.loss == Some(Loss::BadOffset) {
            return Err(invalid("the offset is inside an event; give 0, or a page's `nextOffset`"));
        }
        bytes = as_text(&batch.events);
        next_offset = batch.end;
    }
    // A character belongs to the page that it starts in.
    bytes.drain(..if offset > 0 { rest_of_character(&bytes).len() } else { 0 });
    let mut ahead = next_offset;
    while !bytes.is_empty() && ahead < stream_end {
        let batch = handle.read(ahead, 1).await?;
        let next = as_text(&batch.events);
        bytes.extend(rest_of_character(&next));
        // Only a time stamp has no text.
        ahead = if next.is_empty() && batch.end > ahead { batch.end } else { stream_end };
    }
    let text = String::from_utf8_lossy(&bytes).into();
    let eof = job.status.is_final() && next_offset >= stream_end;
    Ok(Page { text, next_offset, eof, status: job.status })
}

async fn existing(context: Context, id: Id) -> Result<JobHandle, Fault> {
    let handle = context.jobs.find(context.request.scope, id).await?;
    handle.filter(|it| !it.is_deleted).ok_or_else(no_such_job)
}

/// Joins events as text. A line of one output is finished before the other output is given.
fn as_text(events: &[Event]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut unfinished = [Vec::new(), Vec::new()];
    let start_line = |text: &mut Vec<u8>| {
        if text.last().is_some_and(|&last| last != b'\n') {
            text.push(b'\n');
        }
    };
    let flush = |text: &mut Vec<u8>, unfinished: &mut [Vec<u8>; 2]| {
        for line in unfinished.iter_mut().filter(|line| !line.is_empty()) {
            start_line(text);
            text.append(line);
        }
    };
    for Event { kind, data, .. } in events.iter().filter(|it| it.kind.as_str() != Event::TIME) {
        match [Event::STDOUT, Event::STDERR].iter().position(|it| *it == kind.as_str()) {
            Some(output) => {
                let whole = memchr::memrchr(b'\n', data).map_or(0, |last| last + 1);
                if whole > 0 {
                    text.append(&mut unfinished[output]);
                }
                text.extend_from_slice(&data[..whole]);
                unfinished[output].extend_from_slice(&data[whole..]);
            }
            None => {
                flush(&mut text, &mut unfinished);
                start_line(&mut text);
                text.extend([format!("[{kind}] ").as_bytes(), data, b"\n"].concat());
            }
        }
    }
    flush(&mut text, &mut unfinished);
    text
}

/// The bytes at the start that go on from a UTF-8 character before them.
fn rest_of_character(bytes: &[u8]) -> &[u8] {
    let count = bytes.iter().take(char::MAX_LEN_UTF8 - 1).take_while(|&&byte| byte >> 6 == 0b10);
    &bytes[..count.count()]
}
