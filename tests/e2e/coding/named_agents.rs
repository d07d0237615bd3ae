//! Named agents' variables, limits, keys and budgets, and the limit on starting runtimes.

use serde_json::json;

use super::{USUAL, await_job, await_pause, cli, conversation, machine, machine_with_claude, page};
use crate::support::{Agent, Console, assert_has, files, read, wait_for};

#[test]
fn an_agent_gets_the_variables_that_the_owner_allows_and_the_secrets_that_the_owner_keeps() {
    let world = machine("agents.Ada.env.DB_PASSWORD = 'kept-on-the-machine'");
    for variable in ["LD_PRELOAD=x", "DEPLOY_TOKEN=x"] {
        cli(&world, &format!("agent add ada --runtime fake --env {variable}"), "")
            .fails(1, "[agents.NAME.env]");
    }
    cli(&world, "agent add ada --runtime fake --env TEAM=web", "").ok();
    cli(&world, "agent add bob --runtime fake", "").ok();
    let ask = |agent| cli(&world, &format!("run box --agent {agent}"), "say $TEAM/$DB_PASSWORD");
    ask("ada").fails(125, "ac-agent policy set variables --add TEAM");
    world.agent.run(&["policy", "set", "variables", "--add", "TEAM"]).ok();
    assert_eq!([ask("ada").ok().out(), ask("bob").ok().out()], ["web/***\n", "/\n"]);
    assert_has(page(&world, "agents"), "TEAM=web");
    assert_has(page(&world, "agents"), "<td data-label=\"Permission\">Edit only in a worktree");
    let shown = cli(&world, "agent show bob", "").ok().out();
    assert_has(shown, "read_only, or workspace_write in a worktree");
    for file in files(&world.console.path("data")) {
        let content = std::fs::read(&file).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains("kept-on-the"), "{file:?}");
    }
}

#[test]
fn an_agents_jobs_keep_to_its_limits_whether_a_person_or_a_schedule_starts_them() {
    let world = machine("policy.allow = ['agent.tools.schedule']");
    cli(&world, "agent add ada --runtime fake --max-running 1 --max-queued 1", "").ok();
    let schedule = json!({ "id": "s", "when": { "at": "2999-01-01T00:00" }, "body": { "prompt": "do: say timed" } });
    world
        .console
        .cli(&["call", "box", "schedules.add", &schedule.to_string(), "--agent", "ada"])
        .ok();
    cli(&world, "run box --agent ada --id first --detach", "say here; pause first").ok();
    await_pause(&world, "first");
    let timed = world.call("schedules.run", json!({ "id": "s" }))["job"].take();
    let timed = timed.as_str().unwrap();
    cli(&world, "run box --agent ada", "say no").fails(125, "the queue of ada is full");
    cli(&world, "run box --runtime fake", "say other").ok();
    assert_eq!(await_job(&world, timed, |job| job["agent"] == "ada")["status"], "queued");
    world.agent.release("first");
    assert_eq!(world.follow(timed).ok().out(), "timed\n");
}

#[test]
fn a_key_continues_its_conversation_in_order_through_a_restart() {
    let mut world = machine("jobs.max_running = 1");
    cli(&world, "agent add ada --runtime fake", "").ok();
    // All three are accepted before the first has a session.
    world.detach("ahead", "hold ahead");
    for id in ["a", "b", "c"] {
        let words =
            format!("run box --agent ada --repo app --worktree --key T-1 --id {id} --detach");
        cli(&world, &words, &format!("echo {id} >> log; say $(xargs < log | tr -d [:blank:])"))
            .ok();
        world.await_status(id, "queued");
    }
    world.agent.kill();
    world.agent.configure(USUAL);
    world.agent.start();
    assert_eq!(world.follow("c").ok().out(), "abc\n");
    let [first, last] = ["a", "c"].map(|id| world.job(id)["conversation"].take());
    assert_eq!((&last["session"], &last["resumed"]), (&first["session"], &json!(true)));
    let whole = conversation(&world, "c");
    assert_eq!(json!([whole["id"], whole["turns"], whole["sessionKey"]]), json!(["a", 3, "T-1"]));
    cli(&world, "run box --agent ada --repo app --worktree --key T-2 --id other", "say new").ok();
    assert_eq!(conversation(&world, "other")["turns"], 1);
    world.agent.release("ahead");
}

#[test]
fn a_key_stays_on_its_machine_when_the_console_chooses() {
    let mut world = machine("jobs.probe_runtimes = true");
    let mut spare = Agent::new(&format!("machine = 'spare'\n{USUAL}jobs.probe_runtimes = true"));
    spare.home.set("PATH", format!("{}:/usr/bin:/bin", world.agent.path("bin").display()));
    spare.enrol(&world.console, &world.console.url(), &[]).ok();
    spare.start();
    for name in ["box", "spare"] {
        cli(&world, &format!("label {name} pool"), "").ok();
    }
    let can_run = |it: &serde_json::Value| it["offer"]["runtimes"].to_string().contains("fake");
    wait_for("the runtimes", || world.console.machines().iter().all(can_run).then_some(()));
    cli(&world, "run box --runtime fake --key k --id first", "say 1").ok();
    // The other machine is the less busy one.
    world.detach("load", "hold load");
    cli(&world, "run --label pool --runtime fake --key k --id second", "say 2").ok();
    assert_eq!(world.job("second")["conversationId"], "first");
    // The same key in no repository names another conversation.
    cli(&world, "run box --runtime fake --repo app --key r --id app", "say 1").ok();
    cli(&world, "run spare --runtime fake --key r", "say 1").ok();
    cli(&world, "run --label pool --runtime fake --repo app --key r --id again", "say 2").ok();
    assert_eq!(world.job("again")["conversationId"], "app");
    world.agent.release("load");
    world.agent.kill();
    world.console.await_online(false);
    cli(&world, "run --label pool --runtime fake --key k", "say 3").fails(125, "offline");
}

#[test]
fn a_daily_budget_holds_across_jobs_and_restarts_or_is_refused() {
    let mut world = machine_with_claude("");
    cli(&world, "agent add ada --runtime claude --model m --daily-budget 1", "").ok();
    cli(&world, "run box --agent ada --id first", "spend 600; say done").ok();
    world.agent.restart();
    cli(
        &world,
        "continue first --id second --detach",
        "say here; pause second; spend 600; spend 1",
    )
    .ok();
    await_pause(&world, "second");
    cli(&world, "run box --agent ada --id third --detach", "touch ~/ran").ok();
    world.await_status("third", "queued");
    world.agent.release("second");
    world.follow("second").fails(1, "passed its budget of $0.4");
    world.follow("third").fails(125, "ada has used up its daily budget on this machine");
    assert!(!world.agent.path("ran").exists());
    for words in ["run box --agent ada", "continue first"] {
        cli(&world, words, "say no").fails(125, "ada has used up its daily budget of $1");
    }
    assert_has(cli(&world, "agent show ada", "").ok().out(), "spent today");

    cli(&world, "agent add ada --runtime claude --daily-budget 5 --replace", "").ok();
    cli(&world, "continue first", "say raised").ok();
    cli(&world, "agent add bob --runtime fake --daily-budget 5", "").ok();
    cli(&world, "run box --agent bob", "touch ~/ran").fails(125, "budget");
    assert!(!world.agent.path("ran").exists());
}

#[test]
fn profiles_share_the_limit_on_starting_runtimes_even_when_one_is_killed() {
    let mut world = machine("jobs.max_starting = 1");
    let script = "echo start >> ~/order; hold ready; echo ready >> ~/order";
    world.agent.fake("fake", &format!("{script}\n{}", crate::support::ACP_AGENT));
    let second = Console::new(&[]);
    world
        .agent
        .write(".config/ac-agent/profiles/work/agent.toml", read(world.agent.path(Agent::CONFIG)));
    world.agent.enrol(&second, &second.url(), &["--profile", "work"]).ok();
    let _work = world.agent.spawn(&["--profile", "work", "serve"]);

    cli(&world, "run box --runtime fake --id first --detach", "say one; hold end").ok();
    wait_for("the first to start", || world.agent.path("order").exists().then_some(()));
    world.agent.kill();
    let run =
        ["run", "box", "--runtime", "fake", "--id", "other", "--detach", "--prompt", "do: say two"];
    second.cli(&run).ok();
    // A later command gets its turn, so the runtime has had its chance.
    second.cli(&["run", "box", "--", "true"]).ok();
    assert_eq!(second.cli(&["job", "other", "--json"]).json()["status"], "queued");
    world.agent.release("ready");
    assert_eq!(second.cli(&["logs", "other", "--follow"]).ok().out(), "two\n");
    assert_eq!(read(world.agent.path("order")), "start\nready\nstart\nready\n");
    world.agent.release("end");
}
