use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};

use super::{Harness, at, find, put, swap};
use crate::support::{assert_has, read};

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
