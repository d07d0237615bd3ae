//! The cache of the scans that read transcripts. `crates/v2-verbs/tests/` has their arithmetic.

use std::{fs, time::SystemTime};

use serde_json::{Value, json};

use super::scans::{columns, scan};
use crate::support::{Legacy, Transport, read};

const SUBAGENT: &str = "app/s1/subagents/agent-a1.jsonl";
const OPUS: &str = "claude-opus-4-5-20251101";

fn put(legacy: &Legacy, path: &str, content: impl AsRef<[u8]>) -> String {
    legacy.world.agent.write(&format!(".claude/projects/{path}"), content)
}

fn prompt(id: &str, model: &str, tokens: u64) -> String {
    let content = json!([{ "text": "An answer." }]);
    let usage = json!({ "input_tokens": tokens });
    let message = json!({ "id": id, "model": model, "content": content, "usage": usage });
    format!("{}\n", json!({ "message": message, "type": "assistant" }))
}

fn cost(legacy: &Legacy) -> Value {
    scan(legacy, "subagent-cost")["totals"]["costUsd"].take()
}

fn read_and_cached(legacy: &Legacy) -> Value {
    columns(&json!([scan(legacy, "subagent-cost")]), &["filesRead", "filesCached"])[0].take()
}

#[test]
fn only_changed_transcripts_are_read_again() {
    let mut legacy = Legacy::new(Transport::Listener, |_| {});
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
fn a_message_in_two_transcripts_counts_once_with_its_final_usage() {
    let legacy = Legacy::new(Transport::Listener, |_| {});
    put(&legacy, SUBAGENT, prompt("a", OPUS, 1000) + &prompt("b", OPUS, 1));
    assert_eq!(cost(&legacy), 0.005005);
    let fork = ["a", "b", "c"].map(|id| prompt(id, OPUS, 1000)).concat();
    put(&legacy, "app/s2/subagents/agent-fork.jsonl", fork);
    let found = scan(&legacy, "subagent-cost");
    let costs = columns(&found["subagents"], &["agentId", "costUsd"]);
    assert_eq!(costs, json!([["fork", 0.01], ["a1", 0.005]]));
    assert_eq!(found["totals"]["costUsd"], 0.015);
}
