use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Redirect, Response},
    routing::get,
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
    net::TcpListener,
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    Address, ConsoleError, Courier, RetentionChange, Tls, api,
    folder::{self, Folder},
    hub::Hub,
    link, oauth, pages, relay,
    store::Store,
};

/// HTTP connections at once. A machine's link stops counting once it is upgraded.
const MAX_CONNECTIONS: usize = 4096;
/// For a TLS handshake, a request's headers, and the whole of a request that needs no token.
const SLOW_CLIENT: Duration = Duration::from_secs(30);
/// For every body but a verb's.
pub(crate) const MAX_FORM_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Options {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    /// Where browsers and agents reach it, ending in a slash. Its path is served as a prefix.
    pub public_url: Option<Url>,
    pub tls: Tls,
    pub retention: RetentionChange,
    pub courier: Courier,
}

/// A console that listens, and has yet to serve.
pub struct Console {
    hub: Arc<Hub>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    address: Address,
}

/// How the outside world names this console.
pub(crate) struct Site {
    public_url: Option<Url>,
    /// Of its certificate, when it serves TLS.
    pub fingerprint: Option<String>,
    is_self_signed: bool,
    local: SocketAddr,
}

impl Console {
    pub async fn bind(
        Options { dir, listen, public_url, tls, retention, courier }: Options,
    ) -> Result<Self, ConsoleError> {
        if matches!(tls, Tls::Off) && !listen.ip().is_loopback() {
            return Err(ConsoleError::PlainOffLoopback(listen));
        }
        let folder = Folder::lock(&dir)?;
        let (store, id, retention) = Store::open(&folder.path(folder::DATABASE), retention)?;
        let token = folder.operator_token()?;
        let bound = TcpListener::bind(listen)
            .await
            .and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (mut local, listener) =
            bound.map_err(|source| ConsoleError::Listen { address: listen, source })?;
        if local.ip().is_unspecified() {
            local.set_ip(if local.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let mut site = Site {
            public_url,
            fingerprint: None,
            is_self_signed: matches!(tls, Tls::SelfSigned),
            local,
        };
        let identity = tls.identity(&folder, site.names())?;
        let (tls, fingerprint) =
            identity.map(|identity| (identity.acceptor, identity.fingerprint)).unzip();
        site.fingerprint.clone_from(&fingerprint);
        let address = Address {
            url: format!("{}://{local}", site.scheme()),
            fingerprint,
            pid: std::process::id(),
        };
        folder.publish(&address)?;
        let hub = Arc::new(Hub::new(id, site, store, &token, folder, retention, courier));
        if let Err(error) = hub.reopen_relay_ports().await {
            tracing::error!("cannot open the machines' own ports: {error}");
        }
        Ok(Self { hub, listener, tls, address })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Never ends. To stop the console, drop the future: it has nothing to save.
    pub async fn serve(self) {
        let Self { hub, listener, tls, .. } = self;
        let serving = accept(listener, tls, router(hub.clone()), hub.site.prefix().into());
        tokio::join!(
            hub.expire_requests(),
            hub.keep_within_retention(),
            hub.deliver_notices(),
            serving
        );
    }
}

/// Serves a router, with or without a prefix on its paths, and never ends. Dropping the future
/// closes its connections.
pub(crate) async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    prefix: Arc<str>,
) {
    let (slots, closing) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), CancellationToken::new());
    let _close_all = closing.drop_guard_ref();
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let (prefix, router, tls) = (prefix.clone(), router.clone(), tls.clone());
        tokio::spawn(closing.clone().run_until_cancelled_owned(async move {
            let (_slot, _) = (slot, stream.set_nodelay(true));
            match tls {
                None => converse(stream, peer, prefix, router).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(SLOW_CLIENT, tls.accept(stream)).await {
                        converse(stream, peer, prefix, router).await;
                    }
                }
            }
        }));
    }
}

pub(crate) fn secured(router: Router) -> Router {
    router.layer(middleware::map_response(secure))
}

impl Site {
    /// What a certificate for it should name.
    pub fn names(&self) -> Vec<String> {
        let public = self.public_url.as_ref().and_then(Url::host_str);
        let public = public.map(|host| host.trim_matches(['[', ']']).to_owned());
        public.into_iter().chain(["localhost".into(), self.local.ip().to_string()]).collect()
    }

    /// The console's URL with a slash at its end: the public one, or else as the client named it.
    pub fn base(&self, headers: &HeaderMap) -> String {
        if let Some(url) = &self.public_url {
            return url.to_string();
        }
        let host =
            headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        format!(
            "{}://{}/",
            self.scheme(),
            host.map_or(self.local.to_string(), |host| host.to_string())
        )
    }

    /// What a machine needs in order to trust it, if no authority vouches for it.
    pub fn pin(&self) -> Option<&str> {
        self.fingerprint.as_deref().filter(|_| self.is_self_signed)
    }

    pub fn is_secure(&self) -> bool {
        self.public_url.as_ref().map_or(self.fingerprint.is_some(), |url| url.scheme() == "https")
    }

    fn scheme(&self) -> &'static str {
        if self.fingerprint.is_some() { "https" } else { "http" }
    }

    fn prefix(&self) -> &str {
        self.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
    }
}

fn router(hub: Arc<Hub>) -> Router {
    let open = pages::routes()
        .merge(oauth::routes())
        .route(&format!("/{}", ac_protocol::LINK_PATH), get(link::upgrade));
    let all = open
        .layer(middleware::from_fn(hurry))
        .nest("/api", api::routes(hub.clone()))
        .merge(relay::routes());
    secured(all.layer(DefaultBodyLimit::max(MAX_FORM_BYTES)).with_state(hub))
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    prefix: Arc<str>,
    router: Router,
) {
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
        let routed = router.call(request);
        async move { if let Some(redirect) = redirect { Ok(redirect) } else { routed.await } }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SLOW_CLIENT);
    // A client that breaks off is no concern of the log's.
    let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

async fn hurry(request: Request, next: Next) -> Response {
    timeout(SLOW_CLIENT, next.run(request))
        .await
        .unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response())
}

async fn secure(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
