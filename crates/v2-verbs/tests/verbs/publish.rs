//! `publish.mirror`: what it takes, and how it reads its ledger.

use ac_v2_verbs::publish::adopt;
use ac_verb_test::assert_has;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{machine, read};

const VERB: &str = "publish.mirror";
const LEDGER: &str = "state/published-ledger.json";

/// An input that sends these reports, each an href and its content.
fn publication(files: &[(&str, &str)], wanted: &[&str]) -> Value {
    let files =
        files.iter().map(|(href, it)| json!({ "href": href, "base64": STANDARD.encode(it) }));
    json!({ "files": files.collect::<Value>(), "wanted": wanted, "pdf": false, "prune": false })
}

#[test]
fn bad_input_is_refused_before_anything_is_written() {
    let machine = machine();
    let refuses = |input, saying| assert_eq!(machine.refuses(VERB, input, saying), "invalid");
    for href in [
        "",
        "a.txt",
        "/a.html",
        "../a.html",
        "a/../b.html",
        "./a.html",
        "a//b.html",
        "C:a.html",
        "C:/a.html",
        "//host/a.html",
        r"..\a.html",
        "a\0.html",
    ] {
        refuses(publication(&[("good.html", ""), (href, "")], &[]), "href");
        refuses(publication(&[], &[href]), "href");
    }
    for (field, value, saying) in [
        ("files", json!([{ "href": "a.html", "base64": "not base64" }]), "base64"),
        ("files", json!([{ "href": "a.html" }]), "base64"),
        ("wanted", json!("a.html"), "sequence"),
        ("pdf", json!("yes"), "boolean"),
        ("prune", Value::Null, "boolean"),
    ] {
        let mut input = publication(&[], &[]);
        input[field] = value;
        refuses(input, saying);
    }
    refuses(publication(&[("a.html", ""); 1001], &[]), "at most 1000");
    refuses(publication(&[("a.html", &"x".repeat((48 << 20) + 1))], &[]), "at most 48 MiB");
    assert!(!machine.path("mirror").exists());
    machine.ok(VERB, publication(&[("a.html", ""); 1000], &[]));
}

#[test]
fn a_ledger_that_is_foreign_or_damaged_never_widens_a_prune() {
    let machine = machine();
    let with_ledger = |ledger: &str| {
        machine.write("mirror/html/a.html", "");
        machine.write(LEDGER, ledger);
        machine
            .call(VERB, json!({ "files": [], "wanted": ["b.html"], "pdf": false, "prune": true }))
    };
    let stamped = |oldest: u32, dest: &str| {
        let format = json!({ "version": 9, "oldestReader": oldest });
        json!({ "format": format, "dest": machine.path(dest), "html": ["a.html"] }).to_string()
    };
    for (ledger, pruned) in [
        (&*stamped(1, "mirror"), 1),
        (&stamped(1, "another-mirror"), 0),
        ("\u{feff}{\r\n\"html\": [\"a.html\", \"../../.config/ac-agent/agent.toml\"]}\r\n", 1),
        (r#"{"files": ["a.html"]}"#, 0),
        ("{", 0),
    ] {
        assert_eq!(with_ledger(ledger)["html"]["pruned"], pruned, "{ledger}");
    }
    assert_eq!(read(machine.path(&format!("{LEDGER}.unread"))), "{");
    assert_eq!(with_ledger(&stamped(1, "another-mirror"))["ok"], true);
    let kept: Value = serde_json::from_str(&read(machine.path(LEDGER))).unwrap();
    assert_eq!(kept["former"][0]["html"], json!(["a.html"]));

    let refusal = with_ledger(&stamped(9, "mirror"));
    assert_eq!(refusal["code"], "internal");
    assert_has(refusal["error"].as_str().unwrap(), "upgrade ac-agent");
    let adopted = adopt(&machine.path("mirror"), &machine.state());
    assert_has(adopted.err().unwrap().message, "upgrade ac-agent");
    assert_eq!(read(machine.path(LEDGER)), stamped(9, "mirror"));
}
