//! What only the console's relay has: a port for each machine, and a link that can fail.

use serde_json::json;

use crate::support::{Answer, CAPABILITIES, Legacy, Pinned, Transport, wait_for};

#[test]
fn a_machines_own_port_pairs_and_serves_and_outlasts_a_console_restart() {
    let mut legacy = Legacy::unpaired(Transport::Relay, |_| {});
    let by_path = legacy.server.clone();
    let relay = |legacy: &Legacy, flags: &[&str]| {
        legacy.world.console.cli(&[&["relay", "box", "--json"], flags].concat())
    };
    legacy.server = Pinned::from(&relay(&legacy, &["--listen", "127.0.0.1:0"]).ok().json());
    assert_eq!(legacy.server.url, format!("https://{}", legacy.server.authority()));
    legacy.pair(&[]);
    legacy.push_grants(json!(1), &CAPABILITIES).ok();
    relay(&legacy, &["--listen", by_path.authority()]).fails(1, "cannot listen on");

    legacy.world.console.kill();
    legacy.world.console.start();
    legacy.world.console.await_online(true);
    legacy.call("repos.list", json!({})).ok();
    assert!(relay(&legacy, &["--close"]).ok().json()["url"].as_str().unwrap().contains("/relay/"));
    assert!(legacy.server.connect().is_err());
}

#[test]
fn a_machine_is_reached_by_its_id_alone_and_only_while_it_is_online() {
    let mut legacy = Legacy::new(Transport::Relay, |_| {});
    let by_name = Pinned {
        url: format!("https://{}/relay/box", legacy.server.authority()),
        ..legacy.server.clone()
    };
    Answer::from(by_name.send("GET /v1/health", &[], b"")).refused(503, "the machine is offline");
    legacy.world.agent.kill();
    legacy.world.console.await_online(false);
    legacy.call("repos.list", json!({})).refused(503, "the machine is offline");
}

#[test]
fn a_request_whose_answer_is_lost_is_not_sent_again() {
    let legacy = Legacy::new(Transport::Relay, |agent| {
        agent.write("repos/app/.git", "");
        agent.fake("claude", r#"echo ran >> "$HOME/runs""#);
    });
    let link = &legacy.world.console.relay;
    link.stall_uploads();
    std::thread::scope(|scope| {
        let call =
            scope.spawn(|| legacy.call("exec.claude", json!({ "repo": "app", "prompt": "go" })));
        wait_for("the job", || legacy.world.agent.path("runs").exists().then_some(()));
        link.cut();
        assert_eq!(
            call.join().unwrap().refused_saying(502, "may or may not")["code"],
            "outcome_unknown"
        );
    });
    let jobs = wait_for("the link", || {
        legacy.call("jobs.list", json!({})).body["jobs"].as_array().cloned()
    });
    assert_eq!(jobs.len(), 1);
}

#[test]
fn streams_are_bounded_and_one_whose_reader_has_left_frees_its_place() {
    let legacy = Legacy::new(Transport::Relay, |agent| {
        agent.write("repos/app/.git", "");
        agent.fake("claude", "hold never");
    });
    let started = legacy.call("exec.claude", json!({ "repo": "app", "prompt": "go" })).accepted();
    let request = format!("GET /v1/jobs/{}/events", started["jobId"].as_str().unwrap());
    for _ in 0..2 {
        let open = || {
            wait_for("room", || {
                Some(legacy.as_plugin(&request, &[], b"")).filter(|it| it.status == 200)
            })
        };
        let _streams: Vec<_> = (0..64).map(|_| open()).collect();
        legacy.call("jobs.list", json!({})).refused(429, "too many relayed requests are open");
        assert_eq!(legacy.world.sh("echo the link goes on").ok().out(), "the link goes on\n");
    }
}
