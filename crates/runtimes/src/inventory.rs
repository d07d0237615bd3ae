//! Which runtimes this machine has, kept up to date in the background.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ac_config::{Config, ConfigFile, Format, masking};
use ac_os::{blocking, describe};
use ac_protocol::{Timestamp, frame};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use crate::{Runtime, names, probe};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// How often to check for programs that were installed, removed or changed. The check runs none.
const SCAN_INTERVAL: Duration = Duration::from_secs(600);
/// How long a probe's result is reused while the program is unchanged.
const FRESH_MILLIS: Timestamp = 24 * 3600 * 1000;

/// The installed runtimes. One with a `problem` is not known to run.
#[derive(Clone)]
pub struct Inventory {
    file: PathBuf,
    listed: watch::Sender<Vec<frame::Runtime>>,
    refresh_lock: Arc<Mutex<()>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cache {
    runtimes: BTreeMap<String, Probed>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Probed {
    /// Changes with the command and with its program's file.
    stamp: String,
    at: Timestamp,
    runtime: frame::Runtime,
}

impl Inventory {
    pub fn new(state: &Path) -> Self {
        Self {
            file: state.join("runtimes.json"),
            listed: watch::Sender::default(),
            refresh_lock: Arc::default(),
        }
    }

    pub fn now(&self) -> Vec<frame::Runtime> {
        self.listed.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Vec<frame::Runtime>> {
        self.listed.subscribe()
    }

    /// Refreshes the list periodically and when the settings change. It never returns.
    pub async fn follow(self, config: Arc<ConfigFile>) {
        let mut settings = config.subscribe();
        loop {
            self.refresh(config.current(), false).await;
            let _ = tokio::time::timeout(SCAN_INTERVAL, settings.changed()).await;
        }
    }

    /// Publishes what is installed at once, and then probes the runtimes one at a time: those that
    /// are new or stale, or with `all` every one.
    pub async fn refresh(&self, config: Arc<Config>, all: bool) {
        let _guard = self.refresh_lock.lock().await;
        ac_os::environment::wait_until_loaded().await;
        let file = self.file.clone();
        let settings = config.clone();
        let (mut cache, installed) = blocking(move || {
            let found =
                names(&settings).into_iter().filter_map(|name| Runtime::find(&settings, name).ok());
            let installed: Vec<_> = found.map(|runtime| (stamp(&runtime), runtime)).collect();
            (FORMAT.load::<Cache>(&file).ok().flatten().unwrap_or_default(), installed)
        })
        .await;
        let probes = config.jobs.probe_runtimes;
        let list = |cache: &Cache| {
            let entry = |(stamp, runtime): &(String, Runtime)| {
                let known =
                    cache.runtimes.get(&runtime.name).filter(|it| it.stamp == *stamp && probes);
                known.map(|it| it.runtime.clone()).unwrap_or_else(|| {
                    let mut entry = frame::Runtime::new(runtime.name.clone());
                    entry.problem = probes.then(|| "it has not been examined yet".into());
                    entry
                })
            };
            let listed: Vec<_> = installed.iter().map(entry).collect();
            self.listed.send_if_modified(|old| std::mem::replace(old, listed.clone()) != listed);
        };
        list(&cache);
        if !probes {
            return;
        }
        for (stamp, runtime) in &installed {
            let is_fresh = |it: &Probed| {
                it.stamp == *stamp && (0..FRESH_MILLIS).contains(&(ac_os::now() - it.at))
            };
            let is_allowed =
                config.policy.check(&ac_config::exec_capability(&runtime.name)).is_ok();
            if is_allowed && (all || !cache.runtimes.get(&runtime.name).is_some_and(is_fresh)) {
                let probed = Probed {
                    stamp: stamp.clone(),
                    at: ac_os::now(),
                    runtime: probe_runtime(runtime, &config).await,
                };
                cache.runtimes.insert(runtime.name.clone(), probed);
                list(&cache);
                let file = self.file.clone();
                let saved = cache.clone();
                if let Err(error) = blocking(move || FORMAT.save(&file, &saved)).await {
                    tracing::warn!("{}", describe(&error));
                }
            }
        }
    }
}

async fn probe_runtime(runtime: &Runtime, config: &Config) -> frame::Runtime {
    let mut entry = frame::Runtime::new(runtime.name.clone());
    let Ok(empty) = ac_os::files::TempDir::new() else { return entry };
    entry.version = probe::version(runtime, config, empty.path()).await;
    match probe::models(runtime, config, empty.path()).await {
        Ok(models) => entry.models = models,
        Err(fault) => entry.problem = Some(masking::current().mask_text(&fault.message)),
    }
    entry
}

fn stamp(runtime: &Runtime) -> String {
    let file = runtime.command.first().and_then(|program| Path::new(program).metadata().ok());
    format!("{:?} {:?}", runtime.command, file.map(|it| (it.len(), it.modified().ok())))
}
