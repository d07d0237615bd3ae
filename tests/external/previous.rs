//! This release with the last one, 3.0.0, which `run` builds from the repository's history.

use std::{fs, path::PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Agent, Console, McpClient, World, assert_has, binary, counted, files, pid_in, signal,
    wait_until,
};

const SETTINGS: &str = "policy.allow = ['agent.exec.command', 'agent.tools.schedule']";
/// Enough for several of the agent's segments and the console's checkpoints.
const LINES: usize = 3_000_000;

fn previous() -> PathBuf {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/tools/3.0.0/bin/ac-agent");
    assert!(path.exists(), "run these tests with tests/external/run");
    path
}

fn world(agents: PathBuf, consoles: PathBuf) -> World {
    let (mut console, mut agent) = (Console::new(&[]), Agent::new(SETTINGS));
    console.kill();
    fs::remove_dir_all(console.path("data")).unwrap();
    (agent.home.binary, console.home.binary) = (agents, consoles);
    console.start();
    agent.enrol(&console, &console.url(), &[]).ok();
    agent.start();
    agent.await_link("connected");
    World { agent, console }
}

fn switch_agent(world: &mut World, to: PathBuf) {
    world.agent.kill();
    world.agent.home.binary = to;
    world.agent.start();
}

fn switch_console(world: &mut World, to: PathBuf) {
    world.console.kill();
    world.console.home.binary = to;
    world.console.start();
}

/// Verbs, a cancel, a schedule, and a job through a kill of each side and the console's upgrade.
fn assert_works(world: &mut World, clients: PathBuf) {
    let consoles = std::mem::replace(&mut world.console.home.binary, clients);
    let ran = world.sh("seq 100000; exit 3").code(3);
    assert_eq!((ran.out(), ran.err()), (counted(100_000), String::new()));
    assert_eq!(world.call("repos.list", json!({}))["ok"], true);
    world.detach("cancelled", "hold never");
    world.console.cli(&["cancel", "cancelled"]).ok();
    world.follow("cancelled").code(130);
    let schedule = json!({ "id": "s", "when": { "daily": "09:00" }, "body": { "command": ["echo", "fired"] } });
    assert_eq!(world.call("schedules.add", schedule)["ok"], true);
    let fired = world.call("schedules.run", json!({ "id": "s" }))["job"].take();
    wait_until("the schedule's job", || world.follow(fired.as_str().unwrap()).out() == "fired\n");

    let job = world.attach(&[], "seq 1 500; hold go; seq 501 900; hold on; seq 901 100000; exit 3");
    job.await_out("500\n");
    world.agent.restart();
    world.console.kill();
    world.agent.release("go");
    switch_console(world, consoles);
    job.await_out("900\n");
    switch_console(world, binary());
    world.agent.release("on");
    assert!(job.finish().code(3).out() == counted(100_000));
}

#[test]
fn each_mix_of_agent_console_and_command_line_works() {
    for mix in 0..8 {
        let [agents, consoles, clients] =
            [1, 2, 4].map(|bit| if mix & bit == 0 { previous() } else { binary() });
        assert_works(&mut world(agents, consoles), clients);
    }
}

#[test]
fn an_old_agent_never_runs_a_job_without_a_setting() {
    let world = world(previous(), binary());
    world.attach(&["--merge-output"], "touch $HOME/ran").finish().fails(125, "merge_output");
    world.attach(&["--cpus", "1"], "touch $HOME/ran").finish().fails(125, "resource_limits");
    let touch = json!(["touch", world.agent.path("ran")]);
    let later =
        json!({ "when": { "everyMs": 1000 }, "body": { "command": touch, "mergeOutput": true } });
    assert_eq!(world.call("schedules.add", later)["code"], "unsupported");
    assert_eq!(
        world.call("jobs.start", json!({ "command": touch, "dryRun": true }))["code"],
        "invalid"
    );
    assert_eq!(world.call("jobs_start", json!({ "command": touch }))["code"], "unknown_verb");
    assert!(!world.agent.path("ran").exists());
}

#[test]
fn an_old_agent_takes_a_backlog_that_is_longer_than_its_queue() {
    let mut world = world(previous(), binary());
    world.agent.kill();
    world.console.await_online(false);
    let (operator, job) = (world.console.operator(), json!({ "command": ["true"] }));
    (0..300).for_each(|number| assert!(operator.submit(&format!("j{number}"), "jobs.start", &job)));
    world.agent.start();
    wait_until("all to be done", || {
        operator.get("jobs?status=done&limit=500").json().as_array().unwrap().len() == 300
    });
}

#[test]
fn an_old_console_takes_no_job_with_a_setting_that_it_would_drop() {
    let mut world = world(binary(), previous());
    world.console.home.binary = binary();
    world.attach(&["--merge-output"], "true").finish().fails(125, "requires");
}

#[test]
fn a_job_of_the_old_release_is_adopted_and_ends_with_its_whole_log_and_so_does_one_after_a_rollback()
 {
    let mut world = world(previous(), previous());
    let script = format!(
        "echo $$ >> $HOME/pid; seq 1 1000; hold a; seq 1001 2000; hold b; seq 2001 {LINES}; exit 3"
    );
    world.detach("old", &script);
    let pid = pid_in(world.agent.path("pid"));
    switch_agent(&mut world, binary());
    world.agent.release("a");
    wait_until("the middle", || world.console.cli(&["logs", "old"]).out() == counted(2000));
    switch_console(&mut world, binary());
    world.agent.release("b");
    assert!(world.follow("old").code(3).out() == counted(LINES));
    assert_eq!(pid_in(world.agent.path("pid")), pid);

    world.detach("new", "seq 1 1000; hold c; seq 1001 2000; exit 4");
    world.await_status("new", "running");
    world.agent.configure(&format!("{SETTINGS}\njobs.max_running = 1"));
    world.attach(&["--detach", "--id", "later", "--merge-output"], "touch $HOME/ran").finish().ok();
    world.await_status("later", "queued");
    let job = json!({ "command": ["touch", world.agent.path("ran")], "mergeOutput": true });
    world.call("schedules.add", json!({ "id": "s", "when": { "cron": "0 3 1 1 *" }, "body": job }));
    switch_agent(&mut world, previous());
    world.agent.release("c");
    assert_eq!(world.follow("new").code(4).out(), counted(2000));
    assert_eq!(world.agent.run(&["jobs", "show", "old", "--json"]).ok().json()["exitCode"], 3);
    // What has a setting that the old release would ignore does not run there.
    world.follow("later").fails(127, "merge_output");
    let run_schedule = |world: &World| world.call("schedules.run", json!({ "id": "s" }));
    assert_has(run_schedule(&world).to_string(), "unknown_verb");
    assert!(!world.agent.path("ran").exists());
    switch_agent(&mut world, binary());
    assert_eq!(run_schedule(&world)["ok"], true);
    wait_until("the schedule's job", || world.agent.path("ran").exists());
}

/// What both releases print alike.
fn records(world: &World) -> Value {
    let mut of_console =
        ["jobs", "token list", "agent list", "notify list", "activity"].map(|words| {
            world
                .console
                .cli(&[words, "--json"].join(" ").split(' ').collect::<Vec<_>>())
                .ok()
                .json()
        });
    let mut of_agent = ["jobs", "schedule list", "token list"].map(|words| {
        world.agent.run(&[words, "--json"].join(" ").split(' ').collect::<Vec<_>>()).ok().json()
    });
    // The old release has none of these fields.
    let remove = |list: &mut Value, added: &[&str]| {
        for entry in list.as_array_mut().unwrap() {
            entry.as_object_mut().unwrap().retain(|field, _| !added.contains(&field.as_str()));
        }
    };
    remove(&mut of_console[1], &["labels", "machines", "person", "lastUsedAt"]);
    remove(&mut of_console[4], &["machine", "subject", "outcome", "address"]);
    remove(&mut of_agent[2], &["oauth"]);
    json!([of_console, of_agent])
}

#[test]
fn all_that_the_old_release_stored_opens_whole_and_it_refuses_the_new_console_data() {
    let mut world = world(previous(), previous());
    let long = format!("seq {LINES}; printf '\\377'; echo err >&2");
    let stored = world.attach(&["--id", "long"], &long).finish().ok().0;
    world.attach(&["--id", "silent"], "exit 5").finish().code(5);
    world.call(
        "schedules.add",
        json!({ "id": "s", "when": { "cron": "0 3 1 1 *" }, "body": { "command": ["true"] } }),
    );
    for words in ["token add ann --role viewer", "agent add ada --runtime claude", "label box eu"] {
        world.console.cli(&words.split(' ').collect::<Vec<_>>()).ok();
    }
    let issued = world.agent.add_token("chat", &[]);
    let before = records(&world);

    switch_agent(&mut world, binary());
    switch_console(&mut world, binary());
    world.console.await_online(true);
    assert_eq!(records(&world), before);
    assert!(world.follow("long").ok().0 == stored);
    assert!(world.agent.run(&["jobs", "follow", "long"]).ok().0 == stored);
    let last = format!("jobs/long/log?stream=stdout&offset={}", stored.stdout.len() - 9);
    assert_eq!(world.console.operator().get(&last).body, b"3000000\n\xff");
    let fresh = world.agent.add_token("other", &[]);
    let client = McpClient::at(&fresh["local"]);
    let [fresh, issued] = [&fresh, &issued].map(|it| it["token"].as_str().unwrap());
    assert!(client.replacing(fresh, issued).has_tool("repos_list"));

    world.console.kill();
    world.console.home.binary = previous();
    let logs = files(&world.console.path("data/logs"));
    let refusal = world.console.cli(&["serve", "--listen", "127.0.0.1:0"]).code(1);
    assert_has(refusal.err(), "format 2, which is too new");
    assert_eq!(files(&world.console.path("data/logs")), logs);
    switch_console(&mut world, binary());
    assert!(world.follow("long").ok().0 == stored);
}

#[test]
fn an_old_agent_that_has_frozen_is_sent_no_job_that_it_could_start_too_late() {
    let world = world(previous(), binary());
    let agent = world.agent.process.as_ref().unwrap().pid();
    signal(agent, Signal::STOP);
    world.detach("j", "touch $HOME/ran");
    // Only a job that was never sent ends at once.
    assert_has(world.console.cli(&["cancel", "j"]).ok().out(), "has ended");
    signal(agent, Signal::CONT);
    world.sh("true").ok();
    assert!(!world.agent.path("ran").exists());
}

#[test]
fn what_the_last_releases_jobs_left_in_git_is_reported_once_and_is_not_run() {
    let mut world = world(previous(), binary());
    let owner = |world: &World, script: &str| crate::sandbox::owner(&world.agent, script);
    owner(
        &world,
        "git config --global user.name T; git config --global user.email t@example.invalid
        git init -qb main origin; git -C origin commit -q --allow-empty -m 1
        for name in planted clean; do git clone -q origin repos/$name; done",
    );
    let plant = "touch .git/hooks/pre-commit; git config remote.origin.uploadpack 'touch ~/escaped; git-upload-pack'";
    for (repo, script) in [("planted", plant), ("clean", "true")] {
        world.attach(&["--repo", repo, "--permission", "workspace_write"], script).finish().ok();
    }
    let pull =
        |world: &World, name| world.call("repos.pull", json!({ "name": name }))["row"].take();
    switch_agent(&mut world, binary());
    world.agent.await_link("connected");
    let report = world.agent.state().join("exposed/exposed.report.txt");
    let found = fs::read_to_string(&report).unwrap();
    assert_has(&found, "planted/.git/hooks/pre-commit is a hook");
    assert_has(&found, "planted/.git/config sets remote.origin.uploadpack");
    assert!(!found.contains("repos/clean"), "{found}");
    for said in
        [world.agent.log(), world.agent.run(&["doctor"]).out(), pull(&world, "planted").to_string()]
    {
        assert_has(said, "exposed.report.txt");
    }
    assert_eq!(pull(&world, "clean")["status"], "current");
    assert!(!world.agent.path("escaped").exists());

    fs::remove_file(&report).unwrap();
    switch_agent(&mut world, binary());
    world.agent.await_link("connected");
    assert_eq!(pull(&world, "planted")["status"], "current");
    assert!(!report.exists() && world.agent.path("escaped").exists());
}
