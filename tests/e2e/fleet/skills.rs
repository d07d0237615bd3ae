//! Binding skills to agents, and keeping each machine told.

use serde_json::{Value, json};

use super::{
    ApiClient, await_presence, cli, column,
    fake_machine::{FakeMachine, input},
};
use crate::support::{Agent, Console, World, assert_has, files, wait_until};

fn with_agent() -> (Console, FakeMachine) {
    let console = Console::new(&[]);
    cli(&console, "agent add rev --runtime claude").ok();
    let machine = FakeMachine::new(&console, "box");
    (console, machine)
}

fn set_of(skills: &[&str]) -> Value {
    let skills = Vec::from_iter(skills.iter().map(|name| json!({ "repo": "app", "name": name })));
    json!({ "agents": [{ "name": "rev", "skills": skills }] })
}

fn bindings(console: &Console) -> Value {
    ApiClient::owner(console).get("machines/box/skills").json()
}

fn await_delivery(console: &Console) {
    wait_until("the machine to take its bindings", || bindings(console)["delivered"] == true);
}

#[test]
fn the_whole_set_goes_after_each_change_and_each_reconnect_and_is_never_stored() {
    let (console, mut machine) = with_agent();
    machine.expect_nothing(&console);
    cli(&console, "agent bind rev box app/b app/a").ok();
    assert_eq!(machine.take("skills.bind"), set_of(&["a", "b"]));
    await_delivery(&console);
    cli(&console, "agent bind rev box app/a").ok();
    machine.expect_nothing(&console);

    machine.leave(&console);
    assert_has(cli(&console, "agent unbind rev box app/a app/b").ok().err(), "when it connects");
    for _ in 0..2 {
        machine.connect(&console);
        let request = machine.request("skills.bind");
        assert_eq!(input(&request), json!({ "agents": [] }));
        machine.answer(&request, json!({ "ok": true }));
        let path = format!("machines/box/requests/{}", request.id);
        assert_eq!(ApiClient::owner(&console).get(&path).status, 404);
        await_delivery(&console);
    }
    let deeds = column(&cli(&console, "activity --json --limit 2").ok().json(), "detail");
    assert_eq!(deeds, ["rev: -app/a -app/b", "rev: +app/b +app/a"]);
}

#[test]
fn changes_wait_for_the_last_sets_answer_and_removing_an_agent_is_one() {
    let (console, mut machine) = with_agent();
    cli(&console, "agent bind rev box app/a").ok();
    let first = machine.request("skills.bind");
    cli(&console, "agent bind rev box app/b").ok();
    cli(&console, "agent bind rev box app/c").ok();
    cli(&console, "agent add rev --runtime codex --replace").ok();
    machine.expect_nothing(&console);
    machine.answer(&first, json!({ "ok": true }));
    assert_eq!(machine.take("skills.bind"), set_of(&["a", "b", "c"]));
    assert_has(cli(&console, "agent show rev").ok().out(), "app/a, app/b, app/c");
    cli(&console, "agent remove rev").ok();
    assert_eq!(machine.take("skills.bind"), json!({ "agents": [] }));
}

#[test]
fn a_machine_that_lacks_the_verb_is_asked_once_and_one_that_wants_signatures_never() {
    let (console, mut machine) = with_agent();
    cli(&console, "agent bind rev box app/a").ok();
    let request = machine.request("skills.bind");
    machine
        .answer(&request, json!({ "ok": false, "code": "unknown_verb", "error": "no such verb" }));
    wait_until("the refusal", || bindings(&console)["refusal"] == "no such verb");
    machine.expect_nothing(&console);

    machine.offer["signatureRequired"] = true.into();
    machine.connect(&console);
    assert_has(cli(&console, "agent bind rev box app/b").ok().err(), "only signed requests");
    machine.expect_nothing(&console);
}

#[test]
fn a_change_that_is_refused_changes_nothing() {
    let (console, _machine) = with_agent();
    cli(&console, "agent bind rev box app/a").ok();
    for bad in ["lint", "app/..", "../a", "/a", "app/a/b", &format!("app/{}", "x".repeat(129))] {
        cli(&console, &format!("agent bind rev box app/b {bad}")).fails(1, "is not REPO/SKILL");
    }
    cli(&console, "agent bind rev box other/A").fails(1, "have the same name");
    cli(&console, "agent unbind rev box app/a app/typo").fails(1, "app/typo is not bound");
    cli(&console, "agent bind nobody box app/a").fails(1, "there is no agent");
    let many: String = (0..64).map(|n| format!(" app/s{n}")).collect();
    cli(&console, &format!("agent bind rev box{many}")).fails(1, "at most 64 skills");
    assert_eq!(bindings(&console)["agents"], set_of(&["a"])["agents"]);
    for n in 0..16 {
        cli(&console, &format!("agent add a{n} --runtime claude")).ok();
        let ran = cli(&console, &format!("agent bind a{n} box{many}"));
        if n < 15 {
            ran.ok()
        } else {
            ran.fails(1, "at most 1000 bindings")
        };
    }
}

#[test]
fn a_hostile_inventory_stays_text_and_bounded() {
    let (console, mut machine) = with_agent();
    let hostile = "<script>\x1b[2J";
    let mut skills = Vec::from_iter(
        (0..1500).map(|n| json!({ "repo": "app", "name": format!("s{n}"), "description": "" })),
    );
    skills[0] = json!({ "repo": hostile, "name": hostile.repeat(2000), "description": hostile.repeat(2000), "problem": hostile });
    let mut answer = || {
        let request = machine.request("skills.list");
        machine.answer(&request, json!({ "ok": true, "skills": skills }));
    };
    let listing = console.spawn(&["console", "skills", "box"]);
    answer();
    let ran = listing.finish().ok();
    assert_has(ran.err(), "has more skills than these");
    assert_eq!(ran.out().lines().count(), 1001);
    assert!(ran.out().lines().all(|line| line.len() < 1000 && !line.contains('\x1b')));

    let id = column(&json!(console.machines()), "id").remove(0);
    for (role, may_bind) in [("viewer", false), ("operator", true)] {
        let browser = ApiClient::new(&console, &format!("{role} --role {role}")).sign_in();
        let fields = [("machine", &*id), ("request", role), ("kind", "skills"), ("of", "rev")];
        let panel = std::thread::scope(|scope| {
            scope.spawn(&mut answer);
            browser.submit("panel", &fields).text()
        });
        assert!(panel.contains("&lt;script&gt;") && !panel.contains("<script"));
        assert!(panel.matches("script").count() < 100 && !panel.contains("s1000"));
        assert_eq!(panel.contains("<form"), may_bind);
        assert_eq!(browser.get("agents?agent=rev").text().contains("data-api"), may_bind);
    }
}

#[test]
fn a_real_machine_lists_and_links_skills_and_drops_one_that_was_unbound_while_it_was_away() {
    let settings = "runtimes.fake.command = ['fake']\njobs.login_environment = false";
    let (console, mut agent) = (Console::new(&[]), Agent::new(settings));
    agent.fake("fake", crate::support::ACP_AGENT);
    agent.home.set("PATH", format!("{}:/usr/bin:/bin", agent.path("bin").display()));
    agent.write("repos/app/.git/HEAD", "");
    agent.write(
        "repos/app/.agents/skills/lint/SKILL.md",
        "---\nname: lint\ndescription: Finds lint\n---\n",
    );
    agent.enrol(&console, &console.url(), &[]).ok();
    agent.start();
    await_presence(&console, "box", true);
    let mut world = World { agent, console };
    let is_linked =
        |agent: &Agent| files(&agent.state()).iter().any(|it| it.ends_with("skills/lint/SKILL.md"));
    let console = &world.console;
    cli(console, "agent add rev --runtime fake").ok();
    cli(console, "agent bind rev box app/lint app/gone").ok();
    await_delivery(console);
    assert!(is_linked(&world.agent));
    let listing = cli(console, "skills box").ok().out();
    assert_has(&listing, "app/lint  rev       Finds lint");
    assert_has(&listing, "app/gone  rev       missing");
    let run = ["run", "box", "--id", "j", "--agent", "rev", "--prompt", "do: say hello"];
    assert_eq!(console.cli(&run).ok().out(), "hello\n");
    assert_eq!(world.job("j")["agent"], "rev");
    cli(console, "grant box agent.exec.fake --plugin ci").ok();
    let borrowed = json!({ "verb": "jobs.start", "body": { "continues": "j", "runtime": "fake", "prompt": "do: true" } });
    let reply = ApiClient::new(console, "ci --plugin ci")
        .post("machines/box/requests?holdMs=20000", borrowed);
    assert_eq!(reply.json()["answer"]["code"], "not_found");

    world.agent.kill();
    await_presence(console, "box", false);
    assert_eq!(cli(console, "skills box --json").ok().json()["inventory"], json!(null));
    cli(console, "agent unbind rev box app/lint app/gone").ok();
    assert!(is_linked(&world.agent));
    world.agent.start();
    await_delivery(console);
    assert!(!is_linked(&world.agent));
}
