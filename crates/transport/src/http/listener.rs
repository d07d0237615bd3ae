//! Binds the two loopback ports. A failure here is retried, and affects neither the link nor jobs.

use std::{fs, io, net::SocketAddr, sync::Arc, time::Duration};

use ac_config::Config;
use ac_dispatch::AppState;
use ac_net::{Backoff, Certificate};
use ac_os::blocking;
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, sync::watch, time::sleep};
use tokio_rustls::TlsAcceptor;

use super::{HttpServer, ListenerKind, connections};

const MAX_BIND_RETRY_DELAY: Duration = Duration::from_secs(30);
const DEFAULT_MCP_PORT: u16 = 8765;
/// Keeps the port that MCP first got, because clients have it in their settings.
const MCP_PORT_FILE: &str = "mcp-port";

/// A listener as `status` shows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerStatus {
    pub url: Option<String>,
    pub error: Option<String>,
}

struct Listener {
    server: Arc<HttpServer>,
    kind: ListenerKind,
    status: watch::Sender<ListenerStatus>,
}

struct BoundPort {
    address: SocketAddr,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

/// Tries once to bind the legacy API's port. The returned future retries if that failed, then
/// serves the port, and never ends.
pub async fn open_legacy(
    server: Arc<HttpServer>,
) -> (watch::Receiver<ListenerStatus>, impl Future<Output = ()> + Send) {
    if let Some(warning) = bind_warning(&server.app.config.current()) {
        tracing::warn!("{warning}");
    }
    let listener = Listener { server, kind: ListenerKind::Legacy, status: Default::default() };
    let port = listener.try_bind().await;
    (listener.status.subscribe(), async move { listener.serve(port).await })
}

/// Like [`open_legacy`] for MCP's port, which is open only while a token exists.
pub async fn open_mcp(
    server: Arc<HttpServer>,
) -> (watch::Receiver<ListenerStatus>, impl Future<Output = ()> + Send) {
    let mut has_tokens = server.mcp.has_tokens();
    let listener = Listener { server, kind: ListenerKind::Mcp, status: Default::default() };
    let status = listener.status.subscribe();
    let has_tokens_now = *has_tokens.borrow();
    let mut port = if has_tokens_now { listener.try_bind().await } else { None };
    let serve = async move {
        while has_tokens.wait_for(|&has_tokens| has_tokens).await.is_ok() {
            tokio::select! {
                () = listener.serve(port.take()) => {}
                _ = has_tokens.wait_for(|&has_tokens| !has_tokens) => {}
            }
            listener.status.send_replace(ListenerStatus::default());
        }
    };
    (status, serve)
}

/// Returns the warning for an owner whose `bind` setting asks for more than loopback.
pub fn bind_warning(config: &Config) -> Option<String> {
    config.ignored_bind().map(|bind| {
        format!(
            "bind = {bind:?} in agent.toml is ignored, because the agent listens on loopback only; \
             to reach it from another host, run `ac-agent pair --console URL`"
        )
    })
}

impl Listener {
    async fn serve(&self, mut port: Option<BoundPort>) {
        let mut backoff = Backoff::new(MAX_BIND_RETRY_DELAY);
        loop {
            if let Some(BoundPort { socket, tls, .. }) = port {
                return connections::accept(self.server.clone(), self.kind, socket, tls).await;
            }
            if self.status.borrow().error.is_some() {
                sleep(backoff.next_delay()).await;
            }
            port = self.try_bind().await;
        }
    }

    /// Binds the port and publishes the outcome, which is logged if it has changed.
    async fn try_bind(&self) -> Option<BoundPort> {
        let (name, port) = if self.kind == ListenerKind::Legacy {
            ("the legacy API", bind_legacy(&self.server.app).await)
        } else {
            ("MCP", bind_mcp(&self.server.app).await)
        };
        let status = ListenerStatus {
            url: port.as_ref().ok().map(BoundPort::url),
            error: port.as_ref().err().cloned(),
        };
        if self.status.send_replace(status.clone()) != status {
            match &port {
                Ok(port) => tracing::info!("{name} is at {}", port.url()),
                Err(error) => tracing::warn!("{name} is not served yet: {error}"),
            }
        }
        port.ok()
    }
}

impl BoundPort {
    fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }
}

async fn bind_legacy(app: &AppState) -> Result<BoundPort, String> {
    let port = bind(app.config.current().listen_address(), "port").await?;
    let state = app.journal.dir().to_owned();
    let certificate = blocking(move || Certificate::load_or_create(&state)).await;
    let certificate = certificate.map_err(|error| error.to_string())?;
    Ok(BoundPort { tls: Some(certificate.acceptor), ..port })
}

async fn bind_mcp(app: &AppState) -> Result<BoundPort, String> {
    let config = app.config.current();
    let legacy = config.listen_address();
    let bind_port = |number| bind(SocketAddr::new(legacy.ip(), number), "mcp_port");
    let file = app.journal.dir().join(MCP_PORT_FILE);
    let saved_port = || fs::read_to_string(&file).ok()?.trim().parse().ok();
    if let Some(number) = config.mcp_port.or_else(saved_port) {
        return bind_port(number).await;
    }
    // An agent that takes any free legacy port leaves the default ports to another agent.
    let preferred = if legacy.port() == 0 { 0 } else { DEFAULT_MCP_PORT };
    let port = match bind_port(preferred).await {
        Ok(port) => port,
        Err(_) => bind_port(0).await?,
    };
    ac_os::files::replace(&file, port.address.port().to_string().as_bytes())
        .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    Ok(port)
}

async fn bind(address: SocketAddr, key: &str) -> Result<BoundPort, String> {
    let explain = |error: io::Error| {
        format!(
            "cannot listen on {address}: {error}; stop what has the port, or set `{key}` in agent.toml"
        )
    };
    let socket = TcpListener::bind(address).await.map_err(explain)?;
    Ok(BoundPort { address: socket.local_addr().map_err(explain)?, socket, tls: None })
}
