//! `context-pressure` and `subagent-cost`, on transcripts with known totals.

use std::{fs, os::unix::fs::symlink};

use ac_verb_test::{Machine, assert_has};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};

use super::{machine, read};

const SESSION: &str = "app/s1.jsonl";
const SUBAGENT: &str = "app/s1/subagents/agent-a1.jsonl";
const OPUS: &str = "claude-opus-4-5-20251101";
const COMPACTION: &str = "{\"type\":\"system\",\"subtype\":\"compact_boundary\"}\n";

fn scan(machine: &Machine, kind: &str) -> Value {
    machine.ok(&format!("scan.{kind}"), json!({}))["payload"].take()
}

fn put(machine: &Machine, path: &str, content: impl AsRef<[u8]>) -> String {
    machine.write(&format!("projects/{path}"), content)
}

/// The values of some fields, for each of the rows.
fn columns(rows: &Value, names: &[&str]) -> Value {
    let pick = |row: &Value| names.iter().map(|name| row[name].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(pick).collect()
}

fn line(id: &str, model: &str, usage: Value) -> String {
    let message =
        json!({ "id": id, "model": model, "content": [{ "text": "PRIVATE" }], "usage": usage });
    let record = json!({
        "message": message, "type": "assistant", "attributionAgent": "Explore",
        "cwd": "/src/app", "timestamp": format!("2026-01-01T00:00:0{}.000Z", id.len()),
    });
    format!("{record}\n")
}

fn prompt(id: &str, model: &str, tokens: u64) -> String {
    line(id, model, json!({ "input_tokens": tokens }))
}

#[test]
fn a_session_has_its_peak_its_compactions_and_its_unmarked_drops() {
    let machine = machine();
    let cached = json!({
        "input_tokens": 1000, "cache_read_input_tokens": 140_000,
        "cache_creation_input_tokens": 9000, "output_tokens": 7777,
    });
    let lines = [
        line("a", OPUS, cached.clone()),
        line("a", OPUS, cached),
        prompt("err", "<synthetic>", 0),
        COMPACTION.into(),
        prompt("bb", OPUS, 20_000),
        prompt("c", "claude-opus-5", 400_000),
        prompt("d", "claude-opus-5", 200_000),
        prompt("e", "claude-opus-5", 99_999),
    ];
    put(&machine, SESSION, lines.concat());
    put(&machine, "app/long.jsonl", prompt("a", "claude-sonnet-4-6", 300_000));
    put(&machine, "app/other.jsonl", prompt("a", "local-model", 5));
    put(&machine, "app/unanswered.jsonl", "{\"type\":\"user\"}\n");
    for elsewhere in [SUBAGENT, "app/agent-old.jsonl", "stray.jsonl"] {
        put(&machine, elsewhere, prompt("z", OPUS, 199_000));
    }
    symlink("app", machine.path("projects/alias")).unwrap();

    let payload = scan(&machine, "context-pressure");
    let expected = json!({
        "project": "app", "sessionId": "s1", "cwd": "/src/app",
        "startedAt": "2026-01-01T00:00:01.000Z", "endedAt": "2026-01-01T00:00:03.000Z",
        "messages": 5, "skippedLines": 0, "model": OPUS, "peakTokens": 150_000,
        "windowTokens": 200_000, "peakPercent": 75.0, "finalTokens": 99_999, "compactions": 1,
        "unmarkedDrops": 1,
    });
    assert_eq!(payload["sessions"][0], expected);
    assert_eq!(
        columns(&payload["sessions"], &["sessionId", "peakPercent"]),
        json!([["s1", 75.0], ["long", 30.0], ["other", null]])
    );
    assert_eq!(payload["unknownModels"], json!(["local-model"]));

    machine.configure("scans.models.claude-opus-5.window = 500_000");
    let payload = scan(&machine, "context-pressure");
    assert_eq!(payload["filesRead"], 0);
    assert_eq!(
        columns(&payload["sessions"], &["model", "peakPercent"])[0],
        json!(["claude-opus-5", 80.0])
    );
}

#[test]
fn a_message_is_priced_once_by_its_last_usage() {
    let machine = machine();
    let usage = |output| {
        json!({
            "input_tokens": 1000, "output_tokens": output, "cache_read_input_tokens": 100_000,
            "cache_creation_input_tokens": 30_000, "cache_creation": { "ephemeral_1h_input_tokens": 10_000 },
        })
    };
    let lines =
        [line("a", OPUS, usage(1)), prompt("b", "new-model", 50), line("a", OPUS, usage(2000))];
    put(&machine, SUBAGENT, lines.concat() + &line("a", OPUS, Value::Null));
    let tiers =
        prompt("c", "claude-haiku-5-5", 100_000) + &prompt("d", "claude-haiku-5-5", 100_002);
    put(&machine, "app/s1/subagents/workflows/wf_1/agent-a2.jsonl", tiers);
    for elsewhere in [SESSION, "app/s1/subagents/journal.jsonl", "app/s1/other/agent-x.jsonl"] {
        put(&machine, elsewhere, prompt("z", OPUS, 1));
    }

    let payload = scan(&machine, "subagent-cost");
    let names =
        ["sessionId", "agentId", "agentType", "workflow", "messages", "costUsd", "unpricedTokens"];
    // 0.005 in, 0.05 out, 0.05 read, 0.125 and 0.1 written; then 0.01, and 0.050001 at the higher tier.
    let expected = json!([
        ["s1", "a1", "Explore", null, 2, 0.33, 50],
        ["s1", "a2", "Explore", "workflows/wf_1", 2, 0.060_001, 0],
    ]);
    assert_eq!(columns(&payload["subagents"], &names), expected);
    let tokens = json!({
        "input": 1000, "output": 2000, "cacheRead": 100_000, "cacheWrite5m": 20_000, "cacheWrite1h": 10_000,
    });
    assert_eq!(payload["byModel"][OPUS]["tokens"], tokens);
    assert_eq!(payload["totals"]["costUsd"], 0.390_001);
    assert_eq!(payload["unpricedModels"], json!(["new-model"]));

    let example = include_str!("../../../../docs/scans.md").split("```toml\n").nth(1).unwrap();
    let own = "[scans.models.new-model]\ninput = 1000\noutput = 0\n\
               [scans.models.Claude-Opus-4-5]\ninput = 10\ncache_read = 0\n\
               [scans.models.claude-haiku-5-5]\nlong_prompt = { above = 200_000, factor = 5 }\n";
    machine.configure(&format!("{}{own}", example.split_once("```").unwrap().0));
    let payload = scan(&machine, "subagent-cost");
    assert_eq!(columns(&payload["subagents"], &["costUsd"]), json!([[0.56], [0.02]]));
    assert_eq!((&payload["filesRead"], &payload["unpricedModels"]), (&json!(0), &json!([])));
}

#[test]
fn untidy_transcripts_give_the_same_totals_and_no_content() {
    let machine = machine();
    let (first, second) = (prompt("a", OPUS, 1000), prompt("b", OPUS, 3000));
    let clean = format!("{first}{second}");
    let huge =
        first.replace("PRIVATE", &format!(r#"{}\"\n"#, "PRIVATE ".repeat(125)).repeat(50_000));
    for (name, content, skipped) in [
        ("clean", clean.clone(), 0),
        ("CRLF", clean.replace('\n', "\r\n"), 0),
        ("BOM", format!("\u{feff}{clean}"), 0),
        ("blank lines", format!("\n{first} \t\r\n\n{second}\n"), 0),
        ("no last break", clean.trim_end().into(), 0),
        ("half a line", clean.clone() + &prompt("c", OPUS, 9)[..120], 1),
        ("junk", format!("junk\n{first}7\n{{\"message\":{{\"usage\":3}}}}\n{second}"), 3),
        ("50 MB line", format!("{huge}{second}"), 0),
        ("half a long line", format!("{clean}{}", &huge[..1 << 20]), 1),
    ] {
        put(&machine, SESSION, &content);
        put(&machine, SUBAGENT, &content);
        let both = json!([scan(&machine, "context-pressure"), scan(&machine, "subagent-cost")]);
        assert_eq!(columns(&both, &["skippedLines"]), json!([[skipped], [skipped]]), "{name}");
        assert_eq!(
            columns(&both[0]["sessions"], &["messages", "peakTokens"]),
            json!([[2, 3000]]),
            "{name}"
        );
        assert_eq!(both[1]["totals"]["costUsd"], 0.02, "{name}");
        let caches = fs::read_dir(machine.state().join("scans")).unwrap();
        let stored: String = caches.map(|entry| read(entry.unwrap().path())).collect();
        assert!(stored.contains(OPUS) && !format!("{stored}{both}").contains("PRIVATE"), "{name}");
    }
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_counted() {
    let machine = machine();
    put(&machine, SESSION, prompt("a", OPUS, 1000));
    let wide = put(&machine, "app/wide.jsonl", b"\xff\xfe{\0}\0");
    let pipe = machine.path("projects/app/pipe.jsonl");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let payload = scan(&machine, "context-pressure");
    assert_eq!(columns(&payload["sessions"], &["sessionId"]), json!([["s1"]]));
    assert_eq!(columns(&payload["unreadable"], &["path"]), json!([[pipe], [wide]]));
    assert_has(payload["unreadable"][1]["error"].as_str().unwrap(), "UTF-16");
}
