//! What is taken for a release, and who may ask. `tests/external` upgrades a real service.

use std::fs;

use serde_json::json;

use crate::support::{Agent, Source, World, assert_has, read, serve_folder, stub_binary};

fn machine(settings: &str) -> Agent {
    let mut agent = Agent::new(settings);
    agent.home.own_binary();
    agent
}

fn version(agent: &Agent) -> String {
    agent.run(&["--version"]).ok().out().trim().into()
}

#[test]
fn a_source_is_kept_once_it_verifies_and_its_newest_release_replaces_the_command() {
    let (source, agent) = (Source::new(), machine(""));
    source.publish("4.1.0", "stable", &stub_binary("4.1.0"));
    source.publish("4.2.0-rc.1", "beta", &stub_binary("4.2.0-rc.1"));
    let url = serve_folder(source.path(""));
    agent.run(&["upgrade"]).fails(1, "--source URL --key KEY");
    agent
        .run(&["upgrade", "--source", &url, "--key", &Source::new().key()])
        .fails(1, "not signed by");
    assert!(!read(agent.path(Agent::CONFIG)).contains("source"));
    let whole_file = format!("untrusted comment: minisign public key\r\n{}\r\n", source.key());
    let checked = agent.run(&["upgrade", "--check", "--source", &url, "--key", &whole_file]).ok();
    assert_eq!(checked.out(), "4.1.0 is available; this is 4.0.0.\n");
    agent.run(&["upgrade", "4.2.0-rc.1"]).fails(1, "this machine's channel is stable");
    agent.run(&["upgrade", "9.9.9"]).fails(1, "404");
    assert_eq!(version(&agent), "ac-agent 4.0.0");
    agent.run(&["upgrade", "--channel", "Beta"]).ok();
    assert_eq!(version(&agent), "ac-agent 4.2.0-rc.1");
}

#[test]
fn a_tampered_truncated_or_replayed_release_changes_nothing() {
    let source = Source::new();
    let agent = machine(&source.settings());
    type Damage = fn(&mut Vec<u8>);
    let cases: [(&str, Damage, &str); 6] = [
        ("archive", |bytes| bytes[600] ^= 1, "cut short or altered"),
        ("archive", |bytes| bytes.truncate(700), "cut short or altered"),
        ("archive", |bytes| bytes.push(0), "longer than it may be"),
        ("manifest.json", |bytes| bytes.push(b' '), "not signed by"),
        ("manifest.json.minisig", |bytes| bytes.truncate(90), "not signed by"),
        ("manifest.json.minisig", Vec::clear, "not signed by"),
    ];
    for (file, damage, refusal) in cases {
        source.publish("4.1.0", "stable", &stub_binary("4.1.0"));
        let path = source.path("v4.1.0").join(file);
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(path, bytes).unwrap();
        agent.run(&["upgrade", "4.1.0"]).fails(1, refusal);
    }
    source.publish("4.1.0", "stable", &stub_binary("4.0.9"));
    agent.run(&["upgrade"]).fails(1, "says that it is \"ac-agent 4.0.9\"");
    source.publish("4.1.0", "stable", b"#!/no/such/loader");
    agent.run(&["upgrade"]).fails(1, "does not run on this machine");

    source.publish("2.9.0", "stable", &stub_binary("2.9.0"));
    assert_has(agent.run(&["upgrade"]).ok().out(), "up to date");
    crate::support::copy_tree(&source.path("v2.9.0"), &source.path("v4.1.0"));
    agent.run(&["upgrade", "v4.1.0"]).fails(1, "that of ac-agent 2.9.0");
    assert_eq!(version(&agent), "ac-agent 4.0.0");
}

#[test]
fn a_console_needs_the_capability_an_exact_version_and_for_an_older_one_the_owners_word() {
    let world = World::new();
    world.console.cli(&["grant", "box", "agent.update"]).ok();
    let refusal =
        |version: &str| world.call("update.start", json!({ "version": version }))["code"].take();
    assert_eq!(refusal("4.1.0"), "policy");
    world.agent.configure("policy.allow = ['agent.update']");
    for inexact in ["latest", "3.1", "^4.1.0", "../4.1.0", "https://example.com/4.1.0"] {
        assert_eq!(refusal(inexact), "invalid");
    }
    assert_eq!(refusal("4.0.0"), "conflict");
    world.console.cli(&["upgrade", "box", "4.0.0-rc.1"]).fails(1, "allow_downgrade");
    world.agent.configure("policy.allow = ['agent.update']\npolicy.allow_downgrade = true");
    world.console.cli(&["upgrade", "box", "4.0.0-rc.1"]).fails(1, "only a service can be upgraded");
}
