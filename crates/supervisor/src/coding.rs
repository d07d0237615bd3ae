//! Drives a coding runtime's [`CodingSession`]: its processes, its mail, its clock and its events.

use std::{process::Stdio, time::Duration};

use ac_journal::{CodingSpec, InputMessage, Outcome};
use ac_os::{confine::ChildNetworkBlock, process::Stop};
use ac_protocol::{
    ErrorCode, Fault,
    coding::{Decider, Decision, Report, Retry},
    job::{Event, Status},
};
use ac_runtimes::{
    CodingSession, Ending, Runtime, SessionConfig, SessionEffect, SessionLimits, Wire,
};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    DISK_RETRY,
    control::Stage,
    input::Mail,
    job,
    job::Job,
    lifecycle::{Lifecycle, StopReason},
    output::Flow,
    process::{Process, SpawnSpec},
    reports,
};

/// How long a runtime has to end its turn, and then as long to leave, before it is signalled.
const COURTESY: Duration = Duration::from_secs(2);
/// A runtime that has exited can have left its output to a helper, which may never close it.
const LAST_WORD: Duration = Duration::from_secs(1);
/// Of what a runtime that gave no reason wrote last on standard error.
const MAX_LAST_WORDS_BYTES: usize = 1000;

struct Driver<'a, 'b> {
    job: &'a mut Job<'b>,
    assignment: &'b CodingSpec,
    dialogue: CodingSession,
    mail: Mail<'b>,
    /// It runs down only while a runtime works.
    time_left: Duration,
    /// The session that the job's folder knows of.
    saved_session: Option<String>,
}

pub async fn run<'b>(
    job: &mut Job<'b>,
    assignment: &'b CodingSpec,
    (brief, terms): (SessionConfig, SessionLimits),
    time_left: Duration,
) -> Outcome {
    let (plan, mail) = (&job.launch.plan, Mail::new(job.folder));
    let runtime = Runtime { name: assignment.runtime.clone(), command: plan.command.clone() };
    if brief.is_offline && !ChildNetworkBlock::WORKS {
        job.output.notify(
            "this system cannot tell a runtime from its commands, so they have the network too",
        );
    }
    let prompt = plan.input.clone().unwrap_or_default();
    let dialogue = CodingSession::new(runtime.clone(), brief, terms, assignment.opening(), prompt);
    let mut driver = Driver { job, assignment, dialogue, mail, time_left, saved_session: None };
    let outcome = driver.run(&runtime).await;
    let is_late = driver.mail.close(false).iter().any(|it| matches!(it, InputMessage::FollowUp(_)));
    let mut conversation = reports::presentable(driver.dialogue.conversation(), driver.job.output);
    conversation.missed_follow_up = is_late || driver.dialogue.has_unsent_follow_up();
    Outcome { conversation: Some(conversation), ..outcome }
}

impl Driver<'_, '_> {
    async fn run(&mut self, runtime: &Runtime) -> Outcome {
        loop {
            let outcome = self.attempt(runtime).await;
            let retries = self.dialogue.conversation().retries;
            let mut fault = match self.dialogue.ending() {
                _ if outcome.status != Status::Done => return outcome,
                Some(Ending::SessionMissing) => {
                    self.dialogue.restart();
                    continue;
                }
                Some(Ending::Failed(fault)) => fault.clone(),
                Some(Ending::Answered) | None => return Outcome { exit_code: Some(0), ..outcome },
            };
            fault.message = self.job.output.mask(&fault.message);
            if fault.code != ErrorCode::NoOutput || retries >= self.assignment.retries {
                return Outcome { exit_code: Some(1), ..Outcome::new(Status::Failed, Some(fault)) };
            }
            self.dialogue.restart();
            if let Some(reason) = self.queue_again(Retry::new(retries + 1, fault.message)).await {
                return job::outcome(Some(reason), None, true);
            }
        }
    }

    /// Runs one process of the runtime's. `Done` leaves it to the dialogue to say how that went.
    async fn attempt(&mut self, runtime: &Runtime) -> Outcome {
        let recipe = SpawnSpec {
            words: &runtime.command,
            quarters: self.job.launch.quarters.as_ref(),
            stdout: None,
            stderr: Some(Event::STDERR).filter(|kind| reports::is_wanted(self.assignment, kind)),
            merges_output: false,
        };
        let spawned = Process::spawn(self.job, &recipe, Stdio::piped(), |command| {
            self.dialogue.configure(command);
            Wire::prepare(runtime, command)
        });
        let (mut process, plug) = match spawned {
            Ok(spawned) => spawned,
            Err(outcome) => return *outcome,
        };
        ac_os::crash_point("spawned");
        let pipes = process.stdin.take().zip(process.stdout.reader.take());
        let (stdin, stdout) = pipes.expect("both were asked for as pipes");
        let mut wire = plug.connect(stdin, stdout);
        process.stderr.tail = Some(Vec::new());

        self.dialogue.open(Instant::now());
        let stopped = self.converse(&mut process, &mut wire).await;
        let has_left = stopped.is_none() && self.dialogue.ending().is_none();
        self.part(&mut process, &mut wire).await;

        let mut life = Lifecycle::new(Instant::now(), Duration::ZERO, self.job.launch.cancel_grace);
        life.on_program_exit(Instant::now());
        if !has_left {
            if stopped.is_none() {
                self.job.report_leftovers(&process.tree);
            }
            life.on_stop(StopReason::Cancelled, Instant::now());
            process.tree.end(Stop::Terminate);
        }
        self.job.attend(&mut process, life).await;
        if has_left {
            self.explain_departure(&process);
        }
        let outcome = job::outcome(stopped, None, process.tree.is_empty());
        Outcome { status: if stopped.is_some() { outcome.status } else { Status::Done }, ..outcome }
    }

    /// Goes on until the dialogue ends, the runtime leaves, or the job is stopped.
    async fn converse(&mut self, process: &mut Process, wire: &mut Wire) -> Option<StopReason> {
        loop {
            let messages = match self.dialogue.ending() {
                Some(Ending::Answered) => self.mail.close(true),
                Some(_) => Vec::new(),
                None => self.mail.take(),
            };
            for letter in messages {
                match letter {
                    InputMessage::FollowUp(text) => self.dialogue.follow_up(text, Instant::now()),
                    InputMessage::Decision(decision) => {
                        self.dialogue.decide(decision, Instant::now())
                    }
                    InputMessage::Asked(_) | InputMessage::Closed => {}
                }
            }
            self.act(process, wire);
            if self.dialogue.ending().is_some() {
                return None;
            } else if self.job.orders.borrow_and_update().cancel {
                return Some(StopReason::Cancelled);
            } else if self.time_left.is_zero() {
                return Some(StopReason::TimedOut);
            }

            let (flow, since, is_waiting) =
                (self.job.flow(), Instant::now(), self.dialogue.is_waiting());
            let (is_open, has_exited) =
                (flow == Flow::Open, process.tree.leader_status().is_some());
            // A runtime that is not being read cannot be blamed for its silence.
            let deadline = self.dialogue.deadline().filter(|_| is_open || is_waiting);
            tokio::select! {
                message = wire.receive(), if is_open => self.dialogue.receive(message?, Instant::now()),
                len = process.stderr.read(), if is_open => process.stderr.record(len, self.job.output),
                () = sleep(DISK_RETRY), if flow == Flow::AwaitingDisk => {}
                () = process.tree.changed(), if !has_exited => {}
                () = sleep(LAST_WORD), if has_exited && is_open => return None,
                Ok(()) = self.job.orders.changed() => {}
                () = self.job.stop.recv() => return Some(StopReason::Shutdown),
                () = sleep(self.time_left), if !is_waiting => {}
                () = sleep_until(deadline.unwrap_or(since)), if deadline.is_some() => {
                    if let Some(denial) = self.dialogue.on_deadline() {
                        self.dialogue.decide(self.mail.propose(denial), Instant::now());
                    }
                }
            }
            if !is_waiting {
                self.time_left = self.time_left.saturating_sub(since.elapsed());
            }
        }
    }

    /// Asks the runtime to leave, and hears it out, since its last words tell what it has spent.
    async fn part(&mut self, process: &mut Process, wire: &mut Wire) {
        self.dialogue.interrupt(Instant::now());
        let mut until = Instant::now() + COURTESY;
        let mut has_hung_up = false;
        loop {
            self.act(process, wire);
            if !has_hung_up && (!self.dialogue.is_mid_turn() || Instant::now() >= until) {
                wire.hang_up();
                (has_hung_up, until) = (true, Instant::now() + COURTESY);
            }
            tokio::select! {
                message = wire.receive() => match message {
                    Some(message) => self.dialogue.receive(message, Instant::now()),
                    None => break,
                },
                len = process.stderr.read() => process.stderr.record(len, self.job.output),
                () = sleep_until(until) => if has_hung_up { break },
            }
        }
        self.dialogue.on_last_word();
        self.act(process, wire);
    }

    /// Does what the dialogue has left to be done.
    fn act(&mut self, process: &Process, wire: &Wire) {
        loop {
            let acts = self.dialogue.take();
            if acts.is_empty() {
                break;
            }
            for act in acts {
                match act {
                    SessionEffect::Send(message) => {
                        if !wire.send(message) {
                            self.dialogue.fail(Fault::new(
                                ErrorCode::Failed,
                                "the runtime has stopped reading",
                            ));
                        }
                    }
                    SessionEffect::Notice(text) => self.job.output.notify(&text),
                    SessionEffect::Report(report) => self.report(report, process),
                }
            }
        }
        self.publish(if self.dialogue.is_starting() { Stage::Starting } else { Stage::Working });
    }

    fn report(&mut self, report: Report, process: &Process) {
        match &report {
            // Whatever starts from now on is the model's doing.
            Report::Prompt(_) => process.curfew.iter().for_each(ChildNetworkBlock::begin),
            Report::Approval(approval) if approval.deadline.is_some() => {
                if let Err(error) = self.mail.post(InputMessage::Asked(approval.id.clone())) {
                    let text = format!("The request could not be recorded: {error}");
                    self.dialogue.decide(
                        Decision::new(approval.id.clone(), false, Decider::Rule, Some(text)),
                        Instant::now(),
                    );
                }
            }
            Report::Decision(decision) if decision.by == Decider::Withdrawn => {
                drop(self.mail.propose(decision.clone()))
            }
            _ => {}
        }
        reports::record(report, self.assignment, self.job.output);
    }

    fn publish(&mut self, stage: Stage) {
        let mut conversation = self.dialogue.conversation();
        conversation.answer = None;
        let conversation = reports::presentable(conversation, self.job.output);
        if conversation.session != self.saved_session {
            self.saved_session.clone_from(&conversation.session);
            // Without it, only a continuation after a power cut would start cold.
            let _ = self.job.folder.write_conversation(&conversation);
        }
        let now = (self.job.output.end(), Some(stage), Some(conversation));
        self.job.progress.send_if_modified(|told| {
            let before = (told.stream_end, told.stage, told.conversation.take());
            (told.stream_end, told.stage, told.conversation) = now.clone();
            before != now
        });
    }

    /// Waits for another turn, unless the job is stopped first.
    async fn queue_again(&mut self, retry: Retry) -> Option<StopReason> {
        let number = retry.number;
        reports::record(Report::Retry(retry), self.assignment, self.job.output);
        self.publish(Stage::Parked(number));
        tokio::select! {
            orders = self.job.orders.wait_for(|it| it.cancel || it.retries_granted >= number) => {
                orders.is_ok_and(|it| it.cancel).then_some(StopReason::Cancelled)
            }
            () = self.job.stop.recv() => Some(StopReason::Shutdown),
        }
    }

    fn explain_departure(&mut self, process: &Process) {
        let tail = String::from_utf8_lossy(process.stderr.tail.as_deref().unwrap_or_default());
        let tail = self.job.output.mask(tail.trim());
        let last_words =
            &tail[tail.ceil_char_boundary(tail.len().saturating_sub(MAX_LAST_WORDS_BYTES))..];
        self.dialogue.on_departure(process.tree.leader_status(), last_words);
        if self.job.launch.sandbox.is_some()
            && matches!(self.dialogue.ending(), Some(Ending::Failed(fault)) if fault.code == ErrorCode::Failed)
        {
            let name = &self.assignment.runtime;
            self.job.output.notify(&format!(
                    "{name} was confined; if it lacked a file or a key, see readable, writable and variables under [runtimes.{name}] in the machine's agent.toml"
                ));
        }
    }
}
