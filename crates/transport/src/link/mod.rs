//! The one WebSocket to the paired console, and the dialling that keeps it up.

mod handshake;
mod liveness;
mod relays;
mod requests;
mod session;
mod status;
mod streams;
mod throttled_log;

use std::{sync::Arc, time::Duration};

use ac_config::{ConfigError, Credential, Folders, masking};
use ac_dispatch::AppState;
use ac_journal::{Durability, Journal, JournalError, Principal};
use ac_net::{Backoff, DialError};
use ac_os::describe;
use ac_protocol::{CodecError, ErrorCode, Fault};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_tungstenite::tungstenite;

use crate::{
    http::HttpServer,
    link_status::{LinkState, LinkStatus},
};

/// A connection that lasted this long was a success, and the delays start again from the shortest.
const STABLE_AFTER: Duration = Duration::from_secs(2);

/// The way to the link's task.
#[derive(Clone, Default)]
pub struct Link {
    status: watch::Sender<LinkStatus>,
    reload: Arc<Notify>,
}

/// What the state folder says of the socket pairing.
pub enum Pairing {
    None,
    Revoked(Credential),
    Live(Credential),
}

/// One attempt or connection ended. The next one follows, unless the credential is revoked.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the connection was lost")]
    Socket(#[from] tungstenite::Error),
    #[error("the console closed the connection")]
    Closed,
    #[error("the console has been silent for {}", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error("the console did not answer after this machine woke from sleep")]
    Slept,
    #[error("the console said: {0}")]
    Bye(Fault),
    #[error("the console broke the protocol: {0}")]
    Protocol(String),
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error(transparent)]
    Credential(#[from] ConfigError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Jobs(#[from] Fault),
}

struct Dialling {
    app: AppState,
    folders: Folders,
    site: Arc<HttpServer>,
    status: watch::Sender<LinkStatus>,

    backoff: Backoff,
}

impl Link {
    /// Keeps the link up, and never ends.
    pub async fn run(self, app: AppState, folders: Folders, site: Arc<HttpServer>) {
        let backoff = Backoff::new(app.config.current().link.max_backoff);
        let Self { status, reload } = self;
        Dialling { app, folders, site, status, backoff }.run(reload).await;
    }

    pub fn status(&self) -> LinkStatus {
        self.status.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<LinkStatus> {
        self.status.subscribe()
    }

    /// Drops any connection, reads the credential again and dials at once.
    pub fn reload(&self) {
        self.reload.notify_one();
    }
}

impl Pairing {
    pub async fn load(folders: &Folders, journal: &Journal) -> Result<Self, LinkError> {
        let Some(credential) = Credential::load(folders)? else { return Ok(Self::None) };
        masking::remember(&credential);
        let digest = credential.digest();
        let revoked = journal.read(move |db| db.is_revoked(&digest)).await?;
        Ok(if revoked { Self::Revoked(credential) } else { Self::Live(credential) })
    }

    pub fn live_key(&self) -> Option<Principal> {
        match self {
            Self::Live(credential) => Some(Principal::link(&credential.console_id)),
            Self::None | Self::Revoked(_) => None,
        }
    }
}

impl Dialling {
    async fn run(mut self, reload: Arc<Notify>) {
        loop {
            tokio::select! {
                () = self.attempt_and_wait() => {}
                () = reload.notified() => {
                    self.status.send_replace(LinkStatus::default());
                    self.restart_backoff();
                }
            }
        }
    }

    async fn attempt_and_wait(&mut self) {
        let Err(error) = self.attempt().await else { return };
        let delay = match &error {
            // The other agent keeps the identity, and must win any race to reconnect.
            LinkError::Bye(Fault {
                code: ErrorCode::IdentityConflict | ErrorCode::Replaced,
                ..
            }) => self.app.config.current().link.max_backoff,
            _ => self.backoff.next_delay(),
        };
        let cause = describe(&error);
        if self.status.borrow().last_error.as_ref() != Some(&cause) {
            tracing::warn!("not connected: {cause}; dialling goes on");
        }
        self.status.send_modify(|status| status.fail(cause, delay));
        tokio::time::sleep(delay).await;
    }

    /// Returns `Ok` only when the pairing has changed. With no live pairing it waits for ever.
    async fn attempt(&mut self) -> Result<(), LinkError> {
        let pairing = Pairing::load(&self.folders, &self.app.journal).await?;
        let former = self.app.jobs.live_pairing().borrow().clone();
        self.app.jobs.set_live_pairing(pairing.live_key());
        if let Some(former) = former.filter(|former| Some(former) != pairing.live_key().as_ref()) {
            self.app.dispatcher.extensions().dismiss(&former).await;
        }
        self.status.send_modify(|status| status.begin(&pairing));
        let Pairing::Live(credential) = pairing else {
            tracing::warn!("{}", self.status.borrow().advice.as_deref().unwrap_or_default());
            self.app.maintenance.report_arrived().await;
            return std::future::pending().await;
        };
        match self.connect_and_serve(&credential).await {
            LinkError::Bye(Fault { code: ErrorCode::Revoked, .. }) => {
                let (key, digest) = (Principal::link(&credential.console_id), credential.digest());
                self.app
                    .dispatcher
                    .audit()
                    .record("pairing.revoked", serde_json::json!({ "pairing": key.to_string() }));
                Ok(self
                    .app
                    .journal
                    .write(Durability::Synced, move |db| db.set_revoked(&key, &digest))
                    .await?)
            }
            error => Err(error),
        }
    }

    async fn connect_and_serve(&mut self, credential: &Credential) -> LinkError {
        let greeted = match handshake::connect(&self.app, credential).await {
            Ok(greeted) => greeted,
            Err(error) => return error,
        };
        tracing::info!("connected to {} as {:?}", credential.access.url, greeted.welcome.name);
        self.status.send_modify(|status| status.connect(&greeted.welcome));
        if let Some(advice) = &self.status.borrow().advice {
            tracing::warn!("{advice}");
        }
        let connected_at = Instant::now();
        let error = session::run(&self.app, self.site.clone(), credential, greeted).await;
        if connected_at.elapsed() >= STABLE_AFTER {
            self.restart_backoff();
        }
        error
    }

    fn restart_backoff(&mut self) {
        self.backoff = Backoff::new(self.app.config.current().link.max_backoff);
    }
}
