//! The real Claude Code behind `exec.claude`, and the scans on the files that it writes.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Legacy, Transport, assert_has, read};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const REPO: &str = "my_app.x";

/// A machine whose `claude` has the scripted model, and no network.
fn machine() -> Legacy {
    let claude = format!("{ROOT}/target/tools/runtimes/bin/claude");
    assert!(Path::new(&claude).exists(), "{claude} is missing; use tests/external/run");
    let path = std::env::var("PATH").unwrap();
    Legacy::new(Transport::Listener, |agent| {
        let repo = format!("repos/{REPO}");
        assert!(agent.program("git").args(["init", "-q", &repo]).status().unwrap().success());
        agent.write("tmp/.keep", "");
        let stub = format!("{ROOT}/tests/external/tools/with_model_stub.py");
        let run = format!(r#"exec unshare -Urn '{stub}' '{claude}' "$@""#);
        agent.fake("claude", &format!("export PATH='{path}' TMPDIR=$HOME/tmp; {run}"));
    })
}

/// Runs a prompt to its end, and gives the lines of its event stream and its job.
fn ask(legacy: &Legacy, prompt: &str, mode: &str, model: &str) -> (Vec<String>, Value) {
    let input = json!({ "repo": REPO, "prompt": prompt, "permissionMode": mode, "model": model });
    let id = legacy.call("exec.claude", input).accepted()["jobId"].take();
    let request = format!("GET /v1/jobs/{}/events", id.as_str().unwrap());
    let mut events = legacy.as_plugin(&request, &[], b"").events();
    let job = legacy.call("jobs.get", json!({ "id": id })).ok()["job"].take();
    let end = json!({ "status": job["status"], "exitCode": job["exitCode"] });
    assert_eq!(events.pop().unwrap(), format!("event: done\ndata: {end}"));
    let text = |event: &String| {
        serde_json::from_str(event.split_once("\nevent: line\ndata: ").unwrap().1).unwrap()
    };
    (events.iter().map(text).collect(), job)
}

fn scan(legacy: &Legacy, kind: &str) -> Value {
    legacy.call(&format!("scan.{kind}"), json!({})).ok()["payload"].take()
}

#[track_caller]
fn assert_fields(found: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&found[name], value, "{name} in {found}");
    }
}

#[test]
fn a_prompt_reaches_the_model_and_its_answer_comes_back_as_lines() {
    let legacy = machine();
    let answer = "$HOME `id` \"é\" --help";
    let (lines, job) =
        ask(&legacy, &format!("MARK-prompt\nsay: {answer}"), "plan", "claude-opus-5");
    assert_eq!(lines, [answer]);
    let view = json!({ "kind": "claude", "status": "done", "exitCode": 0, "repo": REPO, "permissionMode": "plan" });
    assert_fields(&job, view);
    let requests = read(legacy.world.agent.path("model.log"));
    assert_has(&requests, "MARK-prompt");
    assert_has(&requests, "claude-opus-5");

    let (lines, job) = ask(&legacy, "fail: 400", "plan", "claude-sonnet-4-6");
    assert_has(lines.concat(), "scripted failure");
    assert_fields(&job, json!({ "status": "failed", "exitCode": 1 }));
    // The failed session has only Claude Code's own notice, which is no model's message.
    let pressure = scan(&legacy, "context-pressure");
    assert_fields(&pressure, json!({ "filesRead": 2, "skippedLines": 0, "unknownModels": [] }));
    assert_eq!(pressure["sessions"].as_array().unwrap().len(), 1);
}

#[test]
fn the_scans_read_a_real_session_and_its_subagent() {
    let legacy = machine();
    let (agent, model) = (&legacy.world.agent, "claude-sonnet-4-6");
    let repo = agent.path(&format!("repos/{REPO}"));
    let work = format!("write: {} by the subagent", repo.join("note").display());
    let task =
        json!({ "description": "A note", "subagent_type": "general-purpose", "prompt": work });
    let (lines, job) = ask(&legacy, &format!("tool: Agent {task}"), "acceptEdits", model);
    assert_eq!(job["status"], "done", "{lines:?}");
    assert_eq!(read(repo.join("note")), "by the subagent");

    // Each of the two has a message of two blocks and a message of one, at 100 in and 7 out.
    let pressure = scan(&legacy, "context-pressure");
    assert_fields(&pressure, json!({ "filesRead": 1, "skippedLines": 0 }));
    let session = &pressure["sessions"][0];
    assert_fields(
        session,
        json!({ "cwd": repo, "model": model, "messages": 2, "peakTokens": 100, "windowTokens": 200_000 }),
    );
    let cost = scan(&legacy, "subagent-cost");
    assert_fields(&cost, json!({ "filesRead": 1, "skippedLines": 0, "unpricedModels": [] }));
    let tokens =
        json!({ "input": 200, "output": 14, "cacheRead": 0, "cacheWrite5m": 0, "cacheWrite1h": 0 });
    let expected = json!({
        "sessionId": session["sessionId"], "agentType": "general-purpose", "models": [model],
        "messages": 2, "tokens": tokens, "costUsd": 0.000_81,
    });
    assert_fields(&cost["subagents"][0], expected);

    // The memory that the scan measures is the one that the next session is given.
    let project = session["project"].as_str().unwrap();
    let memory =
        agent.write(&format!(".claude/projects/{project}/memory/MEMORY.md"), "MARK-kept\n");
    let layer = &scan(&legacy, "memory-footprint")["repos"][0]["layers"][4];
    assert_fields(layer, json!({ "layer": "auto-memory", "path": memory, "bytes": 10 }));
    ask(&legacy, "say: ok", "plan", model);
    assert_has(read(agent.path("model.log")), "MARK-kept");
}
