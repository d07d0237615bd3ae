//! Sends one request and follows its redirects, checking the addresses of every hop.

use hyper::{
    HeaderMap, StatusCode,
    header::{self, HeaderName, HeaderValue},
};
use url::Url;

use super::{Network, PublicError, dial};
use crate::{Connection, HttpRequest, client::Stream, read_prefix, tls};

const MAX_REDIRECTS: usize = 10;
/// These frame the request, so the caller may not set them.
const FRAMING_HEADERS: [HeaderName; 5] = [
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::HOST,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

/// The last response of a [`fetch`].
pub struct Fetched {
    /// Where the redirects ended.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub truncated: bool,
}

/// Fetches a public URL, and reads at most `limit` bytes of the body. The caller sets the timeout.
pub async fn fetch(
    network: &impl Network,
    mut request: HttpRequest,
    limit: usize,
) -> Result<Fetched, PublicError> {
    if let Some(name) = FRAMING_HEADERS.iter().find(|&name| request.headers.contains_key(name)) {
        return Err(PublicError::Invalid(format!("the agent sets the header {name} itself")));
    }
    request.headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    for _ in 0..=MAX_REDIRECTS {
        let mut connection = connect(network, &request.url).await?;
        let response = connection.send(request.head(), request.body.clone()).await?;
        let is_redirect = request
            .follow_redirect(&response)
            .map_err(|error| PublicError::Redirect(error.to_string()))?;
        if !is_redirect {
            let (head, body) = response.into_parts();
            let (body, truncated) = read_prefix(body, limit).await?;
            let url = request.url;
            return Ok(Fetched {
                url,
                status: head.status,
                headers: head.headers,
                body,
                truncated,
            });
        }
    }
    Err(PublicError::Redirect(format!("there are more than {MAX_REDIRECTS}")))
}

async fn connect(network: &impl Network, url: &Url) -> Result<Connection, PublicError> {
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
    Ok(Connection::over(stream).await?)
}
