//! A job's log as server-sent events: a `line` for each line of its output, and then `done`.

use std::fmt::Write;

use ac_jobs::{JobHandle, Snapshot};
use ac_os::describe;
use ac_protocol::{job::Event, limits::MAX_EVENT_BYTES};
use ac_v2_verbs::legacy_view;
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream};
use hyper::StatusCode;
use serde_json::{Value, json};

use super::{Body, Response};

/// A longer line is cut, and ends in an ellipsis. `ac-agent jobs logs` has all of it.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Streams the lines after the one numbered `last_event_id`, or all of them, while that is allowed.
pub fn stream(
    job: JobHandle,
    last_event_id: Option<u64>,
    is_allowed: impl Fn() -> BoxFuture<'static, bool> + Send + 'static,
) -> Response {
    let first_wanted = last_event_id.map_or(0, |id| id.saturating_add(1));
    let follower =
        Follower { job, offset: 0, lines: Lines { first_wanted, ..Lines::default() }, done: false };
    let chunks =
        stream::unfold(follower, async |mut follower| Some((follower.next().await?, follower)));
    let chunks = chunks.take_while(move |_| is_allowed()).boxed();
    Response::new(StatusCode::OK, Response::EVENTS, Body::Stream(chunks))
}

struct Follower {
    job: JobHandle,
    offset: u64,
    lines: Lines,
    done: bool,
}

/// Numbers the lines of both outputs together, from 0, in the order that they end.
#[derive(Default)]
struct Lines {
    next: u64,
    first_wanted: u64,
    /// Of stdout and of stderr.
    unfinished: [Vec<u8>; 2],
    frames: String,
}

impl Follower {
    /// A stream that ends without `done` tells its reader to come back.
    async fn next(&mut self) -> Option<Bytes> {
        while self.lines.frames.is_empty() && !self.done {
            let Snapshot { job, stream_end } = self.job.snapshot();
            if self.offset < stream_end {
                self.read().await?;
            } else if job.status.is_final() {
                let job = legacy_view(job);
                self.lines.finish(&json!({ "status": job.status, "exitCode": job.exit_code }));
                self.done = true;
            } else if !self.job.changed().await {
                return None;
            }
        }
        Some(Bytes::from(std::mem::take(&mut self.lines.frames)))
            .filter(|frames| !frames.is_empty())
    }

    async fn read(&mut self) -> Option<()> {
        let batch = self.job.read(self.offset, MAX_EVENT_BYTES).await;
        let batch = batch.inspect_err(|error| tracing::warn!("{}", describe(error))).ok()?;
        self.offset = batch.end;
        for Event { kind, data, .. } in batch.events {
            match kind.as_str() {
                Event::STDOUT => self.lines.push(0, &data),
                Event::STDERR => self.lines.push(1, &data),
                Event::GAP => {
                    self.lines.unfinished = Default::default();
                    self.lines.next =
                        self.job.line_feeds_before(batch.end).await.unwrap_or(self.lines.next);
                }
                _ => {}
            }
        }
        Some(())
    }
}

impl Lines {
    fn push(&mut self, output: usize, data: &[u8]) {
        for piece in data.split_inclusive(|&byte| byte == b'\n') {
            let (line, ended) = (&mut self.unfinished[output], piece.strip_suffix(b"\n"));
            // The byte past the limit shows that the line was cut.
            line.extend(ended.unwrap_or(piece).iter().take(MAX_LINE_BYTES + 1 - line.len()));
            if ended.is_some() {
                self.end_line(output);
            }
        }
    }

    fn finish(&mut self, result: &Value) {
        for output in 0..self.unfinished.len() {
            if !self.unfinished[output].is_empty() {
                self.end_line(output);
            }
        }
        let _ = write!(self.frames, "event: done\ndata: {result}\n\n");
    }

    fn end_line(&mut self, output: usize) {
        let (mut line, id) = (std::mem::take(&mut self.unfinished[output]), self.next);
        self.next += 1;
        if id < self.first_wanted {
            return;
        }
        if line.len() > MAX_LINE_BYTES {
            line.splice(MAX_LINE_BYTES.., "…".bytes());
        }
        let text = Value::from(String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(&line)));
        let _ = write!(self.frames, "id: {id}\nevent: line\ndata: {text}\n\n");
    }
}
