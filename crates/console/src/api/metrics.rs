//! The handler for Prometheus metrics.

use axum::{
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use super::{
    App,
    route_table::{Described, describe_answer},
};
use crate::http::error::ApiResult;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

/// Prometheus's text format.
pub struct Metrics(String);

pub async fn read(State(app): App) -> ApiResult<Metrics> {
    let totals = app.reporting.totals().await?;
    let plain = |value: u64| vec![(String::new(), value)];
    let by_status = totals
        .jobs_by_status
        .into_iter()
        .map(|(status, count)| (format!("{{status=\"{status}\"}}"), count.cast_unsigned()));
    let gauges = [
        (
            "info",
            "The console's version.",
            vec![(format!("{{version=\"{}\"}}", env!("CARGO_PKG_VERSION")), 1)],
        ),
        ("machines", "Machines that have been paired.", plain(totals.machines.into())),
        ("machines_online", "Machines that are connected.", plain(totals.machines_online as u64)),
        ("jobs", "Jobs that are kept, by status.", by_status.collect()),
        (
            "jobs_asking",
            "Jobs in which an approval waits.",
            plain(totals.jobs_awaiting_approval.into()),
        ),
        (
            "requests_open",
            "Requests that no machine has answered yet.",
            plain(totals.open_requests.into()),
        ),
        ("log_bytes", "The size of the jobs' logs.", plain(totals.log_bytes)),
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
