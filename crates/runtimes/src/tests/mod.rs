//! The adapters against what the real runtimes said, which the external tests record.

mod properties;

use ac_protocol::{
    ErrorCode,
    coding::{ApprovalKind, Conversation, Report},
};
use serde_json::{Value, json};

use super::{
    CodingSession, Ending,
    harness::{Harness, RUNTIMES},
};

impl Harness {
    /// Replays a recording up to the first line that has `until`, and checks all that is sent.
    fn replay(runtime: &str, scenario: &str, until: Option<&str>) -> Self {
        let path = format!("{}/src/recorded/{runtime}-{scenario}.txt", env!("CARGO_MANIFEST_DIR"));
        let mut harness = Self::new(runtime, scenario);
        let recording = std::fs::read_to_string(path).unwrap();
        for line in recording.lines().take_while(|line| until.is_none_or(|it| !line.contains(it))) {
            let mut message: Value = serde_json::from_str(&line[2..]).unwrap();
            if line.starts_with('<') {
                harness.receive(message);
                continue;
            }
            if harness.sent.is_empty() && harness.session.is_waiting() {
                harness.decide(scenario == "allowed", None);
            } else if harness.sent.is_empty() {
                harness.step(CodingSession::interrupt);
            }
            if let Some(version) = message.pointer_mut("/params/clientInfo/version") {
                *version = ac_config::VERSION.into();
            }
            assert_eq!(harness.sent.pop_front(), Some(message), "{runtime}-{scenario}");
        }
        harness
    }

    fn count(&self, kind: &str) -> usize {
        self.reports.iter().filter(|report| report.kind() == kind).count()
    }

    fn failure(&self) -> Option<ErrorCode> {
        if let Some(Ending::Failed(fault)) = self.session.ending() {
            Some(fault.code.clone())
        } else {
            None
        }
    }
}

#[test]
fn every_protocol_gives_the_same_events_for_an_approved_or_denied_edit() {
    for (runtime, scenario) in RUNTIMES.into_iter().flat_map(|it| [(it, "allowed"), (it, "denied")])
    {
        let harness = Harness::replay(runtime, scenario, None);
        let counts = ["ready", "prompt", "tool_call", "approval", "decision", "final", "unknown"]
            .map(|it| harness.count(it));
        assert_eq!(counts, [1, 1, 1, 1, 1, 1, 0], "{runtime}-{scenario}");
        let Conversation { answer, usage, session, .. } = harness.session.conversation();
        assert!(
            answer.unwrap().trim().starts_with("done: ") && session.is_some(),
            "{runtime}-{scenario}"
        );
        // Hermes has the model look at an edit twice more.
        let requests = if (runtime, scenario) == ("hermes", "allowed") { 4 } else { 2 };
        assert_eq!(
            [usage.input_tokens, usage.output_tokens],
            [100 * requests, 7 * requests],
            "{runtime}-{scenario}"
        );
    }
}

#[test]
fn a_failure_has_the_same_code_in_every_protocol() {
    for runtime in RUNTIMES {
        for (scenario, code) in
            [("error", ErrorCode::ModelError), ("login", ErrorCode::NotLoggedIn)]
        {
            let harness = Harness::replay(runtime, scenario, None);
            assert_eq!(
                (harness.failure(), harness.count("final")),
                (Some(code), 0),
                "{runtime}-{scenario}"
            );
        }
    }
}

#[test]
fn a_message_of_any_shape_is_kept_or_passed_over_and_ends_nothing() {
    for runtime in RUNTIMES {
        let mut harness = Harness::replay(runtime, "allowed", Some("done: "));
        let strange = [
            json!({ "type": "new", "method": "new" }),
            json!("words"),
            json!([1]),
            json!(null),
            json!({ "id": 99 }),
        ];
        strange.iter().for_each(|message| harness.receive(message.clone()));
        assert_eq!(
            (harness.count("unknown"), harness.session.ending()),
            (strange.len(), None),
            "{runtime}"
        );
    }
}

#[test]
fn a_result_that_comes_before_the_prompt_is_no_answer() {
    let mut harness = Harness::new("claude", "allowed");
    harness.receive(json!({ "type": "result", "subtype": "success" }));
    assert_eq!((harness.count("final"), harness.session.ending()), (0, None));
}

#[test]
fn claudes_questions_plans_thoughts_and_limits_are_reported() {
    let mut harness = Harness::replay("claude", "allowed", Some("can_use_tool"));
    let request = |tool, input| json!({ "type": "control_request", "request_id": "r", "request": { "subtype": "can_use_tool", "tool_name": tool, "input": input } });
    let questions = json!([{ "question": "Which?", "options": [{ "label": "A" }, { "label": "B" }] }, { "question": "Why?" }]);
    harness.receive(request("AskUserQuestion", json!({ "questions": questions })));
    harness.receive(request("ExitPlanMode", json!({ "plan": "Do it" })));
    let asked: Vec<_> =
        harness.session.conversation().waiting.into_iter().map(|it| (it.kind, it.title)).collect();
    assert_eq!(
        asked,
        [
            (ApprovalKind::Question, "Which? (A / B)\nWhy?".into()),
            (ApprovalKind::Plan, "Do it".into())
        ]
    );
    harness.decide(true, Some("B\nSpeed"));
    let answers = &harness.sent[0]["response"]["response"]["updatedInput"]["answers"];
    assert_eq!(*answers, json!({ "Which?": "B", "Why?": "Speed" }));

    harness.receive(json!({ "type": "stream_event", "event": { "delta": { "type": "thinking_delta", "thinking": "Hm" } } }));
    harness.receive(json!({ "type": "rate_limit_event", "rate_limit_info": { "rateLimitType": "five_hour", "utilization": 0.5 } }));
    harness.receive(json!({ "type": "result", "subtype": "success", "is_error": true, "api_error_status": 429 }));
    assert_eq!(["reasoning", "limit", "decision"].map(|it| harness.count(it)), [1, 1, 2]);
    assert_eq!(harness.failure(), Some(ErrorCode::RateLimited));
}

#[test]
fn codexs_request_to_edit_has_the_changes_of_its_own_item() {
    let mut harness = Harness::replay("codex", "allowed", Some("requestApproval"));
    for (thread, id, path) in [("t", "1", "first"), ("t", "2", "second"), ("sub", "1", "other")] {
        let item = json!({ "type": "fileChange", "id": id, "changes": [{ "path": path }] });
        let params = json!({ "threadId": thread, "item": item });
        harness.receive(json!({ "method": "item/started", "params": params }));
    }
    for id in ["1", "3"] {
        let params = json!({ "threadId": "t", "itemId": id });
        let method = "item/fileChange/requestApproval";
        harness.receive(json!({ "id": id, "method": method, "params": params }));
    }
    let asked = harness.reports.iter().filter_map(|report| match report {
        Report::Approval(it) => Some(json!([it.title, it.input["changes"]])),
        _ => None,
    });
    assert_eq!(
        Value::from_iter(asked),
        json!([["edit first", [{ "path": "first" }]], ["edit files that Codex has not named", null]])
    );
}

#[test]
fn opencode_going_idle_with_no_answer_is_a_failure_even_if_no_error_follows() {
    let mut harness = Harness::replay("opencode", "error", Some("session.error"));
    let session = harness.session.conversation().session;
    harness.receive(json!({ "method": "session.idle", "params": { "sessionID": session } }));
    assert_eq!(harness.session.ending(), None);
    let pause = harness.sent.pop_back().unwrap();
    harness.receive(json!({ "id": pause["id"], "result": {} }));
    assert_eq!(harness.failure(), Some(ErrorCode::Failed));
}

#[test]
fn a_request_that_cannot_be_read_is_denied_in_every_protocol() {
    let markers = ["can_use_tool", "requestApproval", "request_permission"];
    for (runtime, marker) in RUNTIMES.into_iter().zip(markers) {
        let mut harness = Harness::replay(runtime, "allowed", Some(marker));
        let path = format!("{}/src/recorded/{runtime}-allowed.txt", env!("CARGO_MANIFEST_DIR"));
        let recording = std::fs::read_to_string(path).unwrap();
        let request = &recording.lines().find(|line| line.contains(marker)).unwrap()[2..];
        let too_deep = format!("{},\"x\":{}", request.trim_end_matches('}'), "[".repeat(200));
        harness.receive(crate::lines::parse(too_deep.as_bytes()));
        let denied = |it: &Report| matches!(it, Report::Decision(it) if !it.allow);
        assert!(harness.reports.iter().any(denied), "{runtime}");
        assert_eq!((harness.sent.len(), harness.session.is_waiting()), (1, false), "{runtime}");
    }
}

#[test]
fn only_half_a_surrogate_pair_becomes_a_replacement_character() {
    let parsed = crate::lines::parse(br#"["\ud83d\ude00 \ud83d \ude00 \\ud83d"]"#);
    assert_eq!(parsed, json!(["\u{1f600} \u{fffd} \u{fffd} \\ud83d"]));
}

#[test]
fn only_the_third_refusal_of_a_login_in_a_row_ends_a_job() {
    let mut harness = Harness::replay("claude", "allowed", Some("can_use_tool"));
    let refusal = json!({ "type": "system", "subtype": "api_retry", "error_status": 401 });
    let output = json!({ "type": "stream_event", "event": {} });
    for message in [&refusal, &refusal, &output, &refusal, &refusal] {
        harness.receive(message.clone());
        assert_eq!(harness.failure(), None);
    }
    harness.receive(refusal);
    assert_eq!(harness.failure(), Some(ErrorCode::NotLoggedIn));
}

#[test]
fn codex_counts_a_repeated_report_once_and_a_subagent_under_its_own_model() {
    let mut harness = Harness::replay("codex", "allowed", Some("tokenUsage"));
    harness.receive(json!({ "method": "thread/started", "params": { "thread": { "id": "sub", "model": "small" } } }));
    for total in [100, 100, 200] {
        let usage = json!({ "total": { "inputTokens": total }, "last": { "inputTokens": 100 } });
        let params = json!({ "threadId": "sub", "tokenUsage": usage });
        harness.receive(json!({ "method": "thread/tokenUsage/updated", "params": params }));
    }
    let model =
        |it: &Report| if let Report::Usage(it) = it { Some(it.model.clone()) } else { None };
    assert_eq!(harness.reports.iter().filter_map(model).collect::<Vec<_>>(), ["small", "small"]);
}

#[test]
fn claudes_cost_is_made_up_to_its_own() {
    let mut harness = Harness::replay("claude", "allowed", Some("model_usage_since_last_result"));
    let total = json!({ "inputTokens": 200, "outputTokens": 14, "costUSD": 0.5 });
    let totals = json!({ "claude-opus-5-6": total });
    harness.receive(
        json!({ "type": "result", "subtype": "success", "model_usage_since_last_result": totals }),
    );
    let usage = harness.session.conversation().usage;
    assert_eq!((usage.micro_usd, usage.requests), (500_000, 2));
}
