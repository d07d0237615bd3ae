//! Lets unconfined Codex jobs take turns at refreshing their login.
//!
//! Codex holds no lock while it redeems its refresh token, so two that start together can both do
//! so, and the provider then signs the owner out. Each job's Codex is sent here instead.

use std::{convert::Infallible, net::Ipv4Addr, process::Command, sync::Arc};

use ac_logins::{Network, Refresher};
use ac_net::Proxies;
use ac_os::environment::Variables;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::RuntimeAccess;

const VARIABLE: &str = "CODEX_REFRESH_TOKEN_URL_OVERRIDE";
const ENDPOINT: &str = "https://auth.openai.com/oauth/token";
const AUTHORITY_VARIABLE: &str = "CODEX_CA_CERTIFICATE";
const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 16;

/// A token endpoint on loopback, at a secret path. It serves until it is dropped.
pub struct CodexRefresh {
    url: String,
    _server: AbortOnDropHandle<()>,
}

impl CodexRefresh {
    /// Returns `None` unless the runtime is a Codex that has a subscription.
    pub async fn start(access: &RuntimeAccess, environment: &Variables) -> Option<Self> {
        let (store, folder) = access.codex_login()?;
        let variables = ac_os::environment::merged(environment.clone());
        let named = [AUTHORITY_VARIABLE, "SSL_CERT_FILE"].map(|name| variables.get(name));
        let own: String = named.into_iter().flatten().flat_map(std::fs::read_to_string).collect();
        let network = Network {
            proxies: Proxies::from(|name| variables.get(name).cloned()).into(),
            trust: ac_logins::trust_in(&(ac_net::system_authorities() + &own)),
        };
        let endpoint = variables.get(VARIABLE).map_or(ENDPOINT, String::as_str);
        let refresher = Refresher::new(store.clone(), "/tokens", endpoint, network, folder)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.ok()?;
        let path = format!("/{}", hex::encode(ac_os::random::<16>()));
        let url = format!("http://{}{path}", listener.local_addr().ok()?);
        let server = tokio::spawn(serve(listener, Arc::new((path, refresher))));
        Some(Self { url, _server: AbortOnDropHandle::new(server) })
    }

    pub fn configure(&self, command: &mut Command, environment: &Variables) {
        command.env(VARIABLE, &self.url);
        // The request has the real token, and a proxy could not reach this address anyway.
        let variables = ac_os::environment::merged(environment.clone());
        let others = variables.get("NO_PROXY").or(variables.get("no_proxy"));
        let others = others.map(|it| format!("{it},")).unwrap_or_default();
        command.env("NO_PROXY", format!("{others}{}", Ipv4Addr::LOCALHOST));
    }
}

async fn serve(listener: TcpListener, endpoint: Arc<(String, Refresher)>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let endpoint = endpoint.clone();
        let service = service_fn(move |request| answer(endpoint.clone(), request));
        let mut http = http1::Builder::new();
        connections.spawn(http.keep_alive(false).serve_connection(TokioIo::new(stream), service));
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
    }
}

async fn answer(
    endpoint: Arc<(String, Refresher)>,
    request: Request<Incoming>,
) -> Result<Response<Full<bytes::Bytes>>, Infallible> {
    let (path, refresher) = &*endpoint;
    let (head, body) = request.into_parts();
    if head.uri.path().as_bytes().ct_eq(path.as_bytes()).into()
        && let Ok(body) = Limited::new(body, MAX_REQUEST_BYTES).collect().await
    {
        return Ok(refresher
            .answer(&head.headers, &body.to_bytes())
            .await
            .into_response()
            .map(Full::new));
    }
    let mut refusal = Response::default();
    *refusal.status_mut() = StatusCode::NOT_FOUND;
    Ok(refusal)
}
