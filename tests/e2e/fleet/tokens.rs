//! Named tokens, the sessions that stand for them, and enrolment tokens.

use serde_json::json;

use super::{ApiClient, Browser, cli, column, pair};
use crate::{
    http::{send, use_link},
    support::{Agent, Console, World, assert_has, files, wait_until},
};

#[test]
fn revoking_a_token_ends_its_sessions_links_and_enrolment_tokens() {
    let console = Console::new(&[]);
    let ann = ApiClient::new(&console, "ann --role owner");
    let (browser, other) = (ann.sign_in(), ApiClient::owner(&console).sign_in());
    let [link, enrolment] = ["login", "enrol"].map(|it| ann.cli(&console, it).ok().out());
    assert_eq!([ann.get("jobs").status, browser.get("jobs").status], [200; 2]);
    cli(&console, "token revoke ann").ok();
    // A new token of that name inherits nothing.
    ApiClient::new(&console, "ann --role owner");
    let followed = send("GET", link.trim(), &[], "");
    for reply in [ann.get("jobs"), ann.try_sign_in(), browser.get("jobs"), followed] {
        assert_eq!(reply.status, 401);
    }
    pair(&console, &Agent::new(""), &enrolment).code(1);
    assert!(console.machines().is_empty());
    assert_eq!(other.get("jobs").status, 200);
}

#[test]
fn a_token_expires_and_takes_its_session_with_it() {
    let console = Console::new(&[]);
    let brief = ApiClient::new(&console, "brief --expires 5s");
    let browser = brief.sign_in();
    wait_until("the token to expire", || brief.get("jobs").status == 401);
    assert_eq!([browser.get("").status, brief.try_sign_in().status], [401; 2]);
    cli(&console, "login --as brief").fails(1, "expired");
}

#[test]
fn a_token_is_shown_once_kept_as_a_hash_and_never_takes_anothers_name() {
    let console = Console::new(&[]);
    let ann = ApiClient::new(&console, "ann");
    cli(&console, "token add ann --role viewer").fails(1, "already");
    cli(&console, "token add Owner").fails(1, "name of the token");
    cli(&console, "token add ci --plugin ci --role owner").fails(1, "operator's or a viewer's");
    cli(&console, "token add ci --plugin console").fails(1, "is not `console`");
    cli(&console, "token revoke nobody").fails(1, "nobody");
    let listed = cli(&console, "token list --json").ok();
    assert_eq!(column(&listed.json(), "role"), ["operator"]);
    assert!(!listed.out().contains(&ann.token));
    for file in files(&console.path("data")) {
        let bytes = std::fs::read(&file).unwrap();
        assert!(memchr::memmem::find(&bytes, ann.token.as_bytes()).is_none(), "{file:?}");
    }
}

#[test]
fn a_plugins_token_has_only_its_own_grants_and_jobs() {
    let world = World::new();
    let (console, ci) = (&world.console, ApiClient::new(&world.console, "robot --plugin ci"));
    cli(console, "run box --id theirs -- echo private").ok();
    ci.cli(console, "run box --id refused -- true").fails(125, "agent.exec.command");
    cli(console, "grant box agent.exec.command --plugin ci").ok();
    assert_eq!(ci.cli(console, "run box --id mine -- echo hi").ok().out(), "hi\n");

    for query in ["jobs", "jobs?plugin=console", "jobs?machine=box"] {
        assert_eq!(column(&ci.get(query).json(), "id"), ["mine", "refused"]);
    }
    for part in ["", "/log", "/events", "/search?q=private"] {
        assert_eq!(ci.get(&format!("jobs/theirs{part}")).status, 404);
    }
    for action in ["cancel", "rerun"] {
        assert_eq!(ci.post(&format!("jobs/theirs/{action}"), json!({})).status, 404);
    }
    assert_eq!(ci.get("machines/box/requests/theirs").status, 404);
    assert_eq!(ci.get("machines/box/requests/theirs?plugin=console").status, 403);
    let listed = ci.cli(console, "call box jobs.list").ok().out();
    assert!(listed.contains("mine") && !listed.contains("theirs"), "{listed}");
    let grants = json!({ "ci": ["agent.exec.command"] });
    assert_eq!(ci.get("machines").json()[0]["grants"], grants);
    assert_eq!(ci.get("machines/box").json()["grants"], grants);
    assert_eq!(ci.try_sign_in().status, 403);
    cli(console, "login --as robot").fails(1, "bound to the plugin");
}

#[test]
fn behind_an_https_public_url_the_cookie_is_secure_and_links_name_that_url() {
    let cookie =
        |console: &Console| ApiClient::owner(console).try_sign_in().header("set-cookie").to_owned();
    assert!(!cookie(&Console::new(&[])).contains("Secure"));
    let console = Console::new(&["--public-url", "https://console.example/fleet"]);
    assert_has(cookie(&console), "HttpOnly; SameSite=Lax; Secure");
    let link = cli(&console, "login").ok().out();
    let path = link.trim().strip_prefix("https://console.example").unwrap();
    let reply = use_link(&format!("{}{path}", console.url()));
    let browser = Browser::after(&format!("{}/fleet", console.url()), &reply);
    assert_eq!(browser.get("settings").status, 200);
}

#[test]
fn a_qr_code_holds_a_link_that_signs_in_as_the_named_token() {
    let console = Console::new(&[]);
    ApiClient::new(&console, "phone --role viewer");
    let shown = cli(&console, "login --qr --as phone").ok();
    assert_has(shown.err(), "a phone cannot reach this address");
    let out = shown.out();
    let (drawing, link) = out.trim_end().rsplit_once('\n').unwrap();
    let code = qrcode::QrCode::with_error_correction_level(link, qrcode::EcLevel::L).unwrap();
    assert_eq!(drawing, code.render::<qrcode::render::unicode::Dense1x2>().build());
    let browser = Browser::after(&console.url(), &use_link(link));
    assert_eq!([browser.get("jobs").status, browser.get("new").status], [200, 403]);
}

#[test]
fn an_enrolment_token_pairs_its_number_of_machines_with_its_labels_and_grants() {
    let console = Console::new(&[]);
    let token = cli(&console, "enrol --uses 2 --label GPU,eu --grant agent.git.read").ok().out();
    for (name, code) in [("a", 0), ("b", 0), ("c", 1)] {
        pair(&console, &Agent::new(&format!("machine = '{name}'")), &token).code(code);
    }
    let machines = console.machines();
    assert_eq!(column(&json!(machines), "name"), ["a", "b"]);
    for machine in machines {
        assert_eq!(machine["labels"], json!(["eu", "gpu"]));
        assert_eq!(machine["grants"], json!({ "console": ["agent.git.read"] }));
    }
    cli(&console, "enrol --uses 0").fails(1, "from 1 to");
    cli(&console, "enrol --uses 2 --replace a").fails(1, "only one machine");

    let token = cli(&console, "enrol --uses 5").ok().out();
    assert_eq!(cli(&console, "enrol --revoke-all --json").ok().json()["count"], 1);
    pair(&console, &Agent::new(""), &token).code(1);
    let expired = cli(&console, "enrol --uses 5 --expires 1ms").ok().out();
    pair(&console, &Agent::new(""), &expired).code(1);
    assert_eq!(console.machines().len(), 2);
}
