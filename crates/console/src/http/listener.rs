//! Accepts HTTP connections. Unauthenticated ones have their own limit, so that they cannot lock
//! others out for long.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_os::token::TokenHash;
use axum::{
    Router,
    http::Uri,
    response::{IntoResponse, Redirect},
};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{AcquireError, OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::tls::Identity;

/// The timeout of a TLS handshake, of a request's headers, and of a whole request for a page or a
/// pairing.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// HTTP connections at once. A machine's link stops counting once it is upgraded.
const MAX_CONNECTIONS: usize = 4096;
/// Of those, the ones that have shown no credential.
const MAX_UNAUTHENTICATED: usize = 1024;
/// The connections that one token may authenticate. Further ones count as unauthenticated.
const MAX_PER_TOKEN: usize = 1024;
/// While unauthenticated connections are at their limit, those older than this are closed.
const EVICTION_GRACE: Duration = Duration::from_secs(5);
/// Connections that wait in the kernel, as a whole fleet does after a restart.
const BACKLOG: u32 = 4096;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// What a connection holds of a body that nothing has asked for yet.
const MAX_BUFFER_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A connection's slot within the limits. Each of its requests carries it as an extension.
#[derive(Clone)]
pub struct ConnPermit(Arc<Mutex<ConnState>>);

struct ConnState {
    is_unauthenticated: bool,
    /// Of the unauthenticated limit, or of a token's or a machine's.
    _slot: OwnedSemaphorePermit,
}

/// The connection slots of each token that has connections.
#[derive(Default)]
pub struct PerTokenLimit(Mutex<HashMap<TokenHash, Arc<Semaphore>>>);

/// The connections that have shown no credential.
struct Unauthenticated {
    slots: Arc<Semaphore>,
    /// When the slots were last all taken, or `None` while they are. A flag would not do: one
    /// eviction clears it, and connections on other threads could miss that it was ever set.
    full_until: watch::Sender<Option<Instant>>,
}

struct Conn {
    peer: SocketAddr,
    permit: ConnPermit,
    prefix: Arc<str>,
    router: Router,
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let another process take a port that is in use.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves a router, with or without a prefix on its paths, and never ends. Dropping the future
/// closes its connections.
pub async fn accept(
    listener: TcpListener,
    tls: Option<watch::Receiver<Identity>>,
    router: Router,
    prefix: Arc<str>,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let closing = CancellationToken::new();
    let unauthenticated = Unauthenticated::new(MAX_UNAUTHENTICATED);
    let _close_all = closing.drop_guard_ref();
    while let Ok(slot) = slots.clone().acquire_owned().await
        && let Ok(permit) = unauthenticated.admit().await
    {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let eviction = unauthenticated.eviction(permit.clone());
        let conn = Conn { peer, permit, prefix: prefix.clone(), router: router.clone() };
        let tls = tls.as_ref().map(|identity| identity.borrow().acceptor.clone());
        tokio::spawn(closing.clone().run_until_cancelled_owned(async move {
            tokio::select! {
                () = conn.serve(stream, tls) => {}
                () = eviction => {}
            }
            drop(slot);
        }));
        // Handshakes that have begun go first, so that a burst waits in the kernel and not in
        // memory.
        tokio::task::yield_now().await;
    }
}

impl ConnPermit {
    /// Moves an unauthenticated connection to one of these slots, if one is free.
    pub fn authenticate(&self, slots: &Arc<Semaphore>) {
        let mut state = self.state();
        if state.is_unauthenticated
            && let Ok(slot) = slots.clone().try_acquire_owned()
        {
            *state = ConnState { is_unauthenticated: false, _slot: slot };
        }
    }

    fn state(&self) -> MutexGuard<'_, ConnState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PerTokenLimit {
    pub fn of(&self, token: TokenHash) -> Arc<Semaphore> {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !slots.contains_key(&token) {
            slots.retain(|_, slots| Arc::strong_count(slots) > 1);
        }
        slots.entry(token).or_insert_with(|| Semaphore::new(MAX_PER_TOKEN).into()).clone()
    }
}

impl Unauthenticated {
    fn new(limit: usize) -> Self {
        Self {
            slots: Semaphore::new(limit).into(),
            full_until: watch::Sender::new(Some(Instant::now())),
        }
    }

    /// Waits for a slot for one more connection. While it waits, old connections are evicted.
    async fn admit(&self) -> Result<ConnPermit, AcquireError> {
        let slot = match self.slots.clone().try_acquire_owned() {
            Ok(slot) => slot,
            Err(_) => {
                self.full_until.send_replace(None);
                let slot = self.slots.clone().acquire_owned().await?;
                self.full_until.send_replace(Some(Instant::now()));
                slot
            }
        };
        Ok(ConnPermit(Mutex::new(ConnState { is_unauthenticated: true, _slot: slot }).into()))
    }

    /// Completes when a new connection should be closed: it is past its grace period and still
    /// unauthenticated, and the slots have been full since that period ended.
    fn eviction(&self, permit: ConnPermit) -> impl Future<Output = ()> + use<> {
        let grace_end = Instant::now() + EVICTION_GRACE;
        let mut full_until = self.full_until.subscribe();
        async move {
            sleep_until(grace_end).await;
            let _ = full_until.wait_for(|until| until.is_none_or(|at| at >= grace_end)).await;
            if !permit.state().is_unauthenticated {
                std::future::pending().await
            }
        }
    }
}

impl Conn {
    async fn serve(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        match tls {
            None => self.serve_http(stream).await,
            Some(tls) => {
                if let Ok(Ok(stream)) = timeout(REQUEST_TIMEOUT, tls.accept(stream)).await {
                    self.serve_http(stream).await;
                }
            }
        }
    }

    async fn serve_http(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self { peer, permit, prefix, router } = self;
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            let prefix = &*prefix;
            // Relative links need the slash.
            let redirect = (request.uri().path() == prefix)
                .then(|| Redirect::temporary(&format!("{prefix}/")).into_response());
            // A proxy may or may not strip the prefix, so both forms are served.
            let rest =
                request.uri().path_and_query().and_then(|path| path.as_str().strip_prefix(prefix));
            if let Some(uri) =
                rest.filter(|rest| rest.starts_with('/')).and_then(|rest| rest.parse::<Uri>().ok())
            {
                *request.uri_mut() = uri;
            }
            request.extensions_mut().insert(peer);
            request.extensions_mut().insert(permit.clone());
            let routed = router.call(request);
            async move { if let Some(redirect) = redirect { Ok(redirect) } else { routed.await } }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT);
        http.max_header_size(MAX_HEAD_BYTES).max_buf_size(MAX_BUFFER_BYTES);
        // A client that disconnects is not worth logging.
        let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn every_old_connection_is_evicted_even_if_it_looks_only_after_a_slot_was_freed() {
        let unauthenticated = Unauthenticated::new(2);
        let first = unauthenticated.eviction(unauthenticated.admit().await.unwrap());
        let second = unauthenticated.eviction(unauthenticated.admit().await.unwrap());
        let start = Instant::now();
        let (third, ()) = tokio::join!(unauthenticated.admit(), first);
        assert_eq!(start.elapsed(), EVICTION_GRACE);
        assert_eq!(second.now_or_never(), Some(()));

        let third = unauthenticated.eviction(third.unwrap());
        assert!(timeout(10 * EVICTION_GRACE, third).await.is_err());
    }
}
