//! Which machine gets a job.

use std::{sync::Barrier, thread};

use serde_json::{Value, json};

use super::{ApiClient, await_presence, cli, column, fake_machine::FakeMachine, join};
use crate::support::{Console, Home, assert_has, wait_until};

fn jobs(console: &Console) -> Value {
    cli(console, "jobs --json").ok().json()
}

#[test]
fn a_job_goes_only_to_online_machines_that_have_every_label_and_can_run_it() {
    let console = Console::new(&[]);
    let [_fit, _other, _drained, mut away] =
        [("fit", "gpu,eu"), ("other", "eu"), ("drained", "gpu,eu"), ("away", "gpu,eu")]
            .map(|(name, labels)| join(&console, name, &format!("--label {labels}"), ""));
    let _ungranted = join(&console, "ungranted", "--label gpu,eu --grant agent.git.read", "");
    cli(&console, "drain drained").ok();
    wait_until("the drain to be told", || {
        ApiClient::owner(&console).get("machines/drained").json()["offer"]["draining"] == true
    });
    away.kill();
    await_presence(&console, "away", false);
    for _ in 0..4 {
        assert_eq!(cli(&console, "run --label EU --label gpu -- echo hi").ok().out(), "hi\n");
    }
    let all = cli(&console, "run --label gpu,eu --all --detach --json -- true").code(125).json();
    let skipped = json!({
        "away": "is offline",
        "drained": "is draining",
        "ungranted": "has not granted agent.exec.command to console",
    });
    assert_eq!(all["skipped"], skipped);
    cli(&console, "run --label gp -- true").fails(125, "no machine has those labels");
    cli(&console, "run --label gpu --repo app -- true").fails(125, "fit has no repository app");
    cli(&console, "label fit gpu --remove").ok();
    cli(&console, "run --label gpu -- true").fails(125, "away is offline");
    assert_eq!(column(&jobs(&console), "machineName"), ["fit"; 5]);
}

#[test]
fn a_label_that_is_blank_does_not_stand_for_every_machine() {
    let console = Console::new(&[]);
    let _agent = join(&console, "box", "--label live", "");
    console.cli(&["run", "--label", "", "--all", "--", "true"]).fails(125, "a label is blank");
    console.cli(&["upgrade", "--label", "", "--dry-run", "3.1.0"]).fails(1, "a label is blank");
    assert_eq!(jobs(&console), json!([]));
}

#[test]
fn a_job_that_is_to_be_signed_is_not_sent_unsigned_by_label() {
    let mut console = Console::new(&[]);
    let _agent = join(&console, "box", "--label live", "");
    console.home.set("AC_CONSOLE_SIGN_KEY", "key");
    cli(&console, "run --label live -- true").fails(125, "AC_CONSOLE_SIGN_KEY");
    assert_eq!(jobs(&console), json!([]));
}

#[test]
fn labels_that_are_changed_at_once_all_count() {
    let console = Console::new(&[]);
    let _machine = FakeMachine::new(&console, "box");
    let labels = ["a", "b", "c", "d", "e", "f"];
    let edits = labels.map(|label| console.spawn(&["console", "label", "box", label]));
    cli(&console, "label box POOL --remove").ok();
    edits.into_iter().for_each(|edit| drop(edit.finish().ok()));
    assert_eq!(console.machines()[0]["labels"], json!(labels));
}

#[test]
fn all_runs_it_once_on_each_machine_and_exits_with_the_first_failure() {
    let console = Console::new(&[]);
    let agents = ["a", "b"].map(|name| join(&console, name, "--label ci", ""));
    for (agent, code) in agents.iter().zip(["3", "0"]) {
        agent.write("code", code);
    }
    let script = "echo ran >> ~/runs; cat ~/code; exit $(cat ~/code)";
    // The same id finds the same jobs.
    for _ in 0..2 {
        let run = ["run", "--label", "ci", "--all", "--id", "j", "--", "sh", "-c", script];
        assert_eq!(console.cli(&run).code(3).out(), "30");
    }
    assert_eq!(agents.each_ref().map(|it| crate::support::read(it.path("runs"))), ["ran\n"; 2]);
    cli(&console, "run --label ci --all --id j -- true").code(125);
    assert_eq!(column(&jobs(&console), "machineName"), ["b", "a"]);
}

#[test]
fn the_least_busy_machine_is_chosen() {
    let console = Console::new(&[]);
    let [busy, _idle] = ["busy", "idle"].map(|name| join(&console, name, "--label ci", ""));
    let [sh, c, script] = Home::shell("hold go");
    console.cli(&["run", "busy", "--detach", "--id", "held", "--", &sh, &c, &script]).ok();
    (0..4).for_each(|_| drop(cli(&console, "run --label ci -- true").ok()));
    assert_eq!(column(&jobs(&console), "machineName"), ["idle", "idle", "idle", "idle", "busy"]);
    busy.release("go");
    cli(&console, "logs held --follow").ok();
}

#[test]
fn a_job_for_an_offline_machine_waits_for_it_even_if_another_takes_its_name() {
    let console = Console::new(&[]);
    let [mut named, _other] = ["named", "other"].map(|it| join(&console, it, "--label ci", ""));
    named.kill();
    await_presence(&console, "named", false);
    cli(&console, "run named --detach --id j -- printenv HOME").ok();
    cli(&console, "rename other named").fails(1, "named");
    cli(&console, "rename named former").ok();
    cli(&console, "rename other named").ok();
    cli(&console, "run named -- true").ok();
    let job = cli(&console, "job j --json").ok().json();
    assert_eq!([&job["status"], &job["machineName"]], ["pending", "former"]);
    named.start();
    let home = cli(&console, "logs j --follow").ok().out();
    assert_eq!(std::path::Path::new(home.trim()), named.path(""));
    // The name that the agent gives itself does not undo the console's.
    assert_eq!(column(&json!(console.machines()), "name"), ["former", "named"]);
}

#[test]
fn a_rolling_upgrade_can_be_rehearsed_and_stops_at_its_first_failure() {
    let console = Console::new(&[]);
    let allowed = "policy.allow = ['agent.update']";
    let _online = [("b", "ci", allowed), ("c", "ci", ""), ("d", "live", allowed)]
        .map(|(name, label, settings)| join(&console, name, &format!("--label {label}"), settings));
    drop(join(&console, "a", "--label ci", allowed));
    await_presence(&console, "a", false);
    let upgrade = |words: &str| cli(&console, &format!("upgrade --label ci --json {words}"));
    let asked = || {
        let mut actions = cli(&console, "activity --json").ok().json();
        actions.as_array_mut().unwrap().retain(|it| it["what"] == "update.start");
        column(&actions, "machineName")
    };
    let plan = upgrade("--dry-run 99.0.0").ok().json();
    assert_eq!(column(&plan, "machine"), ["a", "b", "c"]);
    assert_eq!(column(&plan, "outcome"), ["offline", "would upgrade", "would refuse"]);
    assert_eq!(column(&upgrade(env!("CARGO_PKG_VERSION")).ok().json(), "outcome"), ["current"; 3]);
    assert!(asked().is_empty());

    // Only a service can be upgraded, and these are none.
    let rolled = upgrade("99.0.0").fails(1, "stopped at b");
    assert_eq!(column(&rolled.json(), "outcome"), ["offline", "failed", "not tried"]);
    assert_eq!(asked(), ["b"]);
    cli(&console, "label a away").ok();
    cli(&console, "upgrade --label away 99.0.0").fails(1, "offline were not upgraded");
    assert_has(cli(&console, "upgrade --label none 99.0.0").code(1).err(), "no machine has");
}

#[test]
fn all_fails_when_a_machine_is_left_out_and_says_what_happened_on_each() {
    let console = Console::new(&[]);
    let [_here, mut away] = ["here", "away"].map(|name| join(&console, name, "--label pool", ""));
    away.kill();
    await_presence(&console, "away", false);
    let ran = cli(&console, "run --label pool --all -- echo hi")
        .fails(125, "succeeded on 1 of 2 machines");
    ran.fails(125, "here: done, exit 0").fails(125, "away: skipped, since it is offline");

    let lines = cli(&console, "run --label pool --all --json -- echo hi").code(125).out();
    let sum_up = |line| {
        let line: Value = serde_json::from_str(line).unwrap();
        json!([line["machine"], line["kind"], line["data"]["exit"]])
    };
    assert_eq!(
        json!(lines.lines().map(sum_up).collect::<Vec<_>>()),
        json!([["here", "stdout", null], ["here", "result", 0], ["away", "result", 125]])
    );
}

#[test]
fn a_burst_by_label_is_spread_evenly() {
    let console = Console::new(&[]);
    let _machines = ["a", "b", "c", "d"].map(|name| FakeMachine::new(&console, name));
    let (owner, start) = (ApiClient::owner(&console), Barrier::new(40));
    let dispatch = json!({ "labels": ["pool"], "job": { "runtime": "claude", "prompt": "go" } });
    thread::scope(|scope| {
        for _ in 0..40 {
            scope.spawn(|| {
                start.wait();
                assert_eq!(owner.post("dispatches", dispatch.clone()).status, 200);
            });
        }
    });
    let mut names = column(&jobs(&console), "machineName");
    names.sort();
    assert_eq!(names, ["a", "b", "c", "d"].map(|name| [name; 10]).concat());
}
