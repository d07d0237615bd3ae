//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;
use serde_json::Value;

use crate::{
    CodingSession, front_matter,
    harness::{CONSENTS, Harness, RUNTIMES},
    lines,
};

const RECORDINGS: [&str; 4] = [
    include_str!("recorded/claude-allowed.txt"),
    include_str!("recorded/codex-allowed.txt"),
    include_str!("recorded/hermes-allowed.txt"),
    include_str!("recorded/opencode-allowed.txt"),
];

pub fn targets() -> Vec<Target> {
    let skills = ["\u{feff}---\r\nname: &a [b]\r\ndescription: >\r\n  é\r\n---\r\n"];
    let mut targets = vec![Target::bytes("front-matter", &skills, |file| {
        assert!(!front_matter::description(file).unwrap_or_default().contains(char::is_control));
    })];
    for (runtime, recording) in RUNTIMES.into_iter().zip(RECORDINGS) {
        let heard = Vec::from_iter(recording.lines().filter_map(|line| line.strip_prefix("< ")));
        targets.push(Target::bytes(runtime, &[heard.join("\n")], |it| session(runtime, it)));
    }
    targets
}

/// Whatever a runtime says, it gets no consent from a person who denies everything.
fn session(runtime: &str, output: &[u8]) {
    let mut harness = Harness::new(runtime, "denied");
    for line in output.split(|&byte| byte == b'\n') {
        harness.receive(lines::parse(line));
        if harness.session.is_waiting() {
            harness.decide(false, None);
        }
    }
    harness.step(CodingSession::interrupt);
    for sent in harness.sent.iter().map(Value::to_string) {
        assert!(!CONSENTS.iter().any(|consent| sent.contains(consent)), "{sent}");
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
