//! The two ports on loopback. Whatever goes wrong here, the link and the jobs go on.

use std::{fs, io, net::SocketAddr, sync::Arc, time::Duration};

use ac_config::Config;
use ac_net::{Backoff, Certificate};
use ac_os::blocking;
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, sync::watch, time::sleep};
use tokio_rustls::TlsAcceptor;

use super::{HttpServer, ListenerKind, server};

const MAX_BIND_RETRY: Duration = Duration::from_secs(30);
const USUAL_MCP_PORT: u16 = 8765;
/// Where the port that MCP first got is kept, since clients have it in their settings.
const MCP_PORT_FILE: &str = "mcp-port";

/// A listener as `status` shows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerStatus {
    pub url: Option<String>,
    pub error: Option<String>,
}

type Bound = (TcpListener, Option<TlsAcceptor>);

/// Tries to listen for the legacy API. The future serves, or tries until it can, and never ends.
pub async fn open_legacy(
    site: Arc<HttpServer>,
) -> (watch::Receiver<ListenerStatus>, impl Future<Output = ()> + Send) {
    if let Some(warning) = bind_warning(&site.app.config.current()) {
        tracing::warn!("{warning}");
    }
    let (status, receiver) = watch::channel(ListenerStatus::default());
    let bound = attempt(&site, ListenerKind::Tls, &status).await;
    (receiver, async move { serve(&site, ListenerKind::Tls, bound, &status).await })
}

/// As [`open_legacy`] for MCP, whose port is open only while there is a token to use it with.
pub async fn open_mcp(
    site: Arc<HttpServer>,
) -> (watch::Receiver<ListenerStatus>, impl Future<Output = ()> + Send) {
    let (status, receiver) = watch::channel(ListenerStatus::default());
    let mut is_wanted = site.mcp.has_tokens();
    let is_wanted_now = *is_wanted.borrow();
    let mut bound =
        if is_wanted_now { attempt(&site, ListenerKind::Plain, &status).await } else { None };
    let follow = async move {
        while is_wanted.wait_for(|&wanted| wanted).await.is_ok() {
            tokio::select! {
                () = serve(&site, ListenerKind::Plain, bound.take(), &status) => {}
                _ = is_wanted.wait_for(|&wanted| !wanted) => {}
            }
            status.send_replace(ListenerStatus::default());
        }
    };
    (receiver, follow)
}

/// What to tell an owner whose `bind` asks for more than loopback.
pub fn bind_warning(config: &Config) -> Option<String> {
    config.ignored_bind().map(|bind| {
        format!(
            "bind = {bind:?} in agent.toml is ignored, because the agent listens on loopback only; \
             to reach it from another host, run `ac-agent pair --console URL`"
        )
    })
}

async fn serve(
    site: &Arc<HttpServer>,
    entrance: ListenerKind,
    mut bound: Option<Bound>,
    status: &watch::Sender<ListenerStatus>,
) {
    let mut backoff = Backoff::new(MAX_BIND_RETRY);
    loop {
        if let Some((listener, tls)) = bound {
            return server::accept(site.clone(), listener, tls).await;
        } else if status.borrow().error.is_some() {
            sleep(backoff.next_delay()).await;
        }
        bound = attempt(site, entrance, status).await;
    }
}

async fn attempt(
    site: &HttpServer,
    entrance: ListenerKind,
    status: &watch::Sender<ListenerStatus>,
) -> Option<Bound> {
    let (what, bound) = match entrance {
        ListenerKind::Tls => ("the legacy API", bind_legacy(site).await),
        _ => ("MCP", bind_mcp(site).await),
    };
    let now = ListenerStatus {
        url: bound.as_ref().ok().map(|(url, _)| url.clone()),
        error: bound.as_ref().err().cloned(),
    };
    if status.send_replace(now.clone()) != now {
        now.url.inspect(|url| tracing::info!("{what} is at {url}"));
        now.error.inspect(|error| tracing::warn!("{what} is not served yet: {error}"));
    }
    bound.ok().map(|(_, bound)| bound)
}

async fn bind_legacy(site: &HttpServer) -> Result<(String, Bound), String> {
    let (address, listener) = bind(site.app.config.current().listen_address(), "port").await?;
    let state = site.app.journal.dir().to_owned();
    let certificate = blocking(move || Certificate::load_or_create(&state)).await;
    let tls = certificate.map_err(|error| error.to_string())?.acceptor;
    Ok((format!("https://{address}"), (listener, Some(tls))))
}

async fn bind_mcp(site: &HttpServer) -> Result<(String, Bound), String> {
    let (config, file) = (site.app.config.current(), site.app.journal.dir().join(MCP_PORT_FILE));
    let legacy = config.listen_address();
    let on = |port| bind(SocketAddr::new(legacy.ip(), port), "mcp_port");
    let kept = || fs::read_to_string(&file).ok()?.trim().parse().ok();
    let (address, listener) = match config.mcp_port.or_else(kept) {
        Some(port) => on(port).await?,
        None => {
            // An agent that takes any legacy port leaves the usual ones to another.
            let bound = match on(if legacy.port() == 0 { 0 } else { USUAL_MCP_PORT }).await {
                Ok(bound) => bound,
                Err(_) => on(0).await?,
            };
            ac_os::files::replace(&file, bound.0.port().to_string().as_bytes())
                .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
            bound
        }
    };
    Ok((format!("http://{address}"), (listener, None)))
}

async fn bind(address: SocketAddr, key: &str) -> Result<(SocketAddr, TcpListener), String> {
    let failed = |error: io::Error| {
        format!(
            "cannot listen on {address}: {error}; stop what has the port, or set `{key}` in agent.toml"
        )
    };
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    Ok((listener.local_addr().map_err(failed)?, listener))
}
