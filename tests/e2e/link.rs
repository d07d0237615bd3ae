//! Staying connected, and who holds a machine's identity.

use std::time::SystemTime;

use ac_protocol::{
    ErrorCode, Fault, Frame,
    frame::{Ack, Part, Welcome},
    job::Status,
};
use serde_json::{Value, json};

use crate::support::{
    Agent, Peer, Script, Verdict, World, assert_has, copy_tree, counted, read, wait_until,
};

#[test]
fn a_relay_that_stalls_without_closing_is_redialled_and_each_line_comes_once() {
    let world = World::with("link.heartbeat = '200ms'");
    let run =
        world.attach(&[], "seq 1 300; hold stalled; seq 301 700; hold redialled; seq 701 1000");
    run.await_out("300\n");
    world.console.relay.stall();
    world.agent.release("stalled");
    run.await_out("700\n");
    assert_has(world.agent.log(), "the console has been silent for 600ms");
    world.agent.release("redialled");
    assert_eq!(run.finish().ok().out(), counted(1000));
}

#[test]
fn status_shows_the_last_error_and_the_next_try_while_the_console_is_down() {
    let mut world = World::new();
    world.console.kill();
    let link = world.agent.await_link("waiting");
    assert!(link["lastError"].is_string() && link["nextTryAt"].is_i64(), "{link}");
    assert_eq!((&link["paired"], &link["connected"]), (&json!(true), &json!(false)));
    world.console.start();
    assert!(world.agent.await_link("connected")["lastError"].is_null());
}

#[test]
fn a_console_clock_that_is_20_minutes_off_is_named_and_changes_nothing() {
    for (minutes, direction) in [(20, "20 min ahead"), (-20, "20 min behind")] {
        let (script, agent) = Script::start("");
        let (mut peer, skew) = (script.accept_hello(), minutes * 60_000);
        peer.welcome(ac_protocol::timestamp(SystemTime::now()) + skew);
        assert_has(agent.await_link("connected")["advice"].as_str().unwrap(), direction);
        for (name, command, timeout, status) in [
            ("a", "true", 600_000, Status::Done),
            ("b", "cat /dev/zero >/dev/null", 100, Status::TimedOut),
        ] {
            let mut request = peer.request(
                name,
                "jobs.start",
                json!({ "command": ["sh", "-c", command], "timeoutMs": timeout }),
            );
            request.issued_at += skew;
            peer.ask(&request);
            assert_eq!(peer.finish(name).1.status, status);
        }
    }
}

#[test]
fn a_proxys_error_page_is_named_and_the_credential_is_kept() {
    let world = World::new();
    let credential = read(world.agent.state().join("credential.json"));
    for (status, advice) in [
        ("401 Unauthorized", "--header-file"),
        ("403 Forbidden", "--header-file"),
        ("502 Bad Gateway", "cannot reach it"),
    ] {
        world.console.relay.guard(move |_| Verdict::Answer(status.into()));
        world.console.relay.cut();
        let link = world
            .agent
            .await_link_error(&format!("something other than the console answered {status}"));
        assert_has(link["lastError"].as_str().unwrap(), advice);
    }
    world.console.relay.guard(|_| Verdict::Pass);
    world.sh("true").ok();
    assert_eq!(read(world.agent.state().join("credential.json")), credential);
}

#[test]
fn a_console_that_has_forgotten_the_credential_is_dialled_on() {
    let mut world = World::new();
    world.console.kill();
    std::fs::rename(world.console.path("data"), world.console.path("aside")).unwrap();
    world.console.start();
    world.agent.await_link_error("does not know this credential");
    world.console.kill();
    std::fs::remove_dir_all(world.console.path("data")).unwrap();
    std::fs::rename(world.console.path("aside"), world.console.path("data")).unwrap();
    world.console.start();
    world.sh("true").ok();
}

#[test]
fn a_restarted_agent_replaces_the_socket_that_the_console_still_holds() {
    // With this heartbeat the console would wait an hour for the old socket.
    let mut world = World::with("link.heartbeat = '1h'");
    world.console.relay.stall();
    world.agent.restart();
    world.agent.await_link("connected");
    assert_has(world.console.log(), "another connection has taken this machine's place");
    assert!(!world.agent.log().contains("not connected"), "{}", world.agent.log());
    world.sh("true").ok();
}

#[test]
fn a_copied_state_folder_reports_the_conflict_and_disturbs_nothing() {
    let world = World::with("jobs.max_running = 1");
    let running = world.attach(&[], "echo began; hold go; echo ended");
    running.await_out("began");
    world.detach("queued", &format!("echo once >> {}", world.agent.path("runs").display()));
    world.await_status("queued", "queued");

    let mut copy = Agent::new("");
    std::fs::create_dir_all(copy.state()).unwrap();
    copy_tree(&world.agent.state(), &copy.state());
    let (connected_at, dialled) =
        (world.agent.link()["connectedAt"].take(), world.console.relay.connections());
    copy.start();
    copy.await_link_error("another agent is connected as this machine");
    wait_until("the copy to be refused again", || world.console.relay.connections() > dialled + 3);
    assert_eq!(copy.run(&["jobs", "show", "queued", "--json"]).json()["status"], "interrupted");

    world.agent.release("go");
    assert_eq!(running.finish().ok().out(), "began\nended\n");
    world.follow("queued").ok();
    assert_eq!(read(world.agent.path("runs")), "once\n");
    assert_eq!(world.agent.link()["connectedAt"], connected_at);

    // As the conflict's message advises.
    assert_has(copy.enrol(&world.console, &world.console.url(), &[]).ok().out(), "as box-2");
    wait_until("both to be online", || {
        world.console.machines().iter().all(|machine| machine["online"] == true)
    });
}

#[test]
fn a_copy_takes_over_from_an_original_that_no_longer_answers() {
    let world = World::with("link.heartbeat = '1h'");
    let mut copy = Agent::new("");
    std::fs::create_dir_all(copy.state()).unwrap();
    copy_tree(&world.agent.state(), &copy.state());
    world.console.relay.stall();
    copy.start();
    copy.await_link("connected");
    assert_eq!(world.sh("echo $HOME/").ok().out().trim(), copy.path("").to_str().unwrap());
}

#[test]
fn a_renamed_state_folder_keeps_its_journal() {
    let (script, mut agent) = Script::start("");
    let journal = script.accept().hello.journal;
    agent.kill();
    std::fs::rename(agent.state(), agent.path("moved")).unwrap();
    agent.home.set("AC_AGENT_STATE_DIR", agent.path("moved"));
    agent.start();
    assert_eq!(script.accept().hello.journal, journal);
}

#[test]
fn no_work_runs_before_a_welcome_for_this_machine_and_version() {
    let (script, agent) = Script::start("");
    // So that the agent holds grants, and only the missing welcome stands in the way.
    let mut peer = script.accept();
    peer.ask(&peer.request("first", "jobs.list", json!({})));
    drop(peer);
    for welcome in [None, Some((1, "other")), Some((2, "m1"))] {
        let mut peer = script.accept_hello();
        let request = Frame::Request(peer.job("early", "touch $HOME/ran"));
        peer.send(welcome.map_or(request, |(version, machine)| {
            Frame::Welcome(Welcome::new(version, machine.parse().unwrap(), "box".into(), 0))
        }));
        assert_eq!(peer.drain(), []);
    }
    assert_eq!(agent.run(&["jobs", "--json"]).json(), json!([]));
}

#[test]
fn only_a_revocation_stops_the_dialling() {
    let (script, mut agent) = Script::start("");
    for code in [
        ErrorCode::UnsupportedVersion,
        ErrorCode::Unauthorized,
        ErrorCode::Other("novel".into()),
        ErrorCode::Revoked,
    ] {
        let mut peer = script.accept_hello();
        peer.send(Frame::Bye(Fault::new(code, "no")));
        peer.drain();
    }
    agent.await_link("revoked");
    agent.restart();
    assert_has(agent.await_link("revoked")["advice"].as_str().unwrap(), "pair again");
}

#[test]
fn frames_from_a_later_version_and_garbage_do_not_end_the_connection() {
    let (script, _agent) = Script::start("");
    let mut peer = script.accept();
    peer.send_bytes(b"\x81\xa4type\xa5novel".into());
    peer.send_bytes(b"\xc1 not a frame".into());
    assert_eq!(peer.call(&peer.request("a", "jobs.list", json!({ "novel": true })))["ok"], true);
}

#[test]
fn a_body_past_the_limit_is_refused_and_the_connection_goes_on() {
    let (script, _agent) = Script::start("");
    let mut peer = script.accept();
    let request = peer.request("huge", "jobs.list", json!({}));
    let piece = ac_protocol::Blob::from(vec![b' '; ac_protocol::limits::MAX_PIECE_BYTES]);
    for seq in 0..=ac_protocol::limits::MAX_BODY_BYTES / piece.len() {
        peer.send(Frame::Part(Part::new(
            seq as u64 + 1,
            request.id.clone(),
            request.plugin.clone(),
            piece.clone(),
        )));
    }
    assert_eq!(peer.call(&request)["code"], "too_large");
    assert_eq!(peer.call(&request)["ok"], true);
}

#[test]
fn a_long_request_and_a_long_answer_cross_in_pieces_under_both_codecs() {
    for codec in ["msgpack", "json"] {
        let world = World::with(&format!("link.codec = '{codec}'"));
        let input = json!({ "name": "none", "padding": "é".repeat(500_000) }).to_string();
        let answer = world
            .console
            .run_with_input(&["console", "call", "box", "repos.status", "-"], input.as_bytes());
        assert_eq!(answer.code(1).json()["error"], "no such repo");
        let names: Vec<_> = (0..600).map(|number| format!("{number:0100}")).collect();
        let root = vec!["d".repeat(200); 8].join("/");
        for name in &names {
            world.agent.write(&format!("{root}/{name}/.git"), "");
        }
        world.agent.configure(&format!("repos_root = '~/{root}'"));
        let listed = world.call("repos.list", json!({}));
        assert!(listed.to_string().len() > ac_protocol::limits::MAX_FRAME_BYTES);
        assert!(listed["repos"].as_array().unwrap().iter().map(|repo| &repo["name"]).eq(&names));
    }
}

#[test]
fn a_flood_shares_a_slow_link_with_other_jobs_verbs_and_its_own_cancel() {
    let world = World::with("jobs.max_unacknowledged = '32 MiB'");
    world.console.relay.throttle_uploads(Some(1 << 20));
    world.detach("flood", "yes");
    wait_until("a backlog", || world.agent.stored_output() > 32 << 20);
    let before = world.console.relay.uploaded();
    assert_eq!(world.sh("seq 1 1000").ok().out(), counted(1000));
    assert_eq!(world.call("repos.list", json!({}))["ok"], true);
    world.console.cli(&["cancel", "flood"]).ok();
    world.agent.await_no_job_processes();
    wait_until("word of its end", || world.job("flood")["ending"] == "cancelled");
    assert_eq!(world.job("flood")["status"], "running");
    assert!(world.console.relay.uploaded() - before < 16 << 20, "all of that waited for the flood");
    world.console.relay.throttle_uploads(None);
    wait_until("its result", || world.job("flood")["status"] == "cancelled");
    assert!(world.job("flood")["ending"].is_null());
}

#[test]
fn floods_take_turns() {
    let (script, agent) = Script::start("");
    let mut peer = script.accept();
    for name in ["a", "b", "c"] {
        peer.ask(&peer.job(name, "hold go; head -c 4000000 /dev/zero"));
    }
    drop(peer);
    agent.release("go");
    agent.await_no_job_processes();
    let mut peer = script.accept();
    peer.crediting = false;
    ["a", "b", "c"].into_iter().for_each(|name| peer.resume(name, 0));
    peer.ask(&peer.request("barrier", "jobs.list", json!({})));
    peer.send(Frame::Credit(ac_protocol::frame::Credit::new(u64::MAX)));
    (peer.crediting, peer.held) = (true, Default::default());
    let mut next_turn = || {
        peer.expect(
            |frame| if let Frame::Events(events) = frame { Some(events.job.clone()) } else { None },
        )
    };
    let turns: Vec<_> = (0..15).map(|_| next_turn()).collect();
    assert!(
        turns[3..].windows(3).all(|it| it[0] != it[1] && it[1] != it[2] && it[0] != it[2]),
        "{turns:?}"
    );
}

#[test]
fn a_change_of_policy_reaches_the_console_without_a_reconnection() {
    let world = World::new();
    let connected_at = world.agent.link()["connectedAt"].take();
    world.agent.configure("policy.deny = ['agent.git.pull']");
    assert_eq!(world.agent.link()["connectedAt"], connected_at);
    let offers = |capability: &str| {
        let offered = world.console.machines()[0]["offer"]["capabilities"].take();
        offered.as_array().unwrap().contains(&capability.into())
    };
    wait_until("the new offer", || !offers("agent.git.pull"));
    assert!(offers("agent.git.read") && offers("agent.exec.command"));
}

fn warning(peer: &mut Peer) -> String {
    peer.expect(
        |frame| if let Frame::Warning(it) = frame { Some(it.message.clone()) } else { None },
    )
}

#[test]
fn acknowledging_the_result_of_a_running_job_does_not_end_its_stream() {
    let (script, agent) = Script::start("");
    let mut peer = script.accept();
    peer.call(&peer.job("j", "hold go; echo late"));
    let mut early = Ack::new("j".parse().unwrap(), 0);
    early.result = true;
    peer.send(Frame::Ack(early));
    peer.call(&peer.request("after", "jobs.list", json!({})));
    agent.release("go");
    assert_eq!(peer.finish("j").0, "late\n");
    assert_has(warning(&mut peer), "has not ended");
}

#[test]
fn a_resume_at_no_events_end_is_told_so() {
    let (script, _agent) = Script::start("");
    let mut peer = script.accept();
    peer.call(&peer.job("j", "echo some output"));
    peer.stream("j");
    drop(peer);
    let mut peer = script.accept();
    peer.resume("j", 3);
    let said = peer.finish("j").0;
    assert_has(&said, "resumed at 3, which is not the end of an event");
    assert!(!said.contains("disk"), "{said}");
}

#[test]
fn a_malformed_request_is_answered_with_its_fault() {
    let (script, _agent) = Script::start("link.codec = 'json'");
    let mut peer = script.accept();
    let mut send = |frame: Value| peer.socket.send(frame.to_string().into()).unwrap();
    send(json!({ "type": "request", "id": "r", "plugin": "console", "body": "e30=" }));
    send(json!({ "type": "ack", "offset": 1 }));
    let answer =
        peer.expect(|frame| if let Frame::Answer(it) = frame { Some(it.clone()) } else { None });
    assert_eq!((answer.id.as_str(), answer.code), ("r", Some(ErrorCode::Invalid)));
    assert_has(String::from_utf8_lossy(&answer.body), "`verb`");
    assert_has(warning(&mut peer), "`job`");
}

#[test]
fn a_request_past_its_deadline_by_the_consoles_clock_starts_nothing() {
    let (script, agent) = Script::start("");
    let mut peer = script.accept_hello();
    let console_time = 1_000_000;
    peer.welcome(console_time);
    for (id, deadline, code) in [("late", -1, json!("expired")), ("timely", 600_000, Value::Null)] {
        let mut request = peer.job(id, &format!("echo {id} >> $HOME/ran"));
        request.deadline = Some(console_time + deadline);
        assert_eq!(peer.call(&request)["code"], code);
    }
    peer.finish("timely");
    assert_eq!(read(agent.path("ran")), "timely\n");
    let mut deletion = peer.request("delete", "jobs.delete", json!({ "id": "timely" }));
    deletion.deadline = Some(console_time - 1);
    assert_eq!(peer.call(&deletion)["code"], "outcome_unknown");
    assert_eq!(agent.run(&["jobs", "logs", "timely"]).ok().err(), "");
}
