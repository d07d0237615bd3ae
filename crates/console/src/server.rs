//! Starts the console: opens its data, binds its port, and runs its router and its loops.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use ac_catalog::Catalog;
use ac_console_api::local::Address;
use ac_console_cluster::Replica;
use ac_console_store::{
    Folder, OpenError, RetentionChange, SECRETS_KEY, Shared, SharedSettings, Storage,
};
use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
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
    link, oauth, readiness, relay,
    services::provider::ProviderSettings,
    services::secrets::load_or_create_key,
    state::{ServerState, SignInSettings},
};

pub struct Options {
    pub dir: PathBuf,
    /// With this, the console is a replica, and its folder has nothing that matters.
    pub shared: Option<SharedSettings>,
    /// Where other replicas reach this one.
    pub peer_listen: Option<SocketAddr>,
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
    /// The task that keeps a replica among the others.
    membership: Option<AbortOnDropHandle<()>>,
}

impl Console {
    pub async fn bind(options: Options) -> Result<Self, StartError> {
        let Options {
            dir,
            shared,
            peer_listen,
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
        let storage = Storage::open(dir, shared, retention).await?;
        let folder = &storage.folder;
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
        let mut replica = None;
        if let Some(shared) = &storage.shared {
            share_key_files(shared, folder, &tls, &endpoint).await?;
            replica = Some(Arc::new(
                Replica::new(shared.clone(), storage.store.clone(), peer_listen).await?,
            ));
        }
        let token = folder.operator_token()?;
        endpoint.identity = tls.identity(folder, endpoint.names())?.map(watch::Sender::new);
        let address = Address {
            url: format!("{}://{local}", endpoint.scheme()),
            fingerprint: endpoint.fingerprint(),
            pid: std::process::id(),
        };
        let membership = replica
            .clone()
            .map(|it| AbortOnDropHandle::new(tokio::spawn(async move { it.run().await })));
        if let Some(replica) = &replica {
            replica.joined().await;
        }
        folder.publish(&address)?;
        let sign_in = SignInSettings { provider, session_lifetime };
        let app = Arc::new(ServerState::new(storage, replica, endpoint, &token, verbs, sign_in));
        if let Err(error) = app.reopen_relay_ports().await {
            tracing::error!("cannot open the machines' own ports: {error}");
        }
        Ok(Self { app, listener, tls, address, membership })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Serves until `stop` completes. A replica then drains. Dropping the future at any time loses nothing.
    pub async fn serve(
        self,
        pages: fn(&Arc<ServerState>) -> Router<Arc<ServerState>>,
        stop: impl Future<Output = ()>,
    ) {
        let Self { app, listener, tls, address, membership } = self;
        let requests = TaskTracker::new();
        let identity = app.endpoint.identity.as_ref();
        // A task of its own, so that it runs on a worker thread and yields to the connections there.
        let accepting = AbortOnDropHandle::new(tokio::spawn(listener::accept(
            listener,
            identity.map(watch::Sender::subscribe),
            readiness::tracked(router(app.clone(), pages(&app)), requests.clone()),
            app.endpoint.prefix().into(),
        )));
        let background = async {
            tokio::join!(tls.follow_renewals(identity, app.folder(), &address), app.run_loops())
        };
        let drained = async {
            stop.await;
            if let Some(replica) = &app.replica {
                readiness::drain(replica, &requests).await;
            }
        };
        tokio::select! {
            () = drained => {}
            _ = background => {}
            ended = accepting => ended.expect("the listener does not panic"),
        }
        drop(membership);
        if let Some(replica) = &app.replica
            && let Err(error) = replica.leave().await
        {
            tracing::warn!("cannot tell the other replicas of leaving: {error}");
        }
    }
}

/// Makes each key file that a replica needs, and then takes the console's in its place if there is one.
async fn share_key_files(
    shared: &Shared,
    folder: &Folder,
    tls: &Tls,
    endpoint: &Endpoint,
) -> Result<(), StartError> {
    folder.operator_token()?;
    tls.identity(folder, endpoint.names())?;
    let key = folder.path(SECRETS_KEY);
    load_or_create_key(&key).map_err(OpenError::io("make", &key))?;
    Ok(shared.share_key_files(folder).await?)
}

fn router(app: Arc<ServerState>, pages: Router<Arc<ServerState>>) -> Router {
    let routes = pages
        .merge(oauth::routes(&app))
        .merge(readiness::routes())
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
