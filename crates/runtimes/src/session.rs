//! One run of a runtime's process: prompts, approvals, budgets and watchdogs, for any dialect.

use std::{
    collections::{BTreeMap, VecDeque},
    process::{Command, ExitStatus},
    time::Duration,
};

use ac_config::ModelSettings;
use ac_protocol::{
    ErrorCode, Fault, Id,
    coding::{
        Approval, ApprovalKind, Approvals, Budget, Conversation, Decider, Decision, Report, Spend,
        Usage,
    },
    job::Permission,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Runtime, SessionConfig,
    adapter::{Adapter, Ask, Effect, Effects},
    briefing, failure,
    meter::Meter,
};

/// Approvals that may wait at once. More are denied.
const MAX_WAITING: usize = 16;
const MAX_ANSWER_BYTES: usize = 1 << 20;
const NOBODY: &str = "Nobody is there to answer. Use your own judgement, and say what you assumed.";

/// It is handed the time, and leaves [`SessionEffect`]s for its driver to [`take`](Self::take) after each call.
pub struct CodingSession {
    runtime: Runtime,
    brief: SessionConfig,
    terms: SessionLimits,
    adapter: Box<dyn Adapter>,
    meter: Meter,
    conversation: Conversation,
    stage: Stage,
    /// Not yet given to the runtime.
    unsent: VecDeque<String>,
    /// Given, with nothing heard from the model yet, so that another run would need them too.
    unheard: Vec<String>,
    waiting: Vec<(Approval, Ask, Instant)>,
    asked: u64,
    tool_calls: u64,
    answer: String,
    is_new_message: bool,
    has_prompted: bool,
    is_parting: bool,
    is_mid_turn: bool,
    /// The model has done something since its runtime last told what that took.
    has_unmetered_work: bool,
    acts: Vec<SessionEffect>,
}

/// The limits on a dialogue.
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
    /// A follow-up takes this back.
    Answered,
    Failed(Fault),
    /// It must be [`restart`](CodingSession::restart)ed.
    SessionMissing,
}

enum Stage {
    Starting { until: Instant },
    Unheard { until: Instant },
    Working,
    Ended(Ending),
}

impl CodingSession {
    pub fn new(
        runtime: Runtime,
        mut brief: SessionConfig,
        terms: SessionLimits,
        conversation: Conversation,
        prompt: String,
    ) -> Self {
        brief.instructions = briefing::instructions(&runtime, &brief);
        Self {
            adapter: runtime.preset().dialect.adapter(brief.clone()),
            meter: Meter::new(terms.prices.clone()),
            runtime,
            brief,
            terms,
            conversation,
            stage: Stage::Working,
            unsent: [prompt].into(),
            unheard: Vec::new(),
            waiting: Vec::new(),
            asked: 0,
            tool_calls: 0,
            answer: String::new(),
            is_new_message: false,
            has_prompted: false,
            is_parting: false,
            is_mid_turn: false,
            has_unmetered_work: false,
            acts: Vec::new(),
        }
    }

    pub fn configure(&self, command: &mut Command) {
        self.adapter.configure(command);
    }

    /// Begins, once the process has been started.
    pub fn open(&mut self, now: Instant) {
        self.stage = Stage::Starting { until: now + self.terms.startup_timeout };
        self.drive(now, |adapter, out| adapter.open(out));
    }

    /// Gets ready for another process, which is given the same prompts.
    pub fn restart(&mut self) {
        if self.ending() == Some(&Ending::SessionMissing) {
            (self.brief.session, self.conversation.resumed) = (None, Some(false));
        } else {
            self.conversation.retries += 1;
        }
        (self.has_prompted, self.is_parting) = (false, false);
        self.unsent = self.unheard.drain(..).chain(self.unsent.drain(..)).collect();
        self.adapter = self.runtime.preset().dialect.adapter(self.brief.clone());
    }

    pub fn receive(&mut self, message: Value, now: Instant) {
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
        let found =
            self.waiting.extract_if(.., |(approval, ..)| approval.id == decision.approval).next();
        if let Some((_, ask, _)) = found {
            self.acts.push(SessionEffect::Report(Report::Decision(decision.clone())));
            let is_a_persons =
                matches!(decision.by, Decider::Console | Decider::Owner) && !decision.allow;
            if let Some(reason) =
                decision.text.as_ref().filter(|_| is_a_persons && !self.adapter.passes_reasons())
            {
                self.unsent
                    .push_back(format!("I denied your request ({:.200}): {reason}", ask.title));
            }
            self.drive(now, |adapter, out| adapter.decide(&ask, &decision, out));
        }
    }

    /// Asks the runtime to stop, unless it has answered. It gets no more prompts, and what it says
    /// from now on does not change how the dialogue ended.
    pub fn interrupt(&mut self, now: Instant) {
        self.is_parting = true;
        if self.ending() != Some(&Ending::Answered) {
            self.drive(now, |adapter, out| adapter.interrupt(out));
        }
        self.withdraw(|_| true);
    }

    /// Work that a stopped runtime never accounted for counts as a request of unknown size.
    pub fn on_last_word(&mut self) {
        if std::mem::take(&mut self.has_unmetered_work) {
            let mut usage = Usage::default();
            (usage.requests, usage.unpriced_requests) = (1, 1);
            self.spend(self.conversation.model.clone().unwrap_or_default(), usage);
        }
    }

    pub fn is_mid_turn(&self) -> bool {
        self.is_mid_turn
    }

    /// The runtime has left by itself, having written this last on standard error.
    pub fn on_departure(&mut self, exit: Option<ExitStatus>, last_words: &str) {
        self.fail(failure::of_departure(&self.runtime.name, exit, last_words));
    }

    /// Whether some prompt but the first was never given to the runtime.
    pub fn has_unsent_follow_up(&self) -> bool {
        self.unsent.len() > usize::from(!self.has_prompted)
    }

    /// Ends it for a cause that the driver has found, unless it has ended.
    pub fn fail(&mut self, fault: Fault) {
        self.end(Ending::Failed(fault));
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Starting { until } | Stage::Unheard { until } => Some(until),
            Stage::Working | Stage::Ended(_) => self.waiting.first().map(|(.., until)| *until),
        }
    }

    /// Gives a denial for the driver to [`decide`](Self::decide) on, unless an answer beats it.
    pub fn on_deadline(&mut self) -> Option<Decision> {
        let (name, after) = (&self.runtime.name, humantime::format_duration);
        let fault = match self.stage {
            Stage::Starting { .. } => Fault::new(
                ErrorCode::StartupTimeout,
                format!("{name} was not ready within {}", after(self.terms.startup_timeout)),
            ),
            Stage::Unheard { .. } => Fault::new(
                ErrorCode::NoOutput,
                format!(
                    "{name}'s model said nothing within {}",
                    after(self.terms.first_output_timeout)
                ),
            ),
            Stage::Working | Stage::Ended(_) => {
                let (id, text) = (self.waiting.first()?.0.id.clone(), "Nobody answered in time.");
                return Some(Decision::new(id, false, Decider::Deadline, Some(text.into())));
            }
        };
        self.fail(fault);
        None
    }

    pub fn take(&mut self) -> Vec<SessionEffect> {
        std::mem::take(&mut self.acts)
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

    /// It has no answer until the dialogue has ended with one.
    pub fn conversation(&self) -> Conversation {
        let mut conversation = self.conversation.clone();
        conversation.waiting = self.waiting.iter().map(|(approval, ..)| approval.clone()).collect();
        conversation.answer =
            (self.ending() == Some(&Ending::Answered)).then(|| self.answer.clone());
        conversation
    }

    fn drive(&mut self, now: Instant, step: impl FnOnce(&mut dyn Adapter, &mut Effects)) {
        let mut out = Effects::default();
        step(&mut *self.adapter, &mut out);
        out.0.drain(..).for_each(|effect| self.apply(effect, now));
        while self.is_going()
            && self.adapter.takes_prompt()
            && let Some(prompt) = self.unsent.pop_front()
        {
            if !matches!(self.stage, Stage::Working) {
                self.unheard.push(prompt.clone());
            }
            (self.has_prompted, self.is_mid_turn) = (true, true);
            self.acts.push(SessionEffect::Report(Report::Prompt(prompt.clone())));
            self.adapter.prompt(&prompt, &mut out);
            out.0.drain(..).for_each(|effect| self.apply(effect, now));
        }
    }

    fn apply(&mut self, effect: Effect, now: Instant) {
        match &effect {
            Effect::Report(Report::Text(_) | Report::Reasoning(_) | Report::ToolCall(_)) => {
                self.has_unmetered_work = true
            }
            Effect::Spent(_) | Effect::Settled(_) => self.has_unmetered_work = false,
            // A failure of its own can be told as text, which took nothing.
            Effect::Answered | Effect::Failed(_) | Effect::SessionMissing => {
                self.is_mid_turn = false;
                self.has_unmetered_work &= self.is_parting;
            }
            _ => {}
        }
        match effect {
            Effect::Send(message) => self.acts.push(SessionEffect::Send(message)),
            Effect::Notice(text) => self.acts.push(SessionEffect::Notice(text)),
            Effect::Report(report) => self.report(report, now),
            Effect::Alive => self.hear(),
            Effect::NewMessage => self.is_new_message = true,
            Effect::Ask(ask) => self.ask(ask, now),
            Effect::Withdrawn(key) => self.withdraw(|ask| ask.key == key),
            Effect::Spent(charge) => {
                self.check_budget();
                let (model, usage) = self.meter.spend(charge);
                self.spend(model, usage);
            }
            Effect::Settled(totals) => {
                self.meter
                    .settle(totals)
                    .into_iter()
                    .for_each(|(model, usage)| self.spend(model, usage));
            }
            Effect::Answered | Effect::Failed(_) | Effect::SessionMissing if !self.is_going() => {}
            // Nothing has been asked yet, so this is not the job's answer.
            Effect::Answered if !self.has_prompted => {}
            Effect::Answered => {
                self.hear();
                self.is_new_message = true;
                self.acts.push(SessionEffect::Report(Report::Final(self.answer.clone())));
                if self.unsent.is_empty() {
                    self.end(Ending::Answered);
                } else {
                    self.check_budget();
                }
            }
            Effect::Failed(fault) => self.fail(fault),
            Effect::SessionMissing => self.end(Ending::SessionMissing),
            Effect::Models(_) | Effect::Sessions(_) => {}
        }
    }

    fn report(&mut self, mut report: Report, now: Instant) {
        match &mut report {
            Report::Ready(ready) => {
                let conversation = &mut self.conversation;
                ready.resumed = ready.resumed.or(conversation.resumed);
                (conversation.session, conversation.resumed) =
                    (Some(ready.session.clone()), ready.resumed);
                conversation.model = ready.model.clone().or(conversation.model.take());
                if ready.resumed == Some(false) {
                    let text = format!(
                        "{} does not have the earlier session, so this job starts without its history",
                        self.runtime.name
                    );
                    self.acts.push(SessionEffect::Notice(text));
                }
                if self.is_starting() {
                    self.stage = Stage::Unheard { until: now + self.terms.first_output_timeout };
                }
            }
            Report::Text(text) | Report::Reasoning(text) if text.is_empty() => return,
            Report::Text(text) => {
                self.hear();
                if std::mem::take(&mut self.is_new_message)
                    && !std::mem::take(&mut self.answer).is_empty()
                {
                    self.acts.push(SessionEffect::Report(Report::Text("\n\n".into())));
                }
                let room = MAX_ANSWER_BYTES.saturating_sub(self.answer.len());
                self.answer.push_str(&text[..text.floor_char_boundary(room)]);
            }
            Report::ToolCall(_) => {
                self.hear();
                (self.tool_calls, self.is_new_message) = (self.tool_calls + 1, true);
                self.check_budget();
            }
            Report::ToolResult(_) => self.check_budget(),
            Report::Reasoning(_) | Report::Plan(_) => self.hear(),
            _ => {}
        }
        self.acts.push(SessionEffect::Report(report));
    }

    fn ask(&mut self, ask: Ask, now: Instant) {
        self.hear();
        self.asked += 1;
        let id: Id = format!("a{}", self.asked).parse().expect("a letter and digits are an id");
        let mut approval =
            Approval::new(id.clone(), ask.kind.clone(), ask.title.clone(), ask.input.clone());
        let could_write =
            self.brief.is_on_its_honour() && self.brief.permission == Permission::ReadOnly;
        let ruling = match (&ask.kind, self.brief.approvals) {
            _ if !self.is_going() => Some((false, Decider::Withdrawn, Some("The job is ending."))),
            (ApprovalKind::Tool, _) if could_write => {
                Some((false, Decider::Ceiling, Some("This job is read-only.")))
            }
            (_, Approvals::Ask) if self.waiting.len() < MAX_WAITING => None,
            (_, Approvals::Ask) => {
                Some((false, Decider::Rule, Some("Too many requests are waiting.")))
            }
            (ApprovalKind::Question, _) => Some((false, Decider::Rule, Some(NOBODY))),
            (_, Approvals::Auto) => Some((true, Decider::Rule, None)),
            (_, Approvals::Deny) => {
                Some((false, Decider::Rule, Some("This job denies all that needs approval.")))
            }
        };
        let timeout = self.terms.approval_timeout.min(self.runtime.preset().patience);
        approval.deadline =
            ruling.is_none().then(|| ac_os::now().saturating_add(timeout.as_millis() as i64));
        self.acts.push(SessionEffect::Report(Report::Approval(approval.clone())));
        approval.input = Value::Null;
        self.waiting.push((approval, ask, now + timeout));
        if let Some((allow, by, text)) = ruling {
            self.decide(Decision::new(id, allow, by, text.map(Into::into)), now);
        }
    }

    fn withdraw(&mut self, is_it: impl Fn(&Ask) -> bool) {
        for (approval, ..) in self.waiting.extract_if(.., |(_, ask, _)| is_it(ask)) {
            let decision = Decision::new(approval.id, false, Decider::Withdrawn, None);
            self.acts.push(SessionEffect::Report(Report::Decision(decision)));
        }
    }

    fn spend(&mut self, model: String, usage: Usage) {
        self.conversation.usage += usage;
        self.conversation.model.get_or_insert_with(|| model.clone());
        self.acts.push(SessionEffect::Report(Report::Usage(Spend::new(
            ac_os::now(),
            model,
            usage,
        ))));
    }

    /// Called when the work goes on, so that an answer which has been paid for is not thrown away.
    fn check_budget(&mut self) {
        let (budget, usage) = (self.terms.budget, self.conversation.usage);
        let passed = |limit: Option<u64>, used| limit.filter(|&limit| used > limit);
        let cause = if let Some(limit) = passed(budget.tool_calls, self.tool_calls) {
            format!("the job passed its budget of {limit} tool calls")
        } else if let Some(limit) = passed(budget.tokens, usage.tokens()) {
            format!("the job passed its budget of {limit} tokens")
        } else if let Some(limit) = passed(budget.micro_usd, usage.micro_usd) {
            format!("the job passed its budget of ${}", limit as f64 / 1e6)
        } else if budget.micro_usd.is_some() && usage.unpriced_requests > 0 {
            "the job has a budget in dollars, and its model has no price under [scans.models] on the machine".into()
        } else {
            return;
        };
        self.fail(Fault::new(ErrorCode::OverBudget, cause));
    }

    fn is_going(&self) -> bool {
        self.ending().is_none() && !self.is_parting
    }

    fn hear(&mut self) {
        if self.is_going() {
            self.stage = Stage::Working;
            self.unheard.clear();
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
