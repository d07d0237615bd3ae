//! The link, and the requests that it relays.

use std::collections::BTreeMap;

use ac_protocol::{
    Blob, Frame, Id,
    frame::{Credit, Part, Request},
    limits::{MAX_FRAME_BYTES, MAX_OPEN_REQUESTS, MAX_PIECE_BYTES},
    relay::Relay,
};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::{Capped, nested, zeros};
use crate::support::{Peer, Script, assert_has, read, wait_until};

#[track_caller]
fn assert_serves(peer: &mut Peer) {
    assert_eq!(peer.call(&peer.request("alive", "jobs.list", json!({})))["ok"], true);
}

/// A request that stays open, since its job never ends.
fn endless_wait(peer: &mut Peer) -> Request {
    peer.ask(&peer.job("endless", "hold never"));
    peer.request("wait", "jobs.wait", json!({ "id": "endless", "timeoutMs": 600_000 }))
}

fn send_pieces(peer: &mut Peer, id: &Id, mib: usize) {
    let piece = Blob::from(vec![b' '; MAX_PIECE_BYTES]);
    for _ in 0..(mib << 20) / piece.len() {
        peer.send(Frame::Part(Part::new(1, id.clone(), Id::console_plugin(), piece.clone())));
    }
}

#[test]
fn deep_wide_and_long_messages_cost_little_under_both_codecs() {
    let deep_json = format!(r#"{{"type":"ping","a":{}}}"#, nested(400_000));
    let deep_msgpack = [&b"\x82\xa4type\xa4ping\xa1a"[..], &[0x91; 800_000], b"\xc0"].concat();
    let huge_json = format!(r#"{{"type":"ping","a":"{}"#, "a".repeat(800_000));
    // An array that claims four billion entries.
    let huge_msgpack = b"\x82\xa4type\xa4ping\xa1a\xdd\xff\xff\xff\xff\xc0".to_vec();
    for (codec, messages) in [
        ("json", [deep_json, huge_json].map(String::into_bytes)),
        ("msgpack", [deep_msgpack, huge_msgpack]),
    ] {
        let (script, agent) = Script::start(&format!("link.codec = '{codec}'"));
        let (mut peer, capped) = (script.accept(), Capped::agent(&agent));
        messages.into_iter().for_each(|message| peer.send_bytes(message));
        (0..1000).for_each(|_| peer.send_bytes(b"\xc1".into()));
        for (value, saying) in [(nested(300_000), "64 deep"), (zeros(600_000), "131072 values")] {
            let mut request = peer.request("a", "jobs.list", json!({}));
            request.body = format!(r#"{{"unknown":{value}}}"#).into();
            let refusal = peer.call(&request);
            assert_eq!(refusal["code"], "too_large");
            assert_has(refusal["error"].to_string(), saying);
        }
        assert!(!peer.held.contains(&Frame::Pong), "a message past a limit was taken for a ping");
        assert!((1..100).contains(&agent.log().matches("ignoring a message").count()));

        // The agent may hang up before all of it is written.
        let _ = peer.socket.send(Message::binary(vec![b' '; MAX_FRAME_BYTES + 1]));
        peer.drain();
        assert_serves(&mut script.accept());
        capped.grew_at_most(48);
    }
}

#[test]
fn too_many_or_too_heavy_open_requests_end_the_connection_and_refuse_nothing() {
    let (script, agent) = Script::start("");
    let (mut peer, capped) = (script.accept(), Capped::agent(&agent));
    let is_answer = |frame: &Frame| matches!(frame, Frame::Answer(_));
    let wait = endless_wait(&mut peer);
    let most = MAX_OPEN_REQUESTS + peer.hello.offer.limits.max_waiting_calls;
    (0..=most).for_each(|_| peer.send(Frame::Request(wait.clone())));
    assert!(!peer.drain().iter().any(is_answer));

    // Each copy waits behind the first, with its body.
    let mut peer = script.accept();
    peer.send(Frame::Request(wait.clone()));
    for _ in 0..3 {
        send_pieces(&mut peer, &wait.id, 54);
        peer.send(Frame::Request(wait.clone()));
    }
    assert!(!peer.drain().iter().any(is_answer));
    assert_serves(&mut script.accept());
    assert_has(agent.log(), &format!("over {most} requests open"));
    assert_has(agent.log(), "over 160 MiB of requests open");
    capped.grew_at_most(260);
}

#[test]
fn a_console_that_sends_and_never_reads_is_dropped() {
    let (script, agent) = Script::start("link.heartbeat = '1h'");
    let (mut peer, capped) = (script.accept(), Capped::agent(&agent));
    // The replies to these fill the network's buffers.
    let ping = Message::Ping(vec![0; 125].into());
    (0..60_000).for_each(|_| peer.socket.write(ping.clone()).unwrap());
    assert!((0..5_000_000).any(|_| !peer.try_send(&Frame::Ping)));
    assert_serves(&mut script.accept());
    assert_has(agent.log(), "it sends but does not read");
    capped.grew_at_most(32);
}

#[test]
fn long_answers_that_find_no_room_are_made_again_and_all_arrive() {
    const COUNT: usize = 40;
    let (script, agent) =
        Script::start("policy.allow = ['agent.tools.filesystem']\npolicy.paths = ['~/work']");
    let (mut peer, capped) = (script.accept(), Capped::agent(&agent));
    peer.grant("r1", "console", &["agent.tools.filesystem"]);
    // Six times as long in JSON.
    let text = "\u{1}".repeat(90_000);
    let input = json!({ "path": agent.write("work/long", &text) });
    for number in 0..COUNT {
        let request = peer.request(&format!("r{number}"), "filesystem.read_file", input.clone());
        peer.send(Frame::Request(request));
    }
    let runs = || read(agent.state().join("audit/audit.jsonl")).matches("read_file").count();
    wait_until("each to have run", || runs() == COUNT);
    // Short answers still pass, and so do short relayed ones.
    assert_serves(&mut peer);
    let (id, path) = ("x".parse().unwrap(), "/mcp".into());
    peer.send(Frame::Relay(Relay::new(id, "DELETE".into(), path, [].into(), Blob::default())));
    peer.expect(|frame| matches!(frame, Frame::Relayed(_)).then_some(()));

    let (mut bodies, mut answered) = (BTreeMap::<Id, Vec<u8>>::new(), 0);
    while answered < COUNT {
        match peer.expect(|frame| Some(frame.clone())) {
            Frame::Part(part) => {
                bodies.entry(part.id).or_default().extend(&*part.data);
                peer.send(Frame::Credit(Credit::new(part.seq)));
            }
            Frame::Answer(answer) => {
                bodies.entry(answer.id).or_default().extend(&*answer.body);
                answered += 1;
            }
            _ => {}
        }
    }
    let first = bodies.values().next().unwrap();
    assert!(serde_json::from_slice::<Value>(first).unwrap()["text"] == text);
    assert!(bodies.len() == COUNT && bodies.values().all(|body| body == first));
    capped.grew_at_most(96);
}

#[test]
fn grants_past_their_limit_are_not_stored() {
    let (script, _agent) = Script::start("");
    let mut peer = script.accept();
    let names: Vec<_> = (0..8192).map(|number| format!("agent.c{number}")).collect();
    peer.grant("r2", "console", &names.iter().map(String::as_str).collect::<Vec<_>>());
    peer.grant(&"r".repeat(257), "console", &[]);
    assert_serves(&mut peer);
}

#[test]
fn a_flood_of_relayed_strangers_is_turned_away_and_holds_up_nobody_else() {
    let (script, agent) = Script::start("");
    let (mut peer, capped) = (script.accept(), Capped::agent(&agent));
    let issued = agent.add_token("chat", &[]);
    let mut statuses = |path: &str, count: usize| {
        for number in 0..count {
            let id = format!("x{number}").parse().unwrap();
            let relay = Relay::new(id, "DELETE".into(), path.into(), [].into(), Blob::default());
            peer.send(Frame::Relay(relay));
        }
        let status =
            |frame: &Frame| if let Frame::Relayed(it) = frame { Some(it.status) } else { None };
        (0..count).map(|_| peer.expect(status)).collect::<Vec<_>>()
    };
    assert_eq!(statuses("/mcp", 50), [401; 50]);
    wait_until("a refusal", || statuses("/mcp", 50).contains(&429));
    let with_token = statuses(&format!("/{}/mcp", issued["token"].as_str().unwrap()), 50);
    assert!(with_token.iter().all(|status| ![401, 429].contains(status)), "{with_token:?}");
    assert_eq!(agent.run(&["status"]).ok().json()["health"]["ok"], true);
    assert_serves(&mut peer);
    capped.grew_at_most(32);
}
