//! A job's log in its three forms: raw output, binary records, and server-sent events.

use std::io::Write;

use ac_protocol::{Blob, Id, job::Event};
use axum::{
    Extension, Json,
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{TryStreamExt, future, stream};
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
    error::Result,
    lines::Matches,
    log::{JOB_RECORD, Record},
};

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
    /// Events to skip.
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
    let wanted = move |record: &Record| match query.stream {
        Some(Output::Stdout) => record.is(Event::STDOUT),
        Some(Output::Stderr) => record.is(Event::STDERR),
        None => record.is(Event::STDOUT) || record.is(Event::STDERR),
    };
    let mut to_skip = query.offset;
    let render = move |item| {
        let Item::Records(records) = item else { return Ok(Bytes::new()) };
        let mut output = Vec::with_capacity(records.len());
        for record in Record::split(records).filter(wanted) {
            let skipped = to_skip.min(record.data.len() as u64);
            to_skip -= skipped;
            output.extend(&record.data[skipped as usize..]);
        }
        Ok(output.into())
    };
    Ok(respond(
        Follower::open(hub, who, id, query.follow).await?,
        "application/octet-stream",
        render,
    ))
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
    let follower = Follower::open(hub, who, id, query.follow.unwrap_or(true)).await?;
    let mut counter = Counter { passed: 0, after };
    Ok(if text("accept").is_some_and(|accepted| accepted.contains("text/event-stream")) {
        respond(follower, "text/event-stream", move |item| as_server_sent(item, &mut counter))
    } else {
        respond(follower, "application/vnd.ac.records", move |item| as_records(item, &mut counter))
    })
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
        let events = json!({ "text/event-stream": {}, "application/vnd.ac.records": {} });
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
    /// Drops the leading records that the client already has.
    fn skip(&mut self, mut records: Bytes) -> Bytes {
        while self.passed < self.after && Record::take(&mut records).is_some() {
            self.passed += 1;
        }
        records
    }
}

fn as_records(item: Item, counter: &mut Counter) -> Result<Bytes> {
    match item {
        Item::Records(records) => Ok(counter.skip(records)),
        Item::Job(job) => {
            let mut record = Vec::new();
            Record::put(&mut record, JOB_RECORD, &serde_json::to_vec(&job)?);
            Ok(record.into())
        }
    }
}

fn as_server_sent(item: Item, counter: &mut Counter) -> Result<Bytes> {
    let mut text = Vec::new();
    match item {
        Item::Records(records) => {
            for Record { kind, data } in Record::split(counter.skip(records)) {
                counter.passed += 1;
                let event = json!({ "kind": String::from_utf8_lossy(&kind), "data": Blob(data) });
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
        .inspect_err(|error| tracing::error!("cannot read a log: {error}"));
    // The second header keeps nginx from holding a live stream back.
    let headers = [(header::CONTENT_TYPE.as_str(), content_type), ("x-accel-buffering", "no")];
    Log((headers, Body::from_stream(chunks)).into_response())
}
