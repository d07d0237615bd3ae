//! Jobs on a timetable, through outages, crashes and withdrawn permission.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::{
    Agent, Home, McpClient, Ran, World, assert_has, copy_tree, read, wait_for, wait_until,
};

const ALLOW: &str =
    "policy.allow = ['agent.exec.command', 'agent.tools.schedule', 'agent.tools.shell']";
const COUNT: &str = "echo ran >> $HOME/runs; echo output";

fn cli(agent: &Agent, words: &str) -> Ran {
    agent.run(&Vec::from_iter(["schedule", "--json"].into_iter().chain(words.split_whitespace())))
}

/// The owner adds a schedule of a shell script.
fn add(agent: &Agent, id: &str, flags: &str, script: &str) -> Ran {
    let (command, mut args) = (Home::shell(script), vec!["schedule", "add", "--json", "--id", id]);
    args.extend(flags.split_whitespace().chain(["--"]).chain(command.iter().map(String::as_str)));
    agent.run(&args)
}

/// The console adds one.
fn add_from_console(world: &World, id: &str, when: Value, script: &str) -> Value {
    let body = json!({ "command": Home::shell(script) });
    world.call("schedules.add", json!({ "id": id, "when": when, "body": body }))
}

fn show(agent: &Agent, id: &str) -> Value {
    cli(agent, &format!("show {id}")).ok().json()
}

fn firings(agent: &Agent, id: &str, outcome: &str) -> Vec<Value> {
    let history = show(agent, id)["history"].take();
    history.as_array().unwrap().iter().filter(|it| it["outcome"] == outcome).cloned().collect()
}

/// Waits until the last firing has this in its JSON.
#[track_caller]
fn await_last(agent: &Agent, id: &str, wanted: &str) -> Value {
    wait_for(wanted, || {
        Some(show(agent, id)["history"][0].clone()).filter(|it| it.to_string().contains(wanted))
    })
}

fn runs(agent: &Agent) -> usize {
    read(agent.path("runs")).lines().count()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

fn from_now(seconds: u64) -> String {
    humantime::format_rfc3339_millis(SystemTime::now() + Duration::from_secs(seconds)).to_string()
}

fn await_time(at: i64) {
    wait_until("a time to pass", || ac_protocol::timestamp(SystemTime::now()) > at);
}

fn unpaired(settings: &str) -> Agent {
    let mut agent = Agent::new(settings);
    agent.start();
    agent
}

/// Follows a job that the console learns of from the machine.
fn await_on_console(world: &World, job: &str) {
    wait_until("the console to hear", || world.console.cli(&["job", job]).0.status.success());
}

#[test]
fn schedules_fire_offline_and_their_results_reach_the_console_afterwards() {
    let mut world = World::with(ALLOW);
    world.console.kill();
    assert_eq!(add(&world.agent, "tick", "--every 1s --name Tick", COUNT).ok().err(), "");
    add(&world.agent, "mine", "--every 1s --local", "true").ok();
    wait_until("two runs", || runs(&world.agent) >= 2);
    let local = await_last(&world.agent, "mine", "started");
    cli(&world.agent, "pause tick").ok();

    world.console.start();
    for firing in firings(&world.agent, "tick", "started") {
        let job = text(&firing["job"]);
        await_on_console(&world, job);
        assert_eq!(world.follow(job).ok().out(), "output\n");
        assert_eq!(world.job(job)["schedule"], json!({ "id": "tick", "name": "Tick" }));
    }
    world.console.cli(&["job", text(&local["job"])]).fails(1, "there is no job");
    assert_eq!(world.call("schedules.get", json!({ "id": "mine" }))["code"], "not_found");
}

#[test]
fn a_firing_and_a_waiting_run_command_stream_live() {
    let (world, script) = (World::with(ALLOW), "echo early; hold go; echo late");
    add_from_console(&world, "now", json!({ "at": from_now(0) }), script);
    let input = json!({ "command": Home::shell(script)[2] }).to_string();
    let call =
        world.console.spawn(&["console", "call", "box", "shell.run_command", &input, "--id", "c"]);
    let firing = await_last(&world.agent, "now", "started");
    let followers = [text(&firing["job"]), "c"].map(|job| {
        await_on_console(&world, job);
        let follower = world.console.spawn(&["console", "logs", job, "--follow"]);
        follower.await_out("early\n");
        follower
    });
    world.agent.release("go");
    for follower in followers {
        assert_eq!(follower.finish().ok().out(), "early\nlate\n");
    }
    assert_has(call.finish().ok().out(), "late");
    assert_eq!(world.agent.log().matches("connected to").count(), 1);
}

#[test]
#[cfg(debug_assertions)]
fn a_kill_at_any_step_of_a_firing_runs_its_job_once() {
    for step in ["firing-begun", "admitting", "accepted", "firing-sent"] {
        let mut agent = unpaired("");
        add(&agent, "once", &format!("--paused --at {}", from_now(0)), COUNT).ok();
        agent.home.set("AC_AGENT_CRASH_AT", step);
        agent.restart();
        agent.home.env.clear();
        // The agent may die before it has answered.
        cli(&agent, "resume once");
        wait_until("the crash", || agent.process.as_mut().unwrap().has_exited());
        agent.start();
        await_last(&agent, "once", "done");
        agent.restart();
        let (schedule, jobs) = (show(&agent, "once"), agent.run(&["jobs", "--json"]).json());
        let counts = [&schedule["history"], &jobs].map(|it| it.as_array().unwrap().len());
        assert_eq!(
            (counts, runs(&agent), &schedule["nextAt"]),
            ([1, 1], 1, &Value::Null),
            "{step}"
        );
        assert_eq!(jobs[0]["schedule"]["id"], "once");
    }
}

#[test]
fn slots_are_skipped_and_a_manual_run_waits_while_the_last_job_runs() {
    let mut agent = unpaired("");
    add(&agent, "slow", "--every 1s", "echo ran >> $HOME/runs; hold go").ok();
    let first = await_last(&agent, "slow", "overlap")["job"].take();
    let run = cli(&agent, "run slow --run-id trial").ok().json();
    assert_eq!(run["firing"], Value::Null);
    agent.restart();
    let skipped = firings(&agent, "slow", "overlap").len();
    wait_until("another skip", || firings(&agent, "slow", "overlap").len() > skipped);
    assert_eq!(cli(&agent, "pause slow").ok().json()["waitingRuns"], json!(["trial"]));
    assert_eq!(firings(&agent, "slow", "started").len(), 1);

    agent.release("go");
    wait_until("the run", || show(&agent, "slow")["history"][0]["run"] == "trial");
    await_last(&agent, "slow", "done");
    let again = cli(&agent, "run slow --run-id trial").ok().json();
    assert_eq!((&again["job"], &again["firing"]["status"]), (&run["job"], &json!("done")));
    let job = |id| agent.run(&["jobs", "show", text(id), "--json"]).ok().json();
    assert!(job(&first)["endedAt"].as_i64() <= job(&run["job"])["startedAt"].as_i64());
    assert_eq!(runs(&agent), 2);
}

#[test]
fn a_stopped_agent_skips_missed_slots_runs_a_one_off_late_and_keeps_its_deadlines() {
    let mut agent = unpaired("");
    let next_at = |ran: Ran| ran.ok().json()["nextAt"].as_i64().unwrap();
    let hourly = next_at(add(&agent, "hourly", "--every 1h", "true"));
    let start = from_now(3);
    let due = next_at(add(&agent, "tick", &format!("--every 1s --at {start}"), "hold never"));
    add(&agent, "once", &format!("--at {start}"), COUNT).ok();
    agent.kill();
    await_time(due + 3000);
    agent.start();

    assert_eq!(await_last(&agent, "once", "done")["dueAt"], due);
    assert_eq!(firings(&agent, "tick", "missed")[0]["dueAt"], due);
    let started = wait_for("a start", || firings(&agent, "tick", "started").pop());
    let late = started["dueAt"].as_i64().unwrap() - due;
    assert!(late >= 3000 && late % 1000 == 0, "{late}");
    assert_eq!(next_at(add(&agent, "hourly", "--every 1h --name Edited", "false")), hourly);
    assert!(next_at(add(&agent, "hourly", "--every 2h", "true")) > hourly + 3_600_000);
    assert_eq!(
        add(&agent, "once", &format!("--at {start}"), COUNT).ok().json()["nextAt"],
        json!(null)
    );
    assert_eq!(runs(&agent), 1);
}

#[test]
fn scheduled_jobs_have_a_limit_of_their_own() {
    let world = World::with("jobs.max_scheduled = 1");
    let jobs = ["a", "b"].map(|id| {
        add(&world.agent, id, "--daily 09:00 --paused", "hold go").ok();
        let job = text(&cli(&world.agent, &format!("run {id}")).ok().json()["job"]).to_owned();
        await_on_console(&world, &job);
        job
    });
    world.await_status(&jobs[0], "running");
    world.sh("true").ok();
    assert_eq!(world.job(&jobs[1])["status"], "queued");
    world.agent.release("go");
    world.await_status(&jobs[1], "done");
}

#[test]
fn the_grants_and_the_policy_are_checked_at_each_firing() {
    let world = World::with(ALLOW);
    let grants = |change, capability| world.console.cli(&[change, "box", capability]).ok();
    assert_eq!(add_from_console(&world, "tick", json!({ "everyMs": 1000 }), "true")["ok"], true);
    for capability in ["agent.exec.command", "agent.tools.schedule"] {
        grants("ungrant", capability);
        await_last(&world.agent, "tick", &format!("{capability} is not granted"));
        let refused = add_from_console(&world, "other", json!({ "daily": "09:00" }), "true");
        assert_eq!(refused["code"], "not_granted");
        grants("grant", capability);
        await_last(&world.agent, "tick", "started");

        world.agent.configure(&ALLOW.replace(capability, "agent.git.read"));
        await_last(&world.agent, "tick", &format!("policy does not allow {capability}"));
        world.agent.configure(ALLOW);
        await_last(&world.agent, "tick", "started");
    }
}

#[test]
fn the_owner_is_told_at_once_what_would_be_refused() {
    let world = World::new();
    world.console.cli(&["ungrant", "box", "agent.exec.command"]).ok();
    wait_until("the grants", || {
        add(&world.agent, "a", "--daily 09:00", "true").ok().err().contains("has not granted")
    });
    cli(&world.agent, "run a").fails(1, "is not granted");
    assert_eq!(add(&world.agent, "a", "--daily 09:00 --local", "true").ok().err(), "");
    cli(&world.agent, "show a").fails(1, "--pairing");
    cli(&world.agent, "run a --pairing local").ok();
    let in_app = || add(&world.agent, "b", "--every 1h --local --repo app", "true").ok().err();
    assert_has(in_app(), "no such repo: \"app\"; `ac-agent repos`");
    world.agent.write("app/.git", "");
    world.agent.run(&["repos", "add", "app"]).ok();
    assert_eq!(in_app(), "");
    world.agent.configure("policy.allow = []");
    assert_has(add(&world.agent, "b", "--every 1h --local", "true").ok().err(), "policy allow");
    add(&world.agent, "c", "--daily 25:00", "true").fails(1, "HH:MM");
    add(&world.agent, "c", "--at 2020-01-01T09:00", "true").fails(1, "has passed");
    let listed = world.agent.run(&["schedule"]).ok();
    assert_has(listed.out(), "daily at 09:00");
    assert_has(listed.out(), "PAIRING");
}

#[test]
fn revoking_or_unpairing_drops_the_consoles_schedules_and_no_others() {
    for is_revoked in [true, false] {
        let world = World::with(ALLOW);
        add_from_console(&world, "theirs", json!({ "daily": "09:00" }), "true");
        add(&world.agent, "mine", "--daily 09:00 --local", "true").ok();
        add(&world.agent, "reported", "--daily 09:00", "true").ok();
        let listed = || cli(&world.agent, "list").ok().json().as_array().unwrap().clone();
        assert_eq!(listed().len(), 3);
        match is_revoked {
            true => world.console.cli(&["revoke", "box"]).ok(),
            false => world.agent.run(&["unpair"]).ok(),
        };
        wait_until("the drop", || listed().len() == 2);
        let left = Vec::from_iter(listed().iter().map(|it| json!([it["id"], it["paused"]])));
        assert_eq!(left, [json!(["mine", false]), json!(["reported", true])]);
        cli(&world.agent, "run reported").ok();
        await_last(&world.agent, "reported", "started");
    }
}

#[test]
fn a_tokens_schedule_is_held_to_the_token_as_it_is_at_each_firing() {
    let agent = unpaired(ALLOW);
    let client = McpClient::at(&agent.add_token("chat", &["--shell"])["local"]);
    let input = json!({ "command": "echo hi", "run_at": from_now(0) });
    let id = client.call("schedule_command", input).fields()["schedule"]["id"].take();
    await_last(&agent, text(&id), "done");
    let hasty = json!({ "when": { "everyMs": 1000 }, "body": { "command": ["true"] } });
    client.call("schedules_add", hasty).fails("at least 60 seconds");
    for (terms, saying) in [
        (&["--scopes", "shell"][..], "no longer allows agent.tools.schedule"),
        (&["--scopes", "shell,schedule", "--shell=false"], "no shell"),
    ] {
        agent.run(&[&["token", "set", "chat"], terms].concat()).ok();
        cli(&agent, &format!("run {}", text(&id))).fails(1, saying);
    }
}

#[test]
fn the_schedules_of_a_token_that_is_gone_are_dropped() {
    let mut agent = unpaired("");
    add(&agent, "theirs", "--daily 09:00", "true").ok();
    agent.kill();
    let sql =
        "UPDATE schedules SET pairing = ?1, schedule = json_set(schedule, '$.owner.pairing', ?1)";
    let journal = rusqlite::Connection::open(agent.state().join("journal.db")).unwrap();
    assert_eq!(journal.execute(sql, ["token:gone"]).unwrap(), 1);
    drop(journal);
    agent.start();
    wait_until("the drop", || cli(&agent, "list").ok().json() == json!([]));
}

#[test]
fn a_copied_state_folder_fires_nothing_until_told_to_and_never_with_the_originals_ids() {
    let (mut original, mut copy) = (unpaired(""), Agent::new(""));
    add(&original, "once", &format!("--at {}", from_now(3600)), COUNT).ok();
    original.kill();
    std::fs::create_dir_all(copy.state()).unwrap();
    copy_tree(&original.state(), &copy.state());
    original.start();
    copy.start();
    assert_eq!([&original, &copy].map(|it| show(it, "once")["paused"].take()), [false, true]);
    assert_has(show(&copy, "once")["history"][0].to_string(), "is a copy");
    let job = |agent| cli(agent, "run once --run-id same").ok().json()["job"].take();
    assert_ne!(job(&original), job(&copy));
}

#[test]
fn a_plugin_sees_only_its_own_schedules_and_bad_input_is_refused() {
    let world = World::with(ALLOW);
    let grant = ["grant", "box", "agent.tools.schedule", "agent.exec.command", "--plugin", "ci"];
    world.console.cli(&grant).ok();
    let as_plugin = |verb, input: &Value| {
        world.console.cli(&["call", "box", verb, &input.to_string(), "--plugin", "ci"]).json()
    };
    let when = json!({ "cron": "0 9 * * MON-FRI", "timeZone": "UTC" });
    let good = json!({ "id": "a", "when": when, "body": { "command": ["true"] } });
    assert_eq!(world.call("schedules.add", good.clone())["ok"], true);
    assert_eq!(as_plugin("schedules.list", &json!({}))["schedules"], json!([]));
    for verb in ["get", "pause", "resume", "run", "remove"].map(|it| format!("schedules.{it}")) {
        let answer = world.console.cli(&["call", "box", &verb, r#"{"id":"a"}"#, "--plugin", "ci"]);
        assert_eq!(answer.json()["code"], "not_found", "{verb}");
    }
    assert_eq!(as_plugin("schedules.add", &good)["code"], "conflict");
    let deep = (0..100).fold(json!(0), |inner, _| json!([inner]));
    for (field, value, code) in [
        ("verb", json!("repos.list"), "invalid"),
        ("verb", json!("no.such"), "unknown_verb"),
        ("body", json!({}), "invalid"),
        ("body", json!({ "command": ["x".repeat(70_000)] }), "too_large"),
        ("body", json!({ "command": ["true"], "x": deep }), "too_large"),
        ("when", json!({ "every": 5 }), "invalid"),
        ("name", json!("two\nlines"), "invalid"),
        ("local", json!(true), "invalid"),
        ("unknown", json!(1), "invalid"),
    ] {
        let mut input = good.clone();
        input[field] = value;
        assert_eq!(world.call("schedules.add", input)["code"], code, "{field}");
    }
}

#[test]
fn at_the_limit_only_a_one_off_that_has_run_makes_room() {
    let agent = unpaired("");
    add(&agent, "spent", &format!("--at {}", from_now(0)), "true").ok();
    await_last(&agent, "spent", "done");
    for number in 0..100 {
        add(&agent, &format!("s{number}"), "--every 1h", "true").ok();
    }
    cli(&agent, "show spent").fails(1, "no schedule");
    add(&agent, "more", "--every 1h", "true").fails(1, "100 schedules already");
    add(&agent, "s0", "--every 2h", "true").ok();
}

#[test]
fn the_three_tools_schedule_list_and_cancel_a_line_of_shell() {
    let world = World::with(ALLOW);
    let call = |tool: &str, input| world.call(&format!("schedule.{tool}"), input);
    for (input, saying) in [
        (json!({ "command": "true" }), "`run_at`"),
        (json!({ "command": "true", "every_seconds": 59.9 }), "at least 60"),
        (json!({ "command": "true", "every_seconds": 60, "cwd": "/" }), "unknown field"),
    ] {
        assert_has(text(&call("schedule_command", input)["error"]), saying);
    }
    let input = json!({ "command": COUNT, "run_at": from_now(0), "every_seconds": 3600 });
    let id = call("schedule_command", input)["schedule"]["id"].take();
    let firing = await_last(&world.agent, text(&id), "done");
    let listed = call("list_scheduled_tasks", json!({}))["schedules"][0].take();
    assert_eq!(listed["nextAt"], firing["dueAt"].as_i64().unwrap() + 3_600_000);
    assert_eq!(call("cancel_scheduled_task", json!({ "id": id }))["ok"], true);
    assert_eq!(call("list_scheduled_tasks", json!({}))["schedules"], json!([]));
    assert_eq!(runs(&world.agent), 1);
}
