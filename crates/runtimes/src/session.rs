//! One run of a runtime's process: prompts, approvals, budgets and timeouts, for any protocol.

use std::{
    collections::{BTreeMap, VecDeque},
    process::{Command, ExitStatus},
    time::Duration,
};

use ac_config::ModelSettings;
use ac_protocol::{
    ErrorCode, Fault, Id, Timestamp,
    coding::{
        Approval, ApprovalKind, Approvals, Budget, Conversation, Decider, Decision, Report, Spend,
        Usage,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Runtime, SessionConfig,
    adapter::{Adapter, ApprovalRequest, Effect, Effects},
    budget, failure, instructions,
    lines::UNREADABLE,
    meter::Meter,
};

/// Approvals that may wait at once. More are denied.
const MAX_WAITING: usize = 16;
const MAX_LIMITS: usize = 16;
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A runtime recovers from one refusal by refreshing its login, or by taking up a newer one.
const MAX_UNAUTHORIZED: u8 = 3;
const NOBODY_TO_ASK: &str =
    "Nobody is there to answer. Use your own judgement, and say what you assumed.";

/// The state machine of a coding job. Each call is given the time, and queues [`SessionEffect`]s
/// for the driver to [`take`](Self::take).
pub struct CodingSession {
    runtime: Runtime,
    config: SessionConfig,
    limits: SessionLimits,
    adapter: Box<dyn Adapter>,
    meter: Meter,
    conversation: Conversation,
    stage: Stage,
    /// Prompts that have not been sent to the runtime.
    unsent: VecDeque<String>,
    /// Prompts that were sent before the model's first output. A restart sends them again.
    unanswered: Vec<String>,
    waiting: Vec<PendingApproval>,
    approvals_requested: u64,
    tool_calls: u64,
    answer: String,
    is_new_message: bool,
    has_prompted: bool,
    is_interrupted: bool,
    is_mid_turn: bool,
    /// The model has produced output since the runtime last reported usage.
    has_unmetered_work: bool,
    /// The runtime knows its model's price.
    has_price: bool,
    /// The message that is being handled could not be read whole.
    is_unreadable: bool,
    /// How many times in a row the provider has refused the login.
    unauthorized: u8,
    /// When each of the provider's limits that is used up resets.
    reached_limits: BTreeMap<String, Timestamp>,
    effects: Vec<SessionEffect>,
}

/// The limits on a session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SessionLimits {
    pub budget: Budget,
    pub startup_timeout: Duration,
    pub first_output_timeout: Duration,
    pub approval_timeout: Duration,
    pub prices: BTreeMap<String, ModelSettings>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SessionEffect {
    Send(Value),
    Report(Report),
    Notice(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// Every prompt is answered. A follow-up reopens the session.
    Answered,
    Failed(Fault),
    /// It must be [`restart`](CodingSession::restart)ed.
    SessionMissing,
}

/// An approval that waits for a decision.
struct PendingApproval {
    approval: Approval,
    request: ApprovalRequest,
    deadline: Instant,
}

enum Stage {
    Starting { until: Instant },
    AwaitingOutput { until: Instant },
    Working,
    Ended(Ending),
}

impl CodingSession {
    pub fn new(
        runtime: Runtime,
        mut config: SessionConfig,
        limits: SessionLimits,
        conversation: Conversation,
        prompt: String,
    ) -> Self {
        config.instructions = instructions::compose(&runtime, &config);
        Self {
            adapter: runtime.preset().protocol.adapter(config.clone()),
            meter: Meter::new(limits.prices.clone()),
            runtime,
            config,
            limits,
            conversation,
            stage: Stage::Working,
            unsent: [prompt].into(),
            unanswered: Vec::new(),
            waiting: Vec::new(),
            approvals_requested: 0,
            tool_calls: 0,
            answer: String::new(),
            is_new_message: false,
            has_prompted: false,
            is_interrupted: false,
            is_mid_turn: false,
            has_unmetered_work: false,
            has_price: false,
            is_unreadable: false,
            unauthorized: 0,
            reached_limits: BTreeMap::new(),
            effects: Vec::new(),
        }
    }

    /// The session that the next process is to resume.
    pub fn session_to_resume(&self) -> Option<&str> {
        self.config.session.as_deref()
    }

    pub fn configure(&self, command: &mut Command) {
        self.adapter.configure(command);
    }

    /// Opens the session, once the process has been started.
    pub fn open(&mut self, now: Instant) {
        self.stage = Stage::Starting { until: now + self.limits.startup_timeout };
        self.drive(now, |adapter, out| adapter.open(out));
    }

    /// Prepares for a new process, which is given the same prompts.
    pub fn restart(&mut self) {
        if self.ending() == Some(&Ending::SessionMissing) {
            self.config.session = None;
            self.conversation.resumed = Some(false);
        } else {
            self.conversation.retries += 1;
        }
        self.has_prompted = false;
        self.is_interrupted = false;
        self.unsent = self.unanswered.drain(..).chain(self.unsent.drain(..)).collect();
        self.adapter = self.runtime.preset().protocol.adapter(self.config.clone());
    }

    pub fn receive(&mut self, message: Value, now: Instant) {
        self.is_unreadable = message[UNREADABLE] == true;
        self.drive(now, |adapter, out| adapter.receive(message, out));
    }

    pub fn follow_up(&mut self, text: String, now: Instant) {
        if self.ending() == Some(&Ending::Answered) {
            self.stage = Stage::Working;
        }
        self.unsent.push_back(text);
        self.drive(now, |_, _| {});
    }

    /// Applies a decision, unless its approval has had one.
    pub fn decide(&mut self, decision: Decision, now: Instant) {
        let found = self.waiting.extract_if(.., |it| it.approval.id == decision.approval).next();
        let Some(PendingApproval { request, .. }) = found else { return };
        self.effects.push(SessionEffect::Report(Report::Decision(decision.clone())));
        let is_denied_by_person =
            matches!(decision.by, Decider::Console | Decider::Owner) && !decision.allow;
        if is_denied_by_person
            && !self.adapter.passes_reasons()
            && let Some(reason) = &decision.text
        {
            self.unsent
                .push_back(format!("I denied your request ({:.200}): {reason}", request.title));
        }
        self.drive(now, |adapter, out| adapter.decide(&request, &decision, out));
    }

    /// Asks the runtime to stop, unless it has answered. It gets no more prompts, and its later
    /// messages do not change how the session ended.
    pub fn interrupt(&mut self, now: Instant) {
        self.is_interrupted = true;
        if self.ending() != Some(&Ending::Answered) {
            self.drive(now, |adapter, out| adapter.interrupt(out));
        }
        self.withdraw(|_| true);
    }

    /// Call this after the runtime's last message. Work whose usage it never reported counts as one
    /// unpriced request.
    pub fn on_output_end(&mut self) {
        if std::mem::take(&mut self.has_unmetered_work) {
            let mut usage = Usage::default();
            usage.requests = 1;
            usage.unpriced_requests = 1;
            self.spend(self.conversation.model.clone().unwrap_or_default(), usage);
        }
    }

    pub fn is_mid_turn(&self) -> bool {
        self.is_mid_turn
    }

    /// Fails the session because the runtime exited by itself, quoting the end of its stderr.
    pub fn on_exit(&mut self, exit: Option<ExitStatus>, stderr_tail: &str) {
        self.fail(failure::of_exit(&self.runtime.name, exit, stderr_tail));
    }

    /// Whether some prompt but the first was never given to the runtime.
    pub fn has_unsent_follow_up(&self) -> bool {
        self.unsent.len() > usize::from(!self.has_prompted)
    }

    /// Fails the session for a cause that the driver has found, unless it has ended.
    pub fn fail(&mut self, mut fault: Fault) {
        let resets_at = self.reached_limits.values().max();
        if let Some(&at) = resets_at.filter(|_| fault.code == ErrorCode::RateLimited) {
            fault.details.entry(failure::RESETS_AT).or_insert(at.into());
        }
        self.end(Ending::Failed(fault));
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Starting { until } | Stage::AwaitingOutput { until } => Some(until),
            Stage::Working | Stage::Ended(_) => self.waiting.first().map(|it| it.deadline),
        }
    }

    /// Handles the deadline. For an approval that timed out, it returns a denial for the driver to
    /// pass to [`decide`](Self::decide), unless an answer arrives first.
    pub fn on_deadline(&mut self) -> Option<Decision> {
        let name = &self.runtime.name;
        let after = humantime::format_duration;
        let fault = match self.stage {
            Stage::Starting { .. } => Fault::new(
                ErrorCode::StartupTimeout,
                format!("{name} was not ready within {}", after(self.limits.startup_timeout)),
            ),
            Stage::AwaitingOutput { .. } => Fault::new(
                ErrorCode::NoOutput,
                format!(
                    "{name}'s model said nothing within {}",
                    after(self.limits.first_output_timeout)
                ),
            ),
            Stage::Working | Stage::Ended(_) => {
                let id = self.waiting.first()?.approval.id.clone();
                let text = "Nobody answered in time.";
                return Some(Decision::new(id, false, Decider::Deadline, Some(text.into())));
            }
        };
        self.fail(fault);
        None
    }

    pub fn take(&mut self) -> Vec<SessionEffect> {
        std::mem::take(&mut self.effects)
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.stage, Stage::Starting { .. })
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn ending(&self) -> Option<&Ending> {
        if let Stage::Ended(ending) = &self.stage { Some(ending) } else { None }
    }

    /// The conversation so far. It has an answer only once the session has ended with one.
    pub fn conversation(&self) -> Conversation {
        let mut conversation = self.conversation.clone();
        conversation.waiting = self.waiting.iter().map(|it| it.approval.clone()).collect();
        conversation.answer =
            (self.ending() == Some(&Ending::Answered)).then(|| self.answer.clone());
        conversation
    }

    fn drive(&mut self, now: Instant, step: impl FnOnce(&mut dyn Adapter, &mut Effects)) {
        let mut out = Effects::default();
        step(&mut *self.adapter, &mut out);
        out.0.drain(..).for_each(|effect| self.apply(effect, now));
        while self.is_active()
            && self.adapter.takes_prompt()
            && let Some(prompt) = self.unsent.pop_front()
        {
            if !matches!(self.stage, Stage::Working) {
                self.unanswered.push(prompt.clone());
            }
            self.has_prompted = true;
            self.is_mid_turn = true;
            self.effects.push(SessionEffect::Report(Report::Prompt(prompt.clone())));
            self.adapter.prompt(&prompt, &mut out);
            out.0.drain(..).for_each(|effect| self.apply(effect, now));
        }
    }

    fn apply(&mut self, effect: Effect, now: Instant) {
        match &effect {
            Effect::Report(Report::Text(_) | Report::Reasoning(_) | Report::ToolCall(_)) => {
                self.has_unmetered_work = true
            }
            Effect::Usage(_) | Effect::TurnTotals(_) => self.has_unmetered_work = false,
            // A runtime can report its own failure as text, which used no tokens.
            Effect::Answered | Effect::Failed(_) | Effect::SessionMissing => {
                self.is_mid_turn = false;
                self.has_unmetered_work &= self.is_interrupted;
            }
            _ => {}
        }
        match effect {
            Effect::Send(message) => self.effects.push(SessionEffect::Send(message)),
            Effect::Notice(text) => self.effects.push(SessionEffect::Notice(text)),
            Effect::Report(report) => self.report(report, now),
            Effect::Alive => self.on_model_output(),
            Effect::NewMessage => self.is_new_message = true,
            Effect::ApprovalRequested(request) => self.on_approval_request(request, now),
            Effect::Withdrawn(key) => self.withdraw(|request| request.key == key),
            Effect::Usage(charge) => {
                self.check_budget();
                let (model, usage) = self.meter.spend(charge);
                self.spend(model, usage);
            }
            Effect::TurnTotals(totals) => {
                for (model, usage) in self.meter.reconcile(totals) {
                    self.spend(model, usage);
                }
            }
            Effect::Answered | Effect::Failed(_) | Effect::SessionMissing if !self.is_active() => {}
            // Nothing has been asked yet, so this is not the job's answer.
            Effect::Answered if !self.has_prompted => {}
            Effect::Answered => {
                self.on_model_output();
                self.is_new_message = true;
                self.effects.push(SessionEffect::Report(Report::Final(self.answer.clone())));
                if self.unsent.is_empty() {
                    self.end(Ending::Answered);
                } else {
                    self.check_budget();
                }
            }
            Effect::Failed(fault) => self.fail(fault),
            Effect::SessionMissing => self.end(Ending::SessionMissing),
            Effect::HasPrice => self.has_price = true,
            Effect::Unauthorized(message) => {
                self.unauthorized = self.unauthorized.saturating_add(1);
                if self.unauthorized >= MAX_UNAUTHORIZED {
                    self.apply(failure::of_model(Some(401), &message), now);
                }
            }
            Effect::Models(_) | Effect::Sessions(_) => {}
        }
    }

    fn report(&mut self, mut report: Report, now: Instant) {
        match &mut report {
            Report::Ready(ready) => {
                let conversation = &mut self.conversation;
                ready.resumed = ready.resumed.or(conversation.resumed);
                conversation.session = Some(ready.session.clone());
                conversation.resumed = ready.resumed;
                conversation.model = ready.model.clone().or(conversation.model.take());
                if ready.resumed == Some(false) {
                    let text = format!(
                        "{} does not have the earlier session, so this job starts without its history",
                        self.runtime.name
                    );
                    self.effects.push(SessionEffect::Notice(text));
                }
                if self.is_starting() {
                    self.stage =
                        Stage::AwaitingOutput { until: now + self.limits.first_output_timeout };
                }
                let model = ready.model.as_deref().unwrap_or_default();
                let checked = budget::check_model(self.limits.budget, model, &self.limits.prices);
                if let Some(fault) = checked.err().filter(|_| !self.has_price) {
                    self.fail(fault);
                }
            }
            Report::Text(text) | Report::Reasoning(text) if text.is_empty() => return,
            Report::Text(text) => {
                self.on_model_output();
                if std::mem::take(&mut self.is_new_message) && !self.answer.is_empty() {
                    self.answer.clear();
                    self.effects.push(SessionEffect::Report(Report::Text("\n\n".into())));
                }
                let room = MAX_ANSWER_BYTES.saturating_sub(self.answer.len());
                self.answer.push_str(&text[..text.floor_char_boundary(room)]);
            }
            Report::ToolCall(_) => {
                self.on_model_output();
                self.tool_calls += 1;
                self.is_new_message = true;
                self.check_budget();
            }
            Report::Limit(limit) => {
                match limit.resets_at.filter(|_| limit.used_percent >= Some(100)) {
                    Some(at) if self.reached_limits.len() < MAX_LIMITS => {
                        self.reached_limits.insert(limit.name.clone(), at);
                    }
                    _ => drop(self.reached_limits.remove(&limit.name)),
                }
            }
            Report::ToolResult(_) => self.check_budget(),
            Report::Reasoning(_) | Report::Plan(_) => self.on_model_output(),
            _ => {}
        }
        self.effects.push(SessionEffect::Report(report));
    }

    fn on_approval_request(&mut self, request: ApprovalRequest, now: Instant) {
        self.on_model_output();
        self.approvals_requested += 1;
        let id: Id = format!("a{}", self.approvals_requested)
            .parse()
            .expect("a letter and digits are an id");
        let mut approval = Approval::new(
            id.clone(),
            request.kind.clone(),
            request.title.clone(),
            request.input.clone(),
        );
        let decision = self.decide_by_rule(&id, &request.kind);
        let timeout = self.limits.approval_timeout.min(self.runtime.preset().max_approval_wait);
        approval.deadline =
            decision.is_none().then(|| ac_os::now().saturating_add(timeout.as_millis() as i64));
        self.effects.push(SessionEffect::Report(Report::Approval(approval.clone())));
        approval.input = Value::Null;
        self.waiting.push(PendingApproval { approval, request, deadline: now + timeout });
        if let Some(decision) = decision {
            self.decide(decision, now);
        }
    }

    /// Decides an approval that needs no person, or that no person may allow.
    fn decide_by_rule(&self, id: &Id, kind: &ApprovalKind) -> Option<Decision> {
        let deny = |by, text: &str| Some(Decision::new(id.clone(), false, by, Some(text.into())));
        if !self.is_active() {
            return deny(Decider::Withdrawn, "The job is ending.");
        }
        if self.is_unreadable {
            return deny(
                Decider::Rule,
                "The request could not be read. Try a smaller or simpler one.",
            );
        }
        if *kind == ApprovalKind::Tool && self.config.may_only_read() {
            return deny(Decider::Ceiling, "This job is read-only.");
        }
        match (kind, self.config.approvals) {
            (_, Approvals::Ask) if self.waiting.len() < MAX_WAITING => None,
            (_, Approvals::Ask) => deny(Decider::Rule, "Too many requests are waiting."),
            (ApprovalKind::Question, _) => deny(Decider::Rule, NOBODY_TO_ASK),
            (_, Approvals::Auto) => Some(Decision::new(id.clone(), true, Decider::Rule, None)),
            (_, Approvals::Deny) => deny(Decider::Rule, "This job denies all that needs approval."),
        }
    }

    fn withdraw(&mut self, is_it: impl Fn(&ApprovalRequest) -> bool) {
        for PendingApproval { approval, .. } in self.waiting.extract_if(.., |it| is_it(&it.request))
        {
            let decision = Decision::new(approval.id, false, Decider::Withdrawn, None);
            self.effects.push(SessionEffect::Report(Report::Decision(decision)));
        }
    }

    fn spend(&mut self, model: String, usage: Usage) {
        self.conversation.usage += usage;
        self.conversation.model.get_or_insert_with(|| model.clone());
        self.effects.push(SessionEffect::Report(Report::Usage(Spend::new(
            ac_os::now(),
            model,
            usage,
        ))));
    }

    /// Fails the session if it is over budget. This is called only when work continues, so that an
    /// answer which has been paid for is not thrown away.
    fn check_budget(&mut self) {
        let usage = self.conversation.usage;
        if let Err(fault) = budget::check_use(self.limits.budget, usage, self.tool_calls) {
            self.fail(fault);
        }
    }

    fn is_active(&self) -> bool {
        self.ending().is_none() && !self.is_interrupted
    }

    fn on_model_output(&mut self) {
        if self.is_active() {
            self.stage = Stage::Working;
            self.unanswered.clear();
            self.unauthorized = 0;
        }
    }

    fn end(&mut self, ending: Ending) {
        if self.ending().is_none() {
            self.withdraw(|_| true);
            self.stage = Stage::Ended(match ending {
                Ending::Failed(fault) => Ending::Failed(failure::with_hint(
                    fault,
                    &self.runtime.name,
                    self.runtime.preset().login,
                )),
                other => other,
            });
        }
    }
}
