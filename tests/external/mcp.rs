//! The MCP transport with the official SDK, the official conformance suite and the real Claude Code.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::{
    rerun::{as_ordinary_user, offline},
    sandbox,
    support::{McpClient, ToolResult, World, assert_has, is_alive, pid_in, read, wait_until},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The others need tools, prompts or resources that exist only in the suite's own test server.
const APPLICABLE_SCENARIOS: [&str; 5] = [
    "server-initialize",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
];

/// A machine with the whole toolbox, and what `token add` printed for its folder `work`.
fn machine() -> (World, Value) {
    let groups = "filesystem shell system http git sqlite policy logs services packages schedule \
                  security project planning ops";
    let groups: Vec<_> = groups.split(' ').map(|group| format!("agent.tools.{group}")).collect();
    let world = World::with(&format!("policy.allow = {groups:?}"));
    world.agent.write("work/note.txt", "MARK-note\n");
    let issued = world.agent.add_token("chat", &["--paths", "work", "--shell"]);
    (world, issued)
}

fn node(world: &World, args: &[&str]) -> String {
    let mut command = world.console.program(&format!("{ROOT}/target/tools/node/bin/node"));
    world.console.home.start(command.args(args)).finish().ok().out()
}

#[test]
fn the_official_sdk_lists_and_calls_tools_over_every_transport() {
    offline(|| {
        let (world, issued) = machine();
        let secret = issued["token"].as_str().unwrap();
        let mut ways = vec![json!({ "transport": "stdio", "command": issued["stdio"] })];
        for url in ["local", "console"].map(|key| issued[key].as_str().unwrap()) {
            for (transport, path) in [("streamable", "/mcp"), ("sse", "/sse"), ("modern", "/mcp")] {
                let url = url.replace("/mcp", path);
                let headers = json!({ "Authorization": format!("Bearer {secret}") });
                let bare = url.replace(&format!("/{secret}"), "");
                ways.push(json!({ "transport": transport, "url": url }));
                ways.push(json!({ "transport": transport, "url": bare, "headers": headers }));
            }
        }
        let (script, tools) =
            (format!("{ROOT}/tests/external/tools/mcp-client.mjs"), format!("{ROOT}/target/tools"));
        for mut way in ways {
            way["call"] =
                json!({ "name": "run_command", "arguments": { "command": "cat note.txt" } });
            let printed = node(&world, &[&script, &tools, &way.to_string()]);
            let outcome: Value = serde_json::from_str(&printed).unwrap();
            assert!(ToolResult::of(&outcome).ok().starts_with("MARK-note\n"), "{way}");
            assert!(outcome["tools"].as_array().unwrap().len() > 44, "{way}");
            assert_eq!(outcome["errors"], json!([]), "{way}");
        }
    });
}

#[test]
fn a_slow_command_is_answered_and_the_official_sdks_stop_ends_one_under_2026_07_28() {
    offline(|| {
        let (world, issued) = machine();
        let script = format!("{ROOT}/tests/external/tools/mcp-client.mjs");
        let tools = format!("{ROOT}/target/tools");
        for address in ["local", "console"] {
            let way = |command: &str, stop: bool| {
                let call = json!({ "name": "run_command", "arguments": { "command": command } });
                json!({ "transport": "modern", "url": issued[address], "call": call, "stop": stop })
                    .to_string()
            };
            // Long enough for the stream to have comments before its answer.
            let printed = node(&world, &[&script, &tools, &way("sleep 3; echo late", false)]);
            let outcome: Value = serde_json::from_str(&printed).unwrap();
            assert!(ToolResult::of(&outcome).ok().starts_with("late\n"), "{address}");
            assert_eq!(outcome["errors"], json!([]), "{address}");

            let endless = way(&format!("echo $$ >{address}; exec sleep 600"), true);
            let mut command = world.console.program(&format!("{tools}/node/bin/node"));
            command.args([&script, &tools, &endless]).stdin(Stdio::piped());
            let mut client = world.console.home.start(&mut command);
            let pid = pid_in(world.agent.path(&format!("work/{address}")));
            assert!(is_alive(pid));
            client.type_in(b"");
            client.await_out("stopped");
            wait_until("the command to be stopped", || !is_alive(pid));
            assert!(!client.has_exited());
        }
    });
}

#[test]
fn the_applicable_scenarios_of_the_conformance_suite_pass() {
    offline(|| {
        let (world, issued) = machine();
        let suite = format!("{ROOT}/target/tools/runtimes/node_modules/.bin/conformance");
        for url in ["local", "console"].map(|key| issued[key].as_str().unwrap()) {
            for scenario in APPLICABLE_SCENARIOS {
                let report =
                    node(&world, &[&suite, "server", "--url", url, "--scenario", scenario]);
                assert_has(&report, ", 0 failed");
                assert!(!report.contains("Passed: 0/"), "{report}");
            }
        }
    });
}

#[test]
fn claude_code_calls_a_tool_over_each_transport() {
    offline(|| {
        let (world, issued) = machine();
        let stdio = issued["stdio"].as_array().unwrap();
        let servers = [
            json!({ "command": stdio[0], "args": stdio[1..] }),
            json!({ "type": "http", "url": issued["console"] }),
            json!({ "type": "sse", "url": issued["local"].as_str().unwrap().replace("/mcp", "/sse") }),
        ];
        let arguments = json!({ "path": world.agent.path("work/note.txt") });
        let prompt = format!("tool: mcp__box__read_file {arguments}");
        for server in servers {
            let config = json!({ "mcpServers": { "box": server } }).to_string();
            let mut claude =
                world.console.program(&format!("{ROOT}/tests/external/tools/with_model_stub.py"));
            claude.arg(format!("{ROOT}/target/tools/runtimes/bin/claude"));
            claude.args([
                "--print",
                &prompt,
                "--mcp-config",
                &config,
                "--allowedTools",
                "mcp__box",
            ]);
            assert_has(
                world.console.home.start(&mut claude).finish().ok().out(),
                "done: MARK-note",
            );
        }
    });
}

#[test]
fn a_token_s_command_is_confined_to_its_paths_whatever_the_max_permission() {
    as_ordinary_user(|| {
        let world = sandbox::machine("", "policy.allow = ['agent.tools.shell']");
        for name in ["work/sub/.keep", "work/private/key", "outside/.keep"] {
            world.agent.write(name, "kept");
        }
        let client =
            McpClient::at(&world.agent.add_token("chat", &["--paths", "work", "--shell"])["local"]);
        let run = |command: &str| {
            client.call("run_command", json!({ "command": command, "cwd": "~/work/sub" }))
        };
        assert_eq!(run("echo made >../made").fields()["permission"], "workspace_write");
        assert_eq!(read(world.agent.path("work/made")), "made\n");
        run("echo x >~/outside/x").fails("No such file");
        run("cat ~/.local/state/ac-agent/tokens.json").fails("No such file");

        world.agent.run(&["token", "set", "chat", "--deny", "work/private"]).ok();
        run("cat ../private/key").fails("No such file");
        run("touch ../beside").fails("Permission denied");
        run("cat ../made && touch within").ok();
    });
}
