//! All that is served over HTTP: the listeners, and the choice between the doors.
//!
//! A request is [admitted](HttpServer::admit) by its head, so that a stranger's body is never read, and
//! then [answered](HttpServer::answer).

pub mod listener;
mod server;

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use ac_config::{Config, Folders};
use ac_dispatch::{AppState, Limit, Rate};
use ac_mcp::Mcp;
use ac_net::http::{Body, Response, is_own_host, number, text};
use ac_protocol::{ErrorCode, Fault};
use ac_v2_verbs::ClaudeDesktop;
use bytes::Bytes;
use hyper::{Method, StatusCode, header, http::request::Parts};
use tokio::{sync::watch, time::Instant};

use crate::{link_status::LinkStatus, metrics, rest, rest::Rest};

/// For requests with no valid token, each of which costs a read of the disk.
const STRANGERS: Limit = Limit::new(500, Duration::from_secs(5));

/// All that the agent serves over HTTP.
pub struct HttpServer {
    app: AppState,
    link: watch::Receiver<LinkStatus>,
    rest: Rest,
    /// Apart, so that the internet cannot use up what is meant for loopback.
    relayed_strangers: Mutex<Rate>,
    local_strangers: Mutex<Rate>,
    pub mcp: Mcp,
}

/// The way by which a request has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListenerKind {
    /// The legacy listener.
    Tls,
    /// The listener for MCP clients, which would not take a self-signed certificate.
    Plain,
    /// From anyone, through the console.
    Relay,
}

/// A request that has passed every check that needs no body.
pub enum Admitted {
    Rest(rest::Admitted),
    Mcp(ac_mcp::Admitted),
    Metrics,
}

impl HttpServer {
    pub fn new(
        app: AppState,
        folders: &Folders,
        link: watch::Receiver<LinkStatus>,
        desktop: ClaudeDesktop,
    ) -> Self {
        let rest = Rest::new(app.clone(), folders, link.clone(), desktop);
        let (relayed_strangers, local_strangers) = Default::default();
        Self { mcp: Mcp::new(app.clone()), app, link, rest, relayed_strangers, local_strangers }
    }

    pub async fn admit(&self, head: &Parts, entrance: ListenerKind) -> Result<Admitted, Fault> {
        let admitted = self.route(head, entrance).await;
        let is_stranger = match &admitted {
            Ok(admitted) => admitted.needs_no_token(),
            Err(fault) => fault.code == ErrorCode::Unauthorized,
        };
        if is_stranger {
            self.count_stranger(entrance)?;
        }
        let admitted = admitted?;
        admitted.check_length(number(head, "content-length").unwrap_or(0))?;
        Ok(admitted)
    }

    pub async fn answer(&self, admitted: Admitted, body: Bytes) -> Result<Response, Fault> {
        admitted.check_length(body.len() as u64)?;
        match admitted {
            Admitted::Rest(admitted) => self.rest.answer(admitted, body).await,
            Admitted::Mcp(admitted) => self.mcp.answer(admitted, body).await,
            Admitted::Metrics => {
                let is_connected = self.link.borrow().connected;
                let text = metrics::read(&self.app, is_connected).await?;
                Ok(Response::new(StatusCode::OK, metrics::CONTENT_TYPE, Body::Whole(text.into())))
            }
        }
    }

    async fn route(&self, head: &Parts, entrance: ListenerKind) -> Result<Admitted, Fault> {
        if entrance != ListenerKind::Relay {
            check_host(head, &self.app.config.current())?;
        }
        let is_for_metrics = head.method == Method::GET
            && head.uri.path() == "/metrics"
            && !head.headers.contains_key(header::ORIGIN);
        Ok(match (ac_mcp::Address::of(head.uri.path()), entrance) {
            (Some(address), _) => Admitted::Mcp(self.mcp.admit(head, &address)?),
            (None, ListenerKind::Plain) => {
                return Err(Fault::new(ErrorCode::NotFound, "MCP is served at /mcp and /sse"));
            }
            (None, ListenerKind::Tls) if is_for_metrics => Admitted::Metrics,
            (None, _) => Admitted::Rest(self.rest.admit(head).await?),
        })
    }

    fn count_stranger(&self, entrance: ListenerKind) -> Result<(), Fault> {
        let rate = match entrance {
            ListenerKind::Relay => &self.relayed_strangers,
            ListenerKind::Tls | ListenerKind::Plain => &self.local_strangers,
        };
        let mut rate = rate.lock().unwrap_or_else(PoisonError::into_inner);
        rate.take(STRANGERS, Instant::now()).map_err(|_| {
            Fault::new(
                ErrorCode::Busy,
                "too many requests have come with no valid token; try again later",
            )
        })
    }
}

impl Admitted {
    pub fn check_length(&self, bytes: u64) -> Result<(), Fault> {
        let limit = match self {
            Self::Rest(admitted) => admitted.max_body(),
            Self::Mcp(_) => ac_mcp::MAX_MESSAGE_BYTES,
            Self::Metrics => 0,
        };
        if bytes > limit as u64 { Err(ac_verb::too_large()) } else { Ok(()) }
    }

    fn needs_no_token(&self) -> bool {
        match self {
            Self::Rest(admitted) => admitted.needs_no_token(),
            Self::Mcp(_) => false,
            Self::Metrics => true,
        }
    }
}

/// A web page can point a name of its own at loopback, but cannot hide that name.
fn check_host(head: &Parts, config: &Config) -> Result<(), Fault> {
    if text(head, "host").is_some_and(|host| is_own_host(host, config)) {
        return Ok(());
    }
    Err(Fault::new(
        ErrorCode::Policy,
        "this Host is not allowed; the machine's owner can list it under allowed_hosts in agent.toml",
    ))
}
