//! Connects to one server, directly or through a proxy, and with TLS if its URL asks for it.

use std::time::Duration;

use ac_config::{Access, Trust};
use ac_os::platform::Platform;
use bytes::Bytes;
use hyper::{Method, Request, Response, Uri, body::Incoming, header, http::request::Builder};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use tower_service::Service;
use url::Url;

use crate::{
    Connection, DialError, Proxies, Proxy,
    client::{Stream, request_head},
    tls,
};

/// Covers name lookup, a proxy and TLS on a poor network.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Connects to one server, which is usually a console.
#[derive(Clone)]
pub struct Dialler {
    access: Access,
    use_proxy: bool,
}

impl Dialler {
    /// Follows the proxy variables, except for plain HTTP, which must not leave the machine.
    pub fn new(access: Access) -> Self {
        Self { use_proxy: access.url.is_tls(), access }
    }

    /// Ignores the proxy variables, for a server that is known to be on this machine.
    pub fn direct(access: Access) -> Self {
        Self { use_proxy: false, access }
    }

    /// Dials a URL's origin. The console's trust and headers apply only if that is its own origin.
    pub(crate) fn for_origin(url: &Url, console: Option<&Access>) -> Result<Self, DialError> {
        let origin = url.origin().ascii_serialization().parse().map_err(DialError::Url)?;
        let console = console.filter(|console| console.url.as_url().origin() == url.origin());
        Ok(Self::new(match console {
            Some(console) => Access { url: origin, ..console.clone() },
            None => Access { url: origin, trust: Trust::Public, headers: Vec::new() },
        }))
    }

    pub async fn connect(&self) -> Result<Connection, DialError> {
        let connect = async {
            let (target, proxy) = self.route()?;
            let stream = match proxy {
                Some(proxy) => proxy.tunnel(&address(&target)).await?,
                None => connect_tcp(&target).await?,
            };
            Connection::over(wrap_in_tls(stream, &target, &self.access.trust).await?).await
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        connected.map_err(|_| DialError::Timeout(CONNECT_TIMEOUT))?
    }

    /// Returns the `host:port` of the first hop, and whether that is a proxy.
    pub fn first_hop(&self) -> Result<(String, bool), DialError> {
        let (target, proxy) = self.route()?;
        Ok((address(proxy.as_ref().map_or(&target, Proxy::uri)), proxy.is_some()))
    }

    /// Starts a request for a path below the console's URL.
    pub fn request(&self, method: Method, path: &str) -> Builder {
        self.add_headers(request_head(method, self.access.url.as_url(), path))
    }

    /// Sends one request on a new connection.
    pub(crate) async fn send(
        &self,
        request: Builder,
        body: Bytes,
    ) -> Result<Response<Incoming>, DialError> {
        self.connect().await?.send(request, body).await
    }

    /// Adds the headers that an access proxy needs.
    pub(crate) fn add_headers(&self, mut request: Builder) -> Builder {
        for (name, value) in &self.access.headers {
            request = request.header(name, value);
        }
        request
    }

    fn route(&self) -> Result<(Uri, Option<Proxy>), DialError> {
        let target = self.access.url.as_url().as_str().parse().map_err(hyper::http::Error::from)?;
        let proxy = if self.use_proxy {
            Proxies::from(|name| std::env::var(name).ok()).for_server(&target)
        } else {
            None
        };
        Ok((target, proxy))
    }
}

async fn connect_tcp(peer: &Uri) -> Result<Box<dyn Stream>, DialError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    match connector.call(peer.clone()).await {
        Ok(stream) => Ok(Box::new(stream.into_inner())),
        Err(error) => Err(DialError::connecting(address(peer), error.into(), Platform::current())),
    }
}

async fn wrap_in_tls(
    stream: Box<dyn Stream>,
    peer: &Uri,
    trust: &Trust,
) -> Result<Box<dyn Stream>, DialError> {
    if peer.scheme_str() != Some("https") {
        return Ok(stream);
    }
    Ok(Box::new(tls::connect(stream, peer.host().unwrap_or_default(), trust).await?))
}

impl Proxy {
    /// Connects to the proxy itself.
    pub async fn connect(&self) -> Result<Box<dyn Stream>, DialError> {
        let uri = self.uri();
        if let Some(scheme) = uri.scheme_str().filter(|scheme| !scheme.starts_with("http")) {
            return Err(DialError::ProxyScheme(scheme.to_owned()));
        }
        wrap_in_tls(connect_tcp(uri).await?, uri, &Trust::Public).await
    }

    /// Asks for a tunnel to a `host:port`, with CONNECT.
    pub async fn tunnel(&self, target: &str) -> Result<Box<dyn Stream>, DialError> {
        let mut request = Request::connect(target).header(header::HOST, target);
        if let Some(credentials) = self.credentials() {
            request = request.header(header::PROXY_AUTHORIZATION, credentials);
        }
        let mut connection = Connection::over(self.connect().await?).await?;
        let response = connection.send(request, Bytes::new()).await?;
        if !response.status().is_success() {
            return Err(DialError::Proxy { proxy: address(self.uri()), status: response.status() });
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
    }
}

/// Returns `host:port`, which leaves out any user and password.
fn address(uri: &Uri) -> String {
    let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(default_port))
}
