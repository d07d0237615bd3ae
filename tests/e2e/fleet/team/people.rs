//! Who may sign in, and how their access ends.

use std::process::Stdio;

use serde_json::json;

use super::{Attempt, Team, provider::CLIENT_SECRET};
use crate::{
    fleet::{ApiClient, cli, column, join},
    http::{self, Reply},
    support::{Console, Home, assert_has, wait_until},
};

#[track_caller]
fn assert_refused(reply: &Reply, saying: &str) {
    assert_has(reply.text(), saying);
    let mut cookies = reply.headers.get_all("set-cookie").iter();
    assert!(reply.status == 401 && cookies.all(|it| !it.to_str().unwrap().contains("acs_")));
}

#[test]
fn an_account_is_not_enough_and_each_matching_rule_gives_its_role() {
    let team = Team::new(&[
        "Ada@Example.com --role owner",
        "example.org --role viewer",
        "group:ci --role operator --label ci",
    ]);
    assert_refused(
        &team.try_sign_in("bo", json!({ "groups": ["CI"] })),
        "bo@example.com, in the groups CI, and this console does not admit you",
    );
    for address in ["bo@sub.example.org", "bo@example.org.example.net", "bo@notexample.org"] {
        assert_refused(&team.try_sign_in("bo", json!({ "email": address })), "does not admit you");
    }
    let roles = |name, claims| {
        team.sign_in(name, claims).send("GET", "identity", "").json()["roles"].take()
    };
    assert_eq!(column(&roles("ADA", json!({})), "role"), ["owner"]);
    let both = roles("cy", json!({ "email": "cy@example.org", "groups": ["ci"] }));
    assert_eq!(
        (column(&both, "role"), &both[1]["labels"]),
        (vec!["viewer".into(), "operator".into()], &json!(["ci"]))
    );
    let listed = cli(&team.console, "people --json").ok().json();
    assert_eq!(column(&listed["people"], "address"), ["ada@example.com", "cy@example.org"]);

    let admit = |flags: &str| {
        cli(&team.console, &format!("people admit ada@example.com {flags}")).ok().out()
    };
    assert_has(admit("--role viewer"), "as viewer.");
    assert_has(
        admit("--role operator --label gpu --add"),
        "as viewer; operator on machines with the label gpu.",
    );
}

#[test]
fn only_a_valid_id_token_for_this_browsers_own_attempt_signs_in() {
    let team = Team::new(&["example.com --role owner"]);
    for claims in [
        json!({ "exp": 1 }),
        json!({ "aud": "other" }),
        json!({ "aud": ["console", "other"] }),
        json!({ "iss": "https://other.example" }),
        json!({ "nonce": "other" }),
    ] {
        assert_refused(&team.try_sign_in("ada", claims), "an ID token that is not valid");
    }
    assert_refused(&team.finish(&team.begin(""), "ada", &json!({}), "another key"), "not valid");
    assert_refused(
        &team.try_sign_in("ada", json!({ "email_verified": false })),
        "has not verified your address",
    );
    assert_refused(
        &team.try_sign_in("ada", json!({ "email": "a/b@example.com" })),
        "not an email address",
    );
    let stolen = Attempt { cookie: team.begin("").cookie, ..team.begin("") };
    assert_refused(&team.finish(&stolen, "ada", &json!({}), CLIENT_SECRET), "another browser");

    for (next, location) in [
        ("job?id=j#L5", "job?id=j#L5"),
        ("https://other.example/", "./"),
        ("//other.example", "./"),
    ] {
        let attempt = team.begin(next);
        assert_eq!(attempt.query["code_challenge_method"], "S256");
        assert_eq!(
            team.finish(&attempt, "ada", &json!({}), CLIENT_SECRET).header("location"),
            location
        );
    }
    assert!(!team.console.log().contains(CLIENT_SECRET));
}

#[test]
fn a_token_never_has_more_rights_than_its_person_has_now() {
    let team =
        Team::new(&["ada@example.com --role operator --label ci", "group:admins --role owner"]);
    let _agents =
        [("a", "--label ci"), ("b", "")].map(|(name, flags)| join(&team.console, name, flags, ""));
    let ada = team.person("ada");
    ada.cli("token add big --role owner").fails(1, "takes the role owner");
    let token = ada.token("script");
    assert_eq!(column(&token.get("machines").json(), "name"), ["a"]);
    token.cli(&team.console, "run a --id j -- true").ok();
    assert_eq!(token.get("jobs/j").json()["startedBy"], "ada@example.com/script");
    assert_eq!(token.post("tokens", json!({ "name": "more", "role": "viewer" })).status, 403);
    wait_until("the token's use", || ada.get("tokens").json()[0]["lastUsedAt"].is_i64());

    cli(&team.console, "token add owners").ok();
    assert_eq!(column(&ada.get("tokens").json(), "name"), ["script"]);
    ada.cli("token revoke owners").fails(1, "there is no token owners");
    cli(&team.console, "login --as script").fails(1, "another person's");
    cli(&team.console, "token add script").ok();
    cli(&team.console, "token revoke script").ok();
    assert_eq!(token.get("machines").status, 200);

    cli(&team.console, "people admit ada@example.com --role viewer").ok();
    token.cli(&team.console, "run a -- true").fails(125, "takes the role operator");
    cli(&team.console, "people withdraw ada@example.com").ok();
    assert_eq!([token.get("machines").status, ada.get("machines").status], [401; 2]);

    // Leaving a group counts from the next attempt to sign in.
    let bo = team.sign_in("bo", json!({ "groups": "admins" }));
    let enrolment = bo.send("POST", "enrolments", "").json();
    assert_refused(&team.try_sign_in("bo", json!({})), "does not admit you");
    assert_eq!(bo.get("").status, 401);
    crate::fleet::pair(
        &team.console,
        &crate::support::Agent::new(""),
        enrolment["token"].as_str().unwrap(),
    )
    .fails(1, "enrolment token is wrong");
}

#[test]
fn a_role_on_one_machine_does_not_act_on_another_that_is_only_seen() {
    let team = Team::new(&["example.com --role viewer", "ada@example.com --role owner --label ci"]);
    let _agents =
        [("a", "--label ci"), ("b", "")].map(|(name, flags)| join(&team.console, name, flags, ""));
    cli(&team.console, "run b --id j -- true").ok();
    let ada = team.person("ada");
    for (words, code) in [
        ("run b -- true", 125),
        ("rerun j", 1),
        ("cancel j", 1),
        ("call b preflight.run", 1),
        ("grant b agent.git.read", 1),
        ("revoke b", 1),
        ("forward b --stdio 22", 1),
        ("call b repos.list --plugin ci", 1),
    ] {
        let refused = ada.cli(words).code(code);
        assert_has(refused.out() + &refused.err(), "has the role viewer");
    }
    for words in [
        "label a prod",
        "enrol",
        "people",
        "relay a --listen 127.0.0.1:0",
        "agent add x --runtime claude",
    ] {
        ada.cli(words).fails(1, "on the whole console");
    }
    ada.cli("grant a agent.git.read").ok();
    assert_eq!(ada.cli("run --all --json -- true").ok().out().matches("result").count(), 1);
    let has = |page: &str, text: &str| ada.browser.get(page).text().contains(text);
    assert!(
        has("machine?id=a", "Revoke this machine")
            && !has("machine?id=b", "Drain")
            && !has("job?id=j", "Run again")
    );
}

#[test]
fn removing_a_person_ends_their_sessions_tokens_channels_and_waiting_jobs() {
    let team = Team::new(&["example.com --role operator"]);
    let _agent = join(&team.console, "box", "", "");
    let (ada, bo) = (team.person("ada"), team.sign_in("bo", json!({})));
    let token = ada.token("script");
    token.cli(&team.console, "run --label none --wait 1h --detach --id waits -- true").ok();
    let waits = token.get("jobs/waits").json()["id"].as_str().unwrap().to_owned();
    let mut typing = ada.home.start(
        ada.home.command(&["console", "run", "box", "-i", "--", "cat"]).stdin(Stdio::piped()),
    );
    typing.type_line("hello");
    typing.await_out("hello");

    cli(&team.console, "people remove ADA@example.com").ok();
    assert_eq!(
        [ada.get("jobs"), token.get("jobs"), bo.get("")].map(|it| it.status),
        [401, 401, 200]
    );
    ada.cli("jobs").fails(1, "your session has ended");
    assert!(!typing.finish().0.status.success());
    let owner = ApiClient::owner(&team.console);
    wait_until("the channel's end", || owner.get("activity").text().contains("channel.closed"));
    assert_eq!(owner.get(&format!("jobs/{waits}")).json()["status"], "cancelled");
    assert_refused(&team.try_sign_in("ada", json!({})), "does not admit you");

    cli(&team.console, "people admit ada@example.com --role viewer").ok();
    team.sign_in("ada", json!({}));
    assert_eq!([ada.get("jobs"), token.get("jobs")].map(|it| it.status), [401; 2]);
}

#[test]
fn waiting_work_ends_with_its_callers_role() {
    let team = Team::new(&["example.com --role operator", "boss@example.com --role owner"]);
    let [ada, bo, boss] = ["ada", "bo", "boss"].map(|name| team.person(name));
    drop(team.pair(&ada, "laptop", ""));
    crate::fleet::await_presence(&team.console, "laptop@ada", false);
    ada.cli("share laptop --with bo@example.com --role owner").ok();
    let named = bo.cli("run laptop@ada --detach -- true").ok().out();
    let pull = json!({ "id": "pull", "verb": "repos.pull", "body": { "name": "app" } });
    bo.browser.send("POST", "machines/laptop@ada/requests", &pull.to_string());
    let token = bo.token("ci");
    let waits = "run --label gpu --wait 1h --detach --id narrowed -- true";
    let revoked = token.cli(&team.console, &waits.replace("narrowed", "revoked")).ok().out();
    bo.cli(waits).ok();
    let status = |person: &super::Person, id: &str| {
        person.get(&format!("jobs/{id}")).json()["status"].take()
    };

    ada.cli("unshare laptop --with bo@example.com").ok();
    assert_eq!(status(&ada, named.trim()), "cancelled");
    assert_eq!(ada.get("machines/laptop/requests/pull").json()["answer"]["code"], "not_granted");
    boss.token("ci");
    boss.cli("token revoke ci --person bo@example.com").ok();
    assert_eq!([status(&bo, revoked.trim()), status(&bo, "narrowed")], ["cancelled", "pending"]);

    boss.cli("people admit example.com --role operator --label ci").ok();
    let _other = join(&team.console, "other", "--label gpu", "");
    boss.cli("run --label gpu -- true").ok();
    assert_eq!(status(&bo, "narrowed"), "pending");
    let _allowed = join(&team.console, "allowed", "--label gpu,ci", "");
    bo.cli("wait narrowed").ok();

    ada.cli("share laptop").ok();
    boss.cli("people remove ada@example.com").ok();
    let laptop = boss.get("machines/laptop@ada").json();
    assert_eq!([&laptop["private"], &laptop["revoked"]], [true, true]);
    cli(&team.console, "token add root --role owner").ok();
    boss.cli("login --as root").fails(1, "only as your own");
}

#[test]
fn sessions_are_listed_ended_and_expire() {
    let team = Team::new(&["example.com --role viewer"]);
    let (ada, bo) = (team.person("ada"), team.person("bo"));
    let own = ada.cli("session list --json").ok().json();
    assert_eq!(column(&own, "kind"), ["command_line", "browser"]);
    assert_eq!(
        [&own[0]["current"], &own[0]["address"], &own[0]["expiresAt"]],
        [&json!(true), &json!("127.0.0.1"), &own[1]["expiresAt"]]
    );
    let end = format!("session end {}", own[1]["id"].as_str().unwrap());
    bo.cli(&end).fails(1, "there is no session");
    assert_eq!(cli(&team.console, "session --json").ok().json().as_array().unwrap().len(), 4);
    cli(&team.console, &end).ok();
    assert_eq!(ada.get("jobs").status, 401);

    // A cookie is no bearer token, and a link cannot outlast the session that made it.
    let cookie = bo.browser.cookie.split_once('=').unwrap().1.into();
    assert_eq!(ApiClient { url: team.console.url(), token: cookie }.get("jobs").status, 401);
    http::use_link(&ada.cli("login").ok().out());
    assert_eq!(ada.cli("session --json").ok().json()[0]["expiresAt"], own[0]["expiresAt"]);

    let brief = Team::with_flags(&["example.com --role viewer"], &["--session-lifetime", "3s"]);
    let browser = brief.sign_in("ada", json!({}));
    wait_until("the session to expire", || browser.get("").status == 401);
}

#[test]
fn a_command_line_is_signed_in_from_any_browser_and_signed_out() {
    let (team, home) = (Team::new(&["example.com --role viewer"]), Home::new());
    let browser = team.sign_in("ada", json!({}));
    let (denied, code) = team.ask_to_sign_in(&home);
    assert_has(browser.get(&format!("cli?user_code={}", code.to_lowercase())).text(), &code);
    browser.act(&format!("sign-ins/{code}/deny"), &[], "");
    denied.finish().fails(1, "denied");

    let (signing_in, code) = team.ask_to_sign_in(&home);
    browser.act(&format!("sign-ins/{code}/approve"), &[], "");
    assert_has(signing_in.finish().ok().out(), "Signed in as ada@example.com, until ");
    assert_has(home.run(&["console", "whoami"]).ok().out(), "Role: viewer");
    let file = home.path(".local/share/ac-agent/console/session.json");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077, 0);

    // The session goes to no other console.
    let other = Console::new(&[]);
    let mut whoami = home.command(&["console", "whoami"]);
    home.start(whoami.env("AC_CONSOLE_URL", other.url())).finish().fails(1, "AC_CONSOLE_TOKEN");

    assert_has(home.run(&["console", "signout"]).ok().out(), "Signed out.");
    assert_eq!(column(&browser.send("GET", "sessions", "").json(), "kind"), ["browser"]);
    home.run(&["console", "whoami"]).fails(1, "ac-agent console signin URL");
}
