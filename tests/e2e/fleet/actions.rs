//! What the console does for the pages' actions, and what it records of them.

use serde_json::json;

use super::{ApiClient, Browser, await_presence, cli, fake_machine::FakeMachine};
use crate::support::{Console, World, assert_has, wait_until};

/// The version in the first form of a page that posts to a route with this end.
fn seen_in(browser: &Browser, page: &str, route_end: &str) -> String {
    let html = browser.get(page).text();
    let form = html.split_once(&format!("{route_end}\" data-")).unwrap().1;
    form.split_once("seen=\"").unwrap().1.split_once('"').unwrap().0.into()
}

#[test]
fn a_repeated_action_takes_effect_once_and_only_its_author_gets_the_reply() {
    let console = Console::new(&[]);
    let owner = ApiClient::owner(&console).sign_in();
    let make = |browser: &Browser| {
        browser.act("tokens", &[("idempotency-key", "k")], r#"{"name":"ci","role":"viewer"}"#)
    };
    let secrets = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| make(&owner).json()))
            .map(|it| it.join().unwrap()["secret"].take())
    });
    assert!(secrets[0].is_string() && secrets.iter().all(|it| *it == secrets[0]), "{secrets:?}");

    let refusal = make(&ApiClient::new(&console, "other --role owner").sign_in()).json();
    assert_eq!([&refusal["secret"], &refusal["field"]], [&json!(null), &json!("name")]);
}

#[test]
fn of_several_changes_to_one_version_only_the_first_is_made() {
    let console = Console::new(&[]);
    cli(&console, "agent add rev --runtime claude").ok();
    let browser = ApiClient::owner(&console).sign_in();
    let seen = seen_in(&browser, "agents?edit=rev", "\"agents");
    let save = |model: u8| {
        let agent = json!({ "name": "rev", "runtime": "claude", "model": format!("m{model}"), "replace": true });
        browser.act("agents", &[("x-seen", &seen)], &agent.to_string()).json()["isStale"] == true
    };
    let were_stale = std::thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5].map(|it| scope.spawn(move || save(it))).map(|it| it.join().unwrap())
    });
    let saved = Vec::from_iter((0..6).filter(|&it| !were_stale[it]).map(|it| format!("m{it}")));
    assert_eq!(json!(saved), json!([cli(&console, "agent show rev --json").ok().json()["model"]]));
}

#[test]
fn the_activity_has_each_verbs_outcome() {
    let mut world = World::new();
    let owner = ApiClient::owner(&world.console);
    let outcomes = |filter: &str| {
        let entries = owner.get(&format!("activity?machine=box&kind={filter}")).json();
        Vec::from_iter(entries.as_array().unwrap().iter().map(|it| it["outcome"]["state"].clone()))
    };
    cli(&world.console, r#"call box repos.pull {"name":"none"}"#).code(1);
    assert_eq!(outcomes("failed"), ["failed"]);

    world.agent.kill();
    await_presence(&world.console, "box", false);
    owner.post("machines/box/requests", json!({ "verb": "machine.drain" }));
    assert_eq!(outcomes("waiting"), ["waiting"]);
    world.agent.start();
    wait_until("the drain", || outcomes("machines").first() == Some(&json!("done")));
    assert!(outcomes("waiting").is_empty());
}

#[test]
fn a_forgotten_machine_leaves_the_lists_and_its_jobs_stay() {
    let world = World::new();
    let console = &world.console;
    cli(console, "run box --id ended -- echo kept").ok();
    world.detach("running", "echo started; hold never");
    wait_until("the job", || cli(console, "jobs --status running").ok().out().contains("running"));
    cli(console, "forget box").fails(1, "still paired");
    cli(console, "revoke box").ok();
    assert_has(cli(console, "forget BOX").ok().out(), "Removed box.");

    assert!(console.machines().is_empty());
    cli(console, "forget box").fails(1, "no machine is called box");
    console.cli(&["label", "box (removed)", "gpu"]).fails(1, "was removed");
    assert_eq!(cli(console, "logs ended").ok().out(), "kept\n");
    let job = ApiClient::owner(console).get("jobs/running").json();
    assert_eq!([&job["status"], &job["machineName"]], ["interrupted", "box (removed)"]);

    super::pair(console, &world.agent, &cli(console, "enrol").ok().out()).ok();
    let machine = &console.machines()[0];
    assert!(machine["name"] == "box" && machine["id"] != job["machine"]);
    world.agent.release("never");
}

#[test]
fn a_script_by_label_runs_in_each_machines_own_shell() {
    let world = World::new();
    let mut windows = FakeMachine::new(&world.console, "windows");
    windows.offer["capabilities"] = json!(["agent.exec.command"]);
    let mut hello = windows.hello();
    hello["os"] = "windows".into();
    windows.greet(&world.console, hello);
    cli(&world.console, "grant windows agent.exec.command").ok();
    let owner = ApiClient::owner(&world.console);
    wait_until("its hello", || owner.get("machines/windows").json()["os"] == "windows");
    let placed =
        owner.post("dispatches", json!({ "all": true, "script": "ver", "job": {} })).json();
    let label = |index: usize| {
        let id = placed["jobs"][index]["id"].as_str().unwrap_or_else(|| panic!("{placed}"));
        owner.get(&format!("jobs/{id}")).json()["label"].take()
    };
    assert_eq!([label(0), label(1)], ["sh -c ver", "cmd /C ver"]);
}
