//! A job from its first process to its last.

use std::{
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use ac_journal::{JobFolder, Outcome};
use ac_os::{host::StopSignals, process::Stop, tree::Tree};
use ac_protocol::{
    ErrorCode, Fault,
    job::{Event, Status},
};
use tokio::{
    io::AsyncWriteExt,
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    DISK_RETRY, Launch, coding,
    control::{DesiredState, ReportedState},
    lifecycle::{Action, Lifecycle, StopReason},
    output::{Flow, Output},
    process::{Process, SpawnSpec},
};

const MAX_LEFTOVERS_NAMED: usize = 10;
const MAX_COMMAND_CHARS: usize = 100;

/// What every stage of a job works with.
pub struct Job<'a> {
    pub folder: &'a JobFolder,
    pub launch: &'a Launch,
    pub output: &'a mut Output,
    pub orders: watch::Receiver<DesiredState>,
    pub progress: watch::Sender<ReportedState>,
    pub stop: StopSignals,
}

impl Job<'_> {
    /// Runs the job until none of its processes is left and all of its output is written.
    pub async fn run(mut self) -> Outcome {
        let (started_at, began, plan) = (ac_os::now(), Instant::now(), &self.launch.plan);
        self.launch.notices.iter().for_each(|notice| self.output.notify(notice));
        let time_left = || plan.timeout.saturating_sub(began.elapsed());
        let outcome =
            match (self.set_up().await, plan.assignment().zip(self.launch.dialogue.as_deref())) {
                (Some(failure), _) => failure,
                (None, Some((assignment, dialogue))) => {
                    coding::run(&mut self, assignment, dialogue.clone(), time_left()).await
                }
                (None, None) => {
                    let recipe = SpawnSpec {
                        words: &plan.command,
                        quarters: self.launch.quarters.as_ref(),
                        stdout: Some(Event::STDOUT),
                        stderr: Some(Event::STDERR),
                        merges_output: plan.merges_output,
                    };
                    self.run_command(&recipe, plan.input.clone(), time_left()).await
                }
            };
        while !self.output.flush() {
            sleep(DISK_RETRY).await;
        }
        Outcome {
            started_at: Some(started_at),
            stream_end: self.output.end(),
            masked: self.output.has_masked(),
            ..outcome
        }
    }

    /// Tells the daemon how far the stream has come, and says whether more may be taken.
    pub fn flow(&mut self) -> Flow {
        let flow = self.output.flow(*self.orders.borrow());
        let end = self.output.end();
        self.progress.send_if_modified(|told| std::mem::replace(&mut told.stream_end, end) != end);
        flow
    }

    /// Stays with a program until none of its processes is left, and all that they wrote is taken.
    pub async fn attend(&mut self, process: &mut Process, mut life: Lifecycle) -> Outcome {
        let Process { tree, stdout, stderr, .. } = process;
        while !tree.is_empty() {
            let flow = self.flow();
            let mut action = Action::Wait;
            tokio::select! {
                len = stdout.read(), if flow == Flow::Open => stdout.record(len, self.output),
                len = stderr.read(), if flow == Flow::Open => stderr.record(len, self.output),
                () = sleep(DISK_RETRY), if flow == Flow::AwaitingDisk => {}
                () = tree.changed() => if tree.leader_status().is_some() {
                    life.on_program_exit(Instant::now());
                },
                Ok(()) = self.orders.changed() => if self.orders.borrow().cancel {
                    action = life.on_stop(StopReason::Cancelled, Instant::now());
                },
                () = self.stop.recv() => action = life.on_stop(StopReason::Shutdown, Instant::now()),
                () = sleep_until(life.deadline()) => action = life.on_deadline(Instant::now(), flow != Flow::Open),
            }
            match action {
                Action::Wait => {}
                Action::End(force) => {
                    if force == Stop::Terminate && life.reason().is_none() {
                        self.report_leftovers(tree);
                    }
                    tree.end(force);
                }
                Action::GiveUp => break,
            }
        }
        stdout.drain(self.output).await;
        stderr.drain(self.output).await;
        self.output.end_streams(|_| true);
        outcome(life.reason(), tree.leader_status(), tree.is_empty())
    }

    /// Gives the job's outcome, if it is not to go on.
    async fn set_up(&mut self) -> Option<Outcome> {
        let words = Some(&self.launch.setup).filter(|words| !words.is_empty())?;
        self.output.notify(&format!("setting the worktree up: {}", words.join(" ")));
        // Standard output is for what the caller asked for.
        let recipe = SpawnSpec {
            words,
            quarters: None,
            stdout: Some(Event::STDERR),
            stderr: Some(Event::STDERR),
            merges_output: true,
        };
        let outcome = self.run_command(&recipe, None, self.launch.plan.timeout).await;
        let cause = match (outcome.status, &outcome.error, outcome.exit_code) {
            (Status::Done, ..) if self.orders.borrow().cancel => {
                return Some(Outcome::new(Status::Cancelled, None));
            }
            (Status::Done, ..) => return None,
            (Status::Failed, Some(fault), _) => fault.message.clone(),
            (Status::Failed, None, Some(code)) => format!("it exited with {code}"),
            (Status::Failed, None, None) => "it was killed".into(),
            _ => return Some(outcome),
        };
        let message = format!("the worktree's set-up command failed: {cause}");
        Some(Outcome::new(Status::Failed, Some(Fault::new(ErrorCode::SetupFailed, message))))
    }

    async fn run_command(
        &mut self,
        recipe: &SpawnSpec<'_>,
        input: Option<String>,
        timeout: Duration,
    ) -> Outcome {
        let stdin = if input.is_some() { Stdio::piped() } else { Stdio::null() };
        let mut process = match Process::spawn(self, recipe, stdin, |_: &mut Command| ()) {
            Ok((process, ())) => process,
            Err(outcome) => return *outcome,
        };
        ac_os::crash_point("spawned");
        if let Some((input, mut stdin)) = input.zip(process.stdin.take()) {
            // A program that does not read its input is no failure of ours.
            tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
        }
        if self.launch.sandbox.is_some() {
            process.stdout.tail = Some(Vec::new());
            process.stderr.tail = Some(Vec::new());
        }
        let life = Lifecycle::new(Instant::now(), timeout, self.launch.cancel_grace);
        let outcome = self.attend(&mut process, life).await;
        self.report_denials(&process);
        outcome
    }

    /// Names what the sandbox has denied a program, as far as the end of its output shows.
    fn report_denials(&mut self, process: &Process) {
        let Some(sandbox) = &self.launch.sandbox else { return };
        let tails = [&process.stderr.tail, &process.stdout.tail]
            .map(|it| it.as_deref().unwrap_or_default());
        // Masked first, or a path that is cut from a line could hold half a secret.
        let output = self.output.mask_quietly(&String::from_utf8_lossy(&tails.join(&b'\n')));
        for notice in
            sandbox.explain_denials(&self.launch.plan.place.directory(self.folder), &output)
        {
            self.output.notify(&notice);
        }
    }

    /// Names the processes that have outlived a job's program, as they are about to be ended.
    pub fn report_leftovers(&mut self, tree: &Tree) {
        let others = tree.others();
        let mut names = Vec::new();
        for (id, line) in others.iter().take(MAX_LEFTOVERS_NAMED) {
            let line = self.output.mask(line).replace(char::is_control, " ");
            names.push(format!("{line:.MAX_COMMAND_CHARS$} (pid {id})"));
        }
        if others.len() > names.len() {
            names.push(format!("and {} more", others.len() - names.len()));
        }
        if !names.is_empty() {
            self.output.notify(&format!(
                "ending what the job's program left running, since no process outlives its job: {}",
                names.join(", ")
            ));
        }
    }
}

pub fn outcome(reason: Option<StopReason>, exit: Option<ExitStatus>, all_ended: bool) -> Outcome {
    let status = match reason {
        None if exit.is_some_and(|exit| exit.success()) => Status::Done,
        None => Status::Failed,
        Some(StopReason::Cancelled) => Status::Cancelled,
        Some(StopReason::TimedOut) => Status::TimedOut,
        Some(StopReason::Shutdown) => Status::Interrupted,
    };
    let error = if !all_ended {
        let message =
            "some of the job's processes could not be killed; they may belong to another user";
        Some(Fault::new(ErrorCode::Internal, message))
    } else if status == Status::Interrupted {
        Some(Fault::new(
            ErrorCode::Interrupted,
            "the job's supervisor was told to stop, as in a shutdown",
        ))
    } else {
        None
    };
    Outcome {
        exit_code: exit.and_then(|exit| exit.code()),
        signal: exit.and_then(ac_os::process::fatal_signal),
        ..Outcome::new(status, error)
    }
}
