use serde_json::{Value, json};

use super::{
    USUAL, await_job, await_pause, cli, continue_job, conversation, machine, machine_of, page, run,
    sh, start,
};
use crate::support::{Console, World, assert_has, read, wait_until};

const OWN: &str = "--repo app --worktree";

fn ids(jobs: &Value) -> Vec<&str> {
    jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()).collect()
}

fn is_stored(console: &Console, job: &str, scope: &str) -> bool {
    let path = format!("jobs/{job}/diff?scope={scope}");
    console.operator().send("GET", &path, "").unwrap().status == 200
}

fn changed_files(world: &World, words: &str) -> Vec<String> {
    let patch = cli(world, &format!("diff {words} --wait 1s"), "").ok().out();
    patch.lines().filter_map(|line| Some(line.strip_prefix("+++ b/")?.into())).collect()
}

#[test]
fn three_turns_have_one_id_worktree_cost_and_pull_request() {
    let mut world = machine(
        "policy.allow = ['agent.git.publish']\nscans.models.m = { input = 10.0, output = 100.0 }",
    );
    world.agent.fake("gh", "echo https://forge.invalid/7");
    run(&world, "fix", OWN, "echo 1 > one").ok();
    continue_job(&world, "fix", "second", "echo 2 > two").ok();
    assert_eq!(cli(&world, "pr fix", "").ok().out(), "https://forge.invalid/7\n");
    world.agent.restart();
    continue_job(&world, "fix", "third", "echo 3 > three; echo ran >> ~/runs").ok();
    assert_eq!(world.job("third")["conversation"]["continues"], "second");
    continue_job(&world, "fix", "third", "echo 3 > three; echo ran >> ~/runs").ok();
    assert_eq!(read(world.agent.path("runs")), "ran\n");

    world.console.kill();
    world.console.start();
    let whole = conversation(&world, "second");
    assert_eq!(ids(&whole["jobs"]), ["fix", "second", "third"]);
    assert_eq!(
        json!([whole["id"], whole["turns"], whole["usage"]["microUsd"], whole["pullRequest"]]),
        json!(["fix", 3, 5100, { "url": "https://forge.invalid/7", "needsOpening": false, "isBehind": true }])
    );
    assert_eq!(ids(&cli(&world, "conversations --json", "").ok().json()), ["fix"]);
    assert_has(cli(&world, "conversation fix", "").ok().out(), "~$0.0051");
    for path in ["conversations", "job?id=third"] {
        assert_has(page(&world, path), r#"href="https://forge.invalid/7""#);
    }

    let thread = page(&world, "conversation?id=fix");
    let places = ["fix", "second", "third"].map(|id| thread.find(&format!("turn-{id}")).unwrap());
    assert!(places.is_sorted());

    let publish = |shown: &str| {
        let (path, body) =
            ("conversations/fix/pull-request?holdMs=25000", json!({ "shown": shown }));
        world.console.operator().send("POST", path, &body.to_string()).unwrap().json()
    };
    assert_eq!(publish("second")["code"], "conflict");
    assert_eq!(publish("third")["answer"]["ok"], true);
    assert_eq!(conversation(&world, "fix")["pullRequest"]["isBehind"], false);
    let branch = whole["worktree"]["branch"].as_str().unwrap();
    let pushed = sh(&world.agent, &format!("git -C origin.git ls-tree --name-only {branch}"));
    assert_eq!(pushed, "file\none\nthree\ntwo\n");
}

#[test]
fn the_owners_commits_are_published_only_when_asked_and_another_hosts_link_is_kept() {
    let world = machine("policy.allow = ['agent.git.publish']");
    world.agent.fake("ssh", r#"for last; do :; done; test "$1" != -G && cd && eval "$last""#);
    sh(
        &world.agent,
        "mkdir team; mv origin.git team/app.git; cd repos/app
         git remote set-url origin git@gitlab.invalid:team/app.git
         git commit -q --allow-empty -m private",
    );
    run(&world, "fix", OWN, "echo 1 > one").ok();
    cli(&world, "pr fix", "").fails(1, "--include-unpushed");
    assert_has(page(&world, "conversation?id=fix&view=changes"), r#"name="includeUnpushed""#);
    let publish = |include: bool| {
        let path = "conversations/fix/pull-request?holdMs=25000";
        let body = json!({ "shown": "fix", "includeUnpushed": include }).to_string();
        world.console.operator().send("POST", path, &body).unwrap().json()["answer"].take()
    };
    assert_eq!(publish(false)["field"], "includeUnpushed");
    assert_eq!(conversation(&world, "fix")["pullRequest"], Value::Null);

    let published = publish(true);
    assert_has(published.to_string(), "https://gitlab.invalid/team/app/-/merge_requests/new");
    let url = published["url"].as_str().unwrap();
    assert_eq!(
        conversation(&world, "fix")["pullRequest"],
        json!({ "url": url, "needsOpening": true, "isBehind": false })
    );
    assert_has(cli(&world, "conversation fix", "").ok().out(), "open a pull request");
    let shown = page(&world, "conversation?id=fix&view=changes");
    assert!(shown.contains("Open one for the pushed branch") && !shown.contains("Update the pull"));
    assert_eq!(cli(&world, "pr fix --include-unpushed", "").ok().out(), format!("{url}\n"));
}

#[test]
fn diffs_reach_a_console_that_was_down_and_are_read_from_its_backup_with_no_machine() {
    let mut world = machine("");
    run(&world, "fix", OWN, "echo 1 > one").ok();
    cli(&world, "continue fix --id second --detach", "say here; pause go; echo 2 > two").ok();
    await_pause(&world, "go");
    world.console.kill();
    world.agent.release("go");
    world.agent.await_no_job_processes();
    world.console.start();
    let wanted = [("fix", "turn"), ("second", "turn"), ("second", "total")];
    wait_until("the patches", || wanted.iter().all(|it| is_stored(&world.console, it.0, it.1)));
    world.agent.kill();

    let copy = world.console.path("copy");
    world.console.cli(&["backup", copy.to_str().unwrap()]).ok();
    world.console.kill();
    world.console.home.set("AC_CONSOLE_DIR", copy);
    world.console.start();
    assert_eq!(changed_files(&world, "fix"), ["one", "two"]);
    assert_eq!(changed_files(&world, "fix --turn"), ["two"]);
    assert_eq!(changed_files(&world, "fix --first --turn"), ["one"]);
    assert_eq!(cli(&world, "diff second --turn --stat", "").ok().out(), "+1  -0  two\n");
}

#[test]
fn stored_diffs_keep_to_the_consoles_size_limits_and_go_with_their_logs() {
    let mut world = machine_of(Console::new(&["--max-logs", "1MiB"]), "");
    let write = |id: &str, lines: u32| {
        let script = format!("seq 100000 {} > new", 100_000 + lines);
        world.attach(&["--repo", "app", "--worktree", "--id", id], &script).finish().ok();
    };
    write("huge", 20_000);
    assert_eq!(changed_files(&world, "huge"), ["new"]);
    assert!(!is_stored(&world.console, "huge", "total"));
    // Each patch has 56 KB, and no job has any output.
    for id in (0..20).map(|number| format!("j{number}")) {
        write(&id, 7000);
        wait_until("the patch", || is_stored(&world.console, &id, "total"));
    }
    wait_until("the oldest to go", || !is_stored(&world.console, "j0", "total"));
    assert!(is_stored(&world.console, "j19", "total"));

    world.console.kill();
    world.console.flags = vec!["--keep-logs".into(), "1s".into()];
    world.console.start();
    wait_until("the newest to expire", || !is_stored(&world.console, "j19", "total"));
}

#[test]
fn a_conversation_keeps_its_id_and_cost_while_retention_takes_its_older_turns() {
    let mut world = machine("");
    run(&world, "first", "", "say 1").ok();
    continue_job(&world, "first", "second", "say 2").ok();
    cli(&world, "continue first --id third --detach", "say here; pause third").ok();
    await_pause(&world, "third");
    world.console.kill();
    world.console.flags = vec!["--keep-history".into(), "1s".into()];
    world.console.start();
    let is_forgotten = |id| world.console.cli(&["job", id]).err().contains("there is no job");
    wait_until("the second turn to go", || is_forgotten("second"));
    let whole = conversation(&world, "first");
    assert_eq!(ids(&whole["jobs"]), ["first", "third"]);
    assert_eq!(whole["usage"]["inputTokens"], 200);

    // The console always keeps its newest job.
    world.detach("newest", "true");
    world.agent.release("third");
    wait_until("the rest to go", || is_forgotten("first"));
    assert_eq!(cli(&world, "conversations --json", "").ok().json(), json!([]));
}

#[test]
fn a_command_runs_in_the_worktree_between_turns_and_its_changes_count() {
    let world = machine("");
    let turn = start(&world, "fix", OWN, "say here; pause turn; echo 1 > one");
    await_pause(&world, "turn");
    let words = "console run --in fix --id check --permission read_only -- cat one";
    let check = world.console.spawn(&words.split(' ').collect::<Vec<_>>());
    await_job(&world, "check", |job| job["blockedBy"] == "fix");
    world.agent.release("turn");
    turn.finish().ok();
    assert_eq!(check.finish().ok().out(), "1\n");

    let add = |id: &str, job: Value| {
        let body = json!({ "id": id, "job": job }).to_string();
        let reply = world.console.operator().send("POST", "conversations/fix/jobs", &body).unwrap();
        assert_eq!(reply.json()["conversationId"], "fix", "{}", reply.text());
        world.follow(id).ok()
    };
    add("format", json!({ "command": ["cp", "one", "two"] }));
    assert_eq!(world.job("format")["permission"], "workspace_write");
    assert_eq!(changed_files(&world, "fix"), ["one", "two"]);
    for _ in 0..2 {
        assert_eq!(add("next", json!({ "prompt": "do: say $(cat two)" })).out(), "1\n");
    }
    let whole = conversation(&world, "fix");
    assert_eq!(ids(&whole["jobs"]), ["fix", "check", "format", "next"]);
    assert_eq!(whole["turns"], 2);

    world.detach("plain", "true");
    cli(&world, "run --in plain -- true", "").fails(125, "job plain has no worktree");
    cli(&world, "ungrant box agent.exec.command", "").ok();
    cli(&world, "run --in fix -- true", "").fails(125, "agent.exec.command");
}

#[test]
fn commands_wait_for_one_another_in_a_conversation_with_no_worktree() {
    let world = machine("");
    run(&world, "j", "", "say hello").ok();
    world.agent.fake("slow", "hold slow; echo 1 > one");
    cli(&world, "run --in j --id first --detach -- slow", "").ok();
    world.await_status("first", "running");
    cli(&world, "run --in j --id second --detach -- cat one", "").ok();
    await_job(&world, "second", |job| job["blockedBy"] == "first");
    world.agent.release("slow");
    assert_eq!(world.follow("second").ok().out(), "1\n");
}

#[test]
fn a_plan_is_carried_out_with_a_higher_permission_within_the_ceiling() {
    let settings = "policy.max_permission = 'workspace_write'\n\
                    worktrees.app.setup = ['sh', '-c', 'echo once >> ~/set-up']";
    let world = machine(settings);
    run(&world, "plan", &format!("{OWN} --permission read_only"), "say plan").ok();
    cli(&world, "continue plan --id do --permission workspace_write", "echo 1 > one").ok();
    cli(&world, "continue plan --id more --permission full_access", "say more")
        .fails(0, "has workspace_write and not full_access");
    let permissions = ["plan", "do", "more"].map(|id| world.job(id)["permission"].take());
    assert_eq!(permissions, ["read_only", "workspace_write", "workspace_write"]);
    assert_eq!(read(world.agent.path("set-up")), "once\n");

    world.agent.configure(&format!("{USUAL}policy.max_permission = 'read_only'"));
    run(&world, "lowered", OWN, "say hello").ok();
    assert_eq!(world.job("lowered")["permission"], "read_only");
}

#[test]
fn a_signer_is_told_which_turn_a_conversations_id_stands_for() {
    let mut world = machine("");
    run(&world, "j", "", "say 1").ok();
    continue_job(&world, "j", "second", "say 2").ok();
    let path = format!("{}:/usr/bin:/bin", world.console.path("bin").display());
    world.console.home.set("PATH", path);
    world.console.fake("ssh-keygen", "cat > /dev/null; echo made-up");
    let ran = cli(&world, "continue j --sign-key key", "say 3");
    assert_has(ran.err(), "signing for the turn after job second on box");
}

#[test]
fn a_plugin_reaches_only_its_own_conversations() {
    let world = machine("");
    run(&world, "theirs", OWN, "echo 1 > one").ok();
    cli(&world, "grant box agent.exec.fake agent.exec.command --plugin bot", "").ok();
    run(&world, "own", "--plugin bot", "say hello").ok();
    let token = cli(&world, "token add bot --plugin bot", "").ok().out();
    let bearer = format!("Bearer {}", token.trim());
    let send = |method, path: &str, body: Value| {
        let url = format!("{}/api/{path}", world.console.url());
        let body = if method == "GET" { String::new() } else { body.to_string() };
        crate::http::send(method, &url, &[("authorization", &bearer)], &body).json()
    };
    assert_eq!(ids(&send("GET", "conversations", Value::Null)), ["own"]);
    for path in ["conversations/theirs", "jobs/theirs/diff"] {
        assert_eq!(send("GET", path, Value::Null)["code"], "not_found");
    }
    let body =
        json!({ "verb": "jobs.start", "body": { "command": ["true"], "inFolderOf": "theirs" } });
    assert_eq!(
        send("POST", "machines/box/requests?holdMs=25000", body)["answer"]["code"],
        "not_found"
    );
    assert_eq!(ids(&conversation(&world, "theirs")["jobs"]), ["theirs"]);
}

#[test]
fn use_with_no_price_is_shown_as_unpriced_everywhere() {
    let world = machine("");
    let summary = run(&world, "j", "", "say hello").ok().err();
    let commands = ["job j", "conversation j", "conversations", "usage"];
    let printed = commands.map(|words| cli(&world, words, "").ok().out());
    let pages = ["job?id=j", "conversations", "usage"].map(|path| page(&world, path));
    for text in printed.iter().chain(&pages).chain([&summary]) {
        assert!(text.contains("1 unpriced") && !text.contains("$0"), "{text}");
    }
}
