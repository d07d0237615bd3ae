//! Wires the parts together, starts them and stops them.
//!
//! The daemon is disposable. Jobs run under their own supervisors and everything of value is in
//! the journal, so stopping needs little more care than a crash does.

mod idle;

use std::{io, sync::Arc, time::Duration};

use futures_util::future;
use serde_json::json;
use tokio::sync::watch;

use crate::{
    config::{Config, ConfigError, ConfigFile, Folders, VERSION, describe},
    doors::{
        House,
        link::{Link, LinkError, Pairing},
        local::{self, Doors},
        site::{Site, listener},
    },
    gate::Gate,
    jobs::Jobs,
    journal::{Journal, JournalError, audit::Audit},
    mask,
    os::{self, host::StopSignals, ipc},
    scheduler,
    service::Standing,
    verbs::{ClaudeDesktop, Extensions, agents},
};

/// How long a stop waits for verbs that are taking effect, such as a pull.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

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
}

/// Serves until a signal says to stop. `is_service` says that the service manager started it.
pub async fn serve(folders: Folders, is_service: bool) -> Result<(), DaemonError> {
    os::process::isolate_children();
    let mut stop = StopSignals::listen()?;
    let config = Arc::new(ConfigFile::open(folders.config_file())?);
    if let Some(key) = config.current().policy.unknown_key() {
        tracing::warn!(
            "refusing new work: [policy] in {} has the unknown key `{key}`",
            folders.config_file().display()
        );
    }
    let journal = Journal::open(&folders.state)?;
    if config.current().jobs.login_environment {
        // Spawned first, so that whatever needs the environment finds it being read, and waits.
        tokio::spawn(async {
            os::environment::reload().await.inspect_err(|it| tracing::warn!("{}", describe(it)))
        });
    }
    let pairing = Pairing::load(&folders, &journal).await?;
    let socket = ipc::Listener::bind(&folders.state)?;
    let extensions = Extensions::open(&folders);
    let outfitter = agents::outfitter(&folders, extensions.clone());
    let (jobs, table) =
        Jobs::open(journal.clone(), config.clone(), &folders, pairing.live_key(), outfitter)
            .await?;
    mask::refresh(&config.current());
    let policy_changes = audit_policy(config.subscribe(), Audit::of(&folders.state));
    let standing = Standing::new(&folders, is_service);
    standing.report_started().await;
    let gate = Arc::new(Gate::new(
        journal.clone(),
        jobs.clone(),
        config.clone(),
        standing.clone(),
        extensions.clone(),
    ));
    let examining = tokio::spawn(gate.runtimes().clone().follow(config.clone()));
    let scheduling = scheduler::run(gate.clone(), journal.clone(), jobs.clone());
    let house = House {
        gate: gate.clone(),
        jobs: jobs.clone(),
        journal,
        config,
        standing: standing.clone(),
        witnessed: watch::Sender::default(),
    };
    let link = Link::default();
    let desktop = ClaudeDesktop::default();
    let site = Arc::new(Site::new(house.clone(), &folders, link.subscribe(), desktop.clone()));
    let (listener, listening) = listener::open_legacy(site.clone()).await;
    let (mcp, serving_mcp) = listener::open_mcp(site.clone()).await;
    tracing::info!("ac-agent {} serves {}", VERSION, folders.state.display());

    tokio::spawn(idle::when_quiet(link.clone()));
    let mut table = tokio::spawn(table);
    let mut dialling = tokio::spawn(link.clone().run(house.clone(), folders, site.clone()));
    let mut listening = tokio::spawn(future::select(Box::pin(listening), Box::pin(serving_mcp)));
    let mut local = tokio::spawn(local::serve(socket, house, Doors { link, listener, mcp, site }));
    let mut scheduling = tokio::spawn(scheduling);
    let detecting = tokio::spawn(desktop.watch());
    os::resident::announce_ready();
    tokio::select! {
        () = stop.recv() => {}
        () = policy_changes => return Err(DaemonError::Failed("view of its policy")),
        () = feed_watchdog(&jobs) => return Err(DaemonError::Failed("job table")),
        () = standing.clone().follow() => return Err(DaemonError::Failed("view of upgrades")),
        _ = &mut table => return Err(DaemonError::Failed("job table")),
        _ = &mut dialling => return Err(DaemonError::Failed("link")),
        _ = &mut listening => return Err(DaemonError::Failed("listener")),
        _ = &mut scheduling => return Err(DaemonError::Failed("scheduler")),
        _ = &mut local => return Err(DaemonError::Failed("local door")),
    }
    standing.report_stopping().await;
    dialling.abort();
    listening.abort();
    scheduling.abort();
    detecting.abort();
    examining.abort();
    gate.finish(STOP_PATIENCE).await;
    // Any that is left is told to stop by the end of this process.
    let _ = tokio::time::timeout(STOP_PATIENCE, extensions.shut()).await;
    if let Ok(Ok(load)) = tokio::time::timeout(STOP_PATIENCE, jobs.load()).await {
        tracing::info!(
            "stopped; {} running jobs go on, and {} stay queued",
            load.running,
            load.queued
        );
    }
    Ok(())
}

/// Vouches for the daemon to its service manager, for as long as the job table answers.
async fn feed_watchdog(jobs: &Jobs) {
    let Some(limit) = os::resident::watchdog() else { return std::future::pending().await };
    while jobs.load().await.is_ok() {
        os::resident::announce_alive();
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
