//! The secrets that the console gives to jobs.

use std::{fs, path::Path};

use serde_json::json;

use super::{ApiClient, await_presence, cli, column, join};
use crate::support::{Console, Origin, World, assert_has, files, kill, read, wait_until};

const VALUE: &str = "c0rrect-h0rse-battery";

#[track_caller]
fn assert_nowhere_in(folder: &Path) {
    for path in files(folder) {
        let bytes = fs::read(&path).unwrap_or_default();
        assert!(memchr::memmem::find(&bytes, VALUE.as_bytes()).is_none(), "{}", path.display());
    }
}

/// Starts the job `j`, which writes the secret to `.npmrc`, waits for `go` and then runs `last`.
fn start_writing_secret(world: &World, last: &str) {
    let script = format!("echo $TOKEN > .npmrc; echo written; hold go; {last}");
    world.sh_with("--detach --id j --repo app --secret TOKEN", &script).ok();
    wait_until("the job's output", || world.console.cli(&["logs", "j"]).out() == "written\n");
}

#[test]
fn a_value_reaches_its_job_and_nothing_else() {
    let world = World::new();
    let World { agent, console } = &world;
    console.set_secret("TOKEN", &format!("\u{feff}{VALUE}\r\n"), &[]).ok();
    let script = r#"printf %s "$TOKEN" > ~/got; echo "<$TOKEN>"; echo "$TOKEN" >&2; hold go"#;
    world.sh_with("--detach --id j --secret TOKEN", script).ok();
    wait_until("the job's output", || console.cli(&["logs", "j"]).out() == "<***>\n");
    assert_eq!(read(agent.path("got")), VALUE);
    for pid in [agent.processes(), console.processes()].concat() {
        assert!(!read(format!("/proc/{pid}/cmdline")).contains(VALUE));
    }
    assert_nowhere_in(&agent.state());
    agent.release("go");
    world.follow("j").ok();
    assert_eq!(world.sh("echo ${TOKEN-unset}").ok().out(), "unset\n");

    cli(console, "backup copy").ok();
    for folder in [agent.state(), agent.path(".output"), console.path("")] {
        assert_nowhere_in(&folder);
    }
    assert!(
        console.path("data/secrets.key").exists() && !console.path("copy/secrets.key").exists()
    );
    let browser = ApiClient::owner(console).sign_in();
    for page in ["settings", "new", "job?id=j", "activity", "api/secrets"] {
        let text = browser.get(page).text();
        assert!(text.contains("TOKEN") && !text.contains(VALUE), "{page}");
    }
}

#[test]
fn an_artifact_that_holds_one_is_left_out() {
    let world = World::new();
    world.console.set_secret("TOKEN", VALUE, &[]).ok();
    let ran = world.sh_with(
        "--id j --secret TOKEN --artifact *",
        r#"env > dump; echo ok > report; : > "$TOKEN""#,
    );
    assert_has(ran.ok().err(), r#""dump" is left out: it holds a secret"#);
    assert_eq!(
        column(&cli(&world.console, "artifacts j --json").ok().json()["entries"], "path"),
        ["report"]
    );
    assert_nowhere_in(&world.console.path(""));
}

#[test]
fn a_job_that_is_queued_on_its_machine_gets_it_after_both_sides_restart() {
    let mut world = World::with("jobs.max_running = 1");
    world.console.set_secret("TOKEN", VALUE, &[]).ok();
    world.detach("first", "hold go");
    world.sh_with("--detach --id j --secret TOKEN", "echo $TOKEN | tee ~/got").ok();
    world.await_status("j", "queued");
    world.console.kill();
    world.agent.restart();
    world.agent.release("go");
    let local = || world.agent.run(&["jobs", "--json"]).ok().out();
    wait_until("the job to wait for its secret", || local().contains(r#""secrets""#));
    world.console.start();
    assert_eq!(world.follow("j").ok().out(), "***\n");
    assert_eq!(read(world.agent.path("got")).trim(), VALUE);
}

#[test]
fn one_with_labels_goes_only_to_machines_that_have_them() {
    let console = Console::new(&[]);
    let [_test, mut live] = [("test", "ci"), ("live", "ci,deploy")]
        .map(|(name, labels)| join(&console, name, &format!("--label {labels}"), ""));
    console.set_secret("KEY", VALUE, &["--label", "Deploy"]).ok();
    // A new value keeps the labels.
    console.set_secret("KEY", VALUE, &[]).ok();
    cli(&console, "run test --secret KEY -- true").fails(125, "deploy");
    (0..3).for_each(|_| drop(cli(&console, "run --label ci --secret KEY -- true").ok()));
    assert_eq!(column(&cli(&console, "jobs --json").ok().json(), "machineName"), ["live"; 3]);

    live.kill();
    await_presence(&console, "live", false);
    cli(&console, "run live --detach --id late --secret KEY -- true").ok();
    cli(&console, "label live deploy --remove").ok();
    live.start();
    cli(&console, "logs late --follow").fails(125, "cannot get the secret KEY");
}

#[test]
fn another_job_has_it_masked_only_where_it_may_have_been_left() {
    let world = World::new();
    Origin::new(&world.agent).clone_as("app");
    world.console.set_secret("STAGE", "production", &[]).ok();
    world.sh_with("--repo app --secret STAGE", "echo $STAGE > left").ok();
    assert_eq!(world.sh_with("--repo app", "cat left").ok().out(), "***\n");
    let ran = world.sh_with("--artifact out --download .", "echo production | tee out");
    assert_eq!([ran.ok().out(), read(world.console.path("out"))], ["production\n"; 2]);
}

#[test]
fn one_that_a_job_has_left_stays_masked_through_a_restart_and_a_new_value() {
    let mut world = World::new();
    let checkout = Origin::new(&world.agent).clone_as("app");
    world.console.set_secret("TOKEN", VALUE, &[]).ok();
    let tidy = world.sh_with("--repo app --secret TOKEN", "echo $TOKEN > .npmrc; rm .npmrc");
    assert_eq!(tidy.ok().err(), "");
    assert_nowhere_in(&world.agent.state());

    start_writing_secret(&world, "true");
    world.agent.restart();
    world.agent.release("go");
    assert_has(world.follow("j").ok().err(), "TOKEN where later jobs can read it: .npmrc");
    world.console.set_secret("TOKEN", "another-value", &[]).ok();
    assert_eq!(world.sh_with("--repo app", "cat .npmrc; mv .npmrc moved").ok().out(), "***\n");
    world.agent.restart();
    assert_eq!(world.sh_with("--repo app", "cat moved").ok().out(), "***\n");

    fs::remove_dir_all(checkout).unwrap();
    world.agent.restart();
    world.sh("true").ok();
    assert_nowhere_in(&world.agent.state());
}

#[test]
fn one_that_an_interrupted_job_has_left_is_found_with_no_console() {
    let mut world = World::new();
    Origin::new(&world.agent).clone_as("app");
    world.console.set_secret("TOKEN", VALUE, &[]).ok();
    start_writing_secret(&world, "rm .npmrc");
    cli(&world.console, "secret remove TOKEN").ok();
    world.console.kill();
    world.agent.kill();
    world.agent.job_processes().into_iter().for_each(kill);
    world.agent.start();
    let local = || world.agent.run(&["jobs", "--json"]).ok().out();
    wait_until("the job to end", || local().contains(r#""interrupted""#));
    world.console.start();
    let job = world.await_status("j", "interrupted");
    assert_has(job["error"].to_string(), "TOKEN where later jobs can read it: .npmrc");
    world.agent.restart();
    assert_eq!(world.sh_with("--repo app", "cat .npmrc").ok().out(), "***\n");
}

#[test]
fn one_that_a_running_job_has_written_is_masked_after_a_restart() {
    let mut world = World::new();
    Origin::new(&world.agent).clone_as("app");
    world.console.set_secret("TOKEN", VALUE, &[]).ok();
    start_writing_secret(&world, "rm .npmrc");
    world.agent.restart();
    let reader = world.sh_with("--repo app --permission read_only", "cat .npmrc");
    assert_eq!(reader.ok().out(), "***\n");
    world.agent.release("go");
    world.follow("j").ok();
    assert_nowhere_in(&world.agent.state());
}

#[test]
fn one_that_is_only_in_a_worktrees_commits_is_masked_in_its_checkout() {
    let mut world = World::new();
    Origin::new(&world.agent).clone_as("app");
    world.console.set_secret("TOKEN", VALUE, &[]).ok();
    let git = "git -c user.name=Job -c user.email=job@localhost";
    let script = format!(
        "echo $TOKEN > key; git add key; {git} commit -qm add; git rm -q key; {git} commit -qm remove"
    );
    let ran = world.sh_with("--repo app --worktree --secret TOKEN", &script);
    assert_has(ran.ok().err(), "TOKEN where later jobs can read it: the repository's git folder");
    world.agent.restart();
    let history = world.sh_with("--repo app", "git log --all --patch").ok().out();
    assert!(history.contains("+***") && !history.contains(VALUE), "{history}");
}

#[test]
fn a_waiting_job_follows_a_change_of_its_secrets_labels() {
    let console = Console::new(&[]);
    console.set_secret("KEY", VALUE, &[]).ok();
    cli(&console, "run --label ci --wait 1h --detach --id j --secret KEY -- true").ok();
    console.set_secret("KEY", VALUE, &["--label", "deploy"]).ok();
    let _agent = join(&console, "box", "--label ci", "");
    cli(&console, "run --label ci --secret KEY -- true")
        .fails(125, "with its secrets' are ci, deploy");
    assert_has(cli(&console, "job j").ok().out(), "only for machines with the label deploy");
    cli(&console, "label box deploy").ok();
    cli(&console, "wait j").ok();
}

#[test]
fn a_schedule_that_its_machines_owner_has_removed_loses_its_secret() {
    let console = Console::new(&["--keep-logs", "100s"]);
    let agent =
        join(&console, "box", "", "policy.allow = ['agent.exec.command', 'agent.tools.schedule']");
    console.set_secret("TOKEN", VALUE, &[]).ok();
    for id in ["kept", "removed"] {
        let body = json!({ "command": ["true"], "secrets": ["TOKEN"] });
        let input = json!({ "id": id, "when": { "everyMs": 86_400_000 }, "body": body });
        console.cli(&["call", "box", "schedules.add", &input.to_string()]).ok();
    }
    agent.run(&["schedule", "remove", "removed"]).ok();
    let holders = || console.query("SELECT string_agg(schedule, ',') FROM schedule_uses");
    wait_until("the console to notice", || holders() == "kept");
}

#[test]
fn a_plugin_gets_none_and_mistakes_are_named() {
    let world = World::new();
    let console = &world.console;
    console.set_secret("TOKEN", VALUE, &[]).ok();
    cli(console, "grant box agent.exec.command --plugin ci").ok();
    let plugin = ApiClient::new(console, "ci --role operator --plugin ci");
    let job = json!({ "command": ["env"], "secrets": ["TOKEN"] });
    assert_eq!(plugin.post("dispatches", json!({ "job": job })).status, 403);
    assert_eq!(
        plugin.post("machines/box/requests", json!({ "verb": "jobs.start", "body": job })).status,
        403
    );

    world.sh_with("--secret OTHER", "true").fails(125, "there is no secret OTHER");
    console.set_secret("PIN", "1234", &[]).fails(1, "at least 8 bytes");
    console.set_secret("BIG", &"x".repeat(17 << 10), &[]).fails(1, "at most 16 KiB");
    console.set_secret("TOKEN", VALUE, &["--label", ""]).fails(1, "a label is blank");
    cli(console, "secret remove TOKEN").ok();
    assert_eq!(cli(console, "secret list --json").ok().json(), json!([]));
}

#[test]
fn a_console_that_has_lost_its_key_says_so_and_takes_the_value_again() {
    let world = World::new();
    world.console.set_secret("TOKEN", VALUE, &[]).ok();
    fs::remove_file(world.console.path("data/secrets.key")).unwrap();
    world
        .sh_with("--secret TOKEN", "true")
        .fails(125, "restore that file, or set the secret again");
    world.console.set_secret("TOKEN", VALUE, &[]).ok();
    world.sh_with("--secret TOKEN", "true").ok();
}
