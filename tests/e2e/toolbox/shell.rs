use serde_json::json;

use crate::support::{World, assert_has, counted, read};

#[test]
fn run_command_is_a_job_that_answers_with_its_output() {
    let world = World::with("policy.allow = ['agent.tools.shell']\npolicy.paths = ['~/work']");
    world.agent.write("work/sub/.keep", "");
    let run = |input| world.call_tool("run_command", input);

    let ran = run(json!({ "command": "pwd; exit 3", "cwd": "~/work/sub" }));
    assert_eq!(ran["text"], format!("{}\n", world.agent.path("work/sub").display()));
    assert_eq!((&ran["exitCode"], &ran["status"]), (&json!(3), &json!("failed")));
    let id = ran["id"].as_str().unwrap();
    world.await_status(id, "failed");
    assert_eq!(world.follow(id).out(), ran["text"].as_str().unwrap());

    let long = run(json!({ "command": "seq 100000" }));
    let text = long["text"].as_str().unwrap();
    assert!(text.starts_with("1\n2\n") && text.ends_with("99999\n100000\n") && text.len() < 60_100);
    assert_eq!(long["omittedBytes"], counted(100_000).len() - 60_000);

    assert_eq!(run(json!({ "command": "sleep 600", "timeout_ms": 50 }))["status"], "timed_out");
    for (input, saying) in [
        (json!({ "command": "true", "cwd": "/" }), "outside the allowed paths"),
        (json!({ "command": "true", "cwd": "~/work/none" }), "cannot work in"),
        (json!({ "command": "true", "host": "ghost" }), "unknown field `host`"),
        (json!({ "command": " " }), "empty"),
    ] {
        assert_has(run(input)["error"].as_str().unwrap(), saying);
    }
}

#[test]
fn run_command_runs_once_and_is_answered_across_a_crash() {
    let mut world = World::with("policy.allow = ['agent.tools.shell']\npolicy.paths = ['~/work']");
    world.agent.write("work/.keep", "");
    let input =
        json!({ "command": "echo $$ >>runs; until [ -e go ]; do sleep 0.05; done; echo end" });
    let call =
        world.console.spawn(&["console", "call", "box", "shell.run_command", &input.to_string()]);
    crate::support::pid_in(world.agent.path("work/runs"));
    world.agent.restart();
    world.agent.write("work/go", "");
    assert_eq!(call.finish().ok().json()["text"], "end\n");
    assert_eq!(read(world.agent.path("work/runs")).lines().count(), 1);
}

#[test]
fn run_command_uses_bash_where_there_is_one() {
    let mut world =
        World::with("policy.allow = ['agent.tools.shell']\njobs.login_environment = false");
    world.agent.write("settings", "word=bash");
    let command = "source ~/settings && [[ $word == b* ]] && echo $word";
    assert_eq!(world.call_tool("run_command", json!({ "command": command }))["text"], "bash\n");

    world.agent.start_by(r#"mkdir only && ln -s /bin/sh only && PATH=$HOME/only exec "$@""#);
    assert_eq!(world.call_tool("run_command", json!({ "command": "echo $0" }))["text"], "sh\n");
}
