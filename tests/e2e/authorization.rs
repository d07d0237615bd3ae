//! A request needs the console's grant and the machine's policy.

use serde_json::json;

use crate::support::{Script, World, assert_has};

#[test]
fn a_plugin_needs_its_own_grant() {
    let world = World::new();
    let list = || world.console.cli(&["call", "box", "repos.list", "--plugin", "reports"]);
    let refusal = json!({
        "ok": false, "error": "agent.git.read is not granted to reports on box",
        "code": "not_granted", "capability": "agent.git.read", "plugin": "reports",
    });
    assert_eq!(list().code(1).json(), refusal);
    world.console.cli(&["grant", "box", "agent.git.read", "--plugin", "reports"]).ok();
    list().ok();
    world.console.cli(&["ungrant", "box", "AGENT.GIT.READ", "--plugin", "reports"]).ok();
    assert_eq!(list().json(), refusal);
}

#[test]
fn grants_changed_while_the_machine_is_away_apply_on_its_return() {
    let mut world = World::new();
    world.agent.kill();
    world.console.cli(&["ungrant", "box", "agent.exec.command"]).ok();
    let run = world.attach(&[], "true");
    world.agent.start();
    let refused = run.finish().fails(125, "agent.exec.command is not granted to console on box");
    assert_has(refused.err(), "console grant MACHINE agent.exec.command --plugin console");
}

#[test]
fn a_stale_revision_heals_by_itself() {
    let world = World::new();
    world.sh("true").ok();
    let journal = rusqlite::Connection::open(world.agent.state().join("journal.db")).unwrap();
    assert_eq!(journal.execute("UPDATE pairings SET grants = NULL", []).unwrap(), 1);
    world.sh("true").ok();
}

#[test]
fn a_refusal_has_no_effect_and_leaves_no_idempotency_record() {
    let (script, agent) = Script::start("");
    let mut peer = script.accept();
    let good = peer.job("j", "true");
    let (mut stale, mut demanding, mut unknown) = (good.clone(), good.clone(), good.clone());
    (stale.grants_revision, demanding.requires, unknown.verb) =
        ("r0".into(), vec!["novel".into()], "policy.set".into());
    assert_eq!(
        peer.call(&stale),
        json!({ "ok": false, "error": "grants out of date", "code": "stale_grants", "revision": "r1" })
    );
    assert_eq!(peer.call(&demanding)["code"], "unsupported");
    assert_eq!(peer.call(&unknown)["error"], "no such verb");
    for (spec, code) in [
        (json!({}), "invalid"),
        (json!({ "command": ["a\0b"] }), "invalid"),
        (json!({ "command": ["true"], "permission": "root" }), "invalid"),
        (json!({ "command": ["true"], "timeoutMs": u64::MAX }), "invalid"),
        (json!({ "command": ["true"], "repo": ".." }), "not_found"),
        (json!({ "runtime": "novel", "prompt": "hi" }), "unsupported"),
    ] {
        assert_eq!(
            peer.call(&peer.request("j", "jobs.start", spec.clone()))["code"],
            code,
            "{spec}"
        );
    }
    assert_eq!(agent.run(&["jobs", "--json"]).json(), json!([]));
    assert!(matches!(peer.ask(&good), answer if answer.code.is_none() && !answer.replayed));
}

#[test]
fn a_grant_does_not_get_past_the_default_policy() {
    let world = World::with("policy.allow = []");
    let runtimes = ["codex", "gemini", "hermes", "kimi", "opencode"];
    let mut usual = Vec::from(runtimes.map(|name| format!("agent.exec.{name}")));
    usual.extend(crate::support::CAPABILITIES.map(String::from));
    usual.sort();
    assert_eq!(world.console.machines()[0]["grants"]["console"], json!(usual));
    world
        .console
        .cli(&["grant", "box", "agent.exec.command"])
        .fails(0, "its owner must allow it too");
    world.sh("true").fails(125, "policy does not allow agent.exec.command");
    world.agent.configure("policy.deny = ['Agent.Git.Read']");
    world.sh("true").ok();
    assert_eq!(world.call("repos.list", json!({}))["code"], "policy");
}

#[test]
fn the_policy_is_checked_again_at_launch() {
    let world = World::with("jobs.max_running = 1");
    world.detach("blocker", "echo up; hold go");
    world.await_status("blocker", "running");
    world.detach("j", "touch $HOME/ran");
    world.await_status("j", "queued");
    world.agent.configure("jobs.max_running = 1\npolicy.deny = ['agent.exec.command']");
    world.agent.release("go");
    world.follow("j").fails(125, "policy does not allow");
    assert!(!world.agent.path("ran").exists());
}

#[test]
fn an_unknown_policy_key_is_named_and_refuses_new_work_but_not_a_cancel() {
    let world = World::new();
    world.detach("j", "sleep 300");
    world.await_status("j", "running");
    world.agent.configure("policy.netwrok = false");
    world.sh("true").fails(125, "unknown key `netwrok`");
    assert_eq!(world.call("repos.list", json!({}))["key"], "netwrok");
    assert_has(world.agent.run(&["status"]).out(), "netwrok");
    world.console.cli(&["cancel", "j"]).ok();
    world.follow("j").code(130);
}

#[test]
fn a_plugin_sees_and_cancels_only_its_own_jobs() {
    let world = World::new();
    world.detach("consoles", "hold go");
    world.console.cli(&["grant", "box", "agent.exec.command", "--plugin", "ci"]).ok();
    world.attach(&["--plugin", "ci", "--id", "cis"], "true").finish().ok();
    let as_ci =
        |verb, input| world.console.cli(&["call", "box", verb, input, "--plugin", "ci"]).json();
    assert_eq!(as_ci("jobs.list", "{}")["jobs"].as_array().unwrap().len(), 1);
    assert_eq!(as_ci("jobs.cancel", r#"{"id": "consoles"}"#)["code"], "not_found");
    assert_eq!(world.call("jobs.list", json!({}))["jobs"].as_array().unwrap().len(), 2);
    world.agent.release("go");
    world.follow("consoles").ok();
}
