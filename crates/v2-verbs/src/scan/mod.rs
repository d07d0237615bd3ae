//! `scan.*`: reports on this machine's Claude Code sessions, memory files and tools.

mod context_pressure;
mod lock;
mod memory_footprint;
mod subagent_cost;
mod toolchain;
mod transcripts;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant, SystemTime},
};
#[cfg(any(test, fuzzing))]
pub(crate) use transcripts::{Conversation, truncate_json::TruncatedJson};

use ac_config::Config;
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{Context, Idempotency, NoInput, Requirement, Verb};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::lock::ScanLock;

/// A first scan may read gigabytes from a slow disk.
const TRANSCRIPTS_TIMEOUT: Duration = Duration::from_secs(900);
const MEMORY_TIMEOUT: Duration = Duration::from_secs(60);
const TOOLCHAIN_TIMEOUT: Duration = Duration::from_secs(600);

pub fn verbs() -> Vec<Verb> {
    vec![
        declare("context-pressure", TRANSCRIPTS_TIMEOUT, |run| {
            run.on_thread(context_pressure::scan)
        })
        .about("How full each Claude Code session's context window got. See [Scans](scans.md)."),
        declare("subagent-cost", TRANSCRIPTS_TIMEOUT, |run| run.on_thread(subagent_cost::scan))
            .about("Each subagent's tokens, and their cost at list prices. See [Scans](scans.md)."),
        declare("memory-footprint", MEMORY_TIMEOUT, |run| run.on_thread(memory_footprint::scan))
            .about("The size of what Claude Code loads into each session. See [Scans](scans.md)."),
        declare("toolchain-inventory", TOOLCHAIN_TIMEOUT, toolchain::scan)
            .about("The developer tools on the `PATH`, with versions. See [Scans](scans.md)."),
    ]
}

/// What one run of a scan works with.
#[derive(Clone)]
struct ScanContext {
    kind: &'static str,
    config: Arc<Config>,
    /// `<state>/scans`, which may not exist yet.
    folder: PathBuf,
    /// Cancelled at the time limit.
    stop: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
enum ScanError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{} has over {limit} {what}; move some away", path.display())]
    TooMany { path: PathBuf, limit: usize, what: &'static str },
    #[error("cannot start a thread for the scan")]
    NoThread(#[source] io::Error),
    #[error("the scan crashed; the agent's log says where")]
    Crashed,
    #[error("the scan was stopped")]
    Stopped,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Report<Payload> {
    kind: &'static str,
    /// When the scan ended, in RFC 3339.
    generated_at: String,
    duration_ms: u128,
    payload: Payload,
}

/// A file or folder that a scan had to leave out.
#[derive(Serialize, JsonSchema)]
struct Unreadable {
    path: String,
    error: String,
}

fn declare<Payload, JobOptions>(
    kind: &'static str,
    limit: Duration,
    scan: fn(ScanContext) -> JobOptions,
) -> Verb
where
    Payload: Serialize + JsonSchema + Send + 'static,
    JobOptions: Future<Output = Result<Payload, ScanError>> + Send + 'static,
{
    let lock = ScanLock::default();
    let answer = move |Context { config, folders, .. }, _: NoInput| {
        let state = folders.state.clone();
        let limit = config.scans.time_limit.unwrap_or(limit);
        lock.clone().run(limit, move |stop| async move {
            let started = Instant::now();
            let payload =
                scan(ScanContext { kind, config, folder: state.join("scans"), stop }).await?;
            let duration_ms = started.elapsed().as_millis();
            Ok(Report { kind, generated_at: now(), duration_ms, payload })
        })
    };
    let requirement = Requirement::Capability(format!("agent.scan.{kind}"));
    Verb::new(&format!("scan.{kind}"), requirement, Idempotency::Safe, answer)
        .post(&format!("/v1/scan/{kind}"))
}

impl ScanContext {
    /// Runs the work on a new thread. In the shared pool, scans stuck on a dead mount would starve
    /// the journal.
    async fn on_thread<T: Send + 'static>(
        self,
        work: fn(&Self) -> Result<T, ScanError>,
    ) -> Result<T, ScanError> {
        let (sender, result) = oneshot::channel();
        let thread = thread::Builder::new().name("scan".into());
        thread.spawn(move || drop(sender.send(work(&self)))).map_err(ScanError::NoThread)?;
        result.await.unwrap_or(Err(ScanError::Crashed))
    }

    fn check_not_stopped(&self) -> Result<(), ScanError> {
        if self.stop.is_cancelled() { Err(ScanError::Stopped) } else { Ok(()) }
    }
}

impl ScanError {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |source| Self::Io { action, path, source }
    }
}

impl From<ScanError> for Fault {
    fn from(error: ScanError) -> Self {
        Self::new(ErrorCode::Failed, describe(&error))
    }
}

impl Unreadable {
    /// Returns `None` for a path that does not exist, since files come and go while a scan runs.
    fn new(path: &Path, error: &io::Error) -> Option<Self> {
        let is_gone =
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
        (!is_gone).then(|| Self { path: path.display().to_string(), error: error.to_string() })
    }

    fn in_walk(error: &walkdir::Error) -> Option<Self> {
        Self::new(error.path()?, error.io_error()?)
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
