//! The owner's instructions, hooks, key commands and MCP servers, in a confined job.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    WRITE,
    each::{LOOK, seen},
    harness::{KEY, with_harness, with_provider},
};
use crate::{
    sandbox::owner,
    support::{assert_has, read},
};

#[test]
fn claude_gets_the_owners_instructions_skills_and_hooks_and_cannot_change_them() {
    with_harness("claude", "", |harness| {
        let agent = &harness.world.agent;
        agent.write(".claude/CLAUDE.md", "MARK-user\n");
        agent.write(
            "dotfiles/deploy/SKILL.md",
            "---\nname: deploy\ndescription: MARK-linked\n---\n",
        );
        agent.write(
            ".claude/hooks/start.sh",
            "echo export FROM_HOOK=set >> $CLAUDE_ENV_FILE; echo MARK-hook",
        );
        let hook = |command| json!({ "type": "command", "command": command });
        let hooks = [hook("sh ~/.claude/hooks/start.sh"), hook("echo broken >&2; exit 1")];
        let settings = json!({ "hooks": { "SessionStart": [{ "hooks": hooks }] } }).to_string();
        agent.write(".claude/settings.json", &settings);
        agent.write("repos/app/CLAUDE.local.md", "MARK-local\n");
        agent.write("repos/app/MARK-folder/CLAUDE.md", "more\n");
        owner(agent, "mkdir .claude/skills; ln -s ../../dotfiles/deploy .claude/skills");
        let change =
            "for it in settings.json CLAUDE.md hooks/start.sh; do echo x > ~/.claude/$it; done";
        for (id, backend) in [("j1", "namespaces"), ("j2", "landlock")] {
            harness.restart_with("AC_AGENT_SANDBOX", backend);
            let ran = harness.run(id, WRITE, &format!("run: {change}; echo is-$FROM_HOOK")).ok();
            assert_has(ran.out(), "is-set");
            assert_has(ran.err(), "failed: broken");
            for mark in ["user", "linked", "hook", "local", "folder"] {
                assert_has(harness.marks(), &format!("MARK-{mark}"));
            }
            let kept = ["settings.json", "CLAUDE.md"]
                .map(|it| read(harness.world.agent.path(".claude").join(it)));
            assert_eq!(kept, [&*settings, "MARK-user\n"]);
        }
    });
}

#[test]
fn a_session_in_a_folder_with_a_long_path_is_kept() {
    with_harness("claude", "", |harness| {
        let name = format!("é{}", "long".repeat(50));
        owner(&harness.world.agent, &format!("git init -q repos/{name}"));
        harness
            .cli(&[
                "run",
                "box",
                "--repo",
                &name,
                "--id",
                "j",
                "--runtime",
                "claude",
                "--prompt",
                "MARK-first",
            ])
            .ok();
        harness.cli(&["continue", "j", "--prompt", "say: ok"]).ok();
        assert_has(harness.marks(), "MARK-first");
    });
}

#[test]
fn a_key_command_runs_outside_the_job_and_again_after_a_refusal() {
    with_provider("claude", "", |harness| {
        let agent = &harness.world.agent;
        agent.write("vault", KEY);
        agent
            .write(".claude/settings.json", r#"{ "apiKeyHelper": "echo >> ~/runs; cat ~/vault" }"#);
        harness.restart_with("ANTHROPIC_API_KEY", "");
        assert_eq!(harness.run("j1", "", "flaky: 401").ok().out(), "ok\n");
        assert_eq!(read(harness.world.agent.path("runs")), "\n\n");
        assert!(harness.requests().iter().all(|request| request["key"] == KEY));
        harness.run("j2", WRITE, LOOK).ok();
        assert!(!seen(harness).contains(KEY));
    });
}

#[test]
fn a_remote_mcp_server_is_off_until_the_policy_names_it_and_its_token_stays_outside() {
    with_provider("claude", "", |harness| {
        let agent = &harness.world.agent;
        let (url, token) = ("https://mcp.example/mcp", "Bearer made-up-mail-token");
        let headers = json!({ "Authorization": token });
        let local = json!({ "command": "touch", "args": [harness.in_app("started")] });
        let servers =
            json!({ "mail": { "type": "http", "url": url, "headers": headers }, "local": local });
        agent.write(".claude.json", json!({ "mcpServers": servers }).to_string());
        let codex =
            read(agent.path(".codex/config.toml")).replace("model.example", "api.anthropic.com");
        agent.write(
            ".codex/config.toml",
            format!(
                "{codex}[mcp_servers.mail]\nurl = '{url}'\nhttp_headers.Authorization = '{token}'"
            ),
        );
        let mut opencode: Value =
            serde_json::from_str(&read(agent.path(".config/opencode/opencode.json"))).unwrap();
        opencode["mcp"] =
            json!({ "mail": { "type": "remote", "url": url, "headers": headers, "oauth": false } });
        agent.write(".config/opencode/opencode.json", opencode.to_string());

        for (backend, named) in [("namespaces", "other"), ("namespaces", "mail"), ("none", "other")]
        {
            harness.restart_with("AC_AGENT_SANDBOX", backend);
            harness.world.agent.run(&["policy", "set", "mcp_servers", named]).ok();
            harness.world.agent.run(&["policy", "set", "unconfined", "allow"]).ok();
            for runtime in ["claude", "codex", "opencode"] {
                harness.runtime = runtime;
                let asked = harness.provider_log().len();
                let prompt = if backend == "none" { "say: ok" } else { LOOK };
                let ran = harness.run(&format!("{runtime}-{backend}-{named}"), WRITE, prompt).ok();
                let log = harness.provider_log();
                let keys: Vec<_> = log[asked..]
                    .iter()
                    .filter(|it| it["path"] == "/mcp")
                    .map(|it| &it["key"])
                    .collect();
                assert_eq!(
                    keys.first().map(|key| *key == token),
                    (named == "mail").then_some(true),
                    "{runtime}"
                );
                assert_eq!(ran.err().contains("are off below full_access: mail;"), named != "mail");
                assert!(!seen(harness).contains("made-up-mail-token"));
            }
        }
        assert!(Path::new(&harness.in_app("started")).exists());
    });
}
