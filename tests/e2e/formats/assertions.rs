//! What must be found in a fixture.

use std::{fs, path::Path};

use ac_protocol::{Frame, frame::Welcome};
use serde_json::{Value, json};

use super::{JOB, MCP_TOKEN, SCHEDULE, SETTINGS, fixtures, json_in, restore, restore_agent};
use crate::support::{Console, McpClient, Ran, Script, World, assert_has};

#[test]
fn every_fixture_opens_whole() {
    let all: Vec<_> = fs::read_dir(fixtures()).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!all.is_empty());
    all.iter().for_each(|fixture| assert_whole(fixture));
}

pub fn assert_whole(fixture: &Path) {
    let mut world = restore(fixture);
    assert_console_has_its_records(&world.console);
    world.agent.start();
    // The credential is good on both sides, and so are the grants.
    world.agent.await_link("connected");
    assert_eq!(world.sh("echo new").ok().out(), "new\n");
    assert_agent_has_its_records(&world);
    assert_stored_answers_are_replayed(fixture);
}

pub fn assert_console_has_its_records(console: &Console) {
    let machines = console.machines();
    assert_eq!((machines.len(), &machines[0]["name"]), (1, &json!("box")));
    assert_is_the_job(
        &console.cli(&["job", "j", "--json"]).ok().json(),
        console.cli(&["logs", "j", "--follow"]),
    );
    assert_has(console.cli(&["jobs", "--search", "printf"]).ok().out(), "failed");
    let ada = console.cli(&["agent", "show", "ada", "--json"]).ok().json();
    assert_eq!([&ada["runtime"], &ada["systemPrompt"]], ["claude", "Be brief."]);
}

fn assert_agent_has_its_records(World { agent, .. }: &World) {
    let job = agent.run(&["jobs", "show", "j", "--json"]).ok().json();
    assert_is_the_job(&job, agent.run(&["jobs", "follow", "j"]));

    let schedule = agent.run(&["schedule", "show", "yearly", "--json"]).ok().json();
    let added: Value = serde_json::from_str(SCHEDULE).unwrap();
    assert_eq!([&schedule["when"], &schedule["body"]], [&added["when"], &added["body"]]);
    assert_eq!(schedule["paused"], true, "a copy of a journal runs none of its schedules");

    let token = agent.run(&["token", "show", "reader", "--json"]).ok().json();
    assert_eq!([&token["readOnly"], &token["maxRequestsPerMinute"]], [&json!(true), &json!(600)]);
    // A new token tells the address, and writes the old one back.
    let other = agent.add_token("other", &[]);
    let client = McpClient::at(&other["local"]);
    assert!(client.replacing(other["token"].as_str().unwrap(), MCP_TOKEN).has_tool("repos_list"));
}

fn assert_is_the_job(job: &Value, followed: Ran) {
    assert_eq!([&job["status"], &job["exitCode"]], [&json!("failed"), &json!(3)]);
    assert_has(followed.err(), "err\n");
    assert_eq!(followed.code(3).0.stdout, b"out\n\xff");
}

/// The reference console would answer from its own records, so this one is played by hand.
fn assert_stored_answers_are_replayed(fixture: &Path) {
    let (script, mut agent) = Script::start(SETTINGS);
    agent.kill();
    let url = json_in(&agent.state().join("credential.json"))["access"]["url"].take();
    fs::remove_dir_all(agent.state()).unwrap();
    restore_agent(fixture, &agent, url.as_str().unwrap());
    agent.start();
    let mut peer = script.accept_hello();
    let now = ac_protocol::timestamp(std::time::SystemTime::now());
    peer.send(Frame::Welcome(Welcome::new(1, peer.hello.machine.clone(), "box".into(), now)));
    for (id, verb, body, saying) in
        [("j", "jobs.start", JOB, r#""exitCode":3"#), ("add", "schedules.add", SCHEDULE, "yearly")]
    {
        let mut request = peer.request(id, verb, Value::Null);
        request.body = body.into();
        let answer = peer.ask(&request);
        assert_has(String::from_utf8_lossy(&answer.body), saying);
        assert!(answer.replayed && answer.code.is_none(), "{answer:?}");
    }
}
