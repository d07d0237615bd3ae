//! The servers that are running. Each starts on first use, and has a data folder that names it.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ac_protocol::{ErrorCode, Fault};
use tokio::{
    sync::{OnceCell, OwnedMutexGuard},
    time::{Instant, sleep_until},
};
use tokio_util::task::TaskTracker;

use super::{
    Extension,
    launch::Launch,
    server::{self, GRACE, Lease, Server},
    shelf::children,
};
use crate::{
    config::Config,
    os::{self, tree::Tag},
    verbs::{KeyedLocks, reach::failure},
};

/// Of one extension. A browser takes hundreds of megabytes.
const MAX_SERVERS: usize = 8;

pub struct Yard {
    /// By data folder.
    running: Mutex<HashMap<PathBuf, Running>>,
    turns: KeyedLocks<PathBuf>,
    /// Held for as long as a conversation's server has any process.
    occupied: KeyedLocks<PathBuf>,
    lives: TaskTracker,
    /// Has a file for each running server's tag, by which the next agent finds what a crash left.
    tags: PathBuf,
    leftovers: (Vec<PathBuf>, Instant, OnceCell<()>),
}

struct Running {
    /// The trusted copy that it was started from.
    copy: PathBuf,
    server: Arc<Server>,
}

impl Yard {
    pub fn new(state: &Path) -> Self {
        let tags = state.join("extension-tags");
        Self {
            running: Mutex::default(),
            turns: KeyedLocks::default(),
            occupied: KeyedLocks::default(),
            lives: TaskTracker::new(),
            leftovers: (children(&tags), Instant::now() + GRACE, OnceCell::new()),
            tags,
        }
    }

    /// Those who use one data folder take turns: to start its server, or for a whole call.
    pub async fn turn(&self, data: &Path) -> OwnedMutexGuard<()> {
        self.turns.lock(data.into()).await
    }

    /// The server that keeps its data there, started if need be. The caller has that folder's turn.
    pub async fn lease(
        &self,
        extension: &Extension,
        data: &Path,
        config: &Config,
    ) -> Result<Lease, Fault> {
        self.close(|at, copy| at == data && copy != extension.copy);
        if let Some(lease) = self.running().get(data).and_then(|it| it.server.lease()) {
            return Ok(lease);
        }
        self.sweep_leftovers().await;
        self.make_room(extension)?;
        let occupied = match extension.manifest.per_conversation {
            true => Some(self.occupied.lock(data.into()).await),
            false => None,
        };
        let launch =
            Launch::new(&extension.name, &extension.manifest, &extension.copy, data, config)?;
        let tag = self.tags.join(launch.tag.to_string());
        let prepare = || {
            [data, &self.tags].into_iter().try_for_each(os::files::create_private_dir)?;
            fs::write(&tag, "")
        };
        prepare().map_err(failure("write in", data))?;
        // A task of its own sees the start through, and the end, even if this caller leaves.
        let (started, lease) = tokio::sync::oneshot::channel();
        self.lives.spawn(async move {
            match Server::start(launch).await {
                Ok((lease, life)) => {
                    started
                        .send(Ok(lease))
                        .err()
                        .into_iter()
                        .flatten()
                        .for_each(|it| it.server().close());
                    life.await;
                }
                Err(fault) => drop(started.send(Err(fault))),
            }
            drop((fs::remove_file(tag), occupied));
        });
        let lease: Lease =
            lease.await.map_err(|_| Fault::new(ErrorCode::Busy, "the agent is stopping"))??;
        self.running()
            .insert(data.into(), Running { copy: extension.copy.clone(), server: lease.server() });
        Ok(lease)
    }

    /// Has some servers, chosen by data folder and copy, stop once their calls are done.
    pub fn close(&self, is_chosen: impl Fn(&Path, &Path) -> bool) {
        let mut running = self.running();
        running
            .extract_if(|data, it| is_chosen(data, &it.copy))
            .for_each(|(_, it)| it.server.close());
    }

    /// Waits until a conversation's server is gone, and keeps another from starting.
    pub async fn vacate(&self, data: &Path) -> impl Send + use<> {
        let turn = self.turn(data).await;
        self.close(|at, _| at == data);
        (turn, self.occupied.lock(data.into()).await)
    }

    /// Closes every server, and waits for their ends.
    pub async fn shut(&self) {
        self.close(|_, _| true);
        self.lives.close();
        self.lives.wait().await;
    }

    /// An agent's death tells its servers to stop. Any that has not done so by now is killed.
    pub async fn sweep_leftovers(&self) {
        let (files, due, swept) = &self.leftovers;
        let sweep = async || {
            for file in files {
                sleep_until(*due).await;
                if let Some(tag) = file.file_name().and_then(|it| it.to_str()?.parse::<Tag>().ok())
                {
                    server::sweep(tag).await;
                }
                let _ = fs::remove_file(file);
            }
        };
        swept.get_or_init(sweep).await;
    }

    fn make_room(&self, extension: &Extension) -> Result<(), Fault> {
        let running = self.running();
        let own: Vec<_> = running.values().filter(|it| it.copy == extension.copy).collect();
        if own.len() < MAX_SERVERS {
            return Ok(());
        }
        own.iter().find(|it| it.server.is_idle()).map(|it| it.server.close()).ok_or_else(|| {
            let message = format!(
                "{MAX_SERVERS} conversations are using {} just now; try again later",
                extension.name
            );
            Fault::new(ErrorCode::Busy, message)
        })
    }

    fn running(&self) -> MutexGuard<'_, HashMap<PathBuf, Running>> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        running.retain(|_, it| !it.server.is_closed());
        running
    }
}
