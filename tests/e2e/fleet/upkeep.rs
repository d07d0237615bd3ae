//! Retention, backups and metrics.

use serde_json::json;

use super::{Holder, await_presence, cli, column, join, played::Played, served_with};
use crate::support::{Console, Door, Legacy, World, assert_has, counted, files, wait_until};

fn await_expiry(world: &World, id: &str) {
    wait_until("a log to expire", || world.job(id)["logExpired"] == true);
}

fn await_output(world: &World, id: &str, output: &str) {
    wait_until("a job's output", || world.console.cli(&["logs", id]).ok().out() == output);
}

#[test]
fn an_old_log_is_removed_and_says_so_while_its_job_and_a_running_log_stay() {
    let world = served_with(&["--keep-logs", "1s"]);
    world.detach("running", "echo early; hold go");
    await_output(&world, "running", "early\n");
    world.detach("old", "echo gone");
    await_expiry(&world, "old");
    assert_eq!(world.job("old")["status"], "done");
    let log = world.follow("old");
    assert_has(log.err(), "retention has removed this log");
    assert_eq!(log.out(), "");
    assert_has(Holder::owner(&world.console).sign_in().get("job?id=old").text(), "retention");
    assert_eq!(files(&world.console.path("data/logs")).len(), 1);
    assert_eq!(cli(&world.console, "logs running").ok().out(), "early\n");
    world.agent.release("go");
    world.await_status("running", "done");
}

#[test]
fn no_answer_outlasts_the_logs_whether_its_verb_reads_or_writes() {
    let console = Console::new(&["--keep-logs", "1s"]);
    let (owner, mut machine) = (Holder::owner(&console), Played::new(&console, "box"));
    // The newest request always stays, so a third follows the two.
    for verb in ["jobs.diff", "repos.pull", "repos.list"] {
        let request = json!({ "id": verb, "verb": verb });
        assert_eq!(owner.post("machines/box/requests", request).status, 200);
        machine.take(verb);
    }
    let status = |id: &str| owner.get(&format!("machines/box/requests/{id}")).status;
    wait_until("the answers to go", || ["jobs.diff", "repos.pull"].map(status) == [404; 2]);
    assert_eq!(status("repos.list"), 200);
}

#[test]
fn the_unfinished_jobs_of_a_machine_that_stays_revoked_end_and_no_others() {
    let console = Console::new(&["--keep-logs", "1s"]);
    let owner = Holder::owner(&console);
    let start = |machine: &str, id: &str| {
        let request = json!({ "id": id, "verb": "jobs.start", "body": { "command": ["true"] } });
        assert_eq!(owner.post(&format!("machines/{machine}/requests"), request).status, 200);
    };
    for name in ["away", "gone"] {
        let mut machine = Played::new(&console, name);
        start(name, &format!("{name}-accepted"));
        machine.take("jobs.start");
        start(name, &format!("{name}-sent"));
        machine.request("jobs.start");
        machine.leave(&console);
    }
    cli(&console, "revoke gone").ok();
    let statuses = || column(&owner.get("jobs").json(), "status");
    wait_until("its jobs to end", || statuses()[..2] == ["interrupted"; 2]);
    assert_eq!(statuses()[2..], ["pending", "queued"]);
    assert_has(owner.get("jobs/gone-accepted").text(), "outcome_unknown");
}

#[test]
fn old_jobs_and_activity_are_forgotten() {
    let world = served_with(&["--keep-history", "1s"]);
    world.detach("old", "echo gone");
    world.detach("running", "hold go");
    let list = |what: &str| cli(&world.console, &format!("{what} --json")).ok().json();
    wait_until("the old job to go", || column(&list("jobs"), "id") == ["running"]);
    wait_until("the activity to go", || column(&list("activity"), "what").is_empty());
    world.agent.release("go");
    world.await_status("running", "done");
}

#[test]
fn a_log_stops_at_its_cap_with_one_gap_even_after_a_start_without_the_flag() {
    let mut world = served_with(&["--max-log", "50KB"]);
    world.detach("j", "seq 300000; hold go; seq 300000; exit 7");
    wait_until("the cap", || world.job("j")["gaps"] == 1);
    world.console.kill();
    world.console.flags.clear();
    world.console.start();
    world.agent.release("go");
    let log = world.follow("j").fails(7, "the console's cap of 50000 bytes");
    assert!(counted(300_000).starts_with(&log.out()));
    assert!((49_000..=50_000).contains(&log.out().len()), "{} bytes", log.out().len());
    assert_eq!(world.job("j")["gaps"], 1);
}

#[test]
fn past_the_cap_on_all_logs_the_oldest_go_first() {
    let world = served_with(&["--max-logs", "250KB"]);
    for id in ["a", "b", "c"] {
        cli(&world.console, &format!("run box --id {id} -- seq 20000")).ok();
    }
    await_expiry(&world, "a");
    for id in ["b", "c"] {
        assert_eq!(world.follow(id).ok().out(), counted(20_000));
    }
    assert_eq!(files(&world.console.path("data/logs")).len(), 2);
}

#[test]
fn a_large_new_log_outlasts_the_small_old_ones_of_another_machine() {
    let world = served_with(&["--max-logs", "250KB"]);
    let _other = join(&world.console, "other", "", "");
    cli(&world.console, "run other --id old -- seq 20000").ok();
    cli(&world.console, "run box --id new -- seq 35000").ok();
    await_expiry(&world, "old");
    assert_eq!(world.follow("new").ok().out(), counted(35_000));
}

#[test]
fn a_backup_of_a_running_console_is_served_whole_and_its_machine_carries_on() {
    let mut world = World::new();
    let ann = Holder::new(&world.console, "ann --role viewer");
    cli(&world.console, "run box --id ended -- seq 50000").ok();
    world.detach("running", "echo before; hold go; echo after");
    await_output(&world, "running", "before\n");
    cli(&world.console, "backup copies/first").ok();
    cli(&world.console, "backup copies/first").fails(1, "exists");
    Holder::new(&world.console, "later");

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
    let scraper = Holder::new(&world.console, "prometheus --role viewer");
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
    let Legacy { world, server, .. } = Legacy::unpaired(Door::Listener, |_| {});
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
