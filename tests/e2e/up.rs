use serde_json::json;

use crate::support::{Home, Origin, Process, assert_has, counted, kill, read, signal, wait_until};

fn up(home: &Home, folder: &str) -> Process {
    let up = home.start(
        home.command(&["up", "--no-browser", "--listen", "127.0.0.1:0", "--unconfined", "allow"])
            .current_dir(home.path(folder)),
    );
    up.await_out("console run");
    up
}

/// The pid on the line of `up`'s output that starts so.
fn pid_of(up: &Process, part: &str) -> u32 {
    let output = up.out();
    let line = output.lines().find(|line| line.starts_with(part)).unwrap();
    line.split_once("(pid ").unwrap().1.split_once(')').unwrap().0.parse().unwrap()
}

#[test]
fn up_prints_a_command_that_works_and_keeps_its_history_when_run_again() {
    let home = Home::new();
    let origin = Origin::new(&home);
    origin.git(&home.path(""), "clone -q origin my&app");
    home.write("my&app/sub/file", "");
    let first = up(&home, "my&app/sub");
    let pasted = first.out().lines().last().unwrap().to_owned();
    assert_has(&pasted, "--repo='my&app'");
    assert_has(
        home.start(home.program("sh").args(["-c", &pasted])).finish().ok().out(),
        "On branch trunk",
    );
    assert_eq!(home.run(&["console", "jobs", "--json"]).json()[0]["permission"], "workspace_write");
    assert_has(
        home.run(&["policy", "deny", "agent.git.pull"]).ok().err(),
        "the agent of `ac-agent up`",
    );
    assert_eq!(
        home.run(&["console", "call", "local", "repos.pull", r#"{"name": "my&app"}"#]).json()["code"],
        "policy"
    );
    home.run(&["up"]).fails(1, "already up");
    assert_has(home.run(&["doctor"]).out(), "`ac-agent up` runs the agent");
    home.run(&["pair"]).fails(0, "the agent of `ac-agent up`");
    assert!(
        !home.path(".config/ac-agent").exists() && !home.path(".local/state/ac-agent").exists()
    );
    // A coding job of any agent leaves this.
    home.write(".local/state/ac-agent/shared/starting/list.json", "");
    home.run(&["jobs"]).fails(0, "this is about the agent of `ac-agent up`");
    home.write(".config/ac-agent/agent.toml", "");
    home.run(&["jobs"]).fails(1, "console/agent as --config-dir and --state-dir");
    let deny = || home.run(&["policy", "deny", "agent.git.pull"]).ok().err();
    assert_has(deny(), "console/agent as --config-dir and --state-dir");
    assert_has(read(home.path(".config/ac-agent/agent.toml")), "agent.git.pull");
    signal(first.pid(), rustix::process::Signal::INT);
    first.finish().ok();
    assert_eq!(deny(), "");
    assert_eq!(home.processes(), [0; 0]);

    let _second = up(&home, "origin");
    assert_eq!(home.run(&["console", "machines", "--json"]).json().as_array().unwrap().len(), 1);
    assert_eq!(home.run(&["console", "jobs", "--json"]).json()[0]["status"], "done");
    let repos = home.run(&["console", "call", "local", "repos.list"]).ok().json()["repos"].take();
    assert_eq!([&repos[0]["name"], &repos[1]["name"]], [&json!("my&app"), &json!("origin")]);
}

#[test]
fn a_job_outlives_kill_9_of_the_agent_the_console_and_up_itself() {
    let home = Home::new();
    let first = up(&home, "");
    let script = Home::shell("seq 1 10; hold 1; seq 11 20; hold 2; seq 21 30; hold 3; seq 31 40");
    let run = home.start(home.command(&["console", "run", "local", "--"]).args(script));
    run.await_out("10\n");
    let agent = pid_of(&first, "Agent");
    kill(agent);
    home.release("1");
    run.await_out("20\n");
    kill(pid_of(&first, "Console"));
    home.release("2");
    run.await_out("30\n");

    drop(first);
    let state = home.path(".local/share/ac-agent/console/agent");
    wait_until("its parts to stop with it", || {
        let agent_runs = home
            .run(&["status", "--state-dir", state.to_str().unwrap()])
            .out()
            .contains("\"running\": true");
        !agent_runs && home.run(&["console", "machines"]).err().contains("no console is serving")
    });
    home.release("3");
    let _second = up(&home, "");
    assert_eq!(run.finish().ok().out(), counted(40));
}
