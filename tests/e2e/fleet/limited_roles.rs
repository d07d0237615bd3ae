//! Roles that hold only on some machines.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Value, json};

use super::{
    ApiClient, Browser, cli, column, join, pair,
    roles::{PAGES, ROUTES},
};
use crate::{
    http::Reply,
    support::{ACP_AGENT, Agent, Console, assert_has, wait_until},
};

/// Every name and text that belongs to the other machine has this in it.
const HIDDEN: &str = "covert";
/// In its place, this gives the name of something that does not exist.
const ABSENT: &str = "covers";

/// A machine with the label `covert`, and one of each kind of thing that belongs to a machine.
fn add_hidden_machine(console: &Console) -> Agent {
    let mut agent = Agent::new(
        "machine = 'covert'\nruntimes.fake.command = ['fake']\njobs.login_environment = false",
    );
    agent.fake("fake", ACP_AGENT);
    agent.home.set("PATH", format!("{}:/usr/bin:/bin", agent.path("bin").display()));
    pair(console, &agent, &cli(console, "enrol --label covert").ok().out()).ok();
    agent.start();
    agent.await_link("connected");
    console.set_secret("covert", "covert-value", &["--label", "covert"]).ok();
    console.set_secret("covert_for_any", "covert-value", &[]).ok();
    let run =
        |flags: &str, last: &str| console.cli(&Vec::from_iter(flags.split(' ').chain([last]))).ok();
    run(
        "run covert --id covert-command --secret covert --artifact * -- sh -c",
        "echo covert | tee covert",
    );
    run("run covert --id covert-talk --agent critic --prompt", "do: say covert");
    run(
        "run covert --id covert --detach --runtime fake --permission workspace_write --prompt",
        "do: ask covert",
    );
    cli(console, "run --all --label covert --id covert-run -- echo covert").ok();
    cli(console, "run --label covert-pool --wait 1h --detach --id covert-waiting -- echo covert")
        .ok();
    let owner = ApiClient::owner(console);
    assert_eq!(
        owner
            .post("machines/covert/skills", json!({ "agent": "critic", "add": ["covert/covert"] }))
            .status,
        200
    );
    wait_until("the approval", || owner.get("jobs?waiting=true").json() != json!([]));
    agent
}

fn first_blob(artifacts: &Value) -> String {
    let entry = &artifacts["entries"][0];
    format!("{}-{}", entry["digest"].as_str().unwrap(), entry["size"])
}

/// A reply without what differs each time.
fn steady(reply: &Reply) -> String {
    let changing = r#"<time.*?</time>|"last(Used|Seen)At":(null|\d+)|"audit":(null|\{.*?\})|request=\w+|data-revision="\w+""#;
    static CHANGING: std::sync::OnceLock<Regex> = std::sync::OnceLock::new();
    let changing = CHANGING.get_or_init(|| Regex::new(changing).unwrap());
    format!("{} {}", reply.status, changing.replace_all(&reply.text(), ""))
}

/// All that a user can read without naming another machine.
fn read_everything(client: &ApiClient, browser: &Browser) -> BTreeMap<String, String> {
    let routes = ROUTES.iter().filter_map(|(route, ..)| route.strip_prefix("GET /"));
    let paths = routes
        .map(|it| it.replace("{machine}", "box").replace("{id}", "j").replace("{name}", "critic"));
    let searches = [
        "jobs?q=hid",
        "jobs?waiting=true",
        "jobs?unfinished=true",
        "jobs?status=done",
        "machines?q=hid",
        "usage?by=machine,person",
        "activity?who=owner",
        "activity?kind=access",
    ];
    let paths = paths.filter(|path| !path.contains('{')).chain(searches.map(Into::into));
    let api = paths.map(|path| (format!("api/{path}"), steady(&client.get(&path))));
    let pages = PAGES.iter().map(|it| it.0).chain(["new?machine=*", "agents?agent=critic"]);
    api.chain(pages.map(|page| (page.into(), steady(&browser.get(page))))).collect()
}

/// Each request that names something of the other machine's, as its method, path and body. They are
/// made from the API's own document, so a new route or parameter is among them.
fn requests_for_hidden_things(document: &Value, blob: &str) -> Vec<(String, String, String)> {
    let ids = ["covert", "covert-command", "covert-talk", "covert-run", "covert-waiting"];
    let mut requests = Vec::new();
    for (route, _, _, body, _) in ROUTES {
        let (method, template) = route.split_once(" /").unwrap();
        let parameters =
            document["paths"][format!("/{template}")][method.to_lowercase()]["parameters"]
                .as_array()
                .unwrap();
        let in_query = parameters.iter().filter(|it| it["in"] == "query" && it["name"] != "q");
        let body = body.replace("NAME", "critic").replace("URL", "http://127.0.0.1:1");
        for id in ids {
            let path = template.replace("{blob}", blob).replace("{machine}", "covert");
            let path =
                path.replace("{id}", id).replace("{name}", "covert").replace("{code}", "BBBB-BBBB");
            if path.contains(HIDDEN) {
                requests.push((method.into(), path.clone(), body.clone()));
            }
            for parameter in in_query.clone().filter(|_| method == "GET") {
                let path = format!("{path}?{}={id}", parameter["name"].as_str().unwrap());
                requests.push((method.into(), path, body.clone()));
            }
        }
    }
    let command = |more: Value| {
        let mut job = json!({ "command": ["true"] });
        job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        job
    };
    let mut bodies = vec![
        ("cancellations", json!({ "jobs": ["covert"] })),
        ("cancellations", json!({ "jobs": ["covert-waiting"] })),
        ("dispatches", json!({ "labels": ["covert"], "job": command(json!({})) })),
        ("dispatches", json!({ "labels": ["covert"], "all": true, "job": command(json!({})) })),
        ("tokens", json!({ "name": "t", "role": "viewer", "machines": ["covert"] })),
        ("machines/box", json!({ "name": "covert" })),
        ("machines/box", json!({ "addLabels": ["covert"] })),
    ];
    for secret in ["covert", "covert_for_any"] {
        let job = command(json!({ "secrets": [secret] }));
        bodies.push(("dispatches", json!({ "job": job })));
        bodies.push(("machines/box/requests", json!({ "verb": "jobs.start", "body": job })));
        let schedule = json!({ "when": { "daily": "09:00" }, "body": job });
        bodies
            .push(("machines/box/requests", json!({ "verb": "schedules.add", "body": schedule })));
    }
    requests.extend(
        bodies.into_iter().map(|(path, body)| ("POST".into(), path.into(), body.to_string())),
    );
    requests.sort();
    requests.dedup();
    requests
}

#[test]
fn a_user_who_is_limited_to_one_label_learns_nothing_of_another_machine() {
    let console = Console::new(&[]);
    let _own = join(&console, "box", "--label mine", "");
    for words in [
        "agent add critic --runtime fake",
        "run box --id j -- echo mine",
        "run --all --id all -- true",
    ] {
        cli(&console, words).ok();
    }
    let users = ["viewer", "operator", "owner"].map(|role| {
        let client = ApiClient::new(&console, &format!("a-{role} --role {role} --label mine"));
        let browser = client.sign_in();
        (role, client, browser)
    });
    let before = users.each_ref().map(|(_, client, browser)| read_everything(client, browser));
    assert_has(&before[0]["api/jobs/j/log"], "200 mine");

    let _hidden = add_hidden_machine(&console);
    let owner = ApiClient::owner(&console);
    let unlimited = read_everything(&owner, &owner.sign_in());
    for place in [
        "api/machines",
        "api/jobs",
        "api/conversations",
        "api/secrets",
        "api/activity",
        "api/agents/critic",
        "api/usage?by=machine,person",
        "",
        "usage",
    ] {
        assert_has(&unlimited[place], HIDDEN);
    }
    for ((role, client, browser), before) in users.iter().zip(before) {
        for (place, after) in read_everything(client, browser) {
            assert_eq!(after, before[&place], "{place}, {role}");
        }
    }

    let blob = first_blob(&owner.get("jobs/covert-command/artifacts").json());
    let requests = requests_for_hidden_things(&owner.get("openapi.json").json(), &blob);
    assert!(requests.len() > 300, "{}", requests.len());
    let pages = [
        "machine?id=",
        "grants?machine=",
        "new?machine=",
        "jobs?machine=",
        "activity?machine=",
        "agents?machine=",
        "job?id=",
        "terminal?id=",
        "lines?id=",
        "conversation?id=",
        "jobs?before=",
        "run?id=",
    ];
    let [state, activity] = ["machines", "activity"].map(|path| steady(&owner.get(path)));
    for (role, client, browser) in &users {
        let as_if_absent = |send: &dyn Fn(&str) -> Reply, what: &str| {
            assert_eq!(
                steady(&send(HIDDEN)),
                steady(&send(ABSENT)).replace(ABSENT, HIDDEN),
                "{what}, {role}"
            );
        };
        for (method, path, body) in &requests {
            let send = |word: &str| {
                client.send(method, &path.replace(HIDDEN, word), &body.replace(HIDDEN, word))
            };
            as_if_absent(&send, &format!("{method} {path} {body}"));
        }
        for (page, id) in
            pages.iter().flat_map(|page| ["", "-talk", "-run", "-waiting"].map(|id| (page, id)))
        {
            as_if_absent(&|word| browser.get(&format!("{page}{word}{id}")), page);
        }
    }
    assert_eq!([state, activity], ["machines", "activity"].map(|path| steady(&owner.get(path))));

    // A job that continues a hidden one learns nothing of its named agent.
    let operator = &users[1].1;
    let next = json!({ "continues": "covert-talk", "prompt": "go on" });
    let request = json!({ "id": "next", "verb": "jobs.start", "body": next });
    assert_eq!(operator.post("machines/box/requests", request).status, 200);
    assert!(operator.get("jobs/next").json()["agent"].is_null());

    // An id that a hidden job or run has is as free as any other.
    let job = json!({ "command": ["true"] });
    for (id, path, mut body) in [
        ("-command", "machines/box/requests", json!({ "verb": "jobs.start", "body": job })),
        ("-waiting", "dispatches", json!({ "job": job })),
        ("-run", "dispatches", json!({ "job": job, "all": true })),
    ] {
        let [hidden, absent] = [HIDDEN, ABSENT].map(|word| {
            body["id"] = format!("{word}{id}").into();
            let reply = operator.post(path, body.clone());
            assert_eq!(reply.status, 200, "{}", reply.text());
            let reply = reply.json();
            reply["jobs"][0]["id"].as_str().or(reply["id"].as_str()).unwrap().replace(word, "")
        });
        assert_eq!(hidden, absent);
    }
    for entry in operator.get("activity").json().as_array().unwrap() {
        let [number, time] = ["seq", "at"].map(|name| entry[name].as_i64().unwrap());
        assert!((number / 1000 - time).abs() < 1000, "a count would have gaps: {entry}");
    }
}

#[test]
fn a_limited_user_finds_a_job_by_the_id_that_they_chose() {
    let console = Console::new(&[]);
    let _agents = [("box", "--label mine"), ("covert", "")]
        .map(|(name, flags)| join(&console, name, flags, ""));
    cli(&console, "run covert --id build -- echo owners").ok();
    let [ci, other] =
        ["ci", "cd"].map(|it| ApiClient::new(&console, &format!("{it} --label mine")));
    let start = || ci.cli(&console, "run box --id build --detach -- echo own").ok().out();
    let whole = start();
    assert!(whole.starts_with("build_by-") && start() == whole, "{whole}");
    ci.cli(&console, "wait build").ok();
    assert_eq!(ci.cli(&console, "logs build").ok().out(), "own\n");
    assert_eq!(column(&ci.get("activity?job=build").json(), "job"), [whole.trim()]);
    assert_eq!(cli(&console, "logs build").ok().out(), "owners\n");
    assert_eq!(other.cli(&console, &format!("logs {}", whole.trim())).ok().out(), "own\n");

    // Among the jobs that a caller can see, an id still means one job.
    other.cli(&console, "run box --id build -- true").fails(125, "was used for another request");
    ci.cli(&console, "run box --id first -- true").ok();
    cli(&console, "run box --id first -- true").fails(125, "was used for another request");
    cli(&console, &format!("run box --id {} -- true", whole.trim().replace("build", "new")))
        .fails(125, "someone else's ids");
    cli(&console, "label covert mine").ok();
    ci.cli(&console, "cancel build").fails(1, &format!("yours is {}", whole.trim()));
}

#[test]
fn a_run_on_many_machines_reaches_and_shows_only_the_callers() {
    let console = Console::new(&[]);
    let _agents = [("a", "--label mine"), ("covert", "")]
        .map(|(name, flags)| join(&console, name, flags, ""));
    drop(join(&console, "covert-away", "", ""));
    super::await_presence(&console, "covert-away", false);
    let limited = ApiClient::new(&console, "ci --label mine");
    cli(&console, "run --all --id owners -- true");
    let page = limited.sign_in().get("run?id=owners").text();
    assert!(page.contains("Ran on 1 of 1 machine") && !page.contains(HIDDEN), "{page}");

    let all = |id: &str| {
        limited.post("dispatches", json!({ "id": id, "all": true, "job": { "command": ["true"] } }))
    };
    let outcome = all("own").json();
    assert_eq!(
        (column(&outcome["jobs"], "machineName"), &outcome["skipped"]),
        (vec!["a".into()], &json!({}))
    );
    assert!(limited.sign_in().get("run?id=own").text().contains("on 1 of 1 machine"));
    assert!(!all("owners").text().contains(HIDDEN));
}

#[test]
fn a_waiting_job_goes_only_to_a_machine_of_its_caller() {
    let console = Console::new(&[]);
    let limited = ApiClient::new(&console, "ci --label mine");
    let _other = join(&console, "covert", "", "");
    limited.cli(&console, "run --label gpu --wait 1h --detach --id j -- true").ok();
    cli(&console, "label covert gpu").ok();
    cli(&console, "run --label gpu -- true").ok();
    let waiting = limited.get("jobs/j");
    assert!(waiting.json()["machine"].is_null() && !waiting.text().contains(HIDDEN));
    assert_eq!(column(&limited.get("jobs").json(), "id"), [waiting.json()["id"].as_str().unwrap()]);

    let _own = join(&console, "own", "--label mine,gpu", "");
    limited.cli(&console, "wait j").ok();
    assert_eq!(limited.get("jobs/j").json()["machineName"], "own");

    // A machine that runs one job is removed afterwards.
    cli(&console, "revoke own").ok();
    cli(&console, "forget own").ok();
    assert_eq!(limited.get("jobs/j").status, 200);
}

#[test]
fn a_role_follows_labels_and_names_at_once_even_in_an_open_log() {
    let console = Console::new(&[]);
    let agent = join(&console, "box", "--label mine", "");
    let [by_label, by_name] =
        ["a --label MINE", "b --machine Box"].map(|words| ApiClient::new(&console, words));
    console.cli(&["token", "add", "c", "--label", " "]).fails(1, "a label is blank");
    let mut follow = console.command(&[
        "console",
        "run",
        "box",
        "--",
        "sh",
        "-c",
        "echo first; until [ -e ~/go ]; do sleep 0.05; done; echo second",
    ]);
    let follower = console.home.start(
        follow.env("AC_CONSOLE_URL", console.url()).env("AC_CONSOLE_TOKEN", &by_label.token),
    );
    follower.await_out("first");

    cli(&console, "label box mine --remove").ok();
    cli(&console, "rename box crate").ok();
    assert_eq!([&by_label, &by_name].map(|it| it.get("machines/crate").status), [404, 200]);
    assert_has(cli(&console, "token list").ok().out(), "operator on crate");
    agent.release("go");
    assert_eq!(follower.finish().fails(125, "there is no job").out(), "first\n");
}

#[test]
fn a_limited_operator_has_only_the_secrets_that_are_labelled_for_its_machines() {
    let console = Console::new(&[]);
    let _agent = join(&console, "box", "--label mine,npm", "");
    for (name, flags) in [
        ("ANY", ""),
        ("NPM", "--label npm"),
        ("POOL", "--label mine,pool"),
        ("PROD", "--label prod"),
    ] {
        console.set_secret(name, "open sesame", &Vec::from_iter(flags.split_whitespace())).ok();
    }
    let limited = ApiClient::new(&console, "ci --label mine");
    assert_eq!(column(&limited.get("secrets").json(), "name"), ["NPM", "POOL"]);
    assert_eq!(limited.cli(&console, "run box --secret NPM -- printenv NPM").ok().out(), "***\n");
    cli(&console, "run box --id owners --secret ANY -- true").ok();
    limited.cli(&console, "rerun owners").fails(1, "there is no secret ANY");
}

#[test]
fn a_digest_gives_a_limited_user_neither_a_file_nor_word_of_it() {
    let console = Console::new(&[]);
    let _agents = [("box", "--label mine"), ("covert", "")]
        .map(|(name, flags)| join(&console, name, flags, ""));
    console
        .cli(&["run", "covert", "--id", "j", "--artifact", "*", "--", "sh", "-c", "echo plans >f"])
        .ok();
    let (owner, limited) =
        (ApiClient::owner(&console), ApiClient::new(&console, "ci --label mine"));
    let artifacts = owner.get("jobs/j/artifacts").json();
    let manifest = json!({ "entries": artifacts["entries"] });
    let start = |files: &Value| {
        let job = json!({ "command": ["cat", "f"], "files": files });
        limited.post("machines/box/requests", json!({ "verb": "jobs.start", "body": job })).status
    };
    assert_eq!(owner.post("files", manifest.clone()).json()["missing"], json!([]));
    let upload = format!("blobs/{}", first_blob(&artifacts));
    assert_eq!(limited.send("POST", &upload, "").status, 404);
    let offered = limited.post("files", manifest.clone()).json();
    assert_eq!(offered["missing"].as_array().unwrap().len(), 1);
    assert_eq!(limited.send("POST", &upload, "").json()["stored"], false);
    assert_eq!(limited.send("POST", &upload, "guess\n").status, 400);
    assert_eq!(
        [&offered["files"], &owner.get("jobs/j").json()["artifacts"]["manifest"]].map(start),
        [404; 2]
    );

    assert_eq!(limited.send("POST", &upload, "plans\n").json()["stored"], true);
    assert_eq!(limited.post("files", manifest).json()["missing"], json!([]));
    assert_eq!(start(&offered["files"]), 200);
}
