//! What the console removes to keep its disk within bounds.

use std::fs;

use serde_json::json;

use super::{
    ApiClient, backup_and_metrics::await_output, cli, column, fake_machine::FakeMachine, join,
    served_with,
};
use crate::support::{Console, World, assert_has, counted, files, wait_until};

fn await_expiry(world: &World, id: &str) {
    wait_until("a log to expire", || world.job(id)["logExpired"] == true);
}

#[test]
fn an_old_log_is_removed_and_says_so_while_its_job_and_a_running_log_stay() {
    let world = served_with(&["--keep-logs", "1s"]);
    world.detach("running", "echo early; hold go");
    await_output(&world, "running", "early\n");
    world.detach("old", "echo gone");
    await_expiry(&world, "old");
    assert_eq!(world.job("old")["status"], "done");
    let log = world.follow("old").fails(125, "retention has removed this log");
    assert_eq!(log.out(), "");
    assert_has(ApiClient::owner(&world.console).sign_in().get("job?id=old").text(), "retention");
    assert_eq!(world.console.count_logs(), 1);
    assert_eq!(cli(&world.console, "logs running").ok().out(), "early\n");
    world.agent.release("go");
    world.await_status("running", "done");
}

#[test]
fn no_answer_outlasts_the_logs_whether_its_verb_reads_or_writes() {
    let console = Console::new(&["--keep-logs", "1s"]);
    let (owner, mut machine) = (ApiClient::owner(&console), FakeMachine::new(&console, "box"));
    // The newest request always stays, so a third follows the two.
    for verb in ["jobs.diff", "repos.pull", "repos.list"] {
        let request = json!({ "id": verb, "verb": verb });
        assert_eq!(owner.post("machines/box/requests", request).status, 200);
        machine.take(verb);
    }
    let status = |id: &str| owner.get(&format!("machines/box/requests/{id}")).status;
    wait_until("the answers to go", || ["jobs.diff", "repos.pull"].map(status) == [404; 2]);
    assert_eq!(status("repos.list"), 200);
}

#[test]
fn the_unfinished_jobs_of_a_machine_that_stays_revoked_end_and_no_others() {
    let console = Console::new(&["--keep-logs", "1s"]);
    let owner = ApiClient::owner(&console);
    let start = |machine: &str, id: &str| {
        let request = json!({ "id": id, "verb": "jobs.start", "body": { "command": ["true"] } });
        assert_eq!(owner.post(&format!("machines/{machine}/requests"), request).status, 200);
    };
    for name in ["away", "gone"] {
        let mut machine = FakeMachine::new(&console, name);
        start(name, &format!("{name}-accepted"));
        machine.take("jobs.start");
        start(name, &format!("{name}-sent"));
        machine.request("jobs.start");
        machine.leave(&console);
    }
    cli(&console, "revoke gone").ok();
    let statuses = || column(&owner.get("jobs").json(), "status");
    wait_until("its jobs to end", || statuses()[..2] == ["interrupted"; 2]);
    assert_eq!(statuses()[2..], ["pending", "queued"]);
    assert_has(owner.get("jobs/gone-accepted").text(), "outcome_unknown");
}

#[test]
fn old_jobs_and_activity_are_forgotten() {
    let world = served_with(&["--keep-history", "1s"]);
    world.detach("old", "echo gone");
    world.detach("running", "hold go");
    let list = |what: &str| cli(&world.console, &format!("{what} --json")).ok().json();
    wait_until("the old job to go", || column(&list("jobs"), "id") == ["running"]);
    wait_until("the activity to go", || column(&list("activity"), "what").is_empty());
    world.agent.release("go");
    world.await_status("running", "done");
}

#[test]
fn a_log_stops_at_its_cap_with_one_gap_even_after_a_start_without_the_flag() {
    let mut world = served_with(&["--max-log", "50KB"]);
    world.detach("j", "seq 300000; hold go; seq 300000; exit 7");
    wait_until("the cap", || world.job("j")["gaps"] == 1);
    world.console.kill();
    world.console.flags.clear();
    world.console.start();
    world.agent.release("go");
    let log = world.follow("j").fails(7, "the console's cap of 50000 bytes");
    assert!(counted(300_000).starts_with(&log.out()));
    assert!((49_000..=50_000).contains(&log.out().len()), "{} bytes", log.out().len());
    assert_eq!(world.job("j")["gaps"], 1);
}

#[test]
fn past_the_cap_on_all_logs_the_oldest_go_first() {
    let world = served_with(&["--max-logs", "600KB"]);
    for id in ["a", "b", "c", "d", "e", "f"] {
        cli(&world.console, &format!("run box --id {id} -- seq 20000")).ok();
    }
    await_expiry(&world, "a");
    for id in ["b", "c", "d", "e", "f"] {
        assert_eq!(world.follow(id).ok().out(), counted(20_000));
    }
    assert_eq!(world.console.count_logs(), 5);
}

#[test]
fn a_large_new_log_outlasts_the_small_old_ones_of_another_machine() {
    let world = served_with(&["--max-logs", "1MB"]);
    let _other = join(&world.console, "other", "", "");
    for number in 0..8 {
        cli(&world.console, &format!("run other --id old{number} -- seq 20000")).ok();
    }
    cli(&world.console, "run box --id new -- seq 35000").ok();
    await_expiry(&world, "old0");
    assert_eq!(world.follow("new").ok().out(), counted(35_000));
}

#[test]
fn floods_that_are_still_running_keep_to_the_total_and_cost_no_other_job_its_log() {
    let world = served_with(&["--max-logs", "2MB"]);
    cli(&world.console, "run box --id earlier -- seq 20000").ok();
    for id in ["a", "b", "c"] {
        world.detach(id, "head -c 3000000 /dev/zero;  hold go");
        wait_until("the flood to be cut or stored", || {
            world.job(id)["gaps"] == 1 || world.console.stored_logs() > 2_000_000
        });
        assert!(world.console.stored_logs() <= 2_000_000);
    }
    assert_eq!(world.sh("seq 1000").ok().out(), counted(1000));
    world.agent.release("go");
    world.follow("c").fails(125, "gap in the output");
    assert_eq!(world.follow("earlier").ok().out(), counted(20_000));
}

#[test]
fn a_log_that_cannot_be_removed_is_reported_and_the_rest_go() {
    let mut world = World::new();
    for id in ["stuck", "later"] {
        cli(&world.console, &format!("run box --id {id} -- echo text")).ok();
    }
    world.console.kill();
    let mut logs = files(&world.console.path("data/logs"));
    logs.sort();
    // Not even root can remove a folder as a file.
    fs::remove_file(&logs[0]).and_then(|()| fs::create_dir(&logs[0])).unwrap();
    world.console.flags = vec!["--keep-logs".into(), "1s".into()];
    world.console.start();
    wait_until("the other log to go", || !logs[1].exists());
    wait_until("the report", || world.console.log().contains(logs[0].to_str().unwrap()));
    await_expiry(&world, "stuck");
    fs::remove_dir(&logs[0]).and_then(|()| fs::write(&logs[0], "")).unwrap();
    wait_until("another try", || !logs[0].exists());
}

#[test]
fn a_machine_that_stays_revoked_is_forgotten_with_its_history() {
    let console = Console::new(&["--keep-history", "1s"]);
    let [_kept, _gone] = ["kept", "gone"].map(|name| FakeMachine::new(&console, name));
    cli(&console, "revoke gone").ok();
    wait_until("it to be forgotten", || column(&json!(console.machines()), "name") == ["kept"]);
}
