//! Starting one of a job's programs, and reading what it writes.

use std::{
    fs::File,
    io,
    path::Path,
    process::{Command, Stdio},
};

use ac_journal::{JobFolder, Outcome};
use ac_os::{
    environment::Variables,
    pty::{PendingPty, Pty},
    tree::{DRAIN_TIMEOUT, ProcessTree},
};
use ac_protocol::{ErrorCode, Fault, channel::TerminalSize, job::Status, limits::MAX_EVENT_BYTES};
use ac_runtimes::RuntimeAccess;
use ac_sandbox::{Session, helper::CALLERS_PREFIX};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{ChildStderr, ChildStdin, ChildStdout},
    time::{Instant, sleep, timeout_at},
};

use crate::{DISK_RETRY, Launch, interaction::Interaction, job::Job, output::Output};

/// Enough reads to empty the largest pipe that a job can ask for.
const MAX_DRAIN_READS: usize = 64;
/// Far more than is ever shown, so that a secret that is cut at the tail's start is not shown.
const TAIL_BYTES: usize = 32 << 10;
/// Every machine has its description, and every client can show it.
const TERMINAL_TYPE: &str = "xterm-256color";

/// What to start, and the kinds of event that its outputs become.
pub struct SpawnSpec<'a> {
    pub argv: &'a [String],
    pub runtime_access: Option<&'a RuntimeAccess>,
    /// The runtime's session to resume.
    pub resumes: Option<&'a str>,
    pub stdout: Option<&'static str>,
    pub stderr: Option<&'static str>,
    /// Standard error goes to the pipe of standard output.
    pub merges_output: bool,
    /// It is the owner's set-up command, for which the caller chooses neither folder nor variables.
    pub is_setup: bool,
    /// The program gets a terminal in place of all three pipes.
    pub terminal: Option<TerminalSize>,
}

pub struct Process {
    pub tree: ProcessTree,
    pub stdin: Option<ChildStdin>,
    pub pty: Option<Pty>,
    /// Set once a client can reach its input or its terminal.
    pub interaction: Option<Interaction>,
    pub stdout: Pipe<ChildStdout>,
    pub stderr: Pipe<ChildStderr>,
    /// Set for a confined program, until it is finished.
    pub session: Option<Session>,
    /// Set once the program is being ended. No refresh of a login begins while it is held.
    refreshes_paused: Option<Option<File>>,
}

pub struct Pipe<R> {
    pub reader: Option<R>,
    /// The last bytes that were read. They are kept only while this is `Some`.
    pub tail: Option<Vec<u8>>,
    kind: Option<&'static str>,
    buffer: Vec<u8>,
}

impl Process {
    /// Starts a program, and also returns the result of `configure`.
    ///
    /// An error is the job's outcome, and means that no program was started.
    pub fn spawn<T>(
        job: &mut Job,
        spawn_spec: &SpawnSpec,
        stdin: Stdio,
        configure: impl FnOnce(&mut Command) -> T,
    ) -> Result<(Self, T), Box<Outcome>> {
        let Job { launch, folder, desired, marker, resources, .. } = job;
        let (directory, variables) = match spawn_spec.is_setup {
            true => (launch.plan.workspace.directory(folder), &Variables::new()),
            false => (launch.plan.directory(folder), &launch.variables),
        };
        let may_run =
            |is_marked: bool| is_marked && !desired.borrow().cancel && !folder.is_cancelled();
        let refused = |error: io::Error| match ac_os::files::is_disk_full(&error) {
            true => error,
            false => io::Error::other(format!("its sandbox cannot be set up: {error}")),
        };
        let spawn = || {
            let (program, args) =
                spawn_spec.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            let mut command = ac_os::environment::apply(
                ac_os::programs::as_typed(program, &directory),
                &launch.environment,
            );
            let configured = configure(command.args(args));
            command.envs(spawn_spec.terminal.map(|_| ("TERM", TERMINAL_TYPE)));
            let mut pending = None;
            if let Some(mut sandbox) = launch.sandbox.clone() {
                if let Some(runtime_access) = spawn_spec.runtime_access {
                    runtime_access.open_to(&mut sandbox, spawn_spec.resumes).map_err(refused)?;
                    command.envs(&runtime_access.variables);
                }
                let (helper, session) = sandbox
                    .with_terminal(spawn_spec.terminal)
                    .prepare(&command)
                    .map_err(refused)?;
                (command, pending) = (helper, Some(session));
                let prefixed = |(name, value)| (format!("{CALLERS_PREFIX}{name}"), value);
                command.envs(variables.iter().map(prefixed));
            } else if may_run(marker.sync().is_ok()) {
                command.envs(variables);
            } else {
                return Ok(None);
            }
            command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut merged = None;
            if spawn_spec.merges_output {
                merged = Some(ac_os::process::merge_outputs(&mut command)?);
            }
            let pty = spawn_spec.terminal.map(|size| match pending {
                Some(_) => PendingPty::for_helper(&mut command),
                None => PendingPty::for_command(&mut command, size),
            });
            let pty = pty.transpose()?;
            resources.apply(&mut command)?;
            let (tree, mut child) = match pending {
                Some(_) => ProcessTree::spawn_helper(&mut command, launch.tag)?,
                None => ProcessTree::spawn(&mut command, launch.tag)?,
            };
            tracing::debug!(pid = child.id(), "spawned");
            let mut process = Self {
                tree,
                stdin: child.stdin.take().map(ChildStdin::from_std).transpose()?,
                stdout: Pipe::new(
                    spawn_spec.stdout,
                    merged.or(child.stdout.take()).map(ChildStdout::from_std).transpose()?,
                ),
                stderr: Pipe::new(
                    spawn_spec.stderr,
                    child.stderr.take().map(ChildStderr::from_std).transpose()?,
                ),
                pty: None,
                interaction: None,
                session: None,
                refreshes_paused: None,
            };
            // The helper loads while the marker is synced and its sandbox is worked out, and runs
            // nothing without both.
            let is_marked = marker.sync().is_ok();
            process.session =
                match pending.map(|it| it.open(|| may_run(is_marked)).map_err(refused)) {
                    None => None,
                    Some(Ok(Some(session))) => Some(session),
                    Some(unopened) => {
                        // It finds no rules, and exits.
                        let _ = child.wait();
                        return unopened.map(|_| None);
                    }
                };
            drop(command);
            resources.note_start();
            // A helper that has made no terminal has run nothing, and its session says why.
            process.pty = pty.and_then(|pty| pty.wait().ok());
            Ok(Some((process, configured)))
        };
        let spawned = spawn().map_err(|error| job.start_failure(spawn_spec.argv, &error))?;
        spawned.ok_or_else(|| Outcome::new(Status::Cancelled, None).into())
    }

    /// Waits until no process is in the middle of refreshing the owner's login, and lets none begin.
    /// Call this before ending them.
    pub async fn pause_refreshes(&mut self, folder: &JobFolder) {
        if self.refreshes_paused.is_none() {
            self.refreshes_paused = Some(ac_runtimes::pause_refreshes(&folder.temporary()).await);
        }
    }
}

impl Job<'_> {
    /// The outcome of a job whose program could not be started.
    pub fn start_failure(&mut self, argv: &[String], error: &io::Error) -> Outcome {
        let program = argv.first().map_or("", String::as_str);
        let directory = self.launch.plan.directory(self.folder);
        let cause = self.output.mask(&explain(self.launch, program, &directory, error));
        let program = format!("{:.200}", self.output.mask(program));
        let is_full = ac_os::files::is_disk_full(error);
        let code = if is_full { ErrorCode::DiskFull } else { ErrorCode::SpawnFailed };
        let fault = Fault::new(code, format!("cannot start {program:?}: {cause}"));
        Outcome::new(Status::Failed, Some(fault))
    }
}

impl<R: AsyncRead + Unpin> Pipe<R> {
    fn new(kind: Option<&'static str>, reader: Option<R>) -> Self {
        Self { reader, tail: None, kind, buffer: vec![0; MAX_EVENT_BYTES] }
    }

    /// Reads a chunk to [`record`](Self::record). After the end of the output this never returns.
    pub async fn read(&mut self) -> usize {
        match self.fill().await {
            0 => std::future::pending().await,
            len => len,
        }
    }

    pub fn record(&mut self, len: usize, output: &mut Output) {
        let chunk = &self.buffer[..len];
        if let Some(kind) = self.kind {
            output.push(kind, chunk);
        }
        if let Some(tail) = &mut self.tail {
            let kept = &chunk[len.saturating_sub(TAIL_BYTES)..];
            tail.drain(..(tail.len() + kept.len()).saturating_sub(TAIL_BYTES));
            tail.extend_from_slice(kept);
        }
    }

    /// Records what the pipe still holds. That is bounded, so it may pass the job's limits.
    pub async fn drain(&mut self, output: &mut Output) {
        let mut deadline = Instant::now() + DRAIN_TIMEOUT;
        for _ in 0..MAX_DRAIN_READS {
            while !output.flush() {
                sleep(DISK_RETRY).await;
                deadline = Instant::now() + DRAIN_TIMEOUT;
            }
            match timeout_at(deadline, self.fill()).await {
                Ok(0) | Err(_) => return,
                Ok(len) => self.record(len, output),
            }
        }
    }

    async fn fill(&mut self) -> usize {
        let Some(reader) = &mut self.reader else { return 0 };
        let len = reader.read(&mut self.buffer).await.unwrap_or(0);
        if len == 0 {
            self.reader = None;
        }
        len
    }
}

/// Explains why a program could not be started.
fn explain(launch: &Launch, program: &str, directory: &Path, error: &io::Error) -> String {
    if !directory.is_dir() {
        format!("its folder {} is gone", directory.display())
    } else if error.kind() == io::ErrorKind::NotFound && !program.contains(std::path::is_separator)
    {
        let path = ac_os::environment::merged(launch.environment.clone()).remove("PATH");
        format!("it is not on the agent's PATH ({})", path.unwrap_or_default())
    } else {
        error.to_string()
    }
}
