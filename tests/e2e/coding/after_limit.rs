//! Continuing by itself when a provider's limit resets.

use serde_json::json;

use super::{await_job, cli, conversation, machine_with_claude, page};
use crate::support::{World, assert_has, read, wait_until};

/// Waits for the turn that the machine has queued after a job, and gives its id.
fn next_turn(world: &World, job: &str) -> String {
    let ended = await_job(world, job, |job| job["status"] == "failed");
    let next = ended["continuedBy"].as_str().unwrap_or_else(|| panic!("{ended}"));
    await_job(world, next, |job| job["conversationId"].is_string());
    next.into()
}

#[test]
fn the_next_turn_starts_once_at_the_reset_through_crashes() {
    for step in ["end-seen", "end-recorded"] {
        let mut world = machine_with_claude("");
        world.agent.start_by(&format!("AC_AGENT_CRASH_AT={step} exec \"$@\""));
        let script =
            "echo ran >> ~/runs; if test -e ~/hit; then say on; else touch ~/hit; limit 1; fi";
        cli(&world, "run box --runtime claude --id j --continue-after-limit --detach", script).ok();
        wait_until("the crash", || world.agent.process.as_mut().unwrap().has_exited());
        world.agent.start();
        let next = next_turn(&world, "j");
        world.agent.restart();
        assert_eq!(world.follow(&next).ok().out(), "on\n", "{step}");

        let [first, second] = ["j", &next].map(|id| world.job(id));
        assert!(second["startedAt"].as_i64() >= first["error"]["resetsAt"].as_i64());
        assert_eq!(second["conversation"]["session"], first["conversation"]["session"]);
        assert_eq!(conversation(&world, "j")["jobs"].as_array().unwrap().len(), 2);
        assert_eq!(read(world.agent.path("runs")), "ran\nran\n");
    }
}

#[test]
fn a_waiting_turn_is_shown_holds_up_nothing_and_gives_way_to_a_cancel_or_a_new_turn() {
    let world = machine_with_claude("");
    cli(&world, "agent add ada --runtime claude --continue-after-limit", "").ok();
    let ran =
        cli(&world, "run box --agent ada --id j", "limit 3600").fails(1, "the limit resets at");
    let next = next_turn(&world, "j");
    assert_has(ran.err(), &format!("ac-agent console cancel {next}"));
    assert_has(cli(&world, "conversations", "").ok().out(), "continues at 2");
    assert_has(page(&world, "job?id=j"), &format!("jobs/{next}/cancel"));
    cli(&world, "run --in j -- true", "").ok();
    assert_eq!(world.agent.run(&["status"]).ok().json()["jobs"]["queued"], 0);
    cli(&world, &format!("cancel {next}"), "").ok();
    world.await_status(&next, "cancelled");
    assert_eq!(conversation(&world, "j")["nextTurn"], json!(null));

    cli(&world, "continue j --id again", "limit 3600").code(1);
    let next = next_turn(&world, "again");
    cli(&world, "continue j --id now --continue-after-limit=0", "limit 3600").code(1);
    world.await_status(&next, "cancelled");
    assert_eq!(world.job("now")["continuedBy"], json!(null));
}

#[test]
fn a_conversations_diff_has_the_turn_that_a_command_passed() {
    let world = machine_with_claude("");
    let script = "if test -e ~/hit; then echo 1 > turn; else touch ~/hit; limit 3; fi";
    let words = "run box --runtime claude --repo app --worktree --id j --continue-after-limit";
    cli(&world, words, script).code(1);
    let next = next_turn(&world, "j");
    cli(&world, "run --in j -- cp file copy", "").ok();
    world.follow(&next).ok();
    assert_eq!(cli(&world, "diff j --stat", "").ok().out(), "+1  -0  copy\n+1  -0  turn\n");
}

#[test]
fn a_schedules_job_continues_only_as_often_as_it_may() {
    let world = machine_with_claude("");
    let add = "schedule add --id s --at 2999-01-01T00:00 --runtime claude --continue-after-limit=1";
    world.agent.run(&add.split(' ').chain(["--prompt", "do: limit 0"]).collect::<Vec<_>>()).ok();
    let first = world.agent.run(&["schedule", "run", "s"]).ok().out();
    let next = next_turn(&world, first.trim());
    world.follow(&next).fails(1, "as often in a row as it may (1)");
    assert_eq!(world.job(&next)["schedule"]["id"], "s");
}

#[test]
fn a_waiting_turn_does_not_start_once_its_grant_is_withdrawn() {
    let world = machine_with_claude("");
    let script = "echo ran >> ~/runs; say here; pause go; limit 0";
    cli(&world, "run box --runtime claude --id j --continue-after-limit --detach", script).ok();
    super::await_pause(&world, "go");
    cli(&world, "ungrant box agent.exec.claude", "").ok();
    cli(&world, "run box --runtime claude", "say no").fails(125, "agent.exec.claude");
    world.agent.release("go");
    world.follow(&next_turn(&world, "j")).fails(125, "no longer grants agent.exec.claude");
    assert_eq!(read(world.agent.path("runs")), "ran\n");
}
