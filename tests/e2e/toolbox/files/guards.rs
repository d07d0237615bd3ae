use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use rustix::fs::{CWD, Mode, RenameFlags, mkfifoat, renameat_with};
use serde_json::{Value, json};

use super::{Harness, at, find, put, swap};
use crate::support::{assert_has, read, wait_until};

/// A call of each tool that takes a path.
fn every_tool(path: &str) -> Vec<(&'static str, Value)> {
    let plain = [
        "list_directory",
        "read_file",
        "delete_path",
        "file_info",
        "tail_logs",
        "secret_scan",
        "analyze_project",
        "project_health_check",
    ];
    let others = [
        ("write_file", put(path, "changed")),
        ("edit_file", swap(path, "private", "changed")),
        ("search_code", find(path, ".")),
        ("search_logs", find(path, ".")),
    ];
    plain.map(|tool| (tool, at(path))).into_iter().chain(others).collect()
}

#[test]
fn nothing_outside_is_reached_and_nothing_blocks() {
    let harness = Harness::new();
    let outside = harness.write("../outside/file", "private");
    harness.link("out", "../outside");
    for (tool, input) in every_tool("out/file") {
        harness.refuses(tool, input, "outside the allowed paths");
    }
    harness.refuses("read_file", at("../outside/file"), "outside the allowed paths");
    harness.refuses("write_file", put("new/../../outside/file", ""), "outside the allowed paths");
    harness.refuses(
        "workspace_snapshot",
        json!({ "files": [outside] }),
        "outside the allowed paths",
    );
    harness.link("dangling", "../outside/new");
    harness.refuses("write_file", put("dangling", ""), "a link");
    harness.refuses("write_file", put("dangling/below", ""), "cannot write");
    assert!(read(&outside) == "private" && !harness.has("../outside/new"));
    harness.refuses("delete_path", at(""), "one of the allowed paths");

    mkfifoat(CWD, harness.path("pipe"), Mode::RWXU).unwrap();
    for (tool, input) in every_tool("pipe") {
        if !matches!(tool, "file_info" | "delete_path") {
            harness.refuses(tool, input, "cannot");
        }
    }
    assert_eq!(harness.text("search_code", find("", "private")), "");

    harness.configure("policy.paths = ['~/absent/root', '/proc']");
    harness.refuses("write_file", put("../absent/root/file", ""), "cannot write");
    assert!(!harness.has("../absent"));
    harness.refuses("file_info", at("/proc/self/status"), "is hidden");

    harness.configure("policy.paths = ['~']");
    harness.write("../.ssh/id", "private");
    for path in ["../.config/ac-agent/agent.toml", "../.local/state/ac-agent/new", "../.ssh/id"] {
        harness.refuses("read_file", at(path), "is hidden");
        harness.refuses("write_file", put(path, ""), "is hidden");
    }
    assert_eq!(harness.text("list_directory", at("../.config")), "");
    let input =
        json!({ "path": "..", "pattern": "^private$|policy.paths", "include": "{id,file,*.toml}" });
    assert_eq!(harness.text("search_code", input), "outside/file:1:private\n");
    harness.refuses("delete_path", at("../.config"), "denied or hidden");
    harness.write("logins/key", "private");
    harness.link("../.aws", "logins");
    harness.refuses("delete_path", at("../.aws"), "a link to a path that is denied or hidden");
}

#[test]
fn git_settings_and_a_read_only_machine_are_never_changed() {
    let harness = Harness::new();
    harness.write("repo/.git/config", "settings");
    harness.link("alias", "repo/.git");
    for name in ["bare/HEAD", "bare/objects/x", "bare/refs/x"] {
        harness.write(name, "");
    }
    for path in ["repo/.git/config", "alias/config", "new/.GiT/config", "new/.git", "bare/config"] {
        harness.refuses("write_file", put(path, "changed"), "`.git`");
    }
    harness.refuses("edit_file", swap("repo/.git/config", "settings", "changed"), "`.git`");
    for path in ["repo/.git/config", "repo/.git", "repo"] {
        harness.refuses("delete_path", at(path), "`.git`");
    }
    harness.refuses(
        "workspace_snapshot",
        json!({ "files": [harness.path("repo/.git/config")] }),
        "`.git`",
    );
    assert!(harness.text("read_file", at("repo/.git/config")) == "settings" && !harness.has("new"));
    harness.ok("write_file", put("repo/.gitignore", "before"));

    let file = "repo/.gitignore";
    let id = &harness.ok("workspace_snapshot", json!({ "files": [harness.path(file)] }))["id"];
    harness.write(file, "after");
    harness.configure("policy.paths = ['~/work']\npolicy.max_permission = 'read_only'");
    harness.refuses("write_file", put(file, ""), "read_only");
    harness.refuses("edit_file", swap(file, "after", ""), "read_only");
    harness.refuses("delete_path", at(file), "read_only");
    harness.refuses("rollback_changes", json!({ "id": id }), "read_only");
    assert_eq!(harness.text("read_file", at(file)), "after");
    assert_eq!(harness.ok("list_allowed_paths", json!({}))["readOnly"], true);
}

#[test]
fn a_folder_that_keeps_turning_into_a_link_leads_nowhere() {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let harness = Harness::new();
    let outside = harness.write("../outside/file", "private");
    harness.write("folder/file", "public");
    harness.link("link", "../outside");
    let (folder, link, stopped) =
        (harness.path("folder"), harness.path("link"), AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(Relaxed) {
                renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).unwrap();
            }
        });
        let (mut served, mut refused) = (0, 0);
        wait_until("the race to go both ways, several times", || {
            let calls = [
                ("read_file", at("folder/file")),
                ("search_code", find("", "p")),
                ("write_file", put("folder/new/file", "public")),
                ("delete_path", at("folder/file")),
                ("write_file", put("folder/file", "public")),
            ];
            for (tool, input) in calls {
                let answer = harness.call(tool, input);
                assert!(!answer.to_string().contains("private"), "{answer}");
                if tool == "write_file" {
                    *if answer["ok"] == true { &mut served } else { &mut refused } += 1;
                }
            }
            served >= 5 && refused >= 10
        });
    });
    assert_eq!(read(outside), "private");
    assert_eq!(fs::read_dir(harness.path("../outside")).unwrap().count(), 1);
}

#[test]
fn a_caller_can_narrow_its_path_scope_and_never_widen_it() {
    let harness = Harness::new();
    harness.write("top/closed/file", "private");
    harness.write("top/open", "public");
    assert_eq!(harness.ok("list_allowed_paths", json!({}))["allowed"], json!([harness.path("")]));
    let denied = harness.ok("deny_path", at("top/closed"));
    assert_eq!(denied["renounced"], json!([harness.path("top/closed")]));
    for (tool, input) in every_tool("top/closed/file") {
        harness.refuses(tool, input, "is denied");
    }
    assert_eq!(harness.text("list_directory", at("top")), "open\t6\n");
    assert_eq!(harness.text("search_code", find("", "p")), "top/open:1:public\n");
    harness.refuses("delete_path", at("top"), "nothing was deleted");
    assert!(harness.has("top/open"));

    harness.refuses("allow_path", at("top/closed/file"), "you gave up all of");
    harness.refuses("allow_path", at(".."), "has not given you");
    harness.refuses("deny_path", at("../elsewhere"), "outside the allowed paths");
    assert_has(harness.ok("list_allowed_paths", json!({})).to_string(), "top/closed");
    let restored = harness.ok("allow_path", at("top/closed"));
    assert_eq!(restored, json!({ "ok": true, "allowed": [harness.path("")], "readOnly": false }));
    assert_eq!(harness.text("read_file", at("top/closed/file")), "private");

    assert_eq!(harness.ok("shell_enabled", json!({}))["enabled"], false);
    harness.0.agent.configure("policy.allow = ['agent.tools.policy', 'agent.tools.shell']");
    assert_eq!(harness.ok("shell_enabled", json!({}))["enabled"], true);
}
