//! The console's own URL and certificate, as clients see them.

use std::net::SocketAddr;

use axum::http::{HeaderMap, header, uri::Authority};
use tokio::sync::watch;
use url::Url;

use super::{proxies::Proxies, tls::Identity};

/// Where clients reach this console.
pub struct Endpoint {
    pub public_url: Option<Url>,
    /// The certificate in use, when it serves TLS.
    pub identity: Option<watch::Sender<Identity>>,
    pub proxies: Proxies,
    pub is_self_signed: bool,
    pub local: SocketAddr,
}

impl Endpoint {
    /// The host names that its certificate should have.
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

    /// The fingerprint of its certificate, when it serves TLS.
    pub fn fingerprint(&self) -> Option<String> {
        self.identity.as_ref().map(|identity| identity.borrow().fingerprint.clone())
    }

    /// The fingerprint that a machine must pin, if the certificate is self-signed.
    pub fn pin(&self) -> Option<String> {
        self.fingerprint().filter(|_| self.is_self_signed)
    }

    pub fn is_secure(&self) -> bool {
        self.public_url.as_ref().map_or(self.identity.is_some(), |url| url.scheme() == "https")
    }

    pub fn scheme(&self) -> &'static str {
        if self.identity.is_some() { "https" } else { "http" }
    }

    pub fn prefix(&self) -> &str {
        self.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
    }
}
