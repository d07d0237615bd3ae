//! Backups and metrics.

use super::{ApiClient, await_presence, cli, column};
use crate::support::{Legacy, Transport, World, assert_has, counted, wait_until};

pub fn await_output(world: &World, id: &str, output: &str) {
    wait_until("a job's output", || world.console.cli(&["logs", id]).ok().out() == output);
}

#[test]
fn a_backup_of_a_running_console_is_served_whole_and_its_machine_carries_on() {
    let mut world = World::new();
    let ann = ApiClient::new(&world.console, "ann --role viewer");
    cli(&world.console, "run box --id ended -- seq 50000").ok();
    world.detach("running", "echo before; hold go; echo after");
    await_output(&world, "running", "before\n");
    cli(&world.console, "backup copies/first").ok();
    cli(&world.console, "backup copies/first").fails(1, "exists");
    ApiClient::new(&world.console, "later");

    world.console.kill();
    let (data, copy) = (world.console.path("data"), world.console.path("copies/first"));
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(copy, data).unwrap();
    world.console.start();
    assert_eq!(ann.get("jobs/ended/log").text(), counted(50_000));
    assert_eq!(column(&cli(&world.console, "token list --json").ok().json(), "name"), ["ann"]);
    world.agent.release("go");
    assert_eq!(world.follow("running").ok().out(), "before\nafter\n");
    assert_eq!(world.sh("echo new").ok().out(), "new\n");
}

#[track_caller]
fn assert_samples(text: &str, samples: &[&str]) {
    for sample in samples {
        assert_has(text, &format!("\n{sample}\n"));
        assert_has(text, &format!("# TYPE {} ", sample.split(['{', ' ']).next().unwrap()));
    }
}

/// Leaves one job done, one failed and one running.
fn keep_busy(world: &World) {
    world.sh("echo hi").ok();
    world.sh("exit 1").code(1);
    world.detach("j", "hold go");
    world.await_status("j", "running");
}

#[test]
fn the_console_counts_machines_and_jobs_for_prometheus() {
    let mut world = World::new();
    keep_busy(&world);
    let scraper = ApiClient::new(&world.console, "prometheus --role viewer");
    let reply = scraper.get("metrics");
    assert_eq!(reply.header("content-type"), "text/plain; version=0.0.4");
    let samples = [
        "ac_console_machines_online 1",
        r#"ac_console_jobs{status="done"} 1"#,
        r#"ac_console_jobs{status="failed"} 1"#,
        r#"ac_console_jobs{status="running"} 1"#,
    ];
    assert_samples(&reply.text(), &samples);
    world.agent.release("go");
    world.follow("j").ok();
    world.agent.kill();
    await_presence(&world.console, "box", false);
    cli(&world.console, "run box --detach -- true").ok();
    let samples =
        ["ac_console_machines 1", "ac_console_machines_online 0", "ac_console_requests_open 1"];
    assert_samples(&scraper.get("metrics").text(), &samples);
}

#[test]
fn the_agent_gives_its_metrics_to_its_command_and_on_loopback_but_not_to_a_web_page() {
    let Legacy { world, server, .. } = Legacy::unpaired(Transport::Listener, |_| {});
    keep_busy(&world);
    let scraped = server.send("GET /metrics", &[], b"").text();
    let samples = [
        "ac_agent_connected 1",
        r#"ac_agent_jobs{state="running"} 1"#,
        r#"ac_agent_events_total{event="job.done"} 1"#,
        r#"ac_agent_events_total{event="job.failed"} 1"#,
    ];
    assert_samples(&scraped, &samples);
    assert_samples(&world.agent.run(&["metrics"]).ok().out(), &samples);
    let from_a_page = server.send("GET /metrics", &[("origin", "https://page.example")], b"");
    assert_eq!(from_a_page.status, 403);
    world.agent.release("go");
    world.follow("j").ok();
}
