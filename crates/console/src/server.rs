//! Starts the console: opens its data, binds its port, and runs its router and its loops.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use ac_catalog::Catalog;
use ac_console_api::local::Address;
use ac_console_store::{RetentionChange, Storage};
use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::{
    api,
    error::StartError,
    http::{
        MAX_FORM_BYTES,
        endpoint::Endpoint,
        listener::{self, REQUEST_TIMEOUT},
        proxies::{Proxies, TrustedProxy},
        tls::Tls,
        with_security_headers,
    },
    link, oauth, relay,
    services::provider::ProviderSettings,
    state::{ServerState, SignInSettings},
};

pub struct Options {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    /// Where browsers and agents reach it, ending in a slash. Its path is served as a prefix.
    pub public_url: Option<Url>,
    pub tls: Tls,
    pub trusted_proxies: Vec<TrustedProxy>,
    pub retention: RetentionChange,
    pub provider: Option<ProviderSettings>,
    pub session_lifetime: Duration,
    /// The verbs of this release, as the agent declares them.
    pub verbs: Catalog,
}

/// A console that listens, and has yet to serve.
pub struct Console {
    app: Arc<ServerState>,
    listener: TcpListener,
    tls: Tls,
    address: Address,
}

impl Console {
    pub async fn bind(options: Options) -> Result<Self, StartError> {
        let Options {
            dir,
            listen,
            public_url,
            tls,
            trusted_proxies,
            retention,
            provider,
            session_lifetime,
            verbs,
        } = options;
        if matches!(tls, Tls::Off) && !listen.ip().is_loopback() {
            return Err(StartError::PlainOffLoopback(listen));
        }
        let storage = Storage::open(dir, retention).await?;
        let folder = &storage.folder;
        let token = folder.operator_token()?;
        let bound =
            listener::bind(listen).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (mut local, listener) =
            bound.map_err(|source| StartError::Listen { address: listen, source })?;
        if local.ip().is_unspecified() {
            local.set_ip(if local.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let mut endpoint = Endpoint {
            public_url,
            identity: None,
            proxies: Proxies { named: trusted_proxies, trusts_loopback: matches!(tls, Tls::Off) },
            is_self_signed: matches!(tls, Tls::SelfSigned),
            local,
        };
        endpoint.identity = tls.identity(folder, endpoint.names())?.map(watch::Sender::new);
        let address = Address {
            url: format!("{}://{local}", endpoint.scheme()),
            fingerprint: endpoint.fingerprint(),
            pid: std::process::id(),
        };
        folder.publish(&address)?;
        let sign_in = SignInSettings { provider, session_lifetime };
        let app = Arc::new(ServerState::new(storage, endpoint, &token, verbs, sign_in));
        if let Err(error) = app.reopen_relay_ports().await {
            tracing::error!("cannot open the machines' own ports: {error}");
        }
        Ok(Self { app, listener, tls, address })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Serves until the future is dropped. The console has nothing to save when it stops.
    pub async fn serve(self, pages: fn(&Arc<ServerState>) -> Router<Arc<ServerState>>) {
        let Self { app, listener, tls, address } = self;
        let identity = app.endpoint.identity.as_ref();
        // A task of its own, so that it runs on a worker thread and yields to the connections there.
        let accepting = AbortOnDropHandle::new(tokio::spawn(listener::accept(
            listener,
            identity.map(watch::Sender::subscribe),
            router(app.clone(), pages(&app)),
            app.endpoint.prefix().into(),
        )));
        let background = async {
            tokio::join!(tls.follow_renewals(identity, app.folder(), &address), app.run_loops())
        };
        tokio::select! {
            _ = background => {}
            ended = accepting => ended.expect("the listener does not panic"),
        }
    }
}

fn router(app: Arc<ServerState>, pages: Router<Arc<ServerState>>) -> Router {
    let routes = pages
        .merge(oauth::routes(&app))
        .merge(link::routes(app.link.clone()))
        .layer(middleware::from_fn(request_timeout))
        .nest("/api", api::authenticated(api::routes(&app), &app))
        .merge(relay::routes());
    with_security_headers(routes.layer(DefaultBodyLimit::max(MAX_FORM_BYTES)).with_state(app))
}

async fn request_timeout(request: Request, next: Next) -> Response {
    timeout(REQUEST_TIMEOUT, next.run(request))
        .await
        .unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response())
}
