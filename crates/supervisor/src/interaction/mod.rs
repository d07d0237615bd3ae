//! The machine's end of a job's input or terminal. It is here, and so outlives the agent.

mod stdin;
mod terminal;

use std::{future, io, time::Duration};

use ac_channel::{Attachment, Connection, LastOutput};
use ac_journal::JobFolder;
use ac_os::ipc;
use ac_protocol::job::Status;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::sleep,
};

use self::terminal::Terminal;
use crate::{job::Job, lifecycle::StopReason, process::Process};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long a job that was stopped waits for its client to get the last of its terminal.
const LAST_WAIT: Duration = Duration::from_secs(1);
/// For a daemon that names no limit. A job's timeout is at most this long.
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Why to stop the job, and the notice that says so.
type StopRequest = (StopReason, String);

/// The task that serves one program's clients.
pub struct Interaction {
    task: JoinHandle<Report>,
    phase: watch::Sender<Phase>,
    stop_requests: mpsc::Receiver<StopRequest>,
}

#[derive(Default)]
struct Report {
    has_masked: bool,
    last_output: Option<LastOutput>,
}

/// What the task is given.
struct Clients {
    attachments: mpsc::Receiver<Attachment>,
    phase: watch::Receiver<Phase>,
    stop: mpsc::Sender<StopRequest>,
    max_idle: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    /// The job's processes are being ended.
    Stopping,
    /// None is left.
    Ended,
    /// The job waits no longer for its client.
    Over,
}

/// Accepts the channels that the agent passes on, for as long as the receiver lives.
pub fn listen(folder: &JobFolder) -> io::Result<mpsc::Receiver<Attachment>> {
    ac_os::files::create_private_dir(&folder.channels())?;
    let listener = ipc::Listener::bind(&folder.channels())?;
    let (sender, attachments) = mpsc::channel(1);
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = sender.closed() => return,
            };
            let Ok(socket) = accepted else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let sender = sender.clone();
            tokio::spawn(async move {
                sender.send(Connection::over_socket(socket).into_attachment().await?).await.ok()
            });
        }
    });
    Ok(attachments)
}

impl Interaction {
    /// Takes the process's terminal, or else its input. One that has failed to start has neither.
    pub fn start(
        job: &Job,
        process: &mut Process,
        attachments: mpsc::Receiver<Attachment>,
    ) -> Option<Self> {
        let (phase, phases) = watch::channel(Phase::Running);
        let (stop, stop_requests) = mpsc::channel(1);
        let max_idle = job.launch.max_idle.unwrap_or(NO_LIMIT);
        let clients = Clients { attachments, phase: phases, stop, max_idle };
        let task = match job.launch.plan.parameters.terminal {
            Some(spec) => tokio::spawn(
                Terminal::new(process.pty.take()?, spec, job.output.secrets()).serve(clients),
            ),
            None => {
                let stdin = process.stdin.take()?;
                tokio::spawn(async {
                    stdin::serve(stdin, clients).await;
                    Report::default()
                })
            }
        };
        Some(Self { task, phase, stop_requests })
    }

    /// Waits until the job should be stopped for lack of a user. It is cancel safe.
    pub async fn wants_stop(this: &mut Option<Self>) -> StopRequest {
        if let Some(this) = this
            && let Some(request) = this.stop_requests.recv().await
        {
            return request;
        }
        future::pending().await
    }

    pub fn hang_up(&self) {
        self.phase.send_replace(Phase::Stopping);
    }

    /// No process is left to write.
    pub fn end_output(&self) {
        self.phase.send_replace(Phase::Ended);
    }

    /// Waits until the client has all of the output, or is away. The rest is then kept for it.
    pub async fn finish(mut self, job: &mut Job<'_>, status: Status) {
        let is_stopped = !matches!(status, Status::Done | Status::Failed);
        let give_up = async {
            tokio::select! {
                () = future::ready(()), if is_stopped => {}
                Ok(_) = job.desired.wait_for(|desired| desired.cancel) => {}
                () = job.stop.recv() => {}
            }
            sleep(LAST_WAIT).await;
            self.phase.send_replace(Phase::Over);
            future::pending().await
        };
        let Report { has_masked, last_output } = tokio::select! {
            report = &mut self.task => report.unwrap_or_default(),
            never = give_up => never,
        };
        if has_masked {
            job.output.note_masked();
        }
        let Some(output) = last_output else { return };
        if let Err(error) = job.folder.write_last_output(&output) {
            job.output.notify(&format!("the terminal's last output is lost: {error}"));
        } else if output.unseen.is_none() {
            job.output.notify(
                "nobody was attached at the end; `ac-agent console attach` shows its last screen",
            );
        }
    }
}
