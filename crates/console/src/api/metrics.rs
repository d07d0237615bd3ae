//! The handler for Prometheus metrics.

use ac_net::metrics::{CONTENT_TYPE, MetricsWriter};
use axum::{
    Extension,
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

/// Prometheus's text format.
pub struct Metrics(String);

pub async fn read(Extension(app): App) -> ApiResult<Metrics> {
    let totals = app.reporting.totals().await?;
    let by_status = totals.jobs_by_status.into_iter();
    let by_status = by_status.map(|(status, count)| (status, count.cast_unsigned()));
    let mut metrics = MetricsWriter::new("ac_console");
    metrics.gauge_by("info", "The console's version.", "version", [(env!("CARGO_PKG_VERSION"), 1)]);
    metrics.gauge("machines", "Machines that have been paired.", u64::from(totals.machines));
    metrics.gauge("machines_online", "Machines that are connected.", totals.machines_online as u64);
    metrics.gauge_by("jobs", "Jobs that are kept, by status.", "status", by_status);
    let asking = u64::from(totals.jobs_awaiting_approval);
    metrics.gauge("jobs_asking", "Jobs in which an approval waits.", asking);
    let open = u64::from(totals.open_requests);
    metrics.gauge("requests_open", "Requests that no machine has answered yet.", open);
    metrics.gauge("log_bytes", "The size of the jobs' logs.", totals.log_bytes);
    metrics.gauge("file_bytes", "The size of the artifacts and input files.", totals.file_bytes);
    let queues = || totals.queues.iter();
    metrics.gauge(
        "jobs_waiting",
        "Jobs that wait for a machine.",
        queues().map(|it| it.1.length).sum::<u64>(),
    );
    let lengths = queues().map(|(labels, queue)| (labels, queue.length));
    metrics.gauge_by(
        "queue_length",
        "Those jobs, by the labels that they need.",
        "labels",
        lengths,
    );
    let ages = queues().map(|(labels, queue)| (labels, queue.oldest_seconds));
    metrics.gauge_by(
        "queue_age_seconds",
        "How long the oldest of them has waited.",
        "labels",
        ages,
    );
    Ok(Metrics(metrics.finish()))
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
