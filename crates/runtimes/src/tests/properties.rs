//! What holds whatever a runtime says, tried on its recordings with changes.

use ac_fuzz::Fuzzer;
use ac_protocol::coding::{Report, Usage};
use serde_json::Value;

use super::{CodingSession, Harness, RUNTIMES};
use crate::{harness::CONSENTS, lines};

fn recording(runtime: &str, scenario: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/recorded");
    std::fs::read_to_string(format!("{folder}/{runtime}-{scenario}.txt")).unwrap()
}

fn garble(fuzzer: &mut Fuzzer, messages: &mut Vec<Value>) {
    for _ in 0..=fuzzer.below(messages.len()) {
        let at = fuzzer.below(messages.len());
        if fuzzer.one_in(10) {
            let mut line = messages[at].to_string().into_bytes();
            fuzzer.mutate(&mut line);
            messages[at] = lines::parse(&line);
        } else {
            fuzzer.mutate_json(&mut messages[at]);
        }
    }
    for _ in 0..fuzzer.below(3) {
        fuzzer.rearrange(messages);
    }
}

#[test]
fn no_message_wins_consent_repeats_a_prompt_undoes_an_ending_or_unbalances_the_usage() {
    let mut scenarios = Vec::new();
    for (runtime, consent) in RUNTIMES.into_iter().zip(CONSENTS) {
        let allowed = recording(runtime, "allowed");
        assert!(allowed.lines().any(|line| line.starts_with('>') && line.contains(consent)));
        for scenario in ["allowed", "denied", "error", "login"] {
            let text = recording(runtime, scenario);
            let heard = text.lines().filter_map(|line| line.strip_prefix("< "));
            scenarios.push((
                runtime,
                scenario,
                Vec::from_iter(heard.map(|it| lines::parse(it.as_ref()))),
            ));
        }
    }
    ac_fuzz::run(600, |fuzzer| {
        let (runtime, scenario, mut messages) = fuzzer.pick(&scenarios);
        garble(fuzzer, &mut messages);
        let mut harness = Harness::new(runtime, scenario);
        let mut ending = None;
        let interrupted_at = fuzzer.below(messages.len() * 4 + 1);
        for (number, message) in messages.into_iter().enumerate() {
            if number == interrupted_at {
                harness.step(CodingSession::interrupt);
            }
            harness.receive(message);
            if harness.session.is_waiting() && !fuzzer.one_in(4) {
                harness.decide(false, None);
            }
            assert!(ending.is_none() || ending.as_ref() == harness.session.ending());
            ending = harness.session.ending().cloned();
        }
        harness.step(CodingSession::interrupt);

        for sent in harness.sent.iter().map(Value::to_string) {
            assert!(!CONSENTS.iter().any(|consent| sent.contains(consent)), "{runtime}: {sent}");
        }
        assert!(harness.count("prompt") <= 1 && harness.count("final") <= 1, "{runtime}");
        let mut undecided = Vec::new();
        let mut total = Usage::default();
        for report in &harness.reports {
            match report {
                Report::Approval(approval) => undecided.push(&approval.id),
                Report::Decision(decision) => {
                    let place = undecided.iter().position(|id| **id == decision.approval);
                    undecided.remove(place.expect("an approval has one decision"));
                    assert!(!decision.allow, "{runtime}");
                }
                Report::Usage(spend) => total += spend.usage,
                _ => {}
            }
        }
        assert!(undecided.is_empty(), "{runtime}");
        assert_eq!(total, harness.session.conversation().usage, "{runtime}");
    });
}
