//! The WebSocket to the paired console, and the loop that reconnects it.

mod fetches;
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

/// A connection that lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(2);

/// A handle to the link's task.
#[derive(Clone, Default)]
pub struct Link {
    status: watch::Sender<LinkStatus>,
    reload: Arc<Notify>,
}

/// The pairing with a console, as the state folder records it.
pub enum Pairing {
    None,
    Revoked(Credential),
    Live(Credential),
}

/// Why an attempt or a connection ended. The link then reconnects, unless the credential is revoked.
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

struct LinkTask {
    app: AppState,
    folders: Folders,
    http: Arc<HttpServer>,
    status: watch::Sender<LinkStatus>,
    backoff: Backoff,
}

impl Link {
    /// Keeps the link up, and never ends.
    pub async fn run(self, app: AppState, folders: Folders, http: Arc<HttpServer>) {
        let backoff = Backoff::new(app.config.current().link.max_backoff);
        let Self { status, reload } = self;
        LinkTask { app, folders, http, status, backoff }.run(reload).await;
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

    pub fn live_principal(&self) -> Option<Principal> {
        match self {
            Self::Live(credential) => Some(Principal::link(&credential.console_id)),
            Self::None | Self::Revoked(_) => None,
        }
    }
}

impl LinkTask {
    async fn run(mut self, reload: Arc<Notify>) {
        loop {
            tokio::select! {
                () = self.attempt_and_wait() => {}
                () = reload.notified() => {
                    self.status.send_replace(LinkStatus::default());
                    self.reset_backoff();
                }
            }
        }
    }

    async fn attempt_and_wait(&mut self) {
        let Err(error) = self.attempt().await else { return };
        let delay = match &error {
            // Another agent now has this identity, and must win any race to reconnect.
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
        self.status.send_modify(|status| status.set_failed(cause, delay));
        tokio::time::sleep(delay).await;
    }

    /// Connects and serves once. Returns `Ok` only when the pairing has changed, and waits forever
    /// if there is no live pairing.
    async fn attempt(&mut self) -> Result<(), LinkError> {
        let pairing = Pairing::load(&self.folders, &self.app.journal).await?;
        let former = self.app.jobs.live_pairing().borrow().clone();
        self.app.jobs.set_live_pairing(pairing.live_principal());
        if former != pairing.live_principal()
            && let Some(former) = former
        {
            self.app.dispatcher.extensions().stop_servers_of(&former).await;
        }
        self.status.send_modify(|status| status.set_pairing(&self.folders, &pairing));
        let Pairing::Live(credential) = pairing else {
            tracing::warn!("{}", self.status.borrow().advice.as_deref().unwrap_or_default());
            self.app.maintenance.report_connected().await;
            return std::future::pending().await;
        };
        match self.connect_and_serve(&credential).await {
            LinkError::Bye(Fault { code: ErrorCode::Revoked, .. }) => {
                self.record_revocation(&credential).await
            }
            error => Err(error),
        }
    }

    async fn record_revocation(&self, credential: &Credential) -> Result<(), LinkError> {
        let principal = Principal::link(&credential.console_id);
        let digest = credential.digest();
        let details = serde_json::json!({ "pairing": principal.to_string() });
        self.app.dispatcher.audit().record("pairing.revoked", details);
        self.app
            .journal
            .write(Durability::Synced, move |db| db.set_revoked(&principal, &digest))
            .await?;
        Ok(())
    }

    async fn connect_and_serve(&mut self, credential: &Credential) -> LinkError {
        let connection = match handshake::connect(&self.app, credential).await {
            Ok(connection) => connection,
            Err(error) => return error,
        };
        tracing::info!("connected to {} as {:?}", credential.access.url, connection.welcome.name);
        self.status.send_modify(|status| status.set_connected(&connection.welcome));
        if let Some(advice) = &self.status.borrow().advice {
            tracing::warn!("{advice}");
        }
        let connected_at = Instant::now();
        let error = session::run(&self.app, self.http.clone(), credential, connection).await;
        if connected_at.elapsed() >= STABLE_AFTER {
            self.reset_backoff();
        }
        error
    }

    fn reset_backoff(&mut self) {
        self.backoff = Backoff::new(self.app.config.current().link.max_backoff);
    }
}
