//! Files in a format that is too new. The two databases have their test among the crashes.

use std::{fs, path::Path};

use serde_json::json;

use super::edit;
use crate::support::{McpClient, World, assert_has};

const REFUSAL: &str = "it is in format 99, which is too new";

/// Gives the file's new bytes.
fn make_newer(file: &Path) -> Vec<u8> {
    edit(file, |it| it["format"] = json!({ "version": 99, "oldestReader": 98 }));
    fs::read(file).unwrap()
}

#[test]
fn a_newer_credential_is_neither_used_nor_replaced() {
    let World { mut agent, console } = World::new();
    agent.kill();
    let file = agent.state().join("credential.json");
    let before = make_newer(&file);
    agent.run(&["serve"]).fails(1, REFUSAL);
    agent.enrol(&console, &console.url(), &[]).fails(1, REFUSAL);
    assert_eq!(fs::read(file).unwrap(), before);
}

#[test]
fn newer_tokens_admit_nobody_and_no_command_rewrites_them() {
    let world = World::new();
    let client = McpClient::at(&world.agent.add_token("old", &[])["local"]);
    let file = world.agent.state().join("tokens.json");
    let before = make_newer(&file);
    for args in [&["list"][..], &["add", "new"], &["rotate", "old"], &["revoke", "old"]] {
        world.agent.run(&[&["token"], args].concat()).fails(1, REFUSAL);
    }
    assert_eq!(client.request("tools/list", json!({})).status, 500);
    assert_has(world.agent.log(), REFUSAL);
    assert_eq!(fs::read(file).unwrap(), before);
}

#[test]
fn a_newer_segment_is_refused_untouched_and_holds_up_no_other_job() {
    let mut world = World::new();
    world.attach(&["--id", "j"], "echo old").finish().ok();
    world.agent.await_no_job_processes();
    world.agent.kill();
    let file = world.agent.segment_files().remove(0);
    let mut before = fs::read(&file).unwrap();
    before[4..8].copy_from_slice(&[99, 0, 98, 0]);
    fs::write(&file, &before).unwrap();
    world.agent.start();
    assert_eq!(world.agent.run(&["jobs", "logs", "j"]).fails(1, REFUSAL).out(), "");
    assert_eq!(world.sh("echo new").ok().out(), "new\n");
    assert_eq!(fs::read(file).unwrap(), before);
}
