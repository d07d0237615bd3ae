//! One slow thing holds up nothing else.

mod slow_disk;

use std::fs;

use ac_protocol::Frame;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Script, World, counted, read, signal, wait_for, wait_until};

#[test]
fn calls_that_wait_for_a_job_starve_nobody() {
    let world = World::new();
    world.detach("long", "hold go");
    world.await_status("long", "running");
    let (operator, wait) =
        (world.console.operator(), json!({ "id": "long", "timeoutMs": 600_000 }));
    let ids: Vec<_> = (0..200).map(|number| format!("wait{number}")).collect();
    ids.iter().for_each(|id| assert!(operator.submit(id, "jobs.wait", &wait)));
    assert_eq!(world.sh("echo served").ok().out(), "served\n");
    assert_eq!(world.call("repos.list", json!({}))["ok"], true);
    assert!(ids.iter().all(|id| operator.answer(id).is_null()), "they were meant to wait");
    world.console.cli(&["cancel", "long"]).ok();
    for id in &ids {
        wait_until("an answer", || operator.answer(id)["job"]["status"] == "cancelled");
    }
}

#[test]
fn a_backlog_that_is_longer_than_the_machines_queue_all_runs_in_order() {
    const JOBS: usize = 300;
    let mut world = World::with("jobs.max_running = 1");
    world.agent.kill();
    world.console.await_online(false);
    let operator = world.console.operator();
    for number in 1..=JOBS {
        let barrier = if number == 1 { "hold go;" } else { "" };
        let command =
            crate::support::Home::shell(&format!("{barrier} echo {number} >> $HOME/order"));
        assert!(operator.submit(
            &format!("j{number}"),
            "jobs.start",
            &json!({ "command": command })
        ));
    }
    world.agent.start();
    wait_until("the queue to fill", || {
        world.agent.run(&["status"]).json()["jobs"]["queued"].as_u64() >= Some(128)
    });
    assert_eq!(world.call("repos.list", json!({}))["ok"], true);
    world.agent.release("go");
    world.follow(&format!("j{JOBS}")).ok();
    assert_eq!(read(world.agent.path("order")), counted(JOBS));
}

#[test]
fn a_job_for_a_frozen_machine_does_not_start_after_its_wait() {
    let world = World::new();
    let agent = world.agent.process.as_ref().unwrap().pid();
    signal(agent, Signal::STOP);
    world.attach(&["--wait", "2s"], "touch $HOME/ran").finish().fails(125, "did not respond");
    signal(agent, Signal::CONT);
    world.sh("true").ok();
    assert!(!world.agent.path("ran").exists());
    assert_eq!(world.agent.run(&["jobs", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn other_jobs_and_cancels_go_on_while_a_job_with_many_files_is_deleted() {
    let (script, agent) = Script::start("");
    let mut peer = script.accept();
    peer.call(&peer.job("large", "true"));
    peer.finish("large");
    let folder =
        wait_for("its folder", || fs::read_dir(agent.state().join("jobs")).ok()?.next()?.ok());
    let parts: Vec<_> =
        (0..200).map(|number| folder.path().join(format!("part{number}"))).collect();
    for part in &parts {
        fs::create_dir(part).and_then(|()| fs::write(part.join("file"), "")).unwrap();
        (0..1000).for_each(|name| {
            fs::hard_link(part.join("file"), part.join(name.to_string())).unwrap()
        });
    }
    peer.call(&peer.job("other", "hold never"));

    peer.send(Frame::Request(peer.request("delete", "jobs.delete", json!({ "id": "large" }))));
    wait_until("the deletion to begin", || !parts.iter().all(|part| part.exists()));
    assert_eq!(
        peer.call(&peer.request("cancel", "jobs.cancel", json!({ "id": "other" })))["ok"],
        true
    );
    assert_eq!(peer.call(&peer.job("new", "true"))["ok"], true);
    assert!(folder.path().exists(), "they waited for the deletion");
    wait_until("the deletion to end", || !folder.path().exists());
}

#[test]
fn a_backlog_says_that_it_waits_and_outlasts_a_drain() {
    let world = World::with("jobs.max_running = 1\njobs.max_queued = 1");
    world.detach("running", "hold go");
    world.detach("queued", "true");
    world
        .attach(&["--detach", "--id", "held"], "echo ran")
        .finish()
        .fails(0, "waits in the console");
    assert_eq!(world.job("held")["held"], true);
    world.console.cli(&["drain", "box"]).fails(0, "1 jobs wait in the console");
    world.sh("true").fails(125, "draining");
    world.agent.release("go");
    world.console.cli(&["drain", "box", "--wait"]).ok();
    assert_eq!([&world.job("queued")["status"], &world.job("held")["status"]], ["done", "pending"]);
    world.console.cli(&["drain", "box", "--undo"]).ok();
    assert_eq!(world.follow("held").ok().out(), "ran\n");
}

#[test]
fn a_job_past_the_machines_rate_waits_in_the_console() {
    let world = World::with("policy.max_requests_per_minute = 1");
    world.sh("true").ok();
    let second = world.attach(&[], "echo ran");
    second.await_err("waits in the console");
    world.agent.configure("");
    assert_eq!(second.finish().ok().out(), "ran\n");
}
