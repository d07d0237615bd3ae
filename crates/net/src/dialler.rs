use std::time::Duration;

use ac_config::{Access, PRODUCT, Trust};
use ac_os::platform::Platform;
use ac_protocol::{Codec, LINK_PATH, limits::MAX_FRAME_BYTES};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Method, Request, Response, StatusCode, Uri,
    body::Incoming,
    client::conn::http1::{self, SendRequest},
    header::{self, HeaderValue},
    http::request::Builder,
    upgrade::Upgraded,
};
use hyper_util::{
    client::{legacy::connect::HttpConnector, proxy::matcher::Intercept},
    rt::TokioIo,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};
use tower_service::Service;

use crate::{DialError, proxy, tls};

/// Covers name lookup, a proxy and TLS on a poor link.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// An error page is read only to name it.
const MAX_ERROR_PAGE_BYTES: usize = 256 << 10;
/// What an agent receives is mostly small, and this buffer is part of its idle memory.
const SOCKET_READ_BUFFER: usize = 16 << 10;
/// Replies to WebSocket pings gather there while the console does not read.
const MAX_SOCKET_WRITE_BUFFER: usize = 4 * MAX_FRAME_BYTES;

/// Reaches one console.
#[derive(Clone)]
pub struct Dialler {
    access: Access,
    use_proxy: bool,
}

/// An HTTP/1.1 connection to a console.
pub struct Connection(SendRequest<Full<Bytes>>);

/// The link's WebSocket.
pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Dialler {
    /// Follows the proxy variables, except for plain HTTP, which must not leave the machine.
    pub fn new(access: Access) -> Self {
        Self { use_proxy: access.url.is_tls(), access }
    }

    /// For a server that is known to be on this machine.
    pub fn direct(access: Access) -> Self {
        Self { use_proxy: false, access }
    }

    pub async fn connect(&self) -> Result<Connection, DialError> {
        let connect = async {
            let (target, proxy) = self.route()?;
            let stream = match proxy {
                Some(proxy) => tunnel(&proxy, &target).await?,
                None => tcp(&target).await?,
            };
            Connection::over(secure(stream, &target, &self.access.trust).await?).await
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        connected.map_err(|_| DialError::Timeout(CONNECT_TIMEOUT))?
    }

    /// The `host:port` of the first hop, and whether that is a proxy.
    pub fn first_hop(&self) -> Result<(String, bool), DialError> {
        let (target, proxy) = self.route()?;
        Ok((address(proxy.as_ref().map_or(&target, Intercept::uri)), proxy.is_some()))
    }

    /// Starts a request for a path below the console's URL.
    pub fn request(&self, method: Method, path: &str) -> Builder {
        let url = self.access.url.as_url();
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", url.path()))
            .header(header::HOST, url.authority())
            .header(header::USER_AGENT, PRODUCT);
        self.access
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, value))
    }

    /// Opens the link. The console picks the codec; `preferred` is offered first.
    pub async fn open_socket(
        &self,
        token: &str,
        preferred: Codec,
    ) -> Result<(Socket, Codec), DialError> {
        let others = Codec::ALL.iter().copied().filter(|&codec| codec != preferred);
        let offered: Vec<_> =
            [preferred].into_iter().chain(others).map(Codec::subprotocol).collect();
        let key = generate_key();
        let request = self
            .request(Method::GET, LINK_PATH)
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, &key)
            .header(header::SEC_WEBSOCKET_PROTOCOL, offered.join(", "));
        let response = self.connect().await?.send(request, Bytes::new()).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let (head, body) = response.into_parts();
            let page = read_body(body, MAX_ERROR_PAGE_BYTES).await.unwrap_or_default();
            return Err(DialError::unexpected(&head, &page));
        }
        let text =
            |name| response.headers().get(name).and_then(|it: &HeaderValue| it.to_str().ok());
        if text(header::SEC_WEBSOCKET_ACCEPT) != Some(&derive_accept_key(key.as_bytes())) {
            return Err(DialError::Malformed("its WebSocket handshake is wrong".into()));
        }
        let codec =
            text(header::SEC_WEBSOCKET_PROTOCOL).and_then(Codec::from_subprotocol).ok_or_else(
                || DialError::Malformed(format!("it chose none of {}", offered.join(", "))),
            )?;
        let config = WebSocketConfig::default()
            .read_buffer_size(SOCKET_READ_BUFFER)
            .max_write_buffer_size(MAX_SOCKET_WRITE_BUFFER)
            .max_message_size(Some(MAX_FRAME_BYTES))
            .max_frame_size(Some(MAX_FRAME_BYTES));
        let upgraded = TokioIo::new(hyper::upgrade::on(response).await?);
        Ok((WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await, codec))
    }

    fn route(&self) -> Result<(Uri, Option<Intercept>), DialError> {
        let target = self.access.url.as_url().as_str().parse().map_err(hyper::http::Error::from)?;
        let proxy = self.use_proxy.then(|| proxy::for_server(&target)).flatten();
        Ok((target, proxy))
    }
}

impl Connection {
    /// Sends one request and waits for its answer's head. The caller bounds the wait.
    pub async fn send(
        &mut self,
        request: Builder,
        body: Bytes,
    ) -> Result<Response<Incoming>, DialError> {
        self.0.ready().await?;
        Ok(self.0.send_request(request.body(Full::new(body))?).await?)
    }

    pub(super) async fn over(stream: Box<dyn Stream>) -> Result<Self, DialError> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        // The driver ends with the connection, and its errors surface through the sender.
        tokio::spawn(driver.with_upgrades());
        Ok(Self(sender))
    }
}

/// Reads a whole body of at most `limit` bytes.
pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, DialError> {
    match Limited::new(body, limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) => Err(match error.downcast() {
            Ok(error) => DialError::Http(*error),
            Err(_) => DialError::Malformed(format!("it is longer than {limit} bytes")),
        }),
    }
}

async fn tcp(peer: &Uri) -> Result<Box<dyn Stream>, DialError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    match connector.call(peer.clone()).await {
        Ok(stream) => Ok(Box::new(stream.into_inner())),
        Err(error) => Err(DialError::connecting(address(peer), error.into(), Platform::current())),
    }
}

async fn secure(
    stream: Box<dyn Stream>,
    peer: &Uri,
    trust: &Trust,
) -> Result<Box<dyn Stream>, DialError> {
    if peer.scheme_str() != Some("https") {
        return Ok(stream);
    }
    Ok(Box::new(tls::connect(stream, peer.host().unwrap_or_default(), trust).await?))
}

async fn tunnel(proxy: &Intercept, target: &Uri) -> Result<Box<dyn Stream>, DialError> {
    if let Some(scheme) = proxy.uri().scheme_str().filter(|scheme| !scheme.starts_with("http")) {
        return Err(DialError::ProxyScheme(scheme.to_owned()));
    }
    let stream = secure(tcp(proxy.uri()).await?, proxy.uri(), &Trust::Public).await?;
    let mut request = Request::connect(address(target)).header(header::HOST, address(target));
    if let Some(password) = proxy.basic_auth() {
        request = request.header(header::PROXY_AUTHORIZATION, password);
    }
    let response = Connection::over(stream).await?.send(request, Bytes::new()).await?;
    if !response.status().is_success() {
        return Err(DialError::Proxy { proxy: address(proxy.uri()), status: response.status() });
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
}

/// `host:port`, which leaves out any user and password.
fn address(uri: &Uri) -> String {
    let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(default_port))
}
