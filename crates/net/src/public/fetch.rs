//! One HTTP request and its redirects, each dialled through the guard.

use ac_config::PRODUCT;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::Incoming,
    header::{self, HeaderName, HeaderValue},
};
use url::{Position, Url};

use super::{Network, PublicError, dial};
use crate::{
    DialError,
    dialler::{Connection, Stream},
    tls,
};

const MAX_REDIRECTS: usize = 10;
/// These frame the request, and are not the caller's to set.
const FRAMING: [HeaderName; 5] = [
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::HOST,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];
/// Only these follow a redirect to another origin, since a credential can have any name.
const HARMLESS: [HeaderName; 5] = [
    header::ACCEPT,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_TYPE,
    header::RANGE,
    header::USER_AGENT,
];

pub struct Ask {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Answer {
    /// Where the redirects ended.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub truncated: bool,
}

/// Reads at most `limit` bytes of the last answer's body. The caller bounds the wait.
pub async fn fetch(
    network: &impl Network,
    mut ask: Ask,
    limit: usize,
) -> Result<Answer, PublicError> {
    if let Some(name) = FRAMING.iter().find(|&name| ask.headers.contains_key(name)) {
        return Err(PublicError::Invalid(format!("the agent sets the header {name} itself")));
    }
    ask.headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(PRODUCT));
    ask.headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    for _ in 0..=MAX_REDIRECTS {
        let (head, body) = ask.send(network).await?.into_parts();
        let redirects = matches!(head.status.as_u16(), 301..=303 | 307 | 308);
        match head.headers.get(header::LOCATION).filter(|_| redirects) {
            Some(location) => ask.follow(head.status, location)?,
            None => {
                let (body, truncated) = read_start(body, limit).await?;
                let (status, headers) = (head.status, head.headers);
                return Ok(Answer { url: ask.url, status, headers, body, truncated });
            }
        }
    }
    Err(PublicError::Redirect(format!("there are more than {MAX_REDIRECTS}")))
}

impl Ask {
    async fn send(&self, network: &impl Network) -> Result<Response<Incoming>, PublicError> {
        let url = &self.url;
        let ("http" | "https", Some(host), Some(port)) =
            (url.scheme(), url.host(), url.port_or_known_default())
        else {
            return Err(PublicError::Invalid("only http and https URLs can be fetched".into()));
        };
        if !url.username().is_empty() || url.password().is_some() {
            let advice = "a URL cannot hold a user or a password; send an Authorization header";
            return Err(PublicError::Invalid(advice.into()));
        }
        let host = host.to_owned();
        let (stream, _) = dial(network, &host, port).await?;
        let stream: Box<dyn Stream> = match url.scheme() {
            "https" => Box::new(tls::connect(stream, &host.to_string(), &network.trust()).await?),
            _ => Box::new(stream),
        };
        let mut request = Request::builder()
            .method(&self.method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, url.authority());
        // hyper states no length for an empty body, which some servers refuse.
        if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            request = request.header(header::CONTENT_LENGTH, self.body.len());
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        Ok(Connection::over(stream).await?.send(request, self.body.clone()).await?)
    }

    fn follow(&mut self, status: StatusCode, location: &HeaderValue) -> Result<(), PublicError> {
        let next = self.url.join(&String::from_utf8_lossy(location.as_bytes()));
        let next = next.map_err(|error| PublicError::Redirect(error.to_string()))?;
        if next.origin() != self.url.origin() {
            let kept = self.headers.iter().filter(|(name, _)| HARMLESS.contains(name));
            self.headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        let becomes_get = match status.as_u16() {
            301 | 302 => self.method == Method::POST,
            303 => self.method != Method::HEAD,
            _ => false,
        };
        if becomes_get {
            (self.method, self.body) = (Method::GET, Bytes::new());
            self.headers.remove(header::CONTENT_TYPE);
        }
        self.url = next;
        Ok(())
    }
}

/// The start of a body, and whether there was more.
async fn read_start(mut body: Incoming, limit: usize) -> Result<(Vec<u8>, bool), DialError> {
    let mut start = Vec::new();
    while let Some(frame) = body.frame().await {
        start.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if start.len() > limit {
            start.truncate(limit);
            return Ok((start, true));
        }
    }
    Ok((start, false))
}
