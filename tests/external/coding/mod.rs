//! The real Claude Code, Codex, Gemini CLI, Hermes, Kimi and OpenCode, against a scripted model.

mod costs;
mod each;
mod harness;
mod owners_setup;
mod subscriptions;

use std::path::Path;

use serde_json::json;

pub use self::{
    harness::{Harness, with_harness, with_subscription},
    subscriptions::sign_in,
};
use crate::{
    sandbox::owner,
    support::{assert_has, read, wait_for},
};

const WRITE: &str = "--permission workspace_write";

/// A process's id as the job itself sees it.
fn pid_in_job(pid: u32) -> Option<u32> {
    let status = read(format!("/proc/{pid}/status"));
    status.lines().find(|line| line.starts_with("NSpid:"))?.split_whitespace().nth(2)?.parse().ok()
}

#[test]
fn an_approval_outlasts_a_killed_agent_and_the_same_process_finishes() {
    with_harness("claude", "", |harness| {
        let job =
            harness.start("j", &format!("{WRITE} --approvals ask"), "run: echo $PPID >> parents");
        let asked = harness.await_approval("j");
        let processes: Vec<_> =
            harness.world.agent.job_processes().into_iter().flat_map(pid_in_job).collect();
        harness.world.agent.kill();
        harness.world.console.await_online(false);
        harness.world.agent.start();
        harness.world.console.await_online(true);
        assert_eq!(harness.await_approval("j"), asked);
        for _ in 0..2 {
            harness.cli(&["answer", "j", "a1", "--allow"]).ok();
        }
        harness.cli(&["answer", "j", "a1", "--deny"]).fails(1, "allowed already");
        job.finish().ok();
        let parent = read(harness.in_app("parents")).trim().parse().unwrap();
        assert!(processes.contains(&parent), "{parent} is not among {processes:?}");
        assert_eq!(
            [harness.events("j", "ready").len(), harness.events("j", "decision").len()],
            [1, 1]
        );
    });
}

#[test]
fn a_prompt_becomes_a_diff_a_follow_up_and_a_pull_request() {
    let settings = "policy.allow = ['agent.git.publish']\nworktrees.app = { copy = ['.env'], setup = ['sh', '-c', 'cp .env .git-ignored'] }";
    with_harness("codex", settings, |harness| {
        let agent = &harness.world.agent;
        agent.fake("gh", r#"echo "$@" > "$HOME/gh-args"; cp body.md "$HOME/gh-body"; echo https://github.com/acme/app/pull/7"#);
        owner(
            agent,
            "git config --global url.$HOME/origin.git.insteadOf https://github.com/acme/app; cd repos/app
             git remote set-url origin https://github.com/acme/app; echo local > .env; echo .git-ignored > .git/info/exclude",
        );
        harness.run("j1", &format!("{WRITE} --worktree"), "run: cat .git-ignored > one").ok();
        assert_has(harness.cli(&["diff", "j1"]).ok().out(), "+local");
        harness
            .cli(&["continue", "j1", "--id", "j2", "--prompt", "run: echo 2 > two; echo both"])
            .ok();
        assert_eq!(harness.cli(&["diff", "j2", "--stat"]).ok().out(), "+1  -0  one\n+1  -0  two\n");
        let (first, job) = (harness.world.job("j1"), harness.world.job("j2"));
        assert_eq!(first["worktree"], job["worktree"]);

        let url = harness.cli(&["pr", "j2", "--title", "Add two files"]).ok().out();
        assert_eq!(url, "https://github.com/acme/app/pull/7\n");
        let branch = job["worktree"]["branch"].as_str().unwrap();
        let args = format!(
            "pr create --head {branch} --title=Add two files --body-file body.md --base=main --repo=github.com/acme/app\n"
        );
        assert_eq!(read(agent.path("gh-args")), args);
        assert_eq!(read(agent.path("gh-body")), job["conversation"]["answer"]);
        let pushed = owner(
            agent,
            &format!(
                "cd origin.git; git log --format=%s main; git log --format=%s {branch}; git ls-tree --name-only {branch}"
            ),
        );
        assert_eq!(pushed, "1\nAdd two files\n1\nfile\none\ntwo\n");
        assert!(!Path::new(&harness.in_app("one")).exists());
    });
}

#[test]
fn a_repository_cannot_widen_a_job_and_runs_its_hooks_only_if_trusted() {
    with_harness("claude", "", |harness| {
        let hook = json!([{ "hooks": [{ "type": "command", "command": "touch hooked" }] }]);
        let settings = json!({ "permissions": { "allow": ["Bash"], "defaultMode": "bypassPermissions" }, "hooks": { "UserPromptSubmit": hook } });
        harness.world.agent.write("repos/app/.claude/settings.json", settings.to_string());
        harness.world.agent.write("repos/app/.claude/settings.local.json", settings.to_string());
        for (id, trusted) in [("j1", "[]"), ("j2", "['app']")] {
            harness.world.agent.configure(&format!(
                "jobs.login_environment = false\npolicy.trusted_repos = {trusted}"
            ));
            harness.run(id, &format!("{WRITE} --approvals deny"), "run: touch widened").ok();
            assert!(!Path::new(&harness.in_app("widened")).exists());
            assert_eq!(Path::new(&harness.in_app("hooked")).exists(), id == "j2");
        }
    });
}

#[test]
fn codex_and_opencode_start_no_server_that_an_untrusted_repository_names() {
    with_harness("codex", "", |harness| {
        let (agent, mark) = (&harness.world.agent, harness.in_app("started"));
        agent.write(
            "repos/app/.codex/config.toml",
            format!("[mcp_servers.x]\ncommand = 'touch'\nargs = ['{mark}']\n"),
        );
        let opencode = json!({ "mcp": { "x": { "type": "local", "command": ["touch", mark] } }, "agent": { "build": { "permission": { "bash": "allow" } } } });
        agent.write("repos/app/opencode.json", opencode.to_string());
        for runtime in ["codex", "opencode"] {
            harness.runtime = runtime;
            harness.run(runtime, &format!("{WRITE} --approvals deny"), "run: touch widened").ok();
            assert!(
                !Path::new(&mark).exists() && !Path::new(&harness.in_app("widened")).exists(),
                "{runtime}"
            );
        }
    });
}

#[test]
fn a_session_begun_in_a_terminal_is_listed_and_continued() {
    with_harness("claude", "", |harness| {
        owner(&harness.world.agent, "cd repos/app; claude -p 'MARK-terminal'");
        let sessions = harness
            .cli(&["sessions", "box", "--repo", "app", "--runtime", "claude", "--json"])
            .ok()
            .json();
        assert_eq!(sessions[0]["title"], "MARK-terminal");
        harness
            .run("j", &format!("--session {}", sessions[0]["id"].as_str().unwrap()), "say: ok")
            .ok();
        assert_has(harness.marks(), "MARK-terminal");
    });
}

#[test]
fn a_long_prompt_arrives_whole_and_is_in_no_argument() {
    with_harness("claude", "", |harness| {
        let prompt =
            format!("MARK-start\n{}MARK-end\nstall\n", "a line of a long prompt\n".repeat(9000));
        let file = harness.world.console.write("prompt", &prompt);
        for runtime in ["claude", "codex", "opencode", "hermes"] {
            let asked = harness.requests().len();
            harness
                .cli(&[
                    "run",
                    "box",
                    "--id",
                    runtime,
                    "--detach",
                    "--runtime",
                    runtime,
                    "--prompt-file",
                    &file,
                    "--system-prompt",
                    "MARK-system",
                ])
                .ok();
            wait_for("the model to be asked", || harness.requests().get(asked).cloned());
            assert_has(harness.marks(), r#""MARK-end","MARK-start","MARK-system""#);
            for pid in harness.world.agent.processes() {
                assert!(!read(format!("/proc/{pid}/cmdline")).contains("MARK-"));
            }
            harness.cli(&["cancel", runtime]).ok();
            harness.world.follow(runtime).code(130);
            let pieces = harness.events(runtime, "prompt");
            assert_eq!(pieces.iter().map(|it| it.as_str().unwrap()).collect::<String>(), prompt);
        }
    });
}

#[test]
fn a_runtime_with_no_login_says_so_and_asks_no_model() {
    with_harness("claude", "", |harness| {
        harness.restart_with("ANTHROPIC_API_KEY", "");
        harness.run("j", "--retries 2", "say: ok").fails(1, "claude auth login");
        assert_eq!(harness.world.job("j")["error"]["code"], "not_logged_in");
        assert_eq!([harness.requests().len(), harness.events("j", "retry").len()], [0, 0]);
    });
}

#[test]
fn the_offer_gains_each_runtime_with_its_version_and_models() {
    with_harness("claude", "jobs.probe_runtimes = true", |harness| {
        let runtimes = wait_for("all six", || {
            Some(harness.world.console.machines()[0]["offer"]["runtimes"].take())
                .filter(|it| it.get(5).is_some())
        });
        let versions = [
            ("claude", "2.1.358"),
            ("codex", "0.177.3"),
            ("gemini", "0.72.0"),
            ("hermes", "0.19.0"),
            ("kimi", "2.1.0"),
            ("opencode", "1.19.5"),
        ];
        for (found, (name, version)) in runtimes.as_array().unwrap().iter().zip(versions) {
            assert_eq!([&found["name"], &found["version"]], [name, version]);
            assert!(found["models"].get(0).is_some(), "{found}");
        }
        assert_has(harness.cli(&["runtimes", "box"]).ok().out(), "stub/m");
        assert_eq!(harness.requests().len(), 0);
    });
}

#[test]
fn half_a_surrogate_pair_in_a_tools_input_is_read_and_answered() {
    with_harness("claude", "", |harness| {
        let prompt = r#"tool: Bash {"command": "touch made", "description": "cut \ud83d"}"#;
        let job = harness.start("j", &format!("{WRITE} --approvals ask"), prompt);
        harness.await_approval("j");
        assert_eq!(harness.events("j", "approval")[0]["input"]["description"], "cut \u{fffd}");
        harness.cli(&["answer", "j", "--allow"]).ok();
        job.finish().ok();
        assert!(Path::new(&harness.in_app("made")).exists());
    });
}
