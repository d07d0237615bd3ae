use std::fs;

use serde_json::{Value, json};

use crate::support::{Agent, Legacy, Transport, World, assert_has, read, wait_for, wait_until};

const LOG: &str = ".local/state/ac-agent/audit/audit.jsonl";

fn entries(agent: &Agent, filters: &[&str]) -> Vec<Value> {
    serde_json::from_value(agent.run(&[&["audit", "--json"], filters].concat()).ok().json())
        .unwrap()
}

#[test]
fn every_decision_and_change_is_recorded_and_can_be_found() {
    let legacy = Legacy::new(Transport::Listener, |_| {});
    let (world, agent) = (&legacy.world, &legacy.world.agent);
    world.attach(&["--id", "j"], "exit 3").finish().code(3);
    world.console.cli(&["call", "box", "repos.list", "--plugin", "stranger"]).code(1);
    world.call("no.such", json!({}));
    agent.run(&["policy", "deny", "agent.git.read"]).ok();
    legacy.call("repos.list", json!({})).refused_saying(403, "policy");
    legacy.call("repos.pull", json!({ "name": "none" })).refused(404, "no such repo");
    agent.run(&["unpair"]).ok();

    let events: Vec<_> = entries(agent, &[])
        .iter()
        .map(|entry| entry["event"].as_str().unwrap().to_owned())
        .collect();
    let expected = "pairing.added agent.started grants.changed pairing.added grants.changed request.allowed job.failed \
        request.refused request.refused policy.changed request.refused request.allowed request.failed pairing.removed";
    assert_eq!(events.join(" "), expected);
    assert_has(entries(agent, &["--id", "j"])[0]["detail"]["input"].as_str().unwrap(), "exit 3");
    assert_eq!(
        entries(agent, &["--plugin", "stranger"])[0]["detail"]["error"]["code"],
        "not_granted"
    );
    let counts = [
        &["--event", "request.ref"][..],
        &["--verb", "repos.pull"],
        &["-n", "2"],
        &["--since", "0s"],
    ];
    assert_eq!(counts.map(|filters| entries(agent, filters).len()), [3, 2, 2, 0]);
    assert_has(agent.run(&["audit", "verify"]).ok().out(), "14 entries is whole");
}

#[test]
fn an_edit_a_deletion_or_a_reordering_makes_verify_exit_with_2() {
    let mut world = World::new();
    (0..3).for_each(|_| drop(world.call("repos.list", json!({}))));
    world.agent.kill();
    let whole: Vec<_> =
        read(world.agent.path(LOG)).lines().map(|line| format!("{line}\n")).collect();
    type Tampering = fn(&mut Vec<String>);
    let cases: [(Tampering, &str); 5] = [
        (|lines| lines[4] = lines[4].replace("repos.list", "repos.pull"), "has been edited"),
        (|lines| drop(lines.remove(3)), "deleted"),
        (|lines| drop(lines.remove(0)), "oldest entries have been deleted"),
        (|lines| lines.swap(3, 4), "reordered"),
        (|lines| lines.insert(2, "a note\n".into()), "is no entry"),
    ];
    for (tamper, finding) in cases {
        let mut lines = whole.clone();
        tamper(&mut lines);
        world.agent.write(LOG, lines.concat());
        assert_has(world.agent.run(&["audit", "verify"]).code(2).out(), finding);
    }
}

#[test]
fn a_cut_tail_shows_on_the_machine_and_at_the_console_however_the_log_goes_on() {
    let mut world = World::with("link.heartbeat = '200ms'");
    world.call("repos.list", json!({}));
    let last = entries(&world.agent, &["-n", "1"]).remove(0);
    wait_until("the console to have the head", || {
        world.console.machines()[0]["audit"]["hash"] == last["hash"]
    });
    world.agent.kill();
    let text = read(world.agent.path(LOG));
    fs::write(world.agent.path(LOG), &text[..text.trim_end().rfind('\n').unwrap() + 1]).unwrap();
    world.agent.run(&["audit", "verify"]).ok();
    let head = format!("{}:{}", last["seq"], last["hash"].as_str().unwrap());
    assert_has(world.agent.run(&["audit", "verify", "--head", &head]).code(2).out(), "cut off");

    world.agent.start();
    assert_eq!(
        wait_for("the loss", || world.console.machines()[0]["audit"].get("lost").cloned()),
        last["seq"]
    );
    world.call("repos.list", json!({}));
    world.agent.restart();
    assert_has(world.console.cli(&["machines"]).out(), "its audit log has lost entry");
    assert_has(world.agent.run(&["audit", "verify"]).code(2).out(), "cut off");
}

#[test]
fn a_verb_is_found_by_either_of_its_names_and_a_cut_list_says_so() {
    let world = World::with("policy.allow = ['agent.tools.shell']");
    let names = ["run_command", "shell.run_command"];
    for _ in 0..2 {
        world.call("shell.run_command", json!({ "command": "true" }));
    }
    world.call("repos.list", json!({}));
    for name in names {
        assert_eq!(entries(&world.agent, &["--verb", name]).len(), 2, "{name}");
    }
    world.agent.run(&["audit", "--verb", "run_command", "-n", "1"]).fails(0, "newest 1 of 2");
}
