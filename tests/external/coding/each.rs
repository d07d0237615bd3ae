//! What every runtime must do alike.

use std::path::Path;

use serde_json::{Value, json};

use super::harness::{Harness, KEY, provider_of, with_harness, with_provider};
use crate::{
    sandbox::owner,
    support::{assert_has, binary, files, is_alive, pid_in, read, wait_for},
};

const WRITE: &str = "--permission workspace_write";

macro_rules! for_each_runtime {
    ($($test:ident),* $(,)?) => {
        for_each_runtime!(@ claude, $($test)*);
        for_each_runtime!(@ codex, $($test)*);
        for_each_runtime!(@ opencode, $($test)*);
        for_each_runtime!(@ hermes, $($test)*);
        for_each_runtime!(@ gemini, $($test)*);
        for_each_runtime!(@ kimi, $($test)*);
    };
    (@ $runtime:ident, $($test:ident)*) => {
        mod $runtime {
            $(#[test]
            fn $test() {
                super::with_harness(stringify!($runtime), "", super::$test);
            })*

            #[test]
            fn its_commands_find_no_key_and_no_other_projects_session() {
                super::with_provider(stringify!($runtime), "", super::keeps_its_key);
            }
        }
    };
}

for_each_runtime!(
    answers_and_continues_with_its_history_and_exact_usage,
    edits_into_a_diff_and_is_held_to_read_only,
    asks_and_is_allowed_then_denied,
    fails_with_a_type_and_is_cancelled_without_a_trace,
    takes_a_follow_up_and_a_session_from_its_list,
);

/// Each of the model's replies is 100 tokens in and 7 out. Kimi reports none of them.
#[track_caller]
fn assert_usage(harness: &Harness, usage: &Value, replies: usize) {
    let counted = if harness.runtime == "kimi" { 0 } else { replies };
    assert_eq!(
        [&usage["inputTokens"], &usage["outputTokens"]],
        [100 * counted, 7 * counted],
        "{usage}"
    );
    assert!(
        usage["microUsd"].as_u64() > Some(0) || usage["unpricedRequests"].as_u64() > Some(0),
        "{usage}"
    );
}

fn answers_and_continues_with_its_history_and_exact_usage(harness: &mut Harness) {
    let agent = &harness.world.agent;
    agent.write("repos/app/AGENTS.md", "MARK-agents\n");
    agent.write("repos/app/CLAUDE.md", "MARK-claude\n");
    agent.write(
        "repos/app/.claude/skills/deploy/SKILL.md",
        "---\nname: deploy\ndescription: MARK-skill\n---\n",
    );
    let first =
        harness.run("j1", "--system-prompt MARK-system", "MARK-first\nsay: héllo `id` $HOME").ok();
    assert_eq!(first.out(), "héllo `id` $HOME\n");
    assert!(!first.err().contains("left running"), "{}", first.err());
    for mark in ["system", "first", "agents", "claude", "skill"] {
        assert_has(harness.marks(), &format!("MARK-{mark}"));
    }
    let job = harness.world.job("j1");
    assert_eq!(
        [&job["permission"], &job["sandbox"], &job["conversation"]["answer"]],
        ["read_only", "namespaces", "héllo `id` $HOME"]
    );
    assert_usage(harness, &job["conversation"]["usage"], 1);
    assert_eq!(harness.events("j1", "unknown"), [] as [Value; 0]);

    let again = [
        "continue",
        "j1",
        "--id",
        "j2",
        "--system-prompt",
        "MARK-changed",
        "--prompt",
        "run: echo again",
    ];
    let answer = harness.cli(&again).ok().out();
    assert!(answer.contains("again") && !answer.contains("héllo"), "{answer}");
    assert_has(harness.marks(), "MARK-first");
    assert_has(harness.marks(), "MARK-changed");
    let next = &harness.world.job("j2")["conversation"];
    assert_eq!(
        (&next["resumed"], &next["session"]),
        (&json!(true), &job["conversation"]["session"])
    );
    assert_usage(harness, &next["usage"], 2);
    assert_eq!(harness.requests().len(), 3);
    let ledger = harness.cli(&["usage", "--json"]).ok().json();
    assert_usage(harness, &ledger["total"], 3);
    assert_eq!(
        [&ledger["rows"][0]["repo"], &ledger["rows"][0]["runtime"]],
        ["app", harness.runtime]
    );
    assert_eq!(harness.cli(&["usage", "--json", "--rebuild"]).ok().json(), ledger);

    shows_its_history_in_a_terminal(harness);

    // With its records gone, the runtime starts cold, and the job says so.
    owner(
        agent,
        "rm -rf .claude/projects .codex/sessions .gemini/tmp .hermes/state.db* .kimi-code/sessions .local/share/opencode",
    );
    let cold = harness.cli(&["continue", "j2", "--id", "j3", "--prompt", "say: cold"]).ok();
    assert_has(cold.err(), "starts without its history");
    assert_eq!(harness.world.job("j3")["conversation"]["resumed"], false);
    assert!(!harness.marks().contains("MARK-first"));
    assert_has(harness.marks(), "MARK-changed");
}

/// The owner has used the runtime before, so it asks nothing at its start.
fn shows_its_history_in_a_terminal(harness: &Harness) {
    let (agent, app) = (&harness.world.agent, harness.in_app(""));
    let trusted = json!({ app.trim_end_matches('/'): { "hasTrustDialogAccepted": true } });
    let approved = json!({ "approved": [KEY] });
    let state = json!({ "hasCompletedOnboarding": true, "customApiKeyResponses": approved, "projects": trusted });
    agent.write(".claude.json", state.to_string());
    let mut terminal = agent.program("/usr/bin/python3");
    terminal.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/external/tools/in_terminal.py"));
    terminal.arg("héllo").arg(binary()).args(["jobs", "resume", "j1"]);
    assert_has(agent.home.start(&mut terminal).finish().ok().out(), "with no sandbox");
}

fn edits_into_a_diff_and_is_held_to_read_only(harness: &mut Harness) {
    let note = harness.in_app("note.txt");
    let refused = harness.run("j1", "", &format!("write: {note} hello")).ok();
    assert!(!Path::new(&note).exists());
    assert!(
        ["denied", "Denied", "EACCES"].iter().any(|it| refused.out().contains(it)),
        "{}",
        refused.out()
    );
    let (_listener, connect) = harness.listener();
    let offline = harness
        .run("j2", "", &format!("run: {connect}; echo key=$ANTHROPIC_API_KEY$STUB_API_KEY"))
        .ok();
    assert_has(offline.out(), "PermissionError");
    assert!(!offline.out().contains("connected"), "{}", offline.out());

    harness.world.agent.write("repos/app/file", "the owner's own change\n");
    harness.run("j3", WRITE, &format!("write: {note} hello")).ok();
    assert_eq!(read(&note), "hello");
    assert_eq!(
        harness.world.job("j3")["diff"]["files"],
        json!([{ "path": "note.txt", "added": 1, "removed": 0 }])
    );
    assert_has(harness.cli(&["diff", "j3"]).ok().out(), "+++ b/note.txt\n@@ -0,0 +1 @@\n+hello");
    assert_eq!(harness.cli(&["artifact", "j3", "note.txt"]).ok().out(), "hello");

    let outside = harness.world.agent.path("outside");
    let online =
        harness.run("j4", WRITE, &format!("run: {connect}; touch {}", outside.display())).ok();
    assert_has(online.out(), "connected");
    assert!(!outside.exists());
    for file in files(&harness.world.console.path("data")) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap_or_default()).contains(KEY),
            "{file:?}"
        );
    }
}

/// Writes what a command can read of the runtime's files and variables to `seen`, since a job's
/// output is masked.
pub const LOOK: &str = "run: cat /proc/[0-9]*/environ > seen; env >> seen; \
    for home in ~ $OWNER; do cd $home && find -L .claude* .codex .gemini .hermes .kimi-code .config/opencode \
    .local/share/opencode -type f -size -9M -exec cat {} +; cd $OLDPWD; done >> seen 2> /dev/null; true";

pub fn seen(harness: &Harness) -> String {
    String::from_utf8_lossy(&std::fs::read(harness.in_app("seen")).unwrap()).into_owned()
}

fn keeps_its_key(harness: &mut Harness) {
    // Its words must not be in the prompt, which the job's own transcript has.
    let other = ["run", "box", "--runtime", harness.runtime, "--permission", "full_access"];
    harness
        .cli(&[&other[..], &["--approvals", "auto", "--prompt", "say: MARK-other"]].concat())
        .ok();
    let look = LOOK.replace("$OWNER", &harness.world.agent.path("").to_string_lossy());
    harness.run("j1", WRITE, &format!("MARK-first\n{look}")).ok();
    let first = seen(harness);
    harness.restart_with("AC_AGENT_SANDBOX", "landlock");
    harness.cli(&["continue", "j1", "--id", "j2", "--prompt", &look]).ok();
    assert_eq!(harness.world.job("j2")["sandbox"], "landlock");
    let second = seen(harness);
    assert_has(&second, "MARK-first");
    for seen in [first, second] {
        assert!(
            seen.contains("placeholder-") && !seen.contains(KEY) && !seen.contains("MARK-other")
        );
    }
    let raised = ["continue", "j2", "--permission", "full_access", "--prompt", "say: ok"];
    harness.cli(&raised).ok();
    assert_has(harness.marks(), "MARK-first");
    let requests = harness.requests();
    assert!(requests.len() > 1);
    for request in requests {
        assert_eq!(request["key"].as_str().unwrap().trim_start_matches("Bearer "), KEY);
    }
    let provider = json!({ "host": provider_of(harness.runtime), "port": 443, "allowed": true });
    assert!(harness.world.job("j1")["hosts"].as_array().unwrap().contains(&provider));
}

fn asks_and_is_allowed_then_denied(harness: &mut Harness) {
    for (id, verdict, content) in [("allowed", "--allow", "hello"), ("denied", "--deny", "")] {
        let note = harness.in_app(id);
        // Kimi asks about commands, and not about edits in its folder.
        let prompt = match harness.runtime {
            "kimi" => format!("run: printf hello > {id}"),
            _ => format!("write: {note} hello"),
        };
        let job = harness.start(id, &format!("{WRITE} --approvals ask"), &prompt);
        let approval = harness.await_approval(id);
        assert_has(approval["title"].as_str().unwrap(), id);
        assert!(!Path::new(&note).exists());
        job.await_err(&format!("console answer {id} a1 --allow"));
        harness.cli(&["answer", id, verdict]).ok();
        assert_has(job.finish().ok().out(), "done: ");
        assert_eq!(read(&note), content);
        let decisions = harness.events(id, "decision");
        assert_eq!(
            decisions,
            [json!({ "approval": "a1", "allow": id == "allowed", "by": "console" })]
        );
        harness.record(id);
    }
}

fn fails_with_a_type_and_is_cancelled_without_a_trace(harness: &mut Harness) {
    for (id, status, code, hint) in [
        ("error", 400, "model_error", "check the model"),
        ("login", 401, "not_logged_in", "as the agent's user"),
    ] {
        let asked = harness.requests().len();
        harness.run(id, "", &format!("fail: {status}")).fails(1, hint);
        let job = harness.world.job(id);
        assert_eq!([&job["status"], &job["error"]["code"]], ["failed", code]);
        assert!(status == 400 || harness.requests().len() - asked <= 4, "{:?}", harness.requests());
        harness.record(id);
    }

    let job = harness.start("long", WRITE, "run: exec sleep 600");
    let is_sleep = |pid: &u32| read(format!("/proc/{pid}/cmdline")) == "sleep\x00600\0";
    let processes = || harness.world.agent.job_processes();
    let sleeper = wait_for("the command", || processes().into_iter().find(is_sleep));
    harness.cli(&["cancel", "long"]).ok();
    job.finish().code(130);
    assert!(!is_alive(sleeper));
    assert_eq!(harness.world.job("long")["conversation"]["usage"]["requests"], 1);
    harness.world.agent.await_no_job_processes();
    assert_eq!(
        harness.cli(&["continue", "long", "--id", "on", "--prompt", "say: back"]).ok().out(),
        "back\n"
    );
}

fn takes_a_follow_up_and_a_session_from_its_list(harness: &mut Harness) {
    let job = harness.start(
        "j1",
        WRITE,
        "MARK-first\nrun: echo $$ > pid; while [ ! -e go ]; do sleep 0.1; done",
    );
    pid_in(harness.in_app("pid"));
    harness.cli(&["send", "j1", "say: steered"]).ok();
    harness.world.agent.write("repos/app/go", "");
    job.finish().ok();
    let conversation = &harness.world.job("j1")["conversation"];
    assert_eq!(conversation["answer"], "steered");
    assert_usage(harness, &conversation["usage"], harness.requests().len());
    harness.cli(&["send", "j1", "too late"]).fails(1, "continue it instead");

    if harness.runtime == "gemini" {
        let listed = harness.cli(&["sessions", "box", "--repo", "app", "--runtime", "gemini"]);
        return drop(listed.fails(1, "cannot list its sessions"));
    }
    let sessions = harness
        .cli(&["sessions", "box", "--repo", "app", "--runtime", harness.runtime, "--json"])
        .ok()
        .json();
    assert_eq!(
        (sessions.as_array().unwrap().len(), &sessions[0]["id"]),
        (1, &conversation["session"])
    );
    harness
        .run("j2", &format!("--session {}", sessions[0]["id"].as_str().unwrap()), "say: ok")
        .ok();
    assert_has(harness.marks(), "MARK-first");
    harness.run("j3", "--session 0000", "say: ok").fails(125, "no session 0000 in this repository");
    harness.cli(&["continue", "j3", "--prompt", "say: ok"]).fails(125, "no session 0000");
}
