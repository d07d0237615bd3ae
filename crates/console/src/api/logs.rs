//! A job's log in its three forms: raw output, binary records, and server-sent events.

use ac_console_api::record::{self, Record};
use ac_console_store::{Error, LogUnit, Result};
use ac_log::{Batch, Loss};
use ac_protocol::{ErrorCode, Id, Timestamp, job::Event};
use axum::{
    Extension, Json,
    body::Body,
    http::{HeaderMap, header},
    response::{IntoResponse, Response, Sse, sse},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    App, AuthedCaller,
    extract::{Path, Query},
    route_table::{Described, describe_answer},
};
use crate::{
    http::error::ApiResult,
    services::{
        auth::Caller,
        logs::{
            follower::{Follower, Item},
            lines::Matches,
        },
    },
    state::AppState,
};

/// The number of gaps in raw output, as far as is known when the response starts.
const GAPS_HEADER: &str = "x-log-gaps";
/// The most bytes that a cursor's record takes.
const MAX_CURSOR_BYTES: usize = 32;
/// Keeps nginx from holding a live stream back.
const UNBUFFERED: [(&str, &str); 1] = [("x-accel-buffering", "no")];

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
    /// Give each event its time. Records get one of the kind `time` before them, which `after`
    /// does not count.
    #[serde(default)]
    timestamps: bool,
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
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
    Query(query): Query<RawQuery>,
) -> ApiResult<Log<false>> {
    let (measure, kinds): (_, &[_]) = match query.stream {
        Some(Output::Stdout) => (LogUnit::Stdout, &[Event::STDOUT]),
        Some(Output::Stderr) => (LogUnit::Stderr, &[Event::STDERR]),
        None => (LogUnit::Output, &[Event::STDOUT, Event::STDERR]),
    };
    let mut follower = open(&app, caller, id, query.follow).await?;
    let mut to_skip = query.offset - follower.seek_before(measure, query.offset).await?;
    let known_gaps = follower.job().gaps + u32::from(follower.job().log_expired);
    let name = follower.job().job.id.clone();
    let mut losses = 0;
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
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
    Query(query): Query<EventsQuery>,
    headers: HeaderMap,
) -> ApiResult<Log<true>> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let after = text("last-event-id").and_then(|id| id.parse().ok()).unwrap_or(query.after);
    let mut follower = open(&app, caller, id, query.follow.unwrap_or(true)).await?;
    let passed = match query.cursor {
        Some(cursor) => follower.seek_to(cursor).await.map(|()| 0)?,
        None => follower.seek_before(LogUnit::Events, after).await?,
    };
    let mut counter = EventCounter { passed, after, wants_time: query.timestamps, time: None };
    let accepts = |wanted| text("accept").is_some_and(|accepted| accepted.contains(wanted));
    if accepts("text/event-stream") {
        let events = items(follower)
            .map_ok(move |item| stream::iter(as_server_sent(item, &mut counter)))
            .try_flatten();
        return Ok(Log((UNBUFFERED, Sse::new(flush_before_error(events))).into_response()));
    }
    let with_cursors = accepts(record::WITH_CURSORS);
    Ok(respond(follower, record::MEDIA_TYPE, move |item| {
        as_records(item, &mut counter, with_cursors)
    }))
}

/// All of a job's records, as the answer to the request that has started it.
pub async fn of_new_job(
    app: &AppState,
    caller: Caller,
    id: Id,
    wants_time: bool,
) -> Result<Response> {
    let header = [(record::FOLLOW_HEADER, id.to_string())];
    let follower = open(app, caller, id, true).await?;
    let mut counter = EventCounter { passed: 0, after: 0, wants_time, time: None };
    let log: Log<true> =
        respond(follower, record::MEDIA_TYPE, move |item| as_records(item, &mut counter, true));
    Ok((header, log).into_response())
}

pub async fn search(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
    Query(query): Query<SearchQuery>,
) -> ApiResult<Json<Matches>> {
    Ok(Json(app.logs.search(&app.jobs.get_as(&caller, id).await?, query.q).await?))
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
struct EventCounter {
    passed: u64,
    after: u64,
    wants_time: bool,
    /// The last time stamp so far, if the client wants those.
    time: Option<Timestamp>,
}

impl EventCounter {
    /// Drops the leading events that the client already has. A gap for lost output is never
    /// dropped.
    fn skip(&mut self, batch: &mut Batch) {
        if batch.loss.is_some() {
            return;
        }
        let mut count = 0;
        while self.passed < self.after
            && let Some(event) = batch.events.get(count)
        {
            self.pass(event);
            count += 1;
        }
        batch.events.drain(..count);
    }

    /// Counts an event, and returns whether it is one for the client. A time stamp is not.
    fn pass(&mut self, event: &Event) -> bool {
        let kind = event.kind.as_str();
        if kind != Event::TIME {
            self.passed += 1;
        } else if self.wants_time {
            self.time = Event::time(kind, &event.data);
        }
        kind != Event::TIME
    }
}

fn as_records(item: Item, counter: &mut EventCounter, with_cursors: bool) -> Result<Bytes> {
    let mut records = Vec::new();
    match item {
        Item::Events(mut batch) => {
            counter.skip(&mut batch);
            records.reserve(
                batch.events.iter().map(ac_log::encoded_len).sum::<u64>() as usize
                    + MAX_CURSOR_BYTES,
            );
            // A cursor among the events that are being skipped would take its reader back.
            let has_caught_up = counter.passed >= counter.after;
            for event in &batch.events {
                // A gap for lost output is not among the events that `after` counts.
                if batch.loss.is_some() || counter.pass(event) {
                    if let Some(time) = counter.time.take() {
                        Record::put(&mut records, Event::TIME, time.to_string().as_bytes());
                    }
                    Record::put(&mut records, event.kind.as_str(), &event.data);
                }
            }
            if with_cursors && has_caught_up {
                Record::put(&mut records, record::CURSOR, batch.end.to_string().as_bytes());
            }
        }
        Item::Job(job) => Record::put(&mut records, record::JOB, &serde_json::to_vec(&job)?),
    }
    Ok(records.into())
}

fn as_server_sent(item: Item, counter: &mut EventCounter) -> Vec<Result<sse::Event>> {
    let mut batch = match item {
        Item::Events(batch) => batch,
        Item::Job(job) => {
            let json = serde_json::to_string(&job).map_err(Error::from);
            return vec![json.map(|json| sse::Event::default().event("job").data(json))];
        }
    };
    counter.skip(&mut batch);
    let mut bytes_after: u64 = batch.events.iter().map(ac_log::encoded_len).sum();
    let render = |event: Event| {
        bytes_after -= ac_log::encoded_len(&event);
        counter.pass(&event).then(|| {
            let mut data =
                json!({ "kind": event.kind, "data": event.data, "cursor": batch.end - bytes_after });
            if let Some(time) = counter.time {
                data["time"] = time.into();
            }
            Ok(sse::Event::default().id(counter.passed.to_string()).data(data.to_string()))
        })
    };
    batch.events.into_iter().filter_map(render).collect()
}

async fn open(app: &AppState, caller: Caller, id: Id, follow: bool) -> Result<Follower> {
    Follower::open(app.logs.clone(), app.jobs.clone(), app.auth.clone(), caller, id, follow).await
}

/// Streams a log as bytes.
fn respond<const EVENTS: bool>(
    follower: Follower,
    content_type: &'static str,
    mut render: impl FnMut(Item) -> Result<Bytes> + Send + 'static,
) -> Log<EVENTS> {
    let chunks = items(follower)
        .and_then(move |item| future::ready(render(item)))
        .try_filter(|chunk| future::ready(!chunk.is_empty()));
    let body = Body::from_stream(flush_before_error(chunks));
    Log(([(header::CONTENT_TYPE, content_type)], UNBUFFERED, body).into_response())
}

fn items(follower: Follower) -> impl Stream<Item = Result<Item>> {
    stream::try_unfold(follower, async |mut follower| {
        Ok(follower.next().await?.map(|item| (item, follower)))
    })
}

/// An error aborts the response. Yielding first lets the server send what came before it.
fn flush_before_error<T>(chunks: impl Stream<Item = Result<T>>) -> impl Stream<Item = Result<T>> {
    chunks.then(|chunk| async {
        if let Err(error) = &chunk {
            tracing::warn!("breaking off a log: {error}");
            tokio::task::yield_now().await;
        }
        chunk
    })
}
