//! `exec.gh` with the real gh, whose GitHub is a mock on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::symlink,
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use crate::support::{Legacy, Transport, assert_has};

const GH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/gh/bin/gh");
const TOKEN: &str = "the-owners-token";

/// A machine whose gh is logged in to the mock.
struct Machine {
    legacy: Legacy,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Machine {
    fn new() -> Self {
        assert!(std::fs::exists(GH).unwrap(), "{GH} is missing; use tests/external/run");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        thread::spawn(move || listener.incoming().for_each(|it| answer(it.unwrap(), &seen)));
        let legacy = Legacy::new(Transport::Socket, |agent| {
            symlink(GH, agent.path("bin/gh")).unwrap();
            for (name, value) in [
                // This is the one host that gh speaks plain HTTP to.
                ("GH_HOST", "github.localhost"),
                ("HTTP_PROXY", &proxy),
                ("GH_TOKEN", TOKEN),
                ("GH_TELEMETRY", "false"),
                ("CLICOLOR_FORCE", "1"),
            ] {
                agent.home.set(name, value);
            }
        });
        Self { legacy, requests }
    }

    fn through_agent(&self, args: &[&str]) -> Value {
        let ran = self.legacy.call("exec.gh", json!({ "args": args })).ok();
        json!([ran["code"], ran["stdout"], ran["stderr"]])
    }

    fn by_hand(&self, args: &[&str]) -> Value {
        let home = &self.legacy.world.agent.home;
        let ran = home.start(home.program(GH).args(args).env_remove("CLICOLOR_FORCE")).finish();
        json!([ran.0.status.code(), ran.out(), ran.err()])
    }
}

fn answer(stream: TcpStream, seen: &Mutex<Vec<String>>) {
    let (mut reader, mut request) = (BufReader::new(&stream), String::new());
    while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request).unwrap() > 0 {}
    let length = request.lines().find_map(|line| line.strip_prefix("Content-Length: "));
    let length = length.map_or(0, |it| it.parse().unwrap());
    reader.take(length).read_to_string(&mut request).unwrap();

    let pull = json!({ "id": "PR_7", "number": 7, "title": "Fix <é>", "url": "http://github.localhost/o/r/pull/7" });
    let (status, body) = if !request.contains(TOKEN) {
        (401, json!({ "message": "Bad credentials" }))
    } else if request.contains("addComment") {
        (
            200,
            json!({ "data": { "addComment": { "commentEdge": { "node": { "url": "the-comment" } } } } }),
        )
    } else if request.contains("pullRequests(") {
        (
            200,
            json!({ "data": { "repository": { "pullRequests": { "totalCount": 1, "nodes": [pull] } } } }),
        )
    } else if request.contains("pullRequest(") {
        (200, json!({ "data": { "repository": { "pullRequest": pull } } }))
    } else if request.contains("/repos/o/long ") {
        (200, json!(vec!["x".repeat(1000); 3000]))
    } else if request.contains("/repos/o/r ") {
        (
            200,
            json!({ "name": "r", "id": 12_345_678_901_u64, "topics": ["a", "b\n"], "owner": { "z": null, "a": 0.5 } }),
        )
    } else {
        (404, json!({ "message": "Not Found" }))
    };
    seen.lock().unwrap().push(request);
    let head = "Content-Type: application/json\r\nConnection: close";
    write!(&stream, "HTTP/1.1 {status} Mock\r\n{head}\r\n\r\n{body}").unwrap();
}

#[test]
fn the_agent_gives_what_gh_gives_by_hand_with_a_filter_or_without() {
    let machine = Machine::new();
    let same = |args: &[&str], code: i32| {
        let ran = machine.through_agent(args);
        assert_eq!((&ran, &ran[0]), (&machine.by_hand(args), &json!(code)), "{args:?}");
    };
    same(&["api", "repos/o/r", "--method", "GET"], 0);
    for filter in
        [".", ".name", ".id", ".topics[]", ".owner.z", "empty", "", "def f: .owner; f # why"]
    {
        same(&["api", "repos/o/r", "--jq", filter], 0);
    }
    same(&["api", "repos/o/long", "--jq=length"], 0);
    same(&["pr", "view", "7", "--repo", "o/r", "--json", "title,url"], 0);
    same(
        &[
            "pr",
            "view",
            "7",
            "--repo",
            "o/r",
            "--json",
            "title,url",
            "--jq",
            "[.title, .url] | @tsv",
        ],
        0,
    );
    same(&["pr", "list", "--repo", "o/r", "--json", "number,title", "--jq", "map(.title)"], 0);
    same(&["api", "repos/o/absent", "--jq", ".message"], 1);
    same(&["api", "repos/o/r", "--jq", ".name, error(\"stop\")"], 1);
    same(&["pr", "view", "7", "--repo", "o/r", "--jq", ".title"], 1);
    let unparsed = machine.through_agent(&["api", "repos/o/r", "--jq", ".name |"]);
    assert_eq!(unparsed[0], 1);
    assert_has(unparsed[2].as_str().unwrap(), "failed to parse jq expression");
}

#[test]
fn a_filter_sees_no_environment() {
    let machine = Machine::new();
    let by_hand = machine.by_hand(&["api", "repos/o/r", "--jq", "$ENV.GH_TOKEN"]);
    assert_eq!(by_hand[1], format!("{TOKEN}\n"), "gh itself gives the token away");
    for start in [&["api", "repos/o/r"][..], &["pr", "view", "7", "--repo=o/r", "--json=title"]] {
        for (filter, printed) in [
            ("$ENV.GH_TOKEN", "\n"),
            (r#""\(env.GH_TOKEN)""#, "null\n"),
            ("env | keys", "[]\n"),
            ("$ENV", "{}\n"),
        ] {
            let ran = machine.through_agent(&[start, &["--jq", filter]].concat());
            assert_eq!(ran, json!([0, printed, ""]), "{filter}");
        }
    }
}

#[test]
fn a_comment_arrives_whole() {
    let machine = Machine::new();
    let body = format!("--web `id` \"quoted\"\n\t{}", "é".repeat(30_000));
    let ran = machine.through_agent(&["pr", "comment", "7", "--repo", "o/r", "--body", &body]);
    assert_eq!(ran, json!([0, "the-comment\n", ""]));
    let requests = machine.requests.lock().unwrap();
    let comments: Vec<_> = requests.iter().filter(|it| it.contains("addComment")).collect();
    assert_eq!(comments.len(), 1);
    assert_has(comments[0], &json!(body).to_string());
}

#[test]
fn preflight_runs_gh_and_finds_that_it_is_not_logged_in() {
    let legacy = Legacy::new(Transport::Socket, |agent| {
        symlink(GH, agent.path("bin/gh")).unwrap();
        agent.home.set("GH_TELEMETRY", "false");
        agent.home.set("GH_NO_UPDATE_NOTIFIER", "1");
    });
    let row = legacy.call_as_console("preflight.run", json!({})).ok()["rows"][1].take();
    assert_eq!(row["status"], "unauthenticated");
    assert_has(row["version"].as_str().unwrap(), "gh version 2.");
    assert_has(row["detail"].as_str().unwrap(), "run gh auth login -- You are not logged in");
}
