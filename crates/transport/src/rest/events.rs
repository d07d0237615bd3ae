//! A job's log as server-sent events: a `line` for each line of its output, and then `done`.
//!
//! The events are formatted here and not by `axum::response::Sse`, which makes a chunk of each one.
//! Through the relay every chunk costs a round trip, so a whole batch of lines must share a chunk.

use std::{convert::Infallible, fmt::Write, sync::Arc};

use ac_config::{Bearer, EXEC_CLAUDE};
use ac_jobs::JobHandle;
use ac_journal::{JournalError, Principal, Scope};
use ac_log::Batch;
use ac_os::describe;
use ac_protocol::{Id, job::Event, limits::MAX_EVENT_BYTES};
use ac_v2_verbs::legacy_view;
use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::{Value, json};

use super::{
    Rest,
    verbs::{self, PathParams},
};
use crate::http::{body::UnreadBody, headers, response::Rejection};

/// A longer line is cut, and ends in an ellipsis. `ac-agent jobs logs` has all of it.
const MAX_LINE_BYTES: usize = 1 << 20;
const STDOUT: usize = 0;
const STDERR: usize = 1;

struct Follower {
    rest: Arc<Rest>,
    token: String,
    plugin: Id,
    job: JobHandle,
    batches: BoxStream<'static, Result<Batch, JournalError>>,
    lines: Lines,
    is_done: bool,
}

/// Numbers the lines of both outputs together, from 0, in the order that they end.
#[derive(Default)]
struct Lines {
    next_id: u64,
    first_wanted_id: u64,
    /// The start of the current line, at [`STDOUT`] and [`STDERR`].
    unfinished: [Vec<u8>; 2],
    /// Formatted events that have not been sent yet.
    pending: String,
}

/// Streams a job's lines, starting after the one that `Last-Event-ID` names.
pub async fn follow(
    State(rest): State<Arc<Rest>>,
    path: PathParams,
    headers: HeaderMap,
    body: UnreadBody,
) -> Result<Response, Rejection> {
    // A caller may follow a job if it may get it.
    let get_job = rest.app.dispatcher.verbs().get("jobs.get")?;
    let plugin = verbs::authorize(&rest, &get_job, &headers).await?;
    let found = verbs::call(&rest, &get_job, &plugin, &path, body).await?;
    let id = path.ok().and_then(|path| path.iter().next()?.1.parse().ok());
    let Some(id) = id.filter(|_| found.status() == StatusCode::OK) else { return Ok(found) };
    let job = rest.app.jobs.get(Scope::of(&Principal::rest()), id).await?;
    let last_id = headers::number(&headers, "last-event-id");
    let first_wanted_id = last_id.map_or(0, |id| id.saturating_add(1));
    let follower = Follower {
        rest,
        token: headers::bearer(&headers).to_owned(),
        plugin: plugin.id,
        batches: job.events(0, MAX_EVENT_BYTES).boxed(),
        job,
        lines: Lines { first_wanted_id, ..Lines::default() },
        is_done: false,
    };
    let chunks = stream::unfold(follower, async |mut follower| {
        let chunk = follower.next_chunk().await?;
        Some((Ok::<_, Infallible>(chunk), follower))
    });
    Ok(([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(chunks)).into_response())
}

impl Follower {
    /// Waits for more events. If the stream ends without `done`, the client knows to reconnect.
    async fn next_chunk(&mut self) -> Option<String> {
        if self.is_done {
            return None;
        }
        while self.lines.pending.is_empty() {
            match self.batches.next().await {
                Some(Ok(batch)) => self.add(batch).await,
                Some(Err(error)) => {
                    tracing::warn!("{}", describe(&error));
                    return None;
                }
                None if self.job.job().status.is_final() => self.finish(),
                None => return None,
            }
        }
        if !may_still_follow(&self.rest, &self.token, &self.plugin).await {
            return None;
        }
        Some(std::mem::take(&mut self.lines.pending))
    }

    async fn add(&mut self, batch: Batch) {
        for Event { kind, data, .. } in batch.events {
            match kind.as_str() {
                Event::STDOUT => self.lines.push(STDOUT, &data),
                Event::STDERR => self.lines.push(STDERR, &data),
                Event::GAP => {
                    self.lines.unfinished = Default::default();
                    if let Some(count) = self.job.line_feeds_before(batch.end).await {
                        self.lines.next_id = count;
                    }
                }
                _ => {}
            }
        }
    }

    fn finish(&mut self) {
        let job = legacy_view(self.job.job());
        self.lines.finish(&json!({ "status": job.status, "exitCode": job.exit_code }));
        self.is_done = true;
    }
}

/// Checks the token, the policy and the grant again, because a stream can outlast any of them.
async fn may_still_follow(rest: &Rest, token: &str, plugin: &Id) -> bool {
    if !matches!(rest.pairing.check(token), Ok(Bearer::Right))
        || rest.app.config.current().policy.check(EXEC_CLAUDE).is_err()
    {
        return false;
    }
    let stored = rest.app.dispatcher.grants(&Principal::rest()).await;
    matches!(stored, Ok(Some(stored)) if stored.grants.allows(plugin, EXEC_CLAUDE))
}

impl Lines {
    fn push(&mut self, output: usize, data: &[u8]) {
        for piece in data.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut self.unfinished[output];
            let ended = piece.strip_suffix(b"\n");
            // The byte past the limit shows that the line was cut.
            line.extend(ended.unwrap_or(piece).iter().take(MAX_LINE_BYTES + 1 - line.len()));
            if ended.is_some() {
                self.end_line(output);
            }
        }
    }

    fn finish(&mut self, result: &Value) {
        for output in [STDOUT, STDERR] {
            if !self.unfinished[output].is_empty() {
                self.end_line(output);
            }
        }
        let _ = write!(self.pending, "event: done\ndata: {result}\n\n");
    }

    fn end_line(&mut self, output: usize) {
        let mut line = std::mem::take(&mut self.unfinished[output]);
        let id = self.next_id;
        self.next_id += 1;
        if id < self.first_wanted_id {
            return;
        }
        if line.len() > MAX_LINE_BYTES {
            line.splice(MAX_LINE_BYTES.., "…".bytes());
        }
        let text = Value::from(String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(&line)));
        let _ = write!(self.pending, "id: {id}\nevent: line\ndata: {text}\n\n");
    }
}
