use serde_json::{Value, json};

use super::{USUAL, await_job, await_pause, continue_job, events, machine, run, start};
use crate::support::{World, assert_has, kill, pid_in, read, wait_until};

const WRITE: &str = "--permission workspace_write";

fn await_approval(world: &World, id: &str) -> Value {
    await_job(world, id, |job| job["conversation"]["waiting"].is_array())["conversation"]["waiting"]
        .take()
}

fn decisions(world: &World, id: &str) -> Vec<Value> {
    let all = events(world, id).into_iter().filter(|event| event["kind"] == "decision");
    all.map(|event| json!([event["data"]["allow"], event["data"]["by"]])).collect()
}

#[test]
fn an_approval_is_offered_again_after_a_restart_and_applied_once() {
    let mut world = machine("");
    let job = start(&world, "j", WRITE, "ask first; ask second");
    let asked = await_approval(&world, "j");
    world.console.cli(&["answer", "j", "a2", "--allow"]).fails(1, "has not asked");
    world.console.kill();
    world.agent.restart();
    world.console.start();
    world.console.await_online(true);
    assert_eq!(await_approval(&world, "j"), asked);
    assert_has(world.console.cli(&["approvals"]).ok().out(), "first");
    for _ in 0..2 {
        world.console.cli(&["answer", "j", "a1", "--allow"]).ok();
    }
    world.console.cli(&["answer", "j", "a1", "--deny"]).fails(1, "allowed already");
    await_job(&world, "j", |job| job["conversation"]["waiting"][0]["id"] == "a2");
    world.agent.run(&["jobs", "answer", "j", "--deny"]).ok();
    assert_eq!(job.finish().ok().out(), "yes\nno\n");
    assert_eq!(decisions(&world, "j"), [json!([true, "console"]), json!([false, "owner"])]);
}

#[test]
fn the_timeout_stands_still_for_an_approval_whose_deadline_then_denies() {
    let world = machine("jobs.approval_timeout = '4s'");
    assert_eq!(run(&world, "j", &format!("{WRITE} --timeout 3s"), "ask it").ok().out(), "no\n");
    assert_eq!(decisions(&world, "j"), [json!([false, "deadline"])]);
    world.console.cli(&["answer", "j", "a1", "--allow"]).fails(1, "denied already");
    run(&world, "slow", "--timeout 200ms", "hold never").code(124);
    world.agent.await_no_job_processes();
}

#[test]
fn no_approval_takes_a_job_past_the_max_permission() {
    let world = machine("");
    assert_eq!(
        run(&world, "auto", &format!("{WRITE} --approvals auto"), "ask it").ok().out(),
        "yes\n"
    );
    // With no sandbox, any tool could write.
    assert_eq!(run(&world, "reader", "--approvals auto", "ask it").ok().out(), "no\n");
    assert_eq!(decisions(&world, "reader"), [json!([false, "ceiling"])]);

    let job = start(&world, "j", "--permission full_access", "ask it");
    await_approval(&world, "j");
    world.agent.configure(&format!("{USUAL}policy.max_permission = 'workspace_write'"));
    world.console.cli(&["answer", "j", "--allow"]).fails(1, "policy has changed");
    world.console.cli(&["send", "j", "more"]).fails(1, "policy has changed");
    world.console.cli(&["cancel", "j"]).ok();
    job.finish().code(130);
    assert_eq!(decisions(&world, "j"), [json!([false, "withdrawn"])]);
}

#[test]
fn a_plugin_controls_only_its_own_jobs() {
    let world = machine("");
    let _job = start(&world, "j", WRITE, "ask it");
    await_approval(&world, "j");
    world.console.cli(&["grant", "box", "agent.exec.fake", "--plugin", "other"]).ok();
    world.console.cli(&["answer", "j", "--allow", "--plugin", "other"]).fails(1, "no such job");
    world.console.cli(&["ungrant", "box", "agent.exec.fake"]).ok();
    world.console.cli(&["answer", "j", "--allow"]).fails(1, "not granted");
}

#[test]
fn each_follow_up_is_answered_once_or_refused() {
    let mut world = machine("jobs.max_running = 1");
    world.detach("ahead", "hold ahead");
    let job = start(&world, "j", "", "say one; pause first");
    await_job(&world, "j", |job| job["status"] == "queued");
    world.console.cli(&["send", "j", "do: say two"]).ok();
    world.agent.release("ahead");
    await_pause(&world, "first");
    world.agent.restart();
    for _ in 0..2 {
        world.console.cli(&["send", "j", "--id", "third", "do: say three"]).ok();
    }
    world.agent.release("first");
    assert_eq!(job.finish().ok().out(), "one\ntwo\nthree\n");
    world.console.cli(&["send", "j", "do: say four"]).fails(1, "continue it instead");

    let job = start(&world, "stopped", "", "say one; pause never");
    await_pause(&world, "never");
    world.console.cli(&["send", "stopped", "do: say two"]).ok();
    world.console.cli(&["cancel", "stopped"]).ok();
    job.finish().fails(130, "before its runtime was given a follow-up");
}

#[test]
fn an_interrupted_job_is_not_restarted_and_can_be_continued_in_its_session_and_folder() {
    let world = machine("");
    let job = start(
        &world,
        "a",
        WRITE,
        "echo kept > note; echo ran >> ~/runs; echo $PPID > ~/pid; hold never",
    );
    pid_in(world.agent.path("pid"));
    world.console.cli(&["continue", "a"]).fails(125, "has not ended");
    kill(pid_in(world.agent.path("pid")));
    job.finish().fails(125, "will not be run again");
    world.agent.await_no_job_processes();

    let next = world.console.spawn(&[
        "console",
        "continue",
        "a",
        "--id",
        "b",
        "--prompt",
        "do: say $(cat note); pause b",
    ]);
    await_pause(&world, "b");
    continue_job(&world, "a", "rival", "say no").fails(125, "job b is using that session");
    world.agent.release("b");
    assert_eq!(next.finish().ok().out(), "kept\n");
    let (first, second) = (world.job("a"), world.job("b"));
    assert_eq!(second["conversation"]["session"], first["conversation"]["session"]);
    assert_eq!(
        (&second["conversation"]["resumed"], &second["permission"]),
        (&json!(true), &json!("workspace_write"))
    );
    assert_eq!(read(world.agent.path("runs")), "ran\n");

    let kept = || std::fs::read_dir(world.agent.state().join("conversations")).unwrap().count();
    for (id, left) in [("a", 1), ("b", 0)] {
        wait_until("the job to go", || {
            world.call("jobs.delete", json!({ "id": id }))["ok"] == true
        });
        assert_eq!(kept(), left);
    }
}

#[test]
fn a_job_that_never_started_tells_of_its_follow_up_and_is_continued_only_with_a_prompt() {
    let world = machine("jobs.max_running = 1");
    world.detach("ahead", "hold ahead");
    let job = start(&world, "j", "", "say one");
    await_job(&world, "j", |job| job["status"] == "queued");
    world.console.cli(&["send", "j", "do: say two"]).ok();
    world.console.cli(&["cancel", "j"]).ok();
    job.finish().fails(130, "before its runtime was given a follow-up");
    world.console.cli(&["continue", "j"]).fails(125, "give that again with --prompt");
}

#[test]
fn the_reason_for_a_denial_reaches_a_runtime_that_has_no_place_for_it() {
    let world = machine("");
    let job = start(&world, "j", WRITE, "ask it");
    await_approval(&world, "j");
    world.console.cli(&["answer", "j", "--deny", "--text", "do: say because"]).ok();
    assert_eq!(job.finish().ok().out(), "no\nbecause\n");
}
