//! The running servers. Each starts on first use, and is identified by its data folder.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_config::{Config, Folders};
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
    launch::ServerCommand,
    server,
    server::{Lease, STOP_GRACE, Server},
};

/// Longer than a server can take to stop.
const SLOT_TIMEOUT: Duration = STOP_GRACE.saturating_mul(3);

pub struct ServerPool {
    folders: Folders,
    /// By data folder.
    running: Mutex<HashMap<PathBuf, RunningServer>>,
    data_locks: KeyedLocks<PathBuf>,
    /// Held for as long as a conversation's server has any process.
    process_locks: KeyedLocks<PathBuf>,
    monitors: TaskTracker,
    /// A folder with a file for each running server's tag, so that the next agent can find what a
    /// crash left.
    tags: PathBuf,
    leftovers: Leftovers,
}

/// The servers that were running when the previous agent died.
struct Leftovers {
    tag_files: Vec<PathBuf>,
    /// Until then they may still be saving their state.
    kill_at: Instant,
    killed: OnceCell<()>,
}

/// Locks one data folder, in order to start its server or to call it.
pub struct DataLock {
    data: PathBuf,
    _guard: OwnedMutexGuard<()>,
}

struct RunningServer {
    /// The trusted copy that it was started from.
    copy: PathBuf,
    server: Arc<Server>,
}

impl ServerPool {
    pub fn new(folders: &Folders) -> Self {
        let tags = folders.state.join("extension-tags");
        Self {
            running: Mutex::default(),
            data_locks: KeyedLocks::default(),
            process_locks: KeyedLocks::default(),
            monitors: TaskTracker::new(),
            leftovers: Leftovers {
                tag_files: children(&tags),
                kill_at: Instant::now() + STOP_GRACE,
                killed: OnceCell::new(),
            },
            tags,
            folders: folders.clone(),
        }
    }

    pub async fn lock_data(&self, data: &Path) -> DataLock {
        DataLock { data: data.into(), _guard: self.data_locks.lock(data.into()).await }
    }

    /// Leases a data folder's server, and starts it if necessary.
    pub async fn lease(
        &self,
        extension: &Extension,
        data_lock: &DataLock,
        config: &Config,
    ) -> Result<Lease, Fault> {
        let data = &*data_lock.data;
        let trusted = extension.copy.clone();
        self.close(|at, copy| at == data && copy != trusted.folder);
        if let Some(lease) = self.running().get(data).and_then(|it| it.server.lease()) {
            return Ok(lease);
        }
        self.kill_leftovers().await;
        let slot = self.acquire_slot(extension).await?;
        let process_lock = if extension.manifest.per_conversation {
            Some(self.process_locks.lock(data.into()).await)
        } else {
            None
        };
        let launch = ServerCommand::new(
            &extension.name,
            &extension.manifest,
            &trusted.folder,
            data,
            config,
            &self.folders,
        )?;
        let name = extension.name.clone();
        let at = data.to_owned();
        let checked = trusted.clone();
        blocking(move || checked.prepare(&name, &at)).await?;
        let tag = self.tags.join(launch.tag.to_string());
        let written =
            ac_os::files::create_private_dir(&self.tags).and_then(|()| fs::write(&tag, ""));
        written.map_err(failure("write", &tag))?;
        // A separate task starts and monitors the server, so that it is cleaned up even if this
        // caller is cancelled.
        let (started, lease) = tokio::sync::oneshot::channel();
        self.monitors.spawn(async move {
            match Server::start(launch).await {
                Ok((lease, monitor)) => {
                    if let Err(Ok(unwanted)) = started.send(Ok(lease)) {
                        unwanted.server().close();
                    }
                    monitor.await;
                }
                Err(fault) => drop(started.send(Err(fault))),
            }
            let _ = fs::remove_file(tag);
            drop(process_lock);
            drop(slot);
            drop(trusted);
        });
        let lease: Lease =
            lease.await.map_err(|_| Fault::new(ErrorCode::Busy, "the agent is stopping"))??;
        self.running().insert(
            data.into(),
            RunningServer { copy: extension.copy.folder.clone(), server: lease.server() },
        );
        Ok(lease)
    }

    /// Tells the servers chosen by data folder and copy to stop once their calls are done.
    pub fn close(&self, is_chosen: impl Fn(&Path, &Path) -> bool) {
        let mut running = self.running();
        for (_, chosen) in running.extract_if(|data, it| is_chosen(data, &it.copy)) {
            chosen.server.close();
        }
    }

    /// Stops a conversation's server. No other starts until the returned guard is dropped.
    pub async fn stop_and_lock(&self, data: &Path) -> impl Send + use<> {
        // Close it before locking too, in case the wait for the lock is cancelled.
        self.close(|at, _| at == data);
        let data_lock = self.lock_data(data).await;
        self.close(|at, _| at == data);
        (data_lock, self.process_locks.lock(data.into()).await)
    }

    /// Closes every server, and waits until they have stopped.
    pub async fn shutdown(&self) {
        self.close(|_, _| true);
        self.monitors.close();
        self.monitors.wait().await;
    }

    /// Kills the previous agent's servers. Its death closed their stdin, so most have already
    /// stopped.
    pub async fn kill_leftovers(&self) {
        let Leftovers { tag_files, kill_at, killed } = &self.leftovers;
        let sweep = async || {
            for file in tag_files {
                sleep_until(*kill_at).await;
                if let Some(tag) =
                    file.file_name().and_then(|it| it.to_str()?.parse::<JobTag>().ok())
                {
                    server::sweep(tag).await;
                }
                let _ = fs::remove_file(file);
            }
        };
        killed.get_or_init(sweep).await;
    }

    /// Takes a slot for a new server. If none is free, it closes an idle server.
    async fn acquire_slot(&self, extension: &Extension) -> Result<OwnedSemaphorePermit, Fault> {
        if let Ok(slot) = extension.slots.clone().try_acquire_owned() {
            return Ok(slot);
        }
        let is_idle = |it: &&RunningServer| it.copy == extension.copy.folder && it.server.is_idle();
        if let Some(idle) = self.running().values().find(is_idle) {
            idle.server.close();
        }
        let slot = timeout(SLOT_TIMEOUT, extension.slots.clone().acquire_owned()).await;
        slot.ok().and_then(Result::ok).ok_or_else(|| {
            let message = format!(
                "{MAX_SERVERS} conversations are using {} just now; try again later",
                extension.name
            );
            Fault::new(ErrorCode::Busy, message)
        })
    }

    fn running(&self) -> MutexGuard<'_, HashMap<PathBuf, RunningServer>> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        running.retain(|_, it| !it.server.is_closed());
        running
    }
}
