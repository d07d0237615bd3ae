//! Stored data that is lost, put back from a backup or unwritable, on either side.

use std::fs;

use serde_json::json;

use crate::support::{World, assert_has, copy_tree, is_alive, pid_in, read, wait_until};

/// Backs the console up while job `j` waits for its machine, and then lets the job run.
fn run_after_a_backup() -> World {
    let mut world = World::new();
    world.agent.kill();
    world.console.await_online(false);
    world.detach("j", "echo ran >> $HOME/runs; exit 3");
    world.console.kill();
    copy_tree(&world.console.path("data"), &world.console.path("backup"));
    world.agent.start();
    world.console.start();
    world.follow("j").code(3);
    world.agent.kill();
    world.console.kill();
    world
}

fn lose_the_journal(world: &World) {
    for file in ["journal.db", "journal.db-wal", "journal.db-shm"] {
        fs::remove_file(world.agent.state().join(file)).unwrap();
    }
}

#[test]
fn a_request_that_waited_in_a_backup_gets_its_true_result_even_after_its_wait() {
    let mut world = run_after_a_backup();
    fs::remove_dir_all(world.console.path("data")).unwrap();
    fs::rename(world.console.path("backup"), world.console.path("data")).unwrap();
    let database = rusqlite::Connection::open(world.console.path("data/console.db")).unwrap();
    assert_eq!(database.execute("UPDATE requests SET wait_until = 1", []), Ok(1));
    world.console.start();
    world.agent.start();
    world.follow("j").code(3);
    assert_eq!(read(world.agent.path("runs")), "ran\n");
}

#[test]
fn a_request_that_waited_in_a_backup_does_not_run_again_on_a_new_journal() {
    let mut world = run_after_a_backup();
    // Written over the old files, where the console cannot tell that it was restored.
    copy_tree(&world.console.path("backup"), &world.console.path("data"));
    lose_the_journal(&world);
    world.console.start();
    world.agent.start();
    assert_eq!(world.await_status("j", "interrupted")["error"]["code"], "outcome_unknown");
    assert_eq!(read(world.agent.path("runs")), "ran\n");
}

#[test]
fn a_job_whose_journal_is_lost_is_ended() {
    let mut world = World::new();
    world.detach("j", "echo $$ > $HOME/pid; hold never");
    let pid = pid_in(world.agent.path("pid"));
    world.agent.kill();
    lose_the_journal(&world);
    world.agent.start();
    world.await_status("j", "interrupted");
    wait_until("the job to end", || !is_alive(pid));
}

#[test]
fn a_log_that_the_console_cannot_write_holds_up_no_other_work_and_loses_nothing() {
    let world = World::new();
    let log = world.console.path("data/logs/1.events");
    fs::create_dir(&log).unwrap();
    world.detach("stuck", "echo kept; exit 4");
    wait_until("the failure", || world.console.log().contains("cannot write the job's log"));
    assert_eq!(world.call("repos.list", json!({}))["ok"], true);
    assert_has(world.sh("echo other").ok().out(), "other");
    fs::remove_dir(log).unwrap();
    world.await_status("stuck", "failed");
    assert_eq!(world.follow("stuck").code(4).out(), "kept\n");
}
