//! Each route against each role, and signed out.

use std::collections::BTreeSet;

use serde_json::json;

use self::Role::{Operator, Owner, Viewer};
use super::{ApiClient, Browser, cli, column};
use crate::{
    http::{Reply, post_form, send},
    support::{Console, World, assert_has},
};

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Role {
    Viewer,
    Operator,
    Owner,
}

const PLUGINS_TOO: bool = true;
const PEOPLE: bool = false;

/// A route, its least role, who may, a body, and its status for those who may.
pub(super) const ROUTES: [(&str, Role, bool, &str, u16); 69] = [
    ("GET /machines", Viewer, PLUGINS_TOO, "", 200),
    ("GET /machines/{machine}", Viewer, PLUGINS_TOO, "", 200),
    ("POST /machines/{machine}", Owner, PEOPLE, "{}", 200),
    ("POST /machines/{machine}/grants", Owner, PEOPLE, "{}", 200),
    ("POST /machines/{machine}/forget", Owner, PEOPLE, "", 409),
    ("GET /machines/{machine}/channel", Operator, PLUGINS_TOO, "", 400),
    ("GET /machines/{machine}/relay", Viewer, PEOPLE, "", 200),
    ("POST /machines/{machine}/relay", Owner, PEOPLE, "{}", 200),
    ("GET /pairings/{code}", Owner, PEOPLE, "", 404),
    ("POST /pairings/{code}/approve", Owner, PEOPLE, "{}", 404),
    ("POST /pairings/{code}/deny", Owner, PEOPLE, "", 404),
    (
        "POST /machines/{machine}/requests",
        Viewer,
        PLUGINS_TOO,
        r#"{"id":"r","verb":"repos.list"}"#,
        200,
    ),
    ("GET /machines/{machine}/requests/{id}", Viewer, PLUGINS_TOO, "", 200),
    ("POST /dispatches", Operator, PLUGINS_TOO, r#"{"job":{"command":["true"]}}"#, 200),
    ("GET /jobs", Viewer, PLUGINS_TOO, "", 200),
    ("GET /jobs/{id}", Viewer, PLUGINS_TOO, "", 200),
    ("POST /jobs/{id}/cancel", Operator, PLUGINS_TOO, "", 200),
    ("POST /jobs/{id}/rerun", Operator, PLUGINS_TOO, "", 200),
    ("GET /jobs/{id}/log", Viewer, PLUGINS_TOO, "", 200),
    ("GET /jobs/{id}/events", Viewer, PLUGINS_TOO, "", 200),
    ("GET /jobs/{id}/search", Viewer, PLUGINS_TOO, "", 200),
    ("GET /jobs/{id}/diff", Viewer, PLUGINS_TOO, "", 404),
    ("POST /cancellations", Operator, PLUGINS_TOO, r#"{"jobs":[]}"#, 200),
    ("GET /jobs/{id}/artifacts", Viewer, PLUGINS_TOO, "", 200),
    ("GET /jobs/{id}/artifacts/{blob}", Viewer, PLUGINS_TOO, "", 404),
    ("POST /files", Operator, PLUGINS_TOO, r#"{"entries":[]}"#, 200),
    ("POST /blobs/{blob}", Operator, PLUGINS_TOO, "", 404),
    ("GET /secrets", Operator, PEOPLE, "", 200),
    ("POST /secrets", Owner, PEOPLE, r#"{"name":"NAME","value":"open sesame"}"#, 200),
    ("POST /secrets/{name}/remove", Owner, PEOPLE, "", 200),
    ("GET /conversations", Viewer, PLUGINS_TOO, "", 200),
    ("GET /conversations/{id}", Viewer, PLUGINS_TOO, "", 404),
    ("POST /conversations/{id}/jobs", Operator, PLUGINS_TOO, r#"{"job":{"prompt":"x"}}"#, 404),
    ("POST /conversations/{id}/pull-request", Operator, PLUGINS_TOO, "", 404),
    ("GET /agents", Viewer, PEOPLE, "", 200),
    ("POST /agents", Operator, PEOPLE, r#"{"name":"NAME","runtime":"codex","replace":true}"#, 200),
    ("GET /agents/{name}", Viewer, PEOPLE, "", 200),
    ("GET /machines/{machine}/skills", Viewer, PEOPLE, "", 200),
    ("POST /machines/{machine}/skills", Operator, PEOPLE, r#"{"agent":"NAME"}"#, 200),
    ("POST /agents/{name}/remove", Operator, PEOPLE, "", 404),
    ("GET /usage", Viewer, PEOPLE, "", 200),
    ("POST /usage/rebuild", Operator, PEOPLE, "", 200),
    ("GET /activity", Viewer, PEOPLE, "", 200),
    ("POST /login-links", Viewer, PEOPLE, "", 200),
    ("POST /enrolments", Owner, PEOPLE, "", 200),
    ("POST /enrolments/revoke", Owner, PEOPLE, "", 200),
    ("GET /tokens", Owner, PEOPLE, "", 200),
    ("POST /tokens", Owner, PEOPLE, r#"{"name":"NAME","role":"viewer"}"#, 200),
    ("POST /tokens/{name}/revoke", Owner, PEOPLE, "", 200),
    ("GET /notifiers", Owner, PEOPLE, "", 200),
    ("POST /notifiers", Owner, PEOPLE, r#"{"name":"NAME","kind":"ntfy","url":"URL"}"#, 200),
    ("POST /notifiers/{name}/test", Owner, PEOPLE, "", 200),
    ("POST /notifiers/{name}/remove", Owner, PEOPLE, "", 200),
    ("POST /machines/{machine}/share", Owner, PEOPLE, "{}", 409),
    ("POST /machines/{machine}/unshare", Owner, PEOPLE, "{}", 409),
    ("GET /identity", Viewer, PLUGINS_TOO, "", 200),
    ("GET /people", Owner, PEOPLE, "", 200),
    ("POST /people/remove", Owner, PEOPLE, r#"{"who":"a@example.com"}"#, 404),
    ("GET /admissions", Owner, PEOPLE, "", 200),
    ("POST /admissions", Owner, PEOPLE, r#"{"who":"group:NAME","role":"viewer"}"#, 200),
    ("POST /admissions/withdraw", Owner, PEOPLE, r#"{"who":"group:NAME"}"#, 200),
    ("GET /sessions", Viewer, PEOPLE, "", 200),
    ("POST /sessions/{id}/end", Viewer, PEOPLE, "", 404),
    ("POST /sign-ins/{code}/approve", Viewer, PEOPLE, "", 404),
    ("POST /sign-ins/{code}/deny", Viewer, PEOPLE, "", 404),
    ("POST /mcp-consents", Operator, PEOPLE, r#"{"query":"","token":"t"}"#, 400),
    ("GET /metrics", Viewer, PEOPLE, "", 200),
    ("GET /openapi.json", Viewer, PLUGINS_TOO, "", 200),
    // Last, since the others need the machine.
    ("POST /machines/{machine}/revoke", Owner, PEOPLE, "", 200),
];

pub(super) const PAGES: [(&str, Role); 18] = [
    ("", Viewer),
    ("machine?id=box", Viewer),
    ("grants?machine=box", Viewer),
    ("new", Operator),
    ("jobs", Viewer),
    ("conversations", Viewer),
    ("machines", Viewer),
    ("run?id=all", Viewer),
    ("job?id=j", Viewer),
    ("terminal?id=j", Operator),
    ("lines?id=j", Viewer),
    ("agents", Viewer),
    ("usage", Viewer),
    ("activity", Viewer),
    ("settings", Owner),
    ("device", Owner),
    ("people", Owner),
    ("cli", Viewer),
];

fn people(console: &Console) -> [(Role, ApiClient); 3] {
    [Viewer, Operator, Owner]
        .map(|role| (role, ApiClient::new(console, &format!("a-{role:?} --role {role:?}"))))
}

fn expected(is_allowed: bool, status: u16) -> u16 {
    if is_allowed { status } else { 403 }
}

#[test]
fn the_table_of_roles_has_every_route_of_the_openapi_document() {
    let console = Console::new(&[]);
    let document = cli(&console, "openapi").ok().json();
    let mut documented = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, it) in methods.as_object().unwrap() {
            let role = it["x-role"].as_str().unwrap().to_owned();
            let route = format!("{} {path}", method.to_uppercase());
            documented.insert((route, role, it["x-plugin-tokens"] == true));
        }
    }
    let tested = ROUTES.map(|(route, role, plugins, ..)| {
        (route.to_owned(), format!("{role:?}").to_lowercase(), plugins)
    });
    assert_eq!(documented, tested.into());
    assert_eq!(ApiClient::owner(&console).get("openapi.json").json(), document);
}

#[test]
fn each_route_of_the_api_takes_its_role_by_token_or_by_cookie() {
    type Send = Box<dyn Fn(&str, &str, &str) -> Reply>;
    let (world, topic) = (World::new(), super::notifiers::Receiver::new(&[]));
    let console = &world.console;
    cli(console, "grant box agent.exec.command --plugin ci").ok();
    cli(console, "run box --id of-console -- true").ok();
    cli(console, "run box --id of-ci --plugin ci -- true").ok();
    let mut callers: Vec<(Role, &str, Send)> = Vec::new();
    for (role, client) in people(console) {
        let browser = client.sign_in();
        callers.push((role, "token", Box::new(move |a, b, c| client.send(a, b, c))));
        callers.push((role, "cookie", Box::new(move |a, b, c| browser.send(a, b, c))));
    }
    for role in [Viewer, Operator] {
        let client = ApiClient::new(console, &format!("ci-{role:?} --role {role:?} --plugin ci"));
        callers.push((role, "plugin", Box::new(move |a, b, c| client.send(a, b, c))));
    }
    let stranger = ApiClient { url: console.url(), token: "wrong".into() };

    for (route, least, is_for_plugins, body, status) in ROUTES {
        let (method, path) = route.split_once(" /").unwrap();
        for (role, kind, send) in &callers {
            let is_plugin = *kind == "plugin";
            let path = path
                .replace("{machine}", "box")
                .replace("{blob}", &format!("{}-1", "0".repeat(64)))
                .replace("{code}", "BBBB-BBBB")
                .replace("agents/{name}/remove", "agents/none/remove")
                .replace("{name}", kind)
                .replace("requests/{id}", "requests/r")
                .replace("{id}", if is_plugin { "of-ci" } else { "of-console" });
            let body = body.replace("NAME", kind).replace("URL", &topic.url);
            assert_eq!(stranger.send(method, &path, &body).status, 401, "{route}");
            let signed_out = Browser::signed_out(console).send(method, &path, &body);
            assert_eq!(signed_out.status, 401, "{route}");
            let reply = send(method, &path, &body);
            let is_right_kind = match *kind {
                "plugin" => is_for_plugins,
                // Or a session could renew itself.
                "cookie" => route != "POST /login-links",
                // Only a session can consent.
                _ => !route.contains("/sign-ins/") && !route.contains("/mcp-consents"),
            };
            let wanted = expected(*role >= least && is_right_kind, status);
            assert_eq!(reply.status, wanted, "{route}, {role:?} by {kind}: {}", reply.text());
        }
    }
}

#[test]
fn an_action_of_a_page_takes_the_role_of_its_route() {
    let world = World::new();
    let browsers = people(&world.console).map(|(role, client)| (role, client.sign_in()));
    for (route, least, _, body, _) in ROUTES {
        let Some(path) = route.strip_prefix("POST /") else { continue };
        let path = path.replace("{machine}", "box").replace(['{', '}'], "");
        for (role, browser) in browsers.iter().filter(|(role, _)| *role < least) {
            assert_eq!(browser.act(&path, &[], body).status, 403, "{route}, {role:?}");
        }
    }
}

#[test]
fn the_table_of_pages_has_every_page() {
    let source = include_str!("../../../crates/console-pages/src/lib.rs");
    let routed = source.split(".route(").skip(1).map(|rest| rest.split('"').nth(1).unwrap());
    let shown = PAGES.map(|(page, _)| page.split('?').next().unwrap());
    // These have tests of their own.
    let others = [
        "conversation",
        "panel",
        "authorize",
        "provider",
        "callback",
        "login",
        "logout",
        "assets/{version}/{name}",
    ];
    assert_eq!(
        routed.map(|path| &path[1..]).collect::<BTreeSet<_>>(),
        shown.into_iter().chain(others).collect()
    );
}

#[test]
fn each_page_takes_its_role_and_comes_with_a_strict_content_policy() {
    let world = World::new();
    cli(&world.console, "run box --id j -- echo for-members").ok();
    cli(&world.console, "run --all --id all -- true").ok();
    let browsers = people(&world.console).map(|(role, client)| (role, client.sign_in()));
    let outsider = Browser::signed_out(&world.console);
    for (page, least) in PAGES {
        let refusal = outsider.get(page);
        assert_eq!(refusal.status, 401, "/{page}");
        assert_has(refusal.text(), r#"action="login""#);
        assert!(!refusal.text().contains("for-members"));
        for (role, browser) in &browsers {
            let reply = browser.get(page);
            let wanted = expected(*role >= least, 200);
            assert_eq!(reply.status, wanted, "/{page}, {role:?}: {}", reply.text());
            for policy in [&reply, &refusal].map(|it| it.header("content-security-policy")) {
                assert_has(policy, "default-src 'none'; script-src 'self';");
                assert!(!policy.contains("unsafe") && !policy.contains('*'));
            }
        }
    }
    let sign_in = outsider.get("login").text();
    let style = sign_in.split('"').find(|it| it.ends_with("/console.css")).unwrap();
    let replies =
        [style, "assets/old/console.css", "assets/old/none", "login"].map(|it| outsider.get(it));
    assert_eq!(replies.each_ref().map(|it| it.status), [200, 200, 404, 401]);
    assert_eq!(
        replies.map(|it| it.header("cache-control") == "no-store"),
        [false, true, true, true]
    );
}

#[test]
fn each_form_of_the_pages_takes_its_role_and_its_form_token() {
    let world = World::new();
    let console = &world.console;
    let machine = column(&json!(console.machines()), "id").remove(0);
    let panel = |kind| [("machine", &*machine), ("request", kind), ("kind", kind)];
    type Fields<'a> = &'a [(&'a str, &'a str)];
    let forms: [(&str, Fields, Role, u16); 3] = [
        ("panel", &panel("repos"), Viewer, 200),
        ("panel", &panel("preflight"), Operator, 200),
        ("logout", &[], Viewer, 303),
    ];
    let browsers = people(console).map(|(role, client)| (role, client.sign_in()));
    for (page, fields, least, status) in forms {
        assert_eq!(Browser::signed_out(console).submit(page, fields).status, 401, "{page}");
        for (role, browser) in &browsers {
            let forged = [&[("form_token", "guessed")], fields].concat();
            let url = format!("{}/{page}", console.url());
            assert_eq!(post_form(&url, &browser.cookie, &forged).status, 401, "{page}");
            let reply = crate::support::wait_for("the machine's answer", || {
                Some(browser.submit(page, fields)).filter(|reply| reply.status != 202)
            });
            let wanted = expected(*role >= least, status);
            assert_eq!(reply.status, wanted, "{page} {fields:?}, {role:?}: {}", reply.text());
        }
    }
    assert!(browsers.iter().all(|(_, browser)| browser.get("").status == 401));
}

#[test]
fn an_operator_manages_schedules_on_the_machines_page_and_a_viewer_cannot() {
    let world = World::with("policy.allow = ['agent.exec.command', 'agent.tools.schedule']");
    let machine = column(&json!(world.console.machines()), "id").remove(0);
    let [viewer, operator, _] = people(&world.console).map(|(_, client)| client.sign_in());
    let act = |browser: &Browser, action: &str, body| {
        let request = json!({ "verb": format!("schedules.{action}"), "body": body });
        browser.send("POST", "machines/box/requests?holdMs=20000", &request.to_string())
    };
    let panel = |browser: &Browser, request: &str| {
        let fields = [("machine", &*machine), ("request", request), ("kind", "schedules")];
        browser.submit("panel", &fields).text()
    };
    assert_has(operator.get("machine?id=box").text(), "schedules.add");
    let page = viewer.get("machine?id=box").text();
    assert!(page.contains("kind=schedules") && !page.contains("schedules.add"));

    let (when, job) = (json!({ "daily": "09:00" }), json!({ "command": ["echo", "<i>"] }));
    act(
        &operator,
        "add",
        json!({ "id": "s", "name": "<b>Nightly</b>", "when": when, "body": job }),
    );
    let job = act(&operator, "run", json!({ "id": "s" })).json()["answer"]["job"].take();
    let link = format!("job?id={}", job.as_str().unwrap());
    let list = panel(&operator, "first");
    for shown in
        ["&lt;b&gt;Nightly", "echo '&lt;i&gt;'", "daily at 09:00", &link, ">Pause<", ">Remove<"]
    {
        assert_has(&list, shown);
    }
    crate::support::wait_until("the job's page", || {
        viewer.get(&link).text().contains("&lt;b&gt;Nightly")
    });
    let viewers = panel(&viewer, "viewers");
    assert!(viewers.contains("&lt;b&gt;Nightly") && !viewers.contains("<form"));
    for action in ["add", "run", "pause", "resume", "remove"] {
        assert_eq!(act(&viewer, action, json!({ "id": "s" })).status, 403, "{action}");
    }
    act(&operator, "pause", json!({ "id": "s" }));
    assert_has(panel(&operator, "second"), ">Resume<");
    act(&operator, "remove", json!({ "id": "s" }));
    assert_has(panel(&operator, "third"), "None yet.");
}

#[test]
fn a_refusal_names_the_role_that_is_needed() {
    let world = World::new();
    let viewer = ApiClient::new(&world.console, "ann --role viewer");
    viewer.cli(&world.console, "run box -- true").fails(125, "takes the role operator");
}

#[test]
fn only_an_owner_acts_as_a_plugin_or_signs_in_as_another() {
    let world = World::new();
    cli(&world.console, "grant box agent.exec.command --plugin ci").ok();
    cli(&world.console, "run box --id j --plugin ci -- true").ok();
    ApiClient::new(&world.console, "other --role owner");
    let actions = [
        ("machines/box/requests", json!({ "verb": "repos.list", "plugin": "ci" })),
        ("machines/box/requests?plugin=ci", json!({ "verb": "repos.list" })),
        ("dispatches", json!({ "plugin": "ci", "job": { "command": ["true"] } })),
        ("jobs/j/rerun", json!({})),
        ("login-links", json!({ "as": "other" })),
    ];
    for (role, client) in people(&world.console) {
        for (path, body) in &actions {
            let status = client.post(path, body.clone()).status;
            assert_eq!(status, expected(role == Owner, 200), "{path}, {role:?}");
        }
    }
}

#[test]
fn a_cookie_acts_only_with_its_own_sessions_form_token() {
    let console = Console::new(&[]);
    let [browser, other] = [(); 2].map(|()| ApiClient::owner(&console).sign_in());
    let posts = ROUTES.iter().filter_map(|(route, ..)| route.strip_prefix("POST "));
    for path in posts.map(|path| path.replace(['{', '}'], "")) {
        let cookie = ("cookie", &*browser.cookie);
        for url in ["api", "act"].map(|root| format!("{}/{root}{path}", console.url())) {
            for headers in [&[cookie][..], &[cookie, ("x-form-token", &other.form_token)]] {
                assert_eq!(send("POST", &url, headers, "{}").status, 401, "{url}");
            }
        }
    }
    assert_eq!(browser.send("POST", "enrolments", "").status, 200);
}
