//! A session with no process behind it, for tests and fuzzing.

use std::{collections::VecDeque, time::Duration};

use ac_protocol::{
    coding::{Approvals, Budget, Conversation, Decider, Decision, Report},
    job::Permission,
};
use serde_json::Value;
use tokio::time::Instant;

use crate::{CodingSession, Runtime, SessionConfig, SessionEffect, SessionLimits};

pub const RUNTIMES: [&str; 4] = ["claude", "codex", "hermes", "opencode"];
/// How each protocol allows a request.
pub const CONSENTS: [&str; 4] =
    [r#""behavior":"allow""#, r#""decision":"accept"#, r#""optionId":"allow"#, r#""reply":"once""#];

pub struct Harness {
    pub session: CodingSession,
    pub sent: VecDeque<Value>,
    pub reports: Vec<Report>,
}

impl Harness {
    pub fn new(runtime: &str, scenario: &str) -> Self {
        let (prompt, permission, approvals) = match scenario {
            "error" => ("fail: 400".into(), Permission::ReadOnly, Approvals::Auto),
            "login" => ("fail: 401".into(), Permission::ReadOnly, Approvals::Auto),
            _ => (
                format!("write: /home/user/repos/app/{scenario} hello"),
                Permission::WorkspaceWrite,
                Approvals::Ask,
            ),
        };
        let config = SessionConfig {
            permission,
            approvals,
            is_confined: true,
            is_offline: permission == Permission::ReadOnly,
            ..SessionConfig::read_only("/home/user/repos/app".into())
        };
        let minute = Duration::from_secs(60);
        let limits = SessionLimits {
            budget: Budget::default(),
            startup_timeout: minute,
            first_output_timeout: minute,
            approval_timeout: minute,
            prices: [].into(),
        };
        let conversation = Conversation::new(runtime.into(), approvals);
        let runtime = Runtime { name: runtime.into(), command: Vec::new() };
        let mut harness = Self {
            session: CodingSession::new(runtime, config, limits, conversation, prompt),
            sent: [].into(),
            reports: Vec::new(),
        };
        harness.step(CodingSession::open);
        harness
    }

    pub fn receive(&mut self, message: Value) {
        self.step(|session, now| session.receive(message, now));
    }

    pub fn decide(&mut self, allow: bool, text: Option<&str>) {
        let approval = self.session.conversation().waiting.remove(0).id;
        let decision = Decision::new(approval, allow, Decider::Console, text.map(Into::into));
        self.step(|session, now| session.decide(decision, now));
    }

    pub fn step(&mut self, step: impl FnOnce(&mut CodingSession, Instant)) {
        step(&mut self.session, Instant::now());
        for effect in self.session.take() {
            match effect {
                SessionEffect::Send(message) => self.sent.push_back(message),
                SessionEffect::Report(report) => self.reports.push(report),
                SessionEffect::Notice(_) => {}
            }
        }
    }
}
