use std::{
    io,
    path::Path,
    process::{ExitStatus, Stdio},
};

use ac_protocol::{
    ErrorCode, Fault,
    job::{Event, Status},
    limits::MAX_EVENT_BYTES,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    DISK_RETRY, Launch,
    control::{Orders, Progress},
    lifecycle::{Action, Lifecycle, StopReason},
    output::{Flow, Output},
};
use crate::{
    journal::{JobFolder, Outcome},
    os::{
        self,
        host::StopSignals,
        tree::{DRAIN_TIMEOUT, Tree},
    },
};

/// Enough reads to empty the largest pipe that a job can ask for.
const MAX_DRAIN_READS: usize = 64;

/// The supervisor's connections to the world outside the job.
pub struct Ties {
    pub orders: watch::Receiver<Orders>,
    pub progress: watch::Sender<Progress>,
    pub stop: StopSignals,
}

/// Runs the job until none of its processes is left and all of its output is written.
pub async fn run(folder: &JobFolder, launch: &Launch, output: &mut Output, ties: Ties) -> Outcome {
    let started_at = os::now();
    let directory = launch.plan.directory.clone().unwrap_or_else(|| folder.scratch());
    let outcome = match spawn(launch, &directory) {
        Ok((tree, mut pipes)) => {
            os::crash_point("spawned");
            let outcome = attend(launch, tree, &mut pipes, output, ties).await;
            for pipe in &mut pipes {
                pipe.drain(output).await;
            }
            outcome
        }
        Err(error) => Outcome::new(Status::Failed, Some(spawn_fault(launch, &directory, &error))),
    };
    Outcome { started_at: Some(started_at), stream_end: output.end(), ..outcome }
}

fn spawn(launch: &Launch, directory: &Path) -> io::Result<(Tree, [Pipe; 2])> {
    let (program, args) = launch.plan.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command =
        os::environment::give(os::programs::as_typed(program, directory), &launch.environment);
    command.args(args);
    let input = launch.plan.input.clone();
    command
        .stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let (tree, child) = Tree::spawn(&mut command, launch.tag)?;
    if let Some((input, mut stdin)) = input.zip(child.stdin.map(ChildStdin::from_std).transpose()?)
    {
        // A program that does not read its input is no failure of ours.
        tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
    }
    let stdout = Pipe::new(Event::STDOUT, child.stdout.map(ChildStdout::from_std).transpose()?);
    let stderr = Pipe::new(Event::STDERR, child.stderr.map(ChildStderr::from_std).transpose()?);
    Ok((tree, [stdout, stderr]))
}

async fn attend(
    launch: &Launch,
    mut tree: Tree,
    pipes: &mut [Pipe; 2],
    output: &mut Output,
    mut ties: Ties,
) -> Outcome {
    let [stdout, stderr] = pipes;
    let mut life = Lifecycle::new(Instant::now(), launch.plan.timeout, launch.cancel_grace);
    while !tree.is_empty() {
        let orders = *ties.orders.borrow();
        let flow = output.flow(orders);
        ties.progress.send_if_modified(|told| {
            std::mem::replace(&mut told.stream_end, output.end()) != output.end()
        });
        let mut action = Action::Wait;
        tokio::select! {
            (kind, chunk) = stdout.read(), if flow == Flow::Open => output.push(kind, chunk),
            (kind, chunk) = stderr.read(), if flow == Flow::Open => output.push(kind, chunk),
            () = sleep(DISK_RETRY), if flow == Flow::AwaitingDisk => {}
            () = tree.changed() => if tree.leader_status().is_some() {
                life.on_program_exit(Instant::now());
            },
            Ok(()) = ties.orders.changed() => if ties.orders.borrow().cancel {
                action = life.on_stop(StopReason::Cancelled, Instant::now());
            },
            () = ties.stop.recv() => action = life.on_stop(StopReason::Shutdown, Instant::now()),
            () = sleep_until(life.deadline()) => action = life.on_deadline(Instant::now(), flow != Flow::Open),
        }
        match action {
            Action::Wait => {}
            Action::End(force) => tree.end(force),
            Action::GiveUp => break,
        }
    }
    outcome(life.reason(), tree.leader_status(), tree.is_empty())
}

fn outcome(reason: Option<StopReason>, exit: Option<ExitStatus>, all_ended: bool) -> Outcome {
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
        signal: exit.and_then(os::process::fatal_signal),
        ..Outcome::new(status, error)
    }
}

fn spawn_fault(launch: &Launch, directory: &Path, error: &io::Error) -> Fault {
    let program = launch.plan.command.first().map_or("", String::as_str);
    let cause = if !directory.is_dir() {
        format!("its folder {} is gone", directory.display())
    } else if error.kind() == io::ErrorKind::NotFound && !program.contains(std::path::is_separator)
    {
        let path = os::environment::whole(launch.environment.clone()).remove("PATH");
        format!("it is not on the agent's PATH ({})", path.unwrap_or_default())
    } else {
        error.to_string()
    };
    let program = format!("{program:.200}");
    Fault::new(ErrorCode::SpawnFailed, format!("cannot start {program:?}: {cause}"))
}

/// One of the job's two outputs.
struct Pipe {
    kind: &'static str,
    reader: Option<Box<dyn AsyncRead + Unpin>>,
    buffer: Vec<u8>,
}

impl Pipe {
    fn new(kind: &'static str, reader: Option<impl AsyncRead + Unpin + 'static>) -> Self {
        Self {
            kind,
            reader: reader.map(|reader| Box::new(reader) as _),
            buffer: vec![0; MAX_EVENT_BYTES],
        }
    }

    /// The next chunk. After the end of the output this never returns.
    async fn read(&mut self) -> (&'static str, &[u8]) {
        match self.fill().await {
            0 => std::future::pending().await,
            len => (self.kind, &self.buffer[..len]),
        }
    }

    /// Records what the pipe still holds. That is bounded, so it may pass the job's limits.
    async fn drain(&mut self, output: &mut Output) {
        let mut deadline = Instant::now() + DRAIN_TIMEOUT;
        for _ in 0..MAX_DRAIN_READS {
            while !output.flush() {
                sleep(DISK_RETRY).await;
                deadline = Instant::now() + DRAIN_TIMEOUT;
            }
            match timeout_at(deadline, self.fill()).await {
                Ok(0) | Err(_) => return,
                Ok(len) => output.push(self.kind, &self.buffer[..len]),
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
