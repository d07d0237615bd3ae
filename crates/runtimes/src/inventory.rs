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
/// How often to look for programs that have come, gone or changed. Looking starts none.
const LOOK_INTERVAL: Duration = Duration::from_secs(600);
/// How long a program that has not changed is taken to have the same models.
const FRESH_MILLIS: Timestamp = 24 * 3600 * 1000;

/// The installed runtimes. One with a `problem` is not known to run.
#[derive(Clone)]
pub struct Inventory {
    file: PathBuf,
    listed: watch::Sender<Vec<frame::Runtime>>,
    turn: Arc<Mutex<()>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cache {
    runtimes: BTreeMap<String, Examined>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Examined {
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
            turn: Arc::default(),
        }
    }

    pub fn now(&self) -> Vec<frame::Runtime> {
        self.listed.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Vec<frame::Runtime>> {
        self.listed.subscribe()
    }

    /// Never ends.
    pub async fn follow(self, config: Arc<ConfigFile>) {
        let mut settings = config.subscribe();
        loop {
            self.refresh(config.current(), false).await;
            let _ = tokio::time::timeout(LOOK_INTERVAL, settings.changed()).await;
        }
    }

    /// Lists what is installed at once, and then examines, one at a time, what is new or `all`.
    pub async fn refresh(&self, config: Arc<Config>, all: bool) {
        let _turn = self.turn.lock().await;
        ac_os::environment::settled().await;
        let (file, settings) = (self.file.clone(), config.clone());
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
        for (stamp, runtime) in installed.iter().filter(|_| probes) {
            let is_fresh = |it: &Examined| {
                it.stamp == *stamp && (0..FRESH_MILLIS).contains(&(ac_os::now() - it.at))
            };
            let is_allowed =
                config.policy.check(&ac_config::exec_capability(&runtime.name)).is_ok();
            if is_allowed && (all || !cache.runtimes.get(&runtime.name).is_some_and(is_fresh)) {
                let examined = Examined {
                    stamp: stamp.clone(),
                    at: ac_os::now(),
                    runtime: examine(runtime, &config).await,
                };
                cache.runtimes.insert(runtime.name.clone(), examined);
                list(&cache);
                let (file, saved) = (self.file.clone(), cache.clone());
                if let Err(error) = blocking(move || FORMAT.save(&file, &saved)).await {
                    tracing::warn!("{}", describe(&error));
                }
            }
        }
    }
}

async fn examine(runtime: &Runtime, config: &Config) -> frame::Runtime {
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
