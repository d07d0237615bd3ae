//! Generates `vectors/`, and checks that each vector means what it claims.

use std::collections::BTreeSet;

use ac_protocol::{
    Codec, CodecError, ErrorCode, Fault, Frame, Grants,
    channel::{self, ChannelClose, ChannelData, ChannelOpen},
    fetch::{FetchBlob, FetchSecret, Fetched},
    files::{BlobRef, Digest},
    frame::{
        Ack, Answer, AuditHead, Clock, Credit, Events, Hello, JobLimits, JobList, JobResult, Offer,
        Part, Position, Reject, Request, Resume, Runtime, Update, Welcome,
    },
    job::{self, Event, Job, Permission, Signal, Status},
    limits::MAX_ID_BYTES,
    relay::{Relay, RelayRef, Relayed},
};
use serde_json::{Value, json};

use crate::{assert_checked_in, id, schema};

const NOW: i64 = 1_767_225_600_000;

/// One message in both codecs.
struct Message {
    json: Vec<u8>,
    msgpack: Vec<u8>,
}

impl Message {
    fn of_frame(frame: &Frame) -> Self {
        let encode = |codec: Codec| codec.encode(frame).unwrap();
        Self { json: encode(Codec::Json), msgpack: encode(Codec::MessagePack) }
    }

    /// For what [`Frame`] cannot express.
    fn of_value(value: Value) -> Self {
        Self { json: value.to_string().into(), msgpack: rmp_serde::to_vec(&value).unwrap() }
    }

    fn cut_short(mut self) -> Self {
        self.json.pop();
        self.msgpack.pop();
        self
    }

    fn decoded(&self) -> [Result<Frame, CodecError>; 2] {
        [Codec::Json.decode(&self.json), Codec::MessagePack.decode(&self.msgpack)]
    }

    fn entry(&self, name: &str) -> Value {
        let json = str::from_utf8(&self.json).unwrap();
        json!({ "name": name, "json": json, "msgpack": hex::encode(&self.msgpack) })
    }
}

fn offer() -> Offer {
    let mut offer = Offer::default();
    offer.capabilities = vec!["agent.exec.command".into(), "agent.git.read".into()];
    offer.runtimes = vec![Runtime::new("claude".into())];
    offer.max_permission = Some(Permission::FullAccess);
    offer.limits = JobLimits::new(10, 128, 256 << 20);
    offer
}

fn hello() -> Frame {
    let mut hello = Hello::new("3.0.0".into(), id("m1"), id("j1"), 15_000, offer());
    (hello.hostname, hello.os, hello.arch) = ("büro".into(), "linux".into(), "x86_64".into());
    hello.grants_revision = Some("r1".into());
    Frame::Hello(hello.into())
}

fn request(requires: &[&str]) -> Frame {
    let body = r#"{"command":["make","test"]}"#.into();
    let mut request =
        Request::new(id("build-7"), id("console"), job::START, body, NOW, id("j1"), "r1".into());
    request.requires = requires.iter().map(ToString::to_string).collect();
    Frame::Request(request)
}

fn request_with_deadline() -> Frame {
    let mut frame = request(&[]);
    if let Frame::Request(request) = &mut frame {
        request.deadline = Some(NOW + 600_000);
    }
    frame
}

fn answer(replayed: bool) -> Frame {
    let mut answer = Answer::new(id("q1"), id("console"), r#"{"ok":true,"jobs":[]}"#.into());
    answer.replayed = replayed;
    Frame::Answer(answer)
}

fn refusal(fault: &Fault) -> Frame {
    Frame::Answer(Answer::refusal(id("q1"), id("console"), fault))
}

fn running_job() -> Job {
    let mut job = Job::new(id("build-7"), id("console"), Status::Running, NOW);
    (job.label, job.repo) = ("make test".into(), Some("site".into()));
    (job.permission, job.started_at) = (Some(Permission::FullAccess), Some(NOW + 5));
    job
}

fn result(status: Status, conclude: impl FnOnce(&mut Job)) -> Frame {
    let mut job = running_job();
    (job.status, job.ended_at) = (status, Some(NOW + 900));
    conclude(&mut job);
    Frame::Result(JobResult::new(job.into(), 4096))
}

fn events(offset: u64, end: u64, events: Vec<Event>) -> Frame {
    Frame::Events(Events::new(1, id("build-7"), offset, end, events))
}

fn ack(result: bool) -> Frame {
    let mut ack = Ack::new(id("build-7"), 4096);
    ack.result = result;
    Frame::Ack(ack)
}

fn relay(partial: bool) -> Frame {
    let headers = [("x-ac-plugin".to_owned(), "reports".to_owned())].into();
    let mut relay = Relay::new(id("x1"), "POST".into(), "/v1/open".into(), headers, "{}".into());
    relay.partial = partial;
    Frame::Relay(relay)
}

fn relayed(more: bool) -> Frame {
    let mut relayed = Relayed::new(id("x1"), 200, r#"{"ok":true}"#.into());
    relayed.headers.insert("content-type".into(), "application/json".into());
    relayed.more = more;
    Frame::Relayed(relayed)
}

fn frames() -> Vec<(&'static str, Frame)> {
    let grants = [(id("console"), ["agent.exec.command".to_owned()].into())].into();
    let stale = Fault::new(ErrorCode::StaleGrants, "grants out of date").with("revision", "r0");
    let output = vec![Event::stdout("ok\n"), Event::stderr(&b"\x00\xfb\xff\xfe"[..])];
    let opening = r#"{"target":{"type":"terminal","job":"build-7"}}"#;
    let killed = |job: &mut Job| job.signal = Some(Signal::new(9, "SIGKILL".into()));
    let lost = |job: &mut Job| job.error = Some(Fault::new(ErrorCode::Interrupted, "power cut"));
    vec![
        ("hello", hello()),
        ("welcome", Frame::Welcome(Welcome::new(1, id("m1"), "laptop".into(), NOW))),
        ("bye", Frame::Bye(Fault::new(ErrorCode::Revoked, "this credential is revoked"))),
        ("bye with a detail", Frame::Bye(Fault::new(ErrorCode::Busy, "full").with("seats", 3))),
        ("clock", Frame::Clock(Clock::new(NOW))),
        ("warning", Frame::Warning(Fault::new(ErrorCode::Protocol, "missing field `job`"))),
        ("ping", Frame::Ping),
        ("pong", Frame::Pong),
        ("offer", Frame::Offer(offer())),
        ("grants", Frame::Grants(Grants::new("r1".into(), grants))),
        ("request", request(&[])),
        ("request that requires a feature", request(&["signatures"])),
        ("request with a deadline", request_with_deadline()),
        ("answer", answer(false)),
        ("answer from a receipt", answer(true)),
        ("answer that refuses", refusal(&stale)),
        ("part", Frame::Part(Part::new(1, id("q1"), id("console"), r#"{"ok":tr"#.into()))),
        ("credit", Frame::Credit(Credit::new(1))),
        ("jobs", Frame::Jobs(JobList::new(vec![id("build-7"), id("build-8")]))),
        ("resume", Frame::Resume(Resume::new(vec![Position::new(id("build-7"), 4096)]))),
        ("missing", Frame::Missing(JobList::new(vec![id("build-6")]))),
        ("update", Frame::Update(Update::new(running_job().into()))),
        ("events", events(0, 37, output)),
        ("events with a gap past 32 bits", events(37, 1 << 40, vec![Event::gap("aged out")])),
        ("result", result(Status::Done, |job| job.exit_code = Some(0))),
        ("result of a killed job", result(Status::Failed, killed)),
        ("result of an interrupted job", result(Status::Interrupted, lost)),
        ("ack", ack(false)),
        ("ack of a result", ack(true)),
        ("reject", Frame::Reject(Reject::new(id("build-7"), "out of place"))),
        ("relay", relay(false)),
        ("relay of the start of a long body", relay(true)),
        ("relayed", relayed(false)),
        ("relayed with more to come", relayed(true)),
        (
            "channel_open",
            Frame::ChannelOpen(ChannelOpen::new(
                id("c1"),
                id("console"),
                opening.into(),
                "r1".into(),
                None,
            )),
        ),
        (
            "channel_data",
            Frame::ChannelData(ChannelData::new(
                id("c1"),
                channel::Message::Data("ls\r".into()).encode().to_vec().into(),
            )),
        ),
        ("channel_close", Frame::ChannelClose(ChannelClose::new(id("c1")))),
        ("audit", Frame::Audit(AuditHead::new(7, "9f".repeat(32)))),
        ("pull", Frame::Pull(RelayRef::new(id("x1")))),
        ("hangup", Frame::Hangup(RelayRef::new(id("x1")))),
        (
            "fetch of a blob",
            Frame::FetchBlob(FetchBlob::new(
                id("f1"),
                id("a"),
                BlobRef::new(Digest([0x9f; 32]), 9),
                4,
                5,
            )),
        ),
        (
            "fetch of a secret",
            Frame::FetchSecret(FetchSecret::new(id("f2"), id("a"), "TOKEN".into())),
        ),
        ("fetched", Frame::Fetched(Fetched::new(id("f1"), Ok("hello".to_owned().into())))),
        (
            "fetch refused",
            Frame::Fetched(Fetched::new(
                id("f2"),
                Err(Fault::new(ErrorCode::NotFound, "no such secret")),
            )),
        ),
    ]
}

/// Messages that this version does not write, and the frames that it reads them as.
fn decode_only() -> Vec<(&'static str, Message, Frame)> {
    let value = Message::of_value;
    let later_code = Fault::new(ErrorCode::Other("over_quota".into()), "try tomorrow");
    let later_kind = events(0, 16, vec![Event::new(id("tool.call"), "{}".into())]);
    vec![
        (
            "unknown field",
            value(json!({ "type": "ack", "job": "build-7", "offset": 4096, "new": [{ "a": 1 }] })),
            ack(false),
        ),
        ("unknown field in a bare frame", value(json!({ "type": "ping", "at": 1 })), Frame::Ping),
        ("unknown frame type", value(json!({ "type": "stdin", "job": "b" })), Frame::Unknown),
        (
            "unknown error code",
            value(json!({ "type": "bye", "code": "over_quota", "error": "try tomorrow" })),
            Frame::Bye(later_code),
        ),
        ("unknown event kind", Message::of_frame(&later_kind), later_kind),
        (
            "type last, and a default spelt out",
            value(json!({ "result": false, "offset": 4096, "job": "build-7", "type": "ack" })),
            ack(false),
        ),
    ]
}

fn invalid() -> Vec<(&'static str, Message)> {
    let value = Message::of_value;
    let ack_of = |job: &str, offset| value(json!({ "type": "ack", "job": job, "offset": offset }));
    let part_of =
        |data| value(json!({ "type": "part", "seq": 1, "id": "q", "plugin": "p", "data": data }));
    let paused = json!({ "id": "b", "plugin": "p", "status": "paused", "createdAt": NOW });
    vec![
        ("empty", Message { json: Vec::new(), msgpack: Vec::new() }),
        ("cut short", Message::of_frame(&Frame::Ping).cut_short()),
        ("not a map", value(json!("ping"))),
        ("no type", value(json!({ "seq": 1 }))),
        ("missing field", value(json!({ "type": "credit" }))),
        ("text for a number", ack_of("b", json!("1"))),
        ("negative offset", ack_of("b", json!(-1))),
        ("fractional offset", ack_of("b", json!(1.5))),
        ("empty id", ack_of("", json!(1))),
        ("id with a slash", ack_of("a/b", json!(1))),
        ("id that starts with a dot", ack_of("..", json!(1))),
        ("id that is too long", ack_of(&"a".repeat(MAX_ID_BYTES + 1), json!(1))),
        ("base64 with no padding", part_of(json!("aGk"))),
        ("bytes as an array", part_of(json!([104, 105]))),
        ("unknown status", value(json!({ "type": "update", "job": paused }))),
    ]
}

fn as_json(frame: &Frame) -> Value {
    serde_json::to_value(frame).unwrap()
}

#[test]
fn every_frame_type_has_a_vector() {
    let type_of = |(_, frame): &(_, Frame)| as_json(frame)["type"].as_str().unwrap().to_owned();
    assert_eq!(frames().iter().map(type_of).collect::<BTreeSet<_>>(), schema::frame_types());
}

#[test]
fn frames_round_trip_in_both_codecs() {
    let entries = frames().into_iter().map(|(name, frame)| {
        let message = Message::of_frame(&frame);
        assert_eq!(message.decoded(), [Ok(frame.clone()), Ok(frame)], "{name}");
        message.entry(name)
    });
    assert_checked_in("vectors/frames.json", &entries.collect());
}

#[test]
fn messages_from_a_later_version_are_read() {
    let entries = decode_only().into_iter().map(|(name, message, frame)| {
        assert_eq!(message.decoded(), [Ok(frame.clone()), Ok(frame.clone())], "{name}");
        let mut entry = message.entry(name);
        entry["readsAs"] = if frame == Frame::Unknown { Value::Null } else { as_json(&frame) };
        entry
    });
    assert_checked_in("vectors/decode-only.json", &entries.collect());
}

#[test]
fn invalid_messages_are_refused() {
    let entries = invalid().into_iter().map(|(name, message)| {
        for decoded in message.decoded() {
            assert!(matches!(decoded, Err(CodecError::Malformed(_))), "{name}: {decoded:?}");
        }
        message.entry(name)
    });
    assert_checked_in("vectors/invalid.json", &entries.collect());
}
