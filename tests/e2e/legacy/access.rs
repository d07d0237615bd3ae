//! Health, pairing, grants, and the order of the checks before a verb.

use serde_json::{Value, json};

use crate::support::{
    Answer, CAPABILITIES, Legacy, Transport, files, on_both_http_transports, on_every_transport,
    read,
};

fn health(legacy: &Legacy) -> Value {
    Answer::from(legacy.server.send("GET /v1/health", &[], b"")).ok()
}

#[test]
fn before_pairing_only_health_and_pair_answer() {
    for transport in [Transport::Listener, Transport::Relay] {
        let legacy = Legacy::unpaired(transport, |_| {});
        let mut health = health(&legacy);
        health.as_object_mut().unwrap().remove("claudeDesktop");
        let expected = json!({
            "ok": true, "version": env!("CARGO_PKG_VERSION"), "apiVersion": 1, "machine": "box", "paired": false,
            "capabilities": CAPABILITIES, "grantsRevision": null, "link": { "paired": true, "connected": true },
        });
        assert_eq!(health, expected);
        for request in [
            "GET /v1/repos",
            "PUT /v1/grants",
            "GET /v1/preflight",
            "GET /v1/unknown",
            "POST /v1/health",
        ] {
            let response = legacy.server.send(request, &[("authorization", "Bearer guess")], b"");
            Answer::from(response).refused(401, "not paired");
        }
        legacy.redeem("ABCDEFGH").refused(401, "invalid code");
    }
}

#[test]
fn a_code_works_once_and_five_wrong_ones_void_it() {
    for transport in [Transport::Listener, Transport::Relay] {
        let legacy = Legacy::unpaired(transport, |_| {});
        let guess = |times| {
            (0..times).for_each(|_| drop(legacy.redeem("22222222").refused(401, "invalid code")))
        };
        let voided = legacy.mint_code(&[]);
        guess(5);
        legacy.redeem(&voided).refused(401, "invalid code");

        let code = legacy.mint_code(&[]);
        guess(4);
        let paired = legacy.redeem(&format!(" {} ", code.to_lowercase())).ok();
        let token = paired["token"].as_str().unwrap();
        assert_eq!(paired, json!({ "ok": true, "token": token, "machine": "box" }));
        legacy.redeem(&code).refused(401, "invalid code");
        assert_eq!(health(&legacy)["paired"], true);
        for file in files(&legacy.world.agent.path(""))
            .into_iter()
            .filter(|it| !it.to_str().unwrap().contains(".output"))
        {
            assert!(!read(&file).contains(token) && !read(&file).contains(&code), "{file:?}");
        }
    }
}

#[test]
fn pairing_again_keeps_the_old_token_until_the_code_is_used_and_then_forgets_its_grants() {
    on_both_http_transports(
        |_| {},
        |legacy| {
            let refusal = "already paired -- pass --force to re-pair (mints a fresh code)";
            legacy.world.agent.run(&["pair"]).fails(1, refusal);
            let stale = legacy.mint_code(&["--force"]);
            legacy.call("repos.list", json!({})).ok();
            let old = legacy.bearer.clone();
            legacy.pair(&["--force"]);
            legacy.redeem(&stale).refused(401, "invalid code");
            assert_eq!(
                legacy.call("repos.list", json!({})).refused(409, "grants out of date")["revision"],
                json!(null)
            );
            legacy.world.agent.run(&["unpair", "--legacy"]).ok();
            legacy.call("repos.list", json!({})).refused(401, "not paired");
            legacy.pair(&[]);
            legacy.bearer = old;
            legacy.call("repos.list", json!({})).refused(401, "unauthorized");
        },
    );
}

#[test]
fn the_checks_come_in_the_documented_order() {
    on_both_http_transports(
        |_| {},
        |legacy| {
            legacy.push_grants(json!(7), &["agent.git.read"]).ok();
            let pull = |headers: &[(&str, &str)]| {
                Answer::from(legacy.server.send("POST /v1/repos/x/pull", headers, b"not JSON"))
            };
            let (token, plugin) = (("authorization", &*legacy.bearer), ("x-ac-plugin", "reports"));
            pull(&[plugin]).refused(401, "unauthorized");
            pull(&[("authorization", "Bearer wrong")]).refused(401, "unauthorized");
            pull(&[("authorization", &legacy.bearer.replace("Bearer", "Basic"))])
                .refused(401, "unauthorized");
            pull(&[token]).refused(400, "missing X-AC-Plugin");
            pull(&[token, ("x-ac-plugin", "no spaces")]).refused(400, "invalid X-AC-Plugin");
            pull(&[token, plugin]).refused(400, "missing X-AC-Grants-Revision");
            let stale = pull(&[token, plugin, ("x-ac-grants-revision", "6")])
                .refused(409, "grants out of date");
            assert_eq!(stale["revision"], 7);
            let current = [token, plugin, ("x-ac-grants-revision", "7")];
            pull(&current).refused(403, "agent.git.pull is not granted to reports on box");
            legacy.push_grants(json!(7), &["agent.git.pull"]).ok();
            pull(&current).refused_saying(400, "invalid input");
            for request in
                ["GET /v1/unknown", "POST /v1/scan/unknown", "GET /v1/scan", "DELETE /v1/repos"]
            {
                Answer::from(legacy.as_console(request, &[], b"")).refused(404, "no such verb");
            }
        },
    );
}

#[test]
fn each_verb_needs_its_own_capability() {
    let name = json!({ "name": "x", "id": "x" });
    let needs = [
        ("desktop.open", "agent.desktop.open"),
        ("exec.claude", "agent.exec.claude"),
        ("exec.gh", "agent.exec.gh"),
        ("repos.pull", "agent.git.pull"),
        ("repos.list", "agent.git.read"),
        ("repos.status", "agent.git.read"),
        ("publish.mirror", "agent.publish.mirror"),
        ("scan.context-pressure", "agent.scan.context-pressure"),
        ("scan.memory-footprint", "agent.scan.memory-footprint"),
        ("scan.subagent-cost", "agent.scan.subagent-cost"),
        ("scan.toolchain-inventory", "agent.scan.toolchain-inventory"),
    ];
    let jobs =
        ["jobs.list", "jobs.get", "jobs.clear-finished"].map(|verb| (verb, "agent.exec.claude"));
    on_every_transport(
        |_| {},
        |legacy| {
            let over_http = legacy.transport != Transport::Socket;
            if over_http {
                legacy.push_grants(json!(1), &[]).ok();
            } else {
                legacy
                    .world
                    .console
                    .cli(&[&["ungrant", "box", "--plugin", "reports"], &CAPABILITIES[..]].concat())
                    .ok();
            }
            for (verb, capability) in
                needs.into_iter().chain(jobs.into_iter().filter(|_| over_http))
            {
                let error = format!("{capability} is not granted to reports on box");
                // Only a route needs the fields of its path.
                let input = if over_http { name.clone() } else { json!({}) };
                let refusal = legacy.call(verb, input).refused(403, &error);
                assert_eq!(
                    (&refusal["capability"], &refusal["plugin"]),
                    (&json!(capability), &json!("reports"))
                );
            }
        },
    );
}

#[test]
fn grants_are_the_consoles_and_survive_a_restart_with_their_revision_as_it_was_pushed() {
    on_both_http_transports(
        |_| {},
        |legacy| {
            let push = |legacy: &Legacy, headers, body: Value| {
                Answer::from(legacy.as_console(
                    "PUT /v1/grants",
                    headers,
                    body.to_string().as_bytes(),
                ))
            };
            push(legacy, &[("x-ac-plugin", "reports")], json!({ "revision": 2, "grants": {} }))
                .refused_saying(403, "not a plugin's");
            for bad in [
                json!({ "grants": {} }),
                json!({ "revision": null, "grants": {} }),
                json!({ "revision": 2, "grants": { "a": "b" } }),
            ] {
                push(legacy, &[], bad).refused_saying(400, "");
            }
            for revision in [json!("abc"), json!(1), json!("1")] {
                assert_eq!(
                    legacy.push_grants(revision.clone(), &CAPABILITIES).ok(),
                    json!({ "ok": true, "revision": revision })
                );
                assert_eq!(health(legacy)["grantsRevision"], revision);
            }
            legacy.restart();
            legacy.call("repos.list", json!({})).ok();
        },
    );
}

#[test]
fn the_owners_policy_binds_a_legacy_console_too() {
    on_every_transport(
        |agent| agent.configure("policy.deny = ['agent.git.read']"),
        |legacy| {
            legacy
                .call("repos.list", json!({}))
                .refused_saying(403, "policy does not allow agent.git.read");
            assert!(!health(legacy)["capabilities"].to_string().contains("agent.git.read"));
        },
    );
}

#[test]
fn a_browser_is_refused_even_with_the_token() {
    on_both_http_transports(
        |_| {},
        |legacy| {
            for (request, origin) in
                [("GET /v1/health", "https://example.com"), ("GET /v1/repos", "null")]
            {
                Answer::from(legacy.as_plugin(request, &[("origin", origin)], b""))
                    .refused_saying(403, "browser");
            }
        },
    );
}

#[test]
fn a_body_past_its_limit_is_refused_whether_or_not_its_length_is_declared() {
    on_every_transport(
        |_| {},
        |legacy| {
            let long = "x".repeat(3 << 20);
            legacy
                .call("repos.pull", json!({ "name": "x", "dryRun": long }))
                .refused(413, "request body too large");
            if legacy.transport != Transport::Socket {
                let chunked = format!("{:x}\r\n{long}\r\n0\r\n\r\n", long.len());
                for request in ["POST /v1/repos/x/pull", "POST /v1/pair"] {
                    let response = legacy.as_plugin(
                        request,
                        &[("transfer-encoding", "chunked")],
                        chunked.as_bytes(),
                    );
                    Answer::from(response).refused(413, "request body too large");
                }
            }
        },
    );
}
