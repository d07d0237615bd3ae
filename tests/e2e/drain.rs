use serde_json::json;

use crate::support::{World, assert_has, wait_until};

#[test]
fn the_owners_drain_lets_jobs_finish_outlasts_a_restart_and_binds_the_console() {
    let mut world = World::with("jobs.max_running = 1");
    world.detach("running", "hold go");
    world.detach("queued", "echo ran");
    let mut drain = world.agent.spawn(&["drain", "--wait"]);
    drain.await_err("jobs yet to end: 2");
    world.sh("true").fails(125, "drain --undo");
    assert_eq!(world.call("repos.list", json!({}))["ok"], true);
    wait_until("the console to hear", || world.console.machines()[0]["offer"]["draining"] == true);
    assert_has(world.console.cli(&["machines"]).out(), "draining");
    assert!(!drain.has_exited());

    world.agent.release("go");
    assert_has(drain.finish().ok().out(), "Drained.");
    assert_eq!(world.follow("queued").ok().out(), "ran\n");
    world.agent.restart();
    world.console.cli(&["drain", "box", "--undo"]).fails(1, "only they can undo");
    assert_eq!(world.call("jobs.start", json!({ "command": ["true"] }))["code"], "draining");
    world.agent.run(&["drain", "--undo"]).ok();
    world.sh("true").ok();
}

#[test]
fn a_console_drains_waits_and_undoes_and_a_plugin_cannot() {
    let world = World::new();
    world.console.cli(&["call", "box", "machine.drain", "--plugin", "reports"]).code(1);
    world.detach("running", "hold go");
    let mut drain = world.console.spawn(&["console", "drain", "box", "--wait"]);
    wait_until("the drain", || world.agent.run(&["status"]).json()["draining"] == true);
    world.sh("true").fails(125, "console drain MACHINE --undo");
    assert!(!drain.has_exited());
    world.agent.release("go");
    drain.finish().ok();
    assert_eq!(world.job("running")["status"], "done");
    world.console.cli(&["drain", "box", "--undo"]).ok();
    world.sh("true").ok();
}

#[test]
fn a_console_waits_for_a_job_that_a_thousand_others_have_followed() {
    let world = World::new();
    world.detach("old", "hold go");
    world.console.cli(&["drain", "box"]).ok();
    let operator = world.console.operator();
    for number in 0..1000 {
        let id = format!("refused-{number}");
        assert!(operator.submit(&id, "jobs.start", &json!({ "command": ["true"] })));
        wait_until("its refusal", || !operator.answer(&id).is_null());
    }
    let mut drain = world.console.spawn(&["console", "drain", "box", "--wait"]);
    // These take far longer than its first look at the jobs does.
    for _ in 0..10 {
        world.console.cli(&["drain", "box"]).ok();
    }
    assert!(!drain.has_exited());
    world.agent.release("go");
    drain.finish().ok();
}
