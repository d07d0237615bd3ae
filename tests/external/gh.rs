//! `exec.gh` and `jobs.publish` with the real gh, whose GitHub is a mock on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::symlink,
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use crate::{
    repositories::{self, branch, job, job_branches, pr},
    sandbox::owner,
    support::{Agent, Legacy, Transport, assert_has},
};

const GH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/gh/bin/gh");
const TOKEN: &str = "the-owners-token";

/// A machine whose gh is logged in to the mock.
struct Machine {
    legacy: Legacy,
    requests: Requests,
}

type Requests = Arc<Mutex<Vec<String>>>;

impl Machine {
    fn new() -> Self {
        let requests = Requests::default();
        let legacy = Legacy::new(Transport::Socket, |agent| log_in(agent, requests.clone()));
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

/// Starts the mock, and gives a machine a gh that is logged in to it.
fn log_in(agent: &mut Agent, seen: Requests) {
    repositories::install(agent, "gh");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(|it| answer(it.unwrap(), &seen)));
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
}

fn variables(request: &str) -> Value {
    let body = request.split_once("\r\n\r\n").unwrap().1;
    serde_json::from_str::<Value>(body).unwrap()["variables"].take()
}

/// The input of each pull request that has been created.
fn created(seen: &Mutex<Vec<String>>) -> Vec<Value> {
    let seen = seen.lock().unwrap();
    let creations = seen.iter().filter(|it| it.contains("createPullRequest"));
    creations.map(|it| variables(it)["input"].take()).collect()
}

/// Answers what `gh pr create` asks. A repository's id is its name.
fn answer_pr_create(request: &str, seen: &Mutex<Vec<String>>) -> Option<Value> {
    let url = "http://github.localhost/pull/8";
    if request.contains("query RepositoryInfo") {
        let asked = variables(request);
        let (owner, name) = (asked["owner"].as_str()?, asked["name"].as_str()?);
        let id = format!("{owner}/{name}");
        Some(
            json!({ "repository": { "id": id, "name": name, "owner": { "login": owner }, "defaultBranchRef": { "name": "main" } } }),
        )
    } else if request.contains("query PullRequestForBranch") {
        let node = |input: Value| {
            let head = input["headRefName"].as_str().unwrap();
            let (fork, branch) = head.split_once(':').unwrap_or(("", head));
            json!({
                "url": url, "state": "OPEN", "baseRefName": input["baseRefName"], "headRefName": branch,
                "isCrossRepository": !fork.is_empty(), "headRepositoryOwner": { "login": fork },
            })
        };
        let nodes: Vec<_> = created(seen).into_iter().map(node).collect();
        Some(json!({ "repository": { "pullRequests": { "nodes": nodes } } }))
    } else {
        let pull = json!({ "createPullRequest": { "pullRequest": { "id": "PR_8", "url": url } } });
        request.contains("createPullRequest").then_some(pull)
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
    } else if let Some(data) = answer_pr_create(&request, seen) {
        (200, json!({ "data": data }))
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

#[test]
fn a_pull_request_opens_through_an_ssh_alias_in_the_repository_that_gh_would_choose() {
    let requests = Requests::default();
    let remotes = "mkdir me team; git clone -q --bare origin.git team/app.git; git clone -q --bare origin.git team/other.git
        mv origin.git me/app.git; git -C repos/app remote set-url origin git@github-work:me/app.git";
    let world = repositories::machine_with("", &[remotes], |agent| {
        log_in(agent, requests.clone());
        repositories::serve_home_over_ssh(agent, "Host github-*\nHostName github.localhost\n");
    });
    for (id, change, repository, fork) in [
        ("alias", "status", "me/app", ""),
        ("fork", "remote add upstream git@github-other:team/app.git", "team/app", "me:"),
        (
            "unread",
            "remote set-url upstream git@github-other:team/closed.git",
            "team/closed",
            "me:",
        ),
        ("own", "config remote.origin.gh-resolved base", "me/app", ""),
        ("named", "config remote.origin.gh-resolved team/other", "team/other", "me:"),
    ] {
        owner(&world.agent, &format!("git -C repos/app {change}"));
        job(&world, id, "touch new").ok();
        let count = created(&requests).len();
        assert_eq!(pr(&world, id).ok().out(), "http://github.localhost/pull/8\n");
        pr(&world, id).fails(0, "had a pull request already");
        let [input] = &created(&requests)[count..] else { panic!("{id} did not open one") };
        let opened = ["repositoryId", "headRefName", "baseRefName"].map(|it| &input[it]);
        assert_eq!(opened, [repository, &format!("{fork}{}", branch(&world, id)), "main"]);
    }
    assert_eq!(job_branches(&world, "me/app.git").lines().count(), 5);
    assert_eq!(job_branches(&world, "team/app.git"), "");

    owner(&world.agent, "git -C repos/app switch -qc never-pushed");
    job(&world, "local", "touch new").ok();
    pr(&world, "local").fails(0, "has no branch never-pushed, so the base is main");
    assert_eq!(created(&requests).last().unwrap()["baseRefName"], "main");
}
