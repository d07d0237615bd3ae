//! The agent's Prometheus metrics, for `GET /metrics` and for the admin socket.

use ac_config::VERSION;
use ac_dispatch::AppState;
use ac_journal::audit::Audit;
use ac_net::metrics::MetricsWriter;
use ac_protocol::Fault;

pub async fn render(app: &AppState, is_connected: bool) -> Result<String, Fault> {
    let load = app.jobs.load().await?;
    let jobs = [("running", load.running as u64), ("queued", load.queued as u64)];
    let is_draining = app.maintenance.now().is_draining();
    let free_bytes = ac_os::files::free_space(app.journal.dir()).ok();
    let events = Audit::event_counts().borrow().clone();

    let mut metrics = MetricsWriter::new("ac_agent");
    metrics.gauge_by("info", "The agent's version.", "version", [(VERSION, 1)]);
    metrics.gauge("connected", "Whether the link to the console is up.", u64::from(is_connected));
    metrics.gauge("draining", "Whether new jobs are refused.", u64::from(is_draining));
    metrics.gauge_by("jobs", "Jobs that have not ended.", "state", jobs);
    metrics.gauge("disk_free_bytes", "What is free for the state folder.", free_bytes);
    metrics.counter_by(
        "events_total",
        "Entries of the audit log since the agent started, such as job.done.",
        "event",
        events,
    );
    Ok(metrics.finish())
}
