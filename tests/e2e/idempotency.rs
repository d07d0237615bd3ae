//! Nothing runs twice.

use ac_protocol::{Frame, job::Status};
use serde_json::json;

use crate::support::{Origin, Script, World, read, wait_for, wait_until};

const APPEND: &str = "echo ran >> $HOME/runs; hold go; exit 7";

#[test]
fn a_resent_id_runs_once_and_gives_the_stored_result_and_another_body_is_a_conflict() {
    let (script, mut agent) = Script::start("");
    let mut peer = script.accept();
    let request = peer.job("j", APPEND);
    // The second copy is on its way before the first is answered.
    peer.send(Frame::Request(request.clone()));
    let first = peer.ask(&request);
    let second =
        peer.expect(
            |frame| if let Frame::Answer(answer) = frame { Some(answer.clone()) } else { None },
        );
    assert!(first.replayed != second.replayed && first.code.or(second.code).is_none());
    wait_until("the job to run", || agent.path("runs").exists());
    assert!(peer.ask(&request).replayed);

    agent.release("go");
    peer.finish("j");
    assert_eq!(peer.call(&request)["job"]["exitCode"], 7);
    agent.restart();
    let mut peer = script.accept();
    assert_eq!(peer.call(&request)["job"]["exitCode"], 7);
    assert_eq!(peer.call(&peer.job("j", "echo other >> $HOME/runs"))["code"], "conflict");
    assert_eq!(peer.call(&peer.request("j", "jobs.list", json!({})))["code"], "conflict");
    assert_eq!(read(agent.path("runs")), "ran\n");
}

#[test]
fn a_resend_never_runs_after_deletion_ageing_out_or_a_wiped_state_folder() {
    let (script, mut agent) = Script::start("");
    let mut peer = script.accept();
    let request = peer.job("j", APPEND);
    agent.release("go");
    peer.ask(&request);
    peer.finish("j");
    assert_eq!(peer.call(&peer.request("delete", "jobs.delete", json!({ "id": "j" })))["ok"], true);
    assert!(agent.segment_files().is_empty());
    assert_eq!(peer.call(&request)["job"]["exitCode"], 7);

    agent.configure("retention.receipt_age = '0s'");
    let refusal = wait_for("the receipt to age out", || {
        Some(peer.call(&request)).filter(|answer| answer["ok"] == false)
    });
    assert_eq!(refusal["code"], "outcome_unknown");
    assert_eq!(peer.call(&peer.job("newer", "true"))["ok"], true);

    agent.kill();
    agent.await_no_job_processes();
    std::fs::remove_dir_all(agent.state()).unwrap();
    script.pair(&agent);
    agent.start();
    assert_eq!(script.accept().call(&request)["code"], "outcome_unknown");
    assert_eq!(read(agent.path("runs")), "ran\n");
}

#[test]
fn the_console_reports_unknown_outcomes_after_the_machine_lost_its_journal() {
    let mut world = World::with("link.heartbeat = '1h'");
    world.detach("known", "hold go");
    world.await_status("known", "running");
    world.console.relay.stall_uploads();
    world.detach("unanswered", "echo ran >> $HOME/runs");
    wait_until("the job to run", || world.agent.path("runs").exists());
    world.agent.kill();
    world.agent.release("go");
    world.agent.await_no_job_processes();
    std::fs::remove_dir_all(world.agent.state()).unwrap();

    let token = world.console.cli(&["enrol", "--replace", "box"]).ok().0.stdout;
    world
        .agent
        .run_with_input(&["pair", "--console", &world.console.url(), "--token-stdin"], &token)
        .ok();
    world.agent.start();
    for id in ["known", "unanswered"] {
        assert_eq!(world.await_status(id, "interrupted")["error"]["code"], "outcome_unknown");
    }
    assert_eq!(read(world.agent.path("runs")), "ran\n");
}

#[test]
fn a_cancel_that_overtakes_its_job_keeps_it_from_ever_starting() {
    let (script, mut agent) = Script::start("");
    let mut peer = script.accept();
    let request = peer.job("j", APPEND);
    assert_eq!(
        peer.call(&peer.request("cancel", "jobs.cancel", json!({ "id": "j" })))["job"]["status"],
        "cancelled"
    );
    agent.restart();
    let mut peer = script.accept();
    assert_eq!(peer.call(&request)["job"]["status"], "cancelled");
    assert_eq!(peer.finish("j").1.status, Status::Cancelled);
    assert!(!agent.path("runs").exists());
}

#[test]
fn a_job_cancelled_while_its_request_is_lost_on_the_way_never_starts() {
    let world = World::with("link.heartbeat = '1h'");
    world.console.relay.stall();
    world.detach("j", APPEND);
    world.console.cli(&["cancel", "j"]).ok();
    assert_eq!(world.job("j")["status"], "pending", "once sent, only the machine can say");
    world.console.relay.cut();
    world.follow("j").code(130);
    assert!(!world.agent.path("runs").exists());
}

#[test]
fn a_resent_pull_repeats_its_answer_without_pulling() {
    let (script, agent) = Script::start("");
    let (mut peer, origin) = (script.accept(), Origin::new(&agent));
    let (clone, request) =
        (origin.clone_as("app"), peer.request("p", "repos.pull", json!({ "name": "app" })));
    let pulled = origin.commit();
    let first = peer.ask(&request);
    origin.commit();
    // The receipt is looked up before the grants are.
    peer.grant("r2", "console", &[]);
    let second = peer.ask(&request);
    assert!(second.replayed && second.body == first.body);
    assert_eq!(origin.git(&clone, "rev-parse HEAD"), pulled);
}

#[test]
fn the_same_console_command_finds_the_first_job_and_a_different_one_is_a_conflict() {
    let world = World::new();
    for _ in 0..2 {
        assert_eq!(
            world
                .attach(&["--id", "j"], "echo ran | tee -a $HOME/runs; exit 3")
                .finish()
                .code(3)
                .out(),
            "ran\n"
        );
    }
    world.attach(&["--id", "j"], "true").finish().fails(125, "was used for another request");
    assert_eq!(read(world.agent.path("runs")), "ran\n");
}
