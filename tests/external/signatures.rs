//! Requests that the real `ssh-keygen` has signed, and a console that has been stolen.

use std::process::Stdio;

use ac_protocol::{frame::Request, signing::Signature};
use serde_json::json;

use crate::support::{Agent, Home, Legacy, Script, Terminal, Transport, World, assert_has, read};

fn make_key(home: &Home, name: &str, kind: &str) -> String {
    home.start(home.program("ssh-keygen").args(["-q", "-N", "", "-t", kind, "-f", name]))
        .finish()
        .ok();
    home.path(name).display().to_string()
}

fn trust(agent: &Agent, key: &str) -> crate::support::Ran {
    agent.run(&["policy", "set", "trusted_keys", "--add", &format!("{key}.pub")])
}

#[test]
fn with_trusted_keys_only_what_they_signed_changes_anything() {
    let legacy =
        Legacy::new(Transport::Relay, |agent| drop(agent.write("repos/app/.git/HEAD", "")));
    let (world, console) = (&legacy.world, &legacy.world.console);
    let keys = ["ed25519", "ecdsa"].map(|kind| make_key(console, kind, kind));
    keys.iter().for_each(|key| drop(trust(&world.agent, key).ok()));
    trust(&world.agent, &make_key(console, "rsa", "rsa")).fails(1, "only Ed25519 and P-256");
    world.agent.run(&["policy", "set", "trusted_keys", &keys[0]]).fails(1, "is a private key");

    world.sh("true").fails(125, "add --sign-key");
    let stranger = make_key(console, "stranger", "ed25519");
    world
        .attach(&["--sign-key", &stranger], "true")
        .finish()
        .fails(125, "does not trust the key SHA256:");
    for key in &keys {
        assert_eq!(world.attach(&["--sign-key", key], "echo é").finish().ok().out(), "é\n");
    }
    world.attach(&["--id", "signed", "--sign-key", &keys[0]], "true").finish().ok();
    console.cli(&["rerun", "signed"]).fails(1, "console run --sign-key");
    for (verb, input) in [
        ("jobs.clear-finished", "{ }"),
        ("machine.drain", r#"{"undo": true}"#),
        ("repos.pull", r#"{"name": "app"}"#),
    ] {
        assert_eq!(console.cli(&["call", "box", verb, input]).json()["code"], "bad_signature");
        console.cli(&["call", "box", verb, input, "--sign-key", &keys[0]]).ok();
    }
    legacy
        .call("repos.pull", json!({ "name": "app" }))
        .refused_saying(403, "cannot carry a signature");
    legacy.call("repos.list", json!({})).ok();
    assert_eq!(console.machines()[0]["offer"]["signatureRequired"], true);
    assert_has(world.agent.run(&["audit"]).out(), r#""signedBy":"SHA256:"#);
}

#[test]
fn with_trusted_keys_input_and_terminals_need_a_signature_too() {
    let world = World::new();
    let (console, key) = (&world.console, make_key(&world.console, "key", "ed25519"));
    trust(&world.agent, &key).ok();
    let ran = console
        .run_with_input(&["console", "run", "box", "-i", "--sign-key", &key, "--", "cat"], b"text");
    assert_eq!(ran.ok().out(), "text");
    world
        .attach(&["--id", "t", "-t", "--detach", "--sign-key", &key], "echo ready; exec sh")
        .finish()
        .ok();
    Terminal::console(console, &["attach", "t"]).finish(125).see("--sign-key");
    let mut terminal = Terminal::console(console, &["attach", "t", "--sign-key", &key]);
    terminal.see("ready");
    console.relay.cut();
    terminal.press("exit 4\r");
    terminal.finish(4);
}

#[test]
fn a_console_can_neither_alter_a_signed_request_nor_run_it_again() {
    let (script, agent) = Script::start("retention.max_receipts = 1\nretention.max_jobs = 0");
    let key = make_key(&agent, "key", "ed25519");
    trust(&agent, &key).ok();
    let mut peer = script.accept();
    let sign = |mut request: Request, machine: &str, lifetime: i64| {
        let mut signature = Signature::new(request.issued_at, request.issued_at + lifetime);
        let message = signature.message(
            &machine.parse().unwrap(),
            &request.plugin,
            &request.id,
            &request.verb,
            &request.body,
        );
        let mut keygen = agent.home.start(
            agent
                .program("ssh-keygen")
                .args(["-Y", "sign", "-n", "ac-agent", "-f", &key])
                .stdin(Stdio::piped()),
        );
        keygen.type_in(&message);
        signature.ssh = keygen.finish().ok().out();
        request.signature = Some(signature.into());
        request
    };
    let plain = peer.job("j", "echo ran >> $HOME/runs");
    let signed = sign(plain.clone(), "m1", 60_000);
    type Forgery = fn(&mut Request);
    let forgeries: [Forgery; 5] = [
        |request| {
            let limited = [br#"{"limits":{"millicpus":10},"#, &request.body[1..]];
            request.body = limited.concat().into();
        },
        |request| request.id = "other".parse().unwrap(),
        |request| request.body = [&request.body[..], b" "].concat().into(),
        |request| request.signature.as_mut().unwrap().expires_at += 1,
        |request| request.signature.as_mut().unwrap().signed_at += 1,
    ];
    let forged = forgeries.map(|forge| {
        let mut request = signed.clone();
        forge(&mut request);
        request
    });
    let unfit = [("m2", 60_000), ("m1", -1), ("m1", 9 * 24 * 3_600_000)]
        .map(|(machine, lifetime)| sign(plain.clone(), machine, lifetime));
    forged
        .iter()
        .chain(&unfit)
        .for_each(|request| assert_eq!(peer.call(request)["code"], "bad_signature"));
    assert_eq!(peer.call(&signed)["ok"], true);
    peer.finish("j");

    // Unsigned cancels push its receipt out, and then it comes again with a new date.
    let mut again = signed.clone();
    let mut number = 0;
    crate::support::wait_until("the receipt to age out", || {
        number += 1;
        peer.call(&peer.request(
            &format!("c{number}"),
            "jobs.cancel",
            json!({ "id": format!("x{number}") }),
        ));
        again.issued_at += 3_600_000;
        peer.call(&again)["code"] == "outcome_unknown"
    });
    assert_eq!(read(agent.path("runs")), "ran\n");
}
