use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use ac_catalog::Catalog;
use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use url::Url;

use crate::{
    Address, ConsoleError, Courier, RetentionChange, Tls, TrustedProxy, api,
    folder::Folder,
    hub::{Hub, Storage},
    link,
    listener::{self, SLOW_CLIENT},
    oauth, pages,
    proxies::Proxies,
    relay,
    tls::Identity,
};

/// For every body but a verb's.
pub(crate) const MAX_FORM_BYTES: usize = 64 << 10;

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
    pub trusted_proxies: Vec<TrustedProxy>,
    pub retention: RetentionChange,
    /// The verbs of this release, as the agent declares them.
    pub verbs: Catalog,
    pub courier: Courier,
}

/// A console that listens, and has yet to serve.
pub struct Console {
    hub: Arc<Hub>,
    listener: TcpListener,
    tls: Tls,
    address: Address,
}

/// How the outside world names this console.
pub(crate) struct Site {
    public_url: Option<Url>,
    /// The certificate in use, when it serves TLS.
    identity: Option<watch::Sender<Identity>>,
    pub proxies: Proxies,
    is_self_signed: bool,
    local: SocketAddr,
}

impl Console {
    pub async fn bind(
        Options { dir, listen, public_url, tls, trusted_proxies, retention, verbs, courier }: Options,
    ) -> Result<Self, ConsoleError> {
        if matches!(tls, Tls::Off) && !listen.ip().is_loopback() {
            return Err(ConsoleError::PlainOffLoopback(listen));
        }
        let folder = Folder::lock(&dir)?;
        let storage = Storage::open(folder, retention).await?;
        let folder = &storage.folder;
        let token = folder.operator_token()?;
        let bound =
            listener::bind(listen).and_then(|listener| Ok((listener.local_addr()?, listener)));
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
            identity: None,
            proxies: Proxies { named: trusted_proxies, trusts_loopback: matches!(tls, Tls::Off) },
            is_self_signed: matches!(tls, Tls::SelfSigned),
            local,
        };
        site.identity = tls.identity(folder, site.names())?.map(watch::Sender::new);
        let address = Address {
            url: format!("{}://{local}", site.scheme()),
            fingerprint: site.fingerprint(),
            pid: std::process::id(),
        };
        folder.publish(&address)?;
        let hub = Arc::new(Hub::new(storage, site, &token, verbs, courier));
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
        let Self { hub, listener, tls, address } = self;
        let identity = hub.site.identity.as_ref();
        let serving = listener::accept(
            listener,
            identity.map(watch::Sender::subscribe),
            router(hub.clone()),
            hub.site.prefix().into(),
        );
        tokio::join!(
            tls.follow_renewals(identity, &hub.folder, &address),
            hub.expire_requests(),
            hub.keep_within_retention(),
            hub.keep_logs_within_total(),
            hub.deliver_notices(),
            serving
        );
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

    /// Of its certificate, when it serves TLS.
    pub fn fingerprint(&self) -> Option<String> {
        self.identity.as_ref().map(|identity| identity.borrow().fingerprint.clone())
    }

    /// What a machine needs in order to trust it, if no authority vouches for it.
    pub fn pin(&self) -> Option<String> {
        self.fingerprint().filter(|_| self.is_self_signed)
    }

    pub fn is_secure(&self) -> bool {
        self.public_url.as_ref().map_or(self.identity.is_some(), |url| url.scheme() == "https")
    }

    fn scheme(&self) -> &'static str {
        if self.identity.is_some() { "https" } else { "http" }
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
