//! The HTTP/1.1 client. It has no pool and sets no timeouts: callers bound their own waits.

use ac_config::{Access, PRODUCT};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    HeaderMap, Method, Request, Response,
    body::Incoming,
    client::conn::http1::{self, SendRequest},
    header::{self, HeaderName},
    http::request::Builder,
};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use crate::{DialError, Dialler};

/// Only these follow a redirect to another origin, because a credential can have any name.
const CROSS_ORIGIN_HEADERS: [HeaderName; 5] = [
    header::ACCEPT,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_TYPE,
    header::RANGE,
    header::USER_AGENT,
];

/// An HTTP/1.1 connection to a server.
pub struct Connection(SendRequest<Full<Bytes>>);

/// A request for an absolute URL.
pub struct HttpRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// A connection of any kind.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection {
    /// Sends one request, and waits for the head of its response.
    pub async fn send(
        &mut self,
        request: Builder,
        body: Bytes,
    ) -> Result<Response<Incoming>, DialError> {
        self.0.ready().await?;
        Ok(self.0.send_request(request.body(Full::new(body))?).await?)
    }

    pub(crate) async fn over(stream: Box<dyn Stream>) -> Result<Self, DialError> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        // The driver ends with the connection, and its errors surface through the sender.
        tokio::spawn(driver.with_upgrades());
        Ok(Self(sender))
    }
}

impl HttpRequest {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new() }
    }

    /// Sends the request on a new connection, and follows no redirect. The URL must be `https`, or
    /// `http` on loopback. A URL that an untrusted caller chose belongs in [`crate::public::fetch`].
    pub async fn send(&self) -> Result<Response<Incoming>, DialError> {
        self.send_with_access(None).await
    }

    /// Sends the request on a connection that the caller has made.
    pub async fn send_over(
        &self,
        stream: Box<dyn Stream>,
    ) -> Result<Response<Incoming>, DialError> {
        Connection::over(stream).await?.send(self.head(), self.body.clone()).await
    }

    /// Like [`send`](Self::send), with the console's trust and headers if the URL is at its origin.
    pub(crate) async fn send_with_access(
        &self,
        console: Option<&Access>,
    ) -> Result<Response<Incoming>, DialError> {
        let dialler = Dialler::for_origin(&self.url, console)?;
        dialler.send(dialler.add_headers(self.head()), self.body.clone()).await
    }

    pub(crate) fn head(&self) -> Builder {
        let mut head = request_head(self.method.clone(), &self.url, "");
        // hyper sends no length for an empty body, which some servers refuse.
        if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            head = head.header(header::CONTENT_LENGTH, self.body.len());
        }
        if let Some(headers) = head.headers_mut() {
            headers.extend(self.headers.clone());
        }
        head
    }

    /// Points the request at the location that a response redirects to, as a browser would.
    /// Returns `false` if the response is not a redirect.
    pub(crate) fn follow_redirect(
        &mut self,
        response: &Response<Incoming>,
    ) -> Result<bool, url::ParseError> {
        let becomes_get = match response.status().as_u16() {
            301 | 302 => self.method == Method::POST,
            303 => self.method != Method::HEAD,
            307 | 308 => false,
            _ => return Ok(false),
        };
        let Some(location) = response.headers().get(header::LOCATION) else { return Ok(false) };
        let next = self.url.join(&String::from_utf8_lossy(location.as_bytes()))?;
        if next.origin() != self.url.origin() {
            let kept = self.headers.iter().filter(|(name, _)| CROSS_ORIGIN_HEADERS.contains(name));
            self.headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        if becomes_get {
            self.method = Method::GET;
            self.body = Bytes::new();
            self.headers.remove(header::CONTENT_TYPE);
        }
        self.url = next;
        Ok(true)
    }
}

/// Reads a console's whole response body, which may have at most `limit` bytes.
pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, DialError> {
    let (bytes, is_truncated) = read_prefix(body, limit).await?;
    if is_truncated {
        return Err(DialError::Malformed(format!("it is longer than {limit} bytes")));
    }
    Ok(bytes.into())
}

/// Reads the first `limit` bytes of a response body, and says whether there were more.
pub async fn read_prefix(mut body: Incoming, limit: usize) -> Result<(Vec<u8>, bool), DialError> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if bytes.len() > limit {
            bytes.truncate(limit);
            return Ok((bytes, true));
        }
    }
    Ok((bytes, false))
}

/// Starts a request for `url` with `suffix` appended.
pub(crate) fn request_head(method: Method, url: &Url, suffix: &str) -> Builder {
    Request::builder()
        .method(method)
        .uri(format!("{}{suffix}", &url[Position::BeforePath..Position::AfterQuery]))
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(header::USER_AGENT, PRODUCT)
}
