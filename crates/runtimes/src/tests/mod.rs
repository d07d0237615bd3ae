//! The adapters against what the real runtimes said, which the external tests record.

mod properties;

use std::{collections::VecDeque, time::Duration};

use ac_protocol::{
    ErrorCode,
    coding::{ApprovalKind, Approvals, Budget, Conversation, Decider, Decision, Report},
    job::Permission,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{CodingSession, Ending, Runtime, SessionConfig, SessionEffect, SessionLimits};

const RUNTIMES: [&str; 4] = ["claude", "codex", "hermes", "opencode"];

struct Play {
    dialogue: CodingSession,
    sent: VecDeque<Value>,
    reports: Vec<Report>,
}

impl Play {
    fn new(runtime: &str, scene: &str) -> Self {
        let (prompt, permission, approvals) = match scene {
            "error" => ("fail: 400".into(), Permission::ReadOnly, Approvals::Auto),
            "login" => ("fail: 401".into(), Permission::ReadOnly, Approvals::Auto),
            _ => (
                format!("write: /home/user/repos/app/{scene} hello"),
                Permission::WorkspaceWrite,
                Approvals::Ask,
            ),
        };
        let brief = SessionConfig {
            directory: "/home/user/repos/app".into(),
            instructions: String::new(),
            is_briefed: false,
            annex: Default::default(),
            model: None,
            effort: None,
            session: None,
            permission,
            approvals,
            is_confined: true,
            is_offline: permission == Permission::ReadOnly,
            is_trusted: false,
            inquiry: None,
        };
        let minute = Duration::from_secs(60);
        let terms = SessionLimits {
            budget: Budget::default(),
            startup_timeout: minute,
            first_output_timeout: minute,
            approval_timeout: minute,
            prices: [].into(),
        };
        let conversation = Conversation::new(runtime.into(), approvals);
        let runtime = Runtime { name: runtime.into(), command: Vec::new() };
        let mut play = Self {
            dialogue: CodingSession::new(runtime, brief, terms, conversation, prompt),
            sent: [].into(),
            reports: Vec::new(),
        };
        play.step(CodingSession::open);
        play
    }

    /// Replays a recording up to the first line that has `until`, and checks all that is sent.
    fn replay(runtime: &str, scene: &str, until: Option<&str>) -> Self {
        let path = format!("{}/src/recorded/{runtime}-{scene}.txt", env!("CARGO_MANIFEST_DIR"));
        let (mut play, recording) =
            (Self::new(runtime, scene), std::fs::read_to_string(path).unwrap());
        for line in recording.lines().take_while(|line| until.is_none_or(|it| !line.contains(it))) {
            let mut message: Value = serde_json::from_str(&line[2..]).unwrap();
            if line.starts_with('<') {
                play.hear(message);
                continue;
            }
            if play.sent.is_empty() && play.dialogue.is_waiting() {
                play.decide(scene == "allowed", None);
            } else if play.sent.is_empty() {
                play.step(CodingSession::interrupt);
            }
            if let Some(version) = message.pointer_mut("/params/clientInfo/version") {
                *version = ac_config::VERSION.into();
            }
            assert_eq!(play.sent.pop_front(), Some(message), "{runtime}-{scene}");
        }
        play
    }

    fn hear(&mut self, message: Value) {
        self.step(|dialogue, now| dialogue.receive(message, now));
    }

    fn decide(&mut self, allow: bool, text: Option<&str>) {
        let approval = self.dialogue.conversation().waiting.remove(0).id;
        let decision = Decision::new(approval, allow, Decider::Console, text.map(Into::into));
        self.step(|dialogue, now| dialogue.decide(decision, now));
    }

    fn step(&mut self, step: impl FnOnce(&mut CodingSession, Instant)) {
        step(&mut self.dialogue, Instant::now());
        for act in self.dialogue.take() {
            match act {
                SessionEffect::Send(message) => self.sent.push_back(message),
                SessionEffect::Report(report) => self.reports.push(report),
                SessionEffect::Notice(_) => {}
            }
        }
    }

    fn count(&self, kind: &str) -> usize {
        self.reports.iter().filter(|report| report.kind() == kind).count()
    }

    fn failure(&self) -> Option<ErrorCode> {
        if let Some(Ending::Failed(fault)) = self.dialogue.ending() {
            Some(fault.code.clone())
        } else {
            None
        }
    }
}

#[test]
fn every_dialect_gives_the_same_events_for_an_approved_or_denied_edit() {
    for (runtime, scene) in RUNTIMES.into_iter().flat_map(|it| [(it, "allowed"), (it, "denied")]) {
        let play = Play::replay(runtime, scene, None);
        let counts = ["ready", "prompt", "tool_call", "approval", "decision", "final", "unknown"]
            .map(|it| play.count(it));
        assert_eq!(counts, [1, 1, 1, 1, 1, 1, 0], "{runtime}-{scene}");
        let Conversation { answer, usage, session, .. } = play.dialogue.conversation();
        assert!(
            answer.unwrap().trim().starts_with("done: ") && session.is_some(),
            "{runtime}-{scene}"
        );
        // Hermes has the model look at an edit twice more.
        let requests = if (runtime, scene) == ("hermes", "allowed") { 4 } else { 2 };
        assert_eq!(
            [usage.input_tokens, usage.output_tokens],
            [100 * requests, 7 * requests],
            "{runtime}-{scene}"
        );
    }
}

#[test]
fn a_failure_has_its_type_however_it_is_dressed() {
    for runtime in RUNTIMES {
        for (scene, code) in [("error", ErrorCode::ModelError), ("login", ErrorCode::NotLoggedIn)] {
            let play = Play::replay(runtime, scene, None);
            assert_eq!((play.failure(), play.count("final")), (Some(code), 0), "{runtime}-{scene}");
        }
    }
}

#[test]
fn a_message_of_any_shape_is_kept_or_passed_over_and_ends_nothing() {
    for runtime in RUNTIMES {
        let mut play = Play::replay(runtime, "allowed", Some("done: "));
        let strange = [
            json!({ "type": "new", "method": "new" }),
            json!("words"),
            json!([1]),
            json!(null),
            json!({ "id": 99 }),
        ];
        strange.iter().for_each(|message| play.hear(message.clone()));
        assert_eq!(
            (play.count("unknown"), play.dialogue.ending()),
            (strange.len(), None),
            "{runtime}"
        );
    }
}

#[test]
fn a_result_that_comes_before_the_prompt_is_no_answer() {
    let mut play = Play::new("claude", "allowed");
    play.hear(json!({ "type": "result", "subtype": "success" }));
    assert_eq!((play.count("final"), play.dialogue.ending()), (0, None));
}

#[test]
fn claudes_questions_plans_thoughts_and_limits_are_reported() {
    let mut play = Play::replay("claude", "allowed", Some("can_use_tool"));
    let request = |tool, input| json!({ "type": "control_request", "request_id": "r", "request": { "subtype": "can_use_tool", "tool_name": tool, "input": input } });
    let questions = json!([{ "question": "Which?", "options": [{ "label": "A" }, { "label": "B" }] }, { "question": "Why?" }]);
    play.hear(request("AskUserQuestion", json!({ "questions": questions })));
    play.hear(request("ExitPlanMode", json!({ "plan": "Do it" })));
    let asked: Vec<_> =
        play.dialogue.conversation().waiting.into_iter().map(|it| (it.kind, it.title)).collect();
    assert_eq!(
        asked,
        [
            (ApprovalKind::Question, "Which? (A / B)\nWhy?".into()),
            (ApprovalKind::Plan, "Do it".into())
        ]
    );
    play.decide(true, Some("B\nSpeed"));
    let answers = &play.sent[0]["response"]["response"]["updatedInput"]["answers"];
    assert_eq!(*answers, json!({ "Which?": "B", "Why?": "Speed" }));

    play.hear(json!({ "type": "stream_event", "event": { "delta": { "type": "thinking_delta", "thinking": "Hm" } } }));
    play.hear(json!({ "type": "rate_limit_event", "rate_limit_info": { "rateLimitType": "five_hour", "utilization": 0.5 } }));
    play.hear(json!({ "type": "result", "subtype": "success", "is_error": true, "api_error_status": 429 }));
    assert_eq!(["reasoning", "limit", "decision"].map(|it| play.count(it)), [1, 1, 2]);
    assert_eq!(play.failure(), Some(ErrorCode::RateLimited));
}

#[test]
fn opencode_going_idle_with_no_answer_is_a_failure_even_if_no_error_follows() {
    let mut play = Play::replay("opencode", "error", Some("session.error"));
    let session = play.dialogue.conversation().session;
    play.hear(json!({ "method": "session.idle", "params": { "sessionID": session } }));
    assert_eq!(play.dialogue.ending(), None);
    let pause = play.sent.pop_back().unwrap();
    play.hear(json!({ "id": pause["id"], "result": {} }));
    assert_eq!(play.failure(), Some(ErrorCode::Failed));
}
