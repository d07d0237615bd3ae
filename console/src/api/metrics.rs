use axum::{
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use super::{
    HubState,
    table::{Described, describe_answer},
};
use crate::{error::Result, store::Db};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

/// Prometheus's text format.
pub struct Metrics(String);

pub async fn read(State(hub): HubState) -> Result<Metrics> {
    let count = |db: Db| {
        Ok((
            db.count_machines()?,
            db.count_jobs_by_status()?,
            db.count_asking_jobs()?,
            db.count_open_requests()?,
            db.log_bytes()?,
        ))
    };
    let (machines, jobs, asking, requests, log_bytes) = hub.store.read(count).await?;
    let plain = |value: u64| vec![(String::new(), value)];
    let by_status = jobs
        .into_iter()
        .map(|(status, count)| (format!("{{status=\"{status}\"}}"), count.cast_unsigned()));
    let gauges = [
        (
            "info",
            "The console's version.",
            vec![(format!("{{version=\"{}\"}}", env!("CARGO_PKG_VERSION")), 1)],
        ),
        ("machines", "Machines that have been paired.", plain(machines.into())),
        ("machines_online", "Machines that are connected.", plain(hub.fleet.count_online() as u64)),
        ("jobs", "Jobs that are kept, by status.", by_status.collect()),
        ("jobs_asking", "Jobs in which an approval waits.", plain(asking.into())),
        ("requests_open", "Requests that no machine has answered yet.", plain(requests.into())),
        ("log_bytes", "The size of the jobs' logs.", plain(log_bytes)),
    ];
    let mut text = String::new();
    for (name, help, samples) in gauges {
        text += &format!("# HELP ac_console_{name} {help}\n# TYPE ac_console_{name} gauge\n");
        text.extend(
            samples
                .into_iter()
                .map(|(labels, value)| format!("ac_console_{name}{labels} {value}\n")),
        );
    }
    Ok(Metrics(text))
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], self.0).into_response()
    }
}

impl Described for Metrics {
    fn describe(operation: &mut Value, _: &mut SchemaGenerator) {
        describe_answer(operation, json!({ CONTENT_TYPE: {} }));
    }
}
