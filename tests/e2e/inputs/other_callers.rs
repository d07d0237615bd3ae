//! Inputs and artifacts for schedules and MCP clients.

use std::fs;

use serde_json::{Value, json};

use crate::support::{McpClient, Origin, World, read, wait_for};

const ALLOW: &str = "policy.allow = ['agent.exec.command', 'agent.tools.schedule']";

/// Runs a schedule now, and waits until the console has its job's result.
fn fire(world: &World, id: &str) -> String {
    world.agent.run(&["schedule", "run", id]).ok();
    let has_ended = |it: &&Value| it["schedule"]["id"] == id && !it["endedAt"].is_null();
    wait_for("the schedule's job", || {
        let jobs = world.console.cli(&["jobs", "--json"]).ok().json();
        Some(jobs.as_array()?.iter().find(has_ended)?["id"].as_str()?.into())
    })
}

#[test]
fn the_owners_schedule_takes_a_commit_variables_and_files_and_leaves_artifacts() {
    let world = World::with(ALLOW);
    Origin::new(&world.agent).clone_as("app");
    let script = world.agent.write("check.sh", "echo $MODE $(ls) > report");
    let add = "schedule add --id s --every 1d --repo app --ref trunk --env MODE=nightly \
               --file check.sh --artifact report -- sh check.sh";
    world.agent.run(&Vec::from_iter(add.split_whitespace())).ok();
    fs::remove_file(script).unwrap();
    let job = fire(&world, "s");
    world.console.cli(&["artifacts", &job, "--download", "."]).ok();
    assert_eq!(read(world.console.path("report")), "nightly check.sh file\n");
    let with_secret = ["schedule", "add", "--every", "1d", "--secret", "TOKEN", "--", "true"];
    world.agent.run(&with_secret).fails(1, "only to the schedules that it has added");
}

#[test]
fn the_consoles_schedule_gets_a_secret_as_it_is_at_each_run() {
    let world = World::with(ALLOW);
    world.console.set_secret("TOKEN", "the first value", &[]).ok();
    let body = json!({ "command": ["sh", "-c", "echo $TOKEN; echo $TOKEN > ~/got"], "secrets": ["TOKEN"] });
    let input = json!({ "id": "s", "when": { "everyMs": 86_400_000 }, "body": body });
    assert_eq!(world.call("schedules.add", input)["ok"], true);
    world.console.set_secret("TOKEN", "the second value", &[]).ok();
    assert_eq!(world.follow(&fire(&world, "s")).ok().out(), "***\n");
    assert_eq!(read(world.agent.path("got")), "the second value\n");
}

#[test]
fn an_mcp_client_sends_files_and_reads_artifacts_but_gets_no_secret() {
    let world = World::new();
    world.agent.write("work/note", "");
    world.console.set_secret("TOKEN", "open sesame", &[]).ok();
    let client =
        McpClient::at(&world.agent.add_token("chat", &["--paths", "work", "--shell"])["local"]);
    let file =
        json!({ "path": "ci/run", "text": "#!/bin/sh\necho $MODE > ../out\n", "executable": true });
    let files = client.call("jobs_pack", json!({ "files": [file] })).fields()["files"].take();
    let job = json!({ "command": ["./run"], "cwd": "ci", "files": files, "env": { "MODE": "chat" }, "artifacts": ["out"] });
    let id = client.call("jobs_start", job).fields()["job"]["id"].take();
    wait_for("the job to end", || {
        (client.call("jobs_get", json!({ "id": id })).fields()["job"]["status"] == "done")
            .then_some(())
    });
    assert_eq!(
        client.call("jobs_list_artifacts", json!({ "id": id })).fields()["entries"][0]["path"],
        "out"
    );
    assert_eq!(
        client.call("jobs_read_artifact", json!({ "id": id, "path": "out" })).ok(),
        "chat\n"
    );
    client
        .call("jobs_start", json!({ "command": ["env"], "secrets": ["TOKEN"] }))
        .fails("only to its own jobs");
}
