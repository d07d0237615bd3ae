//! The process that runs one job: it spawns the program, records its output, enforces its timeout,
//! reaps its processes, collects its artifacts and writes its result.
//!
//! A supervisor is this same binary, detached. It needs nothing from the daemon once it has read
//! its [`Launch`]. Its tasks are the job's loop, the [`control`] socket's listener, the
//! connection to a coding job's runtime, and those that serve a job's input or terminal.

mod artifacts;
mod coding;
mod confined;
pub mod control;
mod debug_log;
mod input;
mod interaction;
mod job;
pub mod left_secrets;
mod lifecycle;
mod output;
mod process;
mod reports;
mod resources;
mod start_marker;

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use ac_journal::{FolderLock, JobFolder, Plan};
use ac_os::{environment::Variables, host::StopSignals, ipc, tree::JobTag};
use ac_protocol::{Fault, Id};
use ac_runtimes::{RuntimeAccess, SessionConfig, SessionLimits};
use ac_sandbox::Sandbox;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::Child,
    sync::watch,
};
use tracing::Instrument;

pub use self::output::list_files;
use self::{
    confined::Findings,
    control::{DesiredState, ReportedState},
    job::Job,
    output::Output,
    resources::Resources,
    start_marker::{StartMarker, start_up_fault},
};

/// A supervisor's start-up takes two fsyncs, which can be slow on a busy disk.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPORT_BYTES: u64 = 16 << 10;
/// How often to try again when the disk refuses a write.
const DISK_RETRY: Duration = Duration::from_millis(250);

/// Everything that a supervisor is told at its start. It goes on stdin, to stay out of `ps`.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub tag: JobTag,
    /// For the debug log. An older daemon does not send it.
    pub job_id: Option<Id>,
    pub plan: Plan,
    /// Added to the supervisor's own variables. It may hold secrets, so it is never stored.
    pub environment: Variables,
    /// The variables and secrets that the caller has given. Only the job's own program gets them.
    #[serde(default)]
    pub variables: Variables,
    /// The values to mask.
    pub secrets: BTreeSet<String>,
    /// The real paths in the workspace that must not become artifacts.
    #[serde(default)]
    pub hidden: Vec<PathBuf>,
    /// The files that the job was sent and that tools run by themselves.
    #[serde(default)]
    pub auto_run_files: Vec<String>,
    /// Whether its stream gets `time` events.
    #[serde(default)]
    pub has_timestamps: bool,
    /// The commit of its clean checkout.
    pub commit: Option<String>,
    pub sandbox: Option<Sandbox>,
    /// What a coding runtime may use in addition to what the sandbox allows.
    #[serde(rename = "quarters")]
    pub runtime_access: Option<RuntimeAccess>,
    /// The owner's command to run first, in a new worktree.
    pub setup: Vec<String>,
    /// Set for a coding job.
    #[serde(rename = "dialogue")]
    pub session: Option<Box<(SessionConfig, SessionLimits)>>,
    /// The notices that begin the job's stream.
    pub notices: Vec<String>,
    #[serde(rename = "orders")]
    pub desired: DesiredState,
    /// How long its terminal may be unused, or its input be without a client.
    pub max_idle: Option<Duration>,
    pub cancel_grace: Duration,
    pub max_unacknowledged: u64,
    pub keep_output: u64,
}

/// A supervisor that waits for its [`Launch`]. It exits if this is dropped.
pub struct IdleSupervisor(Child);

impl IdleSupervisor {
    /// This blocks until the program has begun to load.
    pub fn spawn(state: &Path) -> Result<Self, Fault> {
        let spawn = || {
            let mut command = ac_os::process::this_program();
            ac_os::process::will_detach(&mut command);
            command
                .arg(ac_config::SUPERVISOR_COMMAND)
                .arg(state)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null());
            tokio::process::Command::from(command).spawn()
        };
        spawn().map(Self).map_err(|error| start_up_fault(&error))
    }

    /// Gives it its job, whose folder must exist, and waits until it has marked the job as started or has given up.
    ///
    /// Whatever this returns, only the job's folder can say whether the job started.
    pub async fn start(mut self, launch: &Launch) -> Result<(), Fault> {
        let handshake = async {
            let pipes = self.0.stdin.take().zip(self.0.stdout.take());
            let (mut stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
            ac_os::crash_point("supervisor-spawned");
            stdin.write_all((serde_json::to_string(launch)? + "\n").as_bytes()).await?;
            drop(stdin);
            ac_os::crash_point("supervisor-told");
            let mut report = String::new();
            BufReader::new(stdout.take(MAX_REPORT_BYTES)).read_line(&mut report).await?;
            serde_json::from_str(&report).map_err(|_| io::Error::other("it ended without a word"))
        };
        let report = tokio::time::timeout(LAUNCH_TIMEOUT, handshake).await.map_err(io::Error::from);
        report.flatten().map_err(|error| start_up_fault(&error))?
    }
}

/// Runs this process as a supervisor, for the job whose [`Launch`] is on stdin.
pub async fn main(state: &Path) -> io::Result<()> {
    ac_os::process::detach()?;
    let Some(line) = io::stdin().lines().next() else { return Ok(()) };
    let launch: Launch = serde_json::from_str(&line?)?;
    let folder = JobFolder::new(state, launch.tag);
    debug_log::start(&folder);
    let id = launch.job_id.as_ref().map_or("unknown", Id::as_str);
    supervise(&folder, &launch).instrument(tracing::info_span!("request", id = %id)).await
}

async fn supervise(folder: &JobFolder, launch: &Launch) -> io::Result<()> {
    let Prepared { lock, listener, mut output, stop } = prepare(folder, launch)
        .inspect_err(|error| start_marker::report(&Err(start_up_fault(error))))?;
    let mut marker = StartMarker::new(folder.clone());
    // A confined command leaves this until its helper is loading. A runtime may wait before that.
    if launch.session.is_some() {
        let _ = marker.sync();
    }

    let (desired_sender, desired) = watch::channel(launch.desired);
    let (reported, reported_receiver) = watch::channel(ReportedState::default());
    let control = tokio::spawn(control::serve(listener, reported_receiver, desired_sender));
    let resources = Resources::default();
    let job = Job {
        folder,
        launch,
        output: &mut output,
        desired,
        reported,
        stop,
        marker,
        resources,
        findings: Findings::with_files(launch.auto_run_files.clone()),
    };
    let outcome = job.run().await;
    tracing::debug!(status = %outcome.status, exit_code = outcome.exit_code, "exited");
    ac_os::crash_point("exited");
    // The result's space is reserved, but a copy-on-write disk can still be too full to overwrite.
    while let Err(error) = folder.write_result(&lock, &outcome) {
        if !ac_os::files::is_disk_full(&error) {
            let status = outcome.status;
            return Err(io::Error::other(format!(
                "the job ended as {status}, but that cannot be recorded: {error}"
            )));
        }
        output.release_reserve();
        tokio::time::sleep(DISK_RETRY).await;
    }
    ac_os::crash_point("result-written");
    tracing::debug!("result synced");
    // Unlock before closing the socket, so that the daemon finds the lock free when it is
    // disconnected.
    drop(lock);
    control.abort();
    let _ = control.await;
    output.release_reserve();
    Ok(())
}

struct Prepared {
    lock: FolderLock,
    listener: ipc::Listener,
    output: Output,
    stop: StopSignals,
}

/// Does all that can fail without the job having started, and then marks it as started.
fn prepare(folder: &JobFolder, launch: &Launch) -> io::Result<Prepared> {
    let lock = folder.try_lock()?.ok_or_else(|| io::Error::other("the job's lock is taken"))?;
    if folder.has_started()? {
        return Err(io::Error::other("the job has been started before"));
    }
    ac_os::process::redirect_stderr(File::create(folder.supervisor_log())?)?;
    ac_os::crash_point("locked");
    let stop = StopSignals::listen()?;
    let listener = ipc::Listener::bind(&folder.path())?;
    let output = Output::create(folder.path(), launch)?;
    if launch.plan.workspace.writable_root().is_none() {
        ac_os::files::create_private_dir(&launch.plan.workspace.directory(folder))?;
    }
    folder.mark_started(&lock)?;
    Ok(Prepared { lock, listener, output, stop })
}
