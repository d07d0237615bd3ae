use serde_json::{Value, json};

use crate::{
    http::{api, send},
    support::{Console, World, assert_has, read},
};

fn world_with_log() -> World {
    let world = World::new();
    let run = world
        .attach(&["--id", "j"], r"printf 'one\377'; hold 1; printf two >&2; hold 2; printf three");
    crate::support::wait_until("the first write", || {
        world.console.cli(&["logs", "j"]).0.stdout == b"one\xff"
    });
    world.agent.release("1");
    run.await_err("two");
    world.agent.release("2");
    run.finish().ok();
    world
}

#[test]
fn a_log_is_raw_bytes_from_any_offset() {
    let world = world_with_log();
    let log =
        |query: &str| api(&world.console, "GET", &format!("jobs/j/log?{query}"), &[], "").body;
    let whole = b"one\xfftwothree";
    for offset in 0..=whole.len() {
        assert_eq!(log(&format!("offset={offset}")), whole[offset..]);
    }
    assert_eq!(log("offset=99&follow=true"), b"");
    assert_eq!(log("stream=stdout&offset=2"), b"e\xffthree");
    assert_eq!(log("stream=stderr"), b"two");
}

#[test]
fn server_sent_events_go_on_from_the_last_event_id() {
    let world = world_with_log();
    let reply = api(
        &world.console,
        "GET",
        "jobs/j/events",
        &[("accept", "text/event-stream"), ("last-event-id", "1")],
        "",
    );
    assert_eq!(reply.header("content-type"), "text/event-stream");
    let text = reply.text();
    let (events, job) = text.split_once("event: job\ndata: ").unwrap();
    // A cursor counts the time stamps between the events too, which vary.
    let cursors =
        Vec::from_iter(events.split("\"cursor\":").skip(1).flat_map(|it| it.split('}').next()));
    let [second, third] = cursors[..] else { panic!("{events}") };
    assert_eq!(
        events,
        format!(
            "id: 2\ndata: {{\"kind\":\"stderr\",\"data\":\"dHdv\",\"cursor\":{second}}}\n\nid: 3\ndata: {{\"kind\":\"stdout\",\"data\":\"dGhyZWU=\",\"cursor\":{third}}}\n\n"
        )
    );
    let rest = api(
        &world.console,
        "GET",
        &format!("jobs/j/events?cursor={second}"),
        &[("accept", "text/event-stream")],
        "",
    )
    .text();
    assert!(rest.contains("dGhyZWU=") && !rest.contains("dHdv"), "{rest}");
    assert_eq!(serde_json::from_str::<Value>(job).unwrap()["status"], "done");
}

#[test]
fn a_job_is_started_and_followed_over_plain_http() {
    let world = World::new();
    let request = json!({ "id": "j", "verb": "jobs.start", "body": { "command": ["sh", "-c", "echo a; sleep 0.2; echo b"] } });
    let reply = api(
        &world.console,
        "POST",
        "machines/box/requests?holdMs=25000",
        &[],
        &request.to_string(),
    )
    .json();
    assert_eq!((&reply["state"], &reply["answer"]["job"]["id"]), (&json!("answered"), &json!("j")));
    assert_eq!(api(&world.console, "GET", "jobs/j/log?follow=true", &[], "").body, b"a\nb\n");
}

#[test]
fn one_request_starts_a_job_and_follows_it_to_its_end() {
    let world = World::new();
    let send = |request: &Value| {
        let follow = [("x-follow-job", "events")];
        api(&world.console, "POST", "machines/box/requests", &follow, &request.to_string())
    };
    let start = json!({ "id": "j", "verb": "jobs.start", "body": { "command": ["echo", "made"] } });
    // The second is a repeat, as after a lost connection.
    for reply in [send(&start), send(&start)] {
        assert_eq!(reply.header("x-follow-job"), "j");
        let records = String::from_utf8_lossy(&reply.body);
        assert_eq!(records.matches("stdoutmade\n").count(), 1, "{records}");
        assert_has(records.rsplit("@job").next().unwrap(), r#""status":"done""#);
    }
    assert_eq!(send(&json!({ "id": "r", "verb": "repos.list" })).json()["id"], "r");
}

#[test]
fn jobs_are_listed_newest_first_in_pages() {
    let world = World::new();
    ["a", "b", "c"].into_iter().for_each(|id| world.detach(id, "true"));
    let ids = |query| {
        let jobs = api(&world.console, "GET", &format!("jobs?{query}"), &[], "").json();
        jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()).collect::<String>()
    };
    assert_eq!([ids("limit=2"), ids("machine=box&before=b")], ["cb", "a"]);
}

#[test]
fn every_api_route_needs_the_operators_token() {
    let world = World::new();
    let credential: Value =
        serde_json::from_str(&read(world.agent.state().join("credential.json"))).unwrap();
    let machines_token = format!("Bearer {}", credential["token"].as_str().unwrap());
    let reads = "machines machines/box machines/box/requests/r jobs jobs/j jobs/j/log jobs/j/events pairings/C";
    let writes = "machines/box/grants machines/box/revoke machines/box/requests jobs/j/cancel pairings/C/approve pairings/C/deny enrolments login-links";
    for (method, paths) in [("GET", reads), ("POST", writes)] {
        for path in paths.split(' ') {
            for headers in [&[][..], &[("authorization", &*machines_token)]] {
                let reply =
                    send(method, &format!("{}/api/{path}", world.console.url()), headers, "");
                assert_eq!(
                    (reply.status, &reply.json()["code"]),
                    (401, &json!("unauthorized")),
                    "{path}"
                );
            }
        }
    }
}

#[test]
fn bad_input_is_refused_in_json_with_its_cause() {
    let world = World::new();
    for (method, path, body, status, cause) in [
        ("POST", "machines/box/requests", "{", 400, "EOF"),
        ("POST", "machines/box/requests", r#"{"verb": "jobs.list", "bdoy": {}}"#, 400, "bdoy"),
        (
            "POST",
            "machines/box/requests",
            r#"{"verb": "jobs.list", "id": "../x"}"#,
            400,
            "an id has",
        ),
        (
            "POST",
            "machines/box/requests",
            r#"{"verb": "jobs.start", "body": {"command": "ls"}}"#,
            400,
            "invalid job",
        ),
        (
            "POST",
            "machines/nobody/requests",
            r#"{"verb": "jobs.list"}"#,
            404,
            "no machine is called nobody",
        ),
        (
            "POST",
            "machines/box/grants",
            r#"{"add": ["agent.*"]}"#,
            400,
            "full name of a capability",
        ),
        ("GET", "jobs?limit=5000", "", 400, "at most 1000"),
        ("GET", "jobs/none/log", "", 404, "no job none"),
        ("GET", "nothing", "", 404, "no such route"),
    ] {
        let reply = api(&world.console, method, path, &[], body);
        assert_eq!(reply.status, status, "{path} {body}");
        assert_has(reply.json()["error"].as_str().unwrap(), cause);
    }
}

#[test]
fn a_second_console_on_one_folder_names_the_first() {
    let console = Console::new(&[]);
    console
        .cli(&["serve", "--listen", "127.0.0.1:0"])
        .fails(1, &format!("(pid {})", console.address["pid"]));
    assert!(console.machines().is_empty());
}
