//! Wires the parts together, starts them and stops them.
//!
//! The daemon is disposable. Jobs run under their own supervisors and everything of value is in
//! the journal, so stopping needs little more care than a crash does.

use ac_config::masking;
use ac_dispatch::Parts;
use ac_journal::Principal;
use ac_named_agents::NamedAgents;
use ac_transport::admin;

use self::{memory::MemoryExtensions, once::Once};
mod memory;
mod once;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc, time::Duration};

use ac_config::{Config, ConfigError, ConfigFile, Folders, VERSION};
use ac_dispatch::{AppState, Dispatcher, scheduler};
use ac_extensions::Extensions;
use ac_jobs::Jobs;
use ac_journal::{Journal, JournalError, audit::Audit};
use ac_os::{describe, host::StopSignals, ipc};
use ac_service::Maintenance;
use ac_transport::{
    admin::Transports,
    http::{HttpServer, listener},
    link::{Link, LinkError, Pairing},
};
use ac_v2_verbs::ClaudeDesktop;
use futures_util::future;
use serde_json::json;
use tokio::sync::watch;

/// How long a stop waits for verbs with side effects, such as a pull.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Pairing(#[from] LinkError),
    #[error("cannot listen in the state folder")]
    Listen(#[from] io::Error),
    #[error("the agent's {0} failed; start it again, and its jobs will go on")]
    Failed(&'static str),
    #[error("--once needs a console; run `ac-agent pair --console URL --token-stdin` first")]
    NotPaired,
    #[error("the console was not told that this machine leaves ({0}); run this again to tell it")]
    CannotLeave(String),
}

/// How the agent was started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Foreground,
    /// By the service manager.
    Service,
    /// For one job.
    Once,
}

/// Serves until a signal says to stop, or its one job is delivered.
pub async fn serve(folders: Folders, mode: Mode) -> Result<(), DaemonError> {
    let is_service = mode == Mode::Service;
    ac_os::process::isolate_children();
    let mut stop = StopSignals::listen()?;
    let config = Arc::new(ConfigFile::open(folders.config_file())?);
    if let Some(key) = config.current().policy.unknown_key() {
        tracing::warn!(
            "refusing new work: [policy] in {} has the unknown key `{key}`",
            folders.config_file().display()
        );
    }
    let journal = Journal::open(&folders.state)?;
    ac_os::confine::probe_in(&folders.state);
    if let Err(error) = ac_git::old_checkouts::check(&folders.state).await {
        tracing::warn!("{}", describe(&error));
    }
    if config.current().jobs.login_environment {
        // Spawned first, so that whatever needs the environment finds it being read, and waits.
        tokio::spawn(async {
            ac_os::environment::reload().await.inspect_err(|it| tracing::warn!("{}", describe(it)))
        });
    }
    let pairing = Pairing::load(&folders, &journal).await?;
    let socket = ipc::Listener::bind(&folders.state)?;
    let (app, job_manager) =
        open(&folders, config.clone(), journal, pairing.live_principal(), is_service).await?;
    let AppState { dispatcher, jobs, journal, maintenance, .. } = app.clone();
    let once = match mode {
        Mode::Once => Some(Once::begin(&app, &folders).await?),
        Mode::Foreground | Mode::Service => None,
    };
    masking::refresh(&config.current());
    let policy_changes = audit_policy(config.subscribe(), Audit::of(&folders.state));
    maintenance.report_started().await;
    let runtime_probes = tokio::spawn(dispatcher.runtimes().clone().follow(config.clone()));
    let scheduling = scheduler::run(dispatcher.clone(), journal, jobs.clone());
    let link = Link::default();
    let desktop = ClaudeDesktop::default();
    let http = Arc::new(HttpServer::new(app.clone(), &folders, link.subscribe(), desktop.clone()));
    let (listener, listening) = listener::open_legacy(http.clone()).await;
    let (mcp, serving_mcp) = listener::open_mcp(http.clone()).await;
    tracing::info!("ac-agent {} serves {}", VERSION, folders.state.display());

    let mut job_manager = tokio::spawn(job_manager);
    let mut link_task = tokio::spawn(link.clone().run(app.clone(), folders, http.clone()));
    let mut listening = tokio::spawn(future::select(Box::pin(listening), Box::pin(serving_mcp)));
    let mut local =
        tokio::spawn(admin::serve(socket, app, Transports { link, listener, mcp, http }));
    let mut scheduling = tokio::spawn(scheduling);
    let detecting = tokio::spawn(desktop.watch());
    ac_os::service::announce_ready();
    tokio::select! {
        () = stop.recv() => if let Some(once) = &once {
            once.stop().await?;
        },
        Some(served) = future::OptionFuture::from(once.as_ref().map(Once::serve)) => served?,
        () = policy_changes => return Err(DaemonError::Failed("view of its policy")),
        () = notify_watchdog(&jobs) => return Err(DaemonError::Failed("job manager")),
        () = maintenance.clone().follow() => return Err(DaemonError::Failed("view of upgrades")),
        _ = &mut job_manager => return Err(DaemonError::Failed("job manager")),
        _ = &mut link_task => return Err(DaemonError::Failed("link")),
        _ = &mut listening => return Err(DaemonError::Failed("listener")),
        _ = &mut scheduling => return Err(DaemonError::Failed("scheduler")),
        _ = &mut local => return Err(DaemonError::Failed("admin socket")),
    }
    maintenance.report_stopping().await;
    link_task.abort();
    listening.abort();
    scheduling.abort();
    detecting.abort();
    runtime_probes.abort();
    dispatcher.finish(STOP_TIMEOUT).await;
    // Any that is left is told to stop by the end of this process.
    let _ = tokio::time::timeout(STOP_TIMEOUT, dispatcher.extensions().shutdown()).await;
    if let Ok(Ok(load)) = tokio::time::timeout(STOP_TIMEOUT, jobs.load()).await {
        tracing::info!(
            "stopped; {} running jobs go on, and {} stay queued",
            load.running,
            load.queued
        );
    }
    Ok(())
}

/// Opens what the transports share. The future manages the jobs, and ends only if that fails.
async fn open(
    folders: &Folders,
    config: Arc<ConfigFile>,
    journal: Journal,
    live: Option<Principal>,
    is_service: bool,
) -> Result<(AppState, impl Future<Output = ()> + Send + use<>), JournalError> {
    let extensions = Extensions::open(folders);
    let named_agents = NamedAgents::new(folders, Arc::new(MemoryExtensions(extensions.clone())));
    let (jobs, job_manager) =
        Jobs::open(journal.clone(), config.clone(), folders, live, named_agents.into()).await?;
    let dispatcher = Dispatcher::new(Parts {
        folders: folders.clone().into(),
        config,
        journal,
        jobs,
        maintenance: Maintenance::new(folders, is_service),
        extensions,
        verbs: crate::verbs::built_in(),
        remote_job_view: ac_v2_verbs::legacy_view,
    });
    Ok((AppState::new(dispatcher), job_manager))
}

/// Tells the service manager that the daemon is alive, for as long as the job manager answers.
async fn notify_watchdog(jobs: &Jobs) {
    let Some(limit) = ac_os::service::watchdog() else { return std::future::pending().await };
    while jobs.load().await.is_ok() {
        ac_os::service::announce_alive();
        tokio::time::sleep(limit / 2).await;
    }
}

/// Records the policy that the agent starts with, at once, and then each change, however it is made.
fn audit_policy(
    mut settings: watch::Receiver<Arc<Config>>,
    audit: Audit,
) -> impl Future<Output = ()> {
    let mut known = settings.borrow_and_update().policy.summary();
    audit.record("agent.started", json!({ "version": VERSION, "policy": known }));
    async move {
        while settings.changed().await.is_ok() {
            let policy = settings.borrow_and_update().policy.summary();
            audit.record_policy_change(&std::mem::replace(&mut known, policy.clone()), &policy);
        }
    }
}
