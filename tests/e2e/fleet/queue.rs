//! Jobs by label that wait in the console, and `wait` and `cancel` for many jobs.

use std::fs;

use serde_json::{Value, json};

use super::{ApiClient, await_presence, cli, column, join};
use crate::support::{Agent, Console, Home, Origin, Ran, assert_has, read, wait_until};

const ONE_SLOT: &str = "jobs.max_running = 1";

/// Starts a script by the label `ci`, and leaves it.
pub fn submit(console: &Console, flags: &str, script: &str) -> Ran {
    let command = Home::shell(script);
    let words = ["run", "--label", "ci", "--detach"].into_iter().chain(flags.split_whitespace());
    console.cli(&Vec::from_iter(words.chain(["--"]).chain(command.iter().map(String::as_str)))).ok()
}

pub fn job(console: &Console, id: &str) -> Value {
    cli(console, &format!("job {id} --json")).ok().json()
}

/// A machine whose only slot is taken until `go` is released.
fn busy(console: &Console, name: &str) -> Agent {
    let agent = join(console, name, "--label ci", ONE_SLOT);
    submit(console, &format!("--id on-{name}"), "hold go");
    wait_until("its slot to be taken", || {
        job(console, &format!("on-{name}"))["status"] == "running"
    });
    agent
}

#[test]
fn a_job_takes_the_first_slot_that_comes_free_on_any_machine() {
    let mut console = Console::new(&[]);
    let [_a, b] = ["a", "b"].map(|name| busy(&console, name));
    assert_has(
        submit(&console, "--id j", "echo ran").err(),
        "every machine that can run it is busy",
    );
    console.kill();
    console.start();
    ["a", "b"].into_iter().for_each(|name| await_presence(&console, name, true));
    let waiting = job(&console, "j");
    assert_eq!([&waiting["status"], &waiting["machine"]], [&json!("pending"), &Value::Null]);
    assert_eq!(
        waiting["queue"],
        json!({ "labels": ["ci"], "reason": "every machine that can run it is busy" })
    );

    let follower = console.spawn(&["console", "logs", "j", "--follow"]);
    follower.await_err("waits in the console");
    b.release("go");
    assert_eq!(follower.finish().ok().out(), "ran\n");
    assert_eq!(job(&console, "j")["machineName"], "b");
}

#[test]
fn with_a_wait_it_stays_for_a_machine_that_has_yet_to_join_or_to_be_fit() {
    let console = Console::new(&[]);
    let run = console.spawn(&[
        "console", "run", "--label", "ci", "--wait", "1h", "--id", "j", "--", "echo", "hi",
    ]);
    run.await_err("no machine has those labels");
    let _agent = join(&console, "box", "--label ci --grant agent.git.read", "");
    assert_has(
        job(&console, "j")["queue"]["reason"].to_string(),
        "box has not granted agent.exec.command",
    );
    cli(&console, "grant box agent.exec.command").ok();
    assert_eq!(run.finish().ok().out(), "hi\n");
}

#[test]
fn at_its_deadline_it_fails_with_the_reason_and_never_runs() {
    let console = Console::new(&[]);
    let agent = busy(&console, "box");
    submit(&console, "--id j --wait 500ms", "touch ~/ran");
    cli(&console, "wait j")
        .fails(125, "until its deadline, and was not run: every machine that can run it is busy");
    assert_eq!(job(&console, "j")["error"]["code"], "expired");
    agent.release("go");
    cli(&console, "run --label ci -- true").ok();
    assert!(!agent.path("ran").exists());
    cli(&console, "run --label ci --wait 8d -- true").fails(125, "at most 7 days");
}

#[test]
fn one_callers_thousand_jobs_delay_anothers_by_one_slot() {
    let console = Console::new(&[]);
    let agent = busy(&console, "box");
    let [bulk, late] =
        ["bulk", "late"].map(|name| ApiClient::new(&console, &format!("{name} --role operator")));
    let send = |client: &ApiClient, script: String| {
        let dispatch = json!({ "labels": ["ci"], "job": { "command": Home::shell(&script) } });
        assert_eq!(client.post("dispatches", dispatch).status, 200);
    };
    for number in 0..1000 {
        send(&bulk, format!("echo {number} >> ~/order; [ {number} -lt 2 ] || hold never"));
    }
    send(&late, "echo late >> ~/order".into());
    let metrics = bulk.get("metrics").text();
    assert_has(&metrics, "\nac_console_queue_length{labels=\"ci\"} 1001\n");
    assert_has(&metrics, "\nac_console_queue_age_seconds{labels=\"ci\"} ");

    agent.release("go");
    wait_until("four jobs to start", || read(agent.path("order")).lines().count() == 4);
    assert_eq!(read(agent.path("order")), "0\nlate\n1\n2\n");
    assert_eq!(
        cli(&console, "cancel --label ci --json").ok().json().as_array().unwrap().len(),
        998
    );
    wait_until("the last to end", || cli(&console, "wait --all").0.status.success());
    assert_eq!(read(agent.path("order")).lines().count(), 4);
    assert_has(bulk.get("metrics").text(), "\nac_console_jobs_waiting 0\n");
}

#[test]
fn a_machine_that_goes_offline_or_is_drained_takes_no_waiting_job() {
    let console = Console::new(&[]);
    let [mut gone, drained, last] = ["gone", "drained", "last"].map(|name| busy(&console, name));
    submit(&console, "--id j", "true");
    gone.kill();
    gone.release("go");
    cli(&console, "drain drained").ok();
    drained.release("go");
    cli(&console, "wait on-drained").ok();
    last.release("go");
    cli(&console, "wait j").ok();
    assert_eq!(job(&console, "j")["machineName"], "last");
}

#[test]
fn a_machine_that_refuses_jobs_leaves_them_to_one_that_will_not() {
    let console = Console::new(&[]);
    let fit =
        join(&console, "fit", "--label ci", &format!("{ONE_SLOT}\npolicy.variables = ['LD_X']"));
    submit(&console, "--id first", "hold go");
    let _strict = join(&console, "strict", "--label ci,strict", "");
    for flags in ["--id a", "--id b --wait 1h", "--id c"] {
        submit(&console, &format!("{flags} --env LD_X=1"), "true");
    }
    cli(&console, "run --label ci -- true").ok();
    fit.release("go");
    assert_eq!(column(&cli(&console, "wait a b c --json").ok().json(), "machineName"), ["fit"; 3]);

    cli(&console, "run --label strict --env LD_X=1 -- true")
        .fails(125, "policy set variables --add LD_X");
    cli(&console, "run --label strict --env LD_X=1 --wait 1h --detach --id j -- true").ok();
    wait_until("the reason", || {
        job(&console, "j")["queue"].to_string().contains("strict has refused it")
    });
}

#[test]
fn jobs_that_write_in_one_checkout_wait_in_the_console_for_any_machine_that_has_it() {
    let console = Console::new(&[]);
    let with_repo = |name| {
        let agent = join(&console, name, "", "");
        Origin::new(&agent).clone_as("app");
        cli(&console, &format!("label {name} ci")).ok();
        agent
    };
    let _first = with_repo("first");
    submit(&console, "--id a --repo app --wait 0s", "hold never");
    assert_has(submit(&console, "--id b --repo app", "true").err(), "writes in the same checkout");
    cli(&console, "run --label ci --repo app --ref HEAD -- true").ok();
    let _second = with_repo("second");
    assert_eq!(cli(&console, "wait b --json").ok().json()[0]["machineName"], "second");
}

#[test]
fn a_job_that_waited_in_a_backup_is_not_run_a_second_time() {
    restore_a_waiting_job(|data, backup| {
        fs::remove_dir_all(data).unwrap();
        fs::rename(backup, data).unwrap();
    });
}

#[test]
fn nor_if_the_backup_is_written_over_the_old_files() {
    restore_a_waiting_job(|data, backup| {
        // A console that stops in good order removes this itself.
        fs::remove_file(data.join("console.db-wal")).unwrap();
        crate::support::copy_tree(backup, data);
    });
}

fn restore_a_waiting_job(restore: fn(&std::path::Path, &std::path::Path)) {
    let mut console = Console::new(&[]);
    let agent = busy(&console, "box");
    submit(&console, "--id j", "echo ran >> ~/runs");
    cli(&console, "backup copy").ok();
    agent.release("go");
    cli(&console, "wait j").ok();
    console.kill();
    restore(&console.path("data"), &console.path("copy"));
    console.start();
    cli(&console, "run --label ci --wait 1h -- true").ok();
    assert_eq!(read(agent.path("runs")), "ran\n");
    assert!(["interrupted", "done"].map(Value::from).contains(&job(&console, "j")["status"]));
}

#[test]
fn wait_and_cancel_take_many_jobs_or_a_filter() {
    let console = Console::new(&[]);
    let agent = join(&console, "box", "--label ci", "jobs.max_running = 4");
    for (id, script) in [
        ("a", "hold go"),
        ("b", "hold go; exit 7"),
        ("c", "hold never # slow"),
        ("d", "hold never # slow"),
    ] {
        submit(&console, &format!("--id {id}"), script);
    }
    cli(&console, "wait a b --timeout 100ms").fails(125, "job a has not ended in time");
    cli(&console, "cancel a typo").fails(1, "typo");
    cli(&console, "cancel").code(2);
    console.cli(&["cancel", "--search", " "]).fails(1, "a filter is blank");
    assert_eq!(column(&cli(&console, "cancel --search slow --json").ok().json(), "id"), ["d", "c"]);
    cli(&console, "wait c d").code(130);

    let waiting = console.spawn(&["console", "wait", "a", "b", "--json"]);
    agent.release("go");
    assert_eq!(column(&waiting.finish().code(7).json(), "status"), ["done", "failed"]);
    // A filter does not miss a job that has failed already.
    assert_eq!(
        column(&cli(&console, "wait --label CI,ci --search go --json").code(7).json(), "id"),
        ["a", "b"]
    );
    cli(&console, "wait --machine box --since 0s").fails(125, "no job matches");
    cli(&console, "wait --label ci,other").fails(125, "no job matches");
    cli(&console, "wait --all").ok();
}
