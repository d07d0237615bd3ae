use serde_json::json;

use super::{SERVER, await_calls, echo, machine, starts, text, write};
use crate::support::{World, assert_has, is_alive, pid_in, wait_until};

#[test]
fn a_server_that_crashes_hangs_or_floods_costs_only_its_call() {
    let world = machine("", "timeout = '3s'");
    let agent = world.agent.process.as_ref().unwrap().pid();
    for (tool, code, saying) in [
        ("crash", "outcome_unknown", "out of cheese"),
        ("flood", "outcome_unknown", "flooded"),
        ("huge", "outcome_unknown", "over 8 MiB"),
        ("hang", "timed_out", "within 3s"),
    ] {
        let refusal = world.call(&format!("demo:{tool}"), json!({}));
        assert_eq!(refusal["code"], code, "{refusal}");
        assert_has(refusal["error"].as_str().unwrap(), saying);
        assert_eq!(echo(&world), "one hi");
    }
    assert_eq!(text(world.call("demo:noisy", json!({}))), "noisy");
    assert_eq!(world.sh("echo fine").ok().out(), "fine\n");
    let (mut failed, detached) = (starts(&world), pid_in(world.agent.path("detached")));
    assert_eq!(failed.len(), 6);
    failed[5] = detached;
    wait_until("all that failed to be gone", || !failed.iter().any(|&pid| is_alive(pid)));
    assert!(is_alive(agent));
}

#[test]
fn a_server_that_outlives_a_killed_agent_is_ended_by_the_next() {
    let mut world = machine("", "");
    let _call = world.console.spawn(&["console", "call", "box", "demo:hang"]);
    await_calls(&world, "hang", 1);
    let left = [starts(&world)[1], pid_in(world.agent.path("detached"))];
    world.agent.kill();
    assert!(left.iter().all(|&pid| is_alive(pid)));
    world.agent.start();
    wait_until("the leftovers to be ended", || !left.iter().any(|&pid| is_alive(pid)));
}

#[test]
fn what_is_not_an_mcp_server_is_not_added() {
    let world = World::new();
    for (command, saying) in [
        (&["no-such-program"][..], "not on the PATH"),
        (&["sh", "-c", "echo missing module >&2"], "missing module"),
        (&["yes"], "flooded"),
        (&[], "name the server"),
    ] {
        world.agent.run(&[&["extension", "add", "bad", "--"], command].concat()).fails(1, saying);
    }
    assert_eq!(world.agent.run(&["extension", "list", "--json"]).ok().json(), json!([]));
    world.agent.await_no_job_processes();
}

#[test]
fn a_server_starts_whatever_an_earlier_one_left_in_its_folder() {
    let world = World::new();
    write(&world, &SERVER.replace("VERSION=one", "VERSION=one; mkfifo pipe; ln -s / link"), "");
    world.agent.run(&["extension", "enable", "demo"]).ok();
    world.console.cli(&["grant", "box", "agent.extension.demo"]).ok();
    assert_eq!(echo(&world), "one hi");
}

#[test]
fn a_reload_does_not_undo_a_disable_that_succeeded() {
    let world = World::new();
    let pause = r#"while [ -e "$HOME/pause" ]; do touch "$HOME/paused"; sleep 0.02; done"#;
    write(&world, &format!("{pause}\n{SERVER}"), "");
    let agent = &world.agent;
    agent.run(&["extension", "enable", "demo"]).ok();
    let pause = agent.write("pause", "");
    let reload = agent.spawn(&["extension", "reload"]);
    wait_until("the reload to start the server", || agent.path("paused").exists());
    let is_disabled = agent.run(&["extension", "disable", "demo"]).0.status.success();
    std::fs::remove_file(pause).unwrap();
    reload.finish().ok();
    assert_eq!(agent.run(&["extension", "list", "--json"]).json()[0]["enabled"], !is_disabled);
}

#[test]
fn a_damaged_extension_does_not_keep_the_others_from_being_reloaded() {
    let world = machine("", "");
    world.agent.write(".local/state/ac-agent/trusted-extensions/broken/trusted.json", "{");
    world.agent.run(&["extension", "reload"]).fails(1, "broken");
    assert_eq!(starts(&world).len(), 2);
}
