//! The daemon's view of drains and upgrades. Both are stored in files, which other processes write
//! too.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use ac_config::Folders;
use ac_journal::Principal;
use ac_os::{blocking, describe};
use ac_protocol::{
    ErrorCode, Fault,
    upgrade::{Phase, Upgrade},
};
use tokio::sync::watch;

use crate::{ServiceError, remove, upgrade};

/// How often to reread the upgrade's record while a download is in progress.
const UPGRADE_POLL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Maintenance {
    folders: Arc<Folders>,
    is_service: bool,
    now: watch::Sender<MaintenanceState>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MaintenanceState {
    drained_by_owner: bool,
    drained_by_console: bool,
    pub upgrade: Option<Upgrade>,
}

/// Who drained the machine. The owner's drain applies to every caller, and no console can undo it.
/// A console's applies only to that console.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drainer {
    Owner,
    Console,
}

impl Maintenance {
    pub fn new(folders: &Folders, is_service: bool) -> Self {
        let maintenance =
            Self { folders: folders.clone().into(), is_service, now: watch::Sender::default() };
        maintenance.refresh();
        maintenance
    }

    /// Whether the service manager started this daemon.
    pub fn is_service(&self) -> bool {
        self.is_service
    }

    pub fn now(&self) -> MaintenanceState {
        self.now.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<MaintenanceState> {
        self.now.subscribe()
    }

    /// Rereads the files, and notifies subscribers of any change.
    pub fn refresh(&self) {
        // Without the lock, a thread could publish a stale reading over a newer one.
        static LOCK: Mutex<()> = Mutex::new(());
        let _lock = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = MaintenanceState {
            drained_by_owner: self.marker(Drainer::Owner).exists(),
            drained_by_console: self.marker(Drainer::Console).exists(),
            upgrade: upgrade::newest(&self.folders),
        };
        self.now.send_if_modified(|now| std::mem::replace(now, fresh.clone()) != fresh);
    }

    /// Starts or ends a drain. A drain survives restarts.
    pub fn set_drained(&self, by: Drainer, drained: bool) -> Result<(), ServiceError> {
        let marker = self.marker(by);
        if drained {
            ac_os::files::replace(&marker, b"").map_err(ServiceError::io("write", &marker))?;
        } else {
            remove(&marker)?;
        }
        self.refresh();
        Ok(())
    }

    pub fn check_takes_jobs(&self, from: &Principal) -> Result<(), Fault> {
        let now = self.now.borrow();
        let remedy = if now.drained_by_owner {
            format!("its owner can run {}", self.folders.command("drain --undo"))
        } else if now.drained_by_console && from.is_link() {
            "run `ac-agent console drain MACHINE --undo`".into()
        } else {
            return Ok(());
        };
        let message = format!("the machine is draining, and takes no new jobs; {remedy}");
        Err(Fault::new(ErrorCode::Draining, message))
    }

    /// If an upgrade to this release is in progress, records that it has started, and makes sure
    /// that an upgrader is running.
    pub async fn report_started(&self) {
        if self.is_service {
            self.report(upgrade::report_started).await;
            upgrade::resume(&self.folders).await;
        }
    }

    /// Completes an upgrade to this release: it has reached its console, or has none to reach.
    pub async fn report_connected(&self) {
        let awaits_it = self.now().upgrade.is_some_and(|it| it.phase == Phase::Connecting);
        if self.is_service && awaits_it {
            self.report(upgrade::report_connected).await;
        }
    }

    pub async fn report_stopping(&self) {
        self.report(upgrade::reset_starts).await;
    }

    /// Polls the record during each upgrade's download. It never returns.
    pub async fn follow(self) {
        let mut now = self.subscribe();
        let is_downloading = |now: &MaintenanceState| {
            now.upgrade.as_ref().is_some_and(|it| it.phase == Phase::Downloading)
        };
        while now.wait_for(is_downloading).await.is_ok() {
            tokio::time::sleep(UPGRADE_POLL).await;
            upgrade::resume(&self.folders).await;
            self.refresh();
        }
    }

    async fn report(&self, write: fn(&Folders) -> Result<(), ServiceError>) {
        let folders = self.folders.clone();
        if let Err(error) = blocking(move || write(&folders)).await {
            tracing::warn!("cannot record the upgrade's progress: {}", describe(&error));
        }
        self.refresh();
    }

    fn marker(&self, by: Drainer) -> PathBuf {
        self.folders.state.join(match by {
            Drainer::Owner => "drained-by-owner",
            Drainer::Console => "drained-by-console",
        })
    }
}

impl MaintenanceState {
    pub fn is_draining(&self) -> bool {
        self.drained_by_owner || self.drained_by_console
    }
}
