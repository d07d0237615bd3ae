//! A job from its first process to its last.

use std::{
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use ac_journal::{JobFolder, Outcome};
use ac_os::{host::StopSignals, process::Stop, tree::ProcessTree};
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
    confined::Findings,
    control::{DesiredState, ReportedState},
    interaction::{self, Interaction},
    lifecycle::{Action, Lifecycle, StopReason},
    output::{Flow, Output},
    process::{Process, SpawnSpec},
    resources::Resources,
    start_marker::StartMarker,
};

const MAX_LEFTOVERS_NAMED: usize = 10;
const MAX_COMMAND_CHARS: usize = 100;

/// What every stage of a job works with.
pub struct Job<'a> {
    pub folder: &'a JobFolder,
    pub launch: &'a Launch,
    pub output: &'a mut Output,
    pub desired: watch::Receiver<DesiredState>,
    pub reported: watch::Sender<ReportedState>,
    pub stop: StopSignals,
    pub marker: StartMarker,
    pub resources: Resources,
    pub findings: Findings,
}

impl Job<'_> {
    /// Runs the job until none of its processes is left and all of its output is written.
    pub async fn run(mut self) -> Outcome {
        let started_at = ac_os::now();
        for notice in &self.launch.notices {
            self.output.notify(notice);
        }
        let mut outcome = self.run_programs().await;
        if let Err(fault) = self.marker.sync() {
            outcome = Outcome::new(Status::Failed, Some(fault));
        }
        self.record_findings(&mut outcome);
        self.resources.release(self.launch.tag, &mut outcome, self.output);
        self.settle_secrets(started_at).await;
        outcome.artifacts = self.collect_artifacts(outcome.status).await.map(Box::new);
        while !self.output.flush() {
            sleep(DISK_RETRY).await;
        }
        Outcome {
            started_at: Some(started_at),
            stream_end: self.output.end(),
            masked: self.output.has_masked(),
            commit: self.launch.commit.clone(),
            ..outcome
        }
    }

    /// Reports the stream's end to the daemon, and returns whether more output may be read.
    pub fn flow(&mut self) -> Flow {
        let flow = self.output.flow(*self.desired.borrow());
        let end = self.output.end();
        if self.reported.borrow().stream_end != end {
            self.reported.send_modify(|reported| reported.stream_end = end);
        }
        flow
    }

    /// Records a program's output until none of its processes is left, and stops them when that is
    /// due.
    pub async fn run_to_end(&mut self, process: &mut Process, mut lifecycle: Lifecycle) -> Outcome {
        while !process.tree.is_empty() {
            let Process { tree, stdout, stderr, interaction, .. } = process;
            let flow = self.flow();
            let mut action = Action::Wait;
            tokio::select! {
                len = stdout.read(), if flow == Flow::Open => stdout.record(len, self.output),
                len = stderr.read(), if flow == Flow::Open => stderr.record(len, self.output),
                () = sleep(DISK_RETRY), if flow == Flow::AwaitingDisk => {}
                () = tree.changed() => if tree.leader_status().is_some() {
                    lifecycle.on_program_exit(Instant::now());
                },
                Ok(()) = self.desired.changed() => if self.desired.borrow().cancel {
                    action = lifecycle.on_stop(StopReason::Cancelled, Instant::now());
                },
                (reason, notice) = Interaction::wants_stop(interaction) => {
                    self.output.notify(&notice);
                    action = lifecycle.on_stop(reason, Instant::now());
                }
                () = self.stop.recv() => {
                    action = lifecycle.on_stop(StopReason::Shutdown, Instant::now());
                }
                () = sleep_until(lifecycle.deadline()) => {
                    action = lifecycle.on_deadline(Instant::now(), flow != Flow::Open);
                }
            }
            match action {
                Action::Wait => {}
                Action::End(stop) => {
                    tracing::debug!(?stop, reason = ?lifecycle.reason(), "stopping processes");
                    if stop == Stop::Terminate && lifecycle.reason().is_none() {
                        self.report_leftovers(tree);
                    }
                    let began = Instant::now();
                    process.pause_refreshes(self.folder).await;
                    lifecycle.postpone(began.elapsed());
                    process.tree.end(stop);
                    // An interactive shell ignores any other request to stop.
                    process.interaction.iter().for_each(Interaction::hang_up);
                }
                Action::GiveUp => break,
            }
        }
        let Process { tree, stdout, stderr, .. } = process;
        stdout.drain(self.output).await;
        stderr.drain(self.output).await;
        self.output.end_streams(|_| true);
        outcome(lifecycle.reason(), tree.leader_status(), tree.is_empty())
    }

    /// Runs the set-up command, if there is one, and then the job's own program.
    async fn run_programs(&mut self) -> Outcome {
        let began = Instant::now();
        self.resources = match Resources::reserve(self.launch) {
            Ok(resources) => resources,
            Err(fault) => return Outcome::new(Status::Failed, Some(fault)),
        };
        if let Some(failure) = self.set_up().await {
            return failure;
        }
        let Launch { plan, session, runtime_access, .. } = self.launch;
        let time_left = plan.timeout.saturating_sub(began.elapsed());
        if let Some(spec) = plan.coding()
            && let Some(session) = session.as_deref()
        {
            return coding::run(self, spec, session.clone(), time_left).await;
        }
        let spawn_spec = SpawnSpec {
            argv: &plan.command,
            runtime_access: runtime_access.as_ref(),
            resumes: None,
            stdout: Some(Event::STDOUT),
            stderr: Some(Event::STDERR),
            merges_output: plan.merges_output,
            is_setup: false,
            terminal: plan.parameters.terminal.map(|terminal| terminal.size),
        };
        self.run_command(&spawn_spec, plan.input.clone(), time_left).await
    }

    /// Runs the worktree's set-up command. Returns the job's outcome if the job must end there.
    async fn set_up(&mut self) -> Option<Outcome> {
        let argv = &self.launch.setup;
        if argv.is_empty() {
            return None;
        }
        self.output.notify(&format!("setting the worktree up: {}", argv.join(" ")));
        // Standard output is for what the caller asked for.
        let spawn_spec = SpawnSpec {
            argv,
            runtime_access: None,
            resumes: None,
            stdout: Some(Event::STDERR),
            stderr: Some(Event::STDERR),
            merges_output: true,
            is_setup: true,
            terminal: None,
        };
        let outcome = self.run_command(&spawn_spec, None, self.launch.plan.timeout).await;
        let cause = match (outcome.status, &outcome.error, outcome.exit_code) {
            (Status::Done, ..) if self.desired.borrow().cancel => {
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
        spawn_spec: &SpawnSpec<'_>,
        input: Option<String>,
        timeout: Duration,
    ) -> Outcome {
        let has_stdin = self.launch.plan.parameters.stdin && !spawn_spec.is_setup;
        let stdin = if input.is_some() || has_stdin { Stdio::piped() } else { Stdio::null() };
        let clients =
            (has_stdin || spawn_spec.terminal.is_some()).then(|| interaction::listen(self.folder));
        let clients = match clients.transpose() {
            Ok(clients) => clients,
            Err(error) => return self.start_failure(spawn_spec.argv, &error),
        };
        let mut process = match Process::spawn(self, spawn_spec, stdin, |_: &mut Command| ()) {
            Ok((process, ())) => process,
            Err(outcome) => return *outcome,
        };
        ac_os::crash_point("spawned");
        if let Some(clients) = clients {
            process.interaction = Interaction::start(self, &mut process, clients);
        } else if let Some((input, mut stdin)) = input.zip(process.stdin.take()) {
            // The program need not read its input, so a failed write is ignored.
            tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
        }
        if self.launch.sandbox.is_some() {
            process.stdout.tail = Some(Vec::new());
            process.stderr.tail = Some(Vec::new());
        }
        let lifecycle = Lifecycle::new(Instant::now(), timeout, self.launch.cancel_grace);
        let outcome = self.run_to_end(&mut process, lifecycle).await;
        let interaction = process.interaction.take().inspect(Interaction::end_output);
        let outcome = self.finish_session(&mut process, spawn_spec.argv, outcome).await;
        if let Some(interaction) = interaction {
            interaction.finish(self, outcome.status).await;
        }
        outcome
    }

    /// Names the processes that have outlived a job's program, as they are about to be ended.
    pub fn report_leftovers(&mut self, tree: &ProcessTree) {
        let mut others = tree.others();
        others.retain(|(_, line)| !ac_sandbox::helper::is_helper(line));
        // A runtime may still be running. If it is confined, it is the first below the helpers.
        if self.launch.sandbox.is_some() && tree.leader_status().is_none() && !others.is_empty() {
            others.remove(0);
        }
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

/// Makes a job's outcome from why it was stopped, if it was, and how its program exited.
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
