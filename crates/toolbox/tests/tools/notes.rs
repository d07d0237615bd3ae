use std::fs;

use ac_verb_test::assert_has;
use serde_json::json;
use walkdir::WalkDir;

use super::{Harness, at};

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
    let kept = WalkDir::new(harness.0.state().join("desks")).into_iter().map(Result::unwrap);
    let kept = kept.filter(|it| it.file_type().is_file());
    assert_eq!(kept.filter(|it| it.path().parent().unwrap().ends_with("snapshots")).count(), 1);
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
