use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;
use serde_json::{Value, json};

use crate::support::{WAIT_TIMEOUT, World};

const KEY: &[u8] = b"sixteen or more bytes";

fn world(events: &str) -> (World, TcpListener) {
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, secret) =
        (format!("http://{}/hook?a=b", receiver.local_addr().unwrap()), STANDARD.encode(KEY));
    let hook =
        format!("webhooks = [{{ url = '{url}', secret = 'whsec_{secret}', events = {events} }}]");
    (World::with(&format!("{hook}\nmask.values = ['hunter2222']")), receiver)
}

/// Checks one delivery's signature and answers it. Gives its id and its body.
fn receive(receiver: &TcpListener, status: u16) -> (String, Value) {
    let mut reader = BufReader::new(receiver.accept().unwrap().0);
    reader.get_ref().set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let head: Vec<_> =
        (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], "POST /hook?a=b HTTP/1.1");
    let headers: HashMap<_, _> = head.iter().filter_map(|line| line.split_once(": ")).collect();
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    write!(reader.get_mut(), "HTTP/1.1 {status} So\r\ncontent-length: 0\r\n\r\n").unwrap();
    let signed =
        [format!("{}.{}.", headers["webhook-id"], headers["webhook-timestamp"]).as_bytes(), &body]
            .concat();
    let signature =
        STANDARD.decode(headers["webhook-signature"].strip_prefix("v1,").unwrap()).unwrap();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, KEY), &signed, &signature).unwrap();
    (headers["webhook-id"].into(), serde_json::from_slice(&body).unwrap())
}

#[test]
fn an_outcome_is_signed_masked_and_sent_again_under_its_id_and_a_slow_receiver_holds_no_job_up() {
    let (world, receiver) = world("['job.failed']");
    world.sh("true").ok();
    world.console.cli(&["run", "box", "--id", "j", "--", "false", "hunter2222"]).code(1);
    // Nothing has answered the delivery yet.
    world.sh("true").ok();
    let (id, body) = receive(&receiver, 500);
    assert_eq!(
        [&body["type"], &body["machine"], &body["data"]["label"]],
        ["job.failed", "box", "false ***"]
    );
    assert_eq!(receive(&receiver, 204), (id, body));
}

#[test]
fn an_outcome_has_a_line_for_slack_and_discord() {
    let (world, receiver) = world("['job.*']");
    world.console.cli(&["run", "box", "--id", "j", "--", "false"]).code(1);
    let body = receive(&receiver, 200).1;
    assert_eq!([&body["text"], &body["content"]], ["box: job j failed"; 2]);
}

#[test]
fn the_same_outcome_is_told_once() {
    let (world, receiver) = world("['verb.*']");
    (0..3).for_each(|_| drop(world.call("repos.list", json!({}))));
    assert_eq!(receive(&receiver, 200).1["type"], "verb.done");
    world.call("repos.status", json!({ "name": "none" }));
    assert_eq!(receive(&receiver, 200).1["data"]["error"]["code"], "not_found");
    world.call("no.such", json!({}));
    assert_eq!(receive(&receiver, 200).1["type"], "verb.refused");
}
