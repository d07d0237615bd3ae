//! The agent's state in Prometheus's text format, for the loopback listener and the owner's command.

use ac_config::VERSION;
use ac_dispatch::AppState;
use ac_journal::audit::Audit;
use ac_protocol::Fault;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

pub async fn read(app: &AppState, is_connected: bool) -> Result<String, Fault> {
    let (load, plain) = (app.jobs.load().await?, |value: u64| vec![(String::new(), value)]);
    let labelled = |name: &str, value: &str, count| (format!("{{{name}=\"{value}\"}}"), count);
    let jobs = [("running", load.running), ("queued", load.queued)]
        .map(|(state, count)| labelled("state", state, count as u64));
    let tally = Audit::tally().borrow().clone();
    let events = tally.into_iter().map(|(event, count)| labelled("event", &event, count));
    let free = ac_os::files::free_space(app.journal.dir()).map(plain).unwrap_or_default();
    let families = [
        ("info", "gauge", "The agent's version.", vec![labelled("version", VERSION, 1)]),
        (
            "connected",
            "gauge",
            "Whether the link to the console is up.",
            plain(is_connected.into()),
        ),
        (
            "draining",
            "gauge",
            "Whether new jobs are refused.",
            plain(app.maintenance.now().is_draining().into()),
        ),
        ("jobs", "gauge", "Jobs that have not ended.", jobs.into()),
        ("disk_free_bytes", "gauge", "What is free for the state folder.", free),
        (
            "events_total",
            "counter",
            "Entries of the audit log since the agent started, such as job.done.",
            events.collect(),
        ),
    ];
    let mut text = String::new();
    for (name, kind, help, samples) in families {
        text += &format!("# HELP ac_agent_{name} {help}\n# TYPE ac_agent_{name} {kind}\n");
        text.extend(
            samples.into_iter().map(|(labels, value)| format!("ac_agent_{name}{labels} {value}\n")),
        );
    }
    Ok(text)
}
