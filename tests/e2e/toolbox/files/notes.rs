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
fn a_rollback_restores_all_or_nothing_and_old_snapshots_make_room() {
    let harness = Harness::new();
    let paths =
        [harness.write("a", b"\xff\0"), harness.write("dir/run", "run"), harness.path("new")];
    harness.set_mode("dir/run", 0o700);
    let taken = harness.ok("workspace_snapshot", json!({ "files": paths }));
    assert_eq!(json!([taken["saved"], taken["absent"]]), json!([2, 1]));
    let snapshot = || json!({ "id": taken["id"] });
    harness.write("a", "changed");
    harness.write("new", "made");
    fs::remove_dir_all(harness.path("dir")).unwrap();

    harness.ok("deny_path", at("new"));
    harness.refuses("rollback_changes", snapshot(), "is denied");
    harness.ok("allow_path", at("new"));
    harness.write("other/run", "other");
    harness.link("dir", "other");
    harness.refuses("rollback_changes", snapshot(), "a link now leads it elsewhere");
    assert_eq!(
        (harness.bytes("a"), harness.bytes("other/run")),
        (b"changed".into(), b"other".into())
    );
    fs::remove_file(harness.path("dir")).unwrap();

    let tally = harness.ok("rollback_changes", snapshot());
    assert_eq!(tally, json!({ "ok": true, "restored": 2, "removed": 1, "unchanged": 0 }));
    assert_eq!((harness.bytes("a"), harness.mode("dir/run")), (b"\xff\0".into(), 0o700));
    assert!(!harness.has("new"));
    assert_eq!(harness.ok("rollback_changes", snapshot())["unchanged"], 3);

    let later = (0..20).map(|_| harness.ok("workspace_snapshot", json!({ "files": [paths[0]] })));
    assert_eq!(later.collect::<Vec<_>>()[19]["dropped"], json!([taken["id"]]));
    harness.refuses("rollback_changes", snapshot(), "no such snapshot");
    let kept = files(&harness.0.agent.state().join("desks"));
    assert_eq!(kept.iter().filter(|it| it.parent().unwrap().ends_with("snapshots")).count(), 1);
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

#[test]
fn an_answer_says_which_number_was_capped_and_which_plan_was_dropped() {
    let harness = Harness::new();
    harness.write("log", "x\n".repeat(2001));
    let many = json!({ "path": "log", "pattern": "x", "max_results": 5000 });
    for tool in ["search_code", "search_logs"] {
        assert_has(harness.ok(tool, many.clone())["cut"].to_string(), "is capped at 2000");
    }
    let wide = json!({ "path": "log", "pattern": "y", "context": 51 });
    assert_eq!(harness.ok("search_logs", wide)["cut"], json!(["`context` is capped at 50 lines"]));

    let plan = json!({ "goal": "Ship", "steps": ["build"] });
    let plans: Vec<_> = (0..51).map(|_| harness.ok("create_task_plan", plan.clone())).collect();
    assert_eq!(plans[50]["dropped"], json!([plans[0]["id"]]));
}
