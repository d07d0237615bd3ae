//! Every verb, by every way in, for every role.

use ac_catalog::Role::{self, Operator, Owner, Viewer};
use serde_json::{Value, json};

use super::{ApiClient, fake_machine::FakeMachine};
use crate::{
    http::Reply,
    support::{Console, verbs},
};

/// Written out, so that no verb becomes a viewer's, or stops being an owner's, by accident.
const FOR_VIEWERS: [&str; 9] = [
    "jobs.diff",
    "jobs.get",
    "jobs.list",
    "repos.list",
    "repos.status",
    "schedules.get",
    "schedules.list",
    "skills.list",
    "worktrees.list",
];
const FOR_OWNERS: [&str; 4] = ["jobs.approve", "jobs.session", "update.start", "not.yet.known"];
const FOR_NO_PLUGIN: [&str; 1] = ["skills.bind"];
const REQUESTS: &str = "machines/box/requests";

/// Takes a method, a path and a body.
type Send = dyn Fn(&str, &str, &str) -> Reply;

struct Caller {
    role: Role,
    way: &'static str,
    send: Box<Send>,
}

fn callers(console: &Console) -> Vec<Caller> {
    let mut callers = Vec::new();
    for role in [Viewer, Operator, Owner] {
        let client = ApiClient::new(console, &format!("a-{role} --role {role}"));
        let browser = client.sign_in();
        callers.push(Caller {
            role,
            way: "token",
            send: Box::new(move |a, b, c| client.send(a, b, c)),
        });
        callers.push(Caller {
            role,
            way: "cookie",
            send: Box::new(move |a, b, c| browser.send(a, b, c)),
        });
    }
    for role in [Viewer, Operator] {
        let client = ApiClient::new(console, &format!("ci-{role} --role {role} --plugin ci"));
        callers.push(Caller {
            role,
            way: "plugin",
            send: Box::new(move |a, b, c| client.send(a, b, c)),
        });
    }
    callers
}

fn least_role(verb: &str) -> Role {
    match verb {
        _ if FOR_VIEWERS.contains(&verb) => Viewer,
        _ if FOR_OWNERS.contains(&verb) => Owner,
        _ => Operator,
    }
}

fn scheduled(verb: &str, body: &Value) -> Value {
    json!({ "when": { "daily": "09:00" }, "verb": verb, "body": body })
}

/// A console whose machine is offline, so that it stores what it allows and nothing runs.
fn console() -> Console {
    let console = Console::new(&[]);
    FakeMachine::new(&console, "box").leave(&console);
    console
}

#[test]
fn each_verb_takes_its_role_when_it_is_called_scheduled_or_its_answer_is_read() {
    let console = console();
    let (owner, callers) = (ApiClient::owner(&console), callers(&console));
    let declared = verbs().iter().map(|verb| verb["name"].as_str().unwrap());
    for verb in declared.chain(["demo:tool", "not.yet.known"]) {
        let body = match verb {
            "schedules.add" => scheduled("repos.list", &json!({})),
            "schedule.schedule_command" => json!({ "command": "true", "every_seconds": 60 }),
            "skills.bind" => json!({ "agents": [] }),
            _ => json!({}),
        };
        let call = json!({ "verb": verb, "body": body });
        let later = json!({  "verb": "schedules.add", "body": scheduled(verb, &body) });

        for Caller { role, way, send } in &callers {
            let may =
                *role >= least_role(verb) && !(*way == "plugin" && FOR_NO_PLUGIN.contains(&verb));
            // What an owner has asked on its behalf, so that there is an answer to read.
            let mut earlier = call.clone();
            earlier["plugin"] = json!(if *way == "plugin" { "ci" } else { "console" });
            let id =
                owner.post(REQUESTS, earlier).json()["id"].as_str().unwrap_or("none").to_owned();
            for (action, reply, is_allowed) in [
                ("call", send("POST", REQUESTS, &call.to_string()), may),
                ("read", send("GET", &format!("{REQUESTS}/{id}"), ""), may),
                ("schedule", send("POST", REQUESTS, &later.to_string()), may && *role >= Operator),
            ] {
                assert_eq!(
                    reply.status == 200,
                    is_allowed,
                    "{action} {verb}, {role} by {way}: {}",
                    reply.text()
                );
                assert!([200, 403, 404].contains(&reply.status), "{}", reply.text());
            }
        }
    }
}

#[test]
fn no_other_spelling_of_a_verb_gets_past_the_console() {
    let console = console();
    let callers = callers(&console);
    for verb in verbs() {
        let [name, tool] = ["name", "tool"].map(|key| verb[key].as_str().unwrap());
        // An owner may call what only a later agent knows. To this one, that is an unknown verb.
        for (spelling, is_for_owners) in [(tool, false), (&name.to_uppercase(), true)] {
            let later = json!({ "verb": "schedules.add", "body": scheduled(spelling, &json!({})) });
            for Caller { role, way, send } in &callers {
                for request in [&json!({ "verb": spelling }), &later] {
                    let is_stored = send("POST", REQUESTS, &request.to_string()).status == 200;
                    assert_eq!(
                        is_stored,
                        is_for_owners && *role == Owner,
                        "{request}, {role} by {way}"
                    );
                }
            }
        }
    }
}
