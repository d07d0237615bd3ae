//! Outgoing connections, and the small pieces of HTTP and TLS that the agent and the console share.
//!
//! - [`Connection`] and [`HttpRequest`] are the one HTTP client.
//! - [`Dialler`] connects to a console: through a proxy if one is set, with a pinned certificate or
//!   a private authority, and with an access proxy's headers. It also pairs, and opens the link.
//! - [`public`] connects to a host that a caller names, only if it is on the public internet.
//! - [`webhooks`] signs and sends webhooks.
//! - [`Certificate`] is a server's TLS identity, and [`metrics`] writes Prometheus's text format.
//!
//! Background tasks: one for each open [`Connection`], one for each webhook that is being
//! delivered, and one for each [`OneShotServer`] and each of its connections.

mod backoff;
mod certificate;
mod client;
mod dialler;
mod download;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod headers;
pub mod lines;
pub mod metrics;
mod one_shot_server;
mod pairing;
mod permit;
mod proxy;
pub mod public;
mod tls;
pub mod webhooks;
mod websocket;

pub use backoff::Backoff;
pub use certificate::{Certificate, Pem, PemError, Resumption};
pub use client::{Connection, HttpRequest, Stream, read_body, read_prefix};
pub use dialler::Dialler;
pub use download::{DownloadError, download};
pub use error::{ALLOW_LOCAL_NETWORK, DialError, LOCAL_NETWORK_PRIVACY};
pub use headers::parse_header_file;
pub use one_shot_server::OneShotServer;
pub use permit::with_permit;
pub use proxy::{Proxies, Proxy};
pub use tls::{check_authority, connect as connect_tls, system_authorities};
pub use websocket::Socket;
