//! Nothing is lost.

use ac_protocol::{
    Frame,
    frame::{Credit, Reject},
    job::Status,
};
use serde_json::json;

use crate::support::{Script, World, assert_has, copy_tree, counted, pid_in, read, wait_until};

#[test]
fn a_result_reached_with_the_console_down_survives_an_agent_restart() {
    let mut world = World::new();
    let run = world.attach(&[], "seq 1 500; hold go; seq 501 50000; echo oops >&2; exit 7");
    run.await_out("500\n");
    world.console.kill();
    world.agent.release("go");
    world.agent.await_no_job_processes();
    world.agent.restart();
    world.console.start();
    assert_eq!(run.finish().fails(7, "oops\n").out(), counted(50000));
}

#[test]
fn a_job_keeps_its_process_through_a_killed_and_a_stopped_agent() {
    let mut world = World::new();
    let run = world.attach(&[], "echo $$; hold killed; echo $$; hold stopped; echo $$; hold back");
    run.await_out("\n");
    let pid = run.out();
    world.agent.kill();
    world.agent.release("killed");
    world.agent.start();
    run.await_out(&pid.repeat(2));
    let daemon = world.agent.process.take().unwrap();
    crate::support::signal(daemon.pid(), rustix::process::Signal::TERM);
    daemon.finish().fails(0, "1 running jobs go on");
    run.await_err("box is offline");
    world.agent.release("stopped");
    world.agent.start();
    world.agent.release("back");
    assert_eq!(run.finish().ok().out(), pid.repeat(3));
}

#[test]
fn the_console_keeps_what_it_acknowledged_through_kill_9() {
    // The agent keeps next to nothing that is acknowledged, so it could not send it again.
    let mut world = World::with("jobs.max_unacknowledged = '128 KiB'\njobs.keep_output = 0");
    let run = world.attach(&["--id", "j"], "seq 1 200000; hold go; seq 200001 300000");
    run.await_out("\n200000\n");
    assert!(world.agent.stored_output() < 600_000, "of 1.3 MB");
    world.console.kill();
    world.console.start();
    world.agent.release("go");
    assert!(run.finish().ok().out() == counted(300_000));
    world.agent.kill();
    world.console.kill();
    world.console.start();
    assert!(world.follow("j").ok().out() == counted(300_000));
}

#[test]
fn a_100_mib_spool_is_replayed_to_a_slow_reader_across_reconnections() {
    const SPOOL: u64 = 100 << 20;
    let world = World::new();
    let mut data = vec![0; SPOOL as usize];
    fastrand::Rng::with_seed(7).fill(&mut data);
    world.agent.write("data", &data);
    world.detach("j", "hold go; cat $HOME/data");
    world.await_status("j", "running");
    let relay = &world.console.relay;
    relay.point_at(None);
    relay.cut();
    world.agent.release("go");
    world.agent.await_no_job_processes();
    assert!(world.agent.stored_output() > SPOOL);

    // No connection lasts for the whole spool, so only a replay that resumes can finish.
    relay.throttle_uploads(Some(8 << 20));
    relay.point_at(Some(world.console.socket_address()));
    for cut in 1..=4 {
        wait_until("the replay to advance", || relay.uploaded() > cut * (4 << 20));
        assert_eq!(world.call("repos.list", json!({}))["ok"], true);
        relay.cut();
    }
    assert!(relay.uploaded() < SPOOL, "the verbs waited for the replay");
    relay.throttle_uploads(None);
    assert!(world.follow("j").ok().0.stdout == data);
    assert!(relay.uploaded() < SPOOL + (12 << 20), "the replay started over");
    wait_until("the spool to be cut to its tail", || world.agent.stored_output() < SPOOL / 2);
}

#[test]
fn yes_is_paused_while_the_console_reads_nothing_and_can_still_be_cancelled() {
    const CAP: u64 = 4 << 20;
    let (script, agent) = Script::start("jobs.max_unacknowledged = '4 MiB'");
    let mut peer = script.accept();
    peer.crediting = false;
    peer.ask(&peer.job("j", "echo $$ > $HOME/pid; exec yes"));
    let pid = pid_in(agent.path("pid"));
    wait_until("the cap", || agent.stored_output() > CAP);
    // A second job shows that time has passed, and that nothing else is held up.
    peer.ask(&peer.job("other", "sleep 0.3"));
    assert_eq!(peer.finish("other").1.status, Status::Done);
    assert!(crate::support::is_alive(pid));

    assert_eq!(peer.call(&peer.request("cancel", "jobs.cancel", json!({ "id": "j" })))["ok"], true);
    agent.await_no_job_processes();
    assert!(agent.stored_output() < CAP + (256 << 10));
    assert!(
        peer.held.iter().map(Frame::payload_len).sum::<usize>() <= 128 << 10,
        "it was sent past its credit"
    );
    peer.crediting = true;
    peer.send(Frame::Credit(Credit::new(u64::MAX)));
    let (output, job) = peer.finish("j");
    assert_eq!(job.status, Status::Cancelled);
    assert!(output.len() as u64 > CAP - (64 << 10) && output == "y\n".repeat(output.len() / 2));
}

#[test]
fn a_paused_job_still_times_out() {
    let (script, _agent) = Script::start("jobs.max_unacknowledged = '64 KiB'");
    let mut peer = script.accept();
    peer.ask(&peer.request("j", "jobs.start", json!({ "command": ["yes"], "timeoutMs": 300 })));
    assert_eq!(peer.stream("j").1.status, Status::TimedOut);
}

#[test]
fn a_job_whose_frame_is_rejected_still_ends_and_blocks_no_other() {
    let (script, agent) =
        Script::start("jobs.max_unacknowledged = '128 KiB'\njobs.keep_output = '256 KiB'");
    let mut peer = script.accept();
    peer.ask(&peer.job("rejected", "head -c 20000000 /dev/zero; exit 5"));
    peer.expect(|frame| matches!(frame, Frame::Events(_)).then_some(()));
    peer.send(Frame::Reject(Reject::new("rejected".parse().unwrap(), "for good")));
    peer.ask(&peer.job("other", "echo fine"));
    assert_eq!(peer.finish("other").0, "fine\n");
    assert_eq!(peer.stream("rejected").1.exit_code, Some(5));
    assert!(agent.stored_output() < 1 << 20);

    peer.ask(&peer.request("barrier", "jobs.list", json!({})));
    drop(peer);
    let mut peer = script.accept();
    peer.ask(&peer.request("barrier", "jobs.list", json!({})));
    assert!(!peer.held.iter().any(|frame| matches!(frame, Frame::Jobs(_))), "it is offered again");
}

#[test]
fn a_result_is_resent_until_it_is_acknowledged() {
    let (script, _agent) = Script::start("link.heartbeat = '300ms'");
    let mut peer = script.accept();
    peer.ask(&peer.job("j", "exit 3"));
    assert_eq!(peer.stream("j").1, peer.stream("j").1);
    drop(peer);
    let mut peer = script.accept();
    let listed = peer
        .expect(|frame| if let Frame::Jobs(list) = frame { Some(list.jobs.clone()) } else { None });
    assert_eq!(listed, ["j".parse().unwrap()]);
}

#[test]
fn a_console_restored_from_a_backup_gets_a_marked_gap_and_true_results() {
    let mut world =
        World::with("jobs.max_unacknowledged = '128 KiB'\njobs.keep_output = '256 KiB'");
    let run = world.attach(&["--id", "old"], "echo ran >> $HOME/runs; echo early; hold backup; seq 1 400000; hold restored; echo late; exit 6");
    run.await_out("early");
    world.detach("deleted", "echo ran >> $HOME/runs; hold backup; exit 8");
    world.await_status("deleted", "running");
    world.console.kill();
    copy_tree(&world.console.path("data"), &world.console.path("backup"));
    world.console.start();
    world.agent.release("backup");
    run.await_out("\n400000\n");
    drop(run);
    world.follow("deleted").code(8);
    wait_until("the deletion", || {
        world.call("jobs.delete", json!({ "id": "deleted" }))["ok"] == true
    });
    world.detach("newer", "echo unknown to the backup; hold restored");
    world.await_status("newer", "running");

    world.console.kill();
    std::fs::remove_dir_all(world.console.path("data")).unwrap();
    std::fs::rename(world.console.path("backup"), world.console.path("data")).unwrap();
    world.console.start();
    wait_until("the newer job to be told of", || {
        world.console.cli(&["job", "newer"]).out().contains("running")
    });
    world.agent.release("restored");
    let log = world.follow("old").fails(6, "gap in the output: this output has aged out").out();
    assert!(log.ends_with("\n400000\nlate\n") && log.len() < 1 << 20);
    assert_eq!(world.job("old")["gaps"], 1);
    world.follow("deleted").code(8);
    assert_eq!(world.follow("newer").ok().out(), "unknown to the backup\n");
    assert_eq!(read(world.agent.path("runs")), "ran\nran\n");
}

#[test]
fn a_job_for_an_offline_machine_says_that_it_waits_and_survives_a_console_restart() {
    let mut world = World::new();
    world.agent.kill();
    world.console.await_online(false);
    let run = world.attach(&["--id", "j"], "echo at last");
    run.await_err("waiting for box, which is offline, until 2");
    assert_eq!(world.job("j")["status"], "pending");
    world.console.kill();
    world.console.start();
    world.agent.start();
    assert_eq!(run.finish().ok().out(), "at last\n");
}

#[test]
fn a_job_that_waited_too_long_or_was_cancelled_meanwhile_is_never_sent() {
    let mut world = World::new();
    world.agent.kill();
    world.console.await_online(false);
    world.attach(&["--wait", "200ms"], "true").finish().fails(125, "nothing was done");
    let call = world
        .console
        .cli(&["call", "box", "repos.list", "--wait", "200ms"])
        .fails(1, "waiting for box");
    assert_eq!(call.json()["code"], "expired");
    world.detach("j", "true");
    assert_has(world.console.cli(&["cancel", "j"]).ok().out(), "has ended: cancelled");
    world.agent.start();
    assert_eq!(world.call("jobs.list", json!({}))["jobs"], json!([]));
}

#[test]
fn more_jobs_than_fit_in_a_page_are_reconciled() {
    let mut world = World::with("jobs.max_running = 1\njobs.max_queued = 300");
    world.detach("blocker", "hold go");
    for number in 0..280 {
        let request = json!({ "id": format!("j{number}"), "verb": "jobs.start", "body": { "command": ["echo", number.to_string()] } });
        assert_eq!(
            crate::http::api(
                &world.console,
                "POST",
                "machines/box/requests",
                &[],
                &request.to_string()
            )
            .status,
            200
        );
    }
    world.await_status("j279", "queued");
    world.agent.restart();
    world.agent.release("go");
    assert_eq!(world.follow("j279").ok().out(), "279\n");
    wait_until("every result", || {
        let jobs = world.console.cli(&["jobs", "--limit", "300", "--json"]).json();
        jobs.as_array().unwrap().iter().filter(|job| job["status"] == "done").count() == 281
    });
}
