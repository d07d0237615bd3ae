//! The limits of the console's HTTP server, on a console whose memory is capped.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    thread,
};

use ac_protocol::{Frame, relay::Relayed};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use super::{ApiClient, Browser, assert_unharmed, capped_console, cli, fake_machine::FakeMachine};
use crate::{
    http::{SignInForm, use_link},
    support::{Console, WAIT_TIMEOUT, assert_has, wait_until},
};

const FORM: &str = "content-type: application/x-www-form-urlencoded";

/// A connection on which a test writes the bytes itself.
struct Raw(BufReader<TcpStream>);

impl Raw {
    fn open(console: &Console) -> Self {
        let stream = TcpStream::connect(console.socket_address()).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    /// `request` is a method and a path.
    fn begin(&mut self, request: &str, headers: &[&str]) -> io::Result<()> {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.write(format!("{request} HTTP/1.1\r\nhost: console\r\n{headers}\r\n"))
    }

    /// Reads a response's head. `None` if the connection is closed.
    fn status(&mut self) -> Option<u16> {
        let lines = (&mut self.0).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        head.first()?.split(' ').nth(1)?.parse().ok()
    }

    fn head(&mut self, path: &str, headers: &[&str]) -> Option<u16> {
        self.begin(&format!("HEAD {path}"), headers).ok().and_then(|()| self.status())
    }
}

fn allow_many_files() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
}

fn bearer(client: &ApiClient) -> String {
    format!("authorization: Bearer {}", client.token)
}

#[test]
fn a_body_or_head_that_is_too_long_is_refused_before_its_end() {
    let console = capped_console();
    let (owner, viewer) = (ApiClient::owner(&console), ApiClient::new(&console, "v --role viewer"));
    let browser = owner.sign_in();
    let cookie = format!("cookie: {}", browser.cookie);
    // No byte of these bodies is ever sent.
    for (who, path, length) in [
        (&owner, "tokens", 65 << 10),
        (&owner, "dispatches", 2 << 20),
        (&owner, "machines/box/requests", 73 << 20),
        (&viewer, "machines/box/requests", 65 << 10),
    ] {
        let mut raw = Raw::open(&console);
        let length = format!("content-length: {length}");
        raw.begin(&format!("POST /api/{path}"), &[&bearer(who), &length]).unwrap();
        assert_eq!(raw.status(), Some(413), "{path}");
    }
    // Nor is the last chunk of these.
    let chunk = format!("{:x}\r\n{}\r\n", 65 << 10, "a".repeat(65 << 10));
    for (path, status) in [
        ("api/tokens", 413),
        ("login", 413),
        ("panel", 413),
        ("oauth/device_authorization", 400),
        ("oauth/token", 400),
        ("oauth/revoke", 400),
    ] {
        let mut raw = Raw::open(&console);
        let headers = [&bearer(&owner), &cookie, FORM, "transfer-encoding: chunked"];
        raw.begin(&format!("POST /{path}"), &headers).unwrap();
        raw.write(&chunk).unwrap();
        assert_eq!(raw.status(), Some(status), "{path}");
    }
    let mut raw = Raw::open(&console);
    raw.write(format!("GET /link HTTP/1.1\r\nx: {}", "a".repeat(33 << 10))).unwrap();
    assert_eq!(raw.status(), Some(431));
    assert_unharmed(&console, 55);
}

#[test]
fn deep_json_is_refused_or_passed_on_unparsed() {
    let console = capped_console();
    let (owner, mut machine) = (ApiClient::owner(&console), FakeMachine::new(&console, "box"));
    let deep = "[".repeat(4000) + &"]".repeat(4000);
    let job = format!(r#"{{"verb": "jobs.start", "body": {{"command": {deep}}}}}"#);
    let plugin = ApiClient::new(&console, "p --role operator --plugin p");
    let refusal = plugin.send("POST", "machines/box/requests", &job);
    assert_eq!(refusal.status, 400);
    assert_has(refusal.text(), "invalid job");
    let verb = format!(r#"{{"verb": "repos.list", "body": {deep}}}"#);
    assert_eq!(owner.send("POST", "machines/box/requests", &verb).status, 200);
    assert_eq!(*machine.request("repos.list").body, *deep.as_bytes());
    assert_unharmed(&console, 55);
}

#[test]
fn long_bodies_take_turns_in_memory() {
    let console = capped_console();
    let (token, body) = (bearer(&ApiClient::owner(&console)), vec![b'x'; 32 << 20]);
    let post = || {
        let (mut raw, length) = (Raw::open(&console), format!("content-length: {}", body.len()));
        raw.begin("POST /api/machines/box/requests", &[&token, &length]).unwrap();
        raw.write(&body).unwrap();
        assert_eq!(raw.status(), Some(400));
    };
    thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(post))));
    assert_unharmed(&console, 155);
}

#[test]
fn the_relay_reads_a_long_body_only_if_the_machine_wants_it_and_it_fits() {
    let console = capped_console();
    let mut machine = FakeMachine::new(&console, "box");
    for (verdict, status) in [(401, 401), (100, 413)] {
        let (mut raw, request) =
            (Raw::open(&console), format!("POST /relay/{}/v1/x", machine.id()));
        raw.begin(&request, &["content-length: 1000000000"]).unwrap();
        raw.write(vec![b'x'; 65 << 10]).unwrap();
        let relay = machine.relay();
        assert!(relay.partial);
        machine.send(json!(Frame::Relayed(Relayed::new(relay.id, verdict, Default::default()))));
        assert_eq!(raw.status(), Some(status));
    }
    assert_unharmed(&console, 55);
}

#[test]
fn strangers_who_fill_their_share_are_closed_and_others_are_not() {
    allow_many_files();
    let console = capped_console();
    let (token, mut machine) =
        (bearer(&ApiClient::owner(&console)), FakeMachine::new(&console, "box"));
    let (mut known, mut stranger) = (Raw::open(&console), Raw::open(&console));
    assert_eq!(known.head("/api/machines", &[&token]), Some(200));
    assert_eq!(stranger.head("/api/machines", &[]), Some(401));
    let unfinished = format!("GET / HTTP/1.1\r\nx: {}", "a".repeat(30 << 10));
    let hold = |_| {
        let mut raw = Raw::open(&console);
        raw.write(&unfinished).map(|()| raw).unwrap()
    };
    let _crowd: Vec<_> = (0..1100).map(hold).collect();
    // Both are in use all along, so no timeout ends either.
    wait_until("the stranger to be closed", || {
        assert_eq!(known.head("/api/machines", &[&token]), Some(200));
        stranger.head("/api/machines", &[]).is_none()
    });
    assert_eq!(known.head("/api/machines", &[&token]), Some(200));
    machine.expect_nothing(&console);
    assert_unharmed(&console, 155);
}

#[test]
fn machines_that_dial_and_never_greet_lock_no_other_out() {
    allow_many_files();
    let console = capped_console();
    let mut machine = FakeMachine::new(&console, "box");
    let silent: Vec<_> = (0..38).map(|it| FakeMachine::new(&console, &format!("m{it}"))).collect();
    // These are more than the 256 whose greetings the console waits for at once.
    let dial = |it: &FakeMachine| [(); 7].map(|()| it.dial(&console).unwrap());
    let sockets: Vec<_> = silent.iter().flat_map(dial).collect();
    machine.connect(&console);
    // The last of them has not been sent away yet, so that is not what made room.
    let last = sockets.last().unwrap().get_ref();
    last.set_nonblocking(true).unwrap();
    assert_eq!(last.peek(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn one_tokens_connections_past_its_share_make_way_for_others() {
    allow_many_files();
    let console = capped_console();
    let (owner, _machine) = (ApiClient::owner(&console), FakeMachine::new(&console, "box"));
    cli(&console, "run box --id j --detach -- true").ok();
    let token = bearer(&ApiClient::new(&console, "v --role viewer"));
    let follow = |_| {
        let mut raw = Raw::open(&console);
        raw.begin("GET /api/jobs/j/log?follow=true", &[&token]).unwrap();
        assert_eq!(raw.status(), Some(200));
        raw
    };
    let mut followers: Vec<_> = (0..2048).map(follow).collect();
    assert_eq!(owner.get("machines").status, 200);
    assert_eq!(followers[1024].0.read(&mut [0]).unwrap(), 0, "it was not closed");
    assert_unharmed(&console, 155);
}

#[test]
fn signing_in_is_refused_from_another_site_and_past_its_rate_but_a_link_still_works() {
    let console = capped_console();
    let form = SignInForm::at(&format!("{}/login", console.url()));
    for (site, status) in [("cross-site", 403), ("same-site", 403), ("same-origin", 303)] {
        let reply = form.submit(&[("token", &console.token())], &[("sec-fetch-site", site)]);
        assert_eq!(reply.status, status, "{site}");
        assert_eq!(reply.headers.contains_key("set-cookie"), status == 303);
    }
    // Twice the allowance, in case the minute turns meanwhile.
    assert!((0..121).any(|_| form.submit(&[("token", "guess")], &[]).status == 429));
    let link = cli(&console, "login").ok().out();
    let browser = Browser::after(&console.url(), &use_link(&link));
    assert_eq!(browser.get("").status, 200);
}
