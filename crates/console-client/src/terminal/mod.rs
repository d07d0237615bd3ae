//! `console shell`, `console attach` and `run -t`: showing a job's terminal in this one.

mod escape;
mod screen;

use std::{
    io,
    process::{self, ExitCode},
    slice,
    sync::Arc,
    time::Duration,
};

use ac_channel::{Ends, Outgoing, Stream};
use ac_console_api::{INTERACTIVE_SHELL, MachineState};
use ac_os::terminal::{self, EndSignals};
use ac_protocol::{
    ErrorCode, Id,
    channel::{Target, TerminalSpec},
    job::{JobSpec, Permission, Status},
};
use ac_terminal::{inputs::PlaceOptions, job_summary, note, output, viewer::Viewer};
use anyhow::{Result, bail, ensure};
use clap::Args;
use tokio::{sync::Notify, time::sleep};

use self::screen::LocalScreen;
pub use self::screen::OutageTitle;
use crate::{
    channel::{Channel, ChannelOptions, Session},
    client::Client,
    conversations, follow, many_jobs,
    requests::{MachineRequest, RequestOptions},
};

/// How long a terminal that is being left may take to show what has arrived.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const KEYS_HELP: &str = "Press Enter, ~ and . to detach. The terminal then goes on, and `ac-agent console attach` returns to it.";

#[derive(Args)]
#[command(after_help = KEYS_HELP)]
pub struct Shell {
    /// The machine's name or id
    #[arg(required_unless_present = "folder")]
    machine: Option<String>,
    /// Open it in this conversation's folder or this job's worktree, with the same permission
    #[arg(long = "in", value_name = "JOB", conflicts_with_all = ["repo", "worktree"])]
    folder: Option<Id>,
    /// Open it in the repository with this name, or in a clean checkout of this URL [default: a
    /// scratch folder]
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Give it a branch and a git worktree of its own
    #[arg(long, requires = "repo")]
    worktree: bool,
    #[command(flatten)]
    place: PlaceOptions,
    /// How much it may change: read_only, workspace_write or full_access [default: the most that the
    /// machine allows]
    #[arg(long, value_name = "P")]
    permission: Option<Permission>,
    #[command(flatten)]
    request_options: RequestOptions,
}

#[derive(Args)]
#[command(after_help = KEYS_HELP)]
pub struct Attach {
    /// A job that was started by `shell` or `run -t`. Whoever is attached to it now is detached. If it
    /// has ended with nobody attached, this prints its last screen
    job: Id,
    #[command(flatten)]
    options: ChannelOptions,
}

/// Why this terminal no longer shows the job's.
enum Ending {
    Exited(u8),
    Detached,
    Signalled,
}

impl Shell {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        ensure!(
            output::has_terminal(),
            "a shell needs a terminal; to run a script, pipe it to `ac-agent console run MACHINE -i -- sh`"
        );
        let mut spec = JobSpec::default();
        spec.command = INTERACTIVE_SHELL.map(String::from).into();
        spec.terminal = Some(TerminalSpec::new(terminal::size(), false));
        (spec.repo, spec.worktree, spec.permission) = (self.repo, self.worktree, self.permission);
        self.place.apply_to(&mut spec);
        let mut machine = self.machine;
        if let Some(id) = &self.folder {
            let view = conversations::place_in(client, id, &mut spec).await?;
            spec.permission = spec.permission.or(view.job.permission);
            machine = machine.or(view.machine_name);
        }
        let mut request = MachineRequest {
            machine: machine.unwrap_or_default(),
            request_options: self.request_options,
        };
        let job = request.start_job(client, &spec, None).await?.id;
        show_new(client, &job, &request.request_options).await
    }
}

impl Attach {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let Self { job, options } = self;
        let view = client.job(&job).await?;
        let found = &view.job;
        if found.status.is_final() && view.machine_state != Some(MachineState::Online) {
            bail!(
                "job {job} has ended as {}, and its last screen is on a machine that is offline",
                found.status
            );
        }
        let is_unknown = found.status == Status::Pending;
        ensure!(
            found.terminal || is_unknown,
            "job {job} has no terminal; `ac-agent console logs {job} --follow` shows its output"
        );
        ensure!(output::has_terminal() || found.status.is_final(), "attaching needs a terminal");
        show(client, &found.id, options, false).await
    }
}

/// Shows the terminal of a job that this command has started.
pub async fn show_new(client: &mut Client, job: &Id, options: &RequestOptions) -> Result<ExitCode> {
    show(client, job, options.into(), true).await
}

async fn show(
    client: &mut Client,
    job: &Id,
    options: ChannelOptions,
    is_new: bool,
) -> Result<ExitCode> {
    let mut signals = EndSignals::listen()?;
    let (mut session, Ends { outgoing, mut incoming }) = Session::new();
    let leave = Arc::new(Notify::new());
    let left = leave.clone();
    let mut writing = tokio::task::spawn_blocking(move || {
        incoming.copy_to(io::stdout()).inspect_err(|_| left.notify_one())
    });
    let mut screen = None;
    let attend = async {
        let view = follow::until_placed(&mut Client::later(), job).await?;
        let has_never_run = view.job.status.is_final() && view.job.started_at.is_none();
        let machine = view.machine_name.filter(|_| !has_never_run);
        let converse = async {
            let Some(machine) = &machine else { return Ok(()) };
            let channel = Channel::new(
                &mut Client::later(),
                machine,
                Target::Terminal { job: job.clone() },
                options,
            )
            .await?;
            converse(&channel, &mut session, &mut screen, (outgoing, leave.clone())).await
        };
        let (ended, ()) =
            tokio::try_join!(follow::until_ended(client, job, Viewer::default(), None), converse)?;
        anyhow::Ok(Ending::Exited(ended.code))
    };
    let ending = tokio::select! {
        ending = attend => ending,
        () = leave.notified() => Ok(Ending::Detached),
        () = signals.recv() => Ok(Ending::Signalled),
    };
    // The supervisor would otherwise keep the output for this client's return.
    session.bridge.close(None).await;
    let is_left = matches!(ending, Ok(Ending::Detached | Ending::Signalled));
    // Nobody is there to go back to it.
    let cancels = is_left && is_new && !screen.as_ref().is_some_and(LocalScreen::is_interactive);
    if cancels {
        many_jobs::cancel(&mut Client::later(), slice::from_ref(job)).await?;
    }
    let written = tokio::select! {
        written = &mut writing => Some(written?),
        () = sleep(FLUSH_TIMEOUT), if is_left => None,
        () = signals.recv() => None,
    };
    let Some(written) = written else {
        screen.into_iter().for_each(LocalScreen::abandon);
        // The runtime would wait for the thread that is stuck in its write.
        process::exit(job_summary::CANCELLED.into());
    };
    let is_cut_short = written.is_err() && screen.is_some();
    if screen.take().is_none() && !is_new && matches!(ending, Ok(Ending::Exited(_))) {
        note!("job {job} has ended, and has nothing more to show");
    }
    let way_back = format!("`ac-agent console attach {job}` returns to it");
    Ok(match ending {
        Ok(Ending::Exited(0)) if is_cut_short => {
            note!("the end of the terminal's output did not arrive");
            job_summary::NO_RESULT.into()
        }
        Ok(Ending::Exited(code)) => code.into(),
        Ok(_) if cancels => {
            note!("cancelled job {job}");
            job_summary::CANCELLED.into()
        }
        Ok(ending) => {
            note!("detached from job {job}, which goes on; {way_back}");
            if matches!(ending, Ending::Detached) {
                ExitCode::SUCCESS
            } else {
                job_summary::CANCELLED.into()
            }
        }
        Err(error) => bail!("{error:#}; job {job} may go on, and {way_back}"),
    })
}

/// Carries the keys and the output, until the output has ended or the terminal is refused.
async fn converse(
    channel: &Channel,
    session: &mut Session,
    screen: &mut Option<LocalScreen>,
    (outgoing, leave): (Outgoing, Arc<Notify>),
) -> Result<()> {
    // Until then the terminal is as it was, so Ctrl-C works and notes can be read.
    let mut fault = session.connect(channel).await.err();
    if fault.is_none() {
        let screen = screen.insert(LocalScreen::take_over(outgoing, leave)?);
        fault = tokio::select! {
            never = screen.send_resizes() => match never {},
            fault = async {
                loop {
                    match session.run(channel, Stream::has_confirmed_end).await.err() {
                        Some(fault) if fault.code == ErrorCode::Expired => {
                            note!("some output was skipped while this client was away");
                            session.restart();
                        }
                        fault => break fault,
                    }
                }
            } => fault,
        };
    }
    match fault.filter(|fault| fault.code != ErrorCode::NotFound) {
        Some(fault) => Err(fault.into()),
        // The job has ended, and its result is on its way.
        None => Ok(()),
    }
}
