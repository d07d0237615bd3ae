//! No receiver acts on a request while ignoring a part of it.

use serde_json::{Value, json};

use super::{ApiClient, cli, fake_machine::FakeMachine};
use crate::support::{Console, Script, World, assert_has, verbs};

/// Each line is a verb of that release, and the fields of its input.
const FIRST_FIELDS: &str = include_str!("fields-3.0.0.txt");

/// The dotted name of every field that a schema has, at any depth.
fn fields(schema: &Value) -> Vec<String> {
    let alternatives = ["anyOf", "oneOf", "allOf"].map(|key| schema[key].as_array());
    let inner = alternatives.into_iter().flatten().flatten().chain(schema.get("items"));
    let mut found: Vec<_> = inner.flat_map(fields).collect();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        found.push(name.clone());
        found.extend(fields(field).iter().map(|inner| format!("{name}.{inner}")));
    }
    found
}

#[test]
fn every_field_that_the_oldest_agent_would_ignore_needs_a_feature() {
    for line in FIRST_FIELDS.lines() {
        let known: Vec<_> = line.split(' ').collect();
        let verb = verbs().iter().find(|verb| verb["name"] == known[0]).unwrap();
        for field in fields(&verb["input"]).iter().filter(|it| !known.contains(&it.as_str())) {
            let outermost = field.split('.').next().unwrap();
            assert!(verb["features"][outermost].is_string(), "{field} of {}", known[0]);
        }
    }
}

#[test]
fn a_job_with_a_misspelt_setting_is_refused_by_name_and_does_not_run() {
    let world = World::with("policy.allow = ['agent.exec.command', 'agent.tools.schedule']");
    let owner = ApiClient::owner(&world.console);
    for (field, value, named) in [
        ("permissions", json!("read_only"), "`permissions`"),
        ("dryRun", json!(true), "`dryRun`"),
        ("timeout_ms", json!(1), "`timeout_ms`"),
        ("budget", json!({ "dollars": 1 }), "dollars`"),
    ] {
        let job = json!({ "command": ["true"], field: value });
        let schedule = json!({ "when": { "daily": "09:00" }, "body": job });
        assert_has(world.call("jobs.start", job.clone())["error"].to_string(), named);
        assert_has(world.call("schedules.add", schedule)["error"].to_string(), named);
        assert_has(owner.post("dispatches", json!({ "job": job })).text(), named);
    }
    assert_eq!(world.agent.run(&["jobs", "--json"]).ok().json(), json!([]));
}

#[test]
fn the_agent_refuses_an_unknown_field_for_every_verb_with_side_effects() {
    let names = verbs().iter().flat_map(|verb| verb["capabilities"].as_array().unwrap());
    let all: Vec<_> =
        names.map(|name| name.as_str().unwrap()).chain(["agent.extension.demo"]).collect();
    let (script, _agent) = Script::start_with(&format!("policy.allow = {}", json!(all)), |agent| {
        agent.fake("claude", "true");
        agent.home.set("PATH", agent.path("bin"));
    });
    let mut peer = script.accept();
    peer.grant("r1", "console", &all);
    peer.call(&peer.request("j", "jobs.start", json!({ "runtime": "claude", "prompt": "hi" })));
    let changing: Vec<_> = verbs().iter().filter(|verb| verb["sideEffects"] == true).collect();
    assert!(changing.len() > 30);
    for verb in changing {
        // Some verbs read a field first, to know which capability they need.
        let mut input = json!({ "surplus": 1 });
        for (field, value) in
            [("id", "j"), ("extension", "demo"), ("schedule", "s"), ("runtime", "claude")]
        {
            if verb["input"]["properties"].get(field).is_some() {
                input[field] = value.into();
            }
        }
        let name = verb["name"].as_str().unwrap();
        let answer = peer.call(&peer.request(name, name, input));
        // Only the machine's owner gets as far as that one's input.
        let named = if name == "jobs.approve" { "owner" } else { "`surplus`" };
        assert!(answer["error"].to_string().contains(named), "{name}: {answer}");
    }
    let reading = peer.request("reading", "jobs.list", json!({ "surplus": 1 }));
    assert_eq!(peer.call(&reading)["ok"], true);
}

#[test]
fn the_console_names_the_features_that_a_request_needs_and_picks_machines_that_have_them() {
    let console = Console::new(&[]);
    let (owner, mut old) = (ApiClient::owner(&console), FakeMachine::new(&console, "old"));
    let job = json!({ "command": ["true"], "mergeOutput": true });
    let limited = json!({ "command": ["true"], "limits": { "millicpus": 500 } });
    let schedule = json!({ "when": { "daily": "09:00" }, "body": job });
    for (verb, body, needed) in [
        ("jobs.start", json!({ "command": ["true"] }), &[][..]),
        ("jobs.start", job.clone(), &["merge_output"]),
        ("jobs.start", limited, &["resource_limits"]),
        ("schedules.add", schedule, &["merge_output"]),
    ] {
        owner.post("machines/old/requests", json!({ "verb": verb, "body": body }));
        assert_eq!(old.request(verb).requires, needed, "{body}");
    }
    let refusal = owner.post("dispatches", json!({ "job": job }));
    assert_has(refusal.text(), "old lacks the feature merge_output");
    cli(&console, "run --all --merge-output -- true").fails(125, "needs an upgrade");
}
