//! Connects to a host that a caller names, but only on the public internet.
//!
//! A name is resolved once, and the addresses that were checked are the ones dialled. No proxy is
//! used, since it would resolve the name again.

mod addresses;
mod fetch;

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ac_config::Trust;
pub use addresses::{is_local_name, is_public};
pub use fetch::{Fetched, fetch};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::net::TcpStream;
use url::Host;

use crate::DialError;

/// How many of a name's addresses are tried.
const MAX_ADDRESSES: u32 = 8;
/// The delay before the next address is tried, as RFC 8305 (Happy Eyeballs) advises.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// The resolver, sockets and roots to use. Tests replace them.
pub trait Network: Sync {
    fn resolve(&self, name: &str) -> impl Future<Output = io::Result<Vec<IpAddr>>> + Send;
    fn connect(&self, peer: SocketAddr) -> impl Future<Output = io::Result<TcpStream>> + Send;
    fn trust(&self) -> Trust;
}

/// The system's resolver, sockets and roots.
pub struct Internet;

#[derive(Debug, thiserror::Error)]
pub enum PublicError {
    #[error("{0} is not on the public internet; private, local and metadata addresses are refused")]
    Private(Host),
    #[error("{0}")]
    Invalid(String),
    #[error("cannot resolve {0}")]
    Resolve(Host, #[source] io::Error),
    #[error("cannot connect to {0}")]
    Connect(Host, #[source] io::Error),
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("the server's redirects lead nowhere: {0}")]
    Redirect(String),
    #[error(transparent)]
    Exchange(DialError),
}

/// Connects to a host, if every address that it has is public.
pub async fn dial(
    network: &impl Network,
    host: &Host,
    port: u16,
) -> Result<(TcpStream, IpAddr), PublicError> {
    let found = match host {
        Host::Ipv4(address) => vec![(*address).into()],
        Host::Ipv6(address) => vec![(*address).into()],
        Host::Domain(name) if is_local_name(name) => {
            return Err(PublicError::Private(host.clone()));
        }
        Host::Domain(name) => network
            .resolve(name)
            .await
            .map_err(|error| PublicError::Resolve(host.clone(), error))?,
    };
    if !found.iter().copied().all(is_public) {
        return Err(PublicError::Private(host.clone()));
    }
    let mut attempts = FuturesUnordered::new();
    for (index, address) in (0..MAX_ADDRESSES).zip(found) {
        attempts.push(async move {
            tokio::time::sleep(ATTEMPT_DELAY * index).await;
            network.connect((address, port).into()).await.map(|stream| (stream, address))
        });
    }
    let mut failure = io::Error::other("it has no address");
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(connected) => return Ok(connected),
            Err(error) => failure = error,
        }
    }
    Err(PublicError::Connect(host.clone(), failure))
}

impl Network for Internet {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect())
    }

    async fn connect(&self, peer: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::connect(peer).await
    }

    fn trust(&self) -> Trust {
        Trust::Public
    }
}

impl From<DialError> for PublicError {
    /// Drops the advice in TLS errors, which applies only to a console.
    fn from(error: DialError) -> Self {
        match error {
            DialError::Untrusted { cause, .. } | DialError::Dates(cause) => {
                Self::Tls(format!("the certificate is not trusted ({cause})"))
            }
            DialError::Tls(cause) => Self::Tls(cause.to_string()),
            other => Self::Exchange(other),
        }
    }
}
