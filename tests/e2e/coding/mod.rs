//! Coding jobs, on an ACP agent that `agent.toml` alone makes known.

mod admission;
mod after_limit;
mod conversations;
mod interaction;
mod named_agents;
mod turns;
mod worktrees;

use serde_json::{Value, json};

use crate::support::{Agent, Console, Process, Ran, World, assert_has, files, read, wait_for};

const USUAL: &str = "runtimes.fake.command = ['fake']\njobs.login_environment = false\n";
const SECRET: &str = "made-up-secret-é-1234";

/// A machine with the runtime `fake`, and a checkout called `app` of a bare `origin.git`.
fn machine(settings: &str) -> World {
    machine_of(Console::new(&[]), settings)
}

fn machine_of(console: Console, settings: &str) -> World {
    let mut agent = Agent::new(&format!("{USUAL}{settings}"));
    agent.fake("fake", crate::support::ACP_AGENT);
    agent.home.set("PATH", format!("{}:/usr/bin:/bin", agent.path("bin").display()));
    let git = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|dir| dir.join("git"))
        .find(|it| it.exists());
    std::os::unix::fs::symlink(git.unwrap(), agent.path("bin/git")).unwrap();
    for name in ["CLAUDECODE", "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", "CLAUDE_CODE_USE_BEDROCK"] {
        agent.home.set(name, "1");
    }
    agent.home.set("FAKE_API_KEY", SECRET);
    agent.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
    sh(
        &agent,
        "git init -qb main --bare origin.git; git clone -q origin.git repos/app; cd repos/app; echo 1 > file; git add .; git commit -qm 1; git push -q origin main",
    );
    agent.enrol(&console, &console.url(), &[]).ok();
    agent.start();
    agent.await_link("connected");
    World { agent, console }
}

/// As [`machine`], with a stand-in for Claude Code, whose model `m` costs a dollar for 1,000 tokens.
fn machine_with_claude(settings: &str) -> World {
    let world =
        machine(&format!("scans.models.m = {{ input = 1.0, output = 1000.0 }}\n{settings}"));
    world.agent.fake("claude", &[include_str!("claude.sh"), crate::support::CLAUDE_LOOP].concat());
    world
}

/// Runs a `console` command whose words have no spaces, with a prompt if there is a script.
fn cli(world: &World, words: &str, script: &str) -> Ran {
    let prompt = format!("--prompt=do: {script}");
    let prompt = (!script.is_empty()).then_some(&*prompt);
    world.console.cli(&words.split(' ').chain(prompt).collect::<Vec<_>>())
}

fn conversation(world: &World, id: &str) -> Value {
    world.console.cli(&["conversation", id, "--json"]).ok().json()
}

/// Signs in, and asks for a page.
fn page(world: &World, path: &str) -> String {
    let signed_in = crate::http::use_link(&world.console.cli(&["login"]).ok().out());
    let cookie = signed_in.header("set-cookie").split_once(';').unwrap().0;
    let url = format!("{}/{path}", world.console.url());
    crate::http::send("GET", &url, &[("cookie", cookie)], "").text()
}

#[track_caller]
fn sh(agent: &Agent, script: &str) -> String {
    agent.home.start(agent.program("sh").args(["-ec", script])).finish().ok().out()
}

fn start(world: &World, id: &str, flags: &str, script: &str) -> Process {
    let prompt = format!("do: {script}");
    let run = ["console", "run", "box", "--id", id, "--runtime", "fake", "--prompt", &prompt];
    world.console.spawn(&run.into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>())
}

fn run(world: &World, id: &str, flags: &str, script: &str) -> Ran {
    start(world, id, flags, script).finish()
}

fn continue_job(world: &World, earlier: &str, id: &str, script: &str) -> Ran {
    world.console.cli(&["continue", earlier, "--id", id, "--prompt", &format!("do: {script}")])
}

fn events(world: &World, id: &str) -> Vec<Value> {
    world
        .console
        .cli(&["logs", id, "--json"])
        .ok()
        .out()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .filter(|line: &Value| line["kind"] != "result")
        .collect()
}

/// Text comes in any number of pieces, so repeats are dropped.
fn kinds(world: &World, id: &str) -> String {
    let events = events(world, id);
    let mut kinds: Vec<_> = events.iter().map(|event| event["kind"].as_str().unwrap()).collect();
    kinds.dedup();
    kinds.join(" ")
}

#[track_caller]
fn await_pause(world: &World, name: &str) {
    wait_for(name, || world.agent.path(&format!("at-{name}")).exists().then_some(()));
}

#[track_caller]
fn await_job(world: &World, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("job {id} to change"), || {
        serde_json::from_str(&world.console.cli(&["job", id, "--json"]).out()).ok().filter(&holds)
    })
}

#[test]
fn an_agent_from_the_settings_alone_is_offered_and_answers() {
    let world = machine("jobs.probe_runtimes = true");
    let offered = wait_for("the runtime", || {
        let runtimes = world.console.machines()[0]["offer"]["runtimes"].take();
        runtimes.as_array().unwrap().iter().find(|it| it["name"] == "fake").cloned()
    });
    assert_eq!(offered["models"], json!(["m"]));
    let ran = run(&world, "j", "", "say first; tool t; echo not JSON; say second").ok();
    assert_eq!(ran.out(), "first\nsecond\n");
    assert!(kinds(&world, "j").starts_with("ready prompt text tool_call unknown text usage"));
    let job = world.job("j");
    assert_eq!([&job["permission"], &job["conversation"]["answer"]], ["read_only", "second"]);
    run(&world, "few", "--report final", "say first; tool t; say second").ok();
    assert_eq!(kinds(&world, "few"), "ready usage final");
}

#[test]
fn a_secret_that_is_split_across_two_deltas_at_any_offset_is_masked_everywhere() {
    let world = machine("");
    let halves = SECRET
        .char_indices()
        .map(|(at, _)| format!("say {}; say {}; say ,;", &SECRET[..at], &SECRET[at..]));
    world.agent.write(
        "script",
        halves.collect::<String>() + "tool $FAKE_API_KEY; ask $FAKE_API_KEY; say $FAKE_API_KEY",
    );
    let ran = run(&world, "j", "--approvals deny", ". ~/script").ok();
    assert_eq!(ran.out(), format!("{}\nno***\n", "***,".repeat(SECRET.chars().count())));
    assert_eq!(world.job("j")["masked"], true);
    run(&world, "dies", "", "echo bad key $FAKE_API_KEY >&2; exit 3")
        .fails(1, "(exit status: 3): bad key ***");
    for file in files(&world.agent.state()).into_iter().chain(files(&world.console.path("data"))) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap_or_default())
                .contains("made-up-secret"),
            "{file:?}"
        );
    }
}

#[test]
fn a_runtime_gets_its_provider_settings_and_not_the_marks_of_a_parent_session() {
    let ran = run(&machine(""), "j", "", "say $(env | grep ^CLAUDE | xargs | tr -c A-Z_ -)").ok();
    assert_eq!(ran.out(), "CLAUDE_CODE_USE_BEDROCK---\n");
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    let world = machine(
        "policy.max_prompt = '100 B'\npolicy.deny = ['agent.exec.codex']\nruntimes.kimi.command = ['absent']",
    );
    let refusals = [
        (json!({ "prompt": " " }), "invalid"),
        (json!({ "prompt": "x".repeat(101) }), "too_large"),
        (json!({ "model": "--dangerous" }), "invalid"),
        (json!({ "repo": "app", "session": "../other" }), "invalid"),
        (json!({ "retries": 3 }), "invalid"),
        (json!({ "report": ["everything"] }), "invalid"),
        (json!({ "worktree": true }), "invalid"),
        (json!({ "runtime": "nothing" }), "unsupported"),
        (json!({ "runtime": "kimi" }), "spawn_failed"),
        (json!({ "runtime": "codex" }), "not_granted"),
        (json!({ "continues": "nothing" }), "not_found"),
    ];
    for (change, code) in refusals {
        let mut spec = json!({ "runtime": "fake", "prompt": "hello" });
        spec.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        assert_eq!(world.call("jobs.start", spec)["code"], code, "{change}");
    }
    assert_eq!(world.call("jobs.list", json!({}))["jobs"], json!([]));
}

#[test]
fn the_usage_report_counts_each_request_once_and_marks_estimated_costs() {
    let mut world = machine("");
    run(&world, "a", "", "say 1").ok();
    world.agent.configure(&format!("{USUAL}scans.models.m = {{ input = 10.0, output = 100.0 }}"));
    run(&world, "b", "--repo app", "say 1").ok();
    let usage = |world: &World, flags: &[&str]| {
        world.console.cli(&[&["usage", "--json"], flags].concat()).ok().json()
    };
    assert_eq!(usage(&world, &[])["total"]["inputTokens"], 200);
    continue_job(&world, "b", "c", "say 2").ok();
    world.console.kill();
    world.console.start();
    let ledger = usage(&world, &["--by", "repo"]);
    let columns =
        ["repo", "requests", "inputTokens", "microUsd", "estimatedMicroUsd", "unpricedRequests"];
    let rows: Vec<_> = ledger["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!(columns.map(|it| &row[it])))
        .collect();
    assert_eq!(rows, [json!(["", 1, 100, 0, 0, 1]), json!(["app", 2, 200, 3400, 3400, 0])]);
    assert_eq!(usage(&world, &["--by", "repo", "--rebuild"]), ledger);
    assert_eq!(usage(&world, &["--by", "agent"])["rows"][0]["agent"], "fake");
    assert_eq!(usage(&world, &["--since", "9999-01-01"])["rows"], json!([]));
    assert_has(world.console.cli(&["usage"]).ok().out(), "~$0.0034 + 1 unpriced");
}

#[test]
fn usage_is_summed_by_named_agent_and_leaves_with_its_jobs() {
    let mut world = machine("");
    cli(&world, "agent add critic --runtime fake", "").ok();
    for (id, what) in [("a", "--agent critic"), ("b", "--runtime fake"), ("c", "--runtime fake")] {
        cli(&world, &format!("run box --id {id} {what}"), "say 1").ok();
    }
    let requests = |world: &World, flags: &str| {
        let report = cli(world, &format!("usage --json --by agent{flags}"), "").ok().json();
        let rows = report["rows"].as_array().unwrap().iter();
        Value::from_iter(rows.map(|row| json!([row["agent"], row["requests"]])))
    };
    assert_eq!(requests(&world, ""), json!([["critic", 1], ["fake", 2]]));
    world.console.kill();
    world.console.flags.extend(["--keep-history", "1s"].map(Into::into));
    world.console.start();
    // The newest job is always kept.
    let left = json!([["fake", 1]]);
    wait_for("the older jobs' usage to go", || (requests(&world, "") == left).then_some(()));
    assert_eq!(requests(&world, " --rebuild"), left);
}

#[test]
fn a_prompt_file_with_a_bom_reads_like_a_clean_one() {
    let world = machine("");
    let file = world.console.write("prompt", "\u{feff}do: say hello");
    world
        .console
        .cli(&["run", "box", "--id", "j", "--runtime", "FAKE", "--prompt-file", &file])
        .ok();
    assert_eq!(events(&world, "j")[1]["data"], read(&file).trim_start_matches('\u{feff}'));
}
