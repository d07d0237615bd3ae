//! Drives a coding runtime's [`CodingSession`]: its processes, input, timers and events.

use std::{process::Stdio, time::Duration};

use ac_journal::{CodingSpec, InputMessage, Outcome};
use ac_os::{confine::ChildNetworkBlock, process::Stop};
use ac_protocol::{
    ErrorCode, Fault,
    coding::{Decider, Decision, Report, Retry},
    job::{Event, Status},
};
use ac_runtimes::{
    CodexRefresh, CodingSession, Ending, Runtime, SessionConfig, SessionEffect, SessionLimits, Wire,
};
use ac_sandbox::Session;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    DISK_RETRY, Launch,
    control::{ReportedState, Stage},
    input::Input,
    job,
    job::Job,
    lifecycle::{Lifecycle, StopReason},
    output::Flow,
    process::{Process, SpawnSpec},
    reports,
};

/// How long a runtime has to end its turn, and then again to exit, before it is signalled.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// How long to read after a runtime's exit. A child of it may hold its output open for ever.
const READ_AFTER_EXIT: Duration = Duration::from_secs(1);
/// How much of the end of stderr is quoted, for a runtime that exits without giving a reason.
const MAX_STDERR_QUOTE_BYTES: usize = 1000;

struct Driver<'a, 'b> {
    job: &'a mut Job<'b>,
    spec: &'b CodingSpec,
    session: CodingSession,
    input: Input<'b>,
    /// The rest of the job's timeout. It counts only the time in which a runtime works.
    time_left: Duration,
    /// The session id that was last written to the job's folder.
    saved_session: Option<String>,
}

pub async fn run<'b>(
    job: &mut Job<'b>,
    spec: &'b CodingSpec,
    (config, limits): (SessionConfig, SessionLimits),
    time_left: Duration,
) -> Outcome {
    let plan = &job.launch.plan;
    let input = Input::new(job.folder);
    let runtime = Runtime { name: spec.runtime.clone(), command: plan.command.clone() };
    if config.is_offline && !ChildNetworkBlock::WORKS {
        job.output.notify(
            "this system cannot tell a runtime from its commands, so they have the network too",
        );
    }
    let prompt = plan.input.clone().unwrap_or_default();
    let session =
        CodingSession::new(runtime.clone(), config, limits, spec.initial_conversation(), prompt);
    let mut driver = Driver { job, spec, session, input, time_left, saved_session: None };
    let outcome = driver.run(&runtime).await;
    let is_late = driver.input.close().iter().any(InputMessage::is_follow_up);
    let mut conversation = reports::sanitize(driver.session.conversation(), driver.job.output);
    conversation.missed_follow_up = is_late || driver.session.has_unsent_follow_up();
    Outcome { conversation: Some(conversation), ..outcome }
}

impl Driver<'_, '_> {
    async fn run(&mut self, runtime: &Runtime) -> Outcome {
        loop {
            let outcome = self.attempt(runtime).await;
            let retries = self.session.conversation().retries;
            let mut fault = match self.session.ending() {
                _ if outcome.status != Status::Done => return outcome,
                Some(Ending::SessionMissing) => {
                    self.session.restart();
                    continue;
                }
                Some(Ending::Failed(fault)) => fault.clone(),
                Some(Ending::Answered) | None => return Outcome { exit_code: Some(0), ..outcome },
            };
            fault.message = self.job.output.mask(&fault.message);
            if fault.code != ErrorCode::NoOutput || retries >= self.spec.retries {
                return Outcome { exit_code: Some(1), ..Outcome::new(Status::Failed, Some(fault)) };
            }
            self.session.restart();
            if let Some(reason) = self.await_retry(Retry::new(retries + 1, fault.message)).await {
                return job::outcome(Some(reason), None, true);
            }
        }
    }

    /// Runs the runtime once. `Done` means that the session's ending says how it went.
    async fn attempt(&mut self, runtime: &Runtime) -> Outcome {
        let Launch { runtime_access, sandbox, environment, .. } = self.job.launch;
        let refresh = match runtime_access.as_ref().filter(|_| sandbox.is_none()) {
            Some(access) => CodexRefresh::start(access, environment).await,
            None => None,
        };
        let resumes = self.session.session_to_resume().map(String::from);
        let spawn_spec = SpawnSpec {
            argv: &runtime.command,
            runtime_access: runtime_access.as_ref(),
            resumes: resumes.as_deref(),
            stdout: None,
            stderr: Some(Event::STDERR).filter(|kind| reports::is_wanted(self.spec, kind)),
            merges_output: false,
            is_setup: false,
            terminal: None,
        };
        let spawned = Process::spawn(self.job, &spawn_spec, Stdio::piped(), |command| {
            self.session.configure(command);
            refresh.iter().for_each(|refresh| refresh.configure(command, environment));
            Wire::prepare(runtime, command)
        });
        let (mut process, connector) = match spawned {
            Ok(spawned) => spawned,
            Err(outcome) => return *outcome,
        };
        ac_os::crash_point("spawned");
        let pipes = process.stdin.take().zip(process.stdout.reader.take());
        let (stdin, stdout) = pipes.expect("both were asked for as pipes");
        let inbound = process.session.as_ref().and_then(Session::inbound);
        let mut wire = connector.connect(stdin, stdout, inbound.map(Into::into));
        process.stderr.tail = Some(Vec::new());

        self.session.open(Instant::now());
        let stopped = self.exchange(&mut process, &mut wire).await;
        let exited_by_itself = stopped.is_none() && self.session.ending().is_none();
        self.shut_down(&mut process, &mut wire).await;
        process.pause_refreshes(self.job.folder).await;

        let mut lifecycle =
            Lifecycle::new(Instant::now(), Duration::ZERO, self.job.launch.cancel_grace);
        lifecycle.on_program_exit(Instant::now());
        if !exited_by_itself {
            if stopped.is_none() {
                self.job.report_leftovers(&process.tree);
            }
            lifecycle.on_stop(StopReason::Cancelled, Instant::now());
            process.tree.end(Stop::Terminate);
        }
        self.job.run_to_end(&mut process, lifecycle).await;
        if exited_by_itself {
            self.explain_exit(&process);
        }
        let outcome = job::outcome(stopped, None, process.tree.is_empty());
        let status = if stopped.is_some() { outcome.status } else { Status::Done };
        self.job.finish_session(&mut process, &runtime.command, Outcome { status, ..outcome }).await
    }

    /// Exchanges messages until the session ends, the runtime exits, or the job is stopped.
    async fn exchange(&mut self, process: &mut Process, wire: &mut Wire) -> Option<StopReason> {
        loop {
            let messages = match self.session.ending() {
                Some(Ending::Answered) => self.input.close_unless_followed_up(),
                Some(_) => Vec::new(),
                None => self.input.take(),
            };
            for message in messages {
                match message {
                    InputMessage::FollowUp(text) => self.session.follow_up(text, Instant::now()),
                    InputMessage::Decision(decision) => {
                        self.session.decide(decision, Instant::now())
                    }
                    InputMessage::Asked(_) | InputMessage::Closed => {}
                }
            }
            self.apply_effects(process, wire);
            if self.session.ending().is_some() {
                return None;
            } else if self.job.desired.borrow_and_update().cancel {
                return Some(StopReason::Cancelled);
            } else if self.time_left.is_zero() {
                return Some(StopReason::TimedOut);
            }

            let flow = self.job.flow();
            let since = Instant::now();
            let is_waiting = self.session.is_waiting();
            let is_open = flow == Flow::Open;
            let has_exited = process.tree.leader_status().is_some();
            // A runtime that is not being read cannot be blamed for its silence.
            let deadline = self.session.deadline().filter(|_| is_open || is_waiting);
            tokio::select! {
                message = wire.receive(), if is_open => self.session.receive(message?, Instant::now()),
                len = process.stderr.read(), if is_open => process.stderr.record(len, self.job.output),
                () = sleep(DISK_RETRY), if flow == Flow::AwaitingDisk => {}
                () = process.tree.changed(), if !has_exited => {}
                () = sleep(READ_AFTER_EXIT), if has_exited && is_open => return None,
                Ok(()) = self.job.desired.changed() => {}
                () = self.job.stop.recv() => return Some(StopReason::Shutdown),
                () = sleep(self.time_left), if !is_waiting => {}
                () = sleep_until(deadline.unwrap_or(since)), if deadline.is_some() => {
                    if let Some(denial) = self.session.on_deadline() {
                        self.session.decide(self.input.propose(denial), Instant::now());
                    }
                }
            }
            if !is_waiting {
                self.time_left = self.time_left.saturating_sub(since.elapsed());
            }
        }
    }

    /// Asks the runtime to exit, and reads its last messages, which report its usage.
    async fn shut_down(&mut self, process: &mut Process, wire: &mut Wire) {
        self.session.interrupt(Instant::now());
        let mut until = Instant::now() + EXIT_GRACE;
        let mut has_hung_up = false;
        loop {
            self.apply_effects(process, wire);
            if !has_hung_up && (!self.session.is_mid_turn() || Instant::now() >= until) {
                wire.close_input();
                has_hung_up = true;
                until = Instant::now() + EXIT_GRACE;
            }
            tokio::select! {
                message = wire.receive() => match message {
                    Some(message) => self.session.receive(message, Instant::now()),
                    None => break,
                },
                len = process.stderr.read() => process.stderr.record(len, self.job.output),
                () = sleep_until(until) => if has_hung_up { break },
            }
        }
        self.session.on_output_end();
        self.apply_effects(process, wire);
    }

    /// Carries out the session's pending effects.
    fn apply_effects(&mut self, process: &Process, wire: &Wire) {
        loop {
            let effects = self.session.take();
            if effects.is_empty() {
                break;
            }
            for effect in effects {
                match effect {
                    SessionEffect::Send(message) => {
                        if !wire.send(message) {
                            self.session.fail(Fault::new(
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
        self.publish(if self.session.is_starting() { Stage::Starting } else { Stage::Working });
    }

    fn report(&mut self, report: Report, process: &Process) {
        match &report {
            // Any process that starts from now on is one of the model's commands.
            Report::Prompt(_) => {
                let block = process.session.as_ref().and_then(Session::network_block);
                if let Some(Err(error)) = block.map(ChildNetworkBlock::begin) {
                    let message = format!("the runtime's commands cannot be kept offline: {error}");
                    self.session.fail(Fault::new(ErrorCode::Unenforceable, message));
                }
            }
            Report::Approval(approval) if approval.deadline.is_some() => {
                if let Err(error) = self.input.post(InputMessage::Asked(approval.id.clone())) {
                    let text = format!("The request could not be recorded: {error}");
                    self.session.decide(
                        Decision::new(approval.id.clone(), false, Decider::Rule, Some(text)),
                        Instant::now(),
                    );
                }
            }
            Report::Decision(decision) if decision.by == Decider::Withdrawn => {
                drop(self.input.propose(decision.clone()))
            }
            _ => {}
        }
        reports::record(report, self.spec, self.job.output);
    }

    /// Reports the job's state to the daemon, if it has changed.
    fn publish(&mut self, stage: Stage) {
        let mut conversation = self.session.conversation();
        conversation.answer = None;
        let conversation = reports::sanitize(conversation, self.job.output);
        if conversation.session != self.saved_session {
            self.saved_session.clone_from(&conversation.session);
            // If this fails, only a continuation after a power cut loses the session.
            let _ = self.job.folder.write_conversation(&conversation);
        }
        let state = ReportedState {
            stream_end: self.job.output.end(),
            stage: Some(stage),
            conversation: Some(conversation),
        };
        if *self.job.reported.borrow() != state {
            self.job.reported.send_replace(state);
        }
    }

    /// Waits until the daemon grants a retry, or returns why the job was stopped first.
    async fn await_retry(&mut self, retry: Retry) -> Option<StopReason> {
        let number = retry.number;
        reports::record(Report::Retry(retry), self.spec, self.job.output);
        self.publish(Stage::AwaitingRetry(number));
        tracing::debug!(retry = number, "awaiting a retry");
        tokio::select! {
            desired = self.job.desired.wait_for(|it| it.cancel || it.retries_granted >= number) => {
                desired.is_ok_and(|it| it.cancel).then_some(StopReason::Cancelled)
            }
            () = self.job.stop.recv() => Some(StopReason::Shutdown),
        }
    }

    /// Tells the session and the caller about a runtime that has exited by itself.
    fn explain_exit(&mut self, process: &Process) {
        let tail = String::from_utf8_lossy(process.stderr.tail.as_deref().unwrap_or_default());
        let tail = self.job.output.mask(tail.trim());
        let quote =
            &tail[tail.ceil_char_boundary(tail.len().saturating_sub(MAX_STDERR_QUOTE_BYTES))..];
        self.session.on_exit(process.tree.leader_status(), quote);
        if self.job.launch.sandbox.is_some()
            && matches!(self.session.ending(), Some(Ending::Failed(fault)) if fault.code == ErrorCode::Failed)
        {
            let name = &self.spec.runtime;
            self.job.output.notify(&format!(
                    "{name} was confined; if it lacked a file or a key, see readable, writable and variables under [runtimes.{name}] in the machine's agent.toml"
                ));
        }
    }
}
