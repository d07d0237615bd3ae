use std::fs;

use serde_json::json;

use super::{GROUPS, Harness, at};
use crate::support::{assert_has, files, read, wait_until};

#[test]
fn a_plan_is_its_callers_alone_and_outlasts_a_restart() {
    let mut harness = Harness::new();
    let plan =
        harness.ok("create_task_plan", json!({ "goal": "Ship", "steps": ["build", "test"] }));
    let id = &plan["id"];
    assert_eq!(harness.ok("task_status", json!({ "id": id, "done_steps": [2] }))["done"], 1);
    harness.refuses("task_status", json!({ "id": id, "done_steps": [1, 3] }), "no step 3");
    harness.refuses("task_status", json!({ "id": "lost" }), id.as_str().unwrap());
    harness.refuses("create_task_plan", json!({ "goal": "", "steps": [] }), "1 to 100 steps");
    let console = &harness.0.console;
    console.cli(&["grant", "box", "agent.tools.planning", "--plugin", "other"]).ok();
    let input = json!({ "id": id }).to_string();
    let foreign =
        console.cli(&["call", "box", "planning.task_status", &input, "--plugin", "other"]);
    assert_has(foreign.out(), "no such plan; those kept, oldest first, are []");
    harness.0.agent.restart();
    harness.0.agent.await_link("connected");
    assert_eq!(
        harness.text("task_status", json!({ "id": id })),
        "Ship\n1. [ ] build\n2. [x] test\n"
    );
}

#[test]
fn tools_that_wait_on_the_disk_do_not_hold_jobs_up() {
    // As many as the console sends of one verb.
    const CALLS: usize = 24;
    let harness = Harness::new();
    let world = &harness.0;
    world.agent.configure(&format!(
        "{}\npolicy.paths = ['~/work']",
        GROUPS.replace('[', "['agent.exec.command', ")
    ));
    world.console.cli(&["grant", "box", "agent.exec.command"]).ok();
    // Every call reads this file, so a pipe in its place stands for a disk that hangs.
    harness.ok("deny_path", at("private"));
    let notes = files(&world.agent.state().join("desks")).remove(0);
    fs::remove_file(&notes).unwrap();
    assert!(world.agent.program("mkfifo").arg(notes).status().unwrap().success());
    let call = ["console", "call", "box", "policy.list_allowed_paths"];
    let _calls: Vec<_> = (0..CALLS).map(|_| world.console.spawn(&call)).collect();
    wait_until("the calls to begin", || {
        read(world.agent.state().join("audit/audit.jsonl")).matches("list_allowed_paths").count()
            == CALLS
    });
    assert_eq!(world.sh("echo fine").ok().out(), "fine\n");
}
