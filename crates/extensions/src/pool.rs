//! The servers that are running. Each starts on first use, and has a data folder that names it.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_config::Config;
use ac_os::{KeyedLocks, blocking, tree::JobTag};
use ac_protocol::{ErrorCode, Fault};
use ac_verb::paths::failure;
use tokio::{
    sync::{OnceCell, OwnedMutexGuard, OwnedSemaphorePermit},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{
    Extension,
    extension::MAX_SERVERS,
    folders::children,
    launch::Launch,
    server,
    server::{GRACE, Lease, Server},
};

/// Longer than a server can take to stop.
const ROOM_TIMEOUT: Duration = GRACE.saturating_mul(3);

pub struct ServerPool {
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

/// The right to start the server of one data folder, or to make a call there.
pub struct Turn {
    data: PathBuf,
    _held: OwnedMutexGuard<()>,
}

struct Running {
    /// The trusted copy that it was started from.
    copy: PathBuf,
    server: Arc<Server>,
}

impl ServerPool {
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

    pub async fn turn(&self, data: &Path) -> Turn {
        Turn { data: data.into(), _held: self.turns.lock(data.into()).await }
    }

    /// The server of a data folder, started if need be.
    pub async fn lease(
        &self,
        extension: &Extension,
        turn: &Turn,
        config: &Config,
    ) -> Result<Lease, Fault> {
        let (data, trusted) = (&*turn.data, extension.copy.clone());
        self.close(|at, copy| at == data && copy != trusted.folder);
        if let Some(lease) = self.running().get(data).and_then(|it| it.server.lease()) {
            return Ok(lease);
        }
        self.sweep_leftovers().await;
        let room = self.make_room(extension).await?;
        let occupied = match extension.manifest.per_conversation {
            true => Some(self.occupied.lock(data.into()).await),
            false => None,
        };
        let launch =
            Launch::new(&extension.name, &extension.manifest, &trusted.folder, data, config)?;
        let (name, at, checked) = (extension.name.clone(), data.to_owned(), trusted.clone());
        blocking(move || checked.ready(&name, &at)).await?;
        let tag = self.tags.join(launch.tag.to_string());
        let noted = ac_os::files::create_private_dir(&self.tags).and_then(|()| fs::write(&tag, ""));
        noted.map_err(failure("write", &tag))?;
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
            drop((fs::remove_file(tag), occupied, room, trusted));
        });
        let lease: Lease =
            lease.await.map_err(|_| Fault::new(ErrorCode::Busy, "the agent is stopping"))??;
        self.running().insert(
            data.into(),
            Running { copy: extension.copy.folder.clone(), server: lease.server() },
        );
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
        // Before the turn too, in case the wait for that is given up.
        self.close(|at, _| at == data);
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
                if let Some(tag) =
                    file.file_name().and_then(|it| it.to_str()?.parse::<JobTag>().ok())
                {
                    server::sweep(tag).await;
                }
                let _ = fs::remove_file(file);
            }
        };
        swept.get_or_init(sweep).await;
    }

    /// If there is none, a server that is idle gives way.
    async fn make_room(&self, extension: &Extension) -> Result<OwnedSemaphorePermit, Fault> {
        if let Ok(room) = extension.room.clone().try_acquire_owned() {
            return Ok(room);
        }
        let is_spare = |it: &&Running| it.copy == extension.copy.folder && it.server.is_idle();
        self.running().values().find(is_spare).inspect(|it| it.server.close());
        let room = timeout(ROOM_TIMEOUT, extension.room.clone().acquire_owned()).await;
        room.ok().and_then(Result::ok).ok_or_else(|| {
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
