use serde_json::json;

use super::{
    await_job, await_pause, cli, continue_job, kinds, machine, machine_with_claude, run, start,
};
use crate::support::{pid_in, read};

#[test]
fn a_silent_model_fails_the_job_after_its_retries_which_go_to_the_back() {
    let world =
        machine("jobs.max_running = 1\njobs.first_output_timeout = '1s'\njobs.start_gap = '0s'");
    // Until the gate opens it cannot be ready, so the other job is in the queue before any retry.
    world.agent.fake("fake", &format!("echo $$ > ~/pid; hold gate\n{}", crate::support::ACP_AGENT));
    let job = start(&world, "j", "--retries 2", "echo attempt >> ~/order; read -r line; exit");
    pid_in(world.agent.path("pid"));
    world.detach("other", "echo other >> ~/order");
    world.await_status("other", "queued");
    world.agent.release("gate");
    job.finish().fails(1, "said nothing within 1s");
    assert_eq!(read(world.agent.path("order")), "attempt\nother\nattempt\nattempt\n");
    assert_eq!(kinds(&world, "j"), "ready prompt retry ready prompt retry ready prompt");
    assert_eq!(world.job("j")["error"]["code"], "no_output");
    world.agent.configure(super::USUAL);
    assert_eq!(continue_job(&world, "j", "next", "say awake").ok().out(), "awake\n");
}

#[test]
fn a_runtime_that_never_gets_ready_is_not_retried_and_holds_its_start_slot_meanwhile() {
    let world = machine("jobs.startup_timeout = '1s'\njobs.max_starting = 1");
    world.agent.fake("fake", "echo start >> ~/order; cat > /dev/null; echo end >> ~/order");
    let jobs = ["a", "b"].map(|id| start(&world, id, "--retries 2", "say never"));
    for job in jobs {
        job.finish().fails(1, "was not ready within 1s");
    }
    assert_eq!(read(world.agent.path("order")).matches("start").count(), 2);
    let mut jobs = ["a", "b"].map(|id| world.job(id));
    jobs.sort_by_key(|job| job["createdAt"].as_i64());
    assert_eq!(jobs[0]["error"]["code"], "startup_timeout");
    assert!(
        jobs[1]["startedAt"].as_i64().unwrap() - jobs[0]["startedAt"].as_i64().unwrap() >= 1000
    );
}

#[test]
fn one_plugin_cannot_take_the_whole_machine() {
    let world = machine("jobs.max_per_plugin = 1");
    world.console.cli(&["grant", "box", "agent.exec.command", "--plugin", "other"]).ok();
    world.detach("first", "hold first");
    world.detach("second", "true");
    world.attach(&["--plugin", "other"], "true").finish().ok();
    assert_eq!(world.job("second")["status"], "queued");
    world.agent.release("first");
    world.follow("second").ok();
}

#[test]
fn a_budget_ends_a_job_that_can_be_continued() {
    let world = machine_with_claude("");
    run(&world, "tools", "--max-tool-calls 1", "tool a; tool b; read -r line; exit")
        .fails(1, "budget of 1 tool calls");
    assert_eq!(world.job("tools")["error"]["code"], "over_budget");
    assert_eq!(continue_job(&world, "tools", "more", "tool c; say done").ok().out(), "done\n");

    continue_job(&world, "tools", "again", "tool a; tool b; read -r line; exit")
        .fails(1, "budget of 1 tool calls");
    run(&world, "acp", "--max-tokens 50", "say no").fails(125, "cannot be held to a budget");

    for words in [
        "run box --runtime claude --id tokens --max-tokens 50",
        "continue tokens --max-tool-calls 9999",
    ] {
        cli(&world, words, "spend 51; spend 1").fails(1, "budget of 50 tokens");
    }
    let spec = json!({ "command": ["true"], "budget": { "tokens": 1 } });
    assert_eq!(world.call("jobs.start", spec)["code"], "invalid");
}

#[test]
fn two_writing_jobs_never_share_a_checkout() {
    let world = machine("");
    let first = start(
        &world,
        "first",
        "--repo app --permission workspace_write",
        "say here; pause first; touch one",
    );
    await_pause(&world, "first");
    let second = world.attach(&["--id", "second", "--repo", "app"], "ls one");
    await_job(&world, "second", |job| job["blockedBy"] == "first");
    second.await_err("writes in the same checkout");
    run(&world, "reader", "--repo app", "say read").ok();
    world.attach(&["--repo", "app", "--worktree"], "true").finish().ok();
    world.agent.release("first");
    assert_eq!(second.finish().ok().out(), "one\n");
    first.finish().ok();
}
