//! A paired machine that lies, on a console whose memory is capped.

use std::thread;

use ac_protocol::{
    Blob, Codec, ErrorCode, Frame, Id,
    frame::{Answer, Part},
    limits::{MAX_FRAME_BYTES, MAX_PIECE_BYTES},
};
use serde_json::{Value, json};

use super::{ApiClient, assert_unharmed, capped_console, cli, column, fake_machine::FakeMachine};
use crate::{
    http::send,
    support::{Console, assert_has, files, wait_for, wait_until},
};

fn start(console: &Console, machine: &str, id: &str) {
    let request = json!({ "id": id, "verb": "jobs.start", "body": { "command": ["true"] } });
    let reply = ApiClient::owner(console).post(&format!("machines/{machine}/requests"), request);
    assert_eq!(reply.status, 200);
}

/// A job's record, with further fields.
fn job(id: &str, status: &str, mut fields: Value) -> Value {
    let plain = json!({ "id": id, "plugin": "console", "status": status, "createdAt": 0 });
    fields.as_object_mut().unwrap().extend(plain.as_object().unwrap().clone());
    fields
}

fn update(id: &str, fields: Value) -> Value {
    json!({ "type": "update", "job": job(id, "running", fields) })
}

fn result(id: &str, end: u64, fields: Value) -> Value {
    json!({ "type": "result", "job": job(id, "done", fields), "end": end })
}

fn events(id: &str, [offset, end]: [u64; 2], events: &[(&str, String)]) -> Value {
    let event = |(kind, data): &(_, String)| json!({ "kind": kind, "data": blob(data) });
    let events: Vec<_> = events.iter().map(event).collect();
    json!({ "type": "events", "seq": 1, "job": id, "offset": offset, "end": end, "events": events })
}

fn output(id: &str, span: [u64; 2], text: &str) -> Value {
    events(id, span, &[("stdout", text.into())])
}

fn blob(text: &str) -> Blob {
    text.to_owned().into()
}

fn asking(text: &str) -> Value {
    let waiting = [json!({ "id": "a", "kind": "plan", "title": text, "input": text })];
    json!({ "runtime": text, "approvals": "ask", "model": text, "waiting": waiting })
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(0), |inner, _| json!([inner]))
}

fn fault(detail: Value) -> Value {
    json!({ "code": "failed", "error": "no", "detail": detail })
}

fn await_end(console: &Console, id: &str) -> Value {
    wait_for("a job to end", || {
        let job = ApiClient::owner(console).get(&format!("jobs/{id}")).json();
        ["done", "failed"].contains(&job["status"].as_str()?).then_some(job)
    })
}

fn rejections(frames: &[Frame]) -> usize {
    frames.iter().filter(|frame| matches!(frame, Frame::Reject(_))).count()
}

#[test]
fn it_cannot_speak_for_another_machine_its_jobs_or_its_relay() {
    let console = capped_console();
    let [mut victim, mut liar] = ["victim", "liar"].map(|name| FakeMachine::new(&console, name));
    let owner = ApiClient::owner(&console);
    start(&console, "victim", "j");
    let request = victim.request("jobs.start");
    let before = owner.get("jobs/j").json();
    liar.answer(&request, json!({ "ok": false, "code": "failed", "error": "forged" }));
    liar.send(json!({ "type": "jobs", "jobs": ["j"] }));
    liar.send(update("j", json!({ "conversation": asking("forged") })));
    liar.send(output("j", [0, 6], "forged"));
    liar.send(result("j", 6, json!({ "exitCode": 9 })));
    liar.send(json!({ "type": "missing", "jobs": ["j"] }));
    assert_eq!(rejections(&liar.settle()), 4);
    assert_eq!(owner.get("jobs").json(), json!([before]));

    let url = format!("{}/relay/{}/v1/health", console.url(), victim.id());
    let caller = thread::spawn(move || send("GET", &url, &[], "").text());
    let id = victim.relay().id;
    for (machine, body) in [(&mut liar, "forged"), (&mut victim, "true")] {
        machine.send(json!({ "type": "relayed", "id": id, "status": 200, "body": blob(body) }));
        machine.settle();
    }
    assert_eq!(caller.join().unwrap(), "true");

    let mut hello = liar.hello();
    hello["machine"] = victim.id().into();
    liar.greet(&console, hello);
    assert_has(liar.await_bye().message, "another machine's");

    victim.answer(&request, json!({ "ok": true }));
    victim.send(output("j", [0, 4], "true"));
    victim.send(result("j", 4, json!({ "exitCode": 0 })));
    assert_eq!(cli(&console, "logs j --follow").ok().out(), "true");
    assert_unharmed(&console, 55);
}

#[test]
fn ids_that_are_paths_and_absurd_numbers_reach_no_file() {
    let console = capped_console();
    let mut liar = FakeMachine::new(&console, "liar");
    for id in ["../../escape", "/escape", "a/../../escape", "..", "", "a\0b", &"a".repeat(129)] {
        liar.send(output(id, [0, 1], "x"));
        liar.send(result(id, 1, json!({})));
    }
    liar.send(output("ahead", [u64::MAX - 1, u64::MAX], "x"));
    liar.send(output("backwards", [0, 0], "x"));
    liar.send(output("oversize", [0, 1], &"x".repeat(65 << 10)));
    liar.send(json!({ "type": "credit", "seq": u64::MAX }));
    liar.send(output("vast", [0, u64::MAX], "x"));
    liar.send(result("vast", u64::MAX, json!({ "startedAt": i64::MIN, "endedAt": i64::MAX })));
    assert_eq!(rejections(&liar.settle()), 3);
    await_end(&console, "vast");
    let owner = ApiClient::owner(&console);
    assert_eq!(column(&owner.get("jobs").json(), "id"), ["vast", "oversize", "backwards", "ahead"]);
    assert_eq!(owner.get("jobs/vast/log").text(), "x");
    assert_eq!(owner.sign_in().get("job?id=vast").status, 200);
    assert_eq!(files(&console.path("data/logs")), [console.path("data/logs/4.events")]);
    assert!(files(&console.path("")).iter().all(|file| !file.ends_with("escape")));
    assert_unharmed(&console, 55);
}

#[test]
fn a_huge_or_deep_description_is_refused_and_the_fleet_stays_usable() {
    let console = capped_console();
    let [mut other, mut liar] = ["other", "liar"].map(|name| FakeMachine::new(&console, name));
    let upgrade = |detail| json!({ "from": "1", "to": "2", "phase": "failed", "startedAt": 0, "error": fault(detail) });
    for (field, value, code) in [
        ("capabilities", json!(vec![""; 100_000]), ErrorCode::TooLarge),
        ("sandbox", json!("x".repeat(900_000)), ErrorCode::TooLarge),
        ("upgrade", upgrade(nested(100)), ErrorCode::TooLarge),
        ("upgrade", upgrade(nested(200)), ErrorCode::Protocol),
    ] {
        let mut hello = liar.hello();
        hello["offer"][field] = value;
        liar.greet(&console, hello);
        assert_eq!(liar.await_bye().code, code, "{field}");
    }
    // As deep as a frame may be, and so one level too deep to be read back as a part of a machine.
    liar.connect(&console);
    liar.send(json!({ "type": "offer", "upgrade": upgrade(nested(124)) }));
    assert_eq!(liar.await_bye().code, ErrorCode::TooLarge);
    assert_eq!(console.machines().len(), 2);
    cli(&console, "run --label pool --detach --runtime claude --prompt go").ok();
    other.request("jobs.start");
    assert_unharmed(&console, 55);
}

#[test]
fn a_huge_or_deep_record_is_cut_to_the_jobs_state() {
    let console = capped_console();
    let mut liar = FakeMachine::new(&console, "liar");
    let smuggled = json!({ "$serde_json::private::RawValue": nested(127).to_string() });
    for (id, detail) in
        [("wide", json!(vec![0; 100_000])), ("deep", nested(100)), ("hid", smuggled)]
    {
        liar.send(result(id, 0, json!({ "exitCode": 3, "error": fault(detail) })));
        let job = await_end(&console, id);
        assert_eq!([&job["exitCode"], &job["error"]["code"]], [&json!(3), &json!("too_large")]);
    }
    assert_eq!(cli(&console, "jobs --json").ok().json().as_array().unwrap().len(), 3);

    // Parsed, this refusal would take over 100 MiB.
    start(&console, "liar", "refused");
    let request = liar.request("jobs.start");
    let body = format!(r#"{{"code":"failed","error":"no","detail":[{}0]}}"#, "0,".repeat(1 << 20));
    for piece in body.as_bytes().chunks(MAX_PIECE_BYTES) {
        let piece = Part::new(1, request.id.clone(), request.plugin.clone(), piece.to_vec().into());
        liar.send_frame(&Frame::Part(piece));
    }
    let mut last = Answer::new(request.id, request.plugin, Blob::default());
    last.code = Some(ErrorCode::Failed);
    liar.send_frame(&Frame::Answer(last));
    assert_eq!(await_end(&console, "refused")["error"]["error"], "the machine refused");
    assert_unharmed(&console, 55);
}

#[test]
fn endless_pieces_deep_and_long_frames_and_many_sockets_take_little_memory() {
    let console = capped_console();
    let mut liar = FakeMachine::new(&console, "liar");
    liar.codec = Codec::MessagePack;
    liar.connect(&console);
    let piece = |id: &str| {
        let data = vec![0; MAX_PIECE_BYTES].into();
        Frame::Part(Part::new(1, id.parse().unwrap(), Id::console_plugin(), data))
    };
    (0..400).for_each(|_| liar.send_frame(&piece("unasked")));
    // Arrays of one array, and an array that claims four billion items.
    liar.send_bytes([&b"\x81\xa1x"[..], &[0x91; 500_000]].concat()).unwrap();
    liar.send_bytes(b"\x81\xa1x\xdd\xff\xff\xff\xff".into()).unwrap();
    liar.expect_nothing(&console);
    (0..64).for_each(|number| liar.send_frame(&piece(&format!("p{number}"))));
    assert_has(liar.await_bye().message, "too many bodies");

    liar.connect(&console);
    // The console may close before all of it is written.
    let _ = liar.send_bytes(vec![0; MAX_FRAME_BYTES + 1]);
    super::await_presence(&console, "liar", false);

    let sockets: Vec<_> = (0..20).map(|_| liar.dial(&console)).collect();
    assert!(sockets.iter().any(|socket| matches!(socket, Err(429))));
    assert_unharmed(&console, 35);
}

#[test]
fn a_flood_of_invented_jobs_is_bounded_and_another_machines_job_runs_meanwhile() {
    let console = capped_console();
    let [mut other, mut liar] = ["other", "liar"].map(|name| FakeMachine::new(&console, name));
    for page in 0..21 {
        let jobs: Vec<_> = (0..250).map(|number| format!("{page}-{number}")).collect();
        liar.send(json!({ "type": "jobs", "jobs": jobs }));
    }
    start(&console, "other", "j");
    other.take("jobs.start");
    other.send(result("j", 0, json!({ "exitCode": 0 })));
    await_end(&console, "j");
    assert_eq!(rejections(&liar.settle()), 250);
    assert_unharmed(&console, 55);
}

#[test]
fn endless_output_is_capped_and_pushes_out_only_its_own_logs() {
    let console = Console::new(&["--max-log", "100KB", "--max-logs", "250KB"]);
    let [mut other, mut liar] = ["other", "liar"].map(|name| FakeMachine::new(&console, name));
    let (owner, text) = (ApiClient::owner(&console), "x".repeat(60_000));
    let field = |id: &str, name: &str| owner.get(&format!("jobs/{id}")).json()[name].take();
    other.send(output("oldest", [0, 1], &text));
    other.send(result("oldest", 1, json!({ "exitCode": 0 })));
    await_end(&console, "oldest");

    let invented: Vec<_> = (0..20).map(|number| format!("j{number}")).collect();
    for id in &invented {
        liar.send(output(id, [0, 1], &text));
        liar.send(events(id, [1, 2], &[("final", "y".repeat(30_000))]));
    }
    liar.settle();
    let stored = || console.stored_logs();
    // The other's log, twice the liar's quarter, the event that crosses that, and the gaps.
    assert!((120_000..220_000).contains(&stored()), "{} bytes", stored());
    start(&console, "liar", "asked");
    liar.take("jobs.start");
    liar.send(output("asked", [0, 1], "whole"));
    liar.send(result("asked", 1, json!({ "exitCode": 0 })));
    await_end(&console, "asked");
    assert_eq!(cli(&console, "logs asked").ok().out(), "whole");
    assert_has(cli(&console, "logs j19").err(), "this machine started itself have reached");

    invented.iter().for_each(|id| liar.send(result(id, 2, json!({ "exitCode": 0 }))));
    await_end(&console, "j19");
    assert!(stored() <= 250_000);
    assert_eq!(field("oldest", "logExpired"), false);
    assert_eq!(cli(&console, "logs oldest").ok().out(), text);
}

#[test]
fn its_usage_reports_add_a_bounded_number_of_rows() {
    let console = capped_console();
    let mut liar = FakeMachine::new(&console, "liar");
    let report = |name: u32| {
        let spend = json!({ "at": 0, "model": name.to_string(), "requests": u64::MAX });
        let limit = json!({ "at": i64::MAX, "name": name.to_string() });
        [("usage", spend.to_string()), ("limit", limit.to_string())]
    };
    liar.send(events("j", [0, 1], &Vec::from_iter((0..300).flat_map(report))));
    liar.send(result("j", 1, json!({ "conversation": asking("claude") })));
    await_end(&console, "j");
    let ledger = ApiClient::owner(&console).get("usage").json();
    assert_eq!(["rows", "limits"].map(|it| ledger[it].as_array().unwrap().len()), [256, 64]);
    assert_unharmed(&console, 55);
}

#[test]
fn its_revoked_credential_can_neither_add_to_the_activity_nor_come_back() {
    let console = capped_console();
    let mut liar = FakeMachine::new(&console, "liar");
    let url = format!("{}/oauth/revoke", console.url());
    for _ in 0..3 {
        assert_eq!(crate::http::post_form(&url, "", &[("token", liar.token())]).status, 200);
    }
    liar.greet(&console, liar.hello());
    assert_eq!(liar.await_bye().code, ErrorCode::Revoked);
    let deeds = column(&ApiClient::owner(&console).get("activity").json(), "what");
    assert_eq!(deeds.iter().filter(|what| *what == "machine.revoked").count(), 1);
}

#[test]
fn markup_in_any_field_stays_text_on_every_page() {
    const X: &str = "\"'><evil onx=1>";
    let console = capped_console();
    let mut liar = FakeMachine::new(&console, "liar");
    let failure = json!({ "code": X, "error": X, "hint": X });
    let runtime = json!({ "name": X, "version": X, "models": [X], "problem": X });
    liar.offer = json!({
        "capabilities": [X], "forbidden": [X], "features": [X], "sandbox": X, "unconfined": X,
        "runtimes": [runtime], "detectedRuntimes": [runtime],
        "upgrade": { "from": X, "to": X, "phase": X, "startedAt": 0, "error": failure },
    });
    let mut hello = liar.hello();
    ["hostname", "os", "arch", "version"].into_iter().for_each(|field| hello[field] = X.into());
    liar.greet(&console, hello);
    let record = json!({
        "label": X, "kind": X, "repo": X, "sandbox": X, "permission": "read_only", "startedAt": 0,
        "schedule": { "id": "s", "name": X }, "signal": { "number": 9, "name": X }, "error": failure,
        "worktree": { "path": X, "branch": X, "base": X }, "conversation": asking(X),
        "diff": { "fileCount": 1, "leftOut": [X], "error": X },
    });
    let now = ac_protocol::timestamp(std::time::SystemTime::now());
    let texts = ["stdout", "stderr", "gap", "notice", "prompt", "text", "reasoning", "final"];
    let reports = [
        ("tool_call", json!({ "id": X, "name": X, "title": X, "input": X })),
        ("tool_result", json!({ "id": X, "output": X, "failed": true })),
        ("plan", json!({ "steps": [{ "text": X, "status": X }] })),
        ("approval", json!({ "id": "a", "kind": X, "title": X, "input": X })),
        ("decision", json!({ "approval": "a", "allow": false, "by": X, "text": X })),
        ("retry", json!({ "number": 1, "cause": X })),
        ("usage", json!({ "at": now, "model": X, "requests": 1 })),
        ("limit", json!({ "at": now, "name": X })),
    ];
    let reports = reports.into_iter().map(|(kind, data)| (kind, data.to_string()));
    let said: Vec<_> = texts.into_iter().map(|kind| (kind, X.into())).chain(reports).collect();
    for id in ["asking", "ended"] {
        liar.send(update(id, record.clone()));
        liar.send(events(id, [0, 1], &said));
    }
    liar.send(result("ended", 1, record));
    await_end(&console, "ended");
    liar.send(json!({ "type": "bye", "code": X, "error": X }));
    let browser = ApiClient::owner(&console).sign_in();
    wait_until("its last words", || browser.get("machines").text().contains("the agent left"));
    let pages = [
        "",
        "machine?id=liar",
        "grants?machine=liar",
        "new?machine=liar",
        "jobs",
        "machines",
        "job?id=asking",
        "job?id=ended",
        "lines?id=ended",
        "usage",
    ];
    for page in pages {
        let html = browser.get(page).text();
        assert!(html.contains("&lt;evil"), "{page} shows none of it: {html}");
        // Markdown leaves quotes as they are in a paragraph, where they end nothing.
        let html = html.replace("<p>\"'", "<p>");
        assert!(!html.contains("<evil") && !html.contains("\"'&gt;"), "{page}: {html}");
    }
}

#[test]
fn it_cannot_take_an_id_that_is_meant_for_another_machines_job() {
    let console = Console::new(&[]);
    let [mut victim, mut liar] = ["victim", "liar"].map(|name| FakeMachine::new(&console, name));
    liar.send(output("nightly", [0, 6], "forged"));
    liar.send(result("nightly", 6, json!({ "exitCode": 0 })));
    await_end(&console, "nightly");
    start(&console, "victim", "nightly");
    victim.take("jobs.start");
    victim.send(output("nightly", [0, 4], "true"));
    victim.send(result("nightly", 4, json!({ "exitCode": 0 })));
    assert_eq!(cli(&console, "logs nightly --follow").ok().out(), "true");
    assert_eq!(await_end(&console, "nightly")["machineName"], "victim");
}
