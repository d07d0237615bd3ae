//! `context-pressure` and `subagent-cost`, on transcripts with known totals.

use std::{fs, os::unix::fs::symlink, time::SystemTime};

use serde_json::{Value, json};

use super::scans::{columns, make_pipe, scan};
use crate::support::{Legacy, Transport, assert_has, files, read};

const SESSION: &str = "app/s1.jsonl";
const SUBAGENT: &str = "app/s1/subagents/agent-a1.jsonl";
const OPUS: &str = "claude-opus-4-5-20251101";
const COMPACTION: &str = "{\"type\":\"system\",\"subtype\":\"compact_boundary\"}\n";

fn machine() -> Legacy {
    Legacy::new(Transport::Listener, |_| {})
}

fn put(legacy: &Legacy, path: &str, content: impl AsRef<[u8]>) -> String {
    legacy.world.agent.write(&format!(".claude/projects/{path}"), content)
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

fn cost(legacy: &Legacy) -> Value {
    scan(legacy, "subagent-cost")["totals"]["costUsd"].take()
}

fn read_and_cached(legacy: &Legacy) -> Value {
    columns(&json!([scan(legacy, "subagent-cost")]), &["filesRead", "filesCached"])[0].take()
}

#[test]
fn a_session_has_its_peak_its_compactions_and_its_unmarked_drops() {
    let legacy = machine();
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
    put(&legacy, SESSION, lines.concat());
    put(&legacy, "app/long.jsonl", prompt("a", "claude-sonnet-4-6", 300_000));
    put(&legacy, "app/other.jsonl", prompt("a", "local-model", 5));
    put(&legacy, "app/unanswered.jsonl", "{\"type\":\"user\"}\n");
    for elsewhere in [SUBAGENT, "app/agent-old.jsonl", "stray.jsonl"] {
        put(&legacy, elsewhere, prompt("z", OPUS, 199_000));
    }
    symlink("app", legacy.world.agent.path(".claude/projects/alias")).unwrap();

    let payload = scan(&legacy, "context-pressure");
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

    legacy.world.agent.configure("scans.models.claude-opus-5.window = 500_000");
    let payload = scan(&legacy, "context-pressure");
    assert_eq!(payload["filesRead"], 0);
    assert_eq!(
        columns(&payload["sessions"], &["model", "peakPercent"])[0],
        json!(["claude-opus-5", 80.0])
    );
}

#[test]
fn a_message_is_priced_once_by_its_last_usage() {
    let legacy = machine();
    let usage = |output| {
        json!({
            "input_tokens": 1000, "output_tokens": output, "cache_read_input_tokens": 100_000,
            "cache_creation_input_tokens": 30_000, "cache_creation": { "ephemeral_1h_input_tokens": 10_000 },
        })
    };
    let lines =
        [line("a", OPUS, usage(1)), prompt("b", "new-model", 50), line("a", OPUS, usage(2000))];
    put(&legacy, SUBAGENT, lines.concat() + &line("a", OPUS, Value::Null));
    let tiers =
        prompt("a", "claude-haiku-5-5", 100_000) + &prompt("b", "claude-haiku-5-5", 100_002);
    put(&legacy, "app/s1/subagents/workflows/wf_1/agent-a2.jsonl", tiers);
    for elsewhere in [SESSION, "app/s1/subagents/journal.jsonl", "app/s1/other/agent-x.jsonl"] {
        put(&legacy, elsewhere, prompt("z", OPUS, 1));
    }

    let payload = scan(&legacy, "subagent-cost");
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

    let example = include_str!("../../../docs/scans.md").split("```toml\n").nth(1).unwrap();
    let own = "[scans.models.new-model]\ninput = 1000\noutput = 0\n\
               [scans.models.Claude-Opus-4-5]\ninput = 10\ncache_read = 0\n\
               [scans.models.claude-haiku-5-5]\nlong_prompt = { above = 200_000, factor = 5 }\n";
    legacy.world.agent.configure(&format!("{}{own}", example.split_once("```").unwrap().0));
    let payload = scan(&legacy, "subagent-cost");
    assert_eq!(columns(&payload["subagents"], &["costUsd"]), json!([[0.56], [0.02]]));
    assert_eq!((&payload["filesRead"], &payload["unpricedModels"]), (&json!(0), &json!([])));
}

#[test]
fn a_mistaken_price_is_named() {
    for (setting, advice) in [
        ("input = -1", "a number from 0"),
        ("input = nan", "a number from 0"),
        ("window = 0", "nonzero"),
        ("Cache-Read = 1", "must be spelled `cache_read`"),
        ("long_prompt = { above = 150000, factor = 2 }", "a multiple of 100000"),
    ] {
        crate::support::Agent::new(&format!("scans.models.m.{setting}"))
            .run(&["serve"])
            .fails(1, advice);
    }
}

#[test]
fn only_changed_transcripts_are_read_again() {
    let mut legacy = machine();
    let path = put(&legacy, SUBAGENT, prompt("a", OPUS, 1000));
    let other = put(&legacy, "app/s2/subagents/agent-b.jsonl", prompt("b", OPUS, 1000));
    assert_eq!(read_and_cached(&legacy), json!([2, 0]));
    legacy.restart();
    assert_eq!(read_and_cached(&legacy), json!([0, 2]));

    let rewrite = |content: String, time| {
        fs::write(&path, content).unwrap();
        fs::File::open(&path).unwrap().set_modified(time).unwrap();
    };
    rewrite(prompt("a", OPUS, 3000), SystemTime::UNIX_EPOCH);
    assert_eq!((read_and_cached(&legacy), cost(&legacy)), (json!([1, 1]), json!(0.02)));
    rewrite(prompt("a", OPUS, 19_000), SystemTime::UNIX_EPOCH);
    assert_eq!(cost(&legacy), 0.1);
    fs::remove_file(other).unwrap();
    assert_eq!(cost(&legacy), 0.095);

    let cache = legacy.world.agent.state().join("scans/subagent-cost.json");
    assert!(!read(&cache).contains("agent-b"));
    for damaged in ["", &read(&cache)[..90], r#"{"format":{"version":1,"oldestReader":1}}"#] {
        fs::write(&cache, damaged).unwrap();
        assert_eq!(
            [read_and_cached(&legacy), read_and_cached(&legacy)],
            [json!([1, 0]), json!([0, 1])]
        );
    }
    let newer = r#"{"format":{"version":9,"oldestReader":9}}"#;
    fs::write(&cache, newer).unwrap();
    assert_eq!((cost(&legacy), &*read(&cache)), (json!(0.095), newer));
}

#[test]
fn untidy_transcripts_give_the_same_totals_and_no_content() {
    let legacy = machine();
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
        put(&legacy, SESSION, &content);
        put(&legacy, SUBAGENT, &content);
        let both = json!([scan(&legacy, "context-pressure"), scan(&legacy, "subagent-cost")]);
        assert_eq!(columns(&both, &["skippedLines"]), json!([[skipped], [skipped]]), "{name}");
        assert_eq!(
            columns(&both[0]["sessions"], &["messages", "peakTokens"]),
            json!([[2, 3000]]),
            "{name}"
        );
        assert_eq!(both[1]["totals"]["costUsd"], 0.02, "{name}");
        let stored: String =
            files(&legacy.world.agent.state().join("scans")).iter().map(read).collect();
        assert!(stored.contains(OPUS) && !format!("{stored}{both}").contains("PRIVATE"), "{name}");
    }
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_counted() {
    let legacy = machine();
    put(&legacy, SESSION, prompt("a", OPUS, 1000));
    let wide = put(&legacy, "app/wide.jsonl", b"\xff\xfe{\0}\0");
    let pipe = legacy.world.agent.path(".claude/projects/app/pipe.jsonl");
    make_pipe(&pipe);
    let payload = scan(&legacy, "context-pressure");
    assert_eq!(columns(&payload["sessions"], &["sessionId"]), json!([["s1"]]));
    assert_eq!(columns(&payload["unreadable"], &["path"]), json!([[pipe], [wide]]));
    assert_has(payload["unreadable"][1]["error"].as_str().unwrap(), "UTF-16");
}
