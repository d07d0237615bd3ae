//! Machines that people pair for themselves.

use serde_json::json;

use super::Team;
use crate::{
    fleet::{ApiClient, cli, column, join, notifiers::Receiver},
    support::{Agent, assert_has, wait_until},
};

const RULES: [&str; 2] = ["example.com --role operator", "boss@example.com --role owner"];

#[test]
fn a_persons_machine_and_its_conversations_are_theirs_until_they_share_it() {
    let team = Team::new(&RULES);
    let (ada, bo) = (team.person("ada"), team.person("bo"));
    let _laptop = team.pair(&ada, "laptop", "");
    ada.prompt("laptop --id talk", "say diary").ok();
    let talk = ada.job_id("talk");
    assert_has(ada.cli("machines").ok().out(), "private to ada@example.com");
    let sees = || {
        let lists = ["machines", "jobs", "conversations", "activity", "usage?by=machine"]
            .map(|it| bo.get(it).text().contains("laptop"));
        let things = [
            "machines/laptop@ada",
            &format!("jobs/{talk}/events"),
            &format!("conversations/{talk}"),
        ]
        .map(|it| bo.get(it).status == 200);
        assert!(lists.iter().chain(&things).all(|it| *it == lists[0]), "{lists:?} {things:?}");
        lists[0]
    };
    assert!(!sees());

    // Neither a label nor a rule that names it opens it, and no job by label lands there.
    cli(&team.console, "label laptop@ada ci").fails(1, "laptop@ada is private to ada@example.com");
    cli(&team.console, "people admit bo@example.com --role owner --machine laptop@ada")
        .fails(1, "private");
    ada.cli("label laptop prod").fails(1, "on the whole console");
    bo.cli("run --all -- true").fails(125, "no shared machine");
    ada.cli("share laptop --with b0@example.com").fails(1, "has not signed in");

    ada.cli("share laptop --with Bo@example.com --role viewer").ok();
    assert!(sees());
    bo.cli("run laptop@ada -- true").fails(125, "has the role viewer on laptop@ada");
    ada.cli("share laptop --with bo@example.com --role owner").ok();
    bo.cli("share laptop@ada").fails(1, "only ada@example.com");
    ada.cli("unshare laptop --with bo@example.com").ok();
    assert!(!sees());

    assert_has(ada.cli("share laptop").ok().out(), "shared with the whole console");
    assert!(sees());
    bo.cli("run --all -- true").fails(125, "no shared machine");
    cli(&team.console, "label laptop@ada ci").ok();
    bo.cli("run --all -- true").ok();
    ada.cli("unshare laptop").ok();
    assert!(!sees());
}

#[test]
fn an_owner_can_revoke_a_private_machine_and_its_person_sees_anything_more() {
    let team = Team::new(&["example.com --role owner"]);
    let (ada, boss, receiver) = (team.person("ada"), team.person("boss"), Receiver::new(&[]));
    let _laptop = team.pair(&ada, "laptop", "");
    ada.cli("run laptop --id j -- echo diary").ok();
    let job = ada.job_id("j");
    ada.cli(&format!("notify add phone --events machine.* --webhook {}", receiver.url)).ok();

    let summary = boss.get("machines/laptop@ada").json();
    assert_eq!(
        [&summary["role"], &summary["grants"], &summary["offer"]["capabilities"]],
        [&json!(null), &json!({}), &json!([])]
    );
    assert_has(boss.browser.get("machine?id=laptop@ada").text(), "you cannot see its jobs");
    assert!(
        ["jobs", "activity", "jobs?q=diary"]
            .iter()
            .all(|it| !boss.get(it).text().contains("diary"))
    );
    boss.cli(&format!("logs {job}")).fails(1, "there is no job j");
    let (_pairing, code) = Agent::new("").ask_to_pair(&team.console.url(), &[]);
    for words in [
        "call laptop@ada repos.list",
        "grant laptop@ada agent.git.read",
        "rename laptop@ada x",
        "relay laptop@ada",
        "enrol --replace laptop@ada",
        &format!("approve {code} --replace laptop@ada"),
    ] {
        let refused = boss.cli(words).code(1);
        assert_has(refused.out() + &refused.err(), "laptop@ada is private to ada@example.com");
    }

    boss.cli("share laptop@ada --with boss@example.com").ok();
    let notice = receiver.next_json();
    assert_eq!([&notice["type"], &notice["by"]], ["machine.shared", "boss@example.com"]);
    boss.cli("jobs").ok();
    assert_has(ada.get("activity").text(), "job.read");
    for _ in 0..2 {
        assert_eq!(boss.cli(&format!("logs {job}")).ok().out(), "diary\n");
    }
    boss.cli("call laptop@ada jobs.list").ok();
    boss.cli("run laptop@ada -- true").ok();
    boss.cli("unshare laptop@ada --with boss@example.com").ok();
    boss.cli("revoke laptop@ada").ok();
    let done = column(&ada.get("activity?machine=laptop&who=boss@example.com").json(), "what");
    assert_eq!(
        done,
        [
            "machine.revoked",
            "machine.unshared",
            "jobs.start",
            "jobs.list",
            "job.read",
            "machine.shared"
        ]
    );
    assert_has(
        ada.browser.get("machine?id=laptop").text(),
        "An owner of the console has shared it",
    );
    boss.cli("forget laptop@ada").ok();
    assert_eq!([&ada, &boss].map(|it| it.get(&format!("jobs/{job}")).status), [200, 404]);
}

#[test]
fn only_an_owner_pairs_for_the_whole_console_and_an_own_machine_gives_no_other_right() {
    let team = Team::new(&[
        RULES[1],
        "ada@example.com --role operator --label ci",
        "bo@example.com --role viewer",
    ]);
    let [ada, bo, boss] = ["ada", "bo", "boss"].map(|name| team.person(name));
    let (_pairing, code) = Agent::new("").ask_to_pair(&team.console.url(), &[]);
    bo.cli(&format!("approve {code}")).fails(1, "takes the role operator");
    for flags in ["--shared", "--label prod"] {
        ada.cli(&format!("approve {code} {flags}")).fails(1, "takes the role owner");
    }
    let _agents = [team.pair(&boss, "server", "--shared"), team.pair(&ada, "laptop", "")];
    assert_eq!(column(&bo.get("machines").json(), "name"), ["server"]);

    team.console.set_secret("ANY", "open sesame", &[]).ok();
    ada.cli("run laptop --secret ANY -- true").fails(125, "there is no secret ANY");
    ada.cli("ungrant laptop agent.git.read").ok();
    let token = ada.token("script --role owner");
    assert_eq!(column(&token.get("machines").json(), "name"), ["laptop@ada"]);
    for path in ["enrolments", "secrets", "admissions", "agents", "tokens", "notifiers"] {
        assert_eq!(token.post(path, json!({})).status, 403, "{path}");
    }
    assert_eq!(column(&ApiClient::owner(&team.console).get("jobs").json(), "id"), [""; 0]);
}

#[test]
fn an_address_that_changes_hands_does_not_take_its_machines_along() {
    let team = Team::new(&RULES);
    let ada = team.person("ada");
    let _laptop = team.pair(&ada, "laptop", "");
    let newcomer = json!({ "sub": "another account" });
    assert_has(team.try_sign_in("ada", newcomer.clone()).text(), "belonged to another account");
    let readmit = || {
        cli(&team.console, "people remove ada@example.com").ok();
        cli(&team.console, "people admit ada@example.com --role operator").ok();
    };
    let machines =
        |claims| column(&team.sign_in("ada", claims).send("GET", "machines", "").json(), "name");
    readmit();
    assert_eq!(machines(json!({})), ["laptop@ada"]);
    readmit();
    assert_eq!(machines(newcomer), [""; 0]);
}

#[test]
fn a_name_that_a_hidden_machine_has_is_as_free_as_any_other() {
    let team = Team::new(&["example.com --role operator --label ci"]);
    let (ada, bo) = (team.person("ada"), team.person("bo"));
    let _shared = join(&team.console, "laptop", "", "");
    let _own = [&ada, &bo, &bo].map(|person| team.pair(person, "laptop", ""));
    let names = [&ada, &bo].map(|it| column(&it.get("machines").json(), "name"));
    assert_eq!(names, [&["laptop@ada"][..], &["laptop-2@bo", "laptop@bo"]]);
    assert_eq!(bo.get("machines/Laptop").json()["name"], "laptop@bo");

    // Nobody can make a short name lead someone else to their machine.
    bo.cli("share laptop-2 --with ada@example.com").ok();
    assert_eq!(
        ["laptop-2", "laptop-2@bo"].map(|it| ada.get(&format!("machines/{it}")).status),
        [404, 200]
    );
}

#[test]
fn a_person_steers_a_conversation_by_the_id_that_they_chose() {
    let team = Team::new(&RULES);
    let ada = team.person("ada");
    let _laptop = team.pair(&ada, "laptop", "");
    ada.prompt("laptop --id talk --detach --permission workspace_write", "ask to-write").ok();
    wait_until("the approval", || ada.get("jobs?waiting=true").json() != json!([]));
    ada.cli("answer talk --allow").ok();
    ada.cli("wait talk").ok();
    for id in ["second", "third", "third"] {
        ada.home.run(&["console", "continue", "talk", "--id", id, "--prompt", "do: say more"]).ok();
    }
    assert_eq!(ada.get("jobs/third").json()["conversation"]["continues"], ada.job_id("second"));
}
