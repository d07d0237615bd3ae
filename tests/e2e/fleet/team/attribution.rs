//! A person's name in audit logs, usage, budgets, approvals and notices.

use serde_json::json;

use super::Team;
use crate::{
    fleet::{ApiClient, cli, column, notifiers::Receiver},
    http::send,
    support::{assert_has, wait_until},
};

#[test]
fn a_persons_name_goes_into_the_machines_audit_log_their_usage_and_their_budget() {
    let team = Team::new(&["example.com --role owner --daily-budget 1.50"]);
    let (ada, bo) = (team.person("ada"), team.person("bo"));
    let agent = team.pair(&ada, "box", "--shared");
    ada.prompt("box", "say 1").ok();
    let prompt = json!({ "job": { "runtime": "fake", "prompt": "do: say 2" }, "id": "by-token" });
    let token = ada.token("script");
    assert_eq!(token.post("dispatches", prompt).status, 200);
    token.cli(&team.console, "wait by-token").ok();
    bo.cli("run box -i -- cat").ok();
    wait_until("the machine's audit log", || {
        let audit = agent.run(&["audit", "--json"]).json();
        let has = |verb: &str, by: &str| {
            let mut details = audit.as_array().unwrap().iter().map(|entry| &entry["detail"]);
            details.any(|it| it["verb"] == verb && it["by"] == by)
        };
        has("jobs.start", "ada@example.com")
            && has("jobs.start", "ada@example.com/script")
            && has("channel.open", "bo@example.com")
    });
    assert_eq!(
        column(&ada.get("activity?who=ada@example.com&kind=jobs").json(), "who"),
        ["ada@example.com/script", "ada@example.com"]
    );

    for place in ["box", "--all", "--label none --wait 1h"] {
        ada.prompt(place, "say 3")
            .fails(125, "ada@example.com has used up their daily budget of $1.5");
    }
    ada.cli("run box -- true").ok();
    bo.prompt("box", "say 4").ok();
    let rows = ada.cli("usage --by person --json").ok().json()["rows"].take();
    assert_eq!(column(&rows, "person"), ["ada@example.com", "bo@example.com"]);
    assert_eq!([&rows[0]["microUsd"], &rows[1]["microUsd"]], [2_000_000, 1_000_000]);
}

#[test]
fn approvals_and_notices_go_to_whoever_started_the_job() {
    let team = Team::new(&["example.com --role owner"]);
    let (ada, bo) = (team.person("ada"), team.person("bo"));
    let _agents = [team.pair(&ada, "box", "--shared"), team.pair(&ada, "laptop", "")];
    let [adas, bos, shared] =
        [(&ada, "phone"), (&bo, "phone"), (&bo, "team --shared")].map(|(person, words)| {
            let receiver = Receiver::new(&[]);
            person.cli(&format!("notify add {words} --webhook {}", receiver.url)).ok();
            receiver
        });
    assert_eq!(column(&ada.get("notifiers").json(), "name"), ["phone", "team"]);

    ada.cli("run laptop --id private -- true").ok();
    assert_eq!(adas.next_json()["job"], ada.job_id("private"));
    ada.prompt("box --id asks --detach --permission workspace_write", "ask to-write").ok();
    for receiver in [&adas, &shared] {
        let notice = receiver.next_json();
        assert_eq!(
            [&notice["type"], &notice["job"], &notice["by"]],
            ["approval", &ada.job_id("asks"), "ada@example.com"]
        );
    }
    for (page, text) in
        [("", "Waiting for your answer"), ("jobs", "1 job is waiting for an answer")]
    {
        assert_eq!([&ada, &bo].map(|it| it.browser.get(page).text().contains(text)), [true, false]);
    }
    bo.cli("run box --id own -- true").ok();
    assert_eq!(bos.next_json()["job"], bo.job_id("own"));
}

#[test]
fn only_an_owner_points_a_notifier_at_the_consoles_own_network() {
    let (team, receiver) = (Team::new(&["example.com --role operator"]), Receiver::new(&[]));
    let ada = team.person("ada");
    ada.cli(&format!("notify add a --webhook {}", receiver.url))
        .fails(1, "not on the public internet");
    ada.cli("notify add a --shared --ntfy https://ntfy.example.com/t")
        .fails(1, "takes the role owner");
    ada.cli("notify add a --ntfy https://ntfy.example.com/t").ok();
    cli(&team.console, "notify remove a").fails(1, "there is no notifier a");
}

#[test]
fn the_activity_has_the_address_of_the_client_behind_a_trusted_proxy() {
    let team = Team::new(&["example.com --role viewer"]);
    let owner = format!("Bearer {}", team.console.token());
    let headers = [("authorization", &*owner), ("x-forwarded-for", "203.0.113.1, 192.0.2.7")];
    send("POST", &format!("{}/api/enrolments/revoke", team.console.url()), &headers, "");
    let entry = |reply: crate::http::Reply| {
        reply
            .json()
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["what"] == "enrolments.revoked")
            .cloned()
            .unwrap()
    };
    assert_eq!(entry(ApiClient::owner(&team.console).get("activity"))["address"], "192.0.2.7");
    assert_eq!(
        entry(team.sign_in("ada", json!({})).send("GET", "activity", ""))["address"],
        json!(null)
    );
    assert_has(cli(&team.console, "activity").ok().out(), "192.0.2.7");
}
