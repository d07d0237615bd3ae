//! HTTPS on loopback. Whatever goes wrong here, the link and the jobs go on.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ac_protocol::{ErrorCode, Fault};
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Method, Request, StatusCode,
    body::{Frame, Incoming},
    header::{self, HeaderValue},
    http::{request::Parts, uri::Authority},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;

use super::{Admitted, Body, Response, Rest};
use crate::{
    config::Config,
    doors::metrics,
    journal::blocking,
    net::{Backoff, Certificate},
};

const MAX_CONNECTIONS: usize = 128;
/// Connections past the limit that are told so. Any more are just closed.
const MAX_TURNED_AWAY: usize = 32;
/// How long a client may keep us waiting for a handshake, a head, more of a body, or room to write.
const SLOW_CLIENT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Only this many bodies may be longer than [`LARGE_BODY`] at once, and the others wait.
const MAX_LARGE_BODIES: usize = 2;
const LARGE_BODY: usize = 1 << 20;
const MAX_BIND_RETRY: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The listener as `status` shows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerStatus {
    pub url: Option<String>,
    pub error: Option<String>,
}

struct Server {
    rest: Arc<Rest>,
    tls: TlsAcceptor,
    connections: Semaphore,
    large_bodies: Semaphore,
}

/// Tries to listen. The future serves, or tries again until it can, and never ends.
pub async fn open(
    rest: Arc<Rest>,
    state: PathBuf,
) -> (watch::Receiver<ListenerStatus>, impl Future<Output = ()> + Send) {
    if let Some(warning) = bind_warning(&rest.house.config.current()) {
        tracing::warn!("{warning}");
    }
    let (status, receiver) = watch::channel(ListenerStatus::default());
    let mut bound = attempt(&rest, &state, &status).await;
    let serve = async move {
        let mut backoff = Backoff::new(MAX_BIND_RETRY);
        loop {
            if let Some((listener, tls)) = bound {
                let (connections, large_bodies) =
                    (Semaphore::new(MAX_CONNECTIONS), Semaphore::new(MAX_LARGE_BODIES));
                return Arc::new(Server { rest, tls, connections, large_bodies })
                    .accept(listener)
                    .await;
            }
            sleep(backoff.next_delay()).await;
            bound = attempt(&rest, &state, &status).await;
        }
    };
    (receiver, serve)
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

async fn attempt(
    rest: &Rest,
    state: &Path,
    status: &watch::Sender<ListenerStatus>,
) -> Option<(TcpListener, TlsAcceptor)> {
    let bound = bind(rest.house.config.current().listen_address(), state.to_owned()).await;
    let (url, error) = (bound.as_ref().ok(), bound.as_ref().err());
    let now = ListenerStatus {
        url: url.map(|(address, ..)| format!("https://{address}")),
        error: error.cloned(),
    };
    if status.send_replace(now.clone()) != now {
        now.url.inspect(|url| tracing::info!("the legacy API is at {url}"));
        now.error.inspect(|error| tracing::warn!("the legacy API is not served yet: {error}"));
    }
    bound.ok().map(|(_, listener, tls)| (listener, tls))
}

async fn bind(
    address: SocketAddr,
    state: PathBuf,
) -> Result<(SocketAddr, TcpListener, TlsAcceptor), String> {
    let failed = |error: io::Error| {
        format!(
            "cannot listen on {address}: {error}; stop what has the port, or set `port` in agent.toml"
        )
    };
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let certificate = blocking(move || Certificate::load_or_create(&state)).await;
    let tls = certificate.map_err(|error| error.to_string())?.acceptor;
    Ok((listener.local_addr().map_err(failed)?, listener, tls))
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let sockets = Arc::new(Semaphore::new(MAX_CONNECTIONS + MAX_TURNED_AWAY));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            if let Ok(socket) = sockets.clone().try_acquire_owned() {
                let server = self.clone();
                tokio::spawn(async move { (server.converse(stream).await, socket) });
            }
        }
    }

    /// A client that breaks off is no concern of the log's.
    async fn converse(&self, stream: TcpStream) -> Option<()> {
        let slot = self.connections.try_acquire();
        stream.set_nodelay(true).ok()?;
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(SLOW_CLIENT));
        let stream = timeout(SLOW_CLIENT, self.tls.accept(Box::pin(stream))).await.ok()?.ok()?;
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(to_http(match slot {
                Ok(_) => self.respond(request).await,
                Err(_) => refusal(
                    StatusCode::SERVICE_UNAVAILABLE,
                    ErrorCode::Busy,
                    "too many connections",
                ),
            }))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(SLOW_CLIENT);
        http.max_buf_size(MAX_HEAD_BYTES).keep_alive(slot.is_ok());
        http.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(&self, request: Request<Incoming>) -> Response {
        let (head, mut body) = request.into_parts();
        let response = self.try_respond(&head, &mut body).await;
        response.unwrap_or_else(|refusal| {
            // Closing on unread data would reset the connection, refusal and all.
            tokio::spawn(timeout(SLOW_CLIENT, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
            refusal
        })
    }

    async fn try_respond(&self, head: &Parts, body: &mut Incoming) -> Result<Response, Response> {
        check_host(head, &self.rest.house.config.current())?;
        // Here and not among the routes, which the console also relays for anyone.
        if head.method == Method::GET
            && head.uri.path() == "/metrics"
            && !head.headers.contains_key(header::ORIGIN)
        {
            let text = metrics::read(&self.rest.house, &self.rest.link).await?;
            return Ok(Response { status: StatusCode::OK, body: Body::Metrics(text.into()) });
        }
        let admitted = self.rest.admit(head).await?;
        let (deadline, mut bytes, mut large) = (Instant::now() + BODY_TIMEOUT, Vec::new(), None);
        while let Some(chunk) = next_chunk(body, deadline, &admitted, bytes.len()).await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LARGE_BODY && large.is_none() {
                large = Some(
                    timeout_at(deadline, self.large_bodies.acquire())
                        .await
                        .map_err(|_| too_slow())?,
                );
            }
        }
        Ok(self.rest.answer(admitted, bytes.into()).await)
    }
}

async fn next_chunk(
    body: &mut Incoming,
    deadline: Instant,
    admitted: &Admitted,
    read: usize,
) -> Result<Option<Bytes>, Response> {
    let frame = timeout_at(deadline.min(Instant::now() + SLOW_CLIENT), body.frame()).await;
    let frame = frame.map_err(|_| too_slow())?.transpose();
    let frame = frame.map_err(|_| Fault::new(ErrorCode::Invalid, "request body cut short"))?;
    let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
    admitted.check_length((read + chunk.as_ref().map_or(0, Bytes::len)) as u64)?;
    Ok(chunk)
}

/// A web page can point a name of its own at loopback, but cannot hide that name.
fn check_host(head: &Parts, config: &Config) -> Result<(), Fault> {
    let bare = |name: &[u8]| {
        let authority = Authority::try_from(name.trim_ascii()).ok()?;
        Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
    };
    let listed = |host: &String| {
        let names =
            config.allowed_hosts.iter().map(|name| name.rsplit("://").next().unwrap_or(name));
        names
            .filter_map(|name| bare(name.trim_end_matches('/').as_bytes()))
            .any(|name| name == *host)
    };
    let is_loopback = |host: &String| {
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    match head.headers.get(header::HOST).and_then(|host| bare(host.as_bytes())) {
        Some(host) if is_loopback(&host) || listed(&host) => Ok(()),
        _ => Err(Fault::new(
            ErrorCode::Policy,
            "this Host is not allowed; the machine's owner can list it under allowed_hosts in agent.toml",
        )),
    }
}

fn too_slow() -> Response {
    refusal(StatusCode::REQUEST_TIMEOUT, ErrorCode::TimedOut, "request body too slow")
}

fn refusal(status: StatusCode, code: ErrorCode, message: &str) -> Response {
    Response::json(status, Fault::new(code, message).to_body())
}

fn to_http(response: Response) -> hyper::Response<UnsyncBoxBody<Bytes, Infallible>> {
    let headers = response.headers();
    let mut http = hyper::Response::new(match response.body {
        Body::Json(bytes) | Body::Metrics(bytes) => Full::new(bytes).boxed_unsync(),
        Body::Events(chunks) => {
            StreamBody::new(chunks.map(|it| Ok(Frame::data(it)))).boxed_unsync()
        }
    });
    *http.status_mut() = response.status;
    for (name, value) in headers {
        http.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    http
}
