//! A job's log in its three forms: raw output, binary records, and server-sent events.

use std::io::Write;

use ac_log::{Batch, Loss};
use ac_protocol::{ErrorCode, Id, job::Event};
use axum::{
    Extension, Json,
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    HubState, Who,
    extract::{Path, Query},
    follower::{Follower, Item},
    table::{Described, describe_answer},
};
use crate::{
    error::{Error, Result},
    lines::Matches,
    record::{self, Record},
    store::Measure,
};

/// Says in how many places raw output lacks something, as far as is known when it starts.
const GAPS_HEADER: &str = "x-log-gaps";
/// The whole record.
const MAX_CURSOR_BYTES: usize = 32;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RawQuery {
    /// Bytes of the chosen output to skip.
    #[serde(default)]
    offset: u64,
    stream: Option<Output>,
    #[serde(default)]
    follow: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Output {
    Stdout,
    Stderr,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventsQuery {
    /// Where to start, as an earlier stream gave it. By default it is the log's start.
    cursor: Option<u64>,
    /// Events to skip from there.
    #[serde(default)]
    after: u64,
    follow: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchQuery {
    /// In any letter case.
    #[serde(default)]
    q: String,
}

/// A stream of events, or else of raw output.
pub struct Log<const EVENTS: bool>(Response);

pub async fn raw(
    State(hub): HubState,
    Extension(who): Who,
    Path(id): Path<Id>,
    Query(query): Query<RawQuery>,
) -> Result<Log<false>> {
    let (measure, kinds): (_, &[_]) = match query.stream {
        Some(Output::Stdout) => (Measure::Stdout, &[Event::STDOUT]),
        Some(Output::Stderr) => (Measure::Stderr, &[Event::STDERR]),
        None => (Measure::Output, &[Event::STDOUT, Event::STDERR]),
    };
    let mut follower = Follower::open(hub, who, id, query.follow).await?;
    let mut to_skip = query.offset - follower.seek_before(measure, query.offset).await?;
    let known_gaps = follower.job().gaps + u32::from(follower.job().log_expired);
    let (mut losses, name) = (0, follower.job().job.id.clone());
    let render = move |item| match item {
        // What is lost has no known length, so the offset could not be found beyond it.
        Item::Events(Batch { loss: Some(Loss::Damaged), .. }) if to_skip > 0 => Err(has_gap(&name)),
        Item::Events(batch) => {
            losses += u32::from(batch.loss.is_some());
            let mut output =
                Vec::with_capacity(batch.events.iter().map(|event| event.data.len()).sum());
            for event in batch.events.iter().filter(|event| kinds.contains(&event.kind.as_str())) {
                let skipped = to_skip.min(event.data.len() as u64);
                to_skip -= skipped;
                output.extend(&event.data[skipped as usize..]);
            }
            Ok(output.into())
        }
        // Raw output has no place to mark a gap, so the response is broken off at its end.
        Item::Job(view)
            if view.gaps + losses > known_gaps && (view.job.status.is_final() || !query.follow) =>
        {
            Err(has_gap(&name))
        }
        Item::Job(_) => Ok(Bytes::new()),
    };
    let mut log = respond(follower, "application/octet-stream", render);
    log.0.headers_mut().insert(GAPS_HEADER, known_gaps.into());
    Ok(log)
}

fn has_gap(job: &Id) -> Error {
    Error::refused(ErrorCode::Failed, format!("that of job {job} has a gap"))
}

pub async fn events(
    State(hub): HubState,
    Extension(who): Who,
    Path(id): Path<Id>,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<Log<true>> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let after = text("last-event-id").and_then(|id| id.parse().ok()).unwrap_or(query.after);
    let mut follower = Follower::open(hub, who, id, query.follow.unwrap_or(true)).await?;
    let passed = match query.cursor {
        Some(cursor) => follower.seek_to(cursor).await.map(|()| 0)?,
        None => follower.seek_before(Measure::Events, after).await?,
    };
    let mut counter = Counter { passed, after };
    let accepts = |wanted| text("accept").is_some_and(|accepted| accepted.contains(wanted));
    if accepts("text/event-stream") {
        return Ok(respond(follower, "text/event-stream", move |item| {
            as_server_sent(item, &mut counter)
        }));
    }
    let with_cursors = accepts(record::WITH_CURSORS);
    Ok(respond(follower, record::MEDIA_TYPE, move |item| {
        as_records(item, &mut counter, with_cursors)
    }))
}

pub async fn search(
    State(hub): HubState,
    Extension(who): Who,
    Path(id): Path<Id>,
    Query(query): Query<SearchQuery>,
) -> Result<Json<Matches>> {
    hub.search_log(&hub.job_for(&who, id).await?, query.q).await.map(Json)
}

impl<const EVENTS: bool> IntoResponse for Log<EVENTS> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<const EVENTS: bool> Described for Log<EVENTS> {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        let events = json!({ "text/event-stream": {}, record::MEDIA_TYPE: {} });
        describe_answer(
            operation,
            if EVENTS { events } else { json!({ "application/octet-stream": {} }) },
        );
    }
}

/// Numbers a log's events from 1.
struct Counter {
    passed: u64,
    after: u64,
}

impl Counter {
    /// Drops the leading events that the client already has. It is told of a loss in any case.
    fn skip(&mut self, batch: &mut Batch) {
        if batch.loss.is_some() {
            return;
        }
        let count = self.after.saturating_sub(self.passed).min(batch.events.len() as u64);
        batch.events.drain(..count as usize);
        self.passed += count;
    }
}

fn as_records(item: Item, counter: &mut Counter, with_cursors: bool) -> Result<Bytes> {
    let mut records = Vec::new();
    match item {
        Item::Events(mut batch) => {
            counter.skip(&mut batch);
            records.reserve(
                batch.events.iter().map(ac_log::encoded_len).sum::<u64>() as usize
                    + MAX_CURSOR_BYTES,
            );
            for event in &batch.events {
                Record::put(&mut records, event.kind.as_str(), &event.data);
            }
            // A cursor among the events that are being skipped would take its reader back.
            if with_cursors && counter.passed >= counter.after {
                Record::put(&mut records, record::CURSOR, batch.end.to_string().as_bytes());
            }
        }
        Item::Job(job) => Record::put(&mut records, record::JOB, &serde_json::to_vec(&job)?),
    }
    Ok(records.into())
}

fn as_server_sent(item: Item, counter: &mut Counter) -> Result<Bytes> {
    let mut text = Vec::new();
    match item {
        Item::Events(mut batch) => {
            counter.skip(&mut batch);
            let mut rest: u64 = batch.events.iter().map(ac_log::encoded_len).sum();
            for event in batch.events {
                counter.passed += 1;
                rest -= ac_log::encoded_len(&event);
                let event =
                    json!({ "kind": event.kind, "data": event.data, "cursor": batch.end - rest });
                write!(text, "id: {}\ndata: {event}\n\n", counter.passed)?;
            }
        }
        Item::Job(job) => write!(text, "event: job\ndata: {}\n\n", serde_json::to_string(&job)?)?,
    }
    Ok(text.into())
}

fn respond<const EVENTS: bool>(
    follower: Follower,
    content_type: &'static str,
    mut render: impl FnMut(Item) -> Result<Bytes> + Send + 'static,
) -> Log<EVENTS> {
    let items = stream::try_unfold(follower, async |mut follower| {
        Ok(follower.next().await?.map(|item| (item, follower)))
    });
    let chunks = items
        .and_then(move |item| future::ready(render(item)))
        .try_filter(|chunk| future::ready(!chunk.is_empty()))
        .then(async |chunk| {
            if let Err(error) = &chunk {
                tracing::warn!("breaking off a log: {error}");
                // What came before is sent first.
                tokio::task::yield_now().await;
            }
            chunk
        });
    // The second header keeps nginx from holding a live stream back.
    let headers = [(header::CONTENT_TYPE.as_str(), content_type), ("x-accel-buffering", "no")];
    Log((headers, Body::from_stream(chunks)).into_response())
}
