//! Why a connection or a request failed, and what the user can do about it.

use std::{io, time::Duration};

use ac_config::Fingerprint;
use ac_os::platform::Platform;
use ac_protocol::Fault;
use hyper::{StatusCode, header, http::response::Parts};

/// Appears in the error of a connection that macOS may have blocked. `doctor` searches for it.
pub const LOCAL_NETWORK_PRIVACY: &str = "Local Network privacy";
pub const ALLOW_LOCAL_NETWORK: &str =
    "allow ac-agent under System Settings > Privacy & Security > Local Network";

/// One attempt to reach a server failed. No message holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("{0}")]
    Url(String),
    #[error("cannot connect to {peer}")]
    Connect { peer: String, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("no answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("the proxy {proxy} answered {status}; {}", proxy_advice(*status))]
    Proxy { proxy: String, status: StatusCode },
    #[error(
        "{0} proxies are not supported; name an http or https one, or list the console in NO_PROXY"
    )]
    ProxyScheme(String),
    #[error(
        "the console's certificate is not trusted ({cause}); give its authority with --ca FILE, \
         or, if the console shows this same fingerprint, use --pin {presented}"
    )]
    Untrusted { cause: String, presented: Fingerprint },
    #[error(
        "the console's certificate has the fingerprint {presented}, not the pinned one; \
         if it was replaced on purpose, pair again with the new --pin"
    )]
    WrongPin { presented: Fingerprint },
    #[error(
        "the console's certificate is outside its dates ({0}); check it and this machine's clock"
    )]
    Dates(String),
    #[error("TLS failed; check that the URL's scheme and port are the console's")]
    Tls(#[source] io::Error),
    #[error("cannot use the certificate authority: {0}")]
    Authority(String),
    #[error("{}", http_advice(.0))]
    Http(#[from] hyper::Error),
    #[error("cannot build the request")]
    Request(#[from] hyper::http::Error),
    #[error(
        "an access proxy answered {status} and points to a login page at {login}; \
         give it a service token with --header-file FILE"
    )]
    LoginPage { status: StatusCode, login: String },
    #[error("something other than the console answered {status}; {}", other_server_advice(*status))]
    OtherServer { status: StatusCode },
    #[error("the console refused: {0}")]
    Refused(Fault),
    #[error("the answer is not a console's: {0}")]
    Malformed(String),
}

impl DialError {
    /// Explains why a TCP connection could not be made.
    pub fn connecting(
        peer: String,
        source: Box<dyn std::error::Error + Send + Sync>,
        platform: Platform,
    ) -> Self {
        let first: &(dyn std::error::Error + 'static) = &*source;
        let has_no_route = std::iter::successors(Some(first), |error| error.source())
            .filter_map(|error| error.downcast_ref::<io::Error>())
            .any(|error| error.kind() == io::ErrorKind::HostUnreachable);
        if platform != Platform::MacOs || !has_no_route {
            return Self::Connect { peer, source };
        }
        let cause = format!(
            "no route to host, which macOS also says when {LOCAL_NETWORK_PRIVACY} blocks a program; \
             if the host is up, {ALLOW_LOCAL_NETWORK}"
        );
        Self::Connect { peer, source: cause.into() }
    }

    /// Explains an unexpected response: a login page, the console's refusal, or another server's.
    pub fn unexpected(head: &Parts, body: &[u8]) -> Self {
        let status = head.status;
        let location = head.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        match (location, Fault::from_body(body)) {
            // The query of a login page carries tokens, which do not belong in a log.
            (Some(location), _) if status.is_redirection() => {
                Self::LoginPage { status, login: location.split('?').take(1).collect() }
            }
            (_, Ok(fault)) => Self::Refused(fault),
            _ => Self::OtherServer { status },
        }
    }
}

fn http_advice(error: &hyper::Error) -> &'static str {
    if error.is_parse() {
        "the answer is not HTTP; if the server uses TLS, start its URL with https://"
    } else {
        "the connection failed"
    }
}

fn proxy_advice(status: StatusCode) -> &'static str {
    match status {
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => "check the user and password in HTTPS_PROXY",
        _ => "check that it may reach the console, or list the console in NO_PROXY",
    }
}

fn other_server_advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => "if an access proxy guards it, give that its headers with --header-file FILE",
        500.. => "a proxy in front of it probably cannot reach it",
        _ => "check the URL, and that any proxy in front of the console passes WebSocket upgrades",
    }
}

#[cfg(test)]
mod tests {
    use ac_os::describe;

    use super::*;

    #[test]
    fn on_macos_no_route_to_host_names_local_network_privacy_and_the_step() {
        let message = |kind: io::ErrorKind, platform| {
            // Like the connector's error, this one has the system's error as its source.
            let source = Box::new(DialError::Tls(kind.into()));
            describe(&DialError::connecting("console:443".into(), source, platform))
        };
        let blocked = message(io::ErrorKind::HostUnreachable, Platform::MacOs);
        assert!(blocked.contains(LOCAL_NETWORK_PRIVACY) && blocked.contains("System Settings"));
        assert!(!message(io::ErrorKind::HostUnreachable, Platform::Linux).contains("macOS"));
        assert!(!message(io::ErrorKind::ConnectionRefused, Platform::MacOs).contains("macOS"));
    }
}
